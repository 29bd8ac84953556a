"""Draws a colonoscopy with polyps in view at known times.

The colon's wall is seen as a tunnel. Harmless things on it draw the eye, as the polyps do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from scopewise_media.frame import Mask, Picture, Plane
from scopewise_media.tasks import rendering
from scopewise_media.tasks.base import HEIGHT, WIDTH, MediaTask, Phantom
from scopewise_media.tasks.rendering import (
    MIDDLE,
    Camera,
    SmoothMotion,
    Sprite,
    blend,
    noise,
    ramp,
    shade,
)
from scopewise_schemas.results import Episode

_WALL_SIZE = 640
_TUNNEL_SIZE = 560
_SPRITE_SIZE = 112


@dataclass(frozen=True)
class _WallObject:
    """Holds something on the wall that is in view from `start_s` until just before `end_s`."""

    sprite: Sprite
    start_s: float
    end_s: float
    angle_rad: float


class ColonoscopyPhantom(Phantom):
    """Draws a scope moving along a colon. A seed's healthy video lacks only the polyps."""

    episodes: list[Episode]

    def __init__(self, seed: int, healthy: bool = False) -> None:
        super().__init__(seed)
        random = self._random("colonoscopy")
        self.duration_s = float(random.integers(16, 25))
        self.episodes = [] if healthy else _episodes(self._random("episodes"), self.duration_s)
        self._aim = SmoothMotion(random, random.uniform(6, 11))
        self._push = SmoothMotion(random, random.uniform(4, 8))
        self._speed = random.uniform(14, 32) * random.choice([-1, 1])
        aperture = rendering.octagonal_aperture(*random.uniform((152, 130, 38), (170, 138, 60)))
        self._camera = Camera(random, falloff=0.25, aperture=aperture)

    def has_polyp(self, time_s: float) -> bool:
        return any(episode.start_s <= time_s < episode.end_s for episode in self.episodes)

    def lesion_mask(self, time_s: float) -> Mask:
        marks = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        for polyp, place in self._in_view(self._polyps, time_s):
            Sprite(np.full_like(polyp.canvas, 255), polyp.opacity).paste(marks, place)
        return marks[..., 0] > 180

    def picture(self, time_s: float) -> Picture:
        depth, twist = self._push(time_s) * (22, 30) + (self._speed * time_s, 0)
        scene = look_along(self._wall, self._lumen(time_s), depth, twist)
        for sprite, place in self._in_view(self._distractors + self._polyps, time_s):
            sprite.paste(scene, place)
        return self._camera.expose(scene, time_s)

    def truth(self) -> dict[str, Any]:
        return {"episodes": [episode.model_dump(mode="json") for episode in self.episodes]}

    def _lumen(self, time_s: float) -> NDArray[np.float64]:
        return np.asarray(MIDDLE + self._aim(time_s) * (55, 40))

    def _in_view(
        self, objects: list[_WallObject], time_s: float
    ) -> list[tuple[Sprite, NDArray[np.float64]]]:
        """Return each thing in view and its place, which follows the wall but stays in view."""
        placed = []
        for thing in objects:
            if thing.start_s <= time_s < thing.end_s:
                progress = (time_s - thing.start_s) / (thing.end_s - thing.start_s)
                distance = 72 + np.sign(self._speed) * 30 * (progress - 0.5)
                outwards = rendering.heading(thing.angle_rad - 0.3 * self._push(time_s)[1])
                offset = (self._lumen(time_s) - MIDDLE) / 2 + distance * outwards * (1, 0.85)
                placed.append((thing.sprite, MIDDLE + offset))
        return placed

    @cached_property
    def _wall(self) -> Picture:
        return paint_wall(self._random("wall"))

    @cached_property
    def _polyps(self) -> list[_WallObject]:
        random = self._random("polyps")
        return [_place(random, paint_polyp, e.start_s, e.end_s) for e in self.episodes]

    @cached_property
    def _distractors(self) -> list[_WallObject]:
        random = self._random("distractors")
        return [
            _place(random, paint, start_s, start_s + random.uniform(2, 5))
            for paint in (paint_residue, paint_bubble)
            for start_s in random.uniform(-1, self.duration_s - 1, random.integers(2, 4))
        ]


def _place(
    random: Generator, paint: Callable[[Generator], Sprite], start_s: float, end_s: float
) -> _WallObject:
    return _WallObject(paint(random), start_s, end_s, random.uniform(0, 2 * np.pi))


def _episodes(random: Generator, duration_s: float) -> list[Episode]:
    """Return one or two episodes, each in its own part of the video and at least 3 s apart."""
    count = int(random.integers(1, 3))
    part_s = duration_s / count
    episodes = []
    for part in range(count):
        length_s = random.integers(4, 11) / 2
        start_s = part * part_s + random.integers(3, int(2 * (part_s - length_s)) - 2) / 2
        episodes.append(Episode(start_s=start_s, end_s=start_s + length_s, peak_score=1))
    return episodes


