"""Defines what a task supplies to the service, and the codes and wording that tasks share."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from typing import Any, Literal, NamedTuple, TypeVar
from uuid import UUID

from scopewise_media.annotated_video import Annotator
from scopewise_media.drawing import timestamp
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import (
    NO_FRAMES,
    Episode,
    Image,
    Lesion,
    Notice,
    Result,
    Segment,
    Stretch,
    Withdrawal,
)
from scopewise_schemas.reviews import AssessmentForm, Findings, Span

LOCAL_SCHEME = UUID("7f0d3c52-6b1e-4c0a-9a57-5c0be1f4d2a8")
"""This names the local scheme, and seeds every id in a report. It must never change."""


class Concept(NamedTuple):
    """Names a coded term that FHIR and DICOM reports share.

    Every standard code is one that DICOM PS3.16 lists. A model's probability is no diagnosis, and
    SNOMED's clock positions are a mammogram's, so findings have codes in a local scheme.
    """

    code: str
    meaning: str
    unit: Literal["1", "s"] = "1"
    """This is the UCUM unit, if the concept's value is a number."""
    scheme: Literal["local", "SCT"] = "local"


LATERALITY = Concept("272741003", "Laterality", scheme="SCT")
ANALYSES = {task: Concept(task.value, f"Machine analysis of {task}") for task in Task}
CONCLUSION = Concept("conclusion", "Model's conclusion")
NOT_ASSESSED = Concept("not-assessed", "Reason for not assessing")
START = Concept("start", "Start, from the start of the recording", "s")
END = Concept("end", "End, from the start of the recording", "s")
FIRST_FILE = Concept("first-file", "Number of the first still, from 1")
LAST_FILE = Concept("last-file", "Number of the last still, from 1")
VERDICT = Concept("review-verdict", "Reviewer's verdict")
REVIEWER = Concept("reviewer", "Reviewer")
CORRECTION = Concept("correction", "Reviewer's correction")
ASSESSMENT = Concept("assessment", "Clinician's own assessment, not the model's")
BOX = (
    Concept("box-left", "Left of the box, as a share of the picture's width"),
    Concept("box-top", "Top of the box, as a share of the picture's height"),
    Concept("box-right", "Right of the box, as a share of the picture's width"),
    Concept("box-bottom", "Bottom of the box, as a share of the picture's height"),
)
REDRAWN = "Synthetic: the model's drawing of it as benign."

Row = dict[str, str | float | bool | None]
LabelRow = tuple[int, dict[str, str]]
"""A file's position in the upload is paired with its labels, by column."""
Interval = Episode | Segment | Stretch | Withdrawal | Span
_Span = TypeVar("_Span", bound=Span)


class CodedFinding(NamedTuple):
    label: str
    values: dict[Concept, float | str]
    """The first is what was found. The others say where or when."""
    site: Concept | None = None
    side: Concept | None = None


class CaptionedImage(NamedTuple):
    image: Image
    caption: str


@dataclass(frozen=True)
class ResultSummary:
    """Holds what a result says, in terms that the screen and every report format can carry."""

    conclusion: str
    table: Sequence[Sequence[str]] = ()
    """It is for people, and short enough for a page. The first row is its head."""
    footnote: str = ""
    figures: Sequence[CaptionedImage] = ()
    appendix: Sequence[CaptionedImage] = ()
    """These are the pictures that were judged one by one. They are shown small, after the rest."""
    findings: Sequence[CodedFinding] = ()
    """These are for other systems, and complete."""
    rows: Iterable[Row] = ()
    """There is one for each hour, frame, second or side. They are made as they are read, once."""
    later_columns: Sequence[str] = ()
    """These keys of a row come after the columns of the first release, which keep their places."""
    last_columns: Sequence[str] = ()
    """These come after the review's columns too, which the second release has put at the end."""
    gaps: Sequence[str] = ()
    """These say what was not assessed, with a line for each reason."""
    warnings: Sequence[Notice] = ()
    not_assessed: Sequence[Stretch] = ()
    length_s: float = 0
    withheld: Sequence[Stretch] = ()


@dataclass(frozen=True)
class LabelSheet:
    """Describes how a reviewed exam becomes rows of the sheet in docs/datasets.md."""

    columns: Sequence[str]
    rows: Callable[[Any, Any, Options, bool], Iterable[LabelRow]]
    """It takes the findings, the result, the options, and whether the files are stills."""
    why_unfit: Callable[[Any, bool], str | None] = lambda findings, is_stills: None
    """It says why training has no use for an exam, if it has none."""


class CodedEntry(NamedTuple):
    """Holds one entry of a clinician's assessment, for people and for other systems."""

    concept: Concept
    value: int | str
    text: str


@dataclass(frozen=True)
class AssessmentTerms:
    """Words the record that a clinician may add to a review."""

    form: AssessmentForm
    entries: Callable[[Any], list[CodedEntry]]
    """It gives the entries that were made, in the order in which they are shown."""
    cells: Callable[[Any], Row]
    """It gives the same columns for every assessment, and for None."""


