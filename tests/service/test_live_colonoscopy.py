"""These test what is particular to colonoscopy streams. The protocol's own tests use surgery."""

from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

from scopewise.client import Client, StreamQuery
from scopewise_media.phantoms import ColonoscopyPhantom
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.exams import Exam
from tests.cli.test_client import relay
from tests.service.harness import serving

COLON = ColonoscopyPhantom(11)
POLYP = COLON.episodes[0]
QUERY = {"task": "colonoscopy", "model": "colonoscopy-phantom", "fps": 5}
START_S = max(np.floor(POLYP.start_s) - 2, 0)
FILES = [encode_jpeg(COLON.picture(START_S + step / 5)) for step in range(20)]
BLACK = encode_jpeg(np.zeros_like(COLON.picture(0)))


FROZEN_BUNDLE = Path(__file__).parents[1] / "bundles" / "colonoscopy-frozen"


def answer(reply):
    return {key: reply[key] for key in ("time_s", "score", "lesions")}


def answers(live, files):
    return [answer(live.ask(file)) for file in files]


@pytest.fixture(scope="module")
def unbroken(api):
    with api.stream(**QUERY) as live:
        return answers(live, FILES), live.end()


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
    assert result["frames"] == [answer(reply) for reply in replies[:-1]]
    assert [len(result["frames"][step]["lesions"]) for step in (0, -1)] == [0, 1]
    assert result["episodes"] == summary["episodes"]
    assert Exam.model_validate_json(api.get(address).content).result.input.duration_s == 4.2


def test_frames_that_are_left_out_hardly_change_an_outlining_models_score(api, unbroken):
    chosen = [0, 5, 8, 15, 19]
    with api.stream(**QUERY | {"fps": None}) as live:
        sparse = [live.ask(FILES[step], step / 5)["score"] for step in chosen]

    assert sparse == pytest.approx([unbroken[0][step]["score"] for step in chosen], abs=0.1)


def test_without_outlines_only_the_first_frame_of_each_earlier_second_counts(tmp_path):
    """Neither the future, nor the camera's rate, a skipped frame or resuming changes a score."""
    chosen = [0, 5, 8, 10, 15, 19]
    with serving(tmp_path, [FROZEN_BUNDLE]) as api:
        query = QUERY | {"model": api.get("/v1/models").json()["models"][0]["name"]}
        with api.stream(**query) as live:
            dense = answers(live, FILES[:13])
        with api.stream(**query, stream_id=live.first["stream_id"]) as live:
            dense += answers(live, FILES[13:])
        with api.stream(**query | {"fps": None}) as live:
            sparse = [answer(live.ask(FILES[step], step / 5)) for step in chosen]

    assert sparse == [dense[step] for step in chosen]
    assert not live.first["model"]["outlines"]
    assert not any(one["lesions"] for one in dense)


def test_a_streams_threshold_decides_its_lesions_and_episodes_also_once_resumed(api, unbroken):
    threshold = max(one["score"] for one in unbroken[0])
    with api.stream(**QUERY, threshold=threshold) as first:
        found = answers(first, FILES[:13])
    with api.stream(**QUERY, stream_id=first.first["stream_id"], threshold=0.1) as refused:
        assert "keeps its `threshold`" in refused.first["detail"]
    with api.stream(**QUERY, stream_id=first.first["stream_id"]) as live:
        found += answers(live, FILES[13:])
        episodes = live.end()["episodes"]

    result = api.get(f"/v1/exams/{live.first['stream_id']}").json()["result"]
    assert {one["model"]["threshold"] for one in (first.first, live.first, result)} == {threshold}
    alarms_s = [one["time_s"] for one in found if one["score"] >= threshold]
    assert [one["time_s"] for one in found if one["lesions"]] == alarms_s
    assert episodes[0]["start_s"] == alarms_s[0] > unbroken[1]["episodes"][0]["start_s"]


def test_a_fast_camera_resumes_between_two_kept_frames_as_if_unbroken(api):
    query, files = QUERY | {"fps": 25}, FILES[8:]
    with api.stream(**query) as live:
        expected = answers(live, files)
    with api.stream(**query) as live:
        answers(live, files[:8])
    with api.stream(**query, stream_id=live.first["stream_id"]) as live:
        assert live.first["next_seq"] == 6
        assert answers(live, files[6:]) == expected[6:]


def test_a_fast_cameras_exam_keeps_the_models_rate(api):
    with api.stream(**QUERY | {"fps": 25}) as live:
        assert len(answers(live, FILES[:11])) == 11
        live.end()

    frames = api.get(f"/v1/exams/{live.first['stream_id']}").json()["result"]["frames"]
    assert [frame["time_s"] for frame in frames] == [0, 0.2, 0.4]


@pytest.mark.parametrize(("from_seq", "next_seq"), [(None, 13), (12, 12), (9, 0)])
def test_a_resumed_stream_answers_as_an_unbroken_one(api, unbroken, from_seq, next_seq):
    with api.stream(**QUERY) as live:
        answers(live, FILES[:13])
    with api.stream(**QUERY, stream_id=live.first["stream_id"], from_seq=from_seq) as live:
        assert live.first["next_seq"] == next_seq
        assert answers(live, FILES[next_seq:]) == unbroken[0][next_seq:]
        assert live.end() == unbroken[1]


def test_a_burst_is_answered_in_order_and_no_second_is_skipped(api, unbroken):
    with api.stream(**QUERY) as live:
        for file in FILES:
            live.send(file)
        replies = [live.receive() for _ in FILES]

    assert [reply["seq"] for reply in replies] == list(range(20))
    assert {reply["type"] for reply in replies[::5]} == {"polyp"}
    until_a_skip = list(takewhile(lambda reply: reply["type"] != "skipped", replies))
    assert [answer(reply) for reply in until_a_skip] == unbroken[0][: len(until_a_skip)]


def test_the_client_gets_its_episodes_though_the_summary_is_lost(api, unbroken, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        relay(api, b'"seq":7,', b'"summary"') as url,
        Client(url) as client,
        client.stream(StreamQuery(**QUERY)) as live,
    ):
        assert [answer(live.ask(file).model_dump(mode="json")) for file in FILES] == unbroken[0]
        assert live.finish().model_dump() == unbroken[1]


def test_a_stream_may_ask_for_no_more_work_than_an_upload(api):
    with api.stream(**QUERY, steps=1000, samples=2) as live:
        assert "steps times samples" in live.first["detail"]
        assert live.close_code() == 1008
