"""Scores probabilities: how well they rank, and whether they mean what they say.

The ROC and precision-recall curves take weighted items, so that one sort serves all draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from scopewise_training.metrics.bootstrap import Bootstrap, Values, divide
from scopewise_training.metrics.report import Curves, Line, Measurements

MOST_POINTS = 400


BINS = 10


class Areas(NamedTuple):
    """Holds the areas under the ROC and precision-recall curves, for each draw."""

    auc: Values
    average_precision: Values
    trapezoid_precision: Values


class Ranking:
    """Sorts scores once, and gives their curves and areas under any weights of the items."""

    def __init__(self, truth: Sequence[ArrayLike], scores: Sequence[ArrayLike]) -> None:
        """Each item has a row of labels and a row of scores."""
        rows = [np.asarray(row, bool) for row in truth]
        items = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        positive = np.concatenate(rows)
        flat = np.concatenate([np.asarray(row, float) for row in scores])
        distinct, levels = np.unique(-flat, return_inverse=True)
        # The curves run straight through neighbouring scores that no positive has.
        has_positive = np.bincount(levels[positive], minlength=len(distinct)) > 0
        steps = np.cumsum(has_positive | np.roll(has_positive, 1))
        shape = (int(steps.max(initial=0)) + 2, len(rows))
        self._positives, self._negatives = (
            csr_array((np.ones(kept.sum()), (steps[levels[kept]] + 1, items[kept])), shape)
            for kept in (positive, ~positive)
        )
        self._once = np.ones(len(rows))

    def areas(self, weights: Values) -> Areas:
        """Return the areas under the curves for each draw. `weights` is draws × items."""
        return Areas(*np.array([self._areas(row) for row in weights]).T)

    def auc(self) -> float:
        return self._areas(self._once)[0]

    def constant_auc(self, weights: Values) -> Values:
        """Return the AUC of one score for all items: a half, if there is anything to rank."""
        return np.full(len(weights), np.nan if np.isnan(self.auc()) else 0.5)

    def roc(self, label: str) -> Line:
        false_rate, recall, _ = self._curves(self._once)
        return _line(label, false_rate, recall)

    def precision_by_recall(self, label: str) -> Line:
        _, recall, precision = self._curves(self._once)
        return _line(label, recall, precision)

    def _curves(self, weights: Values) -> tuple[Values, Values, Values]:
        """Return the false positive rate, recall and precision.

        They start where nothing is flagged, and precision counts as 1.
        """
        hits, alarms = (self._positives @ weights).cumsum(), (self._negatives @ weights).cumsum()
        precision = np.divide(hits, hits + alarms, np.ones(len(hits)), where=hits + alarms > 0)
        return divide(alarms, alarms[-1]), divide(hits, hits[-1]), precision

    def _areas(self, weights: Values) -> tuple[float, float, float]:
        false_rate, recall, precision = self._curves(weights)
        gains = np.diff(recall)
        return (
            float(np.diff(false_rate) @ (recall[1:] + recall[:-1]) / 2),
            float(gains @ precision[1:]),
            float(gains @ (precision[1:] + precision[:-1]) / 2),
        )


def _line(label: str, x: Values, y: Values) -> Line:
    defined = np.flatnonzero(np.isfinite(x + y))
    kept = defined[np.linspace(0, len(defined) - 1, min(len(defined), MOST_POINTS)).astype(int)]
    return Line(label=label, x=x[kept].round(4).tolist(), y=y[kept].round(4).tolist())


def add_reliability(
    found: Measurements,
    truth: Sequence[ArrayLike],
    probabilities: Sequence[ArrayLike],
    bootstrap: Bootstrap,
) -> None:
    """Add the calibration error and its plot.

    Each item has a row of outcomes and a row of their probabilities, NaN where it has none.
    """
    counts, stated, happened = np.zeros((3, len(truth), BINS))
    for item, (outcomes, chances) in enumerate(zip(truth, probabilities, strict=True)):
        known = ~np.isnan(np.asarray(chances, float))
        said, seen = np.asarray(chances, float)[known], np.asarray(outcomes, float)[known]
        bins = np.minimum(said * BINS, BINS - 1).astype(int)
        for totals, values in ((counts, None), (stated, said), (happened, seen)):
            totals[item] = np.bincount(bins, values, BINS)
    gaps = np.abs(bootstrap.weights @ (stated - happened)).sum(1)
    found.scores["calibration_error"] = divide(gaps, bootstrap.weights @ counts.sum(1))

    used = counts.sum(0) > 0
    x, y = (divide(totals.sum(0), counts.sum(0))[used].round(4) for totals in (stated, happened))
    found.plots.append(
        Curves(
            title="Reliability",
            caption=f"Answers in each tenth of the scale: {counts.sum(0).astype(int).tolist()}.",
            x_label="Stated probability",
            y_label="Share that came true",
            lines=[Line(label="Model", x=x.tolist(), y=y.tolist())],
            guide="Calibrated",
        )
    )
