"""Draws a gallbladder operation with known phases, from painted scenes and instruments."""

from bisect import bisect_right
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from scopewise_media.frame import Picture
from scopewise_media.tasks import rendering
from scopewise_media.tasks.base import MediaTask, Phantom
from scopewise_media.tasks.rendering import (
    MIDDLE,
    Camera,
    SmoothMotion,
    blend,
    noise,
    oval,
    ramp,
    shade,
)
from scopewise_schemas.results import Segment

_SIZE = 448
_ABSENCE_S = 2.2
_SHAFT = (62, 60, 66)


class _AbdomenState(Enum):
    """Names what the scope sees at some point of the operation."""

    COVERED = auto()
    """Fat still hides the gallbladder's neck."""
    EXPOSED = auto()
    BAGGED = auto()
    BLEEDING = auto()
    PORT = auto()
    """The scope sees the abdominal wall, where the bag leaves."""


class _Instrument(Enum):
    """Names an instrument that can be drawn."""

    GRASPER = auto()
    HOOK = auto()
    CLIPPER = auto()
    BIPOLAR = auto()


class _PhaseSpec(NamedTuple):
    """Holds what one phase shows, and how long it may last."""

    scene: _AbdomenState
    instrument: _Instrument
    shortest_s: int
    longest_s: int


# The two dissections look the same: only what came before tells them apart.
_PHASE_SPECS = {
    "Preparation": _PhaseSpec(_AbdomenState.COVERED, _Instrument.GRASPER, 6, 11),
    "CalotTriangleDissection": _PhaseSpec(_AbdomenState.EXPOSED, _Instrument.HOOK, 15, 22),
    "ClippingCutting": _PhaseSpec(_AbdomenState.EXPOSED, _Instrument.CLIPPER, 8, 13),
    "GallbladderDissection": _PhaseSpec(_AbdomenState.EXPOSED, _Instrument.HOOK, 12, 20),
    "GallbladderPackaging": _PhaseSpec(_AbdomenState.BAGGED, _Instrument.GRASPER, 6, 11),
    "CleaningCoagulation": _PhaseSpec(_AbdomenState.BLEEDING, _Instrument.BIPOLAR, 7, 13),
    "GallbladderRetraction": _PhaseSpec(_AbdomenState.PORT, _Instrument.GRASPER, 6, 10),
}
PHASES = tuple(_PHASE_SPECS)
"""These are the phases of Cholec80, in order."""


class SurgeryPhantom(Phantom):
    """Draws the seven phases in order, each a whole number of seconds long."""

    segments: list[Segment]

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        random = self._random("surgery")
        self.segments = []
        self._absences_s: list[float] = []
        self.duration_s = 0.0
        for phase, spec in _PHASE_SPECS.items():
            start_s = self.duration_s
            self.duration_s += int(random.integers(spec.shortest_s, spec.longest_s + 1))
            self.segments.append(Segment(phase=phase, start_s=start_s, end_s=self.duration_s))
            if random.random() < 0.7:
                self._absences_s.append(random.uniform(start_s + 3.5, self.duration_s - 2))
        self._pan, self._lens, self._hand, self._wrist = (
            SmoothMotion(random, period_s * random.uniform(0.7, 1.4)) for period_s in (11, 17, 4, 3)
        )
        self._zoom, self._turn_deg = random.uniform((1, -20), (1.2, 20))
        self._port_rad = random.uniform(-0.6, 0.7)
        aperture = rendering.round_aperture(random.uniform(138, 168))
        self._camera = Camera(random, falloff=0.45, aperture=aperture)

    def phase(self, time_s: float) -> str:
        return PHASES[bisect_right([segment.start_s for segment in self.segments[1:]], time_s)]

    def picture(self, time_s: float) -> Picture:
        spec = _PHASE_SPECS[self.phase(time_s)]
        zoom, turn_deg = self._lens(time_s) * (0.12, 10) + (self._zoom, self._turn_deg)
        target = MIDDLE + 30 * self._pan(time_s)
        scene = rendering.view(self._scenes[spec.scene], target, zoom, turn_deg)

        swing, opening = self._wrist(time_s)
        angle_rad = self._port_rad + 0.15 * swing
        withdrawn = 280 * self._absence(time_s) - 15
        tip = target + 26 * self._hand(time_s) + withdrawn * rendering.heading(angle_rad)
        draw_instrument(scene, spec.instrument, tip, angle_rad, abs(opening))
        return self._camera.expose(scene, time_s)

    def truth(self) -> dict[str, Any]:
        return {"segments": [segment.model_dump(mode="json") for segment in self.segments]}

    def _absence(self, time_s: float) -> float:
        """Return 0 while the instrument is at work, and 1 while it is out of view."""
        gap_s = min((abs(time_s - middle_s) for middle_s in self._absences_s), default=np.inf)
        return float(rendering.ramp(gap_s, _ABSENCE_S / 2, _ABSENCE_S / 4))

    @cached_property
    def _scenes(self) -> dict[_AbdomenState, Picture]:
        return paint_scenes(self._random("abdomen"))


