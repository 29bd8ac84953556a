"""Gives each stream a fair share of the cores, so that a costly one slows only itself.

Each stream has a thread. Ordinary frames take the cores in the order of their arrival, and run to
their end. A costly frame takes none of those turns: it runs at an exam's priority, pauses between
its steps while an ordinary frame is in hand, and shares its time with the other costly ones.

Cost is measured in CPU time, which a busy machine doesn't stretch. A frame that turns out to be
costly while it runs gives up its core there and then.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from scopewise_inference.analyser import LEAST_SIDE, Analyser
from scopewise_inference.runtime.profiling import Profile
from scopewise_inference.runtime.threads import on_one_core
from scopewise_inference.tasks import live_task
from scopewise_media.frame import Box, Frame
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_service.priority import LivePriority, lower_priority

_Value = TypeVar("_Value")

_ALLOWANCE_S = 0.1
"""A frame is costly if it takes this much more than twice what its model usually does."""
_COSTLY_EFFORT = 20
"""A stream that asks for more than this many times the usual sampling begins as a costly one."""
_TIME_SLICE_S = 0.02

_usual_costs_s: WeakKeyDictionary[Analyser, float] = WeakKeyDictionary()


class FrameCancelledError(Exception):
    """The connection has closed, so nobody waits for this costly frame's answer."""


def usual_cost_s(analyser: Analyser) -> float:
    """Return the CPU time that a model takes for a decoded frame, with the default options."""
    if analyser not in _usual_costs_s:
        tracker = live_task(analyser.model.task).tracker(analyser, Options())
        grey = np.full((LEAST_SIDE, LEAST_SIDE, 3), 128, np.uint8)
        started_s = time.thread_time()
        with on_one_core(), suppress(InputError):  # Each frame will be told of that.
            tracker.assess(Frame(0, grey, Box(0, 0, LEAST_SIDE, LEAST_SIDE)))
        _usual_costs_s[analyser] = time.thread_time() - started_s
    return _usual_costs_s[analyser]


class FairShare:
    """Runs one stream's frames, and measures them. Making one may block."""

    def __init__(self, analyser: Analyser, options: Options, priority: LivePriority) -> None:
        self.threads, self._priority = analyser.threads, priority
        self.usual_s = usual_cost_s(analyser)
        self._limit_s = _ALLOWANCE_S + 2 * self.usual_s
        is_asking_much = analyser.effort(options) > _COSTLY_EFFORT
        self.cost_s = 2 * self._limit_s if is_asking_much else 0.0
        """This is the CPU time of a recent frame. It rises at once, and falls by halves."""
        self.frames = 0
        self.waited_s, self.served_at = 0.0, 0.0
        """The latest ordinary frame waited this long for a core, and got one at this time."""
        self._thread = ThreadPoolExecutor(1, "stream")
        self._native_id, self._is_lowered, self._is_closed = 0, False, False
        self._lock = threading.Lock()
        self._core: ExitStack | None = None
        """This holds an ordinary frame's core, and keeps exams paused."""
        self._spent_s: Callable[[], float] = float
        self._until_frame_ends = ExitStack()
        self._turn_began_at: float | None = None

    @property
    def is_costly(self) -> bool:
        return self.cost_s > self._limit_s

    async def run(self, work: Callable[[], _Value], profile: Profile) -> _Value:
        """Do work in the stream's thread. It takes a core only within `frame`."""
        if self._is_lowered and not self.is_costly:
            # A thread's priority can't be raised again, so the stream gets a new one.
            self._thread.shutdown(wait=False)
            self._thread, self._is_lowered = ThreadPoolExecutor(1, "stream"), False
        profile.before_each_step = self._before_step
        with profile.watching():
            context = copy_context()
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def watch() -> None:
            """Catch a frame that is costly within one step, as a huge picture's decoding is."""
            nonlocal timer
            self._demote_if_costly()
            timer = loop.call_later(self._limit_s / 2, watch)

        timer = loop.call_later(self._limit_s, watch)
        try:
            return await loop.run_in_executor(self._thread, context.run, work)
        finally:
            timer.cancel()

    async def close(self) -> None:
        """Stop a costly frame at its next step, and wait until the stream's thread has ended."""
        self._is_closed = True
        last = self._thread.submit(lambda: None)
        self._thread.shutdown(wait=False)
        await asyncio.wrap_future(last)

    @contextmanager
    def frame(self) -> Iterator[None]:
        """Wait for the stream's turn, and measure the work on one frame."""
        before_s, self._native_id = self.cost_s, threading.get_native_id()
        if not self.is_costly:
            asked_at, core = time.monotonic(), ExitStack()
            core.enter_context(self._priority.live())
            core.enter_context(self.threads.live_frame())
            self._spent_s, self.served_at = _cpu_stopwatch(), time.monotonic()
            self._core, self.waited_s = core, self.served_at - asked_at
        started_s = time.thread_time()
        try:
            with self._until_frame_ends:
                yield
        finally:
            with self._lock:
                self._give_up_core()
                self.cost_s = max(time.thread_time() - started_s, before_s / 2)
                self.frames += 1

    def _demote_if_costly(self) -> None:
        """Take the core from a frame that has run for too long. Any thread may call this."""
        if time.monotonic() - self.served_at > self._limit_s:
            with self._lock:
                if self._core and (spent_s := self._spent_s()) > self._limit_s:
                    self.cost_s = spent_s
                    self._give_up_core()
                    self._lower()

    def _before_step(self) -> None:
        self._demote_if_costly()
        if self._core:
            return
        turns = self.threads.for_costly_frames
        if self._turn_began_at is None:
            with self._lock:
                self._lower()
            self._until_frame_ends.enter_context(on_one_core())
            self._until_frame_ends.callback(self._end_turn)
        elif time.monotonic() - self._turn_began_at > _TIME_SLICE_S:
            self._end_turn()
        if self._turn_began_at is None:
            turns.acquire()
            self._turn_began_at = time.monotonic()
        if self._is_closed:
            raise FrameCancelledError
        self._priority.yield_to_streams()

    def _end_turn(self) -> None:
        self._turn_began_at = None
        self.threads.for_costly_frames.release()

    def _give_up_core(self) -> None:
        if core := self._core:
            self._core = None
            core.close()

    def _lower(self) -> None:
        if not self._is_lowered:
            self._is_lowered = True
            lower_priority(self._native_id)


def _cpu_stopwatch() -> Callable[[], float]:
    """Start to time this thread's work. Only Linux lets another thread read its CPU time."""
    now = time.monotonic
    if sys.platform == "linux":
        now = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    started_s = now()
    return lambda: now() - started_s
