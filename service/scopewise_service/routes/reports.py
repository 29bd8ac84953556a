"""An exam's report."""

from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.errors import InputError
from scopewise_schemas.reports import ReportFormat
from scopewise_service.access import DOCUMENTED_KEY, Owner
from scopewise_service.errors import ConflictError
from scopewise_service.exams.records import Record
from scopewise_service.exams.store import EXAMS_PATH, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.problems import documented
from scopewise_service.state import CurrentService

router = APIRouter(prefix=EXAMS_PATH, tags=["exams"], dependencies=[DOCUMENTED_KEY])

_FHIR_ID = r"^[A-Za-z0-9.-]{1,64}$"


@router.get(
    "/{exam_id}/report",
    response_class=Response,
    responses={
        200: {"content": {form.media_type: {} for form in ReportFormat}},
        **documented({404: "No such exam.", 409: "The exam has failed, or has not ended."}),
    },
)
async def read_report(
    exam_id: str,
    request: Request,
    service: CurrentService,
    owner: Owner,
    form: Annotated[ReportFormat, Query(alias="format")] = ReportFormat.HTML,
    patient: Annotated[
        str | None, Query(pattern=_FHIR_ID, description="For `fhir`: the id of its Patient.")
    ] = None,
) -> Response:
    """The model's answer as a printable page, CSV, a FHIR R4 bundle or a DICOM SR."""
    if patient and form is not ReportFormat.FHIR:
        raise InputError("Only the format `fhir` takes a `patient`.")
    ref, is_page = Ref(exam_id, owner), form is ReportFormat.HTML
    record, result = await run_in_threadpool(_answered, ref, service.store)
    pictures = {
        url: await run_in_threadpool(service.store.picture, ref, PurePosixPath(url).name)
        for url in (await service.press.pictures_shown(result) if is_page else ())
    }
    content = await service.press.render(
        form,
        result,
        exam_id=ref.id,
        created_at=record.created_at,
        study=record.study,
        pictures=pictures,
        patient=patient,
    )
    service.audit.note("read_report", request, ref)
    name = f"{record.task}-{ref.id}{form.suffix}"
    headers = {
        "Content-Disposition": f'{"inline" if is_page else "attachment"}; filename="{name}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, media_type=form.media_type, headers=headers)


def _answered(ref: Ref, store: ExamStore) -> tuple[Record, bytes]:
    record = store.record(ref)
    if not (outcome := store.outcome(ref, record)):
        raise ConflictError("The exam has not ended. Ask for its report once it is done.")
    if not outcome.answer:
        raise ConflictError(f"The exam has failed, so it has no report. {outcome.error}")
    return record, store.result(ref, outcome)
