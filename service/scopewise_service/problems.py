"""Every error as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection

from scopewise_schemas.errors import InputError, LimitError
from scopewise_schemas.exams import Problem
from scopewise_service.errors import (
    BusyError,
    ConflictError,
    NotFoundError,
    is_disk_full,
    storage_trouble,
)

logger = logging.getLogger(__name__)

_MEDIA_TYPE = "application/problem+json"
_SCHEMA = Problem.model_json_schema()


def documented(descriptions: Mapping[int, str]) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for OpenAPI. `default` displaces FastAPI's own shape for a 422."""
    described: dict[int | str, str] = {"default": "Any other error."}
    described.update(descriptions.items())
    return {
        status: {"description": description, "content": {_MEDIA_TYPE: {"schema": _SCHEMA}}}
        for status, description in described.items()
    }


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
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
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
            return 422, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        case ClientDisconnect():
            return 400, "The client left before its request was complete."
        case HTTPException(status_code=404):
            return 404, "There is no such route. /docs lists the routes."
        case HTTPException(status_code=405):
            return (
                405,
                f"This route doesn't take {request.scope['method']}. /docs lists its methods.",
            )
        case HTTPException():
            return error.status_code, error.detail
        case OSError():
            return 507 if is_disk_full(error) else 503, storage_trouble(error)
        case _:
            return 500, "The server failed unexpectedly. Its log has the cause."
