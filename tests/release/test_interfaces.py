"""Nothing that a release offered is dropped or changed, and anything may be added."""

import json
import os

import pytest
from pydantic import ValidationError

from scopewise.client import Client, InputError
from scopewise_service.settings import Settings
from tests.release.facts import breaks, read_facts
from tests.release.interfaces import INTERFACES, python_names
from tests.release.support import RELEASES, attempt, label, pinned
from tests.service.harness import serving

MEANT = ("variables: SCOPEWISE_MAX_STREAMS had default 16, and now has null",)
"""Streams are admitted by load unless this is set. test_fair_share.py holds that 16 still fit."""


def test_the_first_release_is_pinned():
    assert "eca5857" in [release.name for release in RELEASES]


@pytest.mark.parametrize("file", [f for n in INTERFACES for f in pinned(f"{n}.txt")], ids=label)
def test_the_interface_still_offers_what_was_released(file):
    released = read_facts(file)
    current = python_names(released) if file.stem == "python" else INTERFACES[file.stem]()

    found = breaks(released, json.loads(json.dumps(current)))

    found = [fault for fault in found if not fault.startswith(MEANT)]
    assert released
    assert not found, "\n".join(found)


@pytest.mark.parametrize("file", pinned("variables.txt"), ids=label)
def test_each_variable_is_read(file, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SCOPEWISE_")]:
        monkeypatch.delenv(name)
    defaults = Settings()

    def is_read(name):
        with monkeypatch.context() as patch:
            patch.setenv(name, "7")
            try:
                return Settings() != defaults
            except ValidationError:
                return True

    names = [name for name in read_facts(file)["variables"] if name.isidentifier()]
    assert [name for name in names if not is_read(name)] == []
    assert not is_read("SCOPEWISE_UNKNOWN")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), api_keys=("k" * 32,)) as api:
        yield api


def test_clients_take_their_key_from_its_variable(guarded, monkeypatch, tmp_path):
    monkeypatch.delenv("SCOPEWISE_API_KEY", raising=False)
    with Client(guarded.url) as client, pytest.raises(InputError, match="key"):
        client.models()

    monkeypatch.setenv("SCOPEWISE_API_KEY", "k" * 32)
    with Client(guarded.url) as client:
        assert [model.name for model in client.models()] == ["surgery-phantom"]
    _, _, log = attempt("dataset", "surgery", "--out", tmp_path, "--server", guarded.url)
    assert "no reviewed surgery exam" in log


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_the_pages_that_openapi_does_not_list_are_served(guarded, path):
    reply = guarded.get(path)

    assert reply.status_code == 200
    assert reply.headers["content-type"].startswith("text/html")
