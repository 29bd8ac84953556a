"""Reads a request's body in blocks, and keeps what came before it broke off."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from fastapi import HTTPException, Request

_CHUNKS_AHEAD = 16
_PAUSE_S = 0.25
"""After this long a silence the client may be gone, and may ask another server what has come."""

Chunks = asyncio.Queue[bytes | Exception | None]
"""The last item is None, or what broke the body off."""


@contextmanager
def reading_ahead(request: Request) -> Iterator[Chunks]:
    """Read while storage is busy. When a client leaves, uvicorn drops what was not yet read."""

    async def read() -> None:
        try:
            async for chunk in request.stream():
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


async def blocks_of(chunks: Chunks, size: int, idle_s: float) -> AsyncIterator[bytes]:
    """Join chunks until they have that size or pause. An error is raised after the last block."""
    block = bytearray()
    while True:
        try:
            async with asyncio.timeout(_PAUSE_S if block else idle_s):
                item = await chunks.get()
        except TimeoutError:
            item = b"" if block else HTTPException(408, f"The upload stalled for {idle_s:g} s.")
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
