"""Every route states a role and keeps to it, and a workspace is closed to all others."""

import http.client
import json
import re
from contextlib import ExitStack

import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from scopewise_schemas.access import Role
from scopewise_schemas.errors import InputError
from scopewise_service.app import create_app
from scopewise_service.auth import Clinician, owner_of
from scopewise_service.auth.roles import requirements_of
from scopewise_service.logs import REFUSALS_AT_ONCE
from scopewise_service.settings import Settings, load_settings
from tests.service.harness import Api, frame, serving
from tests.service.test_auth import audit_entries, handshake_status

PUBLIC = {
    *("/", "/console/{name:path}", "/healthz", "/readyz", "/metrics"),
    *("/docs", "/docs/oauth2-redirect", "/openapi.json", "/static-offline-docs"),
    *("/auth/methods", "/auth/sign-in", "/auth/callback", "/auth/sign-out"),
}
ONLY_SAYS_TO_UPGRADE = ("GET", "/v1/streams")
ADMIN_ONLY = {
    ("DELETE", "/v1/exams/{exam_id}"),
    ("POST", "/v1/patients/erase"),
    ("GET", "/v1/datasets/{task}/archive"),
}
READING_POSTS = {"/v1/exams/search"}
RELEASED_KEY = "ward:viewer:an old key"
KEYS = [
    *(f"ward:{role}:{role}:key" for role in Role),
    "other:admin:other:key",
    f"{owner_of(RELEASED_KEY)}:viewer:guest:key",
]


def stated_roles(app):
    """Map each method and path to its role, or to None if it states none."""
    found = {}
    for route in iter_route_contexts(app.routes):
        roles = [requires.role for requires in requirements_of(route)]
        for method in route.methods or ["WEBSOCKET"]:
            found[method, route.path] = max(roles, key=list(Role).index, default=None)
    return found


def without_a_role(app):
    unstated = {route for route, role in stated_roles(app).items() if role is None}
    return {route for route in unstated if route[1] not in PUBLIC} - {ONLY_SAYS_TO_UPGRADE}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    app = create_app(Settings(data=tmp_path_factory.mktemp("unserved"), device="cpu"))
    yield app
    app.state.service.audit.close()
    app.state.service.scratch.close()


@pytest.fixture(scope="module")
def callers(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with serving(data, api_keys=[RELEASED_KEY], workspace_keys=KEYS) as api, ExitStack() as stack:
        names = (*Role, "other", "guest")
        keyed = {name: stack.enter_context(Api(api.url, data, f"{name}:key")) for name in names}
        yield keyed | {"released": api, "stranger": stack.enter_context(Api(api.url, data))}


def test_every_route_states_a_role_or_is_known_to_be_public(app):
    assert without_a_role(app) == set()
    assert all(path.startswith("/v1/") for (_, path), role in stated_roles(app).items() if role)


def test_a_route_that_states_no_role_is_found():
    app = FastAPI(openapi_url=None)

    @app.get("/v1/careful")
    def careful(owner: Clinician): ...

    app.get("/v1/careless")(lambda: None)
    app.websocket("/elsewhere")(lambda: None)
    assert without_a_role(app) == {("GET", "/v1/careless"), ("WEBSOCKET", "/elsewhere")}


def test_a_viewer_only_reads_and_only_an_admin_erases_or_exports(app):
    roles = stated_roles(app)
    assert {route for route, role in roles.items() if role is Role.ADMIN} >= ADMIN_ONLY
    for (method, path), role in roles.items():
        if role is Role.VIEWER:
            assert method in ("GET", "HEAD", "OPTIONS") or path in READING_POSTS


@pytest.mark.parametrize("who", [*Role, "stranger"])
def test_every_route_answers_each_role_as_it_states(app, callers, who):
    api, wrong = callers[who], {}
    for (method, path), role in stated_roles(app).items():
        if role is None:
            continue
        if method == "WEBSOCKET":
            status = handshake_status(api, **api.credentials)
        else:
            # A refusal comes before any complaint about the ids or the body.
            headers = {"Content-Type": "application/json", "Tus-Resumable": "1.0.0"}
            address = re.sub(r"\{.*?\}", "0" * 32, path)
            status = api.request(method, address, content=b"{", headers=headers).status_code
        expected = 401 if who == "stranger" else None if who.includes(role) else 403
        if (status if status in (401, 403, 500) else None) != expected:
            wrong[method, path] = status
    assert wrong == {}


@pytest.mark.parametrize("path", ["/v1/exams", "/v1/patients/erase"])
def test_a_role_is_refused_before_the_body_is_sent(callers, path):
    url = callers["viewer"].base_url
    connection = http.client.HTTPConnection(url.host, url.port, timeout=30)
    headers = {"content-length": 10**6, "expect": "100-continue"} | callers["viewer"].credentials
    connection.request("POST", path, headers=headers)
    assert connection.sock.recv(12) == b"HTTP/1.1 403"
    connection.close()


def test_a_refusal_is_worded_plainly_and_audited_once_without_the_key(callers):
    viewer = callers["viewer"]
    answer = viewer.post("/v1/patients/erase", json={"patient_id": "P-1"})
    assert answer.json()["code"] == "role_needed"
    assert answer.json()["message"].startswith("Your role doesn't allow this.")
    (entry,) = audit_entries(viewer, answer)
    assert (
        entry.items()
        >= {
            "action": "refuse",
            "status": 403,
            "operation": "erase_patient",
            "owner": "ward",
            "role": "viewer",
            "key_id": owner_of("viewer:key"),
        }.items()
    )
    answer = callers["stranger"].get("/v1/Doe", headers={"Authorization": "Bearer Doe:key"})
    (entry,) = audit_entries(viewer, answer)
    assert (entry["status"], entry["owner"], entry["address"]) == (401, None, "127.0.0.1")
    assert not re.search("Doe|:key", json.dumps(audit_entries(viewer)))


def test_a_flood_of_refusals_is_counted_and_hides_no_known_caller(tmp_path):
    with serving(tmp_path, workspace_keys=["ward:viewer:key"]) as api:
        connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port, timeout=30)
        for _ in range(flood := REFUSALS_AT_ONCE + 100):
            connection.request("GET", "/v1/exams")
            connection.getresponse().read()
        connection.close()
        assert audit_entries(
            api, api.delete("/v1/exams/x", headers={"Authorization": "Bearer key"})
        )
    entries = audit_entries(api)
    recorded = sum(entry.get("status") == 401 for entry in entries)
    assert REFUSALS_AT_ONCE <= recorded < flood
    assert recorded + sum(entry["omitted"] for entry in entries) == flood


