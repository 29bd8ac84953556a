"""Joins the calls that several streams make to one graph into a batch.

A GPU takes about as long for a small batch as for one item. A CPU gains nothing, since each of its
cores is better spent on a frame of its own.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import Context
from typing import NamedTuple

import numpy as np

from scopewise_inference.runtime.profiling import step
from scopewise_inference.runtime.sessions import Floats


class _Call(NamedTuple):
    inputs: Sequence[Floats]
    output: Future[Floats]

    @property
    def rows(self) -> int:
        return len(self.inputs[0])


class Batcher:
    """Runs one batch at a time, of the calls that came during the last. None waits for company.

    `run` takes and returns arrays whose first axis holds rows that don't depend on each other.
    """

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._waiting: list[_Call] = []
        self._is_running = False
        self._changed = threading.Condition()

    def __call__(self, run: Callable[..., Floats], *inputs: Floats) -> Floats:
        """Return `run(*inputs)`. Every caller's `run` must compute the same."""
        call = _Call(inputs, Future())
        with step("model"):
            with self._changed:
                self._waiting.append(call)
            while batch := self._next_batch(call):
                try:
                    # The batch is everyone's, so this caller's profile must not pause or stop it.
                    Context().run(_answer, run, batch)
                finally:
                    with self._changed:
                        self._is_running = False
                        self._changed.notify_all()
        return call.output.result()

    def _next_batch(self, own: _Call) -> list[_Call]:
        """Wait until a call is answered, or else its thread has to run the next batch."""
        with self._changed:
            self._changed.wait_for(lambda: own.output.done() or not self._is_running)
            if own.output.done():
                return []
            batch = [self._waiting.pop(0)]
            room = self._most_rows - batch[0].rows
            while self._waiting and (room := room - self._waiting[0].rows) >= 0:
                batch.append(self._waiting.pop(0))
            self._is_running = True
            return batch


def _answer(run: Callable[..., Floats], batch: list[_Call]) -> None:
    try:
        output = run(*map(np.concatenate, zip(*(call.inputs for call in batch), strict=True)))
    except BaseException as error:  # Each caller raises it.
        for call in batch:
            call.output.set_exception(error)
        return
    ends = np.cumsum([call.rows for call in batch])
    for call, rows in zip(batch, np.split(output, ends[:-1]), strict=True):
        call.output.set_result(rows)
