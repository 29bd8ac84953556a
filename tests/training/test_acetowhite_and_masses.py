"""The colposcopy and mammography models with outlines, from training to training again."""

import shutil

import pytest
import torch
from PIL import Image

from scopewise import load
from scopewise_inference.bundle import Bundle
from scopewise_media.phantoms import ColposcopyPhantom, write_video
from scopewise_media.tasks.mammography import MammographyPhantom
from scopewise_schemas.base import Side, Stage
from scopewise_schemas.errors import InputError
from scopewise_training.bundle_runs import open_as_run
from scopewise_training.engine.checkpoints import Run
from scopewise_training.export import export
from tests.training.conftest import CACHE, train_tiny
from tests.training.kills import KilledError, kill_in_every_stage

SETTINGS = {
    "colposcopy": {
        "outlines": True,
        "members": 2,
        "views": {"close": 1, "wide": 1},
        # The exporter folds a smaller matrix with its statistics, beyond reading back.
        "mapper": {"width": 176, "depth": 0},
        "mapper_training": {"steps": 4, "batch": 4},
    },
    "mammography": {
        "outlines": True,
        "backbone": {"name": "test_resnet", "size": 64, "pretrained": False, "decoder": 8},
        "fine_tuning": {"steps": 4, "batch": 2},
    },
}
NETWORKS = {
    "colposcopy": {"cervix_finder", "acetowhite", "acetowhite-2", "generator"},
    "mammography": {"trunk", "lesion_head", "generator"},
}
SCORES = {
    "colposcopy": {"dice", "cervix_auc", "cervix_sensitivity", "cervix_specificity"},
    "mammography": {"auc", "top_mark_in_a_mass", "masses_marked", "false_marks"},
}


@pytest.fixture(scope="module", params=list(SETTINGS))
def task(request):
    return request.param


@pytest.fixture(scope="module")
def run(task, tmp_path_factory):
    return train_tiny(task, tmp_path_factory.mktemp("run"), **SETTINGS[task])


@pytest.fixture(scope="module")
def bundle(run, tmp_path_factory):
    """It has no checkpoints, like a shipped one."""
    folder = export(run, tmp_path_factory.mktemp("bundle")).bundle
    for checkpoint in folder.glob("*.safetensors"):
        checkpoint.unlink()
    return Bundle.open(folder)


@pytest.fixture(scope="module")
def reviewed(task, tmp_path_factory):
    """Writes what reviews export: hours with no place, or labels of single breasts."""
    folder = tmp_path_factory.mktemp("reviewed")
    write = colposcopy_rows if task == "colposcopy" else mammography_rows
    (folder / "labels.csv").write_text("\n".join(write(folder)))
    return folder


def colposcopy_rows(folder):
    yield "recording,patient,hours,stage,acetic"
    for seed in range(4):
        cervix = ColposcopyPhantom(seed, healthy=seed == 1)
        hours = " ".join(map(str, cervix.biopsy_hours)) or "none"
        time_s = round(sum(cervix.stages[Stage.ACETIC]) / 2)
        if seed < 3:
            Image.fromarray(cervix.picture(time_s)).save(folder / f"{seed}.png")
            yield f"{seed}.png,p{seed},{hours},acetic,"
        else:
            write_video(cervix, folder / f"{seed}.mp4", fps=1)
            yield f"{seed}.mp4,p{seed},{hours},,{time_s}"


def mammography_rows(folder):
    yield "recording,patient,side,malignant"
    for seed in range(6):
        breasts = MammographyPhantom(seed, healthy=seed % 2 == 1)
        side = max(Side, key=breasts.has_lesion)
        Image.fromarray(breasts.picture_of(side)).save(folder / f"{seed}.png")
        yield f"{seed}.png,p{seed},{side},{int(breasts.has_lesion(side))}"


