"""Defines a clinician's review, which is kept beside the model's answer and never changes it."""

from datetime import datetime
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from scopewise_schemas.base import Hour, Schema, Seconds, Side, Task
from scopewise_schemas.requests import MAX_KEYS, RequestSchema, check_length
from scopewise_schemas.tasks import require_every_task

MAX_FINDINGS = 20_000
"""This limits each list in a correction. An accepted answer of the model may be longer."""

_FAIL_FAST = Field(fail_fast=True)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=100)]
_SwedePoints = Annotated[int, Field(ge=0, le=2)]


class _Strict(RequestSchema):
    """Is the base of all that a reviewer sends."""


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    CORRECTED = "corrected"
    REJECTED = "rejected"
    """The exam can't be labelled, and stays out of datasets."""


class Span(_Strict):
    start_s: Seconds
    end_s: Seconds


class PhaseSpan(Span):
    phase: str


class SideLabel(_Strict):
    side: Side
    malignant: bool


_Span = TypeVar("_Span", bound=Span)


def _in_order(spans: list[_Span]) -> list[_Span]:
    ordered = sorted(spans, key=lambda span: span.start_s)
    if any(span.end_s <= span.start_s for span in ordered):
        raise ValueError("each must end after it starts")
    if any(earlier.end_s > later.start_s for earlier, later in pairwise(ordered)):
        raise ValueError("they must not overlap")
    return ordered


class ColposcopyFindings(_Strict):
    task: Literal[Task.COLPOSCOPY] = Task.COLPOSCOPY
    biopsy_hours: Annotated[
        list[Hour], _FAIL_FAST, AfterValidator(lambda hours: sorted(set(hours)))
    ]
    """The hours are those of the result's dial. An empty list means no biopsy."""


class ColonoscopyFindings(_Strict):
    task: Literal[Task.COLONOSCOPY] = Task.COLONOSCOPY
    episodes: Annotated[list[Span], _FAIL_FAST, AfterValidator(_in_order)]
    """These cover every time in which a polyp is in view."""


class SurgeryFindings(_Strict):
    task: Literal[Task.SURGERY] = Task.SURGERY
    segments: Annotated[list[PhaseSpan], Field(min_length=1), _FAIL_FAST, AfterValidator(_in_order)]
    """The time between segments has no label."""


class MammographyFindings(_Strict):
    task: Literal[Task.MAMMOGRAPHY] = Task.MAMMOGRAPHY
    sides: Annotated[list[SideLabel], _FAIL_FAST]


Findings = Annotated[
    ColposcopyFindings | ColonoscopyFindings | SurgeryFindings | MammographyFindings,
    Field(discriminator="task"),
]
require_every_task(Findings, "Findings")


class SwedeScore(_Strict):
    """Holds the five items of the Swede score. A score that lacks one has no meaningful total."""

    aceto_uptake: _SwedePoints
    margins: _SwedePoints
    vessels: _SwedePoints
    lesion_size: _SwedePoints
    iodine_staining: _SwedePoints
    total: Annotated[int, Field(ge=0, le=10, validate_default=True)] = 0
    """The server adds up the items. Their sum replaces a total that is sent."""

    @field_validator("total")
    @classmethod
    def _sum_of_items(cls, sent: int, info: ValidationInfo) -> int:
        return sum(info.data.values())


class ColposcopyAssessment(_Strict):
    """Holds what the colposcopist saw, in IFCPC 2011's terms. No part of it comes from a model."""

    adequacy: Literal["adequate", "inadequate"] | None = None
    inadequate_reason: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] = ""
    """It is given with the adequacy `inadequate`, and with no other."""
    junction_visibility: Literal["complete", "partial", "none"] | None = None
    """This says how much of the squamocolumnar junction is visible."""
    transformation_zone: Annotated[int, Field(ge=1, le=3)] | None = None
    """This is its type."""
    swede: SwedeScore | None = None
    impression: (
        Literal[
            "normal", "minor", "major", "non_specific", "suspicious_for_invasion", "miscellaneous"
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.adequacy == "inadequate") != bool(self.inadequate_reason):
            raise ValueError("give a reason for an inadequate examination, and for no other")
        if not any(dict(self).values()):
            raise ValueError("give at least one entry, or leave the assessment out")
        return self


class Choice(Schema):
    value: int | str
    label: str


class AssessmentField(Schema):
    name: str
    """This is its key in the assessment, or in the assessment's `swede`."""
    label: str
    choices: list[Choice]
    """A field without any takes text."""


class AssessmentForm(Schema):
    """Gives the words for an assessment's fields and choices, as the reports have them."""

    title: str
    fields: list[AssessmentField]
    swede: list[AssessmentField]


class AssessmentEntry(Schema):
    label: str
    text: str


class _Opinion(_Strict):
    verdict: Verdict
    reviewer: _Name = ""
    """A signed-in person's verified name replaces this. Any other is kept as typed."""
    patient: _Name = ""
    """Exams that share this code stay on one side of a dataset's split. An empty one keeps the code
    that the exam has already, or that it took from the exam that it runs again."""
    note: Annotated[str, Field(max_length=2000)] = ""
    assessment: ColposcopyAssessment | None = None
    """This is the clinician's own record of a colposcopy. It goes with any verdict, and with it an
    exam that was not assessed can be reviewed. A later review doesn't inherit it."""


class NewReview(_Opinion):
    findings: Findings | None = None
    """They are given with the verdict `corrected`, and with no other. A list in them holds up to
    20,000 entries."""

    @field_validator("findings", mode="before")
    @classmethod
    def _has_short_lists(cls, findings: Any) -> Any:
        if isinstance(check_length(findings, MAX_KEYS), dict):
            for name, value in findings.items():
                check_length(value, MAX_FINDINGS, name)
        return findings

    @model_validator(mode="after")
    def _findings_fit_verdict(self) -> Self:
        if (self.verdict is Verdict.CORRECTED) != (self.findings is not None):
            raise ValueError("give findings with the verdict corrected, and with no other")
        return self


class Review(_Opinion):
    model_config = ConfigDict(extra="ignore")

    findings: Findings | None
    """These are the reviewer's: the model's if it was accepted, and null if it was rejected, or if
    the model had none to accept."""
    created_at: datetime
    signed_in_as: str | None = None
    """The identity provider knows the reviewer by this subject, and has vouched for their name."""


class ReviewSummary(Review):
    statement: str
    """This gives the verdict, the reviewer and the time in a sentence."""
    description: str | None
    """This gives the findings in words."""
    assessment_title: str | None = None
    """This heads the entries, and says that they are the clinician's."""
    assessment_entries: list[AssessmentEntry] = []
    """These give the assessment in words, without the fields that were left out."""


class ReviewList(Schema):
    reviews: list[Review]
    """The newest comes first, and is the one that counts."""
    damaged: int = 0
    """This many more are stored, but can't be read."""


class DatasetSummary(Schema):
    task: Task
    exams: int
    """The dataset holds this many exams."""
    left_out: dict[str, int]
    """This counts the reviewed exams that it doesn't hold, by reason."""
