"""Checks a patient's fields and a search's filters before they are sent."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, TypedDict

from pydantic import BaseModel, ValidationError

from scopewise_schemas.errors import InputError, explain
from scopewise_schemas.patients import TypedPatient


class PatientFields(TypedDict, total=False):
    patient_id: str | None
    patient_name: str | None
    birth_date: date | str | None
    accession: str | None
    operator: str | None


class Filters(PatientFields, total=False):
    """`scopewise_schemas.search.ExamSearch` explains them."""

    text: str | None
    since: datetime | date | str | None
    until: datetime | date | str | None
    task: str | None
    status: str | None
    verdict: str | None
    group_reruns: bool


def to_body(kind: type[BaseModel], fields: Mapping[str, object]) -> dict[str, Any]:
    """Return the given fields as JSON values, or raise `InputError` without quoting them."""
    try:
        return kind.model_validate(fields).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise InputError(f"A field is not valid: {explain(error)}") from None


def filled(patient: Mapping[str, object]) -> dict[str, str]:
    """Return the patient's fields that have a value."""
    return {name: value for name, value in to_body(TypedPatient, patient).items() if value}
