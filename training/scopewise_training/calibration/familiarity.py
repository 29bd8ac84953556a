"""Sums up a model's training pictures, and finds how far a new patient's lie from them."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import GroupKFold
from sklearn.utils.extmath import randomized_svd

from scopewise_inference.ood import Subspace
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.surgery.uncertainty import Values
from scopewise_schemas.manifest import Familiarity
from scopewise_training.calibration.weights import patient_weights, weighted_quantile

PICTURES_EACH = 120
"""The most that a recording adds."""
MOST_AXES = 64
LEAST_CHANNELS = 64
"""Raw patches have fewer. Their main directions are the colours, which are all that they hold."""
FOLDS = 10
FAMILIAR_SHARE = 0.975
"""Of a new patient's pictures that are to lie within the limit."""
OUTLYING = 5.2
"""In median absolute deviations: the usual bound for outliers, of 3.5 standard deviations."""


def summarise_pictures(patients: Sequence[str], recordings: Sequence[Floats]) -> Familiarity | None:
    """From each recording's patient and signatures. The limit takes at least two patients."""
    lengths = [len(recording) for recording in recordings]
    owners = np.repeat(patients, lengths)
    if (count := len(set(owners))) < 2:
        return None
    pictures, distances = np.concatenate(recordings), np.empty(len(owners))
    for known, new in GroupKFold(min(FOLDS, count)).split(pictures, groups=owners):
        distances[new] = _subspace(pictures[known]).distances(pictures[new])
    return _subspace(pictures).pack(_limit(distances, patient_weights(patients, lengths)))


def _limit(distances: Values, weights: Values) -> float:
    """Among few patients, one odd one would set the quantile, and let another organ in."""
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
