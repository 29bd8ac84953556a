"""Reports are made in a process of their own.

Parsing hours of steps, or loading highdicom's tables, holds the interpreter for up to seconds, and
would hold up every live stream. That process has no log, so nothing can quote a patient there.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_process
from pydantic import TypeAdapter

from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Result
from scopewise_service.precedence import lower_priority
from scopewise_service.reports.digests import digest
from scopewise_service.reports.formats import render
from scopewise_service.reports.report import Report

_RESULT: TypeAdapter[Result] = TypeAdapter(Result)
_Value = TypeVar("_Value")


class Press:
    """Takes a result as the JSON in which it is stored, and makes one report at a time."""

    def __init__(self) -> None:
        self._turn = CapacityLimiter(1)

    async def pictures_shown(self, result: bytes) -> list[str]:
        return await self._run(partial(_pictures_shown, result))

    async def render(self, form: ReportFormat, result: bytes, **fields: Any) -> bytes:
        """`fields` are the rest of a `Report`."""
        return await self._run(partial(_render, form, result, fields))

    async def _run(self, work: Callable[[], _Value]) -> _Value:
        return await to_process.run_sync(_politely, work, cancellable=True, limiter=self._turn)


_lower_priority_once = cache(lower_priority)


def _politely(work: Callable[[], _Value]) -> _Value:
    _lower_priority_once()
    return work()


def _pictures_shown(result: bytes) -> list[str]:
    return [figure.image.url for figure in digest(_RESULT.validate_json(result)).figures]


def _render(form: ReportFormat, result: bytes, fields: dict[str, Any]) -> bytes:
    return render(Report(result=_RESULT.validate_json(result), **fields), form)
