"""Crops each picture to the scope's field of view, and says when it can't be assessed."""

import math
from dataclasses import dataclass, replace

from scopewise_media.fov_detection import Field, find_field, union
from scopewise_media.frame import Box, Frame, Picture
from scopewise_media.quality import find_fault

# The crop ignores changes up to these shares of the picture's short side.
OUTWARD_SLACK = 0.02
INWARD_SLACK = 0.04

LASTING_S = 10
LASTING_FRAMES = 3


@dataclass(frozen=True)
class CandidateField:
    """What the latest frames show instead of the field that is held."""

    field: Field
    since_s: float
    frames: int = 1


@dataclass(frozen=True)
class CropState:
    """All that a viewfinder remembers."""

    width: int
    height: int
    field: Field
    rival: CandidateField | None = None


@dataclass
class FovCropper:
    """Frames the pictures of one recording or stream, from past pictures only."""

    framing: CropState | None = None

    def crop(self, picture: Picture, time_s: float, *, adapt: bool = True) -> Frame:
        """Only a usable picture, seen with `adapt`, moves the crop."""
        height, width = picture.shape[:2]
        seen = find_field(picture)
        held = _rescaled(self.framing, width, height)
        framing = _followed(held, seen, time_s) if held else CropState(width, height, seen)
        # After a change of layout the held crop is stale, so a clear sighting is judged by itself.
        fault = find_fault((seen if seen.distinct else framing.field).box.crop(picture))
        if adapt and not fault:
            self.framing = held = framing
        box = (held or framing).field.box
        return Frame(time_s, box.crop(picture), box, fault)


def _rescaled(framing: CropState | None, width: int, height: int) -> CropState | None:
    """The framing at this resolution. A new aspect ratio is a new layout, so it starts afresh."""
    if framing is None or (width, height) == (framing.width, framing.height):
        return framing
    if not math.isclose(width / framing.width, height / framing.height, rel_tol=0.01):
        return None
    box = framing.field.box.rescaled((framing.width, framing.height), (width, height))
    return CropState(width, height, Field(box, framing.field.distinct))


def _followed(framing: CropState, seen: Field, time_s: float) -> CropState:
    """Grows at once, so that no tissue is lost, but shrinks only after a lasting change."""
    held = framing.field
    short_side = min(framing.width, framing.height)
    wider = union(held.box, seen.box)
    reaches_out = _gap(wider, held.box) > OUTWARD_SLACK * short_side
    if not reaches_out and _gap(seen.box, held.box) <= INWARD_SLACK * short_side:
        return replace(framing, field=Field(held.box, held.distinct or seen.distinct), rival=None)
    if reaches_out and (seen.distinct or not held.distinct):
        return replace(framing, field=Field(wider, seen.distinct), rival=None)
    if not reaches_out and not seen.distinct:
        return framing  # A dark moment says nothing about where the field ends.

    # What is left is a smaller field, or light beyond a known edge, which is most often glare.
    rival = _joined(framing.rival, seen, time_s)
    if time_s - rival.since_s < LASTING_S or rival.frames < LASTING_FRAMES:
        return replace(framing, rival=rival)
    box = rival.field.box if rival.field.distinct else union(held.box, rival.field.box)
    return replace(framing, field=Field(box, rival.field.distinct), rival=None)


def _joined(rival: CandidateField | None, seen: Field, time_s: float) -> CandidateField:
    if rival is None:
        return CandidateField(seen, time_s)
    field = Field(union(rival.field.box, seen.box), rival.field.distinct or seen.distinct)
    return CandidateField(field, rival.since_s, rival.frames + 1)


def _gap(a: Box, b: Box) -> int:
    return max(abs(side - other) for side, other in zip(a, b, strict=True))
