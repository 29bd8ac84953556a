import json
import shutil

import onnxruntime
import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import COMMON_FOLDER, Bundle, BundleError
from scopewise_inference.registry import ModelRegistry, open_analyser
from scopewise_inference.runtime.providers import CUDA, Runtime
from scopewise_media.phantoms import phantom
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import NEWEST_BUNDLE_FORMAT
from scopewise_training.card import model_card
from tests.inference.recordings import blacked_out, film

TASKS = ["colonoscopy", "colposcopy", "surgery"]
ON_VIDEO = [f"{task}-{kind}" for task in TASKS for kind in ("phantom", "starter")]
SHIPPED = sorted(f"{task}-{kind}" for task in Task for kind in ("phantom", "starter"))
needs_no_gpu = pytest.mark.skipif(
    CUDA in onnxruntime.get_available_providers(), reason="This ONNX Runtime has CUDA."
)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLES / "surgery-phantom", tmp_path / "ours")


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_shipped_bundles_are_all_there_and_small(registry):
    assert [model.name for model in registry.models()] == SHIPPED
    assert sum(path.stat().st_size for path in SHIPPED_BUNDLES.rglob("*.*")) < 80e6


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_bundle_has_a_current_card(name):
    manifest = Bundle.open(SHIPPED_BUNDLES / name).manifest
    assert (SHIPPED_BUNDLES / name / "README.md").read_text() == model_card(manifest)


@pytest.mark.parametrize("name", ON_VIDEO)
def test_a_recording_with_nothing_to_see_is_not_assessed(name, analyse, tmp_path):
    task, kind = name.split("-")
    path = film(tmp_path / "a.mp4", phantom(Task(task), 1), 5, blacked_out(0, 9), until_s=3)
    analysis = analyse(task, path, model=kind)
    result = analysis.result
    assert (result.assessed, analysis.pictures) == (False, {})
    assert "black" in result.reason
    assert [(stretch.start_s, stretch.end_s) for stretch in result.not_assessed] == [(0, 3)]


@pytest.mark.parametrize("task", TASKS)
def test_the_starter_is_the_default_and_repeats_itself(task, registry, analyse, tmp_path):
    assert registry.analyser(Task(task)).model.name == f"{task}-starter"
    path = film(tmp_path / "a.mp4", phantom(Task(task), 1), 1, until_s=3)
    first, second = (analyse(task, path, model="starter") for _ in range(2))
    assert first.result.assessed
    assert first == second


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "denoiser.onnx").write_bytes(b"x"), "does not match its SHA-256"),
        (lambda folder: (folder / "temporal.onnx").unlink(), "temporal.onnx is missing"),
        (lambda folder: (folder / "manifest.json").unlink(), "no readable manifest"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "damaged manifest"),
        (lambda folder: edit_manifest(folder, lambda m: m.pop("schedule")), "schedule"),
        (lambda folder: edit_manifest(folder, lambda m: m["graphs"].pop("trunk")), "no trunk"),
        (
            lambda folder: edit_manifest(folder, lambda m: m["config"]["phases"].pop()),
            "does not fit",
        ),
        (
            lambda folder: edit_manifest(folder, lambda m: m["preprocessing"].update(size=32)),
            "does not fit",
        ),
        (
            lambda folder: edit_manifest(
                folder, lambda m: m["graphs"]["trunk"].update(file="../x")
            ),
            "graphs.trunk.file",
        ),
    ],
)
def test_a_damaged_bundle_is_refused_with_its_cause(damage, cause, copy):
    damage(copy)
    with pytest.raises(BundleError, match=cause):
        ModelRegistry([copy.parent], Runtime("cpu")).warm_up()


def test_a_bundle_of_the_next_format_is_refused_whatever_it_holds(copy):
    newer = NEWEST_BUNDLE_FORMAT + 1
    edit_manifest(copy, lambda manifest: manifest.update(format=newer, config="unknown"))
    with pytest.raises(BundleError, match=rf"has format {newer}.*up to {newer - 1}\. Upgrade"):
        Bundle.open(copy)


def test_a_bundle_of_format_2_is_served(registry):
    """No smaller one is stored. If this one is shipped anew, keep its old files in `tests`."""
    assert Bundle.open(SHIPPED_BUNDLES / "colonoscopy-phantom").manifest.format == 2
    assert registry.analyser(Task.COLONOSCOPY, "colonoscopy-phantom").model.outlines


def test_a_shared_graph_is_read_from_the_common_folder(copy):
    bundle, content = Bundle.open(copy), (copy / "trunk.onnx").read_bytes()
    (common := copy.parent / COMMON_FOLDER).mkdir()
    (copy / "trunk.onnx").rename(common / f"{bundle.manifest.graphs['trunk'].sha256}.onnx")

    assert bundle.read_graph("trunk") == content
    assert len(ModelRegistry([copy.parent], Runtime("cpu")).models()) == 1


def test_two_different_bundles_may_not_share_a_name(copy):
    edit_manifest(copy, lambda manifest: manifest.update(version="2"))
    with pytest.raises(BundleError, match="Two bundles"):
        ModelRegistry([SHIPPED_BUNDLES, copy], Runtime("cpu"))


def test_a_phantom_model_is_never_the_default(copy):
    with pytest.raises(InputError, match="no default model"):
        ModelRegistry([copy], Runtime("cpu")).analyser(Task.SURGERY)


@needs_no_gpu
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_missing_device_is_an_error(device):
    with pytest.raises(InputError, match="gpu extra"):
        Runtime(device)


@needs_no_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_the_runtime_drops_is_an_error(copy):
    runtime = Runtime("cpu")
    runtime.provider = CUDA
    with pytest.raises(InputError, match="did not start"):
        open_analyser(copy, runtime)
