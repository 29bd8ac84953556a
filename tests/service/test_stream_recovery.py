"""Streams go on across connections, servers, restarts and bundle versions."""

import json
import shutil
from contextlib import ExitStack

import pytest
from redis import Redis

from tests.service.harness import SURGERY_BUNDLE, Api, eventually, finding, frame, serving

FILES = [frame(seq / 2) for seq in range(50)]
QUERY = {"fps": 2, "seed": 5}


@pytest.fixture(scope="module")
def unbroken(api):
    with api.stream(**QUERY) as live:
        return [finding(live.ask(file)) for file in FILES], live.end()


def begin(api, frames, **query):
    with api.stream(**QUERY, **query) as live:
        for file in FILES[:frames]:
            live.ask(file)
    return live.first["stream_id"]


def go_on(api, stream_id, unbroken, **query):
    """Check that the rest is as in the unbroken stream, and return where it went on from."""
    findings, summary = unbroken
    with api.stream(stream_id=stream_id, model=None, **query) as live:
        seq = live.first["next_seq"]
        assert [finding(live.ask(file)) for file in FILES[seq:]] == findings[seq:]
        assert live.end() == summary
    assert api.get(f"/v1/exams/{stream_id}").json()["result"]["steps"] == findings[::2]
    return seq


@pytest.fixture
def pair(cluster, tmp_path):
    redis = cluster.redis()
    with ExitStack() as stack:
        servers = [
            stack.enter_context(serving(tmp_path / "data", redis_url=redis.url)) for _ in range(2)
        ]
        yield redis, *servers


@pytest.mark.parametrize(
    ("sent", "next_seq"), [(0, 0), (5, 5), (6, 5), (19, 19), (20, 19), (44, 43)]
)
def test_a_resumed_stream_repeats_at_most_a_second_and_answers_alike(api, unbroken, sent, next_seq):
    assert go_on(api, begin(api, sent), unbroken) == next_seq


@pytest.mark.parametrize(
    ("from_seq", "next_seq"), [(99, 43), (42, 41), (40, 39), (38, 37), (36, 19), (16, 0)]
)
def test_a_client_that_lost_replies_can_go_back_for_them(api, unbroken, from_seq, next_seq):
    assert go_on(api, begin(api, 44), unbroken, from_seq=from_seq) == next_seq


def test_snapshots_are_reported_to_a_client_that_asks(api):
    with api.stream(**QUERY, report_saved=True) as live:
        for file in FILES[:19]:
            live.ask(file)
        assert live.receive() == {"type": "saved", "next_seq": 19}


def test_a_stream_keeps_its_settings_and_cannot_be_resumed_once_ended(api, unbroken):
    stream_id = begin(api, 3)
    with api.stream(stream_id=stream_id, seed=6) as live:
        assert "seed" in live.first["detail"]
    go_on(api, stream_id, unbroken)
    with api.stream(stream_id=stream_id) as live:
        assert "ended" in live.first["detail"]


def test_an_ended_stream_is_an_exam_without_frames(own_api, unbroken):
    go_on(own_api, stream_id := begin(own_api, 25), unbroken)

    filled = (path for path in own_api.stored_files() if path.stat().st_size)
    assert {path.name for path in filled} == {"exam.json", "result.json"}
    own_api.delete(f"/v1/exams/{stream_id}")
    assert not own_api.stored_files()


def test_arrival_times_go_on_across_a_resumption(api):
    with api.stream() as live:
        live.ask(FILES[0], 100)
    with api.stream(stream_id=live.first["stream_id"]) as live:
        assert 100 < live.ask(FILES[0])["time_s"] < 200


def test_a_stream_outlasts_a_sigkill_of_a_server_without_redis(cluster, unbroken):
    server = cluster.server().ready()
    with Api(server.url, cluster.data) as api, api.stream(**QUERY) as live:
        for file in FILES[:27]:
            live.ask(file)
        server.restart().ready()
        assert go_on(api, live.first["stream_id"], unbroken) == 27


