import http.client
import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from scopewise_schemas.errors import InputError
from scopewise_service.auth import check_exposure, owner_of
from scopewise_service.settings import Settings
from tests.service.harness import PHANTOM_BUNDLES, Api, frame, serving


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    settings = {"api_keys": ["first-key", "second-key"], "allowed_origins": "https://Ward.example/"}
    with serving(tmp_path_factory.mktemp("data"), PHANTOM_BUNDLES, **settings) as api:
        yield api


def audit_entries(api, answer=None):
    """List the audit log's entries, or those of one request."""
    (log,) = (api.data / "audit").iterdir()
    entries = map(json.loads, log.read_text().splitlines())
    return [
        e for e in entries if not answer or e.get("request_id") == answer.headers["x-request-id"]
    ]


def handshake_status(api, **headers):
    with Api(api.url, api.data) as caller:
        caller.credentials = headers
        try:
            with caller.stream():
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer first", "Basic first-key", "Bearer é"]
)
def test_without_a_valid_key_only_the_health_routes_answer(first, authorization):
    headers = {"Authorization": authorization.encode("latin-1")} if authorization else {}
    with Api(first.url, first.data) as stranger:
        for path in ("/v1/exams", "/v1/models", "/v1/exams/x/images/y", "/v1/unknown"):
            answer = stranger.get(path, headers=headers)
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
        for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/", "/console/icon.svg"):
            assert stranger.get(path, headers=headers).status_code == 200


def test_a_stream_needs_a_key(first):
    assert handshake_status(first) == 401
    assert handshake_status(first, Authorization="bearer second-key") == 101


def test_a_browser_sends_its_key_as_a_subprotocol_that_is_not_echoed(first):
    def handshake(encoded):
        url = f"{first.url.replace('http', 'ws')}/v1/streams?task=surgery&model=surgery-phantom"
        return connect(url, proxy=None, subprotocols=[f"scopewise.key.{encoded}", "scopewise"])

    with handshake("Zmlyc3Qta2V5") as socket:
        assert socket.subprotocol == "scopewise"
    for wrong in ("Zmlyc3Q", "Z", ""):
        with pytest.raises(InvalidStatus, match="401"), handshake(wrong):
            pass


def test_an_unauthorised_upload_is_refused_before_its_body(first):
    connection = http.client.HTTPConnection(first.base_url.host, first.base_url.port, timeout=30)
    connection.request(
        "POST", "/v1/exams", headers={"content-length": 10**9, "expect": "100-continue"}
    )
    assert connection.sock.recv(12) == b"HTTP/1.1 401"
    connection.close()


def test_one_key_sees_nothing_of_another_and_the_audit_log_says_who_did_what(first, videos):
    once = {"Idempotency-Key": "same"}
    exam = first.upload("colonoscopy", videos["colonoscopy"], wait=100, headers=once).json()
    address, picture = f"/v1/exams/{exam['id']}", exam["result"]["images"][0]["url"]
    with Api(first.url, first.data, "second-key") as second, first.stream(fps=1) as live:
        answers = [second.get(address), second.get(picture), second.delete(address)]
        assert [answer.status_code for answer in answers] == [404] * 3
        assert answers[0].json() == second.get(f"/v1/exams/{'0' * 32}").json()
        assert second.get("/v1/exams").json()["exams"] == []
        assert second.upload("surgery", frame(0), headers=once).json()["id"] != exam["id"]
        with second.stream(stream_id=live.first["stream_id"]) as intruder:
            assert "Unknown stream_id" in intruder.first["detail"]
        assert live.ask(frame(0))["type"] == "phase"
    first.get(picture)
    first.delete(address)

    entries = [entry for entry in audit_entries(first) if entry["exam"] == exam["id"]]
    assert [entry["action"] for entry in entries] == ["create", "read", "read_image", "erase"]
    assert {e[field] for e in entries for field in ("owner", "key_id")} == {owner_of("first-key")}
    assert all(entry["time"] and entry["request_id"] for entry in entries)
    assert "-key" not in json.dumps(audit_entries(first))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:8000", 200),
        ("page.example", 403),
        ("localhost.example", 403),
        ("[", 403),
    ],
)
def test_a_keyless_server_answers_to_no_name_that_a_web_page_could_own(api, host, status):
    assert api.get("/v1/models", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("origin", ["https://page.example", "null", "http://127.0.0.1:1"])
def test_a_page_from_elsewhere_can_neither_upload_nor_stream(api, origin):
    assert api.upload("surgery", frame(0), headers={"Origin": origin}).status_code == 403
    assert handshake_status(api, Origin=origin) == 403
    assert handshake_status(api, Origin=api.url) == 101


def test_a_listed_origin_passes_the_browsers_preflight(first):
    asked = {"Origin": "https://ward.example", "Access-Control-Request-Method": "DELETE"}
    with Api(first.url, first.data) as browser:
        assert browser.options("/v1/exams/x", headers=asked).status_code == 200
    answer = first.get("/v1/exams", headers={"Origin": "https://ward.example"})
    assert answer.headers["access-control-allow-origin"] == "https://ward.example"
    assert answer.status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "ward.example"])
def test_listening_beyond_loopback_takes_keys_or_the_flag(host):
    with pytest.raises(InputError, match="SCOPEWISE_API_KEYS"):
        check_exposure(Settings(host=host))
    check_exposure(Settings(host=host, api_keys="key"))
    check_exposure(Settings(host=host, allow_no_keys=True))
    check_exposure(Settings(host=host, workspace_keys="ward:viewer:key"))
    check_exposure(Settings(host=host, oidc_issuer="https://login.example", oidc_client_id="a"))
