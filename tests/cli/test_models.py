"""Which models a process loads, and what `warm` and `doctor` say of them."""

import json
import shutil

import pytest

from scopewise import SHIPPED_BUNDLES
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_service.model_manager import ModelManager
from scopewise_service.settings import load_settings
from scopewise_service.storage import open_storage


def add_bundle(folder, name, **preprocessing):
    path = shutil.copytree(SHIPPED_BUNDLES / "colposcopy-phantom", folder / name) / "manifest.json"
    manifest = json.loads(path.read_text()) | {"name": name}
    manifest["preprocessing"] |= preprocessing
    path.write_text(json.dumps(manifest))


@pytest.fixture
def manager(tmp_path):
    (tmp_path / "models").mkdir()
    settings = {"data": str(tmp_path / "data"), "models": tmp_path / "models", "device": "cpu"}
    files, scratch = open_storage(load_settings(**settings))
    yield lambda: ModelManager(load_settings(**settings), [SHIPPED_BUNDLES], files)
    scratch.close()


def test_only_the_models_that_are_named_are_loaded_listed_and_served(
    manager, monkeypatch, tmp_path
):
    add_bundle(tmp_path / "models", "ours")
    add_bundle(tmp_path / "models", "unused")
    (tmp_path / "models/unused/trunk.onnx").write_bytes(b"damaged")
    monkeypatch.setenv("SCOPEWISE_ONLY_MODELS", "ours, surgery-phantom")

    (models := manager()).warm_up()
    add_bundle(tmp_path / "models", "later")
    models.refresh()

    assert [model.name for model in models.models()] == ["surgery-phantom", "ours"]
    assert models.load_errors == []
    for name in (None, "colposcopy-phantom", "later"):
        with pytest.raises(InputError, match="ONLY_MODELS names: surgery-phantom, ours"):
            models.analyser(Task.COLPOSCOPY, name)


def test_a_bundle_for_features_is_passed_over_in_service_and_refused_at_start(
    manager, scopewise, tmp_path
):
    models = manager()
    add_bundle(tmp_path / "models", "embeddings", feature_channels=48)
    models.refresh()
    line = scopewise("serve", "--port", 0, "--models", "models").refusal
    doctor = scopewise("doctor", "--models", "models", "--only", "embeddings")

    for said in (*models.load_errors, line, doctor.err):
        assert "'embeddings' was trained on precomputed features" in said
        assert "Move its bundle out" in said
    assert (len(models.load_errors), doctor.code) == (1, 2)


def test_warm_loads_what_a_server_would(scopewise):
    warmed = scopewise("warm", "--only", "surgery-phantom", "--only", "colposcopy-phantom").json

    assert (warmed["provider"], warmed["engines"]) == ("CPUExecutionProvider", None)
    assert [one["name"] for one in warmed["models"]] == ["colposcopy-phantom", "surgery-phantom"]


def test_warm_finds_a_damaged_graph(scopewise, tmp_path):
    add_bundle(tmp_path / "models", "ours")
    (tmp_path / "models/ours/generator.onnx").write_bytes(b"damaged")

    assert "generator.onnx" in scopewise("warm", "--models", "models", "--only", "ours").refusal


@pytest.mark.parametrize("command", ["serve", "warm"])
def test_an_unknown_model_is_refused(scopewise, monkeypatch, command):
    monkeypatch.setenv("SCOPEWISE_PORT", "0")
    assert "unknown model 'surgery'" in scopewise(command, "--only", "surgery").refusal


def test_doctor_finds_both_wheels_of_onnx_runtime(scopewise, monkeypatch, tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (folder := tmp_path / "site" / f"{name}-1.32.0.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.32.0\n")
    monkeypatch.syspath_prepend(tmp_path / "site")

    done = scopewise("doctor")

    [fault] = [check for check in json.loads(done.out)["checks"] if not check["ok"]]
    assert (done.code, fault["check"]) == (2, "device")
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in fault["detail"]
