"""Lists and searches exams, and keeps the index complete. Every method blocks."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from scopewise_schemas.exams import Exam, Status
from scopewise_schemas.patients import Patient
from scopewise_schemas.reviews import Verdict
from scopewise_schemas.search import ExamSearch
from scopewise_service.errors import BusyError, DamagedError, NotFoundError
from scopewise_service.exams.index import (
    FAILED,
    UNREADABLE,
    ExamIndex,
    edition_of,
    read_key,
    remove_key,
    remove_old_editions,
    task_list,
    verdict_list,
)
from scopewise_service.exams.matching import candidates, fits
from scopewise_service.exams.patients import is_same, stated_in
from scopewise_service.exams.reader import DAMAGED_OUTCOME, DamagedRecordError
from scopewise_service.exams.records import ExamOutcome
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, refs_among
from scopewise_service.storage.files import Files

logger = logging.getLogger(__name__)

_WAIT_FOR_INDEX_S = 20


@dataclass
class Page:
    exams: list[Exam] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    count: int | None = None
    before: str | None = None
    """The following page, if there is one, lists what is older than this id."""


def describe(ref: Ref, store: ExamStore) -> tuple[Exam, ExamOutcome | None]:
    """Return an exam without its result, and how it has ended."""
    record, damaged, verdict, assessed = store.record(ref), [], None, None
    try:
        patient: Patient = store.patient(ref, record)
    except DamagedError:
        patient, damaged = stated_in(record.study), ["patient"]
    if not (outcome := store.outcome(ref, record)):
        attempt = store.attempt(ref)
        status, progress = Status.RUNNING if attempt.running else Status.QUEUED, attempt.progress
    elif outcome.answer:
        status, progress, assessed = Status.DONE, 1, store.is_assessed(ref, outcome)
        try:
            verdict = review.verdict if (review := store.latest_review(ref)) else None
        except DamagedError:
            damaged.append("review")
    else:
        status, progress = Status.FAILED, 0
        damaged += ["outcome"] if outcome is DAMAGED_OUTCOME else []
    exam = Exam(
        **patient.patient_fields,
        id=ref.id,
        task=record.task,
        model=record.model,
        options=record.options,
        rerun_of=record.rerun_of,
        first_exam=next(iter(store.lineage(ref, record)), None),
        created_at=record.created_at,
        status=status,
        progress=progress,
        error=outcome.error if outcome else None,
        verdict=verdict,
        assessed=assessed,
        damaged=damaged,
    )
    return exam, outcome


class Worklist:
    def __init__(self, files: Files, store: ExamStore) -> None:
        self._files, self._store = files, store
        self._building = threading.Lock()
        self._complete_edition: str | None = None

    def newest(self, owner: str, limit: int, before: str | None) -> Page:
        """List exams from storage alone, so that this works while the index is being built."""
        page = Page()
        older = (one for one in reversed(self._store.ids(owner)) if before is None or one < before)
        for exam in self._read(owner, older, page.damaged):
            if len(page.exams) == limit:
                page.before = page.exams[-1].id
                page.damaged = [one for one in page.damaged if one > page.before]
                break
            page.exams.append(exam)
        return page

    def search(self, owner: str, search: ExamSearch) -> Page:
        index = self._index(owner)
        matches = self._matches(owner, index, search)
        first_of = index.first_exams() if search.group_reruns else {}
        reruns = defaultdict(list)
        for rerun, first in sorted(first_of.items()):
            reruns[first].append(rerun)
        groups = sorted({first_of.get(one, one) for one in matches} if first_of else matches)
        page, listed = Page(count=len(groups)), list[str]()
        for group in reversed(groups):
            if search.before is not None and group >= search.before:
                continue
            if len(listed) == search.limit:
                page.before = listed[-1]
                break
            exams = list(self._read(owner, [group, *reruns.get(group, ())], page.damaged))
            # A crash can leave an entry too many, which must never show the wrong patient.
            if any(fits(exam, search) for exam in exams):
                listed.append(group)
                page.exams += exams
            elif group not in page.damaged:
                page.count = (page.count or 1) - 1
        return page

    def family(self, ref: Ref) -> list[Ref]:
        """List the stored exams of one recording: the first one and all reruns."""
        return self._families(ref.owner, self._index(ref.owner), {ref.id})

    def reruns(self, ref: Ref) -> list[Ref]:
        """List an exam's reruns, and theirs. It may have been erased itself."""
        first_of = self._index(ref.owner).first_exams()
        if ref.id not in first_of:
            return [Ref(one, ref.owner) for one, first in first_of.items() if first == ref.id]
        found = []
        for other in self.family(ref):
            with suppress(NotFoundError):
                found += [other] * (ref.id in self._store.lineage(other, self._store.record(other)))
        return found

    def of_patient(self, owner: str, patient_id: str) -> list[Ref]:
        """List all of a patient's exams, for erasing: also those that a restore has just added."""
        self._index(owner)
        self._add_missing(owner)
        index, own = self._store.index(owner), set()
        for exam_id in index.having("patient_id", patient_id):
            with suppress(NotFoundError, DamagedError):  # What can't be read goes by its entry.
                ref = Ref(exam_id, owner)
                stored = self._store.patient(ref, self._store.record(ref))
                if not is_same(stored.patient_id, patient_id):
                    continue
            own.add(exam_id)
        unreadable = (Ref(exam_id, owner) for exam_id in index.listed(UNREADABLE))
        own |= {ref.id for ref in unreadable if self._store.mentions_patient(ref, patient_id)}
        return self._families(owner, index, own)

    def complete_index(self) -> int:
        """Enter the exams that the index lacks, as after an upgrade or a restore. Count them."""
        with self._building:
            return self._complete()

    def rebuild_index(self) -> int:
        """Build the index anew under a new key. Running servers follow it."""
        remove_key(self._files)
        return self.complete_index()

    def _complete(self) -> int:
        edition = edition_of(read_key(self._files))
        added = sum(map(self._add_missing, self._store.owners()))
        remove_old_editions(self._files)
        self._complete_edition = edition
        if added:
            logger.info("Exams were added to the index", extra={"exams": added})
        return added

    def _index(self, owner: str) -> ExamIndex:
        if self._complete_edition != (edition := edition_of(read_key(self._files))):
            if not self._building.acquire(timeout=_WAIT_FOR_INDEX_S):
                raise BusyError("The index of the exams is still being built. Try again shortly.")
            try:
                if self._complete_edition != edition:
                    self._complete()
            finally:
                self._building.release()
        return self._store.index(owner)

    def _add_missing(self, owner: str) -> int:
        """Enter the exams that have no entry, and those whose damaged files have been restored."""
        index, added, without_record = self._store.index(owner), 0, list[str]()
        indexed, unreadable = index.every_exam(), index.listed(UNREADABLE)
        missing = (one for one in self._store.ids(owner) if one not in indexed or one in unreadable)
        for exam in self._read(owner, missing, without_record):
            if (lacks_patient := "patient" in exam.damaged) and exam.id in indexed:
                continue
            with suppress(NotFoundError), self._store.unless_erased(Ref(exam.id, owner), exam):
                index.add(exam.id, exam, exam.first_exam, synced=False)
                lists = [FAILED] * (exam.status is Status.FAILED) + [UNREADABLE] * lacks_patient
                lists += [verdict_list(exam.verdict)] if exam.verdict else []
                self._store.restore_markers(Ref(exam.id, owner), has_ended=exam.status.ended)
                # The task's entry comes last, since it says that the exam has all its entries.
                for name in (*lists, task_list(exam.task)):
                    index.enlist(name, exam.id, synced=False)
                if exam.id in unreadable and not lacks_patient:
                    index.unlist([UNREADABLE], exam.id)
                added += 1
        for exam_id in set(without_record) - unreadable:
            index.enlist(UNREADABLE, exam_id)
        return added

    def _families(self, owner: str, index: ExamIndex, exam_ids: set[str]) -> list[Ref]:
        first_of = index.first_exams()
        firsts = {first_of.get(one, one) for one in exam_ids}
        members = firsts | {one for one, first in first_of.items() if first in firsts}
        return [ref for one in sorted(members) if self._store.exists(ref := Ref(one, owner))]

    def _matches(self, owner: str, index: ExamIndex, search: ExamSearch) -> set[str]:
        """Go by the index, but read the few exams that are changing, where it may be ahead."""
        markers = map(self._files.names, ("pending", "arriving", "erasing"))
        changing = {ref.id for ref in refs_among(list(chain(*markers))) if ref.owner == owner}
        changing &= (found := candidates(index, search))
        if search.verdict:
            lists = {verdict: index.listed(verdict_list(verdict)) & found for verdict in Verdict}
            times_listed = Counter(chain(*lists.values()))
            changing |= {one for one, times in times_listed.items() if times > 1}
            wanted = search.verdict
            found = found - times_listed.keys() if wanted == "none" else lists[wanted]
        if search.status:
            failed = index.listed(FAILED)
            by_status = {Status.DONE: found - failed, Status.FAILED: found & failed}
            found = by_status.get(search.status, set())
        read = {exam.id for exam in self._read(owner, changing, []) if fits(exam, search)}
        return found - changing | read

    def _read(self, owner: str, exam_ids: Iterable[str], damaged: list[str]) -> Iterator[Exam]:
        for exam_id in exam_ids:
            try:
                yield describe(Ref(exam_id, owner), self._store)[0]
            except DamagedRecordError:
                damaged.append(exam_id)
            except NotFoundError:
                continue
