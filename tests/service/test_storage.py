import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

from benchmarks.drill.cluster import MINIO, Cluster, s3_variables
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_service.exams import store as store_module
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.records import Attempt, ExamRecord
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, new_id
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from scopewise_service.storage.s3 import S3Files
from scopewise_service.storage.scratch import Scratch

RECORD = ExamRecord(
    format=1, task="surgery", model="m", options=Options(), created_at=datetime.now(UTC), upload="u"
)


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("moto")) as cluster:
        yield cluster.s3().url


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not MINIO:
        pytest.skip("MinIO is not installed")
    with Cluster(tmp_path_factory.mktemp("minio")) as cluster:
        yield cluster.minio().url


def point_at(url, monkeypatch):
    for name, value in (s3_variables(url) | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["folder", "moto", "minio"])
def storage(request, tmp_path, monkeypatch):
    data = tmp_path
    if request.param != "folder":
        point_at(request.getfixturevalue(request.param), monkeypatch)
        data = f"s3://clinic/{new_id()}"
    files, scratch = open_storage(Settings(data=data))
    with closing(scratch):
        yield files, scratch


class Dying:
    """Acts as storage that is seen by a process that is killed after so many calls."""

    def __init__(self, files, calls):
        self.files, self.calls = files, calls

    def __getattr__(self, name):
        self.calls -= 1
        if self.calls < 0:
            raise SystemExit
        return getattr(self.files, name)


def add(store, scratch, ref):
    with scratch.folder() as draft:
        (draft / "000000").write_bytes(b"video")
        store.add(ref, RECORD, draft)


def test_a_folder_is_not_confused_with_one_whose_name_it_begins(storage):
    files, _ = storage
    for key in ("a/1/x", "a/1/deep/y", "a/10/x", "a/2"):
        files.write(key, key.encode())

    assert files.names("a") == ["1", "10", "2"]
    files.remove_folder("a/1")
    files.remove_folder("missing")
    files.remove("missing")

    assert (files.names("a"), files.names("a/1")) == (["10", "2"], [])
    assert files.read("a/10/x") == b"a/10/x"
    with pytest.raises(FileNotFoundError):
        files.read("a/1/x")


def test_the_first_to_create_a_file_keeps_it(storage):
    files, _ = storage

    assert [files.create("x", content) for content in (b"first", b"second")] == [True, False]
    assert files.read("x") == b"first"


# moto checks the condition and writes in two steps.
@pytest.mark.parametrize("storage", ["folder", "minio"], indirect=True)
def test_of_many_who_create_a_file_at_once_one_wins(storage):
    files, _ = storage
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: files.create("a/x", bytes([n]) * 10**5), range(32)))

    assert sum(won) == 1
    assert files.read("a/x") == bytes([won.index(True)]) * 10**5


def test_empty_and_short_files_and_folders_mean_the_same_everywhere(storage):
    files, _ = storage
    files.touch("a/empty")
    files.write("a/b c+d%20é&/short", b"12345")

    assert [files.create("a/marker", b"") for _ in "12"] == [True, False]
    assert files.names("a") == ["b c+d%20é&", "empty", "marker"]
    assert files.names("a/empty") == []
    assert [files.exists(key) for key in ("a", "a/empty", "a/emp", "b")] == [1, 1, 0, 0]
    assert files.read("a/empty") == files.read_part("a/empty", 0, 9) == b""
    ranges = [(3, 9), (5, 9), (2, 2), (0, 0)]
    assert [files.read_part("a/b c+d%20é&/short", *one) for one in ranges] == [b"45", b"", b"", b""]
    with pytest.raises(FileNotFoundError):
        files.read_part("a/missing", 0, 9)


@pytest.mark.parametrize("storage", ["minio"], indirect=True)
def test_a_listing_is_whole_and_calls_take_few_requests(storage):
    files, _ = storage
    names, requests = [new_id() for _ in range(1002)], []
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(files.touch, [f"a/{name}" for name in names[1:]] + [f"a/{names[0]}/x"]))
    files._s3.s3.meta.events.register("before-send", lambda **_: requests.append(1))

    def cost(call, *arguments):
        requests.clear()
        call(*arguments)
        return len(requests)

    assert files.names("a") == sorted(names)
    assert (cost(files.names, "a"), cost(files.names, "b"), cost(files.exists, "b")) == (2, 1, 2)
    assert cost(files.create, "b", b"") == cost(files.write, "b", b"x") == 1
    assert [cost(call, "b") for call in (files.read, files.exists, files.remove)] == [1, 1, 1]