def paint_scenes(random: Generator) -> dict[_AbdomenState, Picture]:
    """Paint one patient's abdomen as the operation goes on."""
    ragged = noise(random, _SIZE, 40) + 0.25 * noise(random, _SIZE, 10)
    veins = rendering.vessels(random, _SIZE, int(random.integers(50, 90)))
    down = np.arange(_SIZE)[:, None] - _SIZE / 2 + 12 * ragged
    x, y, turn = random.uniform((-25, -35, 1.1), (25, -10, 2))
    organ = oval(_SIZE, x, y, (random.uniform(75, 95), random.uniform(44, 56)), turn)
    organ += 0.04 * ragged

    liver = rendering.flesh(random, _SIZE, (138, 66, 70), (112, 50, 62))
    lobules = 0.8 + 0.25 * np.minimum(abs(noise(random, _SIZE, 13)), 1)
    fat = shade(rendering.flesh(random, _SIZE, (226, 178, 98), (214, 138, 92)), lobules)
    sac = rendering.flesh(random, _SIZE, (176, 176, 168), (196, 156, 156))
    sac = shade(blend(sac, (150, 50, 60), 0.7 * veins), 1 - 0.4 * ramp(organ, 0.3, 1.1))
    bed = blend(blend(liver, fat, ramp(down, 72, 80)), (150, 84, 58), ramp(organ, 1.05, 0.9))
    exposed = blend(bed, sac, ramp(organ, 1.08, 1.02))
    wall = blend(
        rendering.flesh(random, _SIZE, (214, 146, 140), (196, 116, 112)), (150, 40, 56), veins
    )
    trocar = oval(_SIZE, x - 110, y - 90, (150, 34), 0.75)
    wall = blend(wall, (84, 96, 122), ramp(trocar, 1.02, 0.98))
    wall = shade(wall, 1 - 0.45 * np.exp(-(((trocar - 1) / 0.3) ** 2)))

    scenes = {
        _AbdomenState.COVERED: blend(exposed, fat, ramp(down, -24, -16)),
        _AbdomenState.EXPOSED: exposed,
        _AbdomenState.BAGGED: _with_bag(random, bed, x, 15, 100),
        _AbdomenState.BLEEDING: blend(
            bed, (112, 10, 18), 0.9 * ramp(organ + 0.3 * ragged, 1.5, 1.3)
        ),
        _AbdomenState.PORT: _with_bag(random, wall, x + 10, y + 30, 60),
    }
    gain, shine = rendering.relief(random, _SIZE), rendering.glints(random, _SIZE, 28)
    return {
        scene: rendering.to_picture(blend(shade(canvas, gain), rendering.GLINT, shine))
        for scene, canvas in scenes.items()
    }


def _with_bag(
    random: Generator, canvas: rendering.Canvas, x: float, y: float, radius: float
) -> rendering.Canvas:
    outline = oval(_SIZE, x, y, (radius, 0.7 * radius), random.uniform(0, np.pi))
    creases = np.minimum(abs(noise(random, _SIZE, 26)), 1)
    cover = ramp(outline + 0.08 * noise(random, _SIZE, 30), 1.02, 0.98)
    return blend(canvas, rendering.tint(random, (216, 220, 228)), cover * (0.92 - 0.35 * creases))


def draw_instrument(
    picture: Picture, kind: _Instrument, tip: NDArray[np.float64], angle_rad: float, opening: float
) -> None:
    """Draw an instrument that enters from the direction `angle_rad`, its jaws open by 0 to 1."""
    back = rendering.heading(angle_rad)
    hinge = tip + 40 * back

    def draw_jaws(width: float, colour: tuple[int, int, int]) -> None:
        for side in (-1, 1):
            jaw = rendering.heading(angle_rad + side * (0.12 + 0.3 * opening))
            rendering.draw_rod(picture, hinge, hinge - 44 * jaw, width, colour)

    match kind:
        case _Instrument.GRASPER:
            draw_jaws(8, rendering.STEEL)
            rendering.draw_rod(picture, hinge, tip + 500 * back, 20, _SHAFT)
        case _Instrument.HOOK:
            rendering.draw_rod(picture, hinge, tip, 5, rendering.STEEL)
            rendering.draw_rod(
                picture, tip, tip + 13 * rendering.heading(angle_rad + 1.5), 5, rendering.STEEL
            )
            rendering.draw_rod(picture, hinge, tip + 500 * back, 24, _SHAFT)
            rendering.draw_rod(picture, tip + 28 * back, tip + 56 * back, 25, (236, 232, 220))
        case _Instrument.CLIPPER:
            draw_jaws(13, (214, 186, 96))
            rendering.draw_rod(picture, hinge, tip + 500 * back, 40, (186, 190, 198))
        case _Instrument.BIPOLAR:
            rendering.draw_rod(picture, hinge, tip + 500 * back, 24, _SHAFT)
            draw_jaws(14, (60, 104, 214))


TASK = MediaTask(SurgeryPhantom)
