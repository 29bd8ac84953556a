"""Summarises an operation with a finding for each segment, and labels it from a review."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from scopewise_media.drawing import timestamp
from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Phase, Segment, SurgeryResult
from scopewise_schemas.reviews import PhaseSpan, SurgeryFindings
from scopewise_service.tasks.base import (
    CodedFinding,
    Concept,
    LabelRow,
    LabelSheet,
    ResultSummary,
    Row,
    ServiceTask,
    check_within_recording,
    counted,
    needs_video,
    time_cell,
    total_s,
    when,
)

_PHASE = Concept("phase", "Surgical phase")
_UNCERTAIN_TIME = Concept("uncertain-time", "Time in which the model is not confident", "s")


def _summarise(result: SurgeryResult) -> ResultSummary:
    uncertain_at = [step.time_s for step in result.steps if not step.confident]

    def uncertain_s(*segments: Segment) -> int:
        return sum(
            bisect_left(uncertain_at, segment.end_s) - bisect_left(uncertain_at, segment.start_s)
            for segment in segments
        )

    phases: defaultdict[str, list[Segment]] = defaultdict(list)
    for segment in result.segments:
        phases[segment.phase].append(segment)
    table = [["Phase", "Segments", "First seen", "Duration", "Uncertain"]]
    for number, (phase, segments) in enumerate(phases.items(), 1):
        times_s = segments[0].start_s, total_s(segments), uncertain_s(*segments)
        table.append([f"{number}  {phase}", str(len(segments)), *map(timestamp, times_s)])
    return ResultSummary(
        f"The model sees {counted(len(phases), 'phase')} in "
        f"{counted(len(result.segments), 'segment')}. It is uncertain in {len(uncertain_at):,} of "
        f"{counted(len(result.steps), 'assessed second')}.",
        table=table,
        findings=[
            CodedFinding(
                f"Segment {number}",
                {_PHASE: one.phase, **when(one), _UNCERTAIN_TIME: uncertain_s(one)},
            )
            for number, one in enumerate(result.segments, 1)
        ],
        rows=map(_row, result.steps),
    )


def _row(step: Phase) -> Row:
    low, high = step.intervals[step.phase]
    return {
        "time_s": step.time_s,
        "phase": step.phase,
        "probability": step.probabilities[step.phase],
        "low": low,
        "high": high,
        "p_value": step.p_value,
        "confident": step.confident,
        "prediction_set": " | ".join(step.prediction_set),
        **{f"probability_{phase}": share for phase, share in step.probabilities.items()},
    }


def _accept(result: SurgeryResult) -> SurgeryFindings:
    return SurgeryFindings(segments=[PhaseSpan(**dict(one)) for one in result.segments])


def _check(findings: SurgeryFindings, result: SurgeryResult) -> None:
    check_within_recording(findings.segments, result, result.segments[-1].end_s)
    phases = result.steps[0].probabilities
    if any(segment.phase not in phases for segment in findings.segments):
        raise InputError(f"A phase must be one of {', '.join(phases)}.")


def _labels(findings: SurgeryFindings, *_: object) -> Iterator[LabelRow]:
    for one in findings.segments:
        # After a space a spreadsheet sees no formula, and training drops the space.
        phase = f" {one.phase}" if one.phase.startswith(("=", "+", "-", "@")) else one.phase
        yield 0, {"phase": phase, "start": time_cell(one.start_s), "end": time_cell(one.end_s)}
    yield 0, {"phase": "none", "start": time_cell(findings.segments[-1].end_s)}


TASK = ServiceTask(
    summarise=_summarise,
    accept=_accept,
    check_correction=_check,
    sheet=LabelSheet(("phase", "start", "end"), _labels, needs_video),
)