@pytest.mark.parametrize(("statuses", "wins"), [([409, 409, 200], True), ([409, 412], False)])
def test_a_conflict_between_conditional_writes_is_retried(tmp_path, monkeypatch, statuses, wins):
    """Neither moto nor MinIO answers 409, as AWS does."""
    left = list(statuses)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            code = {409: "ConditionalRequestConflict", 412: "PreconditionFailed"}.get(left[0])
            self.answer(left.pop(0), f"<Error><Code>{code}</Code></Error>" if code else "")

        def do_HEAD(self):
            self.answer(404 if left else 200, "")

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with server, closing(Scratch(tmp_path)) as scratch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(f"http://127.0.0.1:{server.server_port}", monkeypatch)

        assert S3Files("s3://clinic", scratch).create("x", b"mine") is wins
        assert not left
        server.shutdown()


def test_an_upload_comes_back_as_it_went_in(storage):
    files, scratch = storage
    content = bytes(range(256)) * 140_000  # More than one part on S3.
    with scratch.folder() as draft:
        (draft / "000000").write_bytes(content)
        files.move_in("up", draft)

    with files.local_folder("up") as folder:
        assert [path.read_bytes() == content for path in folder.iterdir()] == [True]
    assert files.read_part("up/000000", 250, 260) == content[250:260]


def test_an_upload_linked_for_a_rerun_outlives_its_exam(storage):
    (files, scratch), ref = storage, Ref(new_id(), "local")
    add(store := ExamStore(files), scratch, ref)
    with scratch.folder() as draft, scratch.folder() as late:
        assert store.link_upload(ref, RECORD, draft)
        RetentionSweeper(files).erase(ref)

        assert (draft / "000000").read_bytes() == b"video"
        assert not store.link_upload(ref, RECORD, late)


def test_a_death_at_any_step_of_adding_leaves_a_pending_exam_or_nothing(storage, monkeypatch):
    files, scratch = storage
    monkeypatch.setattr(store_module, "_ARRIVAL_S", -1)
    store, kept = ExamStore(files), []
    for calls in range(14):
        ref = Ref(new_id(), "owner")
        with suppress(SystemExit):
            add(ExamStore(Dying(files, calls)), scratch, ref)
        RetentionSweeper(files).sweep()
        kept += [ref] * store.exists(ref)

    assert 0 < len(kept) < 14
    assert store.pending() == kept
    assert files.names("exams/owner") == [ref.id for ref in kept]


def test_a_death_at_any_step_of_erasing_leaves_the_whole_exam_or_nothing(storage):
    files, scratch = storage
    store = ExamStore(files)
    for calls in count():
        add(store, scratch, ref := Ref(new_id(), f"owner{calls}"))
        dying = Dying(files, calls)
        with suppress(SystemExit):
            RetentionSweeper(dying).erase(ref)
        RetentionSweeper(files).sweep()

        if store.exists(ref):
            assert files.read(f"exams/{ref.owner}/{ref.id}/uploads/u/000000") == b"video"
        else:
            assert not files.names(f"exams/{ref.owner}")
        assert (ref in store.pending()) == store.exists(ref)
        if dying.calls >= 0:
            break
    assert not store.exists(ref)


def test_what_a_worker_writes_after_an_erasure_is_erased_too(storage):
    files, scratch = storage
    store = ExamStore(files)
    add(store, scratch, ref := Ref(new_id(), "owner"))
    store.save_attempt(ref, Attempt(number=1, running=True))

    RetentionSweeper(files).erase(ref)
    store.fail(ref, "late")
    for left in store.pending():
        store.settle(left)

    assert files.names("exams/owner") == store.pending() == []


def test_only_the_first_outcome_counts(storage):
    files, scratch = storage
    store = ExamStore(files)
    add(store, scratch, ref := Ref(new_id(), "owner"))

    assert [store.fail(ref, "first"), store.fail(ref, "second")] == [True, False]
    assert store.outcome(ref, RECORD).error == "first"


@pytest.mark.parametrize("server", ["moto", "minio"])
def test_a_missing_bucket_is_named_and_is_no_missing_file(server, request, monkeypatch, tmp_path):
    point_at(request.getfixturevalue(server), monkeypatch)
    with pytest.raises(InputError, match="bucket does not exist"):
        open_storage(Settings(data="s3://nowhere/x"))

    with closing(Scratch(tmp_path)) as scratch:
        files = S3Files("s3://nowhere/x", scratch)
        for call in (files.read, files.exists, files.names, files.remove_folder):
            with pytest.raises(OSError, match=f"Errno {errno.ENODEV}"):
                call("a")


def test_scratch_space_is_erased_only_once_its_process_is_gone(tmp_path):
    living, dead = Scratch(tmp_path), Scratch(tmp_path)
    (kept := living.new_path()).touch()
    (left := dead.new_path()).touch()
    dead._locks.close()

    Scratch(tmp_path).sweep()

    assert (kept.exists(), left.exists()) == (True, False)
    with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        living.require_room(10**18)


def test_an_upload_whose_record_cannot_be_written_is_not_kept(storage, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    files, scratch = storage
    monkeypatch.setattr(files, "create", fail)
    with pytest.raises(OSError, match="Input/output"):
        add(ExamStore(files), scratch, ref := Ref(new_id(), "owner"))

    assert not files.names(f"exams/owner/{ref.id}/uploads")
