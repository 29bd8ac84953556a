"""The service runs on Sentinels and on a cluster, and outlasts a Redis that refuses to write."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError
from redis import Redis, RedisError

from benchmarks.drill.cluster import free_port
from scopewise_schemas.errors import InputError
from scopewise_service import doctor
from scopewise_service.redis_client import connect_redis
from scopewise_service.settings import Settings
from tests.service.harness import BRISK, ENDLESS, Api, eventually, finding, frame, serving


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:word@127.0.0.1,[::1]:26380/main/2?sentinel_password=other",
        "rediss+sentinel://127.0.0.1/main?ssl_cert_reqs=none",
        "rediss+cluster://user:word@127.0.0.1:7000",
        "unix:///run/redis.sock",
    ],
)
def test_an_address_is_accepted_without_connecting(url):
    assert Settings(redis_url=url).redis_url.get_secret_value() == url


@pytest.mark.parametrize(
    "url",
    ["redis+sentinel://127.0.0.1", "redis+cluster://127.0.0.1/3", "redis+cluster://", "memory://"],
)
def test_a_bad_address_is_refused_with_examples(url):
    with pytest.raises(ValidationError, match="MASTER"):
        Settings(redis_url=url)


@pytest.mark.parametrize("form", ["redis+sentinel://{}/main", "redis+cluster://{}"])
def test_an_outage_is_a_redis_error(form):
    with connect_redis(form.format(f"127.0.0.1:{free_port()}")) as redis, pytest.raises(RedisError):
        redis.set("key", "")


def test_exams_and_a_stream_outlast_a_failover(cluster, videos, api):
    with api.stream() as live:
        expected = [finding(live.ask(frame(second), second)) for second in range(4)]
    master, replica, sentinel = cluster.sentinel()
    server, worker = cluster.server("--no-worker"), cluster.worker()
    with Api(server.ready().url, cluster.data) as api:
        long = api.upload("surgery", videos["surgery"], options=ENDLESS).json()
        api.reaches(long["id"], "running")
        assert api.upload("surgery", frame(0), wait=60).json()["status"] == "done"
        api.delete(f"/v1/exams/{long['id']}")
        with api.stream() as live:
            replies = [live.ask(frame(0), 0)]
            exams = [api.upload("surgery", videos["surgery"], options=BRISK).json()]
            api.reaches(exams[0]["id"], "running")
            master.kill()
            replies.append(live.ask(frame(1), 1))
            exams.append(api.upload("surgery", frame(0)).json())
            eventually(lambda: "+switch-master" in sentinel.log.read_text())
            exams.append(api.upload("surgery", frame(0)).json())
            for exam in exams:
                api.reaches(exam["id"], "done")
            eventually(lambda: api.get("/readyz").is_success)
            replies.append(live.ask(frame(2), 2))
        with api.stream(stream_id=live.first["stream_id"]) as resumed:
            again = range(resumed.first["next_seq"], 4)
            replies[again.start :] = [resumed.ask(frame(second), second) for second in again]

    assert list(map(finding, replies)) == expected
    assert Redis.from_url(replica.url).keys("scopewise:stream:*")
    assert worker.log.read_text().count("An exam has ended") == 4
    assert "answers" in doctor._redis(Settings(redis_url=sentinel.url))


def test_a_cluster_serves_exams_and_streams_and_may_come_up_late(cluster, caplog):
    redis = cluster.redis_cluster()
    redis.kill()
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: eventually(lambda: "can't be reached" in caplog.text) and redis.start())
        with serving(cluster.data, redis_url=redis.url) as api:
            assert api.upload("surgery", frame(0), wait=60).json()["status"] == "done"
            with api.stream() as live:
                assert live.ask(frame(0), 0)["type"] == live.ask(frame(1), 1)["type"] == "phase"
            with api.stream(stream_id=live.first["stream_id"]) as resumed:
                assert resumed.first["next_seq"] >= 1
                assert resumed.end()["type"] == "summary"
    assert "answers" in doctor._redis(Settings(redis_url=redis.url))


def test_all_goes_on_after_redis_was_full_or_read_only(cluster):
    url = cluster.redis().url
    troubles = {
        "full": (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0)),
        "refuses": (("REPLICAOF", "127.0.0.1", free_port()), ("REPLICAOF", "NO", "ONE")),
    }
    with Redis.from_url(url) as redis, serving(cluster.data, redis_url=url) as api:
        for cause, (begin, end) in troubles.items():
            redis.execute_command(*begin)
            eventually(lambda cause=cause: cause in api.get("/readyz").text)
            with pytest.raises(InputError, match=r"maxmemory|read only replica"):
                doctor._redis(Settings(redis_url=url))
            exam = api.upload("surgery", frame(0)).json()
            with api.stream() as live:
                assert live.ask(frame(0))["type"] == "phase"
            redis.execute_command(*end)

            assert api.reaches(exam["id"], "done")
            eventually(lambda: api.get("/readyz").is_success)
