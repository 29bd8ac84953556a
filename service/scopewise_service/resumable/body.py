"""Reads a request's body in blocks, and keeps what came before it broke off."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from fastapi import Request

from scopewise_service.exams.uploads import chunks_of

_CHUNKS_AHEAD = 16
_PAUSE_S = 0.25
"""After this long a silence the client may be gone, and may ask another server what has come."""

Chunks = asyncio.Queue[bytes | Exception | None]
"""The last item is None, or what broke the body off."""


@contextmanager
def reading_ahead(request: Request, idle_s: float) -> Iterator[Chunks]:
    """Read while storage is busy. When a client leaves, uvicorn drops what was not yet read."""

    async def read() -> None:
        try:
            async for chunk in chunks_of(request, idle_s):
                await chunks.put(chunk)
        except Exception as error:
            await chunks.put(error)
        else:
            await chunks.put(None)

    chunks: Chunks = asyncio.Queue(_CHUNKS_AHEAD)
    reader = asyncio.create_task(read())
    try:
        yield chunks
    finally:
        reader.cancel()


async def blocks_of(chunks: Chunks, size: int) -> AsyncIterator[bytes]:
    """Join chunks until they have that size or pause. An error is raised after the last block."""
    block = bytearray()
    while True:
        try:
            async with asyncio.timeout(_PAUSE_S if block else None):
                item = await chunks.get()
        except TimeoutError:
            item = b""
        if item and isinstance(item, bytes):
            block += item
            if len(block) < size:
                continue
        if block:
            yield bytes(block)
            block.clear()
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
