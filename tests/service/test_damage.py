"""Each kind of stored file is damaged in turn. Only its own exam suffers, and it can be erased."""

import errno
import io
import random
import shutil
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import av
import pytest
from redis import Redis

from benchmarks.drill.cluster import eventually
from scopewise_service.check import StorageCheck
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.records import ReviewRecord
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, new_id
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from scopewise_service.storage.scratch import Scratch
from tests.release.support import attempt
from tests.service.harness import OPERATION, frame, serving
from tests.service.test_storage import add

DAMAGES = {
    "cut": lambda content: content[: random.Random(len(content)).randrange(len(content) * 3 // 4)],
    "emptied": lambda _: b"",
    "an object": lambda _: b'{"other": 1}',
    "a list": lambda _: b"[1, 2]",
}
KINDS = {
    "exam.json": "record",
    "outcome.json": "outcome",
    "answers/*/result.json": "result",
    "reviews/*": "review",
    "patient/*": "patient",
    "answers/*/*.png": None,
    "previews/*/index.json": None,
    "previews/*/pictures": None,
    "uploads/*/*": None,
    "attempt.json": None,
    "indexed.txt": None,
}
"""These are an exam's files, and the part that the exam then says is damaged."""
DONE_WITHOUT = ("attempt.json", "indexed.txt")
PARTS = ("", "/summary", "/reviews", "/previews", "/previews/1", "/images/timeline.png")


def reviewed(api, file, patient_id):
    once = {"Idempotency-Key": patient_id}
    exam = api.upload("surgery", file, wait=60, patient_id=patient_id, headers=once).json()
    api.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": "accepted"}).raise_for_status()
    eventually(lambda: not list((api.data / "pending").iterdir()))
    return exam


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data")) as api:
        yield api


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for number, name in enumerate(("sound", "victim")):
        with av.open(folder / f"{name}.mp4", "w") as container:
            stream = container.add_stream("mpeg4", rate=1, width=384, height=288)
            pictures = (OPERATION.picture(second + number) for second in range(4))
            for picture in (*map(av.VideoFrame.from_ndarray, pictures), None):
                container.mux(stream.encode(picture))
    return folder


@pytest.fixture(scope="module")
def sound(api, recordings):
    return reviewed(api, recordings / "sound.mp4", "SOUND")


def checked(data):
    files, scratch = open_storage(Settings(data=data))
    with closing(scratch):
        return StorageCheck(files).run()


@pytest.mark.parametrize("pattern", KINDS)
def test_a_damaged_file_affects_only_its_exam_which_says_so(api, recordings, sound, pattern):
    victim = reviewed(api, recordings / "victim.mp4", "VICTIM")
    address, path = f"/v1/exams/{victim['id']}", next(api.folder_of(victim).glob(pattern))
    whole = path.read_bytes()

    for damage in DAMAGES.values():
        path.write_bytes(damage(whole))

        replies = [api.get(address + part) for part in (*PARTS, "/report?format=csv")]
        assert [reply.status_code for reply in replies if reply.is_server_error] == []
        exam = replies[0].json()
        if (kind := KINDS[pattern]) == "record":
            assert exam["code"] == "damaged"
        else:
            assert exam["damaged"] == ([kind] if kind else [])
        if kind:
            assert api.metric("damaged_files") >= 1
        assert api.get(f"/v1/exams/{sound['id']}").json()["result"] == sound["result"]
        assert sound["id"] in [one["id"] for one in api.get("/v1/exams").json()["exams"]]
        assert sound["id"] in api.found(verdict="accepted")
        archive = api.get("/v1/datasets/surgery/archive?phantoms=true").raise_for_status()
        assert (
            sound["id"] in zipfile.ZipFile(io.BytesIO(archive.content)).read("labels.csv").decode()
        )
        if pattern not in DONE_WITHOUT:
            (found,) = checked(api.data)
            assert found.exam == victim["id"]
            assert str(path.relative_to(api.data)).startswith(found.file)

    assert api.post("/v1/patients/erase", json={"patient_id": "VICTIM"}).json()["exams"] == 1
    assert not [path for path in api.stored_files() if victim["id"] in str(path)]
    assert checked(api.data) == []


@pytest.mark.parametrize("pattern", ["exam.json", "patient/*"])
def test_a_rebuilt_index_hides_no_damaged_exam_from_its_patient(api, recordings, sound, pattern):
    cut, restored = (reviewed(api, recordings / "victim.mp4", name) for name in ("CUT", "RESTORED"))
    paths = [next(api.folder_of(exam).glob(pattern)) for exam in (cut, restored)]
    whole = paths[1].read_bytes()
    paths[0].write_bytes(paths[0].read_bytes()[:-5])
    paths[1].write_bytes(b"")
    shutil.rmtree(api.data / "index")
    assert api.found(patient_id="RESTORED") == []
    paths[1].write_bytes(whole)

    for name in ("CUT", "RESTORED"):
        assert api.post("/v1/patients/erase", json={"patient_id": name}).json()["exams"] == 1
    assert [folder.name for folder in api.data.glob("exams/*/*")] == [sound["id"]]


def test_a_damaged_recording_is_not_run_again_as_if_it_were_whole(api, recordings):
    exam = reviewed(api, recordings / "victim.mp4", "GARBLED")
    path = next(api.folder_of(exam).glob("uploads/*/*"))
    path.write_bytes((recordings / "sound.mp4").read_bytes())

    assert api.post(f"/v1/exams/{exam['id']}/reruns", json={}).json()["code"] == "damaged"
    api.delete(f"/v1/exams/{exam['id']}")


def test_the_check_finds_lost_previews_and_a_damaged_pseudonym_key(api, sound, tmp_path):
    folder = shutil.copytree(api.folder_of(sound), tmp_path / "exams/local" / sound["id"])
    next(folder.glob("previews/*/pictures")).unlink()
    (tmp_path / "pseudonym.key").write_bytes(b"cut")

    assert [damage.kind for damage in checked(tmp_path)] == ["answer", "key"]


def test_a_damaged_idempotency_key_still_leads_to_its_exam(api, recordings, sound):
    for path in (api.data / "keys/local").iterdir():
        path.write_bytes(b"")

    assert attempt("check", "--data", api.data)[0] == 2
    assert reviewed(api, recordings / "sound.mp4", "SOUND")["id"] == sound["id"]


def test_an_earlier_review_does_not_stand_in_for_a_damaged_one(api, recordings):
    exam = reviewed(api, recordings / "victim.mp4", "TWICE")
    address = f"/v1/exams/{exam['id']}"
    api.post(f"{address}/reviews", json={"verdict": "rejected"})
    max(api.folder_of(exam).glob("reviews/*")).write_text("{")

    assert api.get(address).json()["verdict"] is None
    assert api.get(f"{address}/report?format=csv").json()["code"] == "damaged"
    assert api.get(f"{address}/reviews").json()["damaged"] == 1
    api.post(f"{address}/reviews", json={"verdict": "rejected"}).raise_for_status()
    assert api.get(address).json()["verdict"] == "rejected"
    api.delete(address)


def test_housekeeping_goes_on_past_damaged_files_of_every_kind(api, recordings, sound, tmp_path):
    with api.stream(fps=1) as live:
        stream_id = live.first["stream_id"]
        for second in range(12):
            live.ask(frame(second))
    data = shutil.copytree(api.data, tmp_path / "data", ignore=shutil.ignore_patterns("scratch"))
    stream, older = data / f"streams/{stream_id}.local", (f"{n:032x}" for n in range(10**3))
    (data / "arriving").mkdir(exist_ok=True)
    for damage in DAMAGES.values():
        for source in (data / "exams/local" / sound["id"], stream):
            for path in [path for path in source.rglob("*") if path.is_file()]:
                copy = source.with_name(source.name.replace(source.name[:32], name := next(older)))
                shutil.copytree(source, copy)
                (copy / path.relative_to(source)).write_bytes(damage(path.read_bytes() + b"    "))
                for marker in ("retained", "arriving", "pending") if source != stream else ():
                    (data / marker / f"{name}.local").write_bytes(damage(b"1800000000.0"))
    (data / "index/key").write_bytes(b"")

    with serving(data, retention_s=0, resume_within_s=0.5, keep_reviewed=False) as later:
        assert later.reaches(stream_id, "done")["result"]["steps"]
        eventually(lambda: not any((data / "pending").iterdir()))
        eventually(lambda: not list(data.glob("exams/*/*/uploads")))
        assert sound["id"] in later.found(patient_id="SOUND", limit=1000)
        assert later.get("/v1/exams?limit=1000").json()["damaged"]


def test_an_erasure_is_in_the_audit_before_it_is_done(tmp_path):
    files, scratch = open_storage(Settings(data=tmp_path))
    store, refs, audited = ExamStore(files), [Ref(new_id(), "local") for _ in range(3)], []
    for ref in refs:
        add(store, scratch, ref)
        store.fail(ref, "failed")
        store.settle(ref)

    def audit(ref):
        assert files.names(f"exams/local/{ref.id}/uploads")
        audited.append(ref)
        if ref == refs[0]:
            raise OSError(errno.EIO, "One exam's fault must not spare the others.")

    with closing(scratch), pytest.raises(OSError, match="spare"):
        RetentionSweeper(files).erase_old_uploads(0, audit, keep_reviewed=False)

    assert audited == refs
    assert [bool(files.names(f"exams/local/{ref.id}/uploads")) for ref in refs] == [1, 0, 0]


def test_a_review_of_an_exam_that_is_erased_meanwhile_finds_no_exam_and_leaves_nothing(tmp_path):
    files, scratch = open_storage(Settings(data=tmp_path))
    add(store := ExamStore(files), scratch, ref := Ref(new_id(), "local"))
    store.listeners.append(lambda *_: RetentionSweeper(files).erase(ref))
    review = ReviewRecord(
        format=1,
        verdict="rejected",
        findings=None,
        created_at=datetime.now(UTC),
        by_phantom_model=True,
    )

    with closing(scratch), pytest.raises(NotFoundError):
        store.add_review(ref, review)

    assert not [path for path in tmp_path.rglob("*") if ref.id in path.name]


def test_a_full_disk_or_redis_is_not_ready_and_says_why(cluster, tmp_path, monkeypatch):
    def not_ready():
        reply = api.get("/readyz")
        return reply.status_code == 503 and reply.json()["detail"]

    url = cluster.redis().url
    with serving(tmp_path / "data", redis_url=url) as api, Redis.from_url(url) as redis:
        redis.config_set("maxmemory", 1)
        assert "Redis is full" in eventually(not_ready)
        redis.config_set("maxmemory", 0)
        eventually(lambda: not not_ready())
        monkeypatch.setattr(Scratch, "room", lambda _: -1)
        assert "disk is full" in eventually(not_ready)
