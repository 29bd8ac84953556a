"""Takes the left eye's picture from a frame of 3D video that packs both."""

import struct
from typing import NamedTuple

from scopewise_media.frame import Picture

_PACKED_AXES = {1: 1, 2: 0, 5: 1}
"""Maps FFmpeg's `AVStereo3DType`s, side by side or top and bottom, to the axis they halve."""
_INVERTED = 1
_NARROWEST_EYE, _WIDEST_EYE = 0.95, 2.4
"""A scope's picture lies between square and cinema's shape. Any other has been squeezed."""


class StereoPacking(NamedTuple):
    """Says how a frame holds the two eyes' pictures."""

    axis: int
    is_right_first: bool

    def left_eye(self, picture: Picture, pixel_aspect: float) -> tuple[Picture, float]:
        """Return the left eye's half, and the aspect ratio of its pixels.

        Most recorders squeeze both eyes into an ordinary frame, and no flag says whether they did.
        """
        half = picture.shape[self.axis] // 2 or 1
        part = slice(-half, None) if self.is_right_first else slice(half)
        eye = picture[:, part] if self.axis else picture[part]
        shape = eye.shape[1] * pixel_aspect / eye.shape[0]
        stretch = 2 if shape < _NARROWEST_EYE else 0.5 if shape > _WIDEST_EYE else 1
        return eye, pixel_aspect * stretch


def read_stereo_packing(side_data: bytes) -> StereoPacking | None:
    """Parse an `AVStereo3D`. Flat video gives None, as does a packing that has no halves."""
    kind, flags = struct.unpack_from("ii", side_data)
    axis = _PACKED_AXES.get(kind)
    return None if axis is None else StereoPacking(axis, bool(flags & _INVERTED))
