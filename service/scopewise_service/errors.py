"""Defines the server's own refusals, and answers every error as an RFC 9457 problem document."""

import errno
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from scopewise_schemas.errors import InputError, LimitError, in_short
from scopewise_schemas.exams import Problem
from scopewise_service.plain_words import PLAIN_WORDS

logger = logging.getLogger(__name__)

DISK_FULL = "The server's disk is full. Delete exams, or give it more room."
_MEDIA_TYPE = "application/problem+json"
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    404: "no_such_route",
    405: "no_such_route",
    408: "upload_stalled",
    413: "past_limit",
    426: "upgrade_required",
    429: "queue_full",
    500: "server_error",
    503: "storage_unavailable",
    507: "disk_full",
}
"""An error that has no code of its own gets that of its status."""

Responses = dict[int | str, dict[str, Any]]


class NotFoundError(InputError):
    """The exam, or the part of it that was asked for, does not exist."""

    code = "not_found"


class ConflictError(InputError):
    """The exam is in no state for what was asked."""

    code = "conflict"


class DamagedError(ConflictError):
    """A stored file is there, but can't be read."""

    code = "damaged"


class BusyError(InputError):
    """The same request may succeed later, or on another server."""

    code = "busy"


class AccessError(HTTPException):
    """The caller is refused. FastAPI lets only this kind of error out of the reading of a body."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, detail, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        self.code = code


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def explain_storage_error(error: OSError) -> str:
    if is_disk_full(error):
        return DISK_FULL
    return "The server can't use its storage just now. Try again later."


def component(model: type[BaseModel]) -> dict[str, str]:
    """Refer to a model that no route's signature names. `create_app` adds it to the document."""
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def binary(*media_types: str) -> Responses:
    """Describe a reply that is a file, for OpenAPI.

    Generators read a reply as the first type that they know, and some know only the generic one.
    """
    file = {"schema": {"type": "string", "format": "binary"}}
    content = {
        one: {"schema": {"type": "object"}} if one.endswith("json") else file
        for one in ("application/octet-stream", *media_types)
    }
    return {200: {"content": content}}


def documented(descriptions: Mapping[int, str]) -> Responses:
    """Describe a route's errors for OpenAPI. `default` displaces FastAPI's own shape for a 422."""
    content = {_MEDIA_TYPE: {"schema": component(Problem)}}
    described: dict[int | str, str] = {"default": "Any other error."}
    described.update(descriptions.items())
    return {status: {"description": text, "content": content} for status, text in described.items()}


def answer_errors_with_problems(app: FastAPI) -> None:
    # Starlette logs what reaches the handler for `Exception`, but not the other kinds.
    expected = (InputError, HTTPException, RequestValidationError, ClientDisconnect, OSError)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, OSError):
        logger.error("Storage has failed", exc_info=error)
    return problem_response(request, error)


def problem_response(request: HTTPConnection, error: Exception) -> Response:
    status, detail = _diagnose(request, error)
    code = _CODES.get(status, "bad_request")
    if isinstance(error, InputError | AccessError):
        code = error.code
    message = PLAIN_WORDS.get(code, detail)
    problem = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, code=code, message=message
    )
    headers = {"Retry-After": "1"} if status == 503 else {}
    if isinstance(error, HTTPException):
        headers.update(error.headers or {})
    return Response(problem.model_dump_json(), status, headers, _MEDIA_TYPE)


def _diagnose(request: HTTPConnection, error: Exception) -> tuple[int, str]:
    match error:
        case NotFoundError():
            return 404, str(error)
        case ConflictError():
            return 409, str(error)
        case BusyError():
            return 503, str(error)
        case LimitError():
            return 413, str(error)
        case InputError():
            return 422, str(error)
        case RequestValidationError():
            return 422, in_short(
                [f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()]
            )
        case ClientDisconnect():
            return 400, "The client left before its request was complete."
        case HTTPException(status_code=404):
            return 404, "There is no such route. /docs lists the routes."
        case HTTPException(status_code=405):
            method = request.scope["method"]
            return 405, f"This route doesn't take {method}. /docs lists its methods."
        case HTTPException():
            return error.status_code, error.detail
        case OSError():
            return 507 if is_disk_full(error) else 503, explain_storage_error(error)
        case _:
            return 500, "The server failed unexpectedly. Its log has the cause."
