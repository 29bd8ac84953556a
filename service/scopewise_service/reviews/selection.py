"""Which of an owner's reviewed exams make up a task's dataset."""

import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from scopewise_schemas.base import Task
from scopewise_schemas.reviews import DatasetSummary, Findings
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.records import Record, ReviewRecord, UploadFacts
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reviews.sheets import why_unfit


class Case(NamedTuple):
    ref: Ref
    record: Record
    findings: Findings
    is_stills: bool
    patient: str
    """Named after the patient's first exam, so that the typed code stays on the server."""


@dataclass(frozen=True)
class Selection:
    task: Task
    cases: list[Case]
    left_out: Counter[str]

    @property
    def summary(self) -> DatasetSummary:
        return DatasetSummary(task=self.task, exams=len(self.cases), left_out=self.left_out)


def select(store: ExamStore, owner: str, task: Task, *, phantoms: bool) -> Selection:
    """Of a recording that was analysed more than once, the latest review counts."""
    reviewed = [
        (ref, record, review)
        for ref, record in store.records(owner)
        if record.task is task and (review := store.latest_review(ref))
    ]
    # The newest exam comes first, so each code is left with its oldest.
    patients = {_code(review): ref.id for ref, _, review in reviewed if review.patient}
    cases, left_out, seen = [], Counter[str](), set[str]()
    for ref, record, review in sorted(reviewed, key=lambda one: one[2].created_at, reverse=True):
        with suppress(NotFoundError):  # It was erased meanwhile.
            facts = store.upload_facts(ref, record)
            fingerprint = facts.fingerprint if facts else ref.id
            if fingerprint in seen:
                left_out["a later review of the same recording counts"] += 1
            elif reason := _why_left_out(store, ref, record, review, facts, phantoms):
                left_out[reason] += 1
            else:
                assert review.findings
                assert facts
                patient = f"patient-{patients.get(_code(review), ref.id)}"
                cases.append(Case(ref, record, review.findings, facts.is_stills, patient))
            seen.add(fingerprint)
    return Selection(task, sorted(cases, key=lambda case: case.ref), left_out)


def _why_left_out(
    store: ExamStore,
    ref: Ref,
    record: Record,
    review: ReviewRecord,
    facts: UploadFacts | None,
    phantoms: bool,
) -> str | None:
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
    return why_unfit(review.findings, is_stills=facts.is_stills)


def _code(review: ReviewRecord) -> str:
    return unicodedata.normalize("NFKC", review.patient).casefold()
