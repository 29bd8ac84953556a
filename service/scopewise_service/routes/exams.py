"""Uploads, reads and reruns exams, and serves their pictures."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_schemas.exams import Exam, Previews, Rerun, Status
from scopewise_service.auth import DOCUMENTED_KEY, Clinician, Viewer
from scopewise_service.errors import (
    DamagedError,
    Responses,
    binary,
    component,
    documented,
)
from scopewise_service.exams.store import DAMAGED_OUTCOME, EXAMS_PATH
from scopewise_service.exams.uploads import UploadForm
from scopewise_service.exams.worklist import describe
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService, Service
from scopewise_service.proxy import link_to, with_links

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
_QUEUED = "The exam is queued or running. `Location` is where to read it."
_ENDED: Responses = {200: {"model": Exam, "description": "It ended within `wait`."}}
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
    openapi_extra={"requestBody": _FORM},
)
async def create_exam(
    request: Request,
    service: CurrentService,
    owner: Clinician,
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
    owner: Clinician,
    wait: _Wait = 0,
    idempotency_key: _Once = None,
) -> Response:
    """Analyse an exam's recording again, as a new exam. The earlier one stays as it is."""
    service.refuse_if_stopping()
    ref = await service.intake.admit_rerun(Ref(exam_id, owner), rerun, idempotency_key)
    return await _start(ref, wait, request, service)


@router.get("/{exam_id}", response_model=Exam, responses=_NOT_FOUND)
def read_exam(exam_id: str, request: Request, service: CurrentService, owner: Viewer) -> Response:
    """Return an exam's status and progress, and its result once it is done."""
    return _read(Ref(exam_id, owner), request, service)[1]


@router.get(
    "/{exam_id}/images/{name}",
    response_class=Response,
    responses=binary("image/png") | documented({404: "No such picture."}),
)
def read_image(
    exam_id: str, name: str, request: Request, service: CurrentService, owner: Viewer
) -> Response:
    """Return one of the pictures that the result lists under `images`."""
    png = service.store.pictures.image(Ref(exam_id, owner), name)
    service.audit.record("read_image", request, Ref(exam_id, owner))
    return Response(png, media_type="image/png")


@router.get("/{exam_id}/previews", responses=_NOT_FOUND)
def list_previews(exam_id: str, service: CurrentService, owner: Viewer) -> Previews:
    """List the times of the previews of the frames that the model saw, once the exam is done."""
    return service.store.pictures.list_previews(Ref(exam_id, owner))


@router.get(
    "/{exam_id}/previews/{number}",
    response_class=Response,
    responses=binary("image/jpeg") | documented({404: "No such preview."}),
)
def read_preview(
    exam_id: str, number: int, request: Request, service: CurrentService, owner: Viewer
) -> Response:
    """Return one upright, cropped frame. They are numbered from 0."""
    jpeg = service.store.pictures.preview(Ref(exam_id, owner), number)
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
    (exam, outcome), result = describe(ref, service.store), b"null"
    try:
        if outcome and outcome.answer:
            result = with_links(service.store.result(ref, outcome), request)
    except DamagedError:
        failed = {"status": Status.FAILED, "error": DAMAGED_OUTCOME.error, "assessed": None}
        exam = exam.model_copy(update=failed | {"damaged": [*exam.damaged, "result"]})
    if outcome:
        exam = exam.model_copy(update={"deliveries": service.outbox.deliveries(ref)})
        service.audit.record("read", request, ref)
    rest = exam.model_dump_json(exclude={"result"}).encode().removesuffix(b"}")
    return exam, Response(b'%b,"result":%b}' % (rest, result), media_type="application/json")
