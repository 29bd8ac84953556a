"""The client and the commands name, find, correct and erase patients."""

from datetime import date

import pytest
from pydicom import dcmread

from scopewise.client import Client, InputError
from tests.cli.test_client import QUERY, relay
from tests.service.harness import frame
from tests.service.test_patients import OF_DICOM

NAME = "Müller-O'Test^Zoë"
ANALYZE = ("analyze", "colonoscopy", "a.jpg", "--model", "colonoscopy-phantom")


@pytest.fixture(autouse=True)
def still(scopewise, tmp_path):
    (tmp_path / "a.jpg").write_bytes(frame(3))


def test_a_patient_from_upload_to_erasure(api):
    def submit(**patient):
        return client.submit("colonoscopy", "a.jpg", "colonoscopy-phantom", **patient)

    with Client(api.url) as client:
        first = submit(patient_id="C-1", patient_name=NAME, birth_date=date(1980, 4, 23))
        rerun, second = client.rerun(first), submit(patient_id="C-1", accession="C-A")

        found = [exam.id for exam in client.search(patient_id="C-1", page_size=1)]
        assert found == [second.id, rerun.id, first.id]
        corrected = client.correct(first, accession="C-B", birth_date=None)
        assert (corrected.patient_name, corrected.birth_date) == (NAME, None)
        assert client.count(accession="C-B", since=date(2020, 1, 1)) == 2
        client.delete(first, reruns=True)
        assert client.erase_patient("C-1").exams == 1
        with pytest.raises(InputError, match="year first"):
            submit(birth_date="03/04/1980")
        with pytest.raises(InputError, match="patientid"):
            client.count(patientid="C-1")


def test_a_streams_patient_is_sent_again_after_a_lost_connection(api, monkeypatch):
    with relay(api, b'"seq":0,') as url, Client(url) as client, client.stream(QUERY) as live:
        # Only this first connection loses it.
        monkeypatch.setattr(live._link, "send_patient", lambda _: None)
        live.set_patient(patient_id="C-2", patient_name=NAME)
        live.ask(frame(0))
        live.finish()

        exam = client.exam(live.stream_id)
    assert (exam.patient_id, exam.patient_name, live.reconnections) == ("C-2", NAME, 1)


def test_the_commands_name_find_and_erase_a_patient(scopewise, api, videos):
    server, patient = ("--server", api.url), ("--patient-id", "C-3")
    assert scopewise(*ANALYZE, *server, *patient, "--accession", "C-C").json["task"]
    stream = ("stream", videos["surgery"], "--model", "surgery-phantom", "--duration", 2)
    assert scopewise(*stream, *server, *patient, "--patient-name", NAME).lines

    found = scopewise("search", *server, *patient, "--limit", 1).json
    assert (found["count"], [exam["patient_name"] for exam in found["exams"]]) == (2, [NAME])
    (exam,) = scopewise("search", "c-c", *server).json["exams"]
    assert "either" in scopewise("erase", exam["id"], *patient, *server).refusal
    assert "either" in scopewise("erase", *server).refusal
    assert "verdict" in scopewise("search", "--verdict", "maybe", *server).refusal
    assert scopewise("erase", exam["id"], "--reruns", *server).json["erased"] == exam["id"]
    assert scopewise("erase", *patient, *server).json == {"exams": 1, "files": 0}


def test_a_report_that_is_made_in_process_has_the_patient(scopewise, tmp_path):
    patient = ("--patient-id", "C-4", "--patient-name", NAME, "--birth-date", "1980-04-23")
    assert scopewise(*ANALYZE, *patient, "--out", "out", "--report", "dicom").json

    report = dcmread(tmp_path / "out" / "report.dcm")
    assert (report.PatientID, report.PatientName, report.PatientBirthDate) == (
        "C-4",
        NAME,
        "19800423",
    )


def test_a_patient_that_cannot_be_right_is_refused(scopewise, tmp_path):
    (tmp_path / "a.jpg").write_bytes(OF_DICOM)

    assert "another `patient_id`" in scopewise(*ANALYZE, "--patient-id", "D-2").refusal
    assert "--each" in scopewise(*ANALYZE, "--patient-id", "D-1", "--each", "--out", "o").refusal
