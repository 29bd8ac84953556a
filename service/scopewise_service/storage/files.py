"""Defines the few operations that a folder and a bucket both make atomic, and a folder's."""

import logging
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from scopewise_service.errors import DamagedError
from scopewise_service.storage.scratch import Scratch

logger = logging.getLogger(__name__)

Stored = TypeVar("Stored", bound=BaseModel)


class Files(ABC):
    """Stores files under keys with slashes. Every method blocks, and fails with an `OSError`.

    A file appears whole or not at all, and would outlast a power cut once the call returns.
    """

    def __init__(self) -> None:
        self.damaged: set[str] = set()
        """This process has found these files unreadable."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_part(self, key: str, start: int, end: int) -> bytes: ...

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """List what lies directly in a folder, sorted. A missing folder is an empty one."""

    @abstractmethod
    def walk(self, folder: str) -> list[str]:
        """List the files in a folder and those below it, by their keys within the folder."""

    @abstractmethod
    def copy(self, key: str, target: str) -> None:
        """Give a file a second key, without its content passing through this process."""

    @abstractmethod
    def write(self, key: str, content: bytes = b"") -> None: ...

    def write_unsynced(self, key: str, content: bytes) -> None:
        """Write faster, so that the file outlasts the process but a power cut may garble it."""
        self.write(key, content)

    def touch(self, key: str, *, synced: bool = True) -> None:
        """Make an empty file, whose name says all."""
        self.write(key)

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write unless the file exists. Of many callers at once, one gets True."""

    @abstractmethod
    def move_in(self, folder: str, draft: Path) -> None:
        """Take over the files of a scratch folder, under a key that nobody has used."""

    @abstractmethod
    def local_folder(self, folder: str) -> AbstractContextManager[Path]:
        """Provide a local folder with those files, for reading."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Remove a file. A missing one is no error."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None: ...

    def load(self, key: str, kind: type[Stored]) -> Stored | None:
        """Return a file's value, or None if it is missing. Raise `DamagedError` for any other."""
        try:
            value = kind.model_validate_json(self.read(key))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError:
            raise self.note_damage(key) from None
        self.damaged.discard(key)
        return value

    def note_damage(self, key: str) -> DamagedError:
        """Log and count a damaged file, once, and return the error to raise."""
        if key not in self.damaged:
            self.damaged.add(key)
            logger.warning("A stored file is damaged, or of a newer format", extra={"key": key})
        return DamagedError(
            "A stored file of this exam is damaged, or of a newer format. "
            "Restore it from a backup, or erase the exam."
        )

    def forget_erased_damage(self) -> None:
        self.damaged -= {key for key in self.damaged.copy() if not self.exists(key)}


def dump(value: BaseModel) -> bytes:
    return value.model_dump_json().encode()


class FolderFiles(Files):
    """Stores files in a folder, which several machines may share.

    Files are made in scratch space on the same disk, and come and go by one rename.
    """

    def __init__(self, root: Path, scratch: Scratch) -> None:
        super().__init__()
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
            # A path for each of 100,000 names would take five times as long.
            return sorted(os.listdir(self._root / folder))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def walk(self, folder: str) -> list[str]:
        root = self._root / folder
        return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())

    def copy(self, key: str, target: str) -> None:
        (draft := self._scratch.new_path()).hardlink_to(self._root / key)
        try:
            self._place(target, draft.replace)
        finally:
            draft.unlink(missing_ok=True)  # A rename onto the same file leaves both names.

    def write(self, key: str, content: bytes = b"") -> None:
        with self._drafted(content) as draft:
            self._place(key, draft.replace)

    def write_unsynced(self, key: str, content: bytes) -> None:
        with self._drafted(content, flush=False) as draft:
            _make_folder((self._root / key).parent)
            draft.replace(self._root / key)

    def touch(self, key: str, *, synced: bool = True) -> None:
        _make_folder((path := self._root / key).parent)
        path.touch()
        if synced:
            _flush(path.parent)

    def create(self, key: str, content: bytes) -> bool:
        with self._drafted(content) as draft:
            try:
                self._place(key, lambda path: path.hardlink_to(draft))
            except FileExistsError:
                return False
        return True

    def move_in(self, folder: str, draft: Path) -> None:
        for path in (*draft.iterdir(), draft):
            _flush(path)
        self._place(folder, draft.rename)

    @contextmanager
    def local_folder(self, folder: str) -> Iterator[Path]:
        yield self._root / folder

    def remove(self, key: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            (self._root / key).unlink()
            _flush((self._root / key).parent)

    def remove_folder(self, folder: str) -> None:
        removed = self._scratch.new_path()
        with suppress(FileNotFoundError):
            (self._root / folder).rename(removed)
            shutil.rmtree(removed)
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
