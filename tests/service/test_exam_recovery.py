"""Exams survive the deaths of real processes."""

import json
import signal

import httpx
import pytest

from benchmarks.drill import fuzz, kills, privacy
from scopewise_schemas.errors import InputError
from tests.service.harness import BRISK, ENDLESS, Api, eventually, frame, serving
from tests.service.test_scheduling import black_still


def started(process):
    return process.log.read_text().count("An exam has started")


def test_an_exam_that_keeps_killing_its_server_lets_others_pass_and_then_fails(cluster, videos):
    cluster.set(max_attempts=3)
    server = cluster.server().ready()
    with Api(server.url, cluster.data) as api:
        killer = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        innocent = api.upload("surgery", black_still(), options=ENDLESS).json()
        eventually(lambda: started(server) == 1)
        server.restart().ready()
        eventually(lambda: started(server) == 2)
        server.restart().ready()

        assert api.reaches(innocent["id"], "done")
        eventually(lambda: started(server) == 4)
        server.restart().ready()
        assert "broke off 3 times" in api.reaches(killer["id"], "failed")["error"]


def test_an_upload_is_accepted_while_redis_is_down_and_a_stopping_worker_ends_it(cluster, videos):
    cluster.set(drain_s=60)
    redis = cluster.redis()
    redis.kill()
    server, worker = cluster.server("--no-worker"), cluster.worker()
    with Api(server.url, cluster.data) as api:

        def lacks_redis():
            try:
                return "Redis" in api.get("/readyz").text
            except httpx.ConnectError:
                return False

        eventually(lacks_redis)
        exams = [api.upload("surgery", videos["surgery"], options=BRISK) for _ in range(2)]
        assert [exam.status_code for exam in exams] == [202, 202]

        redis.start()
        eventually(lambda: started(worker))
        worker.running.terminate()

        assert worker.running.wait(60) == 0
        assert [exam["status"] for exam in api.get("/v1/exams").json()["exams"]] == [
            "queued",
            "done",
        ]
        assert eventually(lambda: api.get("/readyz").is_success)


def test_exams_are_kept_in_s3_and_erased_from_it(cluster, videos):
    cluster.redis()
    s3 = cluster.s3()
    server, _ = cluster.server("--no-worker"), cluster.worker()

    def objects():
        listing = httpx.get(f"{s3.url}/clinic", trust_env=False).text
        return listing.count("<Key>") - listing.count("/index/key</Key>")

    with Api(server.ready().url, cluster.data) as api:
        exam = api.upload("colonoscopy", videos["colonoscopy"], wait=100).json()
        assert api.get(exam["result"]["images"][0]["url"]).content.startswith(b"\x89PNG")
        running = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        api.reaches(running["id"], "running")
        assert objects()

        for each in (exam, running):
            assert api.delete(f"/v1/exams/{each['id']}").status_code == 204
        assert eventually(lambda: not objects())
    assert eventually(lambda: not list(cluster.folder.glob("scopewise-*/*/*/*")))
    assert all(json.loads(line)["level"] == "INFO" for line in cluster.logs().splitlines())


def test_two_servers_without_redis_cannot_share_a_folder(own_api):
    with pytest.raises(InputError, match="Another scopewise process"), serving(own_api.data):
        pass


def test_the_short_drill_loses_and_doubles_nothing(tmp_path):
    figures = kills.run(tmp_path, exams=5, streams=2, kills=4)

    assert figures["faults"] == {}
    assert figures["work"].keys() == {"review", "correct", "erase_at_once", "erase_patient"}
    assert figures["refused_by_the_archive"]
    assert figures["reconnections"] >= 2


def test_generated_requests_and_talks_meet_no_500_and_no_hang(tmp_path):
    figures = fuzz.run(tmp_path, examples=10)

    assert figures["faults"] == {}
    assert figures["requests"] > 100
    assert figures["talks"] >= 10


def test_a_planted_patient_leaks_nowhere_and_is_erased_whole(tmp_path):
    figures = privacy.run(tmp_path)

    assert figures["faults"] == {}
    assert figures["recordings_exported"] >= 2
    assert figures["erased"]["files"] >= 2


def test_markers_that_lead_nowhere_do_not_keep_an_exam_from_the_queue(tmp_path, videos):
    with serving(tmp_path) as api:
        blocker = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        exam = api.upload("surgery", frame(0)).json()
    (api.folder_of(blocker) / "exam.json").unlink()
    for number in range(40):
        (tmp_path / "pending" / f"{number:032x}.local").touch()
        (tmp_path / "arriving" / f"{number:032x}.local").write_text("inf")

    with serving(tmp_path) as api:
        assert api.reaches(exam["id"], "done")


def test_sigterm_ends_a_process_whose_redis_hangs(cluster):
    cluster.set(drain_s=0)
    redis, processes = cluster.redis(), [cluster.server(), cluster.worker()]
    for process in processes:
        process.ready()
    redis.running.send_signal(signal.SIGSTOP)
    for process in processes:
        process.running.terminate()

    assert {process.running.wait(60) for process in processes} <= {0, 1}
