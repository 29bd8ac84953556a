"""Storage in a folder, which several machines may share."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scopewise_service.storage.files import Files
from scopewise_service.storage.scratch import Scratch


class FolderFiles(Files):
    """Files are made in scratch space on the same disk, and come and go by one rename."""

    def __init__(self, root: Path, scratch: Scratch) -> None:
        self._root, self._scratch = root, scratch

    def read(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def read_part(self, key: str, start: int, end: int) -> bytes:
        with (self._root / key).open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def exists(self, key: str) -> bool:
        # From Python 3.14, `Path.exists` takes a failing disk for a missing file.
        try:
            (self._root / key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(path.name for path in (self._root / folder).iterdir())
        except FileNotFoundError:
            return []

    def write(self, key: str, content: bytes = b"") -> None:
        with self._drafted(content) as draft:
            self._place(key, draft.replace)

    def jot(self, key: str, content: bytes) -> None:
        with self._drafted(content, flush=False) as draft:
            _make_folder((self._root / key).parent)
            draft.replace(self._root / key)

    def create(self, key: str, content: bytes) -> bool:
        with self._drafted(content) as draft:
            try:
                self._place(key, lambda path: path.hardlink_to(draft))
            except FileExistsError:
                return False
        return True

    def adopt(self, folder: str, draft: Path) -> None:
        for path in (*draft.iterdir(), draft):
            _flush(path)
        self._place(folder, draft.rename)

    @contextmanager
    def borrow(self, folder: str) -> Iterator[Path]:
        yield self._root / folder

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError):
            (self._root / key).unlink()
            _flush((self._root / key).parent)

    def remove_folder(self, folder: str) -> None:
        doomed = self._scratch.new_path()
        with suppress(FileNotFoundError):
            (self._root / folder).rename(doomed)
            shutil.rmtree(doomed)
            _flush((self._root / folder).parent)

    @contextmanager
    def _drafted(self, content: bytes, *, flush: bool = True) -> Iterator[Path]:
        draft = self._scratch.new_path()
        try:
            draft.write_bytes(content)
            if flush:
                _flush(draft)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _place(self, key: str, move_to: Callable[[Path], object]) -> None:
        path = self._root / key
        _make_folder(path.parent)
        move_to(path)
        _flush(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _flush(folder.parent)


def _flush(path: Path) -> None:
    """Wait until a file or folder would outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
