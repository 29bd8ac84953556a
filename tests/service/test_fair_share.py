"""Costly streams slow only themselves, and streams are admitted by the load that they make."""

import asyncio
import os
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_inference.runtime.profiling import Profile, step
from scopewise_schemas.options import Options
from scopewise_service.errors import BusyError
from scopewise_service.ids import Ref, new_id
from scopewise_service.live.admission import Admission
from scopewise_service.live.scheduling import FairShare
from scopewise_service.priority import LivePriority
from tests.service.harness import ENDLESS, SURGERY_BUNDLE, eventually, frame, serving

FILE = frame(0)


@pytest.fixture(scope="module")
def analyser():
    return open_analyser(SURGERY_BUNDLE, Runtime("cpu", threads=1))


def test_ordinary_streams_and_exams_go_on_beside_more_costly_streams_than_cores(tmp_path):
    with serving(tmp_path, threads=1) as api:
        with ExitStack() as stack:
            costly = [stack.enter_context(api.stream(fps=1, **ENDLESS)) for _ in range(12)]
            for live in costly:
                live.send(FILE)
            with api.stream(fps=1) as live:
                assert [live.ask(FILE)["type"] for _ in range(5)] == ["phase"] * 5
            assert api.upload("surgery", FILE, wait=60).json()["status"] == "done"
            assert api.metric("live_frames_total") == 5
        # Their frames are given up with their connections.
        eventually(lambda: not api.metric("streams"))
        assert api.metric("live_frames_total") == 5


def test_a_costly_stream_gets_its_answer_while_a_costlier_one_runs(tmp_path):
    with serving(tmp_path, threads=1) as api, api.stream(fps=1, **ENDLESS) as endless:
        endless.send(FILE)
        with api.stream(fps=1, steps=25, samples=1000) as live:
            assert live.ask(FILE)["type"] == "phase"
        assert api.metric("live_frames_total") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives each thread a priority.")
@pytest.mark.parametrize("has_steps", [True, False])
def test_a_frame_that_proves_costly_gives_way_and_its_stream_can_recover(analyser, has_steps):
    priority, has_begun, may_end = LivePriority(), threading.Event(), threading.Event()
    costly, ordinary = (FairShare(analyser, Options(), priority) for _ in range(2))

    def spin():
        with costly.frame():
            has_begun.set()
            while not may_end.is_set():
                if has_steps:
                    with step("model"):
                        pass
        return os.nice(0)

    def niceness(share):
        with share.frame():
            return os.nice(0)

    async def play():
        spinning = asyncio.create_task(costly.run(spin, Profile()))
        try:
            await asyncio.to_thread(has_begun.wait)
            beside = await ordinary.run(lambda: niceness(ordinary), Profile())
        finally:
            may_end.set()
        found = [beside, await spinning]
        later = [await costly.run(lambda: niceness(costly), Profile()) for _ in range(5)]
        for share in (costly, ordinary):
            await share.close()
        return [*found, later[-1]]

    own = os.nice(0)
    assert asyncio.run(asyncio.wait_for(play(), 60)) == [own, min(own + 10, 19), own]


class Server:
    """Admits streams of one core's server, whose frames are taken to have a given cost."""

    def __init__(self, analyser):
        self._analyser, self._admission, self._slots = analyser, Admission(None), ExitStack()

    def admits(self, cost_s=None, *, usual_s=0.04, frames=3, waited_s=0, resumes=False, **options):
        share = FairShare(self._analyser, Options(**options), LivePriority())
        share.usual_s = usual_s
        try:
            slot = self._admission.slot(Ref(new_id(), "local"), share, resumes=resumes)
            self._slots.enter_context(slot)
        except BusyError:
            return False
        if cost_s:
            share.cost_s, share.waited_s, share.served_at = cost_s, waited_s, time.monotonic()
            share.frames = frames
        return True

    def takes(self, *arguments, **more):
        return next(count for count in range(1000) if not self.admits(*arguments, **more))


@pytest.mark.parametrize(
    ("cost_s", "usual_s", "count"), [(None, 0.2, 16), (0.09, 0.04, 8), (0.015, 0.005, 30)]
)
def test_a_server_takes_a_burst_of_16_and_else_what_its_cores_hold(
    analyser, cost_s, usual_s, count
):
    assert Server(analyser).takes(cost_s, usual_s=usual_s) == count


def test_streams_that_have_only_begun_count_as_a_burst(analyser):
    assert Server(analyser).takes(0.09, usual_s=0.09, frames=2, waited_s=0.6) == 16


def test_a_server_that_is_full_for_new_streams_still_takes_some_that_resume(analyser):
    server = Server(analyser)
    assert (server.takes(0.09), server.takes(0.09, resumes=True)) == (8, 2)


def test_costly_streams_never_keep_an_ordinary_one_out(analyser):
    server = Server(analyser)
    assert (server.takes(15, **ENDLESS), server.takes()) == (16, 13)


def test_a_server_whose_frames_wait_too_long_takes_no_new_stream(analyser):
    assert Server(analyser).takes(0.01, usual_s=0.01, waited_s=0.6) == 1


def test_a_server_takes_more_than_16_light_streams(api):
    with ExitStack() as stack:
        streams = [stack.enter_context(api.stream(fps=1)) for _ in range(17)]
        assert {live.ask(FILE)["type"] for live in streams} == {"phase"}