def test_a_bundle_answers_is_scored_and_is_calibrated(task, bundle, reviewed, scopewise, tmp_path):
    result = load(bundle.folder, "cpu").analyze(
        reviewed / "0.png",
        **{"stages": ["acetic"]} if task == "colposcopy" else {"sides": ["left"]},
    )
    scores = scopewise("evaluate", bundle.folder, "phantom", "--phantoms", 5, "--out", "a").json
    assert scopewise("calibrate", bundle.folder, reviewed, "--out", "ours").code == 0
    compared = scopewise("compare", "a", "a").json

    assert (bundle.manifest.format, result.model.outlines) == (3, True)
    assert len(result.hours) == 12 if task == "colposcopy" else len(result.sides) == 1
    assert ("masses_only" in {one.code for one in result.warnings}) == (task == "mammography")
    assert SCORES[task] <= scores["scores"].keys() & compared["scores"].keys()
    calibrated = Bundle.open(tmp_path / "ours").manifest
    assert calibrated.config.shift != bundle.manifest.config.shift
    assert (calibrated.format, calibrated.graphs) == (3, bundle.manifest.graphs)


def test_a_bundle_without_checkpoints_is_fine_tuned_on_reviews(
    task, run, bundle, reviewed, scopewise, tmp_path
):
    folder, config = shutil.copytree(bundle.folder, tmp_path / "bundle"), bundle.manifest.config
    if task == "mammography":
        config = config.model_copy(update={"mass_threshold": 0.17, "mass_shift": 2})
        changed = bundle.manifest.model_copy(update={"config": config})
        (folder / "manifest.json").write_text(changed.model_dump_json())
    earlier = open_as_run(Bundle.open(folder))
    split = ["--set", "split={test_share=0, validation_share=0.3}"] * (task == "mammography")

    printed = scopewise("train", task, reviewed, "--from", folder, "--out", "again", *split).json

    again = Run.open(tmp_path / "again")
    assert set(earlier.networks) == NETWORKS[task]
    if task == "colposcopy":
        assert set(printed["stages"]) == NETWORKS[task] - {"cervix_finder"}
        torch.testing.assert_close(again.read("cervix_finder"), earlier.read("cervix_finder"))
        learned, key = "acetowhite", "head.weight"
    else:
        assert (again.record.config.mass_threshold, again.record.config.mass_shift) == (0.17, 2)
        learned, key = "lesion_head", "grade.2.weight"
    torch.testing.assert_close(earlier.read(learned)[key], run.read(learned)[key])
    assert 0 < (again.read(learned)[key] - run.read(learned)[key]).abs().max() < 0.01


def test_a_run_that_is_killed_in_every_stage_has_the_same_losses(task, run, tmp_path, monkeypatch):
    kills = kill_in_every_stage(monkeypatch)
    while True:
        try:
            resumed = train_tiny(task, tmp_path / "run", **SETTINGS[task])
            break
        except KilledError:
            pass

    ours, theirs = (
        {table.name: table.read_text() for table in one.folder.glob("curves/*.csv")}
        for one in (resumed, run)
    )
    assert len(kills) == len(ours) >= 2
    assert (ours, resumed.record) == (theirs, run.record)


def test_the_learners_settings_and_ablations_are_refused(task, scopewise, tmp_path):
    common = [task, "phantom", "--preset", "outlines", "--out", "out", "--cache", CACHE]
    common += ["--set", "phantoms=10", "--set", "split.test_share=0.2"]

    for table in ("components", "rules", "temporal"):
        assert "outlines=false" in scopewise("ablate", *common, "--table", table).err
    setting = 'head="pooled"' if task == "colposcopy" else "dual=false"
    assert "outlines=false" in scopewise("train", *common, "--set", setting).err
    assert not (tmp_path / "out").exists()


def test_a_model_without_held_out_patients_says_so(task, run, tmp_path):
    alone = SETTINGS[task] | {"members": 1, "split": {"validation_share": 0}}

    assert "uncalibrated" in train_tiny(task, tmp_path, **alone).record.provenance.caveats
    assert "uncalibrated" not in run.record.provenance.caveats


def test_masses_are_not_learned_from_labels_alone(tmp_path):
    (tmp_path / "labels.csv").write_text("\n".join(mammography_rows(tmp_path)))

    with pytest.raises(InputError, match="needs some masks"):
        train_tiny("mammography", tmp_path / "run", tmp_path, **SETTINGS["mammography"])
