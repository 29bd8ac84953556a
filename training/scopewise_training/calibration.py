"""Fits a model's probabilities, thresholds and out-of-distribution limit on unseen patients.

Frames of one patient are not independent, so every fit counts patients.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_expit, logit
from sklearn.model_selection import GroupKFold
from sklearn.utils.extmath import randomized_svd

from scopewise_inference.ood import Subspace
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.surgery.uncertainty import TINY, Values, temperature_scaled
from scopewise_schemas.manifest import Familiarity, MedVCRConfig, SurgeryConfig
from scopewise_training.metrics.ranking import Ranking

ROUNDING = 5e-7
"""Results give six decimals, so a probability of 0 may be as much as this."""

NEVER = 2.0
"""No probability reaches this threshold."""
LEAST_CONFIDENT = 0.5
SHARPNESS_RANGE = (0.2, 2)

PICTURES_EACH = 120
"""A recording adds at most this many pictures to the out-of-distribution summary."""
MOST_AXES = 64
LEAST_CHANNELS = 64
"""Raw patches have fewer channels. Their main directions are the colours, which are all they
hold."""
FOLDS = 10
FAMILIAR_SHARE = 0.975
"""This share of a new patient's pictures is to lie within the limit."""
OUTLYING = 5.2
"""This many median absolute deviations are the usual bound of 3.5 standard deviations."""

DEFAULT_THRESHOLD = 0.5
HIGHEST_RAISED = 0.8
"""Where all lesions are clear, a higher threshold would only shrink their outlines."""
L2_PENALTY = 0.1
"""It pulls towards no change, so that a few patients who separate cleanly don't decide all."""
LEAST_SCALE = 0.05

Config = TypeVar("Config", bound=MedVCRConfig)


def patient_weights(patients: Sequence[str], lengths: Sequence[int]) -> Values:
    """Weight the frames of several recordings so that each patient's sum to 1."""
    totals: Counter[str] = Counter()
    for patient, length in zip(patients, lengths, strict=True):
        totals[patient] += length
    return np.repeat([1 / max(totals[patient], 1) for patient in patients], lengths)


def weighted_quantile(values: Values, share: float, weights: Values) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


class LesionPredictions(NamedTuple):
    """Holds the logits and labels of one recording's frames, hours or breasts."""

    patient: str
    truth: NDArray[np.bool_]
    logits: Values
    is_peak: bool = False
    """It marks a lone highest logit, beside the one label of a whole recording."""


def calibrate_lesions(
    config: Config, predictions: Sequence[LesionPredictions], *, sensitivity: float | None = None
) -> Config:
    """Fit Platt scaling and the threshold for a finding, on the logits that `config` gives.

    Without both kinds of truth, nothing changes. With a `sensitivity`, the threshold is raised for
    as long as that share of the pictures with a lesion still has a finding.
    """
    if not has_both_kinds(predictions):
        return config
    # A recording's peak says nothing about the odds in one frame.
    by_frame = [one for one in predictions if not one.is_peak]
    scale, shift = _platt(*_pooled(by_frame)) if has_both_kinds(by_frame) else (1.0, 0.0)
    truth, logits, weights = _pooled(predictions)
    threshold = best_threshold(truth, expit(scale * logits + shift), weights)
    if sensitivity:
        with_lesion = [one for one in predictions if one.truth.any()]
        peaks = expit(scale * np.array([one.logits.max() for one in with_lesion]) + shift)
        by_patient = patient_weights([one.patient for one in with_lesion], [1] * len(peaks))
        level = weighted_quantile(peaks, 1 - sensitivity, by_patient)
        threshold = max(threshold, min(math.floor(100 * level) / 100, HIGHEST_RAISED))
    changes = {
        "scale": scale * config.scale,
        "shift": scale * config.shift + shift,
        "threshold": threshold,
    }
    return config.model_copy(update=changes)


def recalibrate_lesions(
    config: Config,
    recordings: Iterable[tuple[str, Sequence[bool | None], Sequence[float | None]]],
    *,
    are_peaks: bool = False,
    sensitivity: float | None = None,
) -> Config:
    """Calibrate on each recording's patient, labels and served probabilities, where known."""
    predictions = []
    for patient, truth, probabilities in recordings:
        if known := [pair for pair in zip(truth, probabilities, strict=True) if None not in pair]:
            labels, served = np.array(known, float).T
            logits = logit(served.clip(ROUNDING, 1 - ROUNDING))
            predictions.append(LesionPredictions(patient, labels.astype(bool), logits, are_peaks))
    return calibrate_lesions(config, predictions, sensitivity=sensitivity)


def has_both_kinds(predictions: Sequence[LesionPredictions]) -> bool:
    return len({bool(label) for one in predictions for label in one.truth}) == 2


def lesion_scores(predictions: Sequence[LesionPredictions]) -> dict[str, float]:
    """Return the AUC, if there are both kinds of truth."""
    if not has_both_kinds(predictions):
        return {}
    ranking = Ranking([one.truth for one in predictions], [one.logits for one in predictions])
    return {"auc": round(ranking.auc(), 4)}


