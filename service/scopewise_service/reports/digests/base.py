"""The shape of a digest, and the wording that the tasks share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scopewise_media.charts import timestamp
from scopewise_schemas.results import Episode, Image, Segment, Stretch
from scopewise_service.reports import codes
from scopewise_service.reports.codes import Concept

REDRAWN = "Synthetic: the model's drawing of it as benign."

Row = dict[str, str | float | bool | None]
Span = Episode | Segment | Stretch


class Finding(NamedTuple):
    label: str
    values: dict[Concept, float | str]
    """The first is what was found. The others say where or when."""
    site: Concept | None = None
    side: Concept | None = None


class Figure(NamedTuple):
    image: Image
    caption: str


@dataclass(frozen=True)
class Digest:
    conclusion: str
    table: Sequence[Sequence[str]] = ()
    """For people, and short enough for a page. The first row is its head."""
    footnote: str = ""
    figures: Sequence[Figure] = ()
    findings: Sequence[Finding] = ()
    """For other systems, and complete."""
    rows: Iterable[Row] = ()
    """One for each hour, frame, second or side. They are made as they are read, once."""
    gaps: Sequence[str] = ()
    """What was not assessed, with a line for each reason."""


def when(span: Span) -> dict[Concept, float | str]:
    return {codes.START: span.start_s, codes.END: span.end_s}


def ends(span: Span) -> list[str]:
    return [timestamp(time_s, tenths=True) for time_s in (span.start_s, span.end_s)]


def total_s(spans: Iterable[Span]) -> float:
    return sum(span.end_s - span.start_s for span in spans)


def lasting(spans: Iterable[Span]) -> str:
    seconds = round(total_s(spans), 1)
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:g} s"


def share(probability: float) -> str:
    """Rounding must not make a model look certain."""
    text = f"{probability:.2f}"
    return {"0.00": "<0.01", "1.00": ">0.99"}.get(text, text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str]) -> str:
    *others, last = list(words) or ["none"]
    return f"{', '.join(others)} and {last}" if others else last
