"""The seeds and helpers with which each task makes labelled cases of its phantoms."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from scopewise_training.data.cases import Annotation, Case

TRAINING_SEEDS = 1_000_000
"""This is the first seed to train on. It is far from those that people type."""
EVALUATION_SEEDS = 2_000_000
CALIBRATION_SEEDS = 3_000_000
SYNTHETIC_ONLY = {
    "phantom_model": "This model was trained on synthetic recordings. It says nothing about "
    "real tissue."
}


def phantom_case(
    seed: int, annotations: list[Annotation], *, is_stills: bool = False, patient: int | None = None
) -> Case:
    """Return a phantom's case. Each seed is its own patient, unless `patient` names another."""
    return Case(
        f"phantom{seed if patient is None else patient}", f"phantom{seed}", annotations, is_stills
    )


def step_times_s(duration_s: float, fps: float) -> list[float]:
    return [step / fps for step in range(int(duration_s * fps))]


def lazy_picture(
    paint: Callable[..., Any], kind: Callable[..., Any], arguments: tuple[int, ...], what: object
) -> Callable[[], Any]:
    """Return a function that draws when called.

    A phantom holds its textures, so only the latest one is kept.
    """
    return lambda: paint(_latest_phantom(kind, arguments), what)


@lru_cache(maxsize=1)
def _latest_phantom(kind: Callable[..., Any], arguments: tuple[int, ...]) -> Any:
    return kind(*arguments)
