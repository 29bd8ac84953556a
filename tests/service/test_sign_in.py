"""People sign in at a real provider on loopback, for the API and for the console."""

import time

import httpx
import pytest
from joserfc import jws, jwt
from joserfc.jwk import OctKey, RSAKey

from benchmarks.drill.provider import running_provider
from scopewise_schemas.errors import InputError
from scopewise_service.auth import oidc
from scopewise_service.auth.claims import NoRightsError, caller_from
from scopewise_service.auth.sessions import SESSION_COOKIE
from scopewise_service.settings import Settings
from tests.service.harness import Api, serving
from tests.service.test_auth import audit_entries, handshake_status

NAME = 'Zoë "Z" <b>O\'Doe</b>'
CLINICIAN = {"name": NAME, "roles": ["staff", "clinician", "viewer"], "workspace": "ward"}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with running_provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    settings = provider.settings | {"workspace_keys": "ward:admin:key", "oidc_audience": "api"}
    with serving(tmp_path_factory.mktemp("data"), **settings) as api:
        yield api


@pytest.fixture
def browser(server):
    with Api(server.url, server.data) as browser:
        yield browser


def me(api, token):
    return api.get("/v1/me", headers={"Authorization": f"Bearer {token}"})


def way_back(browser, provider, subject="person-1", **claims):
    provider.add_person(subject, **claims or CLINICIAN)
    return provider.authorize(browser.get("/auth/sign-in").headers["location"], subject)


def test_a_review_carries_the_verified_name_and_the_audit_log_the_subject(server, provider, videos):
    with Api(server.url, server.data, provider.token("person-1", **CLINICIAN)) as person:
        caller = {"workspace": "ward", "role": "clinician", "subject": "person-1", "name": NAME}
        assert person.get("/v1/me").json() == caller | {"key_id": None}
        address = f"/v1/exams/{person.upload('surgery', videos['surgery'], wait=100).json()['id']}"
        answer = person.post(f"{address}/reviews", json={"verdict": "accepted", "reviewer": "Else"})
        assert (answer.json()["reviewer"], answer.json()["signed_in_as"]) == (NAME, "person-1")
        assert [entry["subject"] for entry in audit_entries(server, answer)] == ["person-1"]
        assert handshake_status(person, **person.credentials) == 101
        assert person.delete(address).status_code == 403
    assert server.delete(address, headers={"Authorization": "Bearer key"}).status_code == 204


@pytest.mark.parametrize(
    ("claims", "code"),
    [
        ({"roles": ["staff"]}, "no_role"),
        ({"roles": {"admin": False}}, "no_role"),
        ({"workspace": None}, "no_workspace"),
        ({"workspace": "../local"}, "no_workspace"),
        ({"workspace": ["ward", "other"]}, "no_workspace"),
    ],
)
def test_a_person_without_rights_is_refused_and_audited(server, provider, claims, code):
    answer = me(server, provider.token("person-2", **CLINICIAN | claims))
    assert (answer.status_code, answer.json()["code"]) == (403, code)
    assert [entry["subject"] for entry in audit_entries(server, answer)] == ["person-2"]


def test_claims_can_be_nested_renamed_and_mapped(provider):
    def read(claims, **settings):
        given = provider.settings | {"oidc_workspace_claim": None} | settings
        caller = caller_from({"sub": "s", **claims}, Settings(**given))
        return caller.role, caller.workspace, caller.name

    nested = {"realm": {"roles": ["admin"]}, "name": " ", "email": "a@ward.example"}
    assert read(nested, oidc_role_claim="realm.roles") == ("admin", "local", "a@ward.example")
    mapped = {"oidc_role_claim": "a.example/g", "oidc_roles": "cn=it=viewer", "oidc_workspace": "w"}
    assert read({"a.example/g": "cn=it", "name": "n" * 200}, **mapped) == ("viewer", "w", "n" * 100)
    with pytest.raises(NoRightsError):
        read({"a.example/g": "admin"}, **mapped)


def test_only_a_token_of_the_provider_for_this_server_counts(server, provider):
    good = provider.token("person-1", **CLINICIAN)
    claims = {**CLINICIAN, "iss": provider.url, "aud": "scopewise", "sub": "a", "exp": 2**32}
    header, payload, signature = good.split(".")
    unsigned = jws.serialize_compact({"alg": "HS256"}, b"{}", OctKey.generate_key(256))
    wrong = [
        provider.token("person-1", client_id="another-application", **CLINICIAN),
        provider.token("person-1", iss="https://login.example", **CLINICIAN),
        provider.token("person-1", exp=int(time.time()) - 60, **CLINICIAN),
        provider.token("person-1", nbf=int(time.time()) + 600, **CLINICIAN),
        jwt.encode({"alg": "RS256"}, claims, RSAKey.generate_key(2048)),
        jwt.encode({"alg": "HS256"}, claims, OctKey.generate_key(256)),
        f"eyJhbGciOiJub25lIn0.{payload}.",  # Its algorithm is `none`.
        f"{header}.{unsigned.split('.')[1]}.{signature}",
        *("a.b.c", "..", "W10.e30.e30", "MQ.MQ.MQ", "eyJhbGciOltdfQ.e30.e30", "wrong"),
    ]
    assert [me(server, token).status_code for token in wrong] == [401] * len(wrong)
    assert me(server, good).status_code == 200
    assert me(server, provider.token("person-1", client_id="api", **CLINICIAN)).status_code == 200


