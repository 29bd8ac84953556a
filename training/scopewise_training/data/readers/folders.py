"""Finds a dataset's files, wherever its archives were unpacked."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from scopewise_schemas.errors import InputError, LimitError
from scopewise_training.data.cases import Dataset, ProblemLog

MAX_FILES = 2_000_000
PICTURE = r"\.(?:jpe?g|png|bmp|tiff?|webp|p[bgnp]m)"
VIDEO = r"\.(?:mp4|m4v|mov|mkv|webm|avi|wmv|flv|mxf|dv|mpe?g|m2?ts|ts|vob|h26[45])"
RECORDING = rf"(?:{VIDEO}|{PICTURE}|\.dcm)"
_IGNORED_PREFIXES = (".", "~$", "__MACOSX")
"""The names of hidden files, of Excel's locks and of macOS's leftovers begin with these."""


class Folder:
    """Lists the files below a folder once, and searches them by pattern."""

    def __init__(self, root: Path) -> None:
        # Paths are compared, so none may hold "..". Otherwise a link keeps its own name.
        self.root = root.resolve() if ".." in root.parts else root.absolute()

    def matching(self, ending: str) -> list[tuple[re.Match[str], Path]]:
        """Return the files whose path ends in this pattern, in any case, in order of name."""
        search = re.compile(f"/(?:{ending})$", re.IGNORECASE).search
        found = [match for name in self._names if (match := search(name))]
        found.sort(key=lambda match: (_natural(match[0]), match.string))
        return [(match, Path(match.string)) for match in found]

    def one(self, ending: str, what: str) -> Path:
        found = self.matching(ending)
        if len(found) != 1:
            raise InputError(f"DATA must hold exactly one {what}, and has {len(found)}.")
        return found[0][1]

    def by_name(self, ending: str) -> dict[str, list[Path]]:
        """Return the matching files, keyed by the pattern's first group, in lower case."""
        files = defaultdict(list)
        for match, path in self.matching(ending):
            files[match[1].casefold()].append(path)
        return dict(files)

    @cached_property
    def _names(self) -> list[str]:
        names = []
        for name in self._walk():
            names.append(name)
            if len(names) > MAX_FILES:
                raise LimitError(f"DATA holds more files than the limit of {MAX_FILES:,}.")
        return names

    def _walk(self) -> Iterator[str]:
        seen = set()
        for name, folders, files in os.walk(self.root, followlinks=True):
            if (real := os.path.realpath(name)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(
                folder for folder in folders if not folder.startswith(_IGNORED_PREFIXES)
            )
            parent = Path(name).as_posix()
            yield from (
                f"{parent}/{file}" for file in files if not file.startswith(_IGNORED_PREFIXES)
            )


def only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError("Several files in DATA have its name. Keep one.")
    return paths[0]


def _natural(name: str) -> str:
    """Return a key that sorts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


class PublicDataset(NamedTuple):
    """Describes how a public dataset is recognised and read, as it is downloaded."""

    marker: str
    """The dataset is recognised by a file of this pattern."""
    read: Callable[[Folder, float, ProblemLog], Dataset]
    also: tuple[str, ...] = ()
    """These files must be there too, where the marker is an everyday name."""

    def is_in(self, folder: Folder) -> bool:
        return all(folder.matching(pattern) for pattern in (self.marker, *self.also))
