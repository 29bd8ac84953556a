"""The console's large uploads go on after a restart of the server, and after a reload."""

import random
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from benchmarks.drill.cluster import eventually, free_port
from scopewise_service.resumable import ResumableUploads
from tests.console.visit import BUNDLES, KEY
from tests.service.harness import frame, serving

CHUNK = 8 * 2**20
CONTENT = frame(3) + random.Random(0).randbytes(CHUNK + 10**6).replace(b"\xff", b"\0")
"""A JPEG reader ignores what follows the picture."""


class Restartable(ExitStack):
    def __init__(self, data):
        super().__init__()
        self.data, self.port = data, free_port()
        self.start()

    def start(self):
        self.api = self.enter_context(serving(self.data, BUNDLES, api_keys=[KEY], port=self.port))
        self.url = self.api.url

    def uploads(self):
        return list(self.data.glob("resumable/*/*/content"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Restartable(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def outage(monkeypatch):
    """While it is set, storage takes nothing after the first chunk."""

    def append(self, upload, block):
        if outage.is_set() and upload.offset >= CHUNK:
            raise OSError
        outage.stored += len(block)
        return store(self, upload, block)

    outage, store = threading.Event(), ResumableUploads.append
    outage.stored = 0
    outage.set()
    monkeypatch.setattr(ResumableUploads, "append", append)
    return outage


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "Planted Name.jpg").write_bytes(CONTENT)
    return path


def send(visit, file):
    visit.open()
    visit.radio("Colonoscopy").check()
    visit.page.get_by_label("Model").select_option("colonoscopy-phantom")
    visit.page.locator("input[type=file]").set_input_files(file)
    visit.button("Analyse").click()


def send_until_refused(visit, file):
    with visit.page.expect_response(lambda response: response.status == 503):
        send(visit, file)


def check_arrived_once(visit, server, outage):
    exam = visit.shown_exam(server.api)
    (stored,) = server.data.glob(f"exams/*/{exam['id']}/uploads/*/*")
    assert stored.read_bytes() == CONTENT
    assert (outage.stored, server.uploads()) == (len(CONTENT), [])
    assert "upload" not in visit.page.evaluate("JSON.stringify(localStorage)")


def test_an_upload_goes_on_when_the_server_is_back(visit, server, outage, file):
    send_until_refused(visit, file)
    with visit.page.expect_event("requestfailed", lambda request: "ERR_CONN" in request.failure):
        server.close()
    outage.clear()
    server.start()

    check_arrived_once(visit, server, outage)


def test_an_upload_goes_on_after_a_reload_and_the_browser_keeps_no_name(
    visit, server, outage, file
):
    send_until_refused(visit, file)
    kept = visit.page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    visit.page.once("dialog", lambda dialog: dialog.accept())
    visit.page.reload()
    expect(visit.button("Forget key")).to_be_visible()
    outage.clear()
    send(visit, file)

    assert ("/v1/uploads/" in kept, "Planted" in kept) == (True, False)
    check_arrived_once(visit, server, outage)


def test_cancelling_erases_what_was_sent(visit, server, outage, file):
    send_until_refused(visit, file)
    assert server.uploads()
    visit.button("Cancel upload").click()

    expect(visit.page.get_by_text("The upload was cancelled.")).to_be_visible()
    assert eventually(lambda: not server.uploads())
