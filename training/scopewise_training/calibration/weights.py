"""Frames of one patient are not independent, so calibration counts patients."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from scopewise_inference.tasks.surgery.uncertainty import Values


def patient_weights(patients: Sequence[str], lengths: Sequence[int]) -> Values:
    """For runs of frames, each of one patient: a weight for each frame. A patient's sum to 1."""
    totals: Counter[str] = Counter()
    for patient, length in zip(patients, lengths, strict=True):
        totals[patient] += length
    return np.repeat([1 / max(totals[patient], 1) for patient in patients], lengths)


def weighted_quantile(values: Values, share: float, weights: Values) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
