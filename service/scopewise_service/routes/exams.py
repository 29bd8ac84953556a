"""Uploads, reads, lists, reruns and erases exams, and serves their pictures and reports."""

import asyncio
import time
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Exam, ExamPage, ExamSummary, Previews, Rerun, Status
from scopewise_schemas.reports import ReportFormat
from scopewise_schemas.results import Notice
from scopewise_service.auth import DOCUMENTED_KEY, Owner
from scopewise_service.errors import (
    ConflictError,
    NotFoundError,
    Responses,
    binary,
    component,
    documented,
)
from scopewise_service.exams.records import ExamOutcome, ExamRecord
from scopewise_service.exams.store import EXAMS_PATH, NO_EXAM, ExamStore
from scopewise_service.exams.uploads import UploadForm
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService, Service
from scopewise_service.proxy import link_to, with_links
from scopewise_service.routes.video_report import video_response

router = APIRouter(prefix=EXAMS_PATH, tags=["exams"], dependencies=[DOCUMENTED_KEY])

_NOT_FOUND = documented({404: "No such exam."})
_REFUSALS = documented(
    {
        413: "The recording is past a limit.",
        415: "The body is not multipart/form-data.",
        422: "An unknown task or model, bad options, or a file that is no recording.",
        429: "The queue is full. `Retry-After` says when to try again.",
        507: "The disk is full.",
    }
)
_FORM = {"required": True, "content": {"multipart/form-data": {"schema": component(UploadForm)}}}
"""The route reads its body itself, so FastAPI can't derive the form from its signature."""
_MAX_WARNINGS, _MAX_NAME_LENGTH = 10, 40
_QUEUED = "The exam is queued or running. `Location` is where to read it."
_ENDED: Responses = {200: {"model": Exam, "description": "It ended within `wait`."}}
_Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for the result.")
]
_Once = Annotated[
    str | None, Header(max_length=255, description="Makes the request safe to repeat.")
]
_FHIR_ID = r"^[A-Za-z0-9.-]{1,64}$"


@router.post(
    "",
    status_code=202,
    response_model=Exam,
    response_description=_QUEUED,
    responses=_ENDED | _REFUSALS,
    openapi_extra={"requestBody": _FORM},
)
async def create_exam(
    request: Request,
    service: CurrentService,
    owner: Owner,
    wait: _Wait = 0,
    idempotency_key: _Once = None,
) -> Response:
    """Upload a recording and queue its analysis. The files' names are not kept."""
    service.refuse_if_stopping()
    ref = await service.intake.admit(request, owner, idempotency_key)
    return await _start(ref, wait, request, service)


@router.post(
    "/{exam_id}/reruns",
    status_code=202,
    response_model=Exam,
    response_description=_QUEUED,
    responses=_ENDED | _NOT_FOUND | documented({409: "The recording is not stored."}),
)
async def rerun_exam(
    exam_id: str,
    rerun: Rerun,
    request: Request,
    service: CurrentService,
    owner: Owner,
    wait: _Wait = 0,
    idempotency_key: _Once = None,
) -> Response:
    """Analyse an exam's recording again, as a new exam. The earlier one stays as it is."""
    service.refuse_if_stopping()
    ref = await service.intake.admit_rerun(Ref(exam_id, owner), rerun, idempotency_key)
    return await _start(ref, wait, request, service)


@router.get("", responses=documented({}))
def list_exams(
    request: Request,
    service: CurrentService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[str | None, Query(description="Only exams older than this id.")] = None,
) -> ExamPage:
    """List the exams, the newest first and without their results."""
    found = list(islice(service.store.records(owner, before), limit + 1))
    exams = [_exam(ref, record, service.store)[0] for ref, record in found[:limit]]
    following = f"{router.prefix}?limit={limit}&before={exams[-1].id}" if found[limit:] else None
    service.audit.record("list", request, Ref("", owner))
    warnings = _name_unknown_parameters(request, "limit", "before")
    return ExamPage(exams=exams, next=following and link_to(following, request), warnings=warnings)


