"""A limit for the bodies that FastAPI reads into memory. Uploads have their own."""

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scopewise_service.exams.store import EXAMS_PATH

MAX_JSON_BYTES = 4 * 10**6
"""Above a review with a segment for each second of the longest recording."""


class JsonLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_JSON_BYTES:
                raise HTTPException(413, f"The body is longer than {MAX_JSON_BYTES:,} bytes.")
            return message

        is_limited = scope["type"] == "http" and scope["path"] != EXAMS_PATH
        await self._app(scope, limited if is_limited else receive, send)
