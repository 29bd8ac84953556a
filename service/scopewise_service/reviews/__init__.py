"""Checks clinicians' reviews against results. `archive` exports the reviewed exams."""

from datetime import UTC, datetime

from scopewise_schemas.errors import InputError
from scopewise_schemas.results import Result
from scopewise_schemas.reviews import Findings, NewReview, Verdict
from scopewise_service.errors import ConflictError
from scopewise_service.exams.records import ReviewRecord
from scopewise_service.reports.rendering import parse_result
from scopewise_service.storage.files import dump
from scopewise_service.tasks import TASKS


def complete_review(given: bytes, stored: bytes, fields: dict[str, str]) -> bytes:
    """Check a `NewReview` against a result, and return its `ReviewRecord`. All three are JSON."""
    review, result = NewReview.model_validate_json(given), parse_result(stored)
    check_reviewable(review, result)
    record = ReviewRecord(
        **dict(review) | {"findings": findings_of(review, result)} | fields,
        format=1,
        created_at=datetime.now(UTC),
        by_phantom_model=any(notice.code == "phantom_model" for notice in result.warnings),
    )
    return dump(record)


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
