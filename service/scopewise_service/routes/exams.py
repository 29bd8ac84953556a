"""Upload, read, list, run again and erase exams."""

import asyncio
import time
from functools import partial
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.base import Task
from scopewise_schemas.exams import Exam, ExamPage, Previews, Rerun, Status
from scopewise_schemas.options import Options
from scopewise_service.access import DOCUMENTED_KEY, Owner
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.records import Outcome, Record
from scopewise_service.exams.store import EXAMS_PATH, NO_EXAM, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.problems import documented
from scopewise_service.state import CurrentService, Service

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
# The route reads its body itself, so FastAPI can't derive the form from its signature.
_FORM = {
    "type": "object",
    "required": ["task", "file"],
    "properties": {
        "task": {"type": "string", "enum": list(Task)},
        "model": {
            "type": "string",
            "default": "",
            "description": "A name from `/v1/models`. The default is the task's starter.",
        },
        "options": {
            "type": "string",
            "default": "{}",
            "description": f"A JSON object with any of: {', '.join(Options.model_fields)}.",
        },
        "file": {
            "type": "array",
            "items": {"type": "string", "format": "binary"},
            "description": "One video, or several stills.",
        },
    },
}
_QUEUED = "The exam is queued or running. `Location` is where to read it."
_ENDED: dict[int | str, dict[str, Any]] = {
    200: {"model": Exam, "description": "It ended within `wait`."}
}
_Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for the result.")
]
_Once = Annotated[
    str | None, Header(max_length=255, description="Makes the request safe to repeat.")
]


@router.post(
    "",
    status_code=202,
    response_model=Exam,
    response_description=_QUEUED,
    responses=_ENDED | _REFUSALS,
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
    },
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
    ref = await service.intake.admit_again(Ref(exam_id, owner), rerun, idempotency_key)
    return await _start(ref, wait, request, service)


@router.get("", responses=documented({}))
def list_exams(
    request: Request,
    service: CurrentService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[str | None, Query(description="Only exams older than this id.")] = None,
) -> ExamPage:
    """The newest first, without their results."""
    found = list(islice(service.store.records(owner, before), limit + 1))
    exams = [_exam(ref, record, service.store)[0] for ref, record in found[:limit]]
    following = f"{router.prefix}?limit={limit}&before={exams[-1].id}" if found[limit:] else None
    service.audit.note("list", request, Ref("", owner))
    return ExamPage(exams=exams, next=following)


@router.get("/{exam_id}", response_model=Exam, responses=_NOT_FOUND)
def read_exam(exam_id: str, request: Request, service: CurrentService, owner: Owner) -> Response:
    """Its status and progress, and its result once it is done."""
    return _read(Ref(exam_id, owner), request, service)[1]


@router.delete("/{exam_id}", status_code=204, responses=_NOT_FOUND)
def delete_exam(exam_id: str, request: Request, service: CurrentService, owner: Owner) -> None:
    """Cancel the exam or stream if it has not ended, and erase all that is stored of it."""
    ref = Ref(exam_id, owner)
    if not (service.streams.exists(ref) or service.store.exists(ref)):
        raise NotFoundError(NO_EXAM)
    # First, since an erasure that breaks off is finished later.
    service.audit.note("erase", request, ref)
    service.eraser.erase(ref)


@router.get(
    "/{exam_id}/images/{name}",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}, **documented({404: "No such picture."})},
)
def read_image(
    exam_id: str, name: str, request: Request, service: CurrentService, owner: Owner
) -> Response:
    """One of the pictures that the result lists under `images`."""
    png = service.store.picture(Ref(exam_id, owner), name)
    service.audit.note("read_image", request, Ref(exam_id, owner))
    return Response(png, media_type="image/png")


@router.get("/{exam_id}/previews", responses=_NOT_FOUND)
def list_previews(exam_id: str, service: CurrentService, owner: Owner) -> Previews:
    """The times of the small copies of the frames that the model saw, once the exam is done."""
    return Previews(times_s=service.store.preview_times(Ref(exam_id, owner)))


@router.get(
    "/{exam_id}/previews/{number}",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}, **documented({404: "No such preview."})},
)
def read_preview(
    exam_id: str, number: int, request: Request, service: CurrentService, owner: Owner
) -> Response:
    """One upright, cropped frame. They are numbered from 0."""
    jpeg = service.store.preview(Ref(exam_id, owner), number)
    service.audit.note("read_image", request, Ref(exam_id, owner))
    return Response(jpeg, media_type="image/jpeg")


async def _start(ref: Ref, wait_s: float, request: Request, service: Service) -> Response:
    service.audit.note("create", request, ref)
    await service.queue.offer([ref])
    await _await_end(ref, wait_s, request, service)
    exam, response = await run_in_threadpool(_read, ref, request, service)
    response.status_code = 200 if exam.status.ended and wait_s else 202
    response.headers["Location"] = f"{router.prefix}/{ref.id}"
    return response


async def _await_end(ref: Ref, wait_s: float, request: Request, service: Service) -> None:
    """The longer it has waited, the less often it looks."""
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
    if outcome:
        service.audit.note("read", request, ref)
    rest = exam.model_dump_json(exclude={"result"}).encode().removesuffix(b"}")
    return exam, Response(b'%b,"result":%b}' % (rest, result), media_type="application/json")


def _exam(ref: Ref, record: Record, store: ExamStore) -> tuple[Exam, Outcome | None]:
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
        return exam(status=Status.DONE, progress=1, verdict=verdict), outcome
    return exam(status=Status.FAILED, progress=0, error=outcome.error), outcome
