"""Whether probabilities mean what they say."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from scopewise_training.evaluation.bootstrap import Bootstrap, divide
from scopewise_training.evaluation.report import Curves, Findings, Line

BINS = 10


def add_reliability(
    found: Findings,
    truth: Sequence[ArrayLike],
    probabilities: Sequence[ArrayLike],
    bootstrap: Bootstrap,
) -> None:
    """Each item has a row of outcomes and a row of their probabilities, NaN where it has none."""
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
