"""What every kind of moving picture gives to the sampler."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from scopewise_media.frame import Picture
from scopewise_schemas.errors import InputError


class DamageError(InputError):
    """One picture can't be decoded. Those around it may be whole."""


class Shot(NamedTuple):
    time_s: float
    end_s: float
    develop: Callable[[int | None], Picture]
    """Makes the upright RGB picture, which is costly, or raises `DamageError`. Given a least side,
    it may make a smaller picture whose sides are no shorter than that."""


class Loss(NamedTuple):
    """Frames are missing from here to the next shot, or to the end if there is none."""

    recording_end_s: float | None = None
    """Where the recording should end, if that is known."""


class Footage(Protocol):
    duration_s: float | None
    """As the header states it."""
    tick_s: float
    """How far rounding may have moved a time."""
    assumed_fps: float | None
    """Set if the file states neither times nor a frame rate."""

    def shots(self, slot_of: Callable[[float], int]) -> Iterator[Shot | Loss]:
        """It may leave out a shot that is neither the first in its slot nor the last of all."""
