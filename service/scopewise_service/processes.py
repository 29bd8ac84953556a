"""Runs work at low priority in anyio's worker processes, which must always be able to load this."""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_process

from scopewise_service.priority import lower_priority

_Value = TypeVar("_Value")


async def run_in_process(work: Callable[[], _Value], queue: CapacityLimiter) -> _Value:
    """Return the work's value. Cancelling it kills its process.

    The work travels as bytes. A worker unpickles straight from its pipe, so an import that failed
    there would leave the rest unread, and later jobs would hang or get each other's answers.
    """
    pickled = pickle.dumps(work, pickle.HIGHEST_PROTOCOL)
    value: _Value = await to_process.run_sync(_run, pickled, cancellable=True, limiter=queue)
    return value


_lower_priority_once = cache(lower_priority)


def _run(pickled: bytes) -> Any:
    _lower_priority_once()  # This comes first, since the work's imports take seconds.
    return pickle.loads(pickled)()