def _name_unknown_parameters(request: Request, *known: str) -> list[Notice]:
    """Warn that a mistyped filter has filtered nothing. Its value is never echoed."""
    unknown = [name[:_MAX_NAME_LENGTH] for name in request.query_params if name not in known]
    advice = f"was ignored. The parameters are {', '.join(known)}."
    return [
        Notice(code="unknown_parameter", message=f"The unknown parameter {name!r} {advice}")
        for name in unknown[:_MAX_WARNINGS]
    ]


@router.get("/{exam_id}", response_model=Exam, responses=_NOT_FOUND)
def read_exam(exam_id: str, request: Request, service: CurrentService, owner: Owner) -> Response:
    """Return an exam's status and progress, and its result once it is done."""
    return _read(Ref(exam_id, owner), request, service)[1]


@router.delete("/{exam_id}", status_code=204, responses=_NOT_FOUND)
def delete_exam(exam_id: str, request: Request, service: CurrentService, owner: Owner) -> None:
    """Cancel the exam or stream if it has not ended, and erase all that is stored of it."""
    ref = Ref(exam_id, owner)
    if not (service.streams.exists(ref) or service.store.exists(ref)):
        raise NotFoundError(NO_EXAM)
    # The entry comes first, since an erasure that breaks off is finished later.
    service.audit.record("erase", request, ref)
    service.sweeper.erase(ref)


@router.get(
    "/{exam_id}/images/{name}",
    response_class=Response,
    responses=binary("image/png") | documented({404: "No such picture."}),
)
def read_image(
    exam_id: str, name: str, request: Request, service: CurrentService, owner: Owner
) -> Response:
    """Return one of the pictures that the result lists under `images`."""
    png = service.store.picture(Ref(exam_id, owner), name)
    service.audit.record("read_image", request, Ref(exam_id, owner))
    return Response(png, media_type="image/png")


@router.get("/{exam_id}/previews", responses=_NOT_FOUND)
def list_previews(exam_id: str, service: CurrentService, owner: Owner) -> Previews:
    """List the times of the previews of the frames that the model saw, once the exam is done."""
    return service.store.list_previews(Ref(exam_id, owner))


@router.get(
    "/{exam_id}/previews/{number}",
    response_class=Response,
    responses=binary("image/jpeg") | documented({404: "No such preview."}),
)
def read_preview(
    exam_id: str, number: int, request: Request, service: CurrentService, owner: Owner
) -> Response:
    """Return one upright, cropped frame. They are numbered from 0."""
    jpeg = service.store.preview(Ref(exam_id, owner), number)
    service.audit.record("read_image", request, Ref(exam_id, owner))
    return Response(jpeg, media_type="image/jpeg")


async def _start(ref: Ref, wait_s: float, request: Request, service: Service) -> Response:
    service.audit.record("create", request, ref)
    await service.queue.offer([ref])
    await _await_end(ref, wait_s, request, service)
    exam, response = await run_in_threadpool(_read, ref, request, service)
    response.status_code = 200 if exam.status.ended and wait_s else 202
    response.headers["Location"] = link_to(f"{router.prefix}/{ref.id}", request)
    return response


async def _await_end(ref: Ref, wait_s: float, request: Request, service: Service) -> None:
    """Poll until the exam ends, less often the longer it has waited."""
    store, started_at = service.store, time.monotonic()
    while (waited_s := time.monotonic() - started_at) < wait_s:
        if service.drained or await request.is_disconnected():
            return
        if await run_in_threadpool(lambda: store.outcome(ref, store.record(ref))):
            return
        await asyncio.sleep(min(0.02 + waited_s / 20, 1, wait_s - waited_s))


