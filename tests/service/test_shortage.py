"""A passing shortage costs an exam nothing, and is never blamed on its recording."""

import errno
import json
import resource
import sys

import av
import pytest

from scopewise_schemas.errors import InputError
from scopewise_service.exams import recovery, worker
from tests.service.harness import BRISK, Api, eventually, frame, serving


def blamed_on_the_file(cause):
    error = InputError("The file is damaged.")
    error.__context__ = cause
    return error


@pytest.fixture(scope="module")
def strict_api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), max_attempts=1) as api:
        yield api


def fail_with(errors, monkeypatch):
    def open_recording(files):
        if errors:
            raise errors.pop()
        return real(files)

    real = worker.open_recording
    monkeypatch.setattr(worker, "open_recording", open_recording)
    monkeypatch.setattr(worker, "_PAUSE_S", 0)


@pytest.mark.parametrize(
    "error",
    [
        blamed_on_the_file(OSError(errno.ENFILE, "Too many open files in system")),
        av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
    ],
)
def test_a_shortage_costs_no_attempt(strict_api, monkeypatch, error):
    fail_with(errors := [error], monkeypatch)

    assert strict_api.upload("surgery", frame(0), wait=60).json()["status"] == "done"
    assert not errors


def test_an_exam_that_always_runs_out_of_memory_fails_in_the_end(strict_api, monkeypatch):
    fail_with([MemoryError()] * 100, monkeypatch)
    monkeypatch.setattr(recovery, "_MEMORY_RETURNS_WITHIN_S", 0.1)

    assert "memory" in strict_api.upload("surgery", frame(0), wait=60).json()["error"]


def test_a_file_cannot_claim_a_shortage(strict_api, monkeypatch):
    fail_with([blamed_on_the_file(ValueError("Too many open files"))], monkeypatch)

    assert "damaged" in strict_api.upload("surgery", frame(0), wait=60).json()["error"]


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit")
def test_a_worker_without_descriptors_ends_its_exams_once_it_has_them_again(cluster, videos):
    cluster.set(max_attempts=1)
    cluster.redis()
    server, working = cluster.server("--no-worker"), cluster.worker()
    with Api(server.ready().url, cluster.data) as api:
        pid = working.ready().running.pid
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        running = api.upload("surgery", videos["surgery"], options=BRISK).json()
        eventually(lambda: "An exam has started" in working.log.read_text())
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        waiting = api.upload("surgery", frame(0)).json()
        eventually(lambda: "short of descriptors" in working.log.read_text())
        resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)

        for exam in (running, waiting):
            assert not api.reaches(exam["id"], "done")["result"]["input"]["partial"]
            assert json.loads((api.folder_of(exam) / "attempt.json").read_text())["number"] == 1
