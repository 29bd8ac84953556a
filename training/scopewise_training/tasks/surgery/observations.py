"""Observes operations: by streaming them through the tracker, or from folders of label files."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import softmax

from scopewise_inference.ood import OodCounter
from scopewise_inference.runtime import Floats
from scopewise_inference.tasks.surgery.analyser import SurgeryAnalyser
from scopewise_schemas.base import Schema, Task
from scopewise_schemas.errors import InputError, noting
from scopewise_schemas.options import Options
from scopewise_schemas.results import Phase
from scopewise_training.data.cases import BACKGROUND, Case, CaseSample
from scopewise_training.data.readers.phase_files import PROTOCOLS
from scopewise_training.metrics.label_files import (
    AlignedRows,
    FilePair,
    PhaseNames,
    align,
    check_perfect_prediction,
    counts_video_frames,
    dataset_named,
    detect_dataset,
    mixes_names_and_numbers,
    pair_files,
    read_label_file,
)
from scopewise_training.metrics.observations import (
    Observation,
    Observations,
    pseudonym,
    warns_of_unfamiliar,
)
from scopewise_training.metrics.phases import NOT_ASSESSED, UNKNOWN, frame_ranks, segment_ranks

MOST_NAMED = 8
COLD_STEPS = 30
MOST_COLD_STARTS = 16


USUAL_VIDEO_FPS = 25


class PhaseUncertainty(Schema):
    """Holds the uncertainty of one answer about a phase."""

    piw: float
    true_phase_piw: float | None
    """It is None if the model lacks the true phase."""
    p_value: float
    confident: bool
    covered: bool
    set_size: int
    confidence: float
    """This is the probability of the predicted phase."""
    probabilities: list[float]
    unfamiliar: bool


class SurgeryObservation(Observation):
    """Holds an operation's answers, with a row for each labelled frame.

    None stands where it was not assessed.
    """

    kind: Literal["operation"] = "operation"
    times_s: list[float]
    truth: list[str]
    predicted: list[str | None]
    ranks: list[int | None] = Field(default_factory=list)
    """Each is the true phase's rank among the answers, from 1.

    It is empty if only labels are known.
    """
    segment_ranks: list[int | None] = Field(default_factory=list)
    """These rank each true segment, by its mean probabilities. Background has none."""
    doubts: list[PhaseUncertainty | None] = Field(default_factory=list)
    cold_starts: list[tuple[str, str]] = Field(default_factory=list)
    """Each is the true and the predicted phase in an early frame of a cold start."""


def observe(
    analyser: SurgeryAnalyser, case: Case, options: Options
) -> Iterator[SurgeryObservation]:
    phases = analyser.config.phases
    labels = dict.fromkeys(annotation.phase for annotation in case.annotations if annotation.phase)
    if foreign := [label for label in labels if label not in (*phases, BACKGROUND)]:
        raise InputError(
            f"The data has phases that the model lacks: {_some(foreign)}. "
            f"The model knows {_some(phases)}. Train one on these phases."
        )
    if not labels:
        return
    tracker, cold, ood_counter = (
        analyser.start(options),
        _ColdStarts(analyser, case, options),
        OodCounter(),
    )
    times_s, truth, predicted, doubts, rows = [], [], [], [], []
    for sample in case.samples():
        # A frame without a label is not scored, but the model still sees it.
        answer = None
        if sample.frame.fault:
            tracker.assess(sample.frame)
        else:
            tokens = analyser.encode(sample.frame.picture)
            answer = tracker.follow(tokens, sample.frame.time_s)
            cold.follow(tokens, sample)
            ood_counter.count(warns_of_unfamiliar(answer.warnings))
        if sample.annotation.phase:
            times_s.append(sample.annotation.time_s)
            truth.append(sample.annotation.phase)
            predicted.append(answer.phase if answer else None)
            doubts.append(_uncertainty(answer, sample.annotation.phase) if answer else None)
            rows.append([answer.probabilities[p] if answer else np.nan for p in phases])
    if not truth:
        return
    numbers = {phase: number for number, phase in enumerate(phases)}
    numbered = np.array([numbers.get(phase, UNKNOWN) for phase in truth])
    probabilities, background = np.array(rows), np.array(truth) == BACKGROUND
    yield SurgeryObservation(
        patient=pseudonym(case.patient),
        times_s=times_s,
        truth=truth,
        predicted=predicted,
        ranks=frame_ranks(numbered, probabilities),
        segment_ranks=segment_ranks(numbered, probabilities, times_s, background),
        doubts=doubts,
        cold_starts=cold.answers,
        unfamiliar=bool(ood_counter.notices()),
    )


class _ColdStarts:
    """Runs streams that begin at random frames, at a time of 0, and follow for a while."""

    def __init__(self, analyser: SurgeryAnalyser, case: Case, options: Options) -> None:
        steps = len(case.annotations)
        count = min(-(-steps // COLD_STEPS), MOST_COLD_STARTS)
        rng = np.random.default_rng(zlib.crc32(case.fingerprint.encode()))
        self._streams = [
            (first, case.annotations[first].time_s, analyser.start(options))
            for first in rng.integers(steps, size=count).tolist()
        ]
        self.answers: list[tuple[str, str]] = []

    def follow(self, tokens: Floats, sample: CaseSample) -> None:
        for first, start_s, tracker in self._streams:
            if first <= sample.step < first + COLD_STEPS:
                predicted = tracker.follow(tokens, max(sample.frame.time_s - start_s, 0)).phase
                self.answers += (
                    [(sample.annotation.phase, predicted)] if sample.annotation.phase else []
                )


def _uncertainty(answer: Phase, truth: str) -> PhaseUncertainty:
    return PhaseUncertainty(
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


def observe_folders(
    truth_dir: Path, predicted_dir: Path, dataset: str | None = None, fps: float | None = None
) -> Observations:
    """Observe a folder of predicted phases beside one of true phases.

    `fps` is the rate at which the truth counts frames. One error names every fault.
    """
    dataset = dataset and dataset_named(dataset)
    faults: list[str] = []
    pairs = _read_pairs(truth_dir, predicted_dir, faults)
    sides = [pair.truth for pair in pairs], [pair.predicted for pair in pairs]
    dataset = dataset or detect_dataset(*sides)
    protocol = PROTOCOLS[dataset] if dataset else None
    if not protocol and mixes_names_and_numbers(*sides):
        faults.append("One folder has names of phases and the other numbers. Give --dataset.")
    rates = fps or 1, protocol.label_fps if protocol else 1
    video_fps = next((rate for rate in rates if rate > 1), USUAL_VIDEO_FPS)
    truth_fps = fps or (video_fps if counts_video_frames(pairs, video_fps) else 1)

    names, operations = PhaseNames(protocol), []
    for number, pair in enumerate(pairs, 1):
        spelled = []
        for file in pair:
            with noting(faults):
                spelled.append(names.spell(file))
        with noting(faults):
            rows = align(pair, truth_fps, video_fps)
            if len(spelled) == len(pair):
                operations.append(_operation(str(number), pair, spelled, rows, names))
    if faults:
        raise InputError(" ".join([f"{len(faults)} faults."] * (len(faults) > 1) + faults))
    return Observations(
        task=Task.SURGERY,
        dataset=dataset or "",
        phases=names.phases(),
        items=list(operations),
        notes=list(_notes(pairs, operations, None if fps else truth_fps)),
    )


def _read_pairs(truth_dir: Path, predicted_dir: Path, faults: list[str]) -> list[FilePair]:
    pairs = []
    for truth, predicted in pair_files(truth_dir, predicted_dir, faults):
        tracks = []
        with noting(faults):
            tracks.append(read_label_file(truth, "truth"))
        with noting(faults):
            tracks.append(read_label_file(predicted, "prediction"))
        if len(tracks) == len(FilePair._fields):
            pairs.append(FilePair(*tracks))
    return pairs


def _operation(
    patient: str, pair: FilePair, spelled: list[list[str]], rows: AlignedRows, names: PhaseNames
) -> SurgeryObservation:
    truth = [spelled[0][row] for row in rows.truth]
    predicted = [None if row == NOT_ASSESSED else spelled[1][row] for row in rows.predicted]
    if predicted == truth:
        check_perfect_prediction(pair.predicted)
    times_s = rows.seconds.tolist()
    operation = SurgeryObservation(
        patient=patient, times_s=times_s, truth=truth, predicted=predicted
    )
    if (logits := pair.predicted.logits) is None:
        return operation
    columns = {names.phase_of(str(n), pair.predicted): n for n in range(logits.shape[1])}
    numbered = np.array([columns.get(phase, UNKNOWN) for phase in truth])
    probabilities = softmax(logits[rows.predicted], axis=1)
    background = np.array(truth) == BACKGROUND
    ranks = {
        "ranks": frame_ranks(numbered, probabilities),
        "segment_ranks": segment_ranks(numbered, probabilities, times_s, background),
    }
    return operation.model_copy(update=ranks)


def _notes(
    pairs: list[FilePair], operations: list[SurgeryObservation], fps: float | None
) -> Iterator[str]:
    if fps and not all(pair.truth.counts_seconds for pair in pairs):
        yield f"The truth's frame numbers were taken as {fps:g} a second. If not, give --fps."
    true = {phase for operation in operations for phase in operation.truth}
    answered = {phase for operation in operations for phase in operation.predicted if phase}
    if answered - true:
        yield f"Predicted, but in no truth file: {', '.join(sorted(answered - true))}."
