"""A review's findings: the model's own, or a correction that is held against the result."""

from collections.abc import Sequence

from scopewise_schemas.errors import InputError
from scopewise_schemas.results import (
    ColonoscopyResult,
    ColposcopyResult,
    MammographyResult,
    Result,
    SurgeryResult,
)
from scopewise_schemas.reviews import (
    ColonoscopyFindings,
    ColposcopyFindings,
    Findings,
    MammographyFindings,
    NewReview,
    PhaseSpan,
    SideLabel,
    Span,
    SurgeryFindings,
    Verdict,
)


def findings_of(review: NewReview, result: Result) -> Findings | None:
    if review.verdict is Verdict.ACCEPTED:
        return _as_the_model_found(result)
    if review.findings:
        _check(review.findings, result)
    return review.findings


def _as_the_model_found(result: Result) -> Findings:
    match result:
        case ColposcopyResult():
            return ColposcopyFindings(biopsy_hours=result.biopsy_hours)
        case ColonoscopyResult():
            lasting = [one for one in result.episodes if one.end_s > one.start_s]
            return ColonoscopyFindings(
                episodes=[Span(start_s=one.start_s, end_s=one.end_s) for one in lasting]
            )
        case SurgeryResult():
            return SurgeryFindings(segments=[PhaseSpan(**dict(one)) for one in result.segments])
        case MammographyResult():
            if (threshold := result.model.threshold) is None:
                raise InputError("The result states no threshold. Correct it, and label each side.")
            return MammographyFindings(
                sides=[
                    SideLabel(side=one.side, malignant=one.probability >= threshold)
                    for one in result.sides
                ]
            )


def _check(findings: Findings, result: Result) -> None:
    match findings, result:
        case ColposcopyFindings(), ColposcopyResult():
            pass
        case ColonoscopyFindings(episodes=episodes), ColonoscopyResult():
            _check_end(episodes, result, result.episodes[-1].end_s if result.episodes else 0)
        case SurgeryFindings(segments=segments), SurgeryResult(steps=[step, *_]):
            _check_end(segments, result, result.segments[-1].end_s)
            if any(segment.phase not in step.probabilities for segment in segments):
                raise InputError(f"A phase must be one of {', '.join(step.probabilities)}.")
        case MammographyFindings(sides=labels), MammographyResult(sides=scores):
            assessed = [score.side for score in scores]
            if sorted(label.side for label in labels) != assessed:
                raise InputError(f"Label each side that was assessed once: {', '.join(assessed)}.")
        case _:
            raise InputError(f"The findings are for {findings.task}, not for {result.task}.")


def _check_end(spans: Sequence[Span], result: Result, models_end_s: float) -> None:
    """The model's last second may reach past the recording. Stills last a second each."""
    end_s = max(result.input.duration_s or result.input.frames_read, models_end_s)
    if spans and spans[-1].end_s > end_s:
        raise InputError(f"A finding lies past the end of the recording, at {end_s:g} s.")
