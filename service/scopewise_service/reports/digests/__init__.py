"""What a result says, in terms that every format can carry. The formats know no task."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from scopewise_schemas.base import Task
from scopewise_schemas.results import Result, Stretch
from scopewise_service.reports import codes
from scopewise_service.reports.digests import colonoscopy, colposcopy, mammography, surgery
from scopewise_service.reports.digests.base import Digest, Finding, ends, lasting, listed, when

__all__ = ["Digest", "Finding", "digest"]

_DIGESTS: dict[Task, Callable[[Any], Digest]] = {
    Task.COLPOSCOPY: colposcopy.digest,
    Task.COLONOSCOPY: colonoscopy.digest,
    Task.SURGERY: surgery.digest,
    Task.MAMMOGRAPHY: mammography.digest,
}
_LISTED_GAPS = 4


def digest(result: Result) -> Digest:
    if result.assessed:
        found = _DIGESTS[result.task](result)
    else:
        found = Digest(f"Not assessed. {result.reason}")
    gaps = [
        Finding(f"Not assessed {number}", {codes.NOT_ASSESSED: gap.reason, **when(gap)})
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
