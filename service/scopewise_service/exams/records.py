"""What is stored about an exam."""

from datetime import datetime
from typing import Literal

from pydantic import field_serializer

from scopewise_schemas.base import Schema, Share, Task
from scopewise_schemas.options import Options
from scopewise_schemas.reviews import Review
from scopewise_service.exams.study import Study


class Outcome(Schema):
    """Written once. Whoever writes it first has given the exam its one result."""

    answer: str | None = None
    """The folder with the result and its pictures."""
    error: str | None = None


class UploadFacts(Schema):
    is_stills: bool
    states_duration: bool
    fingerprint: str
    """The same for the same files, in any order."""


class Record(Schema):
    """Written once. The exam exists from then until this is removed."""

    format: Literal[1]
    task: Task
    model: str
    options: Options
    created_at: datetime
    upload: str | None = None
    """The folder with the files. A stream has none."""
    facts: UploadFacts | None = None
    """Older records lack them."""
    study: Study | None = None
    """If the files were DICOM."""
    rerun_of: str | None = None
    outcome: Outcome | None = None
    """A stream's, which has ended before it is an exam."""
    idempotency_key: str | None = None
    """The SHA-256 of the client's key."""
    fingerprint: str | None = None
    """The SHA-256 of the request that came with that key."""

    @field_serializer("options")
    def _only_those_given(self, options: Options) -> dict[str, object]:
        return options.model_dump(mode="json", exclude_unset=True)


class ReviewRecord(Review):
    """Written once. A change of mind is another one."""

    format: Literal[1]
    by_phantom_model: bool


class PreviewIndex(Schema):
    format: Literal[1]
    times_s: list[float]
    offsets: list[int]
    """Picture n is the bytes from the nth of these to the next."""


class Attempt(Schema):
    """Rewritten all the time by the worker that has the exam."""

    number: int = 0
    running: bool = False
    progress: Share = 0
    alive_at: float = 0
    """By `time.time`."""
