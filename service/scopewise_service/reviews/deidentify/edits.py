"""Describes a changed copy of a file, which is made as it is read and needs no room."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

_CHUNK_BYTES = 2**20


class Edit(NamedTuple):
    """Replaces the bytes from `start` up to `end`."""

    start: int
    end: int
    content: bytes | None = None
    """Without it they become zeros, so that all that follows keeps its place."""


def edited(file: BinaryIO, edits: Iterable[Edit]) -> Iterator[bytes]:
    """Yield the copy in chunks. The edits must not overlap."""
    size = file.seek(0, 2)
    file.seek(0)
    for start, end, content in (*sorted(edits, key=lambda edit: edit[:2]), Edit(size, size, b"")):
        while chunk := file.read(min(max(start - file.tell(), 0), _CHUNK_BYTES)):
            yield chunk
        if content is None:
            yield from (
                bytes(min(end - at, _CHUNK_BYTES)) for at in range(start, end, _CHUNK_BYTES)
            )
        else:
            yield content
        file.seek(end)
