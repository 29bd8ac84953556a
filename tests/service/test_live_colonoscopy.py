"""These test what is particular to colonoscopy streams. The protocol's own tests use surgery."""

import numpy as np
import pytest

from scopewise.client import Client, StreamQuery
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.exams import Exam
from tests.cli.test_client import relay

COLON = ColonoscopyPhantom(11)
POLYP = COLON.episodes[0]
QUERY = {"task": "colonoscopy", "model": "colonoscopy-phantom", "fps": 5}
START_S = max(np.floor(POLYP.start_s) - 2, 0)
FILES = [encode_jpeg(COLON.picture(START_S + step / 5)) for step in range(20)]
BLACK = encode_jpeg(np.zeros_like(COLON.picture(0)))


def scores(live, files):
    return [live.ask(file)["score"] for file in files]


@pytest.fixture(scope="module")
def unbroken(api):
    with api.stream(**QUERY) as live:
        return scores(live, FILES), live.end()


def test_a_polyp_is_scored_as_it_comes_and_the_stream_becomes_an_exam(api):
    with api.stream(**QUERY) as live:
        replies = [live.ask(file) for file in (*FILES, BLACK)]
        summary = live.end()

    assert live.first["sampling_fps"] == 5
    assert [reply["type"] for reply in replies] == ["polyp"] * 20 + ["not_assessed"]
    assert replies[0]["warnings"] == []
    assert summary["episodes"][0]["start_s"] == pytest.approx(POLYP.start_s - START_S, abs=0.7)
    assert summary["not_assessed"] == [{"start_s": 4, "end_s": 4.2, "reason": "black"}]
    address = f"/v1/exams/{live.first['stream_id']}"
    result = api.get(address).json()["result"]
    assert result["frames"] == [
        {key: one[key] for key in ("time_s", "score")} for one in replies[:-1]
    ]
    assert result["episodes"] == summary["episodes"]
    assert Exam.model_validate_json(api.get(address).content).result.input.duration_s == 4.2


def test_a_score_depends_only_on_its_frame_and_the_first_of_each_earlier_second(api, unbroken):
    """Neither the future, nor the camera's rate, nor a skipped frame changes it."""
    chosen = [0, 5, 8, 10, 15, 19]
    with api.stream(**QUERY | {"fps": None}) as live:
        sparse = [live.ask(FILES[step], step / 5)["score"] for step in chosen]

    assert sparse == [unbroken[0][step] for step in chosen]


def test_a_fast_cameras_exam_keeps_the_models_rate(api):
    with api.stream(**QUERY | {"fps": 25}) as live:
        assert len(scores(live, FILES[:11])) == 11
        live.end()

    frames = api.get(f"/v1/exams/{live.first['stream_id']}").json()["result"]["frames"]
    assert [frame["time_s"] for frame in frames] == [0, 0.2, 0.4]


@pytest.mark.parametrize(("from_seq", "next_seq"), [(None, 13), (12, 12), (9, 0)])
def test_a_resumed_stream_answers_as_an_unbroken_one(api, unbroken, from_seq, next_seq):
    with api.stream(**QUERY) as live:
        scores(live, FILES[:13])
    with api.stream(**QUERY, stream_id=live.first["stream_id"], from_seq=from_seq) as live:
        assert live.first["next_seq"] == next_seq
        assert scores(live, FILES[next_seq:]) == unbroken[0][next_seq:]
        assert live.end() == unbroken[1]


def test_a_burst_is_answered_in_order_and_no_second_is_skipped(api, unbroken):
    with api.stream(**QUERY) as live:
        for file in FILES:
            live.send(file)
        replies = [live.receive() for _ in FILES]

    assert [reply["seq"] for reply in replies] == list(range(20))
    for reply, score in zip(replies, unbroken[0], strict=True):
        assert reply.get("score") == score or (reply["type"] == "skipped" and reply["seq"] % 5)


def test_the_client_gets_its_episodes_though_the_summary_is_lost(api, unbroken, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        relay(api, b'"seq":7,', b'"summary"') as url,
        Client(url) as client,
        client.stream(StreamQuery(**QUERY)) as live,
    ):
        assert [live.ask(file).score for file in FILES] == unbroken[0]
        assert live.finish().model_dump() == unbroken[1]


def test_a_stream_may_ask_for_no_more_work_than_an_upload(api):
    with api.stream(**QUERY, steps=1000, samples=2) as live:
        assert "steps times samples" in live.first["detail"]
        assert live.close_code() == 1008
