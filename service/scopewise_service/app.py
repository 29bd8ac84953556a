"""Builds the application from its middleware, its routes and their OpenAPI document."""

import json
import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from http import HTTPMethod
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema
from starlette.datastructures import Headers, MutableHeaders
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scopewise_schemas.exams import Problem
from scopewise_schemas.reviews import MAX_FINDINGS
from scopewise_service import proxy
from scopewise_service.auth import AuthMiddleware
from scopewise_service.connections import HEALTH_PATHS
from scopewise_service.errors import answer_errors_with_problems
from scopewise_service.exams.store import EXAMS_PATH
from scopewise_service.exams.uploads import UploadForm
from scopewise_service.lifecycle import Service
from scopewise_service.logs import request_id
from scopewise_service.metrics import Metrics
from scopewise_service.routes import (
    access,
    console,
    deliveries,
    dicomweb,
    exams,
    reports,
    reviews,
    status,
    streams,
    uploads,
    worklist,
)
from scopewise_service.settings import Settings

logger = logging.getLogger(__name__)

_DESCRIPTION = """
Clinical decision support on scope video. **Research software, not a medical device.**

Upload a recording to `POST /v1/exams`, and read the result from the `Location` that it answers.
Times are seconds from the start of the recording. Errors are RFC 9457 problem documents.

OpenAPI can't describe the WebSocket at `/v1/streams?task=surgery`. Send it each frame as a JPEG,
PNG or WebP file in one binary message, and it answers each with one JSON message. The project's
`docs/api.md` has the whole protocol.
"""
_ROUTES = (
    *(exams, worklist, reports, reviews, deliveries, uploads, dicomweb),
    *(access, console, streams, status, proxy),
)
_TUS_HEADERS = (
    *("Tus-Resumable", "Tus-Version", "Tus-Extension", "Tus-Max-Size"),
    *("Upload-Offset", "Upload-Length", "Upload-Expires"),
)
_UPLOAD_PATHS = ("/v1/uploads", "/v1/dicomweb/")
MAX_JSON_BYTES = 4 * 10**6
"""This leaves room for a review with a segment for each second of the longest recording."""
MAX_JSON_VALUES = 120_000
"""They are counted by their commas, since parsing many more would hold up the streams."""
_TOO_MANY_VALUES = (
    f"The body has over {MAX_JSON_VALUES:,} values. For a list, "
    f"the limit is {MAX_FINDINGS:,} entries."
)


def create_app(settings: Settings, bundles: Sequence[Path] = ()) -> FastAPI:
    """Serve the bundles in the folders `bundles`, and those in `settings.models`."""
    service = Service(settings, bundles)
    # This serves /docs with scripts and styles of its own, since a hospital may have no internet.
    app = FastAPIOffline(
        title="scopewise",
        version=version("scopewise"),
        description=_DESCRIPTION,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _: service.running(),
    )
    for route in app.routes:  # FastAPI's own /docs answers HEAD too, and probes may rely on it.
        if isinstance(route, APIRoute):
            route.methods = {"GET", "HEAD"}
    app.state.service = service
    # The last one added sees a request first. A browser's preflight carries no key.
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(AuthMiddleware, settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location", "Retry-After", "X-Request-ID", *_TUS_HEADERS],
        )
    app.add_middleware(TracingMiddleware, service.metrics)
    app.add_middleware(proxy.PrefixMiddleware)
    answer_errors_with_problems(app)
    for routes in _ROUTES:
        app.include_router(routes.router)
    _add_components(app)
    return app


def _add_components(app: FastAPI) -> None:
    """Add the models that the routes refer to by `component` to the OpenAPI document."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        _, added = models_json_schema(
            [(Problem, "validation"), (UploadForm, "validation")],
            ref_template="#/components/schemas/{model}",
        )
        document = generate()
        schemas = added["$defs"] | document["components"]["schemas"]
        document["components"]["schemas"] = dict(sorted(schemas.items()))
        return document

    @lru_cache(4)
    def document_under(prefix: str) -> str:
        return json.dumps(openapi() | ({"servers": [{"url": prefix}]} if prefix else {}))

    def read_openapi(request: Request) -> Response:
        """Answer in a thread. FastAPI's own route would write it on the event loop, each time."""
        return Response(document_under(proxy.link_to("", request)), media_type="application/json")

    app.openapi = openapi  # type: ignore[method-assign]
    app.routes.insert(0, Route("/openapi.json", read_openapi, include_in_schema=False))


class TracingMiddleware:
    """Gives each request an id, a log line and a metric.

    It logs a route's pattern, and never the path or query, in which a client could put a name.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        status, started_at, current = 500, time.monotonic(), _id_of(scope)
        request_id.set(current)

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"].endswith((".start", ".accept")):
                status = message.get("status", 101)
                message["headers"] = list(message.get("headers", ()))
                headers = MutableHeaders(scope=message)
                headers["X-Request-ID"] = current
                headers["X-Content-Type-Options"] = "nosniff"
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        try:
            await self._app(scope, receive, stamped)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            method = scope.get("method", "GET")
            method = method if method in HTTPMethod.__members__ else "other"
            self._metrics.requests.labels(method, route, status).inc()
            if route not in HEALTH_PATHS:
                ms = round(1000 * (time.monotonic() - started_at), 1)
                entry = {"method": method, "route": route, "status": status, "duration_ms": ms}
                logger.info("request", extra=entry)


def _id_of(scope: Scope) -> str:
    """Return the request's id. A proxy's is kept if it is a UUID, which can hold no name."""
    given = Headers(scope=scope).get("x-request-id", "")
    with suppress(ValueError):
        if given.lower() in (str(parsed := uuid.UUID(given)), parsed.hex):
            return given
    return uuid.uuid4().hex


class BodyLimitMiddleware:
    """Limits the bodies that FastAPI reads into memory. Uploads have their own limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = values = 0

        async def limited() -> Message:
            nonlocal size, values
            message = await receive()
            body = message.get("body", b"")
            size, values = size + len(body), values + body.count(b",")
            if size > MAX_JSON_BYTES:
                raise HTTPException(413, f"The body is longer than {MAX_JSON_BYTES:,} bytes.")
            if values > MAX_JSON_VALUES:
                raise HTTPException(422, _TOO_MANY_VALUES)
            return message

        path = proxy.route_path(scope) if scope["type"] == "http" else EXAMS_PATH
        is_limited = path != EXAMS_PATH and not path.startswith(_UPLOAD_PATHS)
        await self._app(scope, limited if is_limited else receive, send)
