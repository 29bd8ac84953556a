"""Receives DICOM instances by STOW-RS."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from scopewise_service.auth import DOCUMENTED_KEY, Clinician
from scopewise_service.errors import documented
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService, Service
from scopewise_service.pacs import stow

router = APIRouter(prefix="/v1/dicomweb", tags=["dicomweb"], dependencies=[DOCUMENTED_KEY])

_ANSWER = {stow.JSON: {"schema": {"type": "object"}}, stow.XML: {"schema": {"type": "string"}}}
_TAKEN = {200: "All instances were taken.", 202: "Some were refused."}
_REFUSALS = {
    400: "The body is malformed.",
    404: "The server has no rules for DICOM.",
    413: "The body is past a limit.",
    415: "The body is not multipart/related with DICOM files.",
    507: "The disk is full.",
}
_DESCRIBED: dict[str, Any] = {
    "response_class": Response,
    "responses": documented(_REFUSALS)
    | {status: {"description": text, "content": _ANSWER} for status, text in _TAKEN.items()},
}
"""The body and the 409 are told in words: generators take no such body, and one kind of error."""


@router.post("/studies", **_DESCRIBED)
async def store_instances(request: Request, service: CurrentService, owner: Clinician) -> Response:
    """Take DICOM files by STOW-RS. Those of one study become an exam after a quiet time.

    The body is `multipart/related; type="application/dicom"`. If every instance is refused, the
    answer is 409 with the same DICOM content as a 202.
    """
    return await _store(request, service, owner, None)


@router.post("/studies/{study}", **_DESCRIBED)
async def store_study(
    study: str, request: Request, service: CurrentService, owner: Clinician
) -> Response:
    """Take DICOM files by STOW-RS, and refuse those of any other study."""
    return await _store(request, service, owner, study)


async def _store(request: Request, service: Service, owner: str, study: str | None) -> Response:
    service.refuse_if_stopping()
    receipts = await service.inbox.receive(request, owner, study)
    service.audit.record("receive", request, Ref("", owner))
    return await run_in_threadpool(stow.answer, receipts, request.headers.get("accept", ""))
