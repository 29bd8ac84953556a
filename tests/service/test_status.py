import hashlib
import json

import pytest
from fastapi.testclient import TestClient

from scopewise import SHIPPED_BUNDLES
from scopewise_schemas.errors import InputError
from scopewise_service.app import create_app
from scopewise_service.settings import load_settings
from tests.service.harness import SURGERY_BUNDLE, TASKS, eventually


def test_models_say_what_they_learned_from(api):
    models = api.get("/v1/models").json()["models"]

    assert {model["name"]: model["task"] for model in models} == {
        f"{task}-phantom": task for task in TASKS
    }
    for model in models:
        manifest = (SHIPPED_BUNDLES / model["name"] / "manifest.json").read_bytes()
        assert model["sha256"] == hashlib.sha256(manifest).hexdigest()
        provenance = json.loads(manifest)["provenance"]
        assert model["trained_on"] == provenance["trained_on"] != ""
        assert provenance["intended_use"]
        assert model["intended_use"].startswith(provenance["intended_use"])


def test_a_server_is_alive_at_once_but_ready_only_when_warm(tmp_path):
    client = TestClient(create_app(load_settings(data=tmp_path, device="cpu"), [SURGERY_BUNDLE]))
    assert client.get("/healthz").status_code == 200
    assert client.get("/readyz").status_code == 503
    assert "warming up" in client.get("/readyz").json()["detail"]

    with client:
        eventually(lambda: client.get("/readyz").is_success)
        assert client.get("/readyz").json()["providers"] == ["CPUExecutionProvider"]
    assert "stopping" in client.get("/readyz").json()["detail"]


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("path", ["/docs", "/docs/oauth2-redirect", "/openapi.json"])
def test_the_docs_answer(api, method, path):
    assert api.request(method, path).status_code == 200


def test_arguments_override_variables(monkeypatch):
    monkeypatch.setenv("SCOPEWISE_PORT", "9001")
    monkeypatch.setenv("SCOPEWISE_HOST", "::1")

    settings = load_settings(port=9002, host=None)

    assert (settings.port, settings.host) == (9002, "::1")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("API_KEYS", " , "),
        ("REDIS_URL", "secret@host"),
        ("REDIS_URL", "redis://host:secret"),
        ("DATA", "ftp://secret/x"),
        ("DATA", "s3://"),
    ],
)
def test_a_wrong_setting_is_named_and_not_echoed(monkeypatch, variable, value):
    monkeypatch.setenv(f"SCOPEWISE_{variable}", value)

    with pytest.raises(InputError, match=variable.lower()) as refusal:
        load_settings()
    assert "secret" not in str(refusal.value)
