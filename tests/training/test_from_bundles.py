import json
import shutil
from pathlib import Path

import pytest
import torch

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import Bundle
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_training import bundle_runs, refit
from scopewise_training.bundle_runs import open_as_run
from scopewise_training.engine.backbones import build_backbone
from scopewise_training.engine.batch_norm import adopt_statistics
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.graph_weights import GraphWeights
from scopewise_training.settings import BackboneSettings, read_overrides
from scopewise_training.train import make_plan
from tests.release.facts import read_facts
from tests.release.recipes import assignments
from tests.release.stored import LONGER
from tests.training.conftest import CACHE, train_tiny

BARELY = {"steps": 1, "batch": 2, "learning_rate": 1e-12}
RELEASED = Path(__file__).parents[1] / "release" / "eca5857" / "bundles"


@pytest.mark.parametrize(
    ("name", "networks"),
    [
        ("colposcopy-phantom", {"generator", "learner", "os_finder"}),
        ("mammography-phantom", {"generator", "learner"}),
        ("surgery-phantom", {"metadiff"}),
        ("surgery-starter", {"trunk", "metadiff"}),
        ("colonoscopy-starter", {"trunk", "generator", "lesion_head"}),
        ("colposcopy-starter", {"trunk", "generator", "cervix_finder", "acetowhite-4"}),
        ("mammography-starter", {"trunk", "generator", "lesion_head"}),
    ],
)
def test_a_shipped_model_is_rebuilt_so_that_it_reproduces_its_graphs(name, networks):
    bundle = Bundle.open(SHIPPED_BUNDLES / name)

    run = open_as_run(bundle)

    assert networks <= set(run.networks)
    assert run.record.provenance == bundle.manifest.provenance


def test_a_shipped_detector_is_fine_tuned_by_name(scopewise):
    settings = ["phantoms=4", "frames_per_case=6", "split.validation_share=0.3"]
    for stage in ("fine_tuning", "generator_training"):
        settings += [f"{stage}.{key}={value}" for key, value in BARELY.items()]
    flags = [word for setting in settings for word in ("--set", setting)]
    command = ["train", "colonoscopy", "phantom", "--out", "run", "--cache", CACHE, *flags]

    printed = scopewise(*command, "--from", "colonoscopy-phantom").json

    run, earlier = Run.open(Path("run")), Bundle.open(SHIPPED_BUNDLES / "colonoscopy-phantom")
    before = open_as_run(earlier)
    torch.testing.assert_close(run.read("generator"), before.read("generator"))
    for name, key in (("trunk", "network.merges.0.0.weight"), ("lesion_head", "mask.0.weight")):
        torch.testing.assert_close(run.read(name)[key], before.read(name)[key])
    assert run.record.provenance.credit == earlier.manifest.provenance.credit
    assert set(run.record.provenance.seen) >= set(earlier.manifest.provenance.seen)
    assert set(printed["stages"]) == {"fine_tuning", "generator"}
    for stage in printed["stages"].values():
        assert stage["validation_loss"] > 0
        assert "validation_loss" in Path(stage["table"]).read_text()


def test_a_preset_takes_the_size_of_the_earlier_dinov2_unless_one_is_set():
    bundle = Bundle.open(SHIPPED_BUNDLES / "colposcopy-starter")
    settings = json.loads((bundle.folder / "training.json").read_text())["settings"]
    record = make_plan(Task.COLPOSCOPY, "phantom", "starter", settings | {"phantoms": 1}).record()
    earlier = Run(bundle.folder, record.model_copy(update={"config": bundle.manifest.config}))

    def size(**changes):
        changes["phantoms"] = 1
        plan = make_plan(Task.COLPOSCOPY, "phantom", "starter", changes, earlier=earlier)
        return plan.settings.backbone.size

    assert (size(), size(backbone={"size": 112})) == (bundle.manifest.preprocessing.size, 112)


def test_what_is_no_model_of_the_task_is_refused(scopewise):
    command = ["train", "colonoscopy", "phantom", "--out", "run", "--from"]

    assert "colonoscopy-starter" in scopewise(*command, "colonoscopy-startr").refusal
    assert "is for surgery" in scopewise(*command, "surgery-phantom").refusal
    assert not Path("run").exists()


@pytest.mark.parametrize("task", list(Task))
def test_an_exported_bundle_gives_back_its_runs_weights(task, tiny):
    run, folder = tiny(task)

    rebuilt = open_as_run(Bundle.open(folder))

    assert rebuilt.networks
    for name in rebuilt.networks:
        torch.testing.assert_close(rebuilt.read(name), run.read(name), rtol=0, atol=0)


