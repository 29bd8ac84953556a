"""Computes the phase scores of the literature on rows of phase numbers.

Strict scores make no allowance at the phases' boundaries. The M2CAI16 challenge's relaxed scores
forgive a transition that is ten seconds off. Segmental scores punish an answer that flickers.
Ranks say where the true phase stands among a model's answers.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.reader import LONGEST_HOLD_S
from scopewise_training.metrics.bootstrap import Flags, Integers, Values, defined_mean, divide
from scopewise_training.metrics.report import percent

NOT_ASSESSED = -1
"""This stands in place of a predicted phase. It is always a mistake."""


DECIMALS = 4


FORGIVEN_FRAMES = 10
"""Frames are counted at one a second."""

Tolerances = Sequence[tuple[int, int]]
"""Each phase has a limit on how many phases an answer may lag at its start and lead at its end."""
_CHOLEC80: Tolerances = [(1, 1)] * 3 + [(1, 2)] * 2 + [(2, 2)] * 2
TOLERANCES: dict[str, Tolerances] = {"cholec80": _CHOLEC80, "m2cai16": [(1, 1), *_CHOLEC80]}


OVERLAPS = (10, 25, 50)
"""Each is the least intersection over union of a match, in percent."""


UNKNOWN = -1
"""This stands in place of a true phase that the model lacks."""
NEVER = 1_000_000
"""This is the rank of such a phase."""


class LabelRun(NamedTuple):
    """Marks a stretch of one label in a row."""

    label: int
    start: int
    end: int
    """It lies just past its last place."""


def runs(labels: ArrayLike, times_s: ArrayLike | None = None) -> list[LabelRun]:
    """Split a row into runs of one label. With times, a gap in the recording ends a run too."""
    row = np.asarray(labels, np.int64)
    breaks = np.diff(row) != 0
    if times_s is not None:
        breaks |= np.diff(np.asarray(times_s, float)) > LONGEST_HOLD_S
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(row)] if len(row) else []
    return [LabelRun(int(row[a]), a, b) for a, b in pairwise(edges)]


def ends_s(times_s: ArrayLike, fps: float) -> Values:
    """Return when each frame ends: at the next one, or after one step where a gap follows."""
    starts = np.asarray(times_s, float)
    waits = np.diff(starts, append=np.inf)
    return np.asarray(starts + np.where(waits <= LONGEST_HOLD_S, waits, 1 / fps))


class PhaseLabels(NamedTuple):
    """Holds one video's true and predicted phase numbers."""

    truth: Integers
    predicted: Integers

    def select(self, frames: Any) -> "PhaseLabels":
        return PhaseLabels(self.truth[frames], self.predicted[frames])


class PhaseCounts(NamedTuple):
    """Counts frames, as videos × phases."""

    true: Values
    predicted: Values
    hits: Values
    unassessed: Values

    @classmethod
    def of(cls, videos: Sequence[PhaseLabels], phases: int) -> "PhaseCounts":
        rows = [(y, q[q != NOT_ASSESSED], y[y == q], y[q == NOT_ASSESSED]) for y, q in videos]
        counts = [[np.bincount(labels, minlength=phases) for labels in row] for row in rows]
        return cls(*np.array(counts, float).transpose(1, 0, 2))

    @property
    def claimed(self) -> Values:
        """Return precision's denominator.

        Frames not assessed count against their phase's precision, or silence would raise it.
        """
        return self.predicted + self.unassessed

    @property
    def union(self) -> Values:
        return self.true + self.predicted - self.hits

    def accuracy(self) -> Values:
        return divide(self.hits.sum(1), self.true.sum(1))

    def rule_a(self) -> dict[str, Values]:
        """Return scores that are undefined only where their denominator is 0."""
        return {
            "precision": divide(self.hits, self.claimed),
            "recall": divide(self.hits, self.true),
            "jaccard": divide(self.hits, self.union),
            "f1": divide(2 * self.hits, self.true + self.claimed),
        }

    def rule_b(self) -> dict[str, Values]:
        """Return scores that are also undefined where the video lacks the phase."""
        return {name: np.where(self.true, cells, np.nan) for name, cells in self.rule_a().items()}


def strict_details(tally: PhaseCounts) -> dict[str, Any]:
    return {
        "accuracy": mean_and_std(tally.accuracy()),
        "rule_A": {name: _averages(cells) for name, cells in tally.rule_a().items()},
        "rule_B": {name: _averages(cells) for name, cells in tally.rule_b().items()},
    }


def mean_and_std(values: Values) -> dict[str, Any]:
    """Return the mean and the deviation in percent. One undefined value makes both undefined."""
    mean = values.mean() if len(values) else np.nan
    std = values.std(ddof=1) if len(values) > 1 else np.nan
    return {"mean": percent(mean, DECIMALS), "std": percent(std, DECIMALS)}


def _averages(cells: Values) -> dict[str, float | None]:
    by_video, by_phase = defined_mean(cells, 1), defined_mean(cells, 0)
    over_videos, over_phases = mean_and_std(by_video[~np.isnan(by_video)]), mean_and_std(by_phase)
    return {
        "phases_first": over_videos["mean"],
        "std_over_videos": over_videos["std"],
        "videos_first": over_phases["mean"],
        "std_over_phases": over_phases["std"],
        "all_cells": percent(defined_mean(cells), DECIMALS),
    }


