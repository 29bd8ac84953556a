"""Gives a case's pictures to an analyser as a recording, one at a time."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from scopewise_inference.ood import UNFAMILIAR
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.base import Side
from scopewise_schemas.results import Input, Notice
from scopewise_training.datasets.cases import Case, Shot, Take


@dataclass
class Replay:
    """It can be read once, and then holds the shots that it gave."""

    takes: Iterable[Take]
    fps: float = 1
    is_stills: bool = False
    file_count: int = 1
    expected_duration_s: float | None = None
    warnings: list[Notice] = field(default_factory=list)
    shots: list[Shot] = field(default_factory=list)

    @classmethod
    def of(cls, case: Case, fps: float) -> "Replay":
        return cls(case.takes(), fps, case.is_stills, len(case.shots) if case.is_stills else 1)

    @property
    def stated_sides(self) -> list[Side | None]:
        return [None] * self.file_count

    @property
    def input(self) -> Input:
        duration_s = self.shots[-1].time_s + 1 / self.fps if self.shots else 0
        return Input(duration_s=duration_s, frames_read=len(self.shots), partial=False)

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        return (take.frame for take in self._read())

    def pictures(self, fps: float) -> Iterator[tuple[float, Picture]]:
        for position, take in enumerate(self._read()):
            yield position if self.is_stills else take.frame.time_s, take.uncropped

    def _read(self) -> Iterator[Take]:
        for take in self.takes:
            self.shots.append(take.shot)
            yield take


def warns_of_unfamiliar(warnings: Iterable[Notice]) -> bool:
    return any(warning.code == UNFAMILIAR for warning in warnings)


def pseudonym(patient: str) -> str:
    return hashlib.sha256(patient.encode(errors="replace")).hexdigest()[:16]