def test_another_head_starts_from_the_rest_and_a_new_licence_joins_the_old(tiny, tmp_path):
    earlier = open_as_run(Bundle.open(tiny("colposcopy")[1]))

    run = train_tiny(
        "colposcopy", tmp_path, earlier=earlier, head="pooled", learner_training=BARELY
    )

    ours, theirs = run.read("learner"), earlier.read("learner")
    assert (len(ours["frame_head.bias"]), len(theirs["frame_head.bias"])) == (12, 1)
    torch.testing.assert_close(ours["token"], theirs["token"])

    shipped = open_as_run(Bundle.open(SHIPPED_BUNDLES / "mammography-phantom"))
    changes = {"phantoms": 2, "about": {"licence": "MIT"}}
    plan = make_plan(Task.MAMMOGRAPHY, "phantom", None, changes, earlier=shipped)
    assert plan.record().provenance.licence == "MIT. The model that it started from: Apache-2.0"


def test_a_bundle_names_no_patient_and_a_copy_can_be_started_from(tiny, tmp_path):
    run, folder = tiny("mammography")
    split = run.record.settings["split"] | {"test_patients": ["Jane Doe"]}
    record = run.record.model_copy(update={"settings": run.record.settings | {"split": split}})
    bundle = Bundle.open(shutil.copytree(folder, tmp_path / "bundle"))

    bundle_runs.write_training_files(
        bundle, Run(run.folder, record), build_backbone(BackboneSettings(name="patches", size=32))
    )
    refit.write_copy(bundle, bundle.manifest, tmp_path / "copy")

    assert not any(b"Jane" in path.read_bytes() for path in tmp_path.glob("*/*"))
    assert open_as_run(Bundle.open(tmp_path / "copy")).has("learner")


def test_a_backbone_is_stored_only_if_its_graph_does_not_give_it_back(tmp_path, monkeypatch):
    bundle = Bundle.open(shutil.copytree(SHIPPED_BUNDLES / "colonoscopy-phantom", tmp_path / "b"))
    rebuilt, stored = open_as_run(bundle), bundle.folder / "trunk.safetensors"
    run = Run(tmp_path / "run", rebuilt.record)
    for name in rebuilt.networks:
        run.write(name, rebuilt.read(name))

    bundle_runs.write_training_files(bundle, run, rebuilt.networks["trunk"])
    assert not stored.exists()

    monkeypatch.setattr(GraphWeights, "load_into", lambda weights, spec: None)
    bundle_runs.write_training_files(bundle, run, rebuilt.networks["trunk"])
    assert stored.exists()
    torch.testing.assert_close(open_as_run(bundle).read("trunk"), run.read("trunk"))


def test_settings_or_checkpoints_that_are_not_those_of_the_graphs_are_refused(tiny, tmp_path):
    run, folder = tiny("mammography")
    bundle = Bundle.open(shutil.copytree(folder, tmp_path / "bundle"))
    weights = run.read("generator")
    Run(bundle.folder, run.record).write("generator", {key: -t for key, t in weights.items()})
    with pytest.raises(InputError, match="generator graph can't be rebuilt"):
        open_as_run(bundle)

    (bundle.folder / "generator.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"generator\.safetensors is damaged"):
        open_as_run(bundle)

    bundle = Bundle.open(shutil.copytree(SHIPPED_BUNDLES / "mammography-phantom", tmp_path / "old"))
    record = json.loads((file := bundle.folder / "training.json").read_text())
    record["settings"]["generator"]["smooth_fill"] = True
    file.write_text(json.dumps(record))
    with pytest.raises(InputError, match="generator graph can't be rebuilt"):
        open_as_run(bundle)


@pytest.mark.parametrize("task", list(Task))
def test_a_bundle_of_an_earlier_release_needs_its_preset(task):
    bundle = Bundle.open(RELEASED / task)

    with pytest.raises(InputError, match="give the --preset and --config"):
        open_as_run(bundle)
    released = read_facts(RELEASED.with_name("presets.txt"))[f"{task} tiny"] | LONGER.get(task, {})
    assert open_as_run(bundle, "tiny", read_overrides(None, assignments(released))).networks


def test_adopted_statistics_keep_the_answers_in_service_and_in_training():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)).eval()
    pictures = 5 * torch.rand(8, 3, 16, 16)
    before = network(pictures)

    adopt_statistics(network, [pictures])

    torch.testing.assert_close(network(pictures), before)
    torch.testing.assert_close(network.train()(pictures), before, atol=0.01, rtol=0)
