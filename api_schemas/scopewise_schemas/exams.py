"""What the REST routes answer."""

from datetime import datetime
from enum import StrEnum

from pydantic import ConfigDict

from scopewise_schemas.base import Schema, Seconds, Share, Task
from scopewise_schemas.options import Options
from scopewise_schemas.results import Model, Result
from scopewise_schemas.reviews import Verdict


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (Status.DONE, Status.FAILED)


class Exam(Schema):
    id: str
    task: Task
    model: str
    """The name of the model that answers it."""
    options: Options = Options()
    rerun_of: str | None = None
    """The exam whose recording this one analyses again."""
    created_at: datetime
    status: Status
    progress: Share
    error: str | None = None
    """Why it failed."""
    verdict: Verdict | None = None
    """That of its latest review."""
    result: Result | None = None
    """Present once the exam is done, but never in a list."""


class ExamPage(Schema):
    exams: list[Exam]
    """The newest first."""
    next: str | None
    """The address of the following page, if there is one."""


class Rerun(Schema):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    """By default, the earlier exam's."""
    options: Options | None = None
    """They replace the earlier exam's as a whole. By default, those are used again."""


class Previews(Schema):
    times_s: list[Seconds]
    """The time of each picture. Empty if none were made, or they went with the upload."""


class Limits(Schema):
    max_upload_bytes: int
    max_files: int
    retention_s: Seconds
    """How long an upload and its previews are kept."""
    keep_reviewed: bool
    """An accepted or corrected exam keeps them until it is erased."""


class ModelList(Schema):
    models: list[Model]


class Problem(Schema):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause."""
