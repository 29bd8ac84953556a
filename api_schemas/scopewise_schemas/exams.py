"""Defines what the REST routes answer."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from scopewise_schemas.base import Schema, Seconds, Share, Task
from scopewise_schemas.deliveries import Delivery
from scopewise_schemas.options import Options
from scopewise_schemas.patients import Patient
from scopewise_schemas.requests import RequestSchema
from scopewise_schemas.results import Model, Notice, Result, Stretch
from scopewise_schemas.reviews import ReviewSummary, Verdict


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (Status.DONE, Status.FAILED)


class Exam(Patient):
    id: str
    task: Task
    model: str
    """This names the model that answers it."""
    options: Options = Options()
    rerun_of: str | None = None
    """This names the exam whose recording this one analyses again."""
    first_exam: str | None = None
    """For a rerun, this names the exam that the recording came with, which may be erased."""
    created_at: datetime
    status: Status
    progress: Share
    error: str | None = None
    """This says why it failed."""
    verdict: Verdict | None = None
    """This is the verdict of its latest review."""
    assessed: bool | None = None
    """This repeats the result's field once the exam is done, in a list too."""
    damaged: list[str] = []
    """These parts of it are stored, but can't be read: `outcome`, `result`, `review`, `patient`."""
    deliveries: list[Delivery] = []
    """These go to the hospital's other systems. A list leaves them out."""
    result: Result | None = None
    """It is present once the exam is done, but never in a list."""


class ExamSummary(Schema):
    """Gives the words and figures that the console and every report show of an exam."""

    conclusion: str
    table: list[list[str]]
    """The first row is its head."""
    footnote: str
    warnings: list[Notice]
    """These are the result's, in plain words."""
    gaps: list[str]
    """These say what was not assessed, with a line for each reason."""
    not_assessed: list[Stretch]
    """These are the result's, with the gaps that an early release left out."""
    withheld: list[Stretch] = []
    """These times have no pictures. They are the result's, or worked out if it lacks them."""
    length_s: Seconds
    reviews: list[ReviewSummary]
    """The newest comes first, and is the one that counts."""
    patient: str
    """A review keeps this patient code unless it gives another."""


class ExamPage(Schema):
    exams: list[Exam]
    """The newest comes first."""
    next: str | None
    """This is the address of the following page, if there is one."""
    warnings: list[Notice] = []
    """These name the query parameters that were ignored, and the exams that are damaged."""
    count: int | None = None
    """A search has this many matches, on all its pages."""
    damaged: list[str] = []
    """These exams belong on this page, but their records can't be read. They can be erased."""


class Rerun(RequestSchema):
    model: str | None = None
    """The default is the earlier exam's model."""
    options: Options | None = None
    """They replace the earlier exam's as a whole. By default, those are used again."""


class Previews(Schema):
    times_s: list[Seconds]
    """Each picture has its time here. It is empty if none were made, or they are erased."""
    crops: list[Annotated[tuple[Share, ...], Field(min_length=4, max_length=4)]] = []
    """These are each picture's left, top, right and bottom in the whole upright picture, over which
    a lesion's places run. Exams of early releases have none."""


class Limits(Schema):
    max_upload_bytes: int
    max_files: int
    retention_s: Seconds
    """An upload and its previews are kept this long."""
    keep_reviewed: bool
    """An accepted or corrected exam keeps them until it is erased."""
    result_retention_s: Seconds | None = None
    """A whole exam is erased after this long. By default it stays."""


class ModelList(Schema):
    models: list[Model]


class Problem(Schema):
    """Describes an error, as RFC 9457 lays down."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """This names the cause."""
    code: str = ""
    """A program can tell causes apart by this."""
    message: str = ""
    """This gives the cause in plain words, for someone who has not written the request."""
