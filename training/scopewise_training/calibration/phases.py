"""MetaDiff's calibration: its probabilities, `confident`, and the conformal prediction set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from scopewise_inference.tasks.surgery.uncertainty import TINY, Values, sharpened
from scopewise_schemas.manifest import SurgeryConfig
from scopewise_training.calibration.weights import patient_weights, weighted_quantile

NEVER = 2.0
"""A threshold that no probability reaches."""
LEAST_CONFIDENT = 0.5
SHARPNESS_RANGE = (0.2, 2)


class Answers(NamedTuple):
    """Of one operation's frames. Phases are numbered as in the model."""

    patient: str
    truth: NDArray[np.int64]
    said: NDArray[np.int64]
    probabilities: Values


def calibrated(config: SurgeryConfig, answers: Sequence[Answers]) -> SurgeryConfig:
    """The probabilities are those that `config` gives."""
    patients, *columns = zip(*answers, strict=True)
    truth, said, probabilities = map(np.concatenate, columns)
    weights, frames = patient_weights(patients, [*map(len, columns[0])]), np.arange(len(truth))

    def surprise(sharpness: float) -> float:
        return float(-weights @ np.log(sharpened(probabilities, sharpness)[frames, truth] + TINY))

    sharpness = float(minimize_scalar(surprise, bounds=SHARPNESS_RANGE).x)
    fitted = sharpened(probabilities, sharpness)
    changes = {
        "sharpness": sharpness * config.sharpness,
        "confident_from": confidence_threshold(
            fitted[frames, said], said == truth, weights, config.confident_accuracy
        ),
        # The phase that is said is always in the set.
        "plausible_from": conformal_threshold(
            np.where(said == truth, 1, fitted[frames, truth]), weights, config.coverage
        ),
    }
    return config.model_copy(update=changes)


def scores_of(answers: Sequence[Answers]) -> dict[str, float]:
    truth = np.concatenate([one.truth for one in answers])
    right = np.concatenate([one.said for one in answers]) == truth
    balanced = np.mean([right[truth == phase].mean() for phase in np.unique(truth)])
    return {
        "accuracy": round(float(right.mean()), 4),
        "balanced_accuracy": round(float(balanced), 4),
    }


def confidence_threshold(
    confidence: Values, right: NDArray[np.bool_], weights: Values, accuracy: float
) -> float:
    """The lowest confidence from which the answers are this accurate."""
    order = np.argsort(-confidence, kind="stable")
    # One more answer is counted as wrong, so that a lucky few don't pass.
    accuracies = np.cumsum((weights * right)[order]) / (np.cumsum(weights[order]) + weights.max())
    reached = np.flatnonzero(accuracies >= accuracy)
    return max(float(confidence[order[reached[-1]]]), LEAST_CONFIDENT) if len(reached) else NEVER


def conformal_threshold(true_probabilities: Values, weights: Values, coverage: float) -> float:
    """Phases at least this probable hold the truth that often, in the mean over patients.

    With K patients, a new one's expected coverage is then at least K / (K + 1) of that.
    """
    return min(weighted_quantile(true_probabilities, 1 - coverage, weights), LEAST_CONFIDENT)