def _read(ref: Ref, request: Request, service: Service) -> tuple[Exam, Response]:
    exam, outcome = _exam(ref, service.store.record(ref), service.store)
    result = service.store.result(ref, outcome) if outcome and outcome.answer else b"null"
    result = with_links(result, request)
    if outcome:
        service.audit.record("read", request, ref)
    rest = exam.model_dump_json(exclude={"result"}).encode().removesuffix(b"}")
    return exam, Response(b'%b,"result":%b}' % (rest, result), media_type="application/json")


def _exam(ref: Ref, record: ExamRecord, store: ExamStore) -> tuple[Exam, ExamOutcome | None]:
    exam = partial(
        Exam,
        id=ref.id,
        task=record.task,
        model=record.model,
        options=record.options,
        rerun_of=record.rerun_of,
        created_at=record.created_at,
    )
    if not (outcome := store.outcome(ref, record)):
        attempt = store.attempt(ref)
        status = Status.RUNNING if attempt.running else Status.QUEUED
        return exam(status=status, progress=attempt.progress), None
    if outcome.answer:
        review = store.latest_review(ref)
        verdict = review.verdict if review else None
        assessed = store.is_assessed(ref, outcome)
        return exam(status=Status.DONE, progress=1, verdict=verdict, assessed=assessed), outcome
    return exam(status=Status.FAILED, progress=0, error=outcome.error), outcome


@router.get(
    "/{exam_id}/summary",
    responses=_NOT_FOUND | documented({409: "The exam has failed or has not ended."}),
)
async def read_summary(
    exam_id: str, request: Request, service: CurrentService, owner: Owner
) -> ExamSummary:
    """Return the result and its reviews in the words and figures that every report has."""
    ref, store = Ref(exam_id, owner), service.store
    record, result = await run_in_threadpool(_answered, ref, store)
    reviews = await run_in_threadpool(lambda: list(store.reviews(ref)))
    patient = await run_in_threadpool(store.patient_code, ref, record)
    service.audit.record("read", request, ref)
    return await service.reports.summarise(result, reviews, patient)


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
    owner: Owner,
    form: Annotated[ReportFormat, Query(alias="format")] = ReportFormat.HTML,
    patient: Annotated[
        str | None, Query(pattern=_FHIR_ID, description="For `fhir`: the id of its Patient.")
    ] = None,
) -> Response:
    """Return the answer and its latest review as a page, PDF, CSV, FHIR, a DICOM SR or a video."""
    if patient and form is not ReportFormat.FHIR:
        raise InputError("Only the format `fhir` takes a `patient`.")
    ref, is_page = Ref(exam_id, owner), form is ReportFormat.HTML
    has_pictures = is_page or form is ReportFormat.PDF
    record, result = await run_in_threadpool(_answered, ref, service.store)
    name = f"{record.task}-{ref.id}{form.suffix}"
    headers = {
        "Content-Disposition": f'{"inline" if is_page else "attachment"}; filename="{name}"',
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    if form is ReportFormat.MP4:
        video = await video_response(ref, record, result, request, service, headers)
        service.audit.record("read_report", request, ref)
        return video
    pictures = {
        url: await run_in_threadpool(service.store.picture, ref, PurePosixPath(url).name)
        for url in (await service.reports.pictures_shown(result) if has_pictures else ())
    }
    content = await service.reports.render(
        form,
        result,
        exam_id=ref.id,
        created_at=record.created_at,
        study=record.study,
        pictures=pictures,
        patient=patient,
        reviews=await run_in_threadpool(lambda: list(service.store.reviews(ref))),
    )
    service.audit.record("read_report", request, ref)
    return Response(content, media_type=form.media_type, headers=headers)


def _answered(ref: Ref, store: ExamStore) -> tuple[ExamRecord, bytes]:
    record = store.record(ref)
    if not (outcome := store.outcome(ref, record)):
        raise ConflictError("The exam has not ended. Ask for its report once it is done.")
    if not outcome.answer:
        raise ConflictError(f"The exam has failed, so it has no report. {outcome.error}")
    return record, store.result(ref, outcome)
