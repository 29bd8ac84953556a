import io
import json
import threading
from datetime import datetime

import pytest
from pydicom import Dataset, dcmread, uid
from standardwebhooks.webhooks import Webhook

from benchmarks.drill.cluster import eventually
from benchmarks.drill.hospital import dicom_still, encoded
from benchmarks.drill.receiver import SECRET, Answer, Receiver
from scopewise_schemas.errors import InputError
from scopewise_service.ids import new_id
from scopewise_service.outbox import transport
from scopewise_service.outbox.errors import DestinationError
from scopewise_service.settings import load_settings
from scopewise_service.settings.hospital import Destination
from scopewise_service.storage.files import FolderFiles
from tests.service.harness import OPERATION, frame, serving

PATIENT = {"patient_id": "PID-5150", "patient_name": "Plàceholder^Zoë", "accession": "ACC-5150"}
DICOM_JSON = (("Content-Type", "application/dicom+json"),)


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(autouse=True)
def _answers_as_usual(receiver):
    yield
    receiver.answers.clear()


@pytest.fixture(scope="module")
def outbox(receiver, tmp_path_factory):
    destinations = [
        receiver.destination("webhook"),
        receiver.destination("fhir", authorization="Bearer fhir-token"),
        receiver.destination("archive", when="reviewed"),
        receiver.destination("webhook", "other-ward", workspaces=["other"]),
    ]
    folder = tmp_path_factory.mktemp("outbox")
    with serving(folder, destinations=destinations, delivery_retry_for_s=0) as api:
        yield api


def analysed(api, **fields):
    return api.upload("surgery", frame(3), wait=60, **fields).json()["id"]


def review(api, exam_id, verdict):
    body = {"verdict": verdict, "reviewer": "A. Reviewer"}
    api.post(f"/v1/exams/{exam_id}/reviews", json=body).raise_for_status()


def settled(api, exam_id, name):
    """Wait until nothing of the exam waits, and list its deliveries to one destination."""
    eventually(lambda: not list(api.data.glob(f"outbox/*/{exam_id}*")))
    listed = api.get(f"/v1/exams/{exam_id}").json()["deliveries"]
    return [one for one in listed if one["destination"] == name]


def instances_in(post):
    boundary = post.headers["content-type"].rpartition("boundary=")[2].strip('"')
    parts = post.body.split(f"\r\n--{boundary}".encode())[1:-1]
    return [dcmread(io.BytesIO(part.partition(b"\r\n\r\n")[2])) for part in parts]


def test_webhooks_are_signed_in_order_and_name_no_patient(outbox, receiver):
    exam = outbox.upload("surgery", frame(3), wait=60, **PATIENT).json()
    assert [one["destination"] for one in exam["deliveries"]] == ["webhook", "fhir"]
    review(outbox, exam["id"], "rejected")
    outbox.patch(f"/v1/exams/{exam['id']}", json={"operator": "B"})
    deliveries = settled(outbox, exam["id"], "webhook")
    posts = receiver.received("webhook", exam["id"])
    ended, reviewed = (Webhook(SECRET).verify(post.body, post.headers) for post in posts)
    data = {"exam_id": exam["id"], "workspace": "local", "task": "surgery", "status": "done"}
    assert (ended["type"], reviewed["type"]) == ("exam.ended", "exam.reviewed")
    assert ended["data"] == data | {"verdict": None, "rerun_of": None}
    assert reviewed["data"] == ended["data"] | {"verdict": "rejected"}
    assert datetime.fromisoformat(ended["timestamp"]) < datetime.fromisoformat(
        reviewed["timestamp"]
    )
    assert [post.headers["webhook-id"] for post in posts] == [one["id"] for one in deliveries]
    assert {(one["status"], one["attempts"]) for one in deliveries} == {("delivered", 1)}
    assert receiver.received("other-ward") == []


def test_a_stream_is_sent_and_a_failed_exam_has_only_its_webhook(outbox, receiver):
    with outbox.stream() as live:
        live.ask(frame(3), 0)
        live.end()
    assert settled(outbox, live.first["stream_id"], "webhook")[0]["status"] == "delivered"
    cut = encoded(dicom_still(OPERATION.picture(3), PatientID="P"))[:-5000]
    exam_id = outbox.upload("surgery", cut, wait=60).json()["id"]
    assert settled(outbox, exam_id, "fhir") == []
    assert receiver.received("webhook", exam_id)[0].json()["data"]["status"] == "failed"


