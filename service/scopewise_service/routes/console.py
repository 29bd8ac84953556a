"""The console's own files. They need no key, and reach exams only through the public API."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

_ROOT = Path(__file__).parents[1] / "console"
# Not from `mimetypes`, which asks the system, and a module of the wrong type doesn't run.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.relative_to(_ROOT).as_posix(): path for path in _ROOT.rglob("*") if path.suffix in _TYPES
}
# A report that the console opens inherits this, and has its style and pictures inline.
_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; media-src blob:; "
    "style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


@router.get("/")
async def read_console() -> FileResponse:
    return FileResponse(_ROOT / "index.html", headers={"Content-Security-Policy": _POLICY})


@router.get("/console/{name:path}")
async def read_console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])
