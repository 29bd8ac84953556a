"""MedVCR's calibration: logits to probabilities, and the one from which a finding is reported."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from scopewise_inference.tasks.surgery.uncertainty import Values
from scopewise_schemas.manifest import MedVCRConfig
from scopewise_training.calibration.weights import patient_weights
from scopewise_training.evaluation.ranking import Ranking

DEFAULT_THRESHOLD = 0.5
STIFFNESS = 0.1
"""The pull towards no change. It keeps a few patients that separate cleanly from deciding all."""
LEAST_SCALE = 0.05

Config = TypeVar("Config", bound=MedVCRConfig)


class Answers(NamedTuple):
    """Of one recording: its frames, hours or breasts."""

    patient: str
    truth: NDArray[np.bool_]
    logits: Values
    is_peak: bool = False
    """Whether it is only the highest logit, beside the one label of a whole recording."""


def calibrated(config: Config, answers: Sequence[Answers]) -> Config:
    """The logits are those that `config` gives. Without both kinds of truth, nothing changes."""
    if not has_both_kinds(answers):
        return config
    # A recording's peak says nothing about the odds in one frame.
    by_frame = [one for one in answers if not one.is_peak]
    scale, shift = _platt(*_pooled(by_frame)) if has_both_kinds(by_frame) else (1.0, 0.0)
    truth, logits, weights = _pooled(answers)
    changes = {
        "scale": scale * config.scale,
        "shift": scale * config.shift + shift,
        "threshold": best_threshold(truth, expit(scale * logits + shift), weights),
    }
    return config.model_copy(update=changes)


def has_both_kinds(answers: Sequence[Answers]) -> bool:
    return len({bool(label) for one in answers for label in one.truth}) == 2


def scores_of(answers: Sequence[Answers]) -> dict[str, float]:
    if not has_both_kinds(answers):
        return {}
    ranking = Ranking([one.truth for one in answers], [one.logits for one in answers])
    return {"auc": round(ranking.auc(), 4)}


def best_threshold(truth: NDArray[np.bool_], probabilities: Values, weights: Values) -> float:
    """The one that is best for sensitivity plus specificity."""
    candidates = np.arange(2, 99) / 100
    signed = np.where(truth, weights / weights[truth].sum(), -weights / weights[~truth].sum())
    youden = np.array([signed[probabilities >= candidate].sum() for candidate in candidates])
    # Among thresholds that so few patients can't tell apart, the middle one is safest.
    best = candidates[youden >= youden.max() - 0.01]
    return float(best[len(best) // 2])


def _pooled(answers: Sequence[Answers]) -> tuple[NDArray[np.bool_], Values, Values]:
    return (
        np.concatenate([one.truth for one in answers]),
        np.concatenate([one.logits for one in answers]).astype(np.float64),
        patient_weights([one.patient for one in answers], [len(one.truth) for one in answers]),
    )


def _platt(truth: NDArray[np.bool_], logits: Values, weights: Values) -> tuple[float, float]:
    def cost(line: Values) -> float:
        scale, shift = line
        surprise = -log_expit(np.where(truth, 1, -1) * (scale * logits + shift))
        return float(weights @ surprise + STIFFNESS * ((scale - 1) ** 2 + shift**2))

    scale, shift = minimize(cost, [1, 0], bounds=[(LEAST_SCALE, None), (None, None)]).x
    return float(scale), float(shift)