def test_fhir_waits_for_a_patient_id_and_an_old_version_never_follows(outbox, receiver):
    exam_id = analysed(outbox)
    (unsent,) = settled(outbox, exam_id, "fhir")
    assert (unsent["status"], "no patient id" in unsent["error"]) == ("failed", True)
    outbox.patch(f"/v1/exams/{exam_id}", json=PATIENT)
    settled(outbox, exam_id, "fhir")
    review(outbox, exam_id, "rejected")
    settled(outbox, exam_id, "fhir")
    outbox.post(f"/v1/exams/{exam_id}/deliveries/{unsent['id']}/retry").raise_for_status()
    assert {one["status"] for one in settled(outbox, exam_id, "fhir")} == {"delivered"}
    first, last = receiver.received("fhir", exam_id)
    assert b"PID-5150" in first.body
    assert first.headers["authorization"] == "Bearer fhir-token"
    assert last.body == outbox.get(f"/v1/exams/{exam_id}/report?format=fhir").content


def test_an_archive_that_waits_for_approval_gets_each_version_from_then_on(outbox, receiver):
    exam_id, before = analysed(outbox, **PATIENT), len(receiver.received("archive"))
    review(outbox, exam_id, "rejected")
    outbox.patch(f"/v1/exams/{exam_id}", json={"operator": "B"})
    assert settled(outbox, exam_id, "archive") == []
    review(outbox, exam_id, "accepted")
    review(outbox, exam_id, "rejected")
    settled(outbox, exam_id, "archive")
    outbox.patch(f"/v1/exams/{exam_id}", json={"patient_id": "PID-5151"})
    events = [one["event"] for one in settled(outbox, exam_id, "archive")]
    assert events == ["reviewed", "reviewed", "corrected"]
    accepted, rejected, corrected = map(instances_in, receiver.received("archive")[before:])
    assert [sent[-1].VerificationFlag for sent in (accepted, rejected)] == [
        "VERIFIED",
        "UNVERIFIED",
    ]
    assert {one.SOPClassUID for one in accepted[:-1]} == {uid.SecondaryCaptureImageStorage}
    assert (len(rejected), len(corrected)) == (1, len(accepted))
    assert {one.PatientID for one in corrected} == {"PID-5151"}
    sent = [one.SOPInstanceUID for one in (*accepted, *rejected, *corrected)]
    assert len(set(sent)) == len(sent)


def test_a_failed_delivery_says_why_and_can_be_sent_again(outbox, receiver, caplog):
    moved = Answer(307, b"private-answer", (("Location", f"{receiver.url}/elsewhere"),))
    receiver.answers["/webhook"] = lambda _: moved
    (failed,) = settled(outbox, exam_id := analysed(outbox), "webhook")
    assert failed["status"] == "failed"
    assert failed["error"] == "The destination answered 307. Redirects are not followed."
    assert receiver.received("elsewhere") == []
    assert "private-answer" not in repr([vars(record) for record in caplog.records])
    assert outbox.metric("delivery_attempts_total", destination="webhook", outcome="failed") == 1

    receiver.answers.clear()
    retry = outbox.post(url := f"/v1/exams/{exam_id}/deliveries/{failed['id']}/retry")
    assert (retry.status_code, retry.json()["status"]) == (202, "waiting")
    (delivered,) = settled(outbox, exam_id, "webhook")
    assert (delivered["status"], delivered["attempts"], delivered["error"]) == (
        "delivered",
        2,
        None,
    )
    first, second = receiver.received("webhook", exam_id)
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert outbox.post(url).status_code == 409
    assert outbox.post(url.replace(failed["id"], "0" * 32)).status_code == 404

    (outbox.folder_of({"id": exam_id}) / "deliveries" / f"{failed['id']}.json").write_text("[]")
    assert "damaged" in settled(outbox, exam_id, "webhook")[0]["error"]
    assert outbox.post(url).status_code == 202
    assert settled(outbox, exam_id, "webhook")[0]["status"] == "delivered"


def test_a_hanging_destination_holds_up_no_other_and_erasing_leaves_nothing(outbox, receiver):
    released = threading.Event()
    receiver.answers["/fhir"] = lambda _: Answer(200 if released.wait(60) else 500)
    try:
        exams = [analysed(outbox, **PATIENT) for _ in range(3)]
        eventually(lambda: all(receiver.received("webhook", exam_id) for exam_id in exams))
        eventually(lambda: receiver.received("fhir", exams[0]))
        for exam_id in exams:
            outbox.delete(f"/v1/exams/{exam_id}")
        assert not list(outbox.data.glob("outbox/fhir/*"))
    finally:
        released.set()
    settled(outbox, analysed(outbox, **PATIENT), "fhir")
    assert receiver.received("fhir", exams[2]) == []
    eventually(lambda: not any(one in repr(outbox.stored_files()) for one in exams))


