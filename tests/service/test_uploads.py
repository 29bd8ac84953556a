"""Uploads by tus survive what breaks them, and become an exam once."""

import io
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from email.utils import parsedate_to_datetime

import pytest
from pydicom import Dataset, dcmread
from tusclient.client import TusClient

from benchmarks.drill.cluster import Cluster, s3_variables
from scopewise_service import resumable
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.ids import Ref, new_id
from scopewise_service.resumable import NoUploadError, ResumableUploads, WrongOffsetError
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from tests.service.harness import PHANTOM_BUNDLES, Api, eventually, frame, serving
from tests.service.test_patients import OF_DICOM, dicom

TUS = {"Tus-Resumable": "1.0.0"}
BYTES = {"Content-Type": "application/offset+octet-stream"}
STILL = frame(3)
LIMIT = 10**7


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data, keys = tmp_path_factory.mktemp("data"), ["one", "other"]
    with serving(data, PHANTOM_BUNDLES, api_keys=keys, max_upload_bytes=LIMIT) as api:
        yield api


@pytest.fixture
def api(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    for folder in open_uploads(server):
        server.delete(f"/v1/uploads/{folder.name}", headers=TUS)


def open_uploads(api):
    return list(api.data.glob("resumable/*/*"))


def create(api, length, **headers):
    return api.post("/v1/uploads", headers=TUS | {"Upload-Length": str(length)} | headers)


def patch(api, path, offset, content):
    return api.patch(path, content=content, headers=TUS | BYTES | {"Upload-Offset": str(offset)})


def sent(api, content, until=None):
    path = create(api, len(content)).headers["location"]
    patch(api, path, 0, content[:until]).raise_for_status()
    return path


def offset_of(api, path):
    return int(api.head(path, headers=TUS).raise_for_status().headers["upload-offset"])


def exam_of(api, *paths, headers=None, **fields):
    form = {"task": "colonoscopy", "model": "colonoscopy-phantom", **fields}
    parts = [("upload", (None, path)) for path in paths]
    return api.post("/v1/exams?wait=60", data=form, files=parts, headers=headers)


def stored(api, exam):
    return [
        path.read_bytes() for path in sorted(api.data.glob(f"exams/*/{exam['id']}/uploads/*/*"))
    ]


@contextmanager
def half_a_patch(api, path, content, until):
    headers = TUS | BYTES | api.credentials | {"Upload-Offset": 0, "Content-Length": len(content)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection((api.base_url.host, api.base_url.port), 30) as connection:
        connection.sendall(f"PATCH {path} HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode())
        connection.sendall(content[:until])
        eventually(lambda: offset_of(api, path) == until)
        yield connection


def test_tuspy_resumes_and_its_upload_gives_the_plain_uploads_result(api, videos, caplog):
    caplog.set_level("DEBUG", "scopewise_service")
    client = TusClient(f"{api.url}/v1/uploads", api.credentials)
    video = videos["colonoscopy"].read_bytes()
    first = client.uploader(
        file_stream=io.BytesIO(video), chunk_size=20_000, metadata={"filename": "Planted"}
    )
    first.upload(stop_at=40_000)
    second = client.uploader(file_stream=io.BytesIO(video), url=first.url)
    assert second.offset == 40_000
    second.upload()
    for planted in ("Planted", "UGxhbnRlZA"):
        assert not [one for one in api.stored_files() if planted.encode() in one.read_bytes()]
        assert planted not in str([vars(record) for record in caplog.records])
    (content,) = api.data.glob("resumable/*/*/content")
    inode = content.stat().st_ino

    exam = exam_of(api, first.url).json()

    plain = api.upload("colonoscopy", video, wait=60).json()
    assert exam["result"]["frames"] == plain["result"]["frames"]
    (kept,) = api.data.glob(f"exams/*/{exam['id']}/uploads/*/*")
    assert (kept.stat().st_ino, open_uploads(api)) == (inode, [])


def test_the_protocols_headers(api):
    options = api.options("/v1/uploads").headers
    created = create(api, 5, **{"X-Forwarded-Prefix": "/scope"})
    path = created.headers["location"].removeprefix("/scope")
    head = api.head(path, headers=TUS).headers

    assert (options["tus-version"], options["tus-max-size"]) == ("1.0.0", str(LIMIT))
    assert options["tus-extension"] == "creation,expiration,termination"
    assert created.status_code == 201
    assert created.headers["location"].startswith("/scope/v1/uploads/")
    lasts = parsedate_to_datetime(head["upload-expires"]) - parsedate_to_datetime(head["date"])
    assert round(lasts.total_seconds() / 3600) == 24
    assert (head["upload-offset"], head["upload-length"]) == ("0", "5")
    assert head["cache-control"] == "no-store"
    override = TUS | BYTES | {"Upload-Offset": "0", "X-HTTP-Method-Override": "PATCH"}
    assert api.post(path, content=b"abc", headers=override).headers["upload-offset"] == "3"
    assert api.delete(path, headers=TUS).status_code == 204
    assert (api.head(path, headers=TUS).status_code, open_uploads(api)) == (404, [])


def test_a_bad_request_is_refused_and_changes_nothing(api, monkeypatch):
    path = sent(api, b"12345", until=2)
    monkeypatch.setattr(resumable, "MAX_OPEN_UPLOADS", 1)

    refusals = [
        (412, api.head(path)),
        (400, api.post("/v1/uploads", headers=TUS | {"Upload-Defer-Length": "1"})),
        (400, create(api, -1)),
        (413, create(api, LIMIT + 1)),
        (429, create(api, 1)),
        (415, api.patch(path, content=b"3", headers=TUS | {"Upload-Offset": "2"})),
        (409, patch(api, path, 0, b"1")),
        (409, patch(api, path, 3, b"4")),
        (413, patch(api, path, 2, b"3456")),
        (413, patch(api, path, 2, iter([b"3456"]))),
        (404, patch(api, "/v1/uploads/nothing", 0, b"1")),
    ]
    monkeypatch.setattr("scopewise_service.storage.scratch.Scratch.room", lambda _: 0)
    refusals += [(507, create(api, 1)), (507, patch(api, path, 2, b"3"))]

    assert [reply.status_code for _, reply in refusals] == [status for status, _ in refusals]
    assert {reply.headers["tus-resumable"] for _, reply in refusals} == {"1.0.0"}
    assert offset_of(api, path) == 2


def test_an_upload_is_its_workspaces_alone(api):
    path = sent(api, OF_DICOM)
    with Api(api.url, api.data, "other") as other:
        replies = [
            other.head(path, headers=TUS),
            patch(other, path, len(OF_DICOM), b""),
            other.delete(path, headers=TUS),
            exam_of(other, path),
        ]
        assert other.post("/v1/patients/erase", json={"patient_id": "D-1"}).json()["files"] == 0

    assert [reply.status_code for reply in replies] == [404] * 4
    assert offset_of(api, path) == len(OF_DICOM)


def test_a_request_that_broke_off_is_kept_and_cannot_spoil_the_one_that_follows(api):
    path, half = create(api, len(STILL)).headers["location"], len(STILL) // 2
    with half_a_patch(api, path, STILL, half) as stalled:
        patch(api, path, half, STILL[half:-1]).raise_for_status()
        stalled.sendall(bytes(len(STILL) - half))
        assert stalled.recv(12) == b"HTTP/1.1 409"
    patch(api, path, len(STILL) - 1, STILL[-1:]).raise_for_status()

    assert stored(api, exam_of(api, path).json()) == [STILL]


def test_a_connection_that_is_cut_at_once_keeps_most_of_its_bytes(api):
    content = random.Random(0).randbytes(3 * 10**6)
    path = create(api, 2 * len(content)).headers["location"]

    def cut():
        yield content
        raise ConnectionAbortedError

    with pytest.raises(ConnectionAbortedError):
        patch(api, path, 0, cut())

    offset = eventually(lambda: offset_of(api, path) > len(content) // 2 and offset_of(api, path))
    assert open_uploads(api)[0].joinpath("content").read_bytes()[:offset] == content[:offset]


def test_an_upload_outlasts_a_sigkill_in_the_middle_of_a_request(tmp_path):
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        process = cluster.server().ready()
        api = stack.enter_context(Api(process.url, cluster.data))
        path = create(api, len(STILL)).headers["location"]
        with half_a_patch(api, path, STILL, 1000):
            process.restart().ready()

        patch(api, path, offset := offset_of(api, path), STILL[offset:]).raise_for_status()

        assert offset == 1000
        assert stored(api, exam_of(api, path).json()) == [STILL]


def test_uploads_keep_their_order_and_a_repeat_finds_the_exam_after_they_are_gone(api):
    stills, once = [frame(1), frame(2)], {"Idempotency-Key": new_id()}
    paths = [sent(api, still) for still in stills][::-1]

    with ThreadPoolExecutor() as pool:
        exams = list(pool.map(lambda _: exam_of(api, *paths, headers=once).json(), range(3)))

    assert len({exam["id"] for exam in exams}) == 1
    assert stored(api, exams[0]) == stills[::-1]
    assert exam_of(api, *paths, headers=once).json()["id"] == exams[0]["id"]
    assert exam_of(api, *paths[::-1], headers=once).status_code == 422
    assert exam_of(api, *paths).json()["code"] == "upload_not_found"


def test_a_refused_form_keeps_the_upload(api):
    path, unfinished, before = sent(api, OF_DICOM), sent(api, STILL, until=9), api.found()

    assert exam_of(api, path, patient_id="D-2").json()["code"] == "patient_mismatch"
    assert exam_of(api, path, options='{"steps": 0}').status_code == 422
    assert exam_of(api, path, model="none").status_code == 422
    assert exam_of(api, path, unfinished).json()["code"] == "upload_unfinished"
    assert "both" in api.upload("colonoscopy", STILL, upload=path).json()["detail"]
    assert exam_of(api, *[path] * 1001).status_code == 413
    assert exam_of(api, *[path] * (LIMIT // len(OF_DICOM) + 1)).status_code == 413
    assert api.found() == before

    form = {"task": "colonoscopy", "model": "colonoscopy-phantom", "upload": path[-32:]}
    exam = api.post("/v1/exams", data=form | {"operator": "Zoë"}).json()
    assert (exam["patient_id"], exam["operator"]) == ("D-1", "Zoë")


def test_erasing_a_patient_takes_their_uploads_however_far_they_have_got(api):
    dataset, item = dcmread(io.BytesIO(dicom(PatientID="GONE-1"))), Dataset()
    item.CodeMeaning = "The file is cut here"
    dataset.AcquisitionContextSequence = [item]
    dataset["AcquisitionContextSequence"].is_undefined_length = True
    dataset.save_as(buffer := io.BytesIO())
    file = buffer.getvalue()
    for until in (None, len(file) // 2, file.index(b"is cut")):
        sent(api, file, until)
    kept = [sent(api, dicom(PatientID="GONE-11")), sent(api, STILL), sent(api, file, 0)]

    assert api.post("/v1/patients/erase", json={"patient_id": "GONE-1"}).json()["files"] == 3
    assert sorted(one.name for one in open_uploads(api)) == [path[-32:] for path in kept]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("s3")) as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in (s3_variables(cluster.s3().url) | {"no_proxy": "127.0.0.1"}).items():
            patch.setenv(name, value)
        yield "s3://clinic"


@pytest.fixture(params=["folder", "s3"])
def data(request, tmp_path):
    is_folder = request.param == "folder"
    return tmp_path / "data" if is_folder else f"{request.getfixturevalue('bucket')}/{new_id()}"


@contextmanager
def one_of_many_servers(data, **settings):
    files, scratch = open_storage(settings := Settings(data=data, **settings))
    with closing(scratch):
        yield ResumableUploads(settings, files, scratch), files, scratch


def test_of_two_servers_that_write_at_one_offset_one_goes_on(data):
    with one_of_many_servers(data) as (one, _, scratch), one_of_many_servers(data) as (other, *_):
        at_start = one.create("local", 6)
        other.append(other.get(at_start.ref), b"ab")
        with pytest.raises(WrongOffsetError):
            one.append(at_start, b"xxxx")
        one.append(one.get(at_start.ref), b"cdef")

        with scratch.folder() as draft:
            assert [path.read_bytes() for path in one.provide([at_start.ref], draft)] == [b"abcdef"]


def test_a_request_that_still_writes_leaves_nothing_of_an_erased_patient(data):
    with one_of_many_servers(data) as (uploads, files, _):
        upload = uploads.append(uploads.create("local", len(OF_DICOM)), OF_DICOM[:1000])

        assert uploads.erase_patient("local", "D-1") == 1
        with pytest.raises(NoUploadError):
            uploads.append(upload, OF_DICOM[1000:])
        assert files.names("resumable/local") == []


def test_idle_and_damaged_uploads_expire(data):
    with one_of_many_servers(data) as (uploads, files, _):
        refs = [uploads.append(uploads.create("local", 2), b"a").ref for _ in range(4)]
        for ref, damage in zip(refs, (b"", b'{"format":', b"[]"), strict=False):
            files.write(f"resumable/local/{ref.id}/upload.json", damage)
            with pytest.raises(NoUploadError):
                uploads.get(ref)
        uploads.sweep()
        assert uploads.get(refs[-1]).offset == 1

    with one_of_many_servers(data, upload_expiry_s=1e-3) as (uploads, files, _):
        eventually(lambda: uploads.sweep() or not files.names("resumable/local"))


def test_a_server_that_dies_after_storing_the_exam_leaves_no_copy_that_outlives_it(tmp_path):
    with one_of_many_servers(tmp_path) as (uploads, files, _):
        erased, kept = Ref(new_id(), "local"), Ref(new_id(), "local")
        for exam in (erased, kept):
            uploads.mark_used(exam, [uploads.create("local", 0).ref.id])
            files.write(f"exams/local/{exam.id}/exam.json")

        RetentionSweeper(files, uploads.remove_used).erase(erased)
        assert len(files.names("resumable/local")) == 1
        uploads.sweep()
        assert files.names("resumable/local") == files.names("used") == []


def test_an_exam_is_made_of_parts_in_a_bucket(bucket):
    with serving(f"{bucket}/{new_id()}", PHANTOM_BUNDLES) as api:
        path = sent(api, OF_DICOM, until=777)
        patch(api, path, offset_of(api, path), OF_DICOM[777:]).raise_for_status()

        exam = exam_of(api, path).json()

        assert (exam["status"], exam["patient_id"]) == ("done", "D-1")
        assert api.head(path, headers=TUS).status_code == 404
