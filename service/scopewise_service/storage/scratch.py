"""Gives each process a folder for unfinished files, which another erases once it is dead."""

import errno
import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from scopewise_schemas.errors import InputError
from scopewise_service.ids import new_id

_RESERVE_BYTES, _RESERVE_SHARE = 10**9, 0.05
"""Uploads leave the smaller of these free, so that accepted exams and streams can still end."""


class Scratch:
    """Holds a lock on its folder. The kernel drops it at death, which is how `sweep` knows."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._own = root / new_id()
        self._locks = ExitStack()
        self._left_over: set[Path] = set()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(root / "sweep.lock", fcntl.LOCK_EX):
            self._own.mkdir()
            self._locks.enter_context(_locked(self._own / "alive.lock", fcntl.LOCK_EX))

    def join(self, *, alone: bool) -> None:
        """Lock the data folder. Without Redis, nothing else keeps two processes' work apart."""
        kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        try:
            self._locks.enter_context(_locked(self._root / "use.lock", kind | fcntl.LOCK_NB))
        except BlockingIOError:
            raise InputError(
                "Another scopewise process uses this data folder. "
                "Give each its own, or give all the same SCOPEWISE_REDIS_URL."
            ) from None

    def close(self) -> None:
        self._locks.close()
        shutil.rmtree(self._own, ignore_errors=True)

    def new_path(self) -> Path:
        return self._own / new_id()

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = self.new_path()
        path.mkdir()
        try:
            yield path
        finally:
            self._remove(path)

    def _remove(self, folder: Path) -> None:
        """Remove a folder. If there is no descriptor for that, `sweep` will."""
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            self._left_over.add(folder)
        else:
            self._left_over.discard(folder)

    def room(self) -> int:
        """Return how many bytes uploads may still take."""
        usage = shutil.disk_usage(self._root)
        return usage.free - min(_RESERVE_BYTES, int(usage.total * _RESERVE_SHARE))

    def require_room(self, size: int) -> None:
        if size > self.room():
            raise OSError(errno.ENOSPC, "No space left on device")

    def sweep(self) -> None:
        for folder in self._left_over.copy():
            self._remove(folder)
        with _locked(self._root / "sweep.lock", fcntl.LOCK_EX):
            for folder in self._root.iterdir():
                if folder.is_dir() and folder != self._own:
                    with (
                        suppress(BlockingIOError, FileNotFoundError),
                        _locked(folder / "alive.lock", fcntl.LOCK_EX | fcntl.LOCK_NB),
                    ):
                        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(path: Path, kind: int) -> Iterator[None]:
    # NFS wants a file open for reading under a shared lock, and for writing under an exclusive one.
    with path.open("a+") as file:
        fcntl.flock(file, kind)
        yield
