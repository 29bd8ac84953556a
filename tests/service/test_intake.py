"""What happens around an exam while it is being stored."""

import errno
import os

import pytest

from scopewise_service.exams import intake
from scopewise_service.exams.store import ExamStore
from tests.service.harness import PHANTOM_BUNDLES, Api, eventually, frame, serving
from tests.service.test_patients import OF_DICOM, holding

STILL = frame(3)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), PHANTOM_BUNDLES) as api:
        yield api


def rerun_during(api, exam, monkeypatch, request):
    """Let a request be answered after the rerun has read its exam, and before it is stored."""

    def late(*arguments):
        request().raise_for_status()
        return add(*arguments)

    add = ExamStore.add
    monkeypatch.setattr(ExamStore, "add", late)
    return api.post(f"/v1/exams/{exam['id']}/reruns", json={})


def test_a_rerun_gets_a_correction_that_is_made_meanwhile(api, monkeypatch):
    exam = api.upload("colonoscopy", STILL, wait=60, patient_id="WRONG").json()

    def correct():
        return api.patch(f"/v1/exams/{exam['id']}", json={"patient_id": "RIGHT"})

    rerun = rerun_during(api, exam, monkeypatch, correct).json()

    assert api.found(patient_id="RIGHT") == [rerun["id"], exam["id"]]
    assert not holding(api, "WRONG")


def test_a_rerun_does_not_outlive_an_erasure_that_is_made_meanwhile(api, monkeypatch):
    exam = api.upload("colonoscopy", STILL, wait=60, patient_id="ERASED").json()

    def erase():
        return api.post("/v1/patients/erase", json={"patient_id": "ERASED"})

    assert rerun_during(api, exam, monkeypatch, erase).status_code == 404
    assert api.found(patient_id="ERASED") == []
    assert eventually(lambda: not list((api.data / "pending").iterdir()))
    assert not holding(api, "ERASED")


def test_nothing_is_kept_of_a_form_that_contradicts_its_file(api):
    eventually(lambda: not list(api.data.glob("pending/*")))
    before, once = api.stored_files(), {"Idempotency-Key": "contradiction"}

    assert api.upload("colonoscopy", OF_DICOM, patient_id="D-2", headers=once).status_code == 422
    assert api.stored_files() == before
    assert api.upload("colonoscopy", OF_DICOM, patient_id="D-1", headers=once).status_code == 202


@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.EMFILE, os.strerror(errno.EMFILE))], ids=repr
)
@pytest.mark.parametrize(
    "place", ["scopewise_media.decoding.files._open", f"{intake.__name__}.facts_of"]
)
def test_a_shortage_is_not_blamed_on_the_recording(api, monkeypatch, place, error):
    def short(*_):
        raise error

    monkeypatch.setattr(place, short)
    reply = api.upload("colonoscopy", STILL)

    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "short of memory or file descriptors" in reply.json()["detail"]


def test_a_workspace_that_fills_the_queue_leaves_another_its_share(tmp_path):
    def answers(client):
        return [client.upload("surgery", STILL).status_code for _ in range(5)]

    settings = {"api_keys": ["one", "other"], "max_queued_exams": 4, "concurrent_exams": 0}
    with serving(tmp_path, **settings) as one, Api(one.url, tmp_path, "other") as other:
        assert answers(one) == [202, 202, 202, 202, 429]
        assert answers(other) == [202, 202, 429, 429, 429]
