"""Puts Debian's Chromium in front of one real server that wants a key."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.visit import BUNDLES, DESKTOP, KEY, MAX_UPLOAD_BYTES, Visit
from tests.service.harness import serving, videos

__all__ = ["videos"]

PATIENCE_MS = 60_000
SWITCHES = [
    "--disable-gpu",
    "--no-proxy-server",
    "--use-fake-device-for-media-stream=fps=5",
    "--use-fake-ui-for-media-stream",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("console")
    with serving(data, BUNDLES, api_keys=[KEY], max_upload_bytes=MAX_UPLOAD_BYTES) as api:
        yield api


# Not for the session: Playwright's event loop would be running under other modules' tests.
@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium")
    assert chromium, "Install chromium, which the console's tests need."
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=SWITCHES) as browser,
    ):
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        yield Visit(page)


@pytest.fixture
def visit(tab, server):
    """A script's error, or a request to anywhere else, fails the test."""
    tab.url, tab.faults = server.url, []
    tab.page.set_viewport_size(DESKTOP)
    yield tab
    assert tab.faults == []
