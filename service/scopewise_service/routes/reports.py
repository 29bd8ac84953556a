"""Serves an exam's summary and its reports."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import ExamSummary
from scopewise_schemas.reports import ReportFormat
from scopewise_service.auth import DOCUMENTED_KEY, Viewer
from scopewise_service.errors import binary, documented
from scopewise_service.exams.store import EXAMS_PATH
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService
from scopewise_service.routes.video_report import video_response

router = APIRouter(prefix=EXAMS_PATH, tags=["exams"], dependencies=[DOCUMENTED_KEY])

_FHIR_ID = r"^[A-Za-z0-9.-]{1,64}$"


@router.get(
    "/{exam_id}/summary",
    response_model=ExamSummary,
    responses=documented({404: "No such exam.", 409: "The exam has failed or has not ended."}),
)
async def read_summary(
    exam_id: str, request: Request, service: CurrentService, owner: Viewer
) -> Response:
    """Return the result and its reviews in the words and figures that every report has."""
    summary = await service.reports.summary(ref := Ref(exam_id, owner))
    service.audit.record("read", request, ref)
    return Response(summary, media_type="application/json")


@router.get(
    "/{exam_id}/report",
    response_class=Response,
    responses=binary(*(form.media_type for form in ReportFormat))
    | documented(
        {
            404: "No such exam.",
            409: "The exam has failed or has not ended, or for `mp4` its recording is not stored.",
            422: "An unknown format, or `mp4` for stills or for a task that has none.",
        }
    ),
)
async def read_report(
    exam_id: str,
    request: Request,
    service: CurrentService,
    owner: Viewer,
    form: Annotated[ReportFormat, Query(alias="format")] = ReportFormat.HTML,
    patient: Annotated[
        str | None, Query(pattern=_FHIR_ID, description="For `fhir`: the id of its Patient.")
    ] = None,
) -> Response:
    """Return the answer and its latest review as a page, PDF, CSV, FHIR, a DICOM SR or a video."""
    if patient and form is not ReportFormat.FHIR:
        raise InputError("Only the format `fhir` takes a `patient`.")
    ref, is_page = Ref(exam_id, owner), form is ReportFormat.HTML
    record = await run_in_threadpool(service.store.record, ref)
    name = f"{record.task}-{ref.id}{form.suffix}"
    headers = {
        "Content-Disposition": f'{"inline" if is_page else "attachment"}; filename="{name}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    if form is ReportFormat.MP4:
        _, result = await run_in_threadpool(service.reports.answered, ref)
        response = await video_response(ref, record, result, request, service, headers)
    else:
        content = await service.reports.render(ref, form, fhir_patient=patient)
        response = Response(content, media_type=form.media_type, headers=headers)
    service.audit.record("read_report", request, ref)
    return response
