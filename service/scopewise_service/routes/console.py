"""Serves the console's files, and the synthetic recordings that it offers to try.

The files need no key, and reach exams only through the public API.
"""

import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import FileResponse

from scopewise_media.tasks import TASKS
from scopewise_schemas.base import Side, Task
from scopewise_service.auth import DOCUMENTED_KEY, VIEWER
from scopewise_service.errors import binary, documented

router = APIRouter()

_ROOT = Path(__file__).parents[1] / "console"
# `mimetypes` would ask the system, and a module of the wrong type doesn't run.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.relative_to(_ROOT).as_posix(): path for path in _ROOT.rglob("*") if path.suffix in _TYPES
}
# A report that the console opens inherits this, and has its style and pictures inline.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


@router.get("/", include_in_schema=False)
async def read_console() -> FileResponse:
    headers = {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    return FileResponse(_ROOT / "index.html", headers=headers)


@router.get("/console/{name:path}", include_in_schema=False)
async def read_console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])


_drawing = threading.Lock()


@router.get(
    "/v1/phantoms/{task}",
    tags=["phantoms"],
    dependencies=[DOCUMENTED_KEY, VIEWER],
    response_class=Response,
    responses=binary(*(entry.phantom.media_type for entry in TASKS.values())) | documented({}),
)
def read_phantom(
    task: Task, side: Annotated[Side, Query(description="For mammography.")] = Side.LEFT
) -> Response:
    """Return a task's one synthetic recording, drawn on first use. Send it to `TASK-phantom`."""
    with _drawing:
        return Response(_demo_files(task)[side], media_type=TASKS[task].phantom.media_type)


@cache
def _demo_files(task: Task) -> Mapping[Side, bytes]:
    entry = TASKS[task]
    return entry.phantom(entry.demo_seed).encode()
