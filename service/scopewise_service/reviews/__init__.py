"""Checks clinicians' reviews against results. `datasets` exports the reviewed exams."""

from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Findings, NewReview, Verdict
from scopewise_service.errors import ConflictError
from scopewise_service.tasks import TASKS


def check_reviewable(review: NewReview, result: Result) -> None:
    """Refuse a review that the exam can't take. An assessment needs no answer from the model."""
    takes_assessment = TASKS[result.task].assessment is not None
    if review.assessment and not takes_assessment:
        raise InputError(f"A review of a {result.task} exam takes no `assessment`.")
    if not (result.assessed or review.assessment):
        advice = " Your own assessment can still be recorded." if takes_assessment else ""
        raise ConflictError(
            f"The exam was not assessed, so there are no findings to review.{advice}"
        )


def findings_of(review: NewReview, result: Result) -> Findings | None:
    """Return the model's own findings if it is accepted, or a correction that fits the result."""
    if review.verdict is Verdict.ACCEPTED:
        return TASKS[result.task].accept(result) if result.assessed else None
    if findings := review.findings:
        if findings.task != result.task:
            raise InputError(f"The findings are for {findings.task}, not for {result.task}.")
        TASKS[result.task].check_correction(findings, result)
    return findings