def accepted(video: PhaseLabels, tolerances: Tolerances, *, legacy: bool) -> Flags:
    """Mark the frames that count as right.

    The `legacy` script tests a segment's last frames, but forgives its first ones for it.
    """
    lead = np.where(video.predicted == NOT_ASSESSED, np.nan, video.predicted - video.truth)
    right = lead == 0
    for phase, start, end in runs(video.truth):
        late, early = tolerances[phase]
        span = min(FORGIVEN_FRAMES, end - start)
        head, tail = slice(start, start + span), slice(end - span, end)
        right[head] |= (lead[head] < 0) & (lead[head] >= -late)
        right[head if legacy else tail] |= (lead[tail] > 0) & (lead[tail] <= early)
    return np.asarray(right & (video.predicted != NOT_ASSESSED))


class RelaxedScores(NamedTuple):
    """Holds the relaxed scores of each video and phase."""

    accuracy: Values
    """It has a value for each video."""
    unclipped: dict[str, Values]
    """Each is videos × phases. A forgiven frame counts for two phases, so a value can pass 1."""

    @classmethod
    def of(
        cls, videos: Sequence[PhaseLabels], tolerances: Tolerances, *, legacy: bool
    ) -> "RelaxedScores":
        right = [accepted(video, tolerances, legacy=legacy) for video in videos]
        kept = [video.select(flags) for video, flags in zip(videos, right, strict=True)]
        tally = PhaseCounts.of(videos, len(tolerances))
        hits = np.where(tally.true, PhaseCounts.of(kept, len(tolerances)).union, np.nan)
        totals = {"precision": tally.claimed, "recall": tally.true, "jaccard": tally.union}
        accuracy = np.array([flags.mean() for flags in right])
        return cls(accuracy, {name: divide(hits, total) for name, total in totals.items()})

    def clipped(self) -> dict[str, Values]:
        return {name: np.minimum(cells, 1) for name, cells in self.unclipped.items()}

    def details(self) -> dict[str, Any]:
        # The script gives one video a deviation of 0.
        alone = {"std": 0.0} if len(self.accuracy) == 1 else {}
        details = {"accuracy": mean_and_std(self.accuracy) | alone}
        for name, cells in self.clipped().items():
            by_phase = defined_mean(cells, 0)
            # It skips an undefined phase for precision only.
            counted = by_phase[~np.isnan(by_phase)] if name == "precision" else by_phase
            per_phase = [percent(value, DECIMALS) for value in by_phase]
            details[name] = {**mean_and_std(counted), "per_phase": per_phase}
        return details


def edit_score(truth: Sequence[LabelRun], predicted: Sequence[LabelRun]) -> float:
    """Return 1 less the Levenshtein distance of the phases' orders, over the longer's length."""
    answers = np.array([run.label for run in predicted])
    distances = places = np.arange(len(answers) + 1)
    for row, run in enumerate(truth, 1):
        ahead = np.minimum(distances[1:] + 1, distances[:-1] + (answers != run.label))
        # An insertion costs 1 for each place that it moves along the row.
        distances = np.minimum.accumulate(np.append(row, ahead) - places) + places
    return 1 - int(distances[-1]) / max(len(truth), len(predicted))


def matches(truth: Sequence[LabelRun], predicted: Sequence[LabelRun]) -> list[int]:
    """Count, at each overlap, how many true segments are some predicted segment's best match."""
    labels, starts, ends = np.array(truth).T
    best = np.zeros(len(truth))
    for label, start, end in predicted:
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        spanned = np.maximum(ends, end) - np.minimum(starts, start)
        overlaps = 100 * shared * (labels == label) / spanned
        choice = overlaps.argmax()
        best[choice] = max(best[choice], overlaps[choice])
    return [int((best >= least).sum()) for least in OVERLAPS]


class SegmentalScores(NamedTuple):
    """Holds the edit score and the counts of segments, with a row for each video."""

    edit: Values
    matched: Values
    """It is videos × overlaps."""
    true: Values
    predicted: Values

    @classmethod
    def of(cls, videos: Sequence[PhaseLabels]) -> "SegmentalScores":
        pairs = [(runs(video.truth), runs(video.predicted)) for video in videos]
        rows = [(edit_score(y, q), matches(y, q), len(y), len(q)) for y, q in pairs]
        return cls(*(np.array(column, float) for column in zip(*rows, strict=True)))

    def f1(self) -> dict[int, Values]:
        scores = divide(2 * self.matched.T, self.true + self.predicted)
        return dict(zip(OVERLAPS, scores, strict=True))

    def details(self) -> dict[str, Any]:
        means = {"edit": self.edit} | {f"f1@{least}": f1 for least, f1 in self.f1().items()}
        pooled = 2 * self.matched.sum(0) / (self.true + self.predicted).sum()
        return {
            "video_mean": {name: percent(row.mean(), DECIMALS) for name, row in means.items()},
            "pooled": {
                f"f1@{least}": percent(f1, DECIMALS)
                for least, f1 in zip(OVERLAPS, pooled, strict=True)
            },
        }


def frame_ranks(truth: Integers, probabilities: Values) -> list[int | None]:
    """Rank each true phase from 1, and last among equals.

    A row of NaN was not assessed, and gets None.
    """
    own = probabilities[np.arange(len(truth)), truth, None]
    ranks = np.where(truth == UNKNOWN, NEVER, (probabilities >= own).sum(1))
    assessed = ~np.isnan(probabilities[:, 0])
    return [rank if known else None for rank, known in zip(ranks.tolist(), assessed, strict=True)]


def segment_ranks(
    truth: Integers, probabilities: Values, times_s: Sequence[float], background: Flags
) -> list[int | None]:
    """Rank each true segment as one clip, by the mean of its frames' probabilities."""
    segments = [run for run in runs(truth, times_s) if not background[run.start]]
    means = np.array([defined_mean(probabilities[run.start : run.end], 0) for run in segments])
    return frame_ranks(np.array([run.label for run in segments]), means) if segments else []
