"""Checks clinicians' reviews against results. `datasets` exports the reviewed exams."""

from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Findings, NewReview, Verdict
from scopewise_service.tasks import TASKS


def findings_of(review: NewReview, result: Result) -> Findings | None:
    """Return the model's own findings if it is accepted, or a correction that fits the result."""
    if review.verdict is Verdict.ACCEPTED:
        return TASKS[result.task].accept(result)
    if findings := review.findings:
        if findings.task != result.task:
            raise InputError(f"The findings are for {findings.task}, not for {result.task}.")
        TASKS[result.task].check_correction(findings, result)
    return findings
