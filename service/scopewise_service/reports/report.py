"""What every format is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from uuid import UUID, uuid5

from scopewise_schemas.results import Result
from scopewise_service.exams.study import Study
from scopewise_service.reports.codes import LOCAL_SCHEME
from scopewise_service.reports.digests import Digest, digest

DISCLAIMER = (
    "Preliminary and machine-made. No clinician has verified this report. "
    "It comes from research software, which is no medical device."
)


@dataclass(frozen=True)
class Report:
    exam_id: str
    created_at: datetime
    result: Result
    study: Study | None = None
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """The PNG files of the digest's figures, by their URL."""
    patient: str | None = None
    """The id of a FHIR Patient."""

    @cached_property
    def digest(self) -> Digest:
        return digest(self.result)

    @property
    def title(self) -> str:
        return f"{self.result.task.capitalize()} report"

    @property
    def model_id(self) -> UUID:
        return uuid5(LOCAL_SCHEME, self.result.model.sha256)

    def id_of(self, part: str) -> UUID:
        """The same on every request, so that a receiver can tell a report that it already has."""
        return uuid5(LOCAL_SCHEME, f"{self.exam_id}/{part}")
