"""Defines whom an exam is of, and which order it answers."""

import re
import unicodedata
from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints

from scopewise_schemas.base import Schema
from scopewise_schemas.requests import RequestSchema

_DATE = re.compile(r"(\d{4})(?:(\d\d)(\d\d)|[-./](\d\d?)[-./](\d\d?))", re.ASCII)


def _none_if_blank(value: Any) -> Any:
    return (value.strip() or None) if isinstance(value, str) else value


def _fits_dicom(text: str) -> str:
    categories = set(map(unicodedata.category, text))
    if "\\" in text or "Cc" in categories:
        raise ValueError("DICOM can't hold a backslash, a tab or a line break here")
    if "Cs" in categories:
        raise ValueError("it has half of a character, a lone surrogate")
    return text


def parse_birth_date(value: Any) -> date | None:
    """Read a date that begins with its year. In any other, day and month could be swapped."""
    if (value := _none_if_blank(value)) is None or isinstance(value, date):
        return value
    if not (isinstance(value, str) and (parts := _DATE.fullmatch(value))):
        raise ValueError("give the year first, as in 1980-04-23")
    try:
        return date(*map(int, filter(None, parts.groups())))
    except ValueError:
        raise ValueError("there is no such day") from None


_Text = Annotated[str, AfterValidator(_fits_dicom)]
Identifier = Annotated[_Text, StringConstraints(min_length=1, max_length=64)]
PersonName = Annotated[_Text, StringConstraints(min_length=1, max_length=200)]
_BLANK = BeforeValidator(_none_if_blank)


class Patient(Schema):
    """Holds an exam's patient and order, as they were typed or as its DICOM files state them."""

    # A traceback or a log line must not be able to quote them.
    patient_id: str | None = Field(default=None, repr=False)
    patient_name: str | None = Field(default=None, repr=False)
    """DICOM parts a name with carets, as in `Family^Given`. It is kept as it was given."""
    birth_date: date | None = Field(default=None, repr=False)
    accession: str | None = Field(default=None, repr=False)
    """This is the order's accession number."""
    operator: str | None = Field(default=None, repr=False)
    """This names who did the examination."""

    @property
    def patient_fields(self) -> dict[str, Any]:
        """Return those of the five fields that have a value."""
        return {name: value for name in Patient.model_fields if (value := getattr(self, name))}


class TypedPatient(Patient, RequestSchema):
    """Holds what a caller gives. A blank field has no value."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    patient_id: Annotated[Identifier | None, _BLANK] = Field(default=None, repr=False)
    patient_name: Annotated[PersonName | None, _BLANK] = Field(default=None, repr=False)
    birth_date: Annotated[date | None, BeforeValidator(parse_birth_date)] = Field(
        default=None, repr=False
    )
    """The year comes first, as in 1980-04-23 or 19800423."""
    accession: Annotated[Identifier | None, _BLANK] = Field(default=None, repr=False)
    operator: Annotated[PersonName | None, _BLANK] = Field(default=None, repr=False)


SearchText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1024)]
"""A DICOM file may hold what could not be typed, and must still be found."""


class PatientErasure(RequestSchema):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    patient_id: SearchText = Field(repr=False)


class Erased(Schema):
    exams: int
    """This many exams, reruns and streams were erased."""
    files: int
    """This many received files that were not yet an exam were erased."""
