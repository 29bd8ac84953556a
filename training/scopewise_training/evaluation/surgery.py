"""Streams an operation through the tracker, and notes each labelled frame's answer."""

import zlib
from collections.abc import Iterator

import numpy as np

from scopewise_inference.ood import OodCounter
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.surgery.analyser import SurgeryAnalyser
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Phase
from scopewise_training.datasets.cases import BACKGROUND, Case, Take
from scopewise_training.evaluation.observations import Doubt, Operation
from scopewise_training.evaluation.phases.findings import score_phases as score
from scopewise_training.evaluation.phases.ranks import UNKNOWN, frame_ranks, segment_ranks
from scopewise_training.evaluation.replay import pseudonym, warns_of_unfamiliar

__all__ = ["BASELINES", "HEADLINE", "observe", "score"]

HEADLINE = {
    "video_accuracy": "Accuracy, by video",
    "precision": "Precision",
    "recall": "Recall",
    "jaccard": "Jaccard",
    "edit": "Edit score",
}
BASELINES = {"accuracy": ("baseline_accuracy", "accuracy")}
MOST_NAMED = 8
COLD_STEPS = 30
MOST_COLD_STARTS = 16


def observe(analyser: SurgeryAnalyser, case: Case, options: Options) -> Iterator[Operation]:
    phases = analyser.config.phases
    labels = dict.fromkeys(shot.phase for shot in case.shots if shot.phase)
    if foreign := [label for label in labels if label not in (*phases, BACKGROUND)]:
        raise InputError(
            f"The data has phases that the model lacks: {_some(foreign)}. "
            f"The model knows {_some(phases)}. Train one on these phases."
        )
    if not labels:
        return
    tracker, cold, strangers = (
        analyser.start(options),
        _ColdStarts(analyser, case, options),
        OodCounter(),
    )
    times_s, truth, predicted, doubts, rows = [], [], [], [], []
    for take in case.takes():
        # A frame without a label is not scored, but the model still sees it.
        answer = None
        if take.frame.fault:
            tracker.assess(take.frame)
        else:
            tokens = analyser.encode(take.frame.picture)
            answer = tracker.follow(tokens, take.frame.time_s)
            cold.follow(tokens, take)
            strangers.count(warns_of_unfamiliar(answer.warnings))
        if take.shot.phase:
            times_s.append(take.shot.time_s)
            truth.append(take.shot.phase)
            predicted.append(answer.phase if answer else None)
            doubts.append(_doubt(answer, take.shot.phase) if answer else None)
            rows.append([answer.probabilities[p] if answer else np.nan for p in phases])
    if not truth:
        return
    numbers = {phase: number for number, phase in enumerate(phases)}
    numbered = np.array([numbers.get(phase, UNKNOWN) for phase in truth])
    probabilities, background = np.array(rows), np.array(truth) == BACKGROUND
    yield Operation(
        patient=pseudonym(case.patient),
        times_s=times_s,
        truth=truth,
        predicted=predicted,
        ranks=frame_ranks(numbered, probabilities),
        segment_ranks=segment_ranks(numbered, probabilities, times_s, background),
        doubts=doubts,
        cold_starts=cold.answers,
        unfamiliar=bool(strangers.notices()),
    )


class _ColdStarts:
    """Streams that begin at random frames, at a time of 0, and follow the operation for a while."""

    def __init__(self, analyser: SurgeryAnalyser, case: Case, options: Options) -> None:
        steps = len(case.shots)
        count = min(-(-steps // COLD_STEPS), MOST_COLD_STARTS)
        rng = np.random.default_rng(zlib.crc32(case.fingerprint.encode()))
        self._streams = [
            (first, case.shots[first].time_s, analyser.start(options))
            for first in rng.integers(steps, size=count).tolist()
        ]
        self.answers: list[tuple[str, str]] = []

    def follow(self, tokens: Floats, take: Take) -> None:
        for first, start_s, tracker in self._streams:
            if first <= take.step < first + COLD_STEPS:
                said = tracker.follow(tokens, max(take.frame.time_s - start_s, 0)).phase
                self.answers += [(take.shot.phase, said)] if take.shot.phase else []


def _doubt(answer: Phase, truth: str) -> Doubt:
    return Doubt(
        piw=answer.piw[answer.phase],
        true_phase_piw=answer.piw.get(truth),
        p_value=answer.p_value,
        confident=answer.confident,
        covered=truth in answer.prediction_set,
        set_size=len(answer.prediction_set),
        confidence=answer.probabilities[answer.phase],
        probabilities=list(answer.probabilities.values()),
        unfamiliar=warns_of_unfamiliar(answer.warnings),
    )


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