@dataclass(frozen=True)
class ServiceTask:
    """Holds all that the service needs to know of one task."""

    summarise: Callable[[Any], ResultSummary]
    """It is given only results that were assessed."""
    accept: Callable[[Any], Findings]
    """It gives the model's own findings, for a review that accepts the result."""
    sheet: LabelSheet | None
    """It is None if the task's reviewed exams can't be exported as a dataset."""
    check_correction: Callable[[Any, Any], None] = lambda findings, result: None
    """It refuses corrected findings that don't fit the result."""
    annotator: Callable[[Any], Annotator] | None = None
    """It says what a result's `mp4` report shows at each time. Without it, there is none."""
    describe: Callable[[Any, "TimeAxis"], str] = lambda findings, axis: findings.model_dump_json(
        exclude={"task"}
    )
    """It puts a review's findings into words."""
    label_row: Callable[[Any, Row], str | bool | None] = lambda findings, row: None
    """It gives what a review's findings say of one of the summary's rows."""
    unlisted_gaps: Callable[[Any], list[Stretch]] = lambda result: []
    """It finds the gaps of a result that an early release has stored without them."""
    assessment: AssessmentTerms | None = None
    """Without it, the task's reviews take no `assessment`."""


def check_within_recording(spans: Sequence[Span], result: Result, models_end_s: float) -> None:
    """Refuse spans past the end, which is the model's if later. Stills last a second each."""
    end_s = max(result.input.duration_s or result.input.frames_read, models_end_s)
    if spans and spans[-1].end_s > end_s:
        raise InputError(f"A finding lies past the end of the recording, at {end_s:g} s.")


def needs_video(findings: Findings, is_stills: bool) -> str | None:
    return "stills, where training needs a video" if is_stills else None


def time_cell(time_s: float) -> str:
    return f"{time_s:.6f}".rstrip("0").rstrip(".")


@dataclass(frozen=True)
class TimeAxis:
    """Words and codes the places in a recording: times in a video, and files among stills."""

    is_stills: bool

    @classmethod
    def of(cls, result: Result) -> "TimeAxis":
        return cls(result.input.is_stills)

    def coded(self, span: Interval) -> dict[Concept, float | str]:
        if self.is_stills:
            return {FIRST_FILE: round(span.start_s) + 1, LAST_FILE: round(span.end_s)}
        return {START: span.start_s, END: span.end_s}

    def at(self, time_s: float) -> str:
        return f"file {int(time_s) + 1}" if self.is_stills else timestamp(time_s, tenths=True)

    def ends(self, span: Interval) -> list[str]:
        return [
            self.at(span.start_s),
            self.at(math.ceil(span.end_s) - 1 if self.is_stills else span.end_s),
        ]

    def span(self, span: Interval) -> str:
        first, last = self.ends(span)
        if self.is_stills and first == last:
            return first
        return f"{first} to {last}" if self.is_stills else f"{first}–{last}"

    def lasting(self, spans: Iterable[Interval]) -> str:
        return counted(round(total_s(spans)), "picture") if self.is_stills else lasting(spans)


def gaps_between(
    spans: Iterable[tuple[float, float]], end_s: float, longest_s: float
) -> list[Stretch]:
    """Return the times up to `end_s` that no span covers, and that are too long to be bridged."""
    gaps, reached_s = [], 0.0
    for start_s, until_s in sorted([*spans, (end_s, end_s)]):
        if round(start_s - reached_s, 6) > longest_s:
            gaps.append(Stretch(start_s=reached_s, end_s=start_s, reason=NO_FRAMES))
        reached_s = max(reached_s, until_s)
    return gaps


def span_at(time_s: float, spans: Sequence[_Span]) -> _Span | None:
    """Find a time among spans that are in order."""
    begun = bisect_right(spans, time_s, key=lambda span: span.start_s)
    return spans[begun - 1] if begun and time_s < spans[begun - 1].end_s else None


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def total_s(spans: Iterable[Interval]) -> float:
    return sum(span.end_s - span.start_s for span in spans)


def lasting(spans: Iterable[Interval]) -> str:
    seconds = round(total_s(spans), 1)
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:g} s"


def share(probability: float) -> str:
    """Format a probability so that rounding doesn't make a model look certain.

    A tie goes up, as it does in the console, which formats each frame's probability itself.
    """
    text = str(Decimal(probability).quantize(Decimal("0.01"), ROUND_HALF_UP))
    return {"0.00": "<0.01", "1.00": ">0.99"}.get(text, text)


def percent(fraction: float) -> str:
    """Format a share so that rounding makes neither nothing nor the whole of it."""
    text = f"{fraction:.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(text, text) if 0 < fraction < 1 else text


def coded_box(lesion: Lesion) -> dict[Concept, float | str]:
    return dict(zip(BOX, lesion.box, strict=True))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(words: Iterable[str]) -> str:
    *others, last = list(words) or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def printable(typed: str) -> str:
    """Make one line of a user's text, without the control characters that some formats refuse."""
    return "".join(letter if letter.isprintable() else " " for letter in typed).strip()