def paint_wall(random: Generator) -> Picture:
    """Paint the wall unrolled, with rows along the colon and columns round it. It tiles."""
    size = _WALL_SIZE
    wall = rendering.flesh(random, size, (230, 144, 120), (214, 116, 100))
    wall = blend(
        wall, (168, 52, 52), 0.6 * rendering.vessels(random, size, int(random.integers(90, 160)))
    )
    along = np.arange(size)[:, None] + 9 * noise(random, size, 110)
    fold = along * random.integers(8, 13) / size % 1
    # Each fold has a lit crest, and hides a shadow behind it.
    folds = 1 - random.uniform(0.25, 0.4) * ramp(fold, 0.45, 0.93) * ramp(fold, 1, 0.95)
    wall = shade(wall, folds * rendering.relief(random, size))
    return rendering.to_picture(blend(wall, rendering.GLINT, rendering.glints(random, size, 45)))


def look_along(wall: Picture, lumen: ArrayLike, depth: float, twist: float) -> Picture:
    """Show the wall as a tunnel that vanishes at the pixel `lumen`. Moves are in wall pixels."""
    left, top = np.round(_TUNNEL_SIZE / 2 - rendering.as_plane(lumen)).astype(int)
    columns, rows, light = (part[top : top + HEIGHT, left : left + WIDTH] for part in _tunnel())
    columns, rows = columns + float(twist % _WALL_SIZE), rows - float(depth % _WALL_SIZE)
    tunnel = cv2.remap(wall, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return np.asarray(cv2.multiply(tunnel, light, scale=1 / 255), np.uint8)


@cache
def _tunnel() -> tuple[Plane, Plane, Picture]:
    distance, bearing_deg = rendering.polar(_TUNNEL_SIZE)
    columns = bearing_deg / 360 * _WALL_SIZE
    rows = _WALL_SIZE / (2 * np.pi) * 1.5 * np.log(distance + 12)
    light = 255 * (0.12 + 0.88 * ramp(distance, -5, 95))
    return (
        rendering.as_plane(columns),
        rendering.as_plane(rows),
        rendering.to_picture(np.dstack([light] * 3)),
    )


def paint_polyp(random: Generator) -> Sprite:
    """Paint a red, pitted dome that casts a shadow. It is opaque where the polyp is."""
    size, radius = _SPRITE_SIZE, random.uniform(26, 40)
    outline = _lump(random, radius, raggedness=0.04)
    dome = np.sqrt(np.clip(1 - outline**2, 0, 1))
    pits = 1 - 0.2 * ramp(noise(random, size, 3), 0.3, 1.3)
    polyp = shade(
        rendering.flesh(random, size, (226, 104, 100), (204, 78, 86)), pits * (0.62 + 0.45 * dome)
    )
    x, y = random.uniform(-0.3, 0.3, 2) * radius
    polyp = blend(polyp, rendering.GLINT, ramp(rendering.oval(size, x, y, (4, 2.5), x), 1.3, 0.7))
    body, shadow = ramp(outline, 1.03, 0.97), 0.45 * ramp(outline, 1.3, 0.95)
    return Sprite(blend(polyp, (50, 16, 16), 1 - body), np.maximum(body, shadow))


def paint_residue(random: Generator) -> Sprite:
    """Paint a ragged fleck of stool."""
    stool = rendering.flesh(random, _SPRITE_SIZE, (196, 160, 62), (150, 112, 40))
    outline = _lump(random, random.uniform(12, 28), raggedness=0.25)
    return Sprite(
        shade(stool, rendering.relief(random, _SPRITE_SIZE)), 0.85 * ramp(outline, 1.1, 0.7)
    )


def paint_bubble(random: Generator) -> Sprite:
    """Paint a bubble, which is round like a polyp, but clear."""
    outline = _lump(random, random.uniform(14, 30), raggedness=0)
    film = np.full(
        (_SPRITE_SIZE, _SPRITE_SIZE, 3), rendering.tint(random, (244, 226, 208)), np.float32
    )
    return Sprite(film, ramp(outline, 1.05, 0.97) * (0.12 + 0.5 * ramp(outline, 0.75, 1)))


def _lump(random: Generator, radius: float, raggedness: float) -> Plane:
    radii = radius, radius * random.uniform(0.8, 1)
    outline = rendering.oval(_SPRITE_SIZE, 0, 0, radii, random.uniform(0, np.pi))
    return outline + raggedness * noise(random, _SPRITE_SIZE, 14)


TASK = MediaTask(ColonoscopyPhantom)