def best_threshold(truth: NDArray[np.bool_], probabilities: Values, weights: Values) -> float:
    """Return the threshold that is best for sensitivity plus specificity (Youden's J)."""
    candidates = np.arange(2, 99) / 100
    signed = np.where(truth, weights / weights[truth].sum(), -weights / weights[~truth].sum())
    youden = np.array([signed[probabilities >= candidate].sum() for candidate in candidates])
    # Among thresholds that so few patients can't tell apart, the middle one is safest.
    best = candidates[youden >= youden.max() - 0.01]
    return float(best[len(best) // 2])


def _pooled(predictions: Sequence[LesionPredictions]) -> tuple[NDArray[np.bool_], Values, Values]:
    return (
        np.concatenate([one.truth for one in predictions]),
        np.concatenate([one.logits for one in predictions]).astype(np.float64),
        patient_weights(
            [one.patient for one in predictions], [len(one.truth) for one in predictions]
        ),
    )


def _platt(truth: NDArray[np.bool_], logits: Values, weights: Values) -> tuple[float, float]:
    def cost(line: Values) -> float:
        scale, shift = line
        log_loss = -log_expit(np.where(truth, 1, -1) * (scale * logits + shift))
        return float(weights @ log_loss + L2_PENALTY * ((scale - 1) ** 2 + shift**2))

    scale, shift = minimize(cost, [1, 0], bounds=[(LEAST_SCALE, None), (None, None)]).x
    return float(scale), float(shift)


class PhasePredictions(NamedTuple):
    """Holds the predictions for one operation's frames. Phases are numbered as in the model."""

    patient: str
    truth: NDArray[np.int64]
    predicted: NDArray[np.int64]
    probabilities: Values


def calibrate_phases(
    config: SurgeryConfig, predictions: Sequence[PhasePredictions]
) -> SurgeryConfig:
    """Fit the sharpness, `confident` and the conformal set, on the probabilities of `config`."""
    patients, *columns = zip(*predictions, strict=True)
    truth, predicted, probabilities = map(np.concatenate, columns)
    weights, frames = patient_weights(patients, [*map(len, columns[0])]), np.arange(len(truth))

    def log_loss(sharpness: float) -> float:
        return float(
            -weights @ np.log(temperature_scaled(probabilities, sharpness)[frames, truth] + TINY)
        )

    sharpness = float(minimize_scalar(log_loss, bounds=SHARPNESS_RANGE).x)
    fitted = temperature_scaled(probabilities, sharpness)
    changes = {
        "sharpness": sharpness * config.sharpness,
        "confident_from": confidence_threshold(
            fitted[frames, predicted], predicted == truth, weights, config.confident_accuracy
        ),
        # The phase that is said is always in the set.
        "plausible_from": conformal_threshold(
            np.where(predicted == truth, 1, fitted[frames, truth]), weights, config.coverage
        ),
    }
    return config.model_copy(update=changes)


def phase_scores(predictions: Sequence[PhasePredictions]) -> dict[str, float]:
    """Return the plain and the balanced accuracy."""
    truth = np.concatenate([one.truth for one in predictions])
    right = np.concatenate([one.predicted for one in predictions]) == truth
    balanced = np.mean([right[truth == phase].mean() for phase in np.unique(truth)])
    return {
        "accuracy": round(float(right.mean()), 4),
        "balanced_accuracy": round(float(balanced), 4),
    }


def confidence_threshold(
    confidence: Values, right: NDArray[np.bool_], weights: Values, accuracy: float
) -> float:
    """Return the lowest confidence from which the predictions are this accurate."""
    order = np.argsort(-confidence, kind="stable")
    # One more answer is counted as wrong, so that a lucky few don't pass.
    accuracies = np.cumsum((weights * right)[order]) / (np.cumsum(weights[order]) + weights.max())
    reached = np.flatnonzero(accuracies >= accuracy)
    return max(float(confidence[order[reached[-1]]]), LEAST_CONFIDENT) if len(reached) else NEVER


def conformal_threshold(true_probabilities: Values, weights: Values, coverage: float) -> float:
    """Return the probability from which phases cover the truth that often, averaged over patients.

    With K patients, a new one's expected coverage is then at least K / (K + 1) of that.
    """
    return min(weighted_quantile(true_probabilities, 1 - coverage, weights), LEAST_CONFIDENT)


def fit_ood_summary(patients: Sequence[str], recordings: Sequence[Floats]) -> Familiarity | None:
    """Summarise training pictures, and find how far a new patient's lie from them.

    It takes each recording's patient and signatures, and needs at least two patients.
    """
    lengths = [len(recording) for recording in recordings]
    owners = np.repeat(patients, lengths)
    if (count := len(set(owners))) < 2:
        return None
    pictures, distances = np.concatenate(recordings), np.empty(len(owners))
    for known, new in GroupKFold(min(FOLDS, count)).split(pictures, groups=owners):
        distances[new] = _subspace(pictures[known]).distances(pictures[new])
    return _subspace(pictures).pack(_limit(distances, patient_weights(patients, lengths)))


def _limit(distances: Values, weights: Values) -> float:
    """Cap the quantile, since among few patients an odd one would set it and let another organ
    in."""
    median = weighted_quantile(distances, 0.5, weights)
    deviation = weighted_quantile(np.abs(distances - median), 0.5, weights)
    return min(weighted_quantile(distances, FAMILIAR_SHARE, weights), median + OUTLYING * deviation)


def _subspace(pictures: Floats) -> Subspace:
    mean, spread = pictures.mean(0), pictures.std(0)
    spread = np.maximum(spread, max(spread.mean() / 10, 1e-3))
    if pictures.shape[1] < LEAST_CHANNELS:
        return Subspace(mean, spread, pictures[:0])
    # Far fewer directions than pictures, so that none of these can be rebuilt from the summary.
    count = max(min(MOST_AXES, len(pictures) // 4, pictures.shape[1] // 8), 1)
    axes = randomized_svd((pictures - mean) / spread, count, random_state=0)[2]
    return Subspace(mean, spread, axes)
