"""Defines a search of the exams. It travels in a body, since a URL would reach a proxy's log."""

from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, Strict

from scopewise_schemas.base import Task
from scopewise_schemas.exams import Status
from scopewise_schemas.patients import SearchText, parse_birth_date
from scopewise_schemas.requests import RequestSchema
from scopewise_schemas.reviews import Verdict

MAX_PAGE = 1000
_DAY_LENGTH = len("1980-04-23")


def _day_or_moment(value: Any) -> Any:
    """Tell the two apart by their form, since pydantic takes any zone's midnight for a day."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        when = (date if len(value) <= _DAY_LENGTH else datetime).fromisoformat(value)
        if not isinstance(when, datetime) or when.tzinfo:
            return when
    raise ValueError("give a day, as 2030-01-31, or a moment with its offset, as 2030-01-31T09:30Z")


def _birth_date(value: Any) -> date | None:
    """Refuse a blank one, which would match every patient."""
    if (day := parse_birth_date(value)) is None and value is not None:
        raise ValueError("it is blank")
    return day


_When = Annotated[
    Annotated[AwareDatetime, Strict()] | Annotated[date, Strict()], BeforeValidator(_day_or_moment)
]


class ExamSearch(RequestSchema):
    """Lists the filters. An exam must match all that are given, and a patient's fields exactly."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    patient_id: SearchText | None = Field(default=None, repr=False)
    patient_name: SearchText | None = Field(default=None, repr=False)
    birth_date: Annotated[date | None, BeforeValidator(_birth_date)] = Field(
        default=None, repr=False
    )
    accession: SearchText | None = Field(default=None, repr=False)
    operator: SearchText | None = Field(default=None, repr=False)
    text: SearchText | None = Field(default=None, repr=False)
    """This is a patient id, an accession number, or whole words of a name in any order. The words'
    case and accents don't matter."""
    since: _When | None = None
    """The exam came on this day or later, in UTC, or at this moment or later."""
    until: _When | None = None
    """The exam came on this day or earlier, in UTC, or before this moment."""
    task: Task | None = None
    status: Status | None = None
    verdict: Verdict | Literal["none"] | None = None
    """`none` finds the exams without a review."""
    group_reruns: bool = False
    """List each match's first exam with all its reruns after it, and count them as one."""
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 50
    before: Annotated[str | None, Field(max_length=32)] = None
    """Only exams older than this id are listed. They are all still counted."""
