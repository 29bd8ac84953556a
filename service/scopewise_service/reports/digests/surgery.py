"""A finding for each segment."""

from bisect import bisect_left
from collections import defaultdict

from scopewise_media.charts import timestamp
from scopewise_schemas.results import Phase, Segment, SurgeryResult
from scopewise_service.reports import codes
from scopewise_service.reports.digests.base import Digest, Finding, Row, counted, total_s, when


def digest(result: SurgeryResult) -> Digest:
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
    return Digest(
        f"The model sees {counted(len(phases), 'phase')} in "
        f"{counted(len(result.segments), 'segment')}. It is uncertain in {len(uncertain_at):,} of "
        f"{counted(len(result.steps), 'assessed second')}.",
        table=table,
        findings=[
            Finding(
                f"Segment {number}",
                {codes.PHASE: one.phase, **when(one), codes.UNCERTAIN_TIME: uncertain_s(one)},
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
