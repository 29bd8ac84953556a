"""The console works through nginx, or says what it must do."""

import pytest
from playwright.sync_api import expect

from tests.service.harness import frame
from tests.service.nginx import DEFAULTS, DOCUMENTED, HOST_WITHOUT_PORT, nginx


def analyse(visit, file, content):
    file.write_bytes(content)
    visit.open()
    visit.radio("Surgery").check()
    visit.page.get_by_label("Model").select_option("surgery-phantom")
    visit.page.locator("input[type=file]").set_input_files(file)
    visit.button("Analyse").click()


def test_an_exam_and_its_pictures_under_a_prefix(visit, server, videos, tmp_path):
    exam = server.upload("colposcopy", videos["colposcopy"], wait=100).json()
    with nginx(tmp_path, DOCUMENTED, server) as url:
        visit.url = f"{url}/scope"
        with visit.page.expect_response(lambda response: "/images/" in response.url) as picture:
            visit.open(f"exams/{exam['id']}")
        assert picture.value.url.startswith(f"{url}/scope/v1/exams/")
        assert picture.value.ok
        analyse(visit, tmp_path / "a.jpg", frame(0))
        assert visit.shown_exam(server)["task"] == "surgery"
        visit.page.goto("about:blank")


@pytest.mark.parametrize(
    ("location", "prefix", "size", "cause"),
    [
        (HOST_WITHOUT_PORT, "/scope", 0, "pass on the Host with its port"),
        (DEFAULTS, "", 0, "pass on the Host with its port"),
        (DEFAULTS, "", 2 * 10**6, "limits the upload's size"),
    ],
    ids=["no port", "its own host", "too large"],
)
def test_the_console_loads_and_names_the_proxys_fault(
    visit, server, tmp_path, location, prefix, size, cause
):
    with nginx(tmp_path, location, server) as url:
        visit.url = url + prefix
        analyse(visit, tmp_path / "a.jpg", frame(0) + bytes(size))
        expect(visit.region("New exam").get_by_role("alert")).to_contain_text(cause)
        visit.page.goto("about:blank")
