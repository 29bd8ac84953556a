"""Holds each task's summary and review labels. The module named after a task defines its `TASK`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from scopewise_schemas.results import Result, Stretch
from scopewise_schemas.tasks import task_table
from scopewise_service.tasks.base import (
    NOT_ASSESSED,
    CodedFinding,
    ResultSummary,
    ServiceTask,
    ends,
    lasting,
    listed,
    when,
)

TASKS = task_table(__name__, ServiceTask)
_LISTED_GAPS = 4


def summarise(result: Result) -> ResultSummary:
    """Return what the screen and every report show of a result. They know no task."""
    if result.assessed:
        found = TASKS[result.task].summarise(result)
    else:
        found = ResultSummary(f"Not assessed. {result.reason}")
    gaps = [
        CodedFinding(f"Not assessed {number}", {NOT_ASSESSED: gap.reason, **when(gap)})
        for number, gap in enumerate(result.not_assessed, 1)
    ]
    return replace(found, findings=[*found.findings, *gaps], gaps=list(_describe_gaps(result)))


def _describe_gaps(result: Result) -> Iterator[str]:
    by_reason: defaultdict[str, list[Stretch]] = defaultdict(list)
    for gap in result.not_assessed:
        by_reason[gap.reason.replace("_", " ").capitalize()].append(gap)
    for reason, gaps in by_reason.items():
        if result.input.duration_s:
            reason, places = f"{reason}, {lasting(gaps)}", ["–".join(ends(gap)) for gap in gaps]
        else:  # Stills are timed by their position.
            positions = (range(round(gap.start_s), round(gap.end_s)) for gap in gaps)
            places = [f"file {position + 1}" for run in positions for position in run]
        if more := places[_LISTED_GAPS:]:
            places[_LISTED_GAPS:] = [f"{len(more):,} more"]
        yield f"{reason}: {listed(places)}."
