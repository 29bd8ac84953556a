"""The API, the client and the commands work through nginx, or say what it must do."""

from pathlib import Path

import httpx
import pytest

from scopewise.client import Client, StreamQuery
from scopewise_service.app import MAX_JSON_BYTES
from tests.service.harness import Api, frame, serving
from tests.service.nginx import DEFAULTS, DOCUMENTED, HOST_WITHOUT_PORT, nginx

KEY = "key"
MODEL = ("--model", "surgery-phantom")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), api_keys=[KEY]) as api:
        yield api


@pytest.fixture(scope="module", params=["/scope", "/api/v1"])
def prefixed(request, server, tmp_path_factory):
    location = DOCUMENTED.replace("/scope", request.param)
    with (
        nginx(tmp_path_factory.mktemp("nginx"), location, server) as url,
        Api(url + request.param, server.data, KEY) as api,
    ):
        yield api


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SCOPEWISE_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_every_link_under_a_prefix_can_be_followed(prefixed):
    def follow(link):
        return prefixed.get(prefixed.base_url.join(link)).raise_for_status()

    older, newer = (prefixed.upload("surgery", frame(0), wait=100) for _ in range(2))
    exam = follow(newer.headers["location"]).json()
    assert exam == newer.json()
    picture = exam["result"]["images"][0]["url"]
    assert follow(picture).headers["content-type"] == "image/png"
    following = prefixed.get("/v1/exams?limit=1").json()["next"]
    assert follow(following).json()["exams"][0]["id"] == older.json()["id"]
    assert prefixed.get(f"/v1/exams/{exam['id']}/report").is_success

    document = f"{prefixed.base_url.path}openapi.json"
    assert f"url: '{document}'" in prefixed.get("/docs").text
    assert follow(document).json()["servers"] == [{"url": prefixed.base_url.path.rstrip("/")}]
    # Earlier clients join a link to the server's whole address.
    assert prefixed.get(prefixed.url + picture).content == follow(picture).content


def test_a_prefix_changes_neither_keys_nor_limits(prefixed):
    prefix = prefixed.base_url.path
    for path in ("/v1/models", f"{prefix}v1/models"):
        assert httpx.get(prefixed.url + path).status_code == 401
    assert prefixed.upload("surgery", frame(0) + bytes(MAX_JSON_BYTES)).status_code == 202
    assert prefixed.post("/v1/exams/x/reruns", content=bytes(MAX_JSON_BYTES + 1)).status_code == 413


def test_the_client_and_the_commands_under_a_prefix(prefixed, scopewise):
    Path("a.jpg").write_bytes(frame(0))
    analyse = ("analyze", "surgery", "a.jpg", *MODEL, "--server", prefixed.url)
    shown = scopewise(*analyse).json["images"][0]["url"]
    saved = scopewise(*analyse, "--out", "out").json["images"][0]["url"]
    assert shown.startswith(f"{prefixed.url}/v1/exams/")
    assert prefixed.get(shown).content == Path(saved).read_bytes()
    with Client(prefixed.url) as client:
        assert [exam.id for exam in client.exams(1)] == [exam.id for exam in client.exams()]
        with client.stream(StreamQuery(task="surgery", model="surgery-phantom")) as live:
            assert live.ask(frame(0)).type == "phase"


@pytest.mark.parametrize("prefix", ["//page.example", "/a/../b", "/a'b", '/a"', "scope", "/"])
def test_a_prefix_that_is_no_plain_path_is_ignored(server, prefix):
    answer = server.upload("surgery", frame(0), headers={"X-Forwarded-Prefix": prefix})
    assert answer.headers["location"] == f"/v1/exams/{answer.json()['id']}"


def test_the_commands_name_what_nginx_does_by_default(server, scopewise, videos, tmp_path):
    Path("large.jpg").write_bytes(frame(0) + bytes(20 * 10**6))
    with nginx(tmp_path, DEFAULTS, server) as url:
        stream = scopewise("stream", videos["surgery"], *MODEL, "--server", url)
        upload = scopewise("analyze", "surgery", "large.jpg", *MODEL, "--server", url)
    assert "takes a WebSocket, but the upgrade did not arrive" in stream.refusal
    assert "A proxy in front of the server limits the upload's size" in upload.refusal


def test_a_host_without_its_port_is_named(server, tmp_path):
    with nginx(tmp_path, HOST_WITHOUT_PORT, server) as url, Api(f"{url}/scope", None, KEY) as api:
        assert api.get("/console/scripts/main.js", headers={"Origin": url}).status_code == 200
        own = api.upload("surgery", frame(0), headers={"Origin": url})
        foreign = api.upload("surgery", frame(0), headers={"Origin": "http://page.example:1"})
    assert (own.status_code, foreign.status_code) == (403, 403)
    assert ["$http_host" in answer.text for answer in (own, foreign)] == [True, False]
