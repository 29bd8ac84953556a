"""Phantom recordings as labelled cases."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from scopewise_media.phantoms import (
    PHASES,
    ColonoscopyPhantom,
    ColposcopyPhantom,
    MammographyPhantom,
    SurgeryPhantom,
)
from scopewise_schemas.base import Side, Task
from scopewise_training.datasets.cases import Case, Dataset, Shot

TRAINING_SEEDS = 1_000_000
"""The first seed to train on. It is far from those that people type."""
EVALUATION_SEEDS = 2_000_000
CALIBRATION_SEEDS = 3_000_000
SYNTHETIC_ONLY = {
    "phantom_model": "This model was trained on synthetic recordings. It says nothing about "
    "real tissue."
}


def draw(task: Task, seeds: range, fps: float) -> Dataset:
    shots, is_stills = _KINDS[task]
    patient = _colon_of if task == Task.COLONOSCOPY else int
    cases = [Case(f"phantom{patient(n)}", f"phantom{n}", shots(n, fps), is_stills) for n in seeds]
    phases = list(PHASES) if any(case.shots[0].phase for case in cases) else []
    return Dataset(cases, phases, caveats=SYNTHETIC_ONLY, name="phantom")


def _operation(seed: int, fps: float) -> list[Shot]:
    truth = SurgeryPhantom(seed)
    return [
        Shot(t, _later(SurgeryPhantom.picture, SurgeryPhantom, (seed,), t), truth.phase(t))
        for t in _times_s(truth.duration_s, fps)
    ]


def _colon_of(seed: int) -> int:
    """Each colon is recorded twice, with its polyps and without. From video labels alone, a
    network with no pre-training can't otherwise find out what to look for."""
    return seed - seed % 2


def _colonoscopy(seed: int, fps: float) -> list[Shot]:
    kind, arguments = ColonoscopyPhantom, (_colon_of(seed), seed % 2 == 1)
    truth = kind(*arguments)
    return [
        Shot(
            t,
            _later(kind.picture, kind, arguments, t),
            lesion=truth.has_polyp(t),
            load_mask=_later(kind.lesion_mask, kind, arguments, t),
        )
        for t in _times_s(truth.duration_s, fps)
    ]


def _colposcopy(seed: int, _: float) -> list[Shot]:
    kind, arguments = ColposcopyPhantom, (seed, seed % 5 == 0)
    truth, random = kind(*arguments), np.random.default_rng(seed)
    times_s = {stage: random.uniform(*steady) for stage, steady in truth.stages.items()}
    return [
        Shot(
            t,
            _later(kind.picture, kind, arguments, t),
            lesion=bool(truth.biopsy_hours),
            load_mask=_later(kind.lesion_mask, kind, arguments, t),
            stage=stage,
            os=truth.centre(t),
        )
        for stage, t in times_s.items()
    ]


def _mammography(seed: int, _: float) -> list[Shot]:
    kind, arguments = MammographyPhantom, (seed, seed % 5 == 0)
    truth = kind(*arguments)
    return [
        Shot(
            place,
            _later(kind.picture_of, kind, arguments, side),
            lesion=truth.has_lesion(side),
            load_mask=_later(kind.lesion_mask, kind, arguments, side),
            side=side,
        )
        for place, side in enumerate(Side)
    ]


_KINDS: dict[Task, tuple[Callable[[int, float], list[Shot]], bool]] = {
    Task.SURGERY: (_operation, False),
    Task.COLONOSCOPY: (_colonoscopy, False),
    Task.COLPOSCOPY: (_colposcopy, True),
    Task.MAMMOGRAPHY: (_mammography, True),
}
"""What makes a seed's shots, and whether they are stills."""


def _times_s(duration_s: float, fps: float) -> list[float]:
    return [step / fps for step in range(int(duration_s * fps))]


def _later(
    paint: Callable[..., Any], kind: Callable[..., Any], arguments: tuple[int, ...], what: object
) -> Callable[[], Any]:
    """Draw when asked. A phantom holds its textures, so only the latest one is kept."""
    return lambda: paint(_latest(kind, arguments), what)


@lru_cache(maxsize=1)
def _latest(kind: Callable[..., Any], arguments: tuple[int, ...]) -> Any:
    return kind(*arguments)
