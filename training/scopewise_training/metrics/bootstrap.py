"""Computes scores under many bootstrap draws of the patients at once.

A draw gives each item a weight: how often its patient was drawn. A score is then a vector, with
the value on the patients as they are first, and one value for each draw after it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 1000
SEED = 0
PERCENTILES = (2.5, 97.5)
LEAST_DEFINED = 0.8
"""A quarter or more of the draws miss any one patient, and under a seventh miss both of two."""

Values = NDArray[np.float64]
"""NaN stands for a value that is undefined."""
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Bootstrap:
    """Draws the patients with replacement, and weighs each item by its patient's draws."""

    def __init__(self, patients: Sequence[str], draws: int = DRAWS) -> None:
        """`patients` has an entry for each item."""
        order = {patient: index for index, patient in enumerate(dict.fromkeys(patients))}
        self.patients = count = len(order)
        self.patient_of = np.array([order[patient] for patient in patients], np.int64)
        drawn = np.random.default_rng(SEED).multinomial(count, np.full(count, 1 / count), draws)
        self.weights: Values = np.vstack([np.ones(count), drawn])[:, self.patient_of]

    def ratio(self, numerators: ArrayLike, denominators: ArrayLike) -> Values:
        """Divide the sums over the items, which lie along the first axis."""
        above, below = np.asarray(numerators, float), np.asarray(denominators, float)
        return divide(self.weights @ above, self.weights @ below)

    def mean(self, values: ArrayLike) -> Values:
        """Return the mean over the items that have a value."""
        numbers = np.asarray(values, float)
        return self.ratio(np.nan_to_num(numbers), ~np.isnan(numbers))

    def pooled_mean(self, rows: Sequence[ArrayLike]) -> Values:
        """Return the mean of all defined values. Each item has a row of any length."""
        numbers = [np.asarray(row, float) for row in rows]
        return self.ratio([np.nansum(n) for n in numbers], [np.sum(~np.isnan(n)) for n in numbers])

    def median(self, values: ArrayLike) -> Values:
        numbers = np.asarray(values, float)
        known = ~np.isnan(numbers)
        drawn = (np.repeat(numbers[known], row) for row in self.weights[:, known].astype(int))
        return np.array([np.median(sample) if len(sample) else np.nan for sample in drawn])

    def interval(self, score: Values) -> tuple[float, float] | None:
        """Return the 95% interval, or None if the score rests on one patient."""
        defined = score[1:][np.isfinite(score[1:])]
        if self.patients < 2 or len(defined) < LEAST_DEFINED * len(score):
            return None
        low, high = np.percentile(defined, PERCENTILES)
        return float(low), float(high)


def divide(numerators: ArrayLike, denominators: ArrayLike) -> Values:
    """Divide, and give NaN for 0/0 without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(numerators, denominators), float)


def defined_mean(values: ArrayLike, axis: int | None = None) -> Values:
    numbers = np.asarray(values, float)
    return divide(np.nansum(numbers, axis), np.sum(~np.isnan(numbers), axis))
