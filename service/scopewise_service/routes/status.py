"""Says what the server has, and whether it is well."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from scopewise_media.limits import MAX_STILLS
from scopewise_schemas.base import Schema
from scopewise_schemas.exams import Limits, ModelList
from scopewise_service.auth import DOCUMENTED_KEY, VIEWER
from scopewise_service.errors import BusyError, documented
from scopewise_service.lifecycle import CurrentService

router = APIRouter(tags=["status"])


class Alive(Schema):
    status: Literal["alive"] = "alive"


class Readiness(Schema):
    status: Literal["ready"] = "ready"
    providers: list[str]
    """The models run on these ONNX Runtime providers."""


@router.get("/v1/models", dependencies=[DOCUMENTED_KEY, VIEWER], responses=documented({}))
def list_models(service: CurrentService) -> ModelList:
    """List each model's task, training data and intended use."""
    return ModelList(models=service.models.models())


@router.get("/v1/limits", dependencies=[DOCUMENTED_KEY, VIEWER], responses=documented({}))
async def read_limits(service: CurrentService) -> Limits:
    """Say what this server takes, and for how long. A browser can't be refused mid-upload."""
    settings = service.settings
    return Limits(
        max_upload_bytes=settings.max_upload_bytes,
        max_files=MAX_STILLS,
        retention_s=settings.retention_s,
        keep_reviewed=settings.keep_reviewed,
        result_retention_s=settings.result_retention_s,
    )


@router.get("/healthz")
async def check_alive() -> Alive:
    """Answer as long as the process does, during warm-up too."""
    return Alive()


@router.get("/readyz", responses=documented({503: "Warming up, stopping, or cut off."}))
async def check_ready(service: CurrentService) -> Readiness:
    """Answer 200 once every model has been loaded and run, while storage and Redis answer."""
    if reason := service.why_not_ready:
        raise BusyError(reason)
    return Readiness(providers=[service.models.provider])


@router.get("/metrics", response_class=PlainTextResponse, responses=documented({}))
def read_metrics(service: CurrentService) -> PlainTextResponse:
    """Return this process's metrics, for Prometheus."""
    text = generate_latest(service.metrics.registry)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