def test_another_server_goes_on_from_redis_or_else_from_the_snapshot(pair, unbroken):
    redis, first, second = pair
    assert go_on(second, begin(first, 27), unbroken) == 27

    stream_id = begin(first, 27)
    Redis.from_url(redis.url).flushall()
    assert go_on(second, stream_id, unbroken) == 19


def test_a_connected_stream_goes_on_while_redis_is_down(pair, unbroken):
    redis, api, _ = pair
    with api.stream(**QUERY) as live:
        findings = [finding(live.ask(file)) for file in FILES[:7]]
        redis.kill()
        findings += [finding(live.ask(file)) for file in FILES[7:]]
        assert (findings, live.end()) == unbroken


@pytest.mark.parametrize("emptied", [False, True])
def test_a_second_connection_displaces_the_first_on_any_server(pair, emptied):
    redis, first, second = pair
    for other in (first, second):
        with first.stream(fps=1) as old:
            old.ask(FILES[0])
            with other.stream(stream_id=old.first["stream_id"]) as new:
                if emptied:
                    Redis.from_url(redis.url).flushall()
                assert "Another connection" in old.receive()["detail"]
                assert old.close_code() == 1008
                assert new.ask(FILES[1])["seq"] == 1


def test_an_abandoned_stream_becomes_a_partial_exam(tmp_path, unbroken):
    with serving(tmp_path, resume_within_s=2) as api:
        empty, stream_id = begin(api, 0), begin(api, 25)
        result = eventually(lambda: api.get(f"/v1/exams/{stream_id}").json().get("result"))
        eventually(lambda: not any((tmp_path / "streams").iterdir()))

        assert api.get(f"/v1/exams/{empty}").status_code == 404
    assert result["steps"] == unbroken[0][:25:2]
    assert result["input"]["partial"]
    assert result["warnings"][0]["code"] == "partial_recording"


def test_a_new_version_loads_while_a_stream_keeps_its_own_even_through_a_restart(
    tmp_path, unbroken
):
    manifest = shutil.copytree(SURGERY_BUNDLE, tmp_path / "models" / "mine") / "manifest.json"
    first = json.loads(manifest.read_text()) | {"name": "mine", "version": "1"}
    second = first | {"version": "2", "config": first["config"] | {"phases": list("abcdefg")}}
    manifest.write_text(json.dumps(first))

    def version():
        with api.stream(model="mine") as live:
            return live.first["model"]["version"]

    with serving(tmp_path / "data", models=tmp_path / "models") as api:
        streams = [begin(api, 25, model="mine") for _ in range(2)]
        manifest.write_text("{half")
        eventually(lambda: api.metric("bundles_refused"))
        assert version() == "1"

        manifest.write_text(json.dumps(second))
        eventually(lambda: version() == "2")
        go_on(api, streams[0], unbroken)
    with serving(tmp_path / "data", models=tmp_path / "models") as api:
        go_on(api, streams[1], unbroken)


def test_going_back_never_passes_the_place_at_which_a_client_resumed(api, unbroken):
    with api.stream(stream_id=(stream_id := begin(api, 27))) as live:
        for file in FILES[27:35]:
            live.ask(file)

    assert go_on(api, stream_id, unbroken, from_seq=27) == 27


def test_deleting_a_stream_that_has_not_ended_erases_it_everywhere(pair):
    redis, first, second = pair
    with first.stream(**QUERY) as live:
        for file in FILES[:25]:
            live.ask(file)
        assert second.delete(f"/v1/exams/{live.first['stream_id']}").status_code == 204
        assert "ended" in live.receive()["detail"]

    assert not first.stored_files()
    assert not Redis.from_url(redis.url).keys("scopewise:stream:*.*")


def test_a_damaged_bundle_does_not_hold_up_a_sound_one(tmp_path):
    (models := tmp_path / "models").mkdir()
    with serving(tmp_path / "data", bundles=(), models=models) as api:
        (models / "a").mkdir()
        (models / "a" / "trunk.onnx").touch()
        shutil.copytree(SURGERY_BUNDLE, models / "b")

        assert eventually(lambda: api.get("/v1/models").json()["models"])
