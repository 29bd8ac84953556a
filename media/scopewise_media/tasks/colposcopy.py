"""Draws a colposcopy in four stages, with lesions at known hours.

The cervix is painted with its os in the middle, as each reagent leaves it.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask, Picture, Plane
from scopewise_media.tasks import rendering
from scopewise_media.tasks.base import HEIGHT, WIDTH, MediaTask, Phantom
from scopewise_media.tasks.rendering import Camera, SmoothMotion, blend, noise, oval, ramp, shade
from scopewise_schemas.base import Stage

SIZE = 512

# Each reagent leaves lesions, and healthy epithelium, this white.
_WHITENING = {Stage.SALINE: (0.06, 0), Stage.ACETIC: (0.9, 0.22), Stage.ALCOHOL: (0.55, 0.11)}
_GLINT_CLUSTERS = {Stage.SALINE: 24, Stage.ACETIC: 20, Stage.ALCOHOL: 14, Stage.IODINE: 20}

_SETTLING_S = 0.4
_COTTON = (226, 220, 212)
_SOAKED_IN_IODINE = (120, 62, 26)


class ColposcopyPhantom(Phantom):
    """Draws saline, acetic acid, alcohol and iodine, with a swab passing between the stages."""

    stages: dict[Stage, tuple[float, float]]
    """It holds when each stage's steady, sharp stretch starts and ends."""
    biopsy_hours: list[int]

    def __init__(self, seed: int, healthy: bool = False) -> None:
        super().__init__(seed)
        random = self._random("colposcopy")
        self.stages = {}
        start_s = 0.0
        for stage in Stage:
            self.duration_s = round(start_s + random.uniform(2.8, 4.4), 1)
            self.stages[stage] = (start_s, self.duration_s)
            start_s = round(self.duration_s + random.uniform(1.6, 2.1), 1)
        self.biopsy_hours = [] if healthy else _separate_hours(self._random("hours"))
        off_centre = random.uniform(0.07, 0.14) * rendering.heading(random.uniform(0, 2 * np.pi))
        self._os = (0.5 + off_centre) * (WIDTH, HEIGHT)
        self._drift = SmoothMotion(random, random.uniform(9, 16))
        self._jolt = SmoothMotion(random, 1.1)
        self._swab_path = SmoothMotion(random, 1.6)
        self._swab_angle = random.uniform(0, 2 * np.pi)
        self._camera = Camera(random, falloff=0.3)

    def centre(self, time_s: float) -> tuple[float, float]:
        """Return the os's position, as shares of the picture's width and height."""
        x, y = (self._os_pixel(time_s) + 0.5) / (WIDTH, HEIGHT)
        return float(x), float(y)

    def lesion_mask(self, time_s: float) -> Mask:
        """Mark where the lesions are, whether or not this stage shows them."""
        return (
            rendering.view(rendering.to_picture(255 * self._lesions), self._os_pixel(time_s)) > 127
        )

    def picture(self, time_s: float) -> Picture:
        stage, motion = self._nearest_stage(time_s)
        scene = rendering.view(self._scenes[stage], self._os_pixel(time_s))
        if motion > 0:
            self._draw_swab(scene, time_s, motion)
            streak = tuple(int(side) for side in 2 + motion * (5 + 14 * abs(self._jolt(time_s))))
            scene = np.asarray(cv2.blur(scene, streak), np.uint8)
        return self._camera.expose(scene, time_s)

    def truth(self) -> dict[str, Any]:
        times_s = {stage: round(sum(span) / 2, 1) for stage, span in self.stages.items()}
        return {
            "biopsy_hours": list(self.biopsy_hours),
            "centre": [round(share, 3) for share in self.centre(times_s[Stage.ACETIC])],
            "stage_times_s": {stage.value: time_s for stage, time_s in times_s.items()},
        }

    def _nearest_stage(self, time_s: float) -> tuple[Stage, float]:
        """Return the stage, and the motion: 0 in its steady stretch, rising to 1 outside."""
        time_s = min(max(time_s, 0), self.duration_s)
        gaps_s = {
            stage: max(start_s - time_s, time_s - end_s, 0)
            for stage, (start_s, end_s) in self.stages.items()
        }
        stage = min(gaps_s, key=gaps_s.__getitem__)
        return stage, min(gaps_s[stage] / _SETTLING_S, 1)

    def _os_pixel(self, time_s: float) -> NDArray[np.float64]:
        _, motion = self._nearest_stage(time_s)
        return np.asarray(self._os + 3 * self._drift(time_s) + 12 * motion * self._jolt(time_s))

    def _draw_swab(self, scene: Picture, time_s: float, motion: float) -> None:
        outwards = rendering.heading(self._swab_angle)
        tip = self._os + 60 * self._swab_path(time_s) + 330 * (1 - motion) * outwards
        brings_iodine = time_s > self.stages[Stage.ALCOHOL][1]
        rendering.draw_rod(scene, tip, tip + 400 * outwards, 16, (196, 164, 120))
        rendering.draw_rod(
            scene, tip, tip + 45 * outwards, 78, _SOAKED_IN_IODINE if brings_iodine else _COTTON
        )

    @cached_property
    def _lesions(self) -> Plane:
        return paint_lesions(self._random("lesions"), self.biopsy_hours)

    @cached_property
    def _scenes(self) -> dict[Stage, Picture]:
        return paint_stages(self._random("cervix"), self._lesions)