def test_a_session_opens_rest_and_streams_until_its_sign_out(browser, provider):
    asked = httpx.URL(browser.get("/auth/sign-in").headers["location"]).params
    assert asked["code_challenge_method"] == "S256"
    answer = browser.get(way_back(browser, provider))
    assert (answer.status_code, answer.headers["location"]) == (303, "/")
    assert "HttpOnly; Path=/; SameSite=strict" in answer.headers["set-cookie"]
    assert browser.get("/v1/me").json()["name"] == NAME
    cookie = {"Cookie": f"{SESSION_COOKIE}={browser.cookies[SESSION_COOKIE]}"}
    assert handshake_status(browser, **cookie) == 101
    elsewhere = {"Origin": "https://page.example"}
    assert handshake_status(browser, **cookie, **elsewhere) == 403
    assert browser.post("/auth/sign-out", headers=elsewhere).status_code == 403
    secret = browser.cookies[SESSION_COOKIE].partition(".")[2]
    assert not any(secret in f"{path}{path.read_bytes()}" for path in browser.stored_files())

    answer = browser.post("/auth/sign-out")
    assert answer.json()["provider_url"].startswith(f"{provider.url}/oauth2/end_session?")
    assert [entry["action"] for entry in audit_entries(browser, answer)] == ["sign_out"]
    assert browser.get("/v1/me", headers=cookie).status_code == 401


def test_a_callback_counts_only_once_and_in_the_browser_that_began_it(server, browser, provider):
    callback = way_back(browser, provider)
    attempt = {"Cookie": f"scopewise_sign_in={browser.cookies['scopewise_sign_in']}"}
    assert server.get(callback).status_code == 401
    assert browser.get(callback.copy_set_param("state", "other")).status_code == 401
    assert browser.get(callback).status_code == 303
    assert server.get(callback, headers=attempt).status_code == 401

    # This code was issued for another attempt, and so for another nonce.
    code = way_back(browser, provider).params["code"]
    answer = browser.get(way_back(browser, provider).copy_set_param("code", code))
    assert (answer.status_code, "nonce" in answer.text) == (401, True)


def test_a_damaged_or_made_up_session_only_asks_for_a_sign_in(browser, provider):
    browser.get(way_back(browser, provider))
    exam_like_id = browser.cookies[SESSION_COOKIE].partition(".")[0]
    for value in (f"{exam_like_id}.wrong", "../index/key", "."):
        assert handshake_status(browser, Cookie=f"{SESSION_COOKIE}={value}") == 401
    for path in (browser.data / "sessions").iterdir():
        path.write_text("{")
    assert browser.get("/v1/me").json()["code"] == "sign_in_needed"


def test_another_server_finishes_a_sign_in_and_ends_it_in_time(provider, tmp_path):
    with serving(tmp_path, **provider.settings) as first:
        callback = way_back(first, provider)
    with serving(tmp_path, **provider.settings, port=first.base_url.port) as second:
        second.cookies = first.cookies
        assert second.get(callback).status_code == 303
        (stored,) = (tmp_path / "sessions").iterdir()
    for session_s, status in [(600, 200), (1, 401)]:
        time.sleep(max(stored.stat().st_mtime + 1 - time.time(), 0))
        with serving(tmp_path, **provider.settings, session_s=session_s) as later:
            later.cookies = second.cookies
            assert later.get("/v1/me").status_code == status
            later.cookies.clear()
            later.get(way_back(later, provider))
            assert stored.exists() == (status == 200)


def test_keys_and_sessions_outlast_the_provider_and_its_new_key_is_found(server, browser, provider):
    browser.get(way_back(browser, provider))
    old = provider.token("person-1", **CLINICIAN)
    provider.process.restart().ready()
    new = provider.token("person-1", **CLINICIAN)
    provider.process.kill()
    assert [me(server, one).status_code for one in ("key", old, "wrong")] == [200, 200, 401]
    assert browser.get("/v1/me").status_code == 200
    answer = me(server, new)
    assert (answer.status_code, answer.json()["code"]) == (503, "provider_unavailable")
    assert browser.get("/auth/sign-in").status_code == 503
    with pytest.raises(InputError, match="SCOPEWISE_OIDC_ISSUER"):
        oidc.check_provider(Settings(**provider.settings))

    provider.process.restart().ready()
    assert me(server, provider.token("person-1", **CLINICIAN)).status_code == 200
    assert me(server, old).status_code == 401


def test_without_the_settings_there_is_no_sign_in(api):
    assert api.get("/auth/methods").json() == {"keys": False, "sign_in": False}
    assert api.get("/auth/sign-in").status_code == 404
    assert api.get("/v1/me").json()["role"] == "admin"
