"""Erases exams that were deleted, uploads past their retention, and what dead processes left."""

import time
from collections.abc import Callable
from contextlib import suppress

from scopewise_service.errors import NotFoundError
from scopewise_service.exams.layout import key_of
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, refs_among
from scopewise_service.storage.files import Files


class Eraser:
    """Every method blocks."""

    def __init__(self, files: Files, erase_stream: Callable[[Ref], bool] = lambda _: True) -> None:
        """`erase_stream` erases any stream of an exam's id, and says whether it could."""
        self._files, self._store, self._erase_stream = files, ExamStore(files), erase_stream

    def erase(self, ref: Ref) -> None:
        assert ref.is_well_formed
        with suppress(OSError):  # Erasing has to work on a full disk.
            self._files.write(f"erasing/{ref}")
        self._purge(ref)

    def erase_old_uploads(self, retention_s: float, *, keep_reviewed: bool = False) -> list[Ref]:
        due = [ref for ref in refs_among(self._files.names("retained")) if ref.age_s > retention_s]
        if keep_reviewed:
            due = [ref for ref in due if not self._has_reviewed_findings(ref)]
        for ref in due:
            self._files.remove_folder(key_of(ref, "previews"))
            self._files.remove_folder(key_of(ref, "uploads"))
            self._files.remove(f"retained/{ref}")
        return due

    def sweep(self) -> None:
        """Finish erasing, and undo the arrivals, that a dead process left half done."""
        for ref in refs_among(self._files.names("erasing")):
            self._purge(ref)
        for ref in refs_among(self._files.names("arriving")):
            with suppress(FileNotFoundError):
                if time.time() > float(self._files.read(f"arriving/{ref}")):
                    if not self._store.exists(ref):
                        self._remove_files(ref)
                    self._files.remove(f"arriving/{ref}")

    def _has_reviewed_findings(self, ref: Ref) -> bool:
        review = self._store.latest_review(ref)
        return bool(review and review.findings)

    def _purge(self, ref: Ref) -> None:
        stream_is_gone = self._erase_stream(ref)
        self._remove_files(ref)
        if stream_is_gone:
            self._files.remove(f"erasing/{ref}")

    def _remove_files(self, ref: Ref) -> None:
        with suppress(NotFoundError):
            if key := self._store.record(ref).idempotency_key:
                self._files.remove(f"keys/{ref.owner}/{key}")
        self._files.remove(key_of(ref, "exam.json"))
        # A worker may still write. The marker then stays, so that someone settles the exam.
        if not self._files.exists(key_of(ref, "attempt.json")):
            self._files.remove(f"pending/{ref}")
        self._files.remove_folder(key_of(ref))
        self._files.remove(f"retained/{ref}")
        self._files.remove(f"arriving/{ref}")
