"""Time in which no frame came is in a stream's summary and in its exam."""

import json
from types import SimpleNamespace

import pytest

from scopewise_service.live import stream
from tests.service.harness import frame

OUTAGE = (0, 1, 2, 62, 63, 64)


def gap(start_s, end_s):
    return {"start_s": start_s, "end_s": end_s, "reason": "no_frames"}


def result_of(api, live):
    return api.get(f"/v1/exams/{live.first['stream_id']}").json()["result"]


@pytest.fixture
def clock(monkeypatch):
    """Let a test move the streams' clock on, in place of waiting."""
    real, clock = stream.time, SimpleNamespace(ahead_s=0)
    moved = SimpleNamespace(time=real.time, monotonic=lambda: real.monotonic() + clock.ahead_s)
    monkeypatch.setattr(stream, "time", moved)
    return clock


@pytest.mark.parametrize(
    ("task", "start_s", "length_s"), [("surgery", 3, 65), ("colonoscopy", 2.2, 64.2)]
)
def test_an_outage_is_a_gap_as_soon_as_it_is_over(api, task, start_s, length_s):
    with api.stream(task=task, model=f"{task}-phantom", report_gaps=True) as live:
        for time_s in OUTAGE:
            live.send(frame(0), time_s)
        live.send('{"type": "end", "time_s": 64}')
        *messages, summary = (live.receive() for _ in range(8))
    result = result_of(api, live)

    assert messages[4] == {"type": "gap", **gap(start_s, 62)}
    assert summary["not_assessed"] == result["not_assessed"] == [gap(start_s, 62)]
    assert result["length_s"] == result["input"]["duration_s"] == length_s


@pytest.mark.parametrize(("end_s", "gaps"), [(0, []), (7, []), (40, [gap(2, 40)])])
def test_a_stall_before_a_stated_end_is_a_gap(api, end_s, gaps):
    with api.stream(fps=1) as live:
        live.ask(frame(0))
        live.ask(frame(1))
        summary = live.ask(json.dumps({"type": "end", "time_s": end_s}))

    assert summary["not_assessed"] == gaps
    assert summary["segments"][-1]["end_s"] == 2
    assert result_of(api, live)["length_s"] == (40 if gaps else 2)


def test_without_a_stated_end_the_clock_runs_on_through_the_silence(api, clock):
    with api.stream(fps=1) as live:
        live.ask(frame(0))
        clock.ahead_s = 600
        (stall,) = live.end()["not_assessed"]

    assert (stall["start_s"], stall["reason"]) == (1, "no_frames")
    assert 600 <= stall["end_s"] == result_of(api, live)["length_s"]
