"""Takes uploads that resume, by tus 1.0. `Upload-Metadata` holds file names, and is never read."""

import asyncio
import re
from contextlib import suppress
from email.utils import formatdate
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.types import Message, Receive, Scope, Send

from scopewise_service.auth import CLINICIAN, DOCUMENTED_KEY, Clinician
from scopewise_service.errors import documented
from scopewise_service.ids import Ref
from scopewise_service.lifecycle import CurrentService
from scopewise_service.proxy import link_to
from scopewise_service.resumable import Upload, WrongOffsetError
from scopewise_service.resumable.body import blocks_of, reading_ahead

_VERSION = "1.0.0"
_MEDIA_TYPE = "application/offset+octet-stream"
_SETTLE_S = 1
_NOT_FOUND = {404: "No such upload.", 412: "`Tus-Resumable` is not 1.0.0."}

_patches: WeakValueDictionary[Ref, asyncio.Event] = WeakValueDictionary()
"""Each upload's latest PATCH in this process sets its event when it ends."""


class _TusRoute(APIRoute):
    """Names the protocol's version in every answer, errors included."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"tus-resumable", _VERSION.encode())]
            await send(message)

        await super().handle(scope, receive, with_version)


async def _check_version(tus_resumable: Annotated[str, Header(description=_VERSION)] = "") -> None:
    if tus_resumable != _VERSION:
        detail = f"This route speaks tus. Send the header `Tus-Resumable: {_VERSION}`."
        raise HTTPException(412, detail, {"Tus-Version": _VERSION})


router = APIRouter(
    prefix="/v1/uploads",
    tags=["uploads"],
    dependencies=[DOCUMENTED_KEY, CLINICIAN],
    route_class=_TusRoute,
)
_TUS = [Depends(_check_version)]
_Bytes = Annotated[str, Header(description="A number of bytes.")]


@router.options("", status_code=204, responses=documented({}))
async def describe_uploads(service: CurrentService) -> Response:
    """Name the version of tus, its extensions and the largest upload."""
    headers = {
        "Tus-Version": _VERSION,
        "Tus-Extension": "creation,expiration,termination",
        "Tus-Max-Size": str(service.settings.max_upload_bytes),
    }
    return Response(status_code=204, headers=headers)


@router.post(
    "",
    status_code=201,
    response_class=Response,
    dependencies=_TUS,
    responses=documented(
        {413: "It is too large.", 429: "Too many are open.", 507: "The disk has no room for it."}
    ),
)
def create_upload(
    request: Request, service: CurrentService, owner: Clinician, upload_length: _Bytes = ""
) -> Response:
    """Begin an upload of one file. When it is whole, give its `Location` to `POST /v1/exams`."""
    service.refuse_if_stopping()
    upload = service.uploads.create(owner, _number("Upload-Length", upload_length))
    response = _answer(201, upload)
    response.headers["Location"] = link_to(f"{router.prefix}/{upload.ref.id}", request)
    return response


@router.head(
    "/{upload_id}", response_class=Response, dependencies=_TUS, responses=documented(_NOT_FOUND)
)
async def read_upload(upload_id: str, service: CurrentService, owner: Clinician) -> Response:
    """Tell in `Upload-Offset` how many bytes have come."""
    ref = Ref(upload_id, owner)
    # A request that has just broken off may still be storing its last bytes.
    if ended := _patches.get(ref):
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), _SETTLE_S)
    return _answer(200, await run_in_threadpool(service.uploads.get, ref))


@router.patch(
    "/{upload_id}",
    status_code=204,
    dependencies=_TUS,
    responses=documented(_NOT_FOUND | {409: "The upload is at another offset."}),
)
async def continue_upload(
    upload_id: str,
    request: Request,
    service: CurrentService,
    owner: Clinician,
    upload_offset: _Bytes = "",
) -> Response:
    """Append a body of `application/offset+octet-stream`. If it breaks off, what came is kept."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _MEDIA_TYPE:
        raise HTTPException(415, f"Send the bytes as {_MEDIA_TYPE}.")
    service.refuse_if_stopping()
    ref, uploads = Ref(upload_id, owner), service.uploads
    offset = _number("Upload-Offset", upload_offset)
    _patches[ref] = ended = asyncio.Event()
    try:
        with reading_ahead(request, service.settings.idle_s) as chunks:
            upload = await run_in_threadpool(uploads.get, ref)
            if upload.offset != offset:
                raise WrongOffsetError
            upload.check_fits(int(request.headers.get("content-length", 0)))
            async for block in blocks_of(chunks, uploads.block_bytes):
                upload = await run_in_threadpool(uploads.append, upload, block)
    finally:
        ended.set()
    return _answer(204, await run_in_threadpool(uploads.flush, ref))


@router.delete("/{upload_id}", status_code=204, dependencies=_TUS, responses=documented(_NOT_FOUND))
def delete_upload(upload_id: str, service: CurrentService, owner: Clinician) -> Response:
    """Erase an upload that is not yet an exam."""
    service.uploads.remove(service.uploads.get(Ref(upload_id, owner)).ref)
    return Response(status_code=204)


@router.post("/{upload_id}", dependencies=_TUS, include_in_schema=False)
async def override_method(
    upload_id: str, request: Request, service: CurrentService, owner: Clinician
) -> Response:
    """Serve the clients, such as Java's, that can't send PATCH."""
    match request.headers.get("x-http-method-override", "").upper():
        case "PATCH":
            offset = request.headers.get("upload-offset", "")
            return await continue_upload(upload_id, request, service, owner, offset)
        case "HEAD":
            return await read_upload(upload_id, service, owner)
        case "DELETE":
            return await run_in_threadpool(delete_upload, upload_id, service, owner)
    raise HTTPException(405)


def _number(name: str, value: str) -> int:
    if not re.fullmatch("[0-9]{1,30}", value):
        raise HTTPException(400, f"The header `{name}` must be a number of bytes.")
    return int(value)


def _answer(status: int, upload: Upload) -> Response:
    headers = {
        "Upload-Offset": str(upload.offset),
        "Upload-Length": str(upload.length),
        "Upload-Expires": formatdate(upload.expires_at, usegmt=True),
    }
    return Response(status_code=status, headers=headers)
