"""The few operations that a folder and a bucket both make atomic."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

Stored = TypeVar("Stored", bound=BaseModel)


class Files(ABC):
    """Keys are paths with slashes. Every method blocks, and fails with an `OSError`.

    A file appears whole or not at all, and would outlast a power cut once the call returns.
    """

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_part(self, key: str, start: int, end: int) -> bytes: ...

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder, sorted. A missing folder is an empty one."""

    @abstractmethod
    def write(self, key: str, content: bytes = b"") -> None: ...

    def jot(self, key: str, content: bytes) -> None:
        """A faster write, which outlasts the process but may be garbled by a power cut."""
        self.write(key, content)

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write unless the file exists. Of many callers at once, one gets True."""

    @abstractmethod
    def adopt(self, folder: str, draft: Path) -> None:
        """Take over the files of a scratch folder, under a key that nobody has used."""

    @abstractmethod
    def borrow(self, folder: str) -> AbstractContextManager[Path]:
        """A local folder with those files, for reading."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """A missing file is no error."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None: ...

    def load(self, key: str, kind: type[Stored]) -> Stored | None:
        try:
            return kind.model_validate_json(self.read(key))
        except FileNotFoundError:
            return None


def dump(value: BaseModel) -> bytes:
    return value.model_dump_json().encode()
