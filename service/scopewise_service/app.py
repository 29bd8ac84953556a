"""The application factory."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from scopewise_service.access import Guard
from scopewise_service.body_limit import JsonLimit
from scopewise_service.problems import answer_errors_with_problems
from scopewise_service.routes import console, exams, phantoms, reports, reviews, status, streams
from scopewise_service.settings import Settings
from scopewise_service.state import Service
from scopewise_service.tracing import Tracing

_DESCRIPTION = """
Clinical decision support on scope video. **Research software, not a medical device.**

Upload a recording to `POST /v1/exams`, and read the result from the `Location` that it answers.
Times are seconds from the start of the recording. Errors are RFC 9457 problem documents.

OpenAPI can't describe the WebSocket at `/v1/streams?task=surgery`. Send it each frame as a JPEG,
PNG or WebP file in one binary message, and it answers each with one JSON message. The project's
`docs/api.md` has the whole protocol.
"""


def create_app(settings: Settings, bundles: Sequence[Path] = ()) -> FastAPI:
    """Serve the bundles in the folders `bundles`, and those in `settings.models`."""
    service = Service(settings, bundles)
    app = FastAPI(
        title="scopewise",
        version=version("scopewise"),
        description=_DESCRIPTION,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _: service.running(),
    )
    app.state.service = service
    # The last one added sees a request first. A browser's preflight carries no key.
    app.add_middleware(JsonLimit)
    app.add_middleware(Guard, settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location", "Retry-After", "X-Request-ID"],
        )
    app.add_middleware(Tracing, service.metrics)
    answer_errors_with_problems(app)
    for routes in (exams, reports, reviews, phantoms, streams, status, console):
        app.include_router(routes.router)
    return app