def _separate_hours(random: Generator) -> list[int]:
    """Return one to three hours, no two of them neighbours."""
    choices = [
        hours
        for hours in combinations(range(1, HOURS + 1), int(random.integers(1, 4)))
        if all(2 <= late - early <= HOURS - 2 for early, late in combinations(hours, 2))
    ]
    return list(choices[random.integers(len(choices))])


def paint_lesions(random: Generator, hours: Sequence[int]) -> Plane:
    """Return the opacity of a ragged petal in each hour's sector."""
    distance, bearing_deg = rendering.polar(SIZE)
    ragged = 0.07 * np.clip(noise(random, SIZE, 9), -1.5, 1.5)
    opacity = np.zeros((SIZE, SIZE), np.float32)
    for hour in hours:
        inner, outer = random.uniform(26, 38), random.uniform(82, 90)
        along = (2 * distance - inner - outer) / (outer - inner)
        off_deg = (bearing_deg - Dial().bearing_deg(hour) + 180) % 360 - 180
        across = off_deg / random.uniform(11.5, 12.8)
        opacity += ramp(np.cbrt(abs(along) ** 3 + abs(across) ** 3) + ragged, 1.08, 0.88)
    return opacity


def paint_stages(random: Generator, lesions: Plane) -> dict[Stage, Picture]:
    """Paint the same cervix at each stage. It has no top or bottom."""
    x, y = random.uniform(-14, 14, 2)
    radii = random.uniform(165, 200), random.uniform(145, 165)
    outline = oval(SIZE, x, y, radii, random.uniform(0, np.pi)) + 0.025 * noise(random, SIZE, 70)
    cervix = ramp(outline, 1.02, 0.97)
    fornix = np.exp(-(((outline - 1.02) / 0.06) ** 2))
    gain = rendering.relief(random, SIZE) * (1 - 0.2 * ramp(outline, 0.5, 1)) * (1 - 0.3 * fornix)

    slit = random.uniform(11, 19), random.uniform(6, 9)
    os = oval(SIZE, 0, 0, slit, random.uniform(0, np.pi)) + 0.12 * noise(random, SIZE, 7)
    canal, ectropion = ramp(os, 1.2, 0.7), ramp(os, random.uniform(2.2, 3), 1.2)
    blood = _blood(random) * (1 - lesions)

    bare = rendering.flesh(random, SIZE, (212, 128, 136), (198, 98, 112))
    bare = blend(
        bare, (160, 48, 66), 0.6 * rendering.vessels(random, SIZE, int(random.integers(35, 70)))
    )
    white, density = rendering.tint(random, (236, 222, 222), 3), random.uniform(0.85, 1.05)
    epithelium = cervix * ramp(noise(random, SIZE, 45), -4, 2)
    tissue = {
        stage: blend(bare, white, np.maximum(density * lesion * lesions, healthy * epithelium))
        for stage, (lesion, healthy) in _WHITENING.items()
    }
    stain = rendering.flesh(random, SIZE, (116, 54, 28), (84, 36, 22))
    stained = blend(bare, stain, ramp(outline, random.uniform(1.1, 1.4), 1))
    tissue[Stage.IODINE] = blend(stained, rendering.tint(random, (212, 162, 58)), 0.95 * lesions)

    pictures = {}
    for stage, canvas in tissue.items():
        canvas = blend(blend(canvas, (176, 58, 66), 0.75 * ectropion), rendering.BLOOD, blood)
        canvas = shade(blend(canvas, (44, 10, 16), canal), gain)
        shine = rendering.glints(random, SIZE, _GLINT_CLUSTERS[stage])
        pictures[stage] = rendering.to_picture(blend(canvas, rendering.GLINT, shine))
    return pictures


def _blood(random: Generator) -> Plane:
    """Return the opacity of a harmless smear or two, or none."""
    ragged = 0.3 * noise(random, SIZE, 6)
    opacity = np.zeros((SIZE, SIZE), np.float32)
    for _ in range(random.integers(0, 3)):
        x, y = random.uniform(45, 120) * rendering.heading(random.uniform(0, 2 * np.pi))
        radii = random.uniform(7, 16), random.uniform(3, 6)
        smear = ramp(oval(SIZE, x, y, radii, random.uniform(0, np.pi)) + ragged, 1.1, 0.7)
        opacity = np.maximum(opacity, 0.75 * smear)
    return opacity


TASK = MediaTask(ColposcopyPhantom)
