"""A synthetic recording of each task, for someone who has none of their own."""

import threading
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Query, Response

from scopewise_media.phantoms import MammographyPhantom, phantom, write_video
from scopewise_media.stills import encode_png
from scopewise_schemas.base import Side, Task
from scopewise_service.access import DOCUMENTED_KEY
from scopewise_service.problems import documented

router = APIRouter(tags=["phantoms"], dependencies=[DOCUMENTED_KEY])

_SEED = 7
_MAMMOGRAM_SEED = 8
"""The seventh is one of the few that the phantom model finds unfamiliar."""
_FPS = 5
"""The most that a shipped model samples."""
_drawing = threading.Lock()


@router.get(
    "/v1/phantoms/{task}",
    response_class=Response,
    responses={200: {"content": {"video/mp4": {}, "image/png": {}}}, **documented({})},
)
def read_phantom(
    task: Task, side: Annotated[Side, Query(description="For mammography.")] = Side.LEFT
) -> Response:
    """Always the same one, which is drawn at the first request. Send it to `TASK-phantom`."""
    with _drawing:
        if task is Task.MAMMOGRAPHY:
            return Response(_mammogram(side), media_type="image/png")
        return Response(_video(task), media_type="video/mp4")


@cache
def _mammogram(side: Side) -> bytes:
    return encode_png(MammographyPhantom(_MAMMOGRAM_SEED).picture_of(side))


@cache
def _video(task: Task) -> bytes:
    with TemporaryDirectory() as folder:
        write_video(phantom(task, _SEED), path := Path(folder, "phantom.mp4"), _FPS)
        return path.read_bytes()
