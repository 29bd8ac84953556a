"""Runs work in anyio's worker processes. It imports little, so that they can always load it."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_process

_Value = TypeVar("_Value")


async def run_in_process(work: Callable[[], _Value], queue: CapacityLimiter) -> _Value:
    """Return the work's value. Cancelling it kills its process.

    The work travels as bytes. A worker unpickles straight from its pipe, so an import that failed
    there would leave the rest unread, and later jobs would hang or get each other's answers.
    """
    pickled = pickle.dumps(work, pickle.HIGHEST_PROTOCOL)
    value: _Value = await to_process.run_sync(_run, pickled, cancellable=True, limiter=queue)
    return value


def _run(pickled: bytes) -> Any:
    return pickle.loads(pickled)()
