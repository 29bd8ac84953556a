"""Chooses the reviewed exams that make up a task's dataset."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.reviews import DatasetSummary
from scopewise_service.errors import DamagedError, NotFoundError
from scopewise_service.exams.index import task_list
from scopewise_service.exams.patients import normal_form
from scopewise_service.exams.reader import DamagedRecordError
from scopewise_service.exams.records import ExamRecord, ReviewRecord, UploadFacts
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reviews.pseudonyms import Clues, group_by_patient
from scopewise_service.storage.files import dump
from scopewise_service.tasks import TASKS
from scopewise_service.tasks.base import LabelSheet

DAMAGED = "a stored file of the exam is damaged"


class ReviewedExam(NamedTuple):
    ref: Ref
    review: bytes
    """This is its JSON, which passes to another process at no cost."""
    is_stills: bool
    patient: Clues
    """These are of the exam after which its patient is named."""


@dataclass(frozen=True)
class DatasetSelection:
    task: Task
    exams: list[ReviewedExam]
    left_out: Counter[str]

    @property
    def summary(self) -> DatasetSummary:
        return DatasetSummary(task=self.task, exams=len(self.exams), left_out=self.left_out)


class _Candidate(NamedTuple):
    ref: Ref
    review: bytes
    reviewed_at: datetime
    has_labels: bool
    is_stills: bool
    clues: Clues
    why_left_out: str | None


def select(store: ExamStore, owner: str, task: Task, *, phantoms: bool) -> DatasetSelection:
    """Choose a task's reviewed exams. Of one recording's exams, the latest labels count."""
    sheet_of(task)  # A task without one is refused even before it has reviews.
    exams, left_out, seen = [], Counter[str](), set[str]()
    reviewed = sorted(
        _reviewed(store, owner, task, phantoms, left_out), key=lambda one: one.reviewed_at
    )
    patients = group_by_patient([one.clues for one in reviewed])
    for one in reversed(reviewed):
        if one.clues.fingerprint in seen:
            left_out["a later review of the same recording counts"] += 1
        elif one.why_left_out:
            left_out[one.why_left_out] += 1
        else:
            exams.append(ReviewedExam(one.ref, one.review, one.is_stills, patients[one.ref.id]))
        # A rejection is of one answer, so it leaves the labels of another exam as they are.
        if one.has_labels:
            seen.add(one.clues.fingerprint)
    return DatasetSelection(task, sorted(exams, key=lambda exam: exam.ref), left_out)


def _reviewed(
    store: ExamStore, owner: str, task: Task, phantoms: bool, left_out: Counter[str]
) -> Iterator[_Candidate]:
    """Yield the task's reviewed exams, and count those that are damaged."""
    without_record = set()
    for exam_id in store.ids(owner):
        if not store.review_names(ref := Ref(exam_id, owner)):
            continue
        try:
            record = store.record(ref)
            if record.task is task and (review := store.latest_review(ref)):
                yield _candidate(store, ref, record, review, phantoms)
        except DamagedRecordError:
            without_record.add(exam_id)
        except DamagedError:
            left_out[DAMAGED] += 1
        except NotFoundError:
            continue  # It was erased meanwhile.
    if without_record:
        # Only the index still knows their task.
        left_out.update(
            DAMAGED for _ in without_record & store.index(owner).listed(task_list(task))
        )


def _candidate(
    store: ExamStore, ref: Ref, record: ExamRecord, review: ReviewRecord, phantoms: bool
) -> _Candidate:
    facts, patient = store.upload_facts(ref, record), store.patient(ref, record)
    patient_id = patient.patient_id and normal_form(patient.patient_id)
    fingerprint = facts.fingerprint if facts else ref.id
    return _Candidate(
        ref,
        dump(review),
        review.created_at,
        has_labels=review.findings is not None,
        is_stills=bool(facts and facts.is_stills),
        clues=Clues(ref.id, fingerprint, patient_id, store.patient_code(ref, record)),
        why_left_out=_why_left_out(store, ref, record, review, facts, phantoms),
    )


def sheet_of(task: Task) -> LabelSheet:
    if sheet := TASKS[task].sheet:
        return sheet
    raise InputError(f"Reviewed {task} exams can't be exported as a dataset.")


def _why_left_out(
    store: ExamStore,
    ref: Ref,
    record: ExamRecord,
    review: ReviewRecord,
    facts: UploadFacts | None,
    phantoms: bool,
) -> str | None:
    if not ((outcome := store.outcome(ref, record)) and outcome.answer):
        return DAMAGED
    # Only an assessment lets such an exam be reviewed.
    if review.assessment and not store.is_assessed(ref, outcome):
        return "not assessed by the model"
    if review.findings is None:
        return "rejected"
    if review.by_phantom_model and not phantoms:
        return "answered by a phantom model"
    if record.upload is None:
        return "a live stream, whose frames are not stored"
    if facts is None or not store.has_upload(ref, record):
        return "the recording is past its retention, and erased"
    if not (facts.is_stills or facts.states_duration):
        return "a video that doesn't state its length"
    if facts.is_in_parts:
        return "a video in several files, where a label sheet names one"
    store.result(ref, outcome)  # This tells whether it is damaged.
    return sheet_of(record.task).why_unfit(review.findings, facts.is_stills)
