"""Holds each task's summary and review labels. The module named after a task defines its `TASK`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scopewise_media.withholding import withheld_of
from scopewise_schemas.base import in_words
from scopewise_schemas.results import CUT_SHORT, Result, Stretch
from scopewise_schemas.reviews import AssessmentEntry, Review, ReviewSummary
from scopewise_schemas.tasks import task_table
from scopewise_service.plain_words import plainly
from scopewise_service.tasks.base import (
    NOT_ASSESSED,
    CodedEntry,
    CodedFinding,
    ResultSummary,
    ServiceTask,
    TimeAxis,
    listed,
    moment,
    printable,
)

TASKS = task_table(__name__, ServiceTask)
_LISTED_GAPS = 4
_VERIFIED = "The name is verified by sign-in."
_PARTIAL = "Part of the recording is missing. The warnings say which."


def summarise(result: Result) -> ResultSummary:
    """Return what the screen and every report show of a result. They know no task."""
    task, axis, stretches = TASKS[result.task], TimeAxis.of(result), result.not_assessed
    if result.assessed:
        found = task.summarise(result)
    else:
        found = ResultSummary(f"Not assessed. {result.reason}")
    if result.length_s is None and result.assessed and not axis.is_stills:
        stretches = sorted([*stretches, *task.unlisted_gaps(result)], key=lambda one: one.start_s)
    coded = [
        CodedFinding(f"Not assessed {number}", {NOT_ASSESSED: gap.reason, **axis.coded(gap)})
        for number, gap in enumerate(stretches, 1)
    ]
    withheld = withheld_of(result)
    gaps = list(_describe_gaps(stretches, withheld, axis))
    # A loss of unknown length has no stretch, and the exam must not pass for a whole one.
    if result.input.partial and not any(one.reason in (CUT_SHORT, "damaged") for one in stretches):
        gaps.append(_PARTIAL)
    return replace(
        found,
        findings=[*found.findings, *coded],
        gaps=gaps,
        warnings=list(map(plainly, result.warnings)),
        not_assessed=stretches,
        withheld=withheld,
        length_s=result.length_s or result.input.duration_s or result.input.frames_read,
    )


def summarise_review(review: Review, result: Result) -> ReviewSummary:
    """Return what the screen and every report say of a review."""
    task, when = TASKS[result.task], moment(review.created_at)
    reviewer, findings = printable(review.reviewer), review.findings
    entries = assessment_entries(review, result)
    statement = f"{in_words(review.verdict)} by {reviewer or 'an unnamed reviewer'} on {when}."
    return ReviewSummary(
        **dict(review) | {"reviewer": reviewer},
        statement=f"{statement} {_VERIFIED}" if review.signed_in_as else statement,
        description=task.describe(findings, TimeAxis.of(result)) if findings else None,
        assessment_title=task.assessment.form.title if task.assessment and entries else None,
        assessment_entries=[
            AssessmentEntry(label=entry.concept.meaning, text=entry.text) for entry in entries
        ],
    )


def assessment_entries(review: Review, result: Result) -> list[CodedEntry]:
    terms = TASKS[result.task].assessment
    return terms.entries(review.assessment) if terms and review.assessment else []


def _describe_gaps(
    stretches: Sequence[Stretch], withheld: Sequence[Stretch], axis: TimeAxis
) -> Iterator[str]:
    by_reason: defaultdict[str, list[Stretch]] = defaultdict(list)
    for gap in stretches:
        by_reason[in_words(gap.reason)].append(gap)
    for reason, gaps in by_reason.items():
        heading = reason if axis.is_stills else f"{reason}, {axis.lasting(gaps)}"
        line = f"{heading}: {_places(gaps, axis)}."
        if unseen := [one for one in withheld if in_words(one.reason) == reason]:
            line += f" No picture is shown of {_places(unseen, axis)}, as it may show faces."
        yield line


def _places(stretches: Sequence[Stretch], axis: TimeAxis) -> str:
    places = list(map(axis.span, stretches[:_LISTED_GAPS]))
    if more := stretches[_LISTED_GAPS:]:
        places.append(f"{len(more):,} more")
    return listed(places)
