"""Holds the bytes of uploads: as one growing file in a folder, or as parts in a bucket."""

import fcntl
import os
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scopewise_schemas.errors import LimitError
from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch

MAX_PARTS = 100_000
_PART_HEADER = struct.Struct(">Qd")
"""A part begins with its size and the time at which it came."""


class Progress(NamedTuple):
    offset: int
    written_at: float


class Content(ABC):
    """Takes the storage key of an upload's folder. Every method blocks."""

    block_bytes: int
    """This many bytes are worth one call of `append`."""

    @abstractmethod
    def begin(self, folder: str) -> None: ...

    @abstractmethod
    def progress(self, folder: str) -> Progress: ...

    @abstractmethod
    def append(self, folder: str, offset: int, block: bytes) -> bool:
        """Add a block unless the content has grown past `offset`, and tell whether it was added."""

    @abstractmethod
    def flush(self, folder: str) -> None:
        """Wait until the content would outlast a power cut."""

    @abstractmethod
    def head(self, folder: str, size: int) -> bytes: ...

    @abstractmethod
    def provide(self, folder: str, path: Path) -> None:
        """Make the content a file in scratch space, and keep it here too."""


class GrowingFile(Content):
    """Appends under a file lock. The file's size is the offset, and an exam takes it by a link."""

    block_bytes = 2**20

    def __init__(self, files: Files, root: Path, scratch: Scratch) -> None:
        self._files, self._root, self._scratch = files, root, scratch

    def begin(self, folder: str) -> None:
        self._files.write(f"{folder}/content")

    def progress(self, folder: str) -> Progress:
        # NFS gives another machine's latest size only to whoever opens the file.
        with self._path(folder).open("rb") as file:
            status = os.fstat(file.fileno())
        return Progress(status.st_size, status.st_mtime)

    def append(self, folder: str, offset: int, block: bytes) -> bool:
        self._scratch.require_room(len(block))
        with self._path(folder).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if file.seek(0, os.SEEK_END) != offset:
                return False
            file.write(block)
        return True

    def flush(self, folder: str) -> None:
        with self._path(folder).open("r+b") as file:
            os.fsync(file.fileno())

    def head(self, folder: str, size: int) -> bytes:
        return self._files.read_part(f"{folder}/content", 0, size)

    def provide(self, folder: str, path: Path) -> None:
        path.hardlink_to(self._path(folder))

    def _path(self, folder: str) -> Path:
        return self._root / folder / "content"


class Parts(Content):
    """Names each part by its offset, so that only one writer can create it."""

    block_bytes = 8 * 2**20

    def __init__(self, files: Files, scratch: Scratch) -> None:
        self._files, self._scratch = files, scratch

    def begin(self, folder: str) -> None:
        pass

    def progress(self, folder: str) -> Progress:
        if not (offsets := self._offsets(folder)):
            return Progress(0, 0)
        if len(offsets) > MAX_PARTS:
            raise LimitError(f"The upload has over {MAX_PARTS:,} parts. Send it in larger ones.")
        key = _part_key(folder, offsets[-1])
        size, written_at = self._unpack(key, self._files.read_part(key, 0, _PART_HEADER.size))
        return Progress(offsets[-1] + size, written_at)

    def append(self, folder: str, offset: int, block: bytes) -> bool:
        header = _PART_HEADER.pack(len(block), time.time())
        return self._files.create(_part_key(folder, offset), header + block)

    def flush(self, folder: str) -> None:
        pass

    def head(self, folder: str, size: int) -> bytes:
        head = bytearray()
        for block in self._blocks(folder):
            head += block
            if len(head) >= size:
                break
        return bytes(head[:size])

    def provide(self, folder: str, path: Path) -> None:
        self._scratch.require_room(self.progress(folder).offset)
        with path.open("wb") as file:
            file.writelines(self._blocks(folder))

    def _offsets(self, folder: str) -> list[int]:
        return [int(name) for name in self._files.names(f"{folder}/parts") if name.isdecimal()]

    def _blocks(self, folder: str) -> Iterator[memoryview]:
        expected = 0
        for offset in self._offsets(folder):
            part = self._files.read(key := _part_key(folder, offset))
            block = memoryview(part)[_PART_HEADER.size :]
            if (offset, len(block)) != (expected, self._unpack(key, part)[0]):
                raise self._files.note_damage(key)
            expected += len(block)
            yield block

    def _unpack(self, key: str, part: bytes) -> tuple[int, float]:
        if len(part) >= _PART_HEADER.size:
            size, written_at = _PART_HEADER.unpack_from(part)
            if 0 < size <= 2 * self.block_bytes:
                return size, written_at
        raise self._files.note_damage(key)


def _part_key(folder: str, offset: int) -> str:
    return f"{folder}/parts/{offset:015d}"
