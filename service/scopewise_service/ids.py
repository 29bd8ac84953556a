"""Makes and parses the ids of exams and streams."""

import re
import secrets
import time
from datetime import datetime
from typing import NamedTuple, Self

_ID = re.compile(r"[0-9a-f]{32}")


class Ref(NamedTuple):
    """Pairs an id with its owner, so that one key can't reach another's exams."""

    id: str
    owner: str

    @classmethod
    def parse(cls, name: str) -> Self:
        found, _, owner = name.partition(".")
        return cls(found, owner)

    def __str__(self) -> str:
        return f"{self.id}.{self.owner}"

    @property
    def is_well_formed(self) -> bool:
        return bool(_ID.fullmatch(self.id))

    @property
    def age_s(self) -> float:
        return time.time() - int(self.id[:14], 16) / 1e6


def key_of(ref: Ref, name: str = "") -> str:
    """Return the storage key of an exam's folder, or of a file in it."""
    return f"exams/{ref.owner}/{ref.id}/{name}".rstrip("/")


def new_id() -> str:
    """Return an id that sorts by age and can't be guessed."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def first_id_at(moment: datetime) -> str:
    """Return what sorts before every id from this moment on, and after every earlier one."""
    return f"{min(max(round(moment.timestamp() * 1e6), 0), 16**14 - 1):014x}"


def ids_among(names: list[str]) -> list[str]:
    return [name for name in names if _ID.fullmatch(name)]


def refs_among(names: list[str]) -> list[Ref]:
    """Parse names, leaving out what a file manager or a network file system puts in a folder."""
    return [ref for ref in map(Ref.parse, names) if ref.is_well_formed and ref.owner]
