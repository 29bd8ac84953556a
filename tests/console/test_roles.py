"""Each role is offered what it may do, and no more."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from benchmarks.drill.provider import running_provider
from scopewise_media.phantoms import phantom
from scopewise_media.stills import encode_png
from scopewise_schemas.base import Task
from tests.console.visit import BUNDLES, PHONE
from tests.service.harness import Api, serving

ROLES = ("viewer", "clinician", "admin")
NAME = 'Zoë "<b>" Example'
NEEDED_ROLES = {
    "Report": "viewer",
    "This patient's exams": "viewer",
    "Accept": "clinician",
    "Correct patient…": "clinician",
    "Other options…": "clinician",
    "Run again": "clinician",
    "The dial's centre. Arrow keys move it.": "clinician",
    "Erase…": "admin",
    "Send again": "admin",
}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture(scope="module")
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with running_provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver, provider):
    data, secret = tmp_path_factory.mktemp("roles"), base64.b64encode(bytes(24)).decode()
    url = f"http://127.0.0.1:{receiver.server_port}"
    settings = provider.settings | {
        "workspace_keys": [f"clinic:{role}:{role}-key" for role in ROLES],
        "destinations": [{"kind": "webhook", "url": url, "secret": f"whsec_{secret}"}],
        "delivery_retry_for_s": 0,
        "result_retention_s": 90 * 24 * 3600,
    }
    with serving(data, BUNDLES, **settings) as api, Api(api.url, data, "admin-key") as admin:
        yield admin


@pytest.fixture
def exam(server, receiver):
    """The receiver refuses its webhook."""
    receiver.status = 500
    still, options = encode_png(phantom(Task.COLPOSCOPY, 7).picture(7.7)), {"stages": ["acetic"]}
    return server.upload("colposcopy", still, options=options, patient_id="P-1", wait=60).json()


def open_with(visit, key, exam):
    visit.page.goto(f"{visit.url}/healthz")
    visit.page.evaluate("(key) => sessionStorage.setItem('scopewise-key', key)", key)
    visit.page.goto(f"{visit.url}/#/exams/{exam['id']}")


@pytest.mark.parametrize("role", ROLES)
def test_a_role_sees_only_its_own_controls(visit, exam, role):
    def check_offered(name, needed):
        is_offered = visit.button(name).count() > 0
        assert is_offered == (ROLES.index(role) >= ROLES.index(needed)), name

    page = visit.page
    open_with(visit, f"{role}-key", exam)
    expect(visit.region("Deliveries")).to_contain_text("Failed")
    for name, needed in NEEDED_ROLES.items():
        check_offered(name, needed)

    visit.button("This patient's exams").click()
    expect(visit.region("Worklist")).to_contain_text("Each exam is erased after 90 days")
    check_offered("Analyse", "clinician")
    check_offered("Colposcopy", "clinician")
    check_offered("Erase patient…", "admin")
    for route, name, needed in (("Live", "Start", "clinician"), ("Datasets", "Download", "admin")):
        page.goto(f"{visit.url}/#/{route.lower()}")
        expect(page.get_by_role("heading", name=route, level=1)).to_be_visible()
        check_offered(name, needed)


def test_a_failed_delivery_says_why_and_is_sent_again(visit, exam, receiver):
    deliveries, notice = visit.region("Deliveries"), visit.page.get_by_text("another system failed")
    open_with(visit, "admin-key", exam)
    expect(deliveries).to_contain_text("500")
    expect(notice).to_be_visible()
    visit.check_usable(PHONE)

    receiver.status = 204
    visit.button("Send again").click()
    expect(deliveries).to_contain_text("Delivered")
    expect(notice).to_have_count(0)
    visit.button("Accept").click()
    expect(deliveries).to_contain_text("After a reviewDelivered")


def test_a_signed_in_reviewer_has_a_fixed_name_that_is_shown_as_verified(visit, exam, provider):
    review = visit.region("Review")
    token = provider.token("person", name=NAME, roles=["clinician"], workspace="clinic")
    open_with(visit, token, exam)
    visit.page.get_by_text("Reviewer, patient and note").click()
    expect(visit.field("Reviewer")).to_have_value(NAME)
    expect(visit.field("Reviewer")).not_to_be_editable()
    visit.button("Accept").click()
    expect(review).to_contain_text(f"Accepted by {NAME}")
    expect(review.get_by_text("Verified", exact=True)).to_have_count(1)

    open_with(visit, "clinician-key", exam)
    visit.button("Review again").click()
    visit.page.get_by_text("Reviewer, patient and note").click()
    visit.field("Reviewer").fill(NAME)
    visit.button("Reject").click()
    expect(review).to_contain_text("1 earlier review")
    expect(review.get_by_text("Verified", exact=True)).to_be_hidden()
