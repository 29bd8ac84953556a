"""`scopewise move` takes exams to another workspace, whole and findable."""

import json
import shutil
from contextlib import closing, contextmanager
from itertools import count

import pytest

from benchmarks.drill.cluster import Cluster, eventually, free_port, s3_variables
from scopewise.cli import main
from scopewise_schemas.search import ExamSearch
from scopewise_service.auth import owner_of
from scopewise_service.auth.keys import hidden_exams_notice
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.moving import WorkspaceMove
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worklist import Worklist
from scopewise_service.logs import AuditLog
from scopewise_service.settings import Settings
from scopewise_service.storage import open_storage
from tests.service.harness import frame, serving
from tests.service.test_auth import audit_entries

ONCE = {"Idempotency-Key": "once"}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Return the data of a server without keys: a reviewed exam, and its rerun."""
    with serving(tmp_path_factory.mktemp("stored")) as api:
        exam = api.upload("surgery", frame(0), wait=100, headers=ONCE, patient_id="P-1").json()
        address = f"/v1/exams/{exam['id']}"
        api.post(f"{address}/reruns", json={}, params={"wait": 100}).raise_for_status()
        api.post(f"{address}/reviews", json={"verdict": "rejected"}).raise_for_status()
        eventually(lambda: not any((api.data / "pending").iterdir()))
    return api.data


@pytest.fixture
def data(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "data")


@contextmanager
def opened(data):
    files, scratch = open_storage(settings := Settings(data=data))
    with closing(scratch), closing(AuditLog(settings)) as audit:
        yield files, audit


def contents(files, owner):
    """Return what a workspace holds, by keys that leave out its name."""
    found = {
        f"{top}/{name}": files.read(f"{top}/{owner}/{name}")
        for top in ("exams", "keys")
        for name in files.walk(f"{top}/{owner}")
        if not name.endswith("indexed.txt")
    }
    for top in ("retained", "pending", "arriving", "erasing"):
        marked = (name for name in files.names(top) if name.endswith(owner))
        found |= {f"{top}/{name.removesuffix(owner)}": b"" for name in marked}
    search = ExamSearch(patient_id="P-1", verdict="rejected")
    matches = Worklist(files, ExamStore(files)).search(owner, search).count
    entries = sum(f"/{owner}/" in name for name in files.walk("index"))
    return found, matches, entries


def test_a_running_server_finds_the_moved_exams_under_its_key(data, monkeypatch, capsys):
    monkeypatch.setenv("SCOPEWISE_API_KEYS", "other-key,new-key")
    recordings = {path.stat().st_ino for path in data.glob("exams/*/*/uploads/*/*")}
    with serving(data, api_keys=["new-key"]) as api, opened(data) as (files, _):
        assert "scopewise move local key:1" in hidden_exams_notice(Settings(), ExamStore(files))
        assert api.post("/v1/exams/search", json={}).json()["count"] == 0
        assert main(["move", "local", "key:2", "--data", str(data)]) == 0
        moved = {"from": "local", "to": owner_of("new-key"), "moved": 2}
        assert json.loads(capsys.readouterr().out) == moved
        assert hidden_exams_notice(Settings(), ExamStore(files)) is None
        assert {path.stat().st_ino for path in data.glob("exams/*/*/uploads/*/*")} == recordings

        rerun, exam = api.post("/v1/exams/search", json={"patient_id": "P-1"}).json()["exams"]
        assert (rerun["rerun_of"], exam["verdict"]) == (exam["id"], "rejected")
        again = api.upload("surgery", frame(0), headers=ONCE, patient_id="P-1")
        assert again.json()["id"] == exam["id"]
        moves = [entry["exam"] for entry in audit_entries(api) if entry["action"] == "move"]
        assert moves == [exam["id"], rerun["id"]]
        assert api.post("/v1/patients/erase", json={"patient_id": "P-1"}).json()["exams"] == 2
        assert not any(exam["id"] in str(path) for path in api.stored_files())


class Killed(BaseException):
    pass


def kill_at(step, files, patch):
    """Make the storage refuse every change from this one on, as if the process had died."""
    steps = count()

    def dying(change):
        def attempt(*arguments, **options):
            if next(steps) >= step:
                raise Killed
            return change(*arguments, **options)

        return attempt

    for name in ("write", "write_unsynced", "touch", "create", "copy", "remove", "remove_folder"):
        patch.setattr(files, name, dying(getattr(files, name)))


def test_a_move_that_dies_at_any_step_is_finished_by_the_next(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    with opened(stored) as (files, _):
        before = contents(files, "local")
    for step in count():
        with opened(shutil.copytree(stored, tmp_path / str(step))) as (files, audit):
            with monkeypatch.context() as patch:
                kill_at(step, files, patch)
                try:
                    WorkspaceMove(files, audit, "local", "ward").run()
                    break
                except Killed:
                    pass
            if step % 2:  # A server may tidy up in between.
                RetentionSweeper(files).sweep()
            WorkspaceMove(files, audit, "local", "ward").run()
            assert (contents(files, "ward"), contents(files, "local")) == (before, ({}, 0, 0)), step
    assert step > 20


def test_a_move_within_a_bucket(stored, tmp_path, monkeypatch):
    with Cluster(tmp_path) as cluster:
        for name, value in (s3_variables(cluster.s3().url) | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        with opened(stored) as (folder, _), opened(url := cluster.env["SCOPEWISE_DATA"]) as (s3, _):
            for top in ("exams", "keys", "retained", "index"):
                for name in folder.walk(top):
                    s3.write(f"{top}/{name}", folder.read(f"{top}/{name}"))
            assert main(["move", "local", "ward", "--data", url]) == 0
            assert contents(s3, "ward") == contents(folder, "local")
            assert contents(s3, "local") == ({}, 0, 0)


def test_an_open_stream_stops_the_move_before_it_begins(data, capsys):
    with serving(data) as api, api.stream():
        assert main(["move", "local", "ward", "--data", str(data)]) == 2
    assert "open streams: 1" in capsys.readouterr().err
    assert not (data / "exams" / "ward").exists()


def test_a_waiting_delivery_stops_the_move(data, capsys):
    destination = {"name": "ward", "kind": "fhir", "url": f"http://127.0.0.1:{free_port()}"}
    with serving(data, destinations=[destination]) as api:
        api.upload("surgery", frame(0), wait=100).raise_for_status()
    assert main(["move", "local", "ward", "--data", str(data)]) == 2
    assert "deliveries in outbox/ward: 1" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["local", "../ward", "a.b", "key:1", "0123456789abcdef" * 4])
def test_a_wrong_target_moves_nothing(data, target):
    assert main(["move", "local", target, "--data", str(data)]) == 2
    assert [path.name for path in (data / "exams").iterdir()] == ["local"]
