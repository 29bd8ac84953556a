"""Places the clock face on a picture of the cervix, and draws it with each hour's result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from scopewise_media.frame import Picture

HOURS = 12
DEGREES_PER_HOUR = 360 / HOURS

Points = NDArray[np.float64]

# Okabe and Ito's sky blue and yellow stay apart for every kind of colour blindness.
_BIOPSY = (86, 180, 233, 255)
_GAUGE = (240, 228, 66, 255)
_INK = (16, 16, 20, 255)
_PAPER = (255, 255, 255, 255)
_SPOKE = (255, 255, 255, 150)
_SHADOW = (0, 0, 0, 110)

_SMOOTH_SIDE = 1000
"""The overlay is drawn at least this large, since Pillow's shapes have jagged edges."""


@dataclass(frozen=True)
class Dial:
    """Holds the position and orientation of the clock face in a picture."""

    centre: tuple[float, float] = (0.5, 0.5)
    """The centre is given as shares of the picture's width and height, from its top left corner."""
    rotation_deg: float = 0
    """12 o'clock lies this far clockwise from the picture's top."""
    mirrored: bool = False
    """If it is set, the hours run anticlockwise in the picture."""

    def bearing_deg(self, hour: float) -> float:
        """Return the direction of an hour in the picture, clockwise from its top."""
        return (self.rotation_deg + self._sense * hour * DEGREES_PER_HOUR) % 360

    def hour_map(self, width: int, height: int, pixel_aspect: float = 1) -> NDArray[np.int64]:
        """Return the hour, 1 to 12, in whose 30° sector each pixel lies."""
        right = pixel_aspect * (np.arange(width) + 0.5 - self.centre[0] * width)
        up = self.centre[1] * height - (np.arange(height)[:, None] + 0.5)
        turn_deg = self._sense * (np.degrees(np.arctan2(right, up)) - self.rotation_deg)
        hours: NDArray[np.int64] = np.floor(turn_deg / DEGREES_PER_HOUR + 0.5).astype(np.int64)
        return (hours - 1) % HOURS + 1

    @property
    def _sense(self) -> int:
        return -1 if self.mirrored else 1


def draw_clock(
    picture: Picture, dial: Dial, probabilities: Sequence[float], biopsy_hours: Sequence[int]
) -> Picture:
    """Lay the dial over a picture.

    The yellow arc round each hour's number is its probability, a full circle being 1.
    A biopsy hour has a blue number plate, and its sector is outlined.
    """
    height, width = picture.shape[:2]
    zoom = -(-_SMOOTH_SIDE // max(width, height))
    face = _ClockOverlay(dial, zoom * width, zoom * height, smallest_badge=10 * zoom)
    face.draw_spokes()
    for hour in biopsy_hours:
        face.outline_sector(hour)
    places = face.badge_places()
    for hour, probability in zip(range(1, HOURS + 1), probabilities, strict=True):
        face.draw_badge(places[hour - 1], hour, probability, hour in biopsy_hours)
    overlay = face.overlay.reduce(zoom)
    drawn = Image.fromarray(picture)
    drawn.paste(overlay, mask=overlay)
    return np.array(drawn)


class _ClockOverlay:
    """Draws a transparent clock face. Its rim is a circle, flattened where the picture ends."""

    def __init__(self, dial: Dial, width: int, height: int, smallest_badge: float) -> None:
        self.overlay = Image.new("RGBA", (width, height))
        self._pen = ImageDraw.Draw(self.overlay)
        self._dial = dial
        self._size = np.array([width, height], dtype=float)
        self._centre = self._size * dial.centre
        side = min(width, height)
        self._badge = min(max(0.04 * side, smallest_badge), 0.09 * side)
        self._radius = 0.45 * side

    def draw_spokes(self) -> None:
        for way in self._directions(np.arange(HOURS) + 0.5):
            self._stroke(self._centre + np.outer((0.14, 1), self._radius * way), _SPOKE, 0.07)
        for arm in 0.4 * self._badge * np.eye(2):
            self._stroke([self._centre - arm, self._centre + arm], _PAPER, 0.1)

    def outline_sector(self, hour: int) -> None:
        arc = self._radius * self._directions(np.linspace(hour - 0.5, hour + 0.5, 16))
        self._stroke(
            self._centre + np.vstack([0.14 * arc[::-1], arc, 0.14 * arc[-1]]), _BIOPSY, 0.2
        )

    def draw_badge(self, place: Points, hour: int, probability: float, is_biopsy: bool) -> None:
        x, y = place
        plate, figure = (_BIOPSY, _INK) if is_biopsy else (_INK, _PAPER)
        self._pen.circle((x, y), self._badge, _INK)
        self._pen.circle((x, y), 0.68 * self._badge, plate)
        gauge = [*(place - 0.95 * self._badge), *(place + 0.95 * self._badge)]
        self._pen.arc(gauge, -90, 360 * probability - 90, _GAUGE, round(0.2 * self._badge))
        font = ImageFont.load_default(max(1, self._badge))
        self._pen.text((x, y), str(hour), figure, font, "mm", stroke_width=self._badge / 40)

    def badge_places(self) -> Points:
        """Return each hour's place on the rim, slid along it until it clears the others."""
        steps = 60
        rim = self._rim(1 + np.arange(HOURS * steps + 1) / steps)
        along = np.append(0, np.cumsum(np.linalg.norm(np.diff(rim, axis=0), axis=1)))
        # Wide enough for two badges on either side of a corner.
        gap = min(3.2 * self._badge, along[-1] / HOURS)
        places = along[:-1:steps].copy()
        for _ in range(200):
            overlap = np.maximum(gap - np.diff(places, append=places[0] + along[-1]), 0)
            places += (np.roll(overlap, 1) - overlap) / 2
        return np.column_stack([np.interp(places % along[-1], along, axis) for axis in rim.T])

    def _rim(self, hours: ArrayLike) -> Points:
        low, high = 1.1 * self._badge, self._size - 1.1 * self._badge
        hub = np.clip(self._centre, low + 1, high - 1)
        ways = self._directions(hours)
        room = np.where(ways > 0, high - hub, hub - low) / np.maximum(abs(ways), 1e-9)
        return np.asarray(hub + ways * np.minimum(room.min(axis=1), self._radius)[:, None])

    def _directions(self, hours: ArrayLike) -> Points:
        bearings = np.radians([self._dial.bearing_deg(hour) for hour in np.ravel(hours)])
        return np.column_stack([np.sin(bearings), -np.cos(bearings)])

    def _stroke(self, points: ArrayLike, colour: tuple[int, ...], weight: float) -> None:
        """Draw a line with a dark edge, which shows on pale and dark tissue alike."""
        path = np.ravel(points).tolist()
        for ink, share in ((_SHADOW, weight + 0.12), (colour, weight)):
            self._pen.line(path, ink, max(1, round(share * self._badge)), joint="curve")
