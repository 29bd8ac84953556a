"""The cache: records of fixed shape in files, so that memory does not grow with a dataset."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from scopewise_training.files import atomically

Layout = np.dtype[np.void]
"""A layout lists a record's fields, each with its type and shape."""
Record = Mapping[str, Any]
"""A record maps fields to values. A field that is left out is zero."""

_RELEASE = version("scopewise")


def file_name(key: object, layout: Layout) -> str:
    """Hash a `key`, which holds all that the records depend on.

    The release is hashed too, since another may prepare frames otherwise.
    """
    return hashlib.sha256(repr((_RELEASE, key, layout.descr)).encode()).hexdigest()[:32]


def write_records(path: Path, layout: Layout, records: Iterable[Record]) -> None:
    with atomically(path) as file:
        for record in records:
            packed = np.zeros(1, layout)
            for name, value in record.items():
                packed[name] = value
            file.write(packed.data)


class MemmapCache:
    """Reads the records of several files as one sequence of rows."""

    def __init__(self, files: Sequence[Path], layout: Layout) -> None:
        self.files, self.layout = files, layout
        self.starts = np.cumsum([0, *(file.stat().st_size // layout.itemsize for file in files)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def rows_of(self, number: int) -> Tensor:
        """Return the rows that one file holds."""
        return torch.arange(*self.starts[number : number + 2].tolist())

    def batches(self, number: int, size: int) -> Iterator[Tensor]:
        rows = self.rows_of(number)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def column(self, name: str) -> "Column":
        return Column(self, name)

    def load(self, name: str) -> Tensor:
        """Read a whole column, which must be a small one."""
        return self.column(name)[np.arange(len(self))]


@dataclass(frozen=True)
class Column:
    """Reads one field's rows when they are indexed. No file stays mapped."""

    cache: MemmapCache
    name: str

    def __getitem__(self, rows: ArrayLike) -> Tensor:
        cache, wanted = self.cache, np.asarray(rows)
        values = np.empty(wanted.shape, cache.layout[self.name])
        numbers = np.searchsorted(cache.starts, wanted, "right") - 1
        for number in np.unique(numbers):
            records, here = np.memmap(cache.files[number], cache.layout, "r"), numbers == number
            values[here] = records[self.name][wanted[here] - cache.starts[number]]
        return torch.from_numpy(values)
