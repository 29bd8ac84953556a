"""Crops each picture to the scope's field of view, and says when it can't be assessed."""

import math
from dataclasses import dataclass, replace

from scopewise_media.fov_detection import FieldOfView, find_fov
from scopewise_media.frame import Box, Frame, Picture
from scopewise_media.quality import find_fault
from scopewise_media.shortage import reporting_shortage

# The crop ignores changes up to these shares of the picture's short side.
OUTWARD_SLACK = 0.02
INWARD_SLACK = 0.04

# A change counts as lasting after this long and this many pictures.
LASTING_S = 10
LASTING_FRAMES = 3


@dataclass(frozen=True)
class CandidateFov:
    """Holds the field of view that the latest pictures show instead of the current one."""

    field: FieldOfView
    since_s: float
    frames: int = 1


@dataclass(frozen=True)
class CropState:
    """Holds all that a cropper remembers. Stream states store these fields by their names."""

    width: int
    height: int
    field: FieldOfView
    rival: CandidateFov | None = None
    """It is the candidate that will replace `field` if it lasts."""


@dataclass
class FovCropper:
    """Crops the pictures of one recording or stream steadily, going by past pictures only."""

    state: CropState | None = None

    @reporting_shortage()
    def crop(self, picture: Picture, time_s: float, *, adapt: bool = True) -> Frame:
        """Crop and check a picture. Only a usable one, given with `adapt`, moves the crop."""
        height, width = picture.shape[:2]
        seen = find_fov(picture)
        current = _rescaled(self.state, width, height)
        state = _updated(current, seen, time_s) if current else CropState(width, height, seen)
        # After a change of layout the crop is stale, so a distinct field is checked by itself.
        fault = find_fault((seen if seen.distinct else state.field).box.crop(picture))
        if adapt and not fault:
            self.state = current = state
        box = (current or state).field.box
        return Frame(time_s, box.crop(picture), box, fault, whole_size=(width, height))


def _rescaled(state: CropState | None, width: int, height: int) -> CropState | None:
    """Return the state at this resolution. A new aspect ratio is a new layout, and has none."""
    if state is None or (width, height) == (state.width, state.height):
        return state
    if not math.isclose(width / state.width, height / state.height, rel_tol=0.01):
        return None
    box = state.field.box.rescaled((state.width, state.height), (width, height))
    return CropState(width, height, FieldOfView(box, state.field.distinct))


def _updated(state: CropState, seen: FieldOfView, time_s: float) -> CropState:
    """Grow the crop at once, so that no tissue is lost, but shrink it only if a change lasts."""
    current = state.field
    short_side = min(state.width, state.height)
    wider = current.box.union(seen.box)
    reaches_out = _gap(wider, current.box) > OUTWARD_SLACK * short_side
    if not reaches_out and _gap(seen.box, current.box) <= INWARD_SLACK * short_side:
        distinct = current.distinct or seen.distinct
        return replace(state, field=FieldOfView(current.box, distinct), rival=None)
    if reaches_out and (seen.distinct or not current.distinct):
        return replace(state, field=FieldOfView(wider, seen.distinct), rival=None)
    if not reaches_out and not seen.distinct:
        return state  # A dark moment says nothing about where the field ends.

    # What is left is a smaller field, or light beyond a known edge, which is most often glare.
    candidate = _extended(state.rival, seen, time_s)
    if time_s - candidate.since_s < LASTING_S or candidate.frames < LASTING_FRAMES:
        return replace(state, rival=candidate)
    box, distinct = candidate.field
    field = FieldOfView(box if distinct else current.box.union(box), distinct)
    return replace(state, field=field, rival=None)


def _extended(candidate: CandidateFov | None, seen: FieldOfView, time_s: float) -> CandidateFov:
    if candidate is None:
        return CandidateFov(seen, time_s)
    box, distinct = candidate.field
    field = FieldOfView(box.union(seen.box), distinct or seen.distinct)
    return CandidateFov(field, candidate.since_s, candidate.frames + 1)


def _gap(a: Box, b: Box) -> int:
    return max(abs(side - other) for side, other in zip(a, b, strict=True))