def test_a_released_key_keeps_all_rights_and_can_share_its_workspace(callers):
    own = owner_of(RELEASED_KEY)
    me = callers["released"].get("/v1/me").json()
    assert (me["workspace"], me["role"], me["key_id"]) == (own, "admin", own)
    exam = callers["released"].upload("surgery", frame(0), wait=100).json()
    assert callers["guest"].get(f"/v1/exams/{exam['id']}").status_code == 200
    assert callers["guest"].delete(f"/v1/exams/{exam['id']}").status_code == 403
    assert callers["released"].delete(f"/v1/exams/{exam['id']}").status_code == 204


def test_one_workspace_cannot_see_search_correct_or_erase_anothers(app, callers, videos):
    own, other = callers["clinician"], callers["other"]
    patient = {"patient_id": "P-7", "patient_name": "Doe^Jane", "accession": "A-7"}
    exam = own.upload("surgery", videos["surgery"], wait=100, **patient).json()
    address = f"/v1/exams/{exam['id']}"
    own.post(f"{address}/reruns", json={}, params={"wait": 100}).raise_for_status()
    own.post(f"{address}/reviews", json={"verdict": "accepted"}).raise_for_status()

    def seen_by(api):
        searches = [{}, {"text": "jane"}, *({name: value} for name, value in patient.items())]
        return (
            len(api.get("/v1/exams").json()["exams"]),
            *(api.post("/v1/exams/search", json=one).json()["count"] for one in searches),
            api.get("/v1/datasets/surgery/archive?phantoms=true").status_code,
        )

    assert seen_by(other) == (0, 0, 0, 0, 0, 0, 409)
    parts = {"exam_id": exam["id"], "name": "timeline.png", "number": "0"}
    bodies = {"reviews": {"verdict": "rejected"}, exam["id"]: {"patient_id": "P-8"}}
    for method, path in stated_roles(app):
        if "{exam_id}" in path:
            url = re.sub(r"\{(.*?)\}", lambda part: parts.get(part[1], "0" * 32), path)
            body = bodies.get(url.rpartition("/")[2], {})
            query = {"reruns": True, "format": "csv"}
            assert other.request(method, url, json=body, params=query).status_code == 404, url
    assert other.post("/v1/patients/erase", json={"patient_id": "P-7"}).json()["exams"] == 0
    assert seen_by(callers["admin"]) == (2, 2, 2, 2, 2, 2, 200)
    assert callers["viewer"].get(address).json()["verdict"] == "accepted"


def test_basic_authentication_is_only_for_a_pacs_and_is_never_asked_for(callers):
    stranger = callers["stranger"]
    assert stranger.get("/v1/exams", auth=("pacs", "admin:key")).status_code == 401
    assert stranger.post("/v1/dicomweb/studies", auth=("pacs", "admin:key")).status_code != 401
    refused = stranger.post("/v1/dicomweb/studies", auth=("admin:key", "wrong"))
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "settings",
    [
        {"workspace_keys": "SECRET"},
        {"workspace_keys": "ward:SECRET:admin"},
        {"workspace_keys": "ward:admin:"},
        {"workspace_keys": "../ward:admin:SECRET"},
        {"workspace_keys": "a.b:admin:SECRET"},
        {"workspace_keys": "ward:viewer:SECRET", "api_keys": "SECRET"},
        {"oidc_client_secret": "SECRET"},
        {"oidc_issuer": "https://login.example"},
        {"oidc_issuer": "http://login.example", "oidc_client_id": "a"},
        {"oidc_issuer": "https://login.example", "oidc_client_id": "a", "oidc_roles": "it=root"},
    ],
)
def test_a_wrong_setting_is_refused_without_quoting_a_secret(settings):
    with pytest.raises(InputError) as refusal:
        load_settings(**settings)
    assert "SECRET" not in str(refusal.value)
