"""Runs real processes between a real Orthanc, Redis and a receiver."""

import threading
from functools import partial
from pathlib import Path

import pytest
from pydicom import uid

from benchmarks.drill import hospital
from benchmarks.drill.cluster import Cluster, eventually, free_port
from benchmarks.drill.orthanc import Orthanc
from benchmarks.drill.receiver import Answer, Receiver
from scopewise_media.phantoms import phantom, write_video
from scopewise_schemas.base import Task
from tests.service.harness import OPERATION, SEED, Api, frame

KEY = "key-of-the-gateway-0123456789"
NAME = "Plàceholder^<b>Zoë</b>"
IDENTIFIERS = {"PatientName": NAME, "PatientID": "PID-7731", "AccessionNumber": "ACC-7731"}


class Site:
    def __init__(self, cluster, receiver):
        self.cluster, self.receiver, port = cluster, receiver, free_port()
        self.redis = cluster.redis()
        self.orthanc = Orthanc(cluster, url := f"http://127.0.0.1:{port}", KEY)
        hospital.connect(cluster, self.orthanc.destination(), receiver.destination("webhook"))
        # Orthanc's first try finds nobody, so its script has to try again.
        self.early = hospital.dicom_still(OPERATION.picture(3), AccessionNumber="ACC-EARLY")
        self.send(self.early)
        eventually(lambda: "Failure" in self.orthanc.request("GET", "/jobs?expand").text)
        self.server = cluster.server("--no-worker", "--port", str(port))
        self.worker = cluster.worker()
        self.server.ready()
        self.api = Api(url, cluster.data, KEY)

    def send(self, instance):
        (path := self.cluster.folder / "sent.dcm").write_bytes(hospital.encoded(instance))
        self.orthanc.c_store(path)

    def exam(self, accession):
        (exam_id,) = eventually(lambda: self.api.found(accession=accession), every_s=0.2)
        return self.api.reaches(exam_id, "done")

    def deliveries(self, exam, kind):
        listed = self.api.get(f"/v1/exams/{exam['id']}").json()["deliveries"]
        return [one for one in listed if one["kind"] == kind]

    def await_deliveries(self, exam, kind, count):
        def look():
            return [one["status"] for one in self.deliveries(exam, kind)] == ["delivered"] * count

        eventually(look, every_s=0.2)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Cluster(folder, api_keys=KEY, lease_s=3) as cluster, Receiver() as receiver:
        site = Site(cluster, receiver)
        with site.api:
            yield site


def test_orthanc_listens_on_loopback_only(site):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = {row[1] for row in rows if row[3] == "0A"}
    assert {f"0100007F:{port:04X}" for port in site.orthanc.ports} <= listening


def test_a_video_goes_by_c_store_and_its_report_comes_back_into_its_study(site, tmp_path):
    write_video(phantom(Task.COLONOSCOPY, SEED), path := tmp_path / "a.mp4", fps=1)
    site.send(video := hospital.dicom_video(path, BodyPartExamined="COLON", **IDENTIFIERS))
    exam = site.exam("ACC-7731")
    assert (exam["task"], exam["patient_name"]) == ("colonoscopy", NAME)
    site.await_deliveries(exam, "archive", 1)

    study = site.orthanc.instances(StudyInstanceUID=video.StudyInstanceUID)
    classes = [one.SOPClassUID for one in study]
    assert classes.count(uid.ComprehensiveSRStorage) == 1
    assert classes.count(uid.SecondaryCaptureImageStorage) == len(study) - 2 > 0
    assert {(str(one.PatientName), one.PatientID) for one in study} == {(NAME, "PID-7731")}
    query = {"Level": "Study", "Query": {"AccessionNumber": "ACC-7731"}}
    studies = site.orthanc.request("POST", "/tools/find", json=query).json()
    assert len(studies) == 1

    # A gateway that forwards the whole study again, with our report, makes no second exam.
    body = {"Resources": studies, "Synchronous": True}
    site.orthanc.request("POST", "/dicom-web/servers/scopewise/stow", json=body)
    eventually(lambda: not any((site.cluster.data / "inbox/entries").iterdir()))
    assert site.api.found(accession="ACC-7731") == [exam["id"]]
    assert site.exam("ACC-EARLY")["task"] == "surgery"

    told = site.cluster.logs() + site.api.get("/metrics").text + repr(site.receiver.posts)
    for secret in ("PID-7731", "ACC-7731", "ceholder", "drill-password", video.StudyInstanceUID):
        assert secret not in told
    assert '"action": "deliver"' in told


def test_each_report_arrives_once_though_the_archive_is_down_and_the_worker_killed(site):
    site.orthanc.process.kill()
    stills = [
        hospital.dicom_still(OPERATION.picture(3), PatientID="P", AccessionNumber=f"DOWN-{number}")
        for number in range(2)
    ]
    assert hospital.stow(site.api, *stills).status_code == 200
    exams = [site.exam(still.AccessionNumber) for still in stills]
    for exam in exams:
        site.await_deliveries(exam, "webhook", 1)
        site.api.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": "rejected"})
        site.await_deliveries(exam, "webhook", 2)
    eventually(lambda: site.deliveries(exams[0], "archive")[0]["error"])
    first, second = site.deliveries(exams[0], "archive")
    assert (first["status"], first["error"]) == ("waiting", "The destination can't be reached.")
    assert (second["status"], second["attempts"]) == ("waiting", 0)

    site.worker.kill()
    site.redis.restart()
    site.orthanc.process.restart().ready()
    for exam, still in zip(exams, stills, strict=True):
        site.await_deliveries(exam, "archive", 2)
        reports = site.orthanc.instances(StudyInstanceUID=still.StudyInstanceUID, Modality="SR")
        assert sorted(report.InstanceNumber for report in reports) == [1, 2]
        assert len(site.receiver.received("webhook", exam["id"])) == 2


def test_a_delivery_is_in_one_process_at_a_time_and_outlives_it(site):
    """The attempt hangs, and Redis comes back empty, so only the lease holds the job back."""
    released = threading.Event()
    site.worker.kill()
    site.receiver.answers["/webhook"] = lambda _: Answer(200 if released.wait(120) else 500)
    with site.api.stream() as live:
        live.ask(frame(3), 0)
        live.end()
    sent = partial(site.receiver.received, "webhook", live.first["stream_id"])
    try:
        eventually(sent)
        site.redis.restart().ready()
        site.worker.restart().ready()
        hospital.stow(site.api, hospital.dicom_still(OPERATION.picture(3), AccessionNumber="NEXT"))
        site.exam("NEXT")
        assert len(sent()) == 1
        site.server.kill()
    finally:
        released.set()
    eventually(lambda: len(sent()) == 2)
    broken_off, repeated = sent()
    assert broken_off.headers["webhook-id"] == repeated.headers["webhook-id"]
    assert broken_off.body == repeated.body
