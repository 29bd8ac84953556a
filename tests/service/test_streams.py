import asyncio
import time

import numpy as np
import pytest

from scopewise_media.limits import MAX_LIVE_FRAME_BYTES
from scopewise_media.stills import encode_png
from scopewise_schemas.streams import End
from scopewise_service.live.stream import LiveFrame
from scopewise_service.routes.streams import ReceiveQueue
from tests.service.harness import finding, frame

BLACK = encode_png(np.zeros((288, 384, 3), np.uint8))


def test_each_frame_is_answered_and_the_summary_closes_the_stream(api):
    files = [frame(0, "JPEG"), frame(1, "PNG"), BLACK, frame(3, "WEBP")]
    with api.stream(fps=1) as live:
        replies = [live.ask(file) for file in files]
        summary = live.end()
        assert live.close_code() == 1000

    assert (live.first["type"], live.first["next_seq"]) == ("ready", 0)
    assert live.first["model"]["name"] == "surgery-phantom"
    assert [reply["type"] for reply in replies] == ["phase", "phase", "not_assessed", "phase"]
    assert [(reply["seq"], reply["time_s"]) for reply in replies] == [(n, n) for n in range(4)]
    assert replies[0]["latency_ms"] > 0
    assert (summary["type"], summary["frames"]) == ("summary", 4)
    assert summary["segments"][0]["phase"] == replies[0]["phase"]
    assert summary["not_assessed"] == [{"start_s": 2, "end_s": 3, "reason": replies[2]["reason"]}]


def test_a_stream_without_frames_has_an_empty_summary(api):
    with api.stream() as live:
        nothing = {"segments": [], "episodes": [], "not_assessed": []}
        assert live.end() == {"type": "summary", "frames": 0, **nothing}


def test_a_stated_time_holds_for_one_frame_and_then_fps_does(api):
    with api.stream(fps=2) as live:
        times_s = [live.ask(frame(0), stated)["time_s"] for stated in (None, 0.75, None)]

    assert times_s == [0, 0.75, 1]


def test_without_either_a_frame_is_timed_by_its_arrival(api):
    with api.stream() as live:
        started_at = time.monotonic()
        first = live.ask(frame(0))
        time.sleep(0.05)
        second = live.ask(frame(0))
        live.ask(frame(0), 5000)
        after_stated = live.ask(frame(0))
        elapsed_s = time.monotonic() - started_at

    assert first["time_s"] == 0
    assert 0.05 <= second["time_s"] < elapsed_s
    assert 5000 < after_stated["time_s"] < 5000 + elapsed_s


def test_a_flood_at_25_a_second_agrees_with_1_a_second_on_each_first_frame(api):
    files = [frame(5 + seq / 25) for seq in range(100)]
    heavy = {"steps": 20, "samples": 1000}
    with api.stream(fps=1, **heavy) as live:
        slow = [live.ask(file) for file in files[::25]]
    with api.stream(fps=25, **heavy) as live:
        for file in files:
            live.send(file)
        fast = [live.end(), *(live.receive() for _ in files)]

    assert fast.pop()["type"] == "summary"
    assert [reply["seq"] for reply in fast] == list(range(100))
    assert {reply["type"] for reply in fast} == {"phase", "skipped"}
    assert fast[-1]["type"] == "phase"
    assert list(map(finding, fast[::25])) == list(map(finding, slow))


def test_frames_in_between_are_answered_and_leave_no_trace(api):
    with api.stream(fps=1) as live:
        slow = [finding(live.ask(frame(second))) for second in range(3)]
    with api.stream(fps=25) as live:
        # The frames in between come from a far later phase.
        fast = [finding(live.ask(frame(60 if seq % 25 else seq / 25))) for seq in range(51)]

    assert fast[::25] == slow
    assert fast[1]["probabilities"] != fast[0]["probabilities"]


@pytest.mark.parametrize(
    ("file", "time_s", "cause"),
    [
        (b"not a picture", 2, "JPEG"),
        (b"", 2, "JPEG"),
        (frame(2)[:2000], 2, "picture"),
        (frame(2) + bytes(MAX_LIVE_FRAME_BYTES), 2, "limit"),
        (frame(2), 0.5, "go back"),
        (frame(2), 1.8e9, "start of the stream"),
    ],
    ids=["garbage", "empty", "cut off", "too large", "earlier", "since 1970"],
)
def test_a_bad_frame_gets_an_error_and_changes_nothing(api, file, time_s, cause):
    with api.stream() as live:
        live.ask(frame(1), 1)
        undisturbed = live.ask(frame(2), 2)
    with api.stream() as live:
        live.ask(frame(1), 1)
        error = live.ask(file, time_s)
        following = live.ask(frame(2), 2)

    assert (error["type"], error["seq"], following["seq"]) == ("error", 1, 2)
    assert cause in error["detail"]
    assert finding(following) == finding(undisturbed)


@pytest.mark.parametrize(
    "text",
    [
        "hello",
        "[]",
        '{"type": "pause"}',
        '{"type": "frame"}',
        '{"type": "frame", "time_s": -1}',
        '{"type": "frame", "time_s": NaN}',
    ],
)
def test_bad_text_gets_an_error_that_takes_no_number(api, text):
    with api.stream(fps=1) as live:
        error = live.ask(text)
        following = live.ask(frame(0))

    assert (error["type"], error["seq"]) == ("error", None)
    assert (following["type"], following["seq"]) == ("phase", 0)


def test_the_seed_decides_the_noise(api):
    def intervals(**query):
        with api.stream(fps=1, **query) as live:
            return live.ask(frame(0))["intervals"]

    assert intervals() == intervals(seed=0) != intervals(seed=1)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"task": None}, "task"),
        ({"task": "dentistry"}, "task"),
        ({"task": "colposcopy", "model": None}, "colposcopy"),
        ({"model": "oracle"}, "oracle"),
        ({"model": "colonoscopy-phantom"}, "colonoscopy"),
        ({"fps": 0}, "fps"),
        ({"fps": "inf"}, "fps"),
        ({"samples": 10**6}, "samples"),
        ({"stream_id": "never-given"}, "stream_id"),
    ],
)
def test_a_bad_query_is_explained_and_the_socket_closed(api, query, cause):
    with api.stream(**query) as live:
        assert live.close_code() == 1008

    assert live.first["type"] == "error"
    assert cause in live.first["detail"]


@pytest.mark.parametrize("message", [LiveFrame(bytes(2**20), None, 0), End()], ids=["big", "tiny"])
def test_a_full_receive_queue_holds_its_sender_until_there_is_room(message):
    async def flood():
        queue, sent = ReceiveQueue(), []

        async def send():
            for _ in range(100_000):
                await queue.put(message)
                sent.append(message)

        sender = asyncio.create_task(send())
        await asyncio.sleep(0)
        held_at = len(sent)
        await queue.get()
        await asyncio.sleep(0)
        sender.cancel()
        return held_at, len(sent)

    held_at, then = asyncio.run(flood())

    assert 0 < held_at * len(getattr(message, "file", bytes(1000))) <= 16 * 2**20
    assert then == held_at + 1
