"""Reads parts of a file as one file that has no name."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class ByteRange(NamedTuple):
    """Locates a part of a file."""

    start: int
    size: int


def open_ranges(path: Path, ranges: Iterable[ByteRange]) -> BinaryIO:
    return io.BufferedReader(_RangeReader(path, list(ranges)))


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)


class _RangeReader(io.RawIOBase):
    """Reads several ranges of a file as if they lay end to end."""

    def __init__(self, path: Path, ranges: list[ByteRange]) -> None:
        self._file = path.open("rb", buffering=0)
        self._ranges = ranges
        self._starts = [0, *accumulate(part.size for part in ranges)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._starts[-1]:
            return 0
        index = bisect_right(self._starts, self._position) - 1
        part, offset = self._ranges[index], self._position - self._starts[index]
        self._file.seek(part.start + offset)
        count = self._file.readinto(memoryview(buffer)[: part.size - offset])
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
