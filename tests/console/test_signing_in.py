"""A person signs in to the console at a real provider, in Chromium and through nginx."""

import shutil

import pytest
from playwright.sync_api import expect

from benchmarks.drill.provider import running_provider
from tests.service.harness import Api, serving
from tests.service.nginx import DOCUMENTED, nginx

NAME = "Zoë <b>O'Doe</b>"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with running_provider(tmp_path_factory.mktemp("provider")) as provider:
        provider.add_person("clinician-1", name=NAME, roles=["clinician"], workspace="ward")
        provider.add_person("viewer-1", roles=["viewer"], workspace="ward")
        yield provider


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    with (
        serving(data, **provider.settings, workspace_keys="ward:admin:key") as served,
        Api(served.url, data, "key") as api,
    ):
        yield api


def authorize(page, subject):
    page.get_by_placeholder("sub").fill(subject)
    page.get_by_role("button", name="Authorize").click()


@pytest.fixture
def page(visit):
    # The provider's pages name a stylesheet on the internet.
    context = visit.page.context
    context.route(lambda url: url.startswith("https://"), lambda route: route.abort())
    yield visit.page
    visit.page.goto("about:blank")
    context.clear_cookies()


def test_signing_in_reviewing_past_an_expiry_and_signing_out(visit, page, server, videos, tmp_path):
    exam = server.upload("surgery", videos["surgery"], wait=100).json()
    with nginx(tmp_path, DOCUMENTED, server) as url:
        # By this name the console is on another site than the provider, as in a hospital.
        console = f"{url.replace('127.0.0.1', 'localhost')}/scope/"
        page.goto(f"{console}#/exams/{exam['id']}")
        visit.button("Sign in").click()
        authorize(page, "clinician-1")
        assert visit.shown_exam(server)["id"] == exam["id"]
        expect(page.get_by_role("banner")).to_contain_text(NAME)
        assert page.evaluate("document.cookie") == ""
        visit.check_usable_on_a_tablet()

        page.wait_for_load_state("networkidle")
        shutil.rmtree(server.data / "sessions")
        visit.button("Accept").click()
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Sign in again in a new tab").click()
        authorize(opened.value, "clinician-1")
        expect(opened.value.get_by_role("banner")).to_contain_text(NAME)
        opened.value.close()
        with page.expect_response(lambda answer: answer.status == 201) as saved:
            visit.button("Continue").click()
        assert saved.value.json()["reviewer"] == NAME

        visit.button("Sign out").click()
        visit.button("End session").click()
        expect(visit.button("Sign in")).to_be_visible()
        assert page.url == console


def test_no_role_is_explained_and_a_viewer_is_offered_no_live_exam(visit, page, server):
    page.goto(server.url)
    visit.button("Sign in").click()
    authorize(page, "visitor-1")
    expect(page.get_by_role("alert")).to_contain_text("Your account has no role here.")
    visit.check_usable_on_a_tablet()
    page.get_by_role("link", name="Sign in again").click()
    authorize(page, "viewer-1")
    expect(page.get_by_role("banner")).to_contain_text("viewer in ward")
    expect(page.get_by_role("link", name="Live", exact=True)).to_be_hidden()


def test_a_key_can_be_used_in_place_of_a_sign_in(visit, page, server):
    page.goto(server.url)
    visit.button("Use a key").click()
    page.get_by_label("API key").fill("key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("banner")).to_contain_text("admin in ward")
    visit.button("Forget key").click()
    expect(visit.button("Sign in")).to_be_visible()