def test_a_marker_may_come_twice_damaged_or_without_its_event(outbox, receiver):
    settled(outbox, exam_id := analysed(outbox), "webhook")
    folder = outbox.data / "outbox/webhook"
    (unstored := folder / f"{exam_id}.local@reviewed-{new_id()}").touch()
    (folder / f"{exam_id}.local@ended").write_text("{")
    (folder / f"{new_id()}.local@ended").touch()
    eventually(lambda: list(folder.iterdir()) == [unstored] and unstored.read_text())
    assert len(outbox.get(f"/v1/exams/{exam_id}").json()["deliveries"]) == 2
    assert len(receiver.received("webhook", exam_id)) == 1
    outbox.delete(f"/v1/exams/{exam_id}")


def test_a_backlog_is_read_once_and_an_outage_is_outlasted(receiver, tmp_path, monkeypatch):
    (folder := tmp_path / "outbox/busy").mkdir(parents=True)
    for _ in range(100):
        (folder / f"{new_id()}.local@ended").write_text('{"format":1,"queued_at":0,"due_at":1e10}')
    backlog, reads, read = {path.name for path in folder.iterdir()}, [], FolderFiles.read
    monkeypatch.setattr(FolderFiles, "read", lambda self, key: reads.append(key) or read(self, key))
    receiver.answers["/busy"] = lambda _: Answer(503 if len(receiver.received("busy")) < 3 else 204)
    with serving(tmp_path, destinations=[receiver.destination("webhook", "busy")]) as api:
        (delivery,) = settled(api, analysed(api), "busy")
        assert (delivery["status"], delivery["attempts"]) == ("delivered", 3)
        eventually(lambda: api.metric("deliveries_waiting") == 100)
    assert sum(key.rpartition("/")[2] in backlog for key in reads) == 100


def stow_answer(instance, failure=None):
    answer, item = Dataset(), Dataset()
    item.ReferencedSOPInstanceUID = instance.SOPInstanceUID
    if failure:
        item.FailureReason = failure
    setattr(answer, "FailedSOPSequence" if failure else "ReferencedSOPSequence", [item])
    return answer.to_json().encode()


STILL = dicom_still(OPERATION.picture(3))
WITH_CHARSET = (("Content-Type", "application/dicom+json; charset=utf-8"),)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (Answer(200, stow_answer(STILL), WITH_CHARSET), None),
        (Answer(409, stow_answer(STILL, 0x0111), DICOM_JSON), None),
        (Answer(202, stow_answer(STILL, 0xA700), DICOM_JSON), "confirmed 0 of 1"),
        (Answer(409, b"No."), "answered 409"),
        (Answer(200, b"<p>Sign in</p>", (("Content-Type", "text/html"),)), "confirmed 0 of 1"),
        (Answer(200, b"[", DICOM_JSON), "did not answer as"),
        (Answer(503), "answered 503"),
    ],
)
def test_an_archive_must_confirm_each_instance(receiver, answer, error):
    receiver.answers["/pacs/studies"], before = lambda _: answer, len(receiver.received("pacs"))
    destination = Destination(**receiver.destination("archive", "pacs"))
    if error:
        with pytest.raises(DestinationError, match=error):
            transport.store_instances(destination, [encoded(STILL)], 60)
    else:
        transport.store_instances(destination, [encoded(STILL)], 60)
    (post,) = receiver.received("pacs")[before:]
    assert f"http://{post.headers['host']}" == receiver.url


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"<p>Sign in</p>", "did not answer as"),
        (b'{"entry": [{"response": {"status": "412 Precondition Failed"}}]}', "refused 1"),
    ],
)
def test_a_fhir_server_must_take_the_whole_report(receiver, body, error):
    receiver.answers["/ehr"] = lambda _: Answer(200, body)
    with pytest.raises(DestinationError, match=error):
        transport.post_transaction(Destination(**receiver.destination("fhir", "ehr")), b"{}", 60)


@pytest.mark.parametrize(
    ("destinations", "reason"),
    [
        ([{"kind": "webhook", "url": "http://127.0.0.1/private"}], "needs a `secret`"),
        ([{"kind": "webhook", "url": "http://127.0.0.1", "secret": "private" * 3}], "base64"),
        ([{"kind": "fhir", "url": "private"}], "give a URL"),
        ([{"kind": "fhir", "url": "http://127.0.0.1/private"}] * 2, "`name` of its own"),
    ],
)
def test_a_wrong_destination_stops_the_start_and_is_not_quoted(monkeypatch, destinations, reason):
    monkeypatch.setenv("SCOPEWISE_DESTINATIONS", json.dumps(destinations))
    with pytest.raises(InputError, match=reason) as raised:
        load_settings()
    assert "private" not in str(raised.value)
