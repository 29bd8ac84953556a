"""Defines `scopewise search` and `scopewise erase`, and the options that name a patient."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from scopewise.cli.output import print_json
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Status
from scopewise_schemas.patients import Patient
from scopewise_schemas.search import MAX_PAGE

if TYPE_CHECKING:
    from scopewise.client.patients import Filters

_PANEL = "Patient and order"
PatientId = Annotated[str | None, Option(help="The patient's id.", rich_help_panel=_PANEL)]
PatientName = Annotated[str | None, Option(help="As in Family^Given.", rich_help_panel=_PANEL)]
BirthDate = Annotated[str | None, Option(help="As in 1980-04-23.", rich_help_panel=_PANEL)]
Accession = Annotated[str | None, Option(help="The order's number.", rich_help_panel=_PANEL)]
Operator = Annotated[str | None, Option(help="Who examined.", rich_help_panel=_PANEL)]
_Server = Annotated[str, Option(help="The server that has the exams.")]
_LOCAL = "http://127.0.0.1:8000"


def patient_from(*values: str | None) -> dict[str, Any]:
    """Check the five options, which come in the order of `Patient`. Return those with a value."""
    if not any(values):
        return {}
    from scopewise.client.patients import filled

    return filled(dict(zip(Patient.model_fields, values, strict=True)))


def search(
    text: Annotated[
        str | None, Argument(help="A patient's id, an accession number, or words of a name.")
    ] = None,
    patient_id: PatientId = None,
    patient_name: PatientName = None,
    birth_date: BirthDate = None,
    accession: Accession = None,
    operator: Operator = None,
    since: Annotated[str | None, Option(help="The first day, in UTC, as in 2025-01-31.")] = None,
    until: Annotated[str | None, Option(help="The last day, in UTC.")] = None,
    task: Task | None = None,
    status: Status | None = None,
    verdict: Annotated[str | None, Option(help="accepted, corrected, rejected or none.")] = None,
    limit: Annotated[int, Option(min=0, help="List at most this many. All are counted.")] = 50,
    server: _Server = _LOCAL,
) -> None:
    """Count a server's exams that match, and list the newest."""
    from scopewise.client import Client

    filters: Filters = {
        "text": text,
        "patient_id": patient_id,
        "patient_name": patient_name,
        "birth_date": birth_date,
        "accession": accession,
        "operator": operator,
        "since": since,
        "until": until,
        "task": task,
        "status": status,
        "verdict": verdict,
    }
    with Client(server) as client:
        found = client.search(page_size=min(limit, MAX_PAGE), **filters)
        print_json({"count": client.count(**filters), "exams": list(islice(found, limit))})


def erase(
    exam: Annotated[str | None, Argument(help="An exam's or a stream's id.")] = None,
    reruns: Annotated[bool, Option("--reruns", help="Also erase the exam's reruns.")] = False,
    patient_id: Annotated[str | None, Option(help="Erase all of this patient.")] = None,
    server: _Server = _LOCAL,
) -> None:
    """Erase an exam, or all of a patient, from a server. This can't be undone."""
    from scopewise.client import Client

    with Client(server) as client:
        if exam and patient_id is None:
            client.delete(exam, reruns=reruns)
            print_json({"erased": exam, "reruns": reruns})
        elif exam is None and patient_id is not None:
            print_json(client.erase_patient(patient_id))
        else:
            raise InputError("Give either an exam's id or --patient-id.")
