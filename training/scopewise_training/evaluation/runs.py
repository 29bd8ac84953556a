"""Splits a row of labels into runs of one label."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.reader import LONGEST_HOLD_S
from scopewise_training.evaluation.bootstrap import Values


class Run(NamedTuple):
    label: int
    start: int
    end: int
    """Just past its last place."""


def runs(labels: ArrayLike, times_s: ArrayLike | None = None) -> list[Run]:
    """With times, a hole in the recording ends a run too."""
    row = np.asarray(labels, np.int64)
    breaks = np.diff(row) != 0
    if times_s is not None:
        breaks |= np.diff(np.asarray(times_s, float)) > LONGEST_HOLD_S
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(row)] if len(row) else []
    return [Run(int(row[a]), a, b) for a, b in pairwise(edges)]


def ends_s(times_s: ArrayLike, fps: float) -> Values:
    """A frame stands until the next one, or for one step before a hole."""
    starts = np.asarray(times_s, float)
    waits = np.diff(starts, append=np.inf)
    return np.asarray(starts + np.where(waits <= LONGEST_HOLD_S, waits, 1 / fps))
