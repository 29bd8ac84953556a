"""Erases exams: on request, past their retention, and where a dead process left off."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from scopewise_service.errors import DamagedError, NotFoundError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, key_of, refs_among
from scopewise_service.storage.files import Files

_LONGEST_ARRIVAL_S = 24 * 3600
"""This stands in for the time in a damaged `arriving` marker."""

Audit = Callable[[Ref], None]
"""It is called before each erasure, so that a crash can double an entry but never lose one."""


class RetentionSweeper:
    """Erases deleted exams, expired ones and what dead processes left. Its methods block."""

    def __init__(self, files: Files, *erase_elsewhere: Callable[[Ref], bool]) -> None:
        """Each of `erase_elsewhere` erases what another part keeps, and says whether it could."""
        self._files, self._store, self._erase_elsewhere = files, ExamStore(files), erase_elsewhere

    def erase(self, *refs: Ref) -> None:
        """Erase exams. All are marked first, so that a crash can't leave some for good."""
        assert all(ref.is_well_formed for ref in refs)
        for ref in refs:
            with suppress(OSError):  # Erasing has to work on a full disk.
                self._files.write(f"erasing/{ref}")
        for ref in refs:
            self._purge(ref)

    def erase_old_uploads(self, retention_s: float, audit: Audit, *, keep_reviewed: bool) -> None:
        def expire(ref: Ref) -> None:
            if not (keep_reviewed and self._has_reviewed_findings(ref)):
                audit(ref)
                self._files.remove_folder(key_of(ref, "previews"))
                self._files.remove_folder(key_of(ref, "uploads"))
                self._files.remove(f"retained/{ref}")

        _each((ref for ref in self._marked("retained") if ref.age_s > retention_s), expire)

    def erase_old_exams(self, retention_s: float, audit: Audit) -> None:
        def expire(ref: Ref) -> None:
            if self._store.exists(ref) and not self._files.exists(f"pending/{ref}"):
                audit(ref)
                self.erase(ref)

        for owner in self._store.owners():
            refs = (Ref(exam_id, owner) for exam_id in self._store.ids(owner))
            _each(takewhile(lambda ref: ref.age_s > retention_s, refs), expire)

    def sweep(self) -> None:
        """Finish erasing, and undo the arrivals, that a dead process left half done."""
        _each(self._marked("erasing"), self._purge)
        _each(self._marked("arriving"), self._undo_if_late)

    def _marked(self, kind: str) -> Sequence[Ref]:
        return refs_among(self._files.names(kind))

    def _undo_if_late(self, ref: Ref) -> None:
        try:
            is_late = time.time() > float(self._files.read(f"arriving/{ref}"))
        except FileNotFoundError:
            return
        except ValueError:
            self._files.note_damage(f"arriving/{ref}")
            is_late = self._store.exists(ref) or ref.age_s > _LONGEST_ARRIVAL_S
        if is_late:
            if not self._store.exists(ref):
                self._remove_files(ref)
            self._files.remove(f"arriving/{ref}")

    def _has_reviewed_findings(self, ref: Ref) -> bool:
        try:
            review = self._store.latest_review(ref)
        except DamagedError:
            return True  # The review can be restored or given again, but the recording can't.
        return bool(review and review.findings)

    def _purge(self, ref: Ref) -> None:
        erased = [erase(ref) for erase in self._erase_elsewhere]
        self._remove_files(ref)
        if all(erased):
            self._files.remove(f"erasing/{ref}")

    def _remove_files(self, ref: Ref) -> None:
        patient = None
        with suppress(NotFoundError, DamagedError):
            record = self._store.record(ref)
            if record.idempotency_key:
                self._files.remove(f"keys/{ref.owner}/{record.idempotency_key}")
            patient = self._store.patient(ref, record)
        self._files.remove(key_of(ref, "exam.json"))
        # A worker may still write. The marker then stays, so that someone settles the exam.
        if not self._files.exists(key_of(ref, "attempt.json")):
            self._files.remove(f"pending/{ref}")
        self._store.remove_files(ref, patient)
        self._files.remove(f"arriving/{ref}")


def _each(refs: Iterable[Ref], work: Callable[[Ref], None]) -> None:
    """Work on every exam though some fail, and then raise the first failure."""
    first = None
    for ref in refs:
        try:
            work(ref)
        except Exception as error:
            first = first or error
    if first:
        raise first
