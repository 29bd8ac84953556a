"""One patient's whole way, through a real Orthanc, Redis, identity provider and browser."""

import json

import pytest
from playwright.sync_api import expect
from pydicom import uid

from benchmarks.drill import hospital, traces
from benchmarks.drill.cluster import Cluster, eventually, free_port
from benchmarks.drill.orthanc import Orthanc
from benchmarks.drill.provider import running_provider
from scopewise_media.phantoms import write_video
from tests.console.test_signing_in import authorize, page
from tests.service.harness import OPERATION, Api, frame, serving

__all__ = ["page"]

KEY = "key-of-the-gateway"
PATIENT = {"PatientName": "Placeholder^Zoë", "PatientID": "PID-7731", "AccessionNumber": "ACC-7731"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("hospital")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def server(cluster):
    port = free_port()
    with running_provider(cluster.folder) as provider:
        for role in ("clinician", "admin"):
            provider.add_person(role, roles=[role], workspace="ward")
        redis, orthanc = cluster.redis(), Orthanc(cluster, f"http://127.0.0.1:{port}", KEY)
        settings = provider.settings | {
            "port": port,
            "redis_url": redis.url,
            "workspace_keys": f"ward:clinician:{KEY}",
            "pacs_rules": json.dumps(hospital.RULES),
            "pacs_quiet_s": 1,
            "destinations": json.dumps([orthanc.destination()]),
        }
        with serving(cluster.data, **settings) as served, Api(served.url, served.data, KEY) as api:
            api.redis, api.orthanc = redis, orthanc
            yield api


def find_as(role, visit):
    visit.button("Sign in").click()
    authorize(visit.page, role)
    expect(visit.page.get_by_role("banner")).to_contain_text(f"{role} in ward")
    visit.page.get_by_role("searchbox").fill(PATIENT["AccessionNumber"])
    visit.page.keyboard.press("Enter")
    found = visit.region("Worklist").get_by_role("link")
    expect(found).to_have_count(1)
    return found


def test_a_video_from_orthanc_is_reported_found_and_erased(visit, page, server, tmp_path):
    other = server.upload("surgery", frame(0), accession="ACC-OTHER").json()
    write_video(OPERATION, path := tmp_path / "operation.mp4", fps=1)
    video = hospital.dicom_video(path, **PATIENT)
    (sent := tmp_path / "operation.dcm").write_bytes(hospital.encoded(video))
    server.orthanc.c_store(sent)

    in_study = {"StudyInstanceUID": video.StudyInstanceUID, "Modality": "SR"}
    (report,) = eventually(lambda: server.orthanc.instances(**in_study), 120, 0.3)
    assert report.SOPClassUID == uid.ComprehensiveSRStorage
    assert {keyword: str(report.get(keyword)) for keyword in PATIENT} == PATIENT

    page.goto(server.url)
    find_as("clinician", visit).click()
    exam = visit.shown_exam(server)
    assert (exam["status"], exam["patient_id"]) == ("done", PATIENT["PatientID"])
    expect(visit.button("Erase…")).to_be_hidden()
    visit.button("Sign out").click()
    visit.button("End session").click()

    values = ("Placeholder", "PID-7731", "ACC-7731", video.StudyInstanceUID, video.SOPInstanceUID)
    assert all(traces.holders(server.data, value) for value in values)
    find_as("admin", visit)
    visit.button(PATIENT["PatientID"]).first.click()
    visit.button("Erase patient…").click()
    with page.expect_response("**/v1/patients/erase") as erased:
        page.get_by_role("dialog").get_by_role("button", name="Erase").click()

    assert erased.value.json()["exams"] == 1
    assert server.found() == [other["id"]]
    assert traces.holders(server.data, *values) == []
    assert [path for path in traces.paths(server.data / "exams") if exam["id"] in path] == []
    dump = traces.redis_dump(server.redis)
    assert (traces.holds(dump, "scopewise"), traces.holds(dump, *values)) == (True, False)
