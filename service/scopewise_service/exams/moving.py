"""Moves exams from one workspace to another, while servers may be running.

Each exam arrives in the new workspace as an upload does, with its record last, and is then erased
from the old one. A move that breaks off has therefore lost nothing, and running it again ends it.
No recording is read: a folder makes hard links, and a bucket copies within itself.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from scopewise_service.errors import ConflictError, NotFoundError
from scopewise_service.exams.erasing import RetentionSweeper
from scopewise_service.exams.index import INDEXED_FILE
from scopewise_service.exams.store import ExamStore
from scopewise_service.exams.worklist import Worklist
from scopewise_service.ids import Ref, key_of, refs_among
from scopewise_service.logs import AuditLog
from scopewise_service.storage.files import Files

_RECORD = "exam.json"
_COPY_WITHIN_S = 6 * 3600
"""After this long, a server takes a half-copied exam for a dead process's, and erases the copy."""
_UNFINISHED = {
    "arriving": "uploads being stored",
    "pending": "exams to analyse",
    "streams": "open streams",
    "used": "uploads being stored",
    "inbox/entries": "DICOM files waiting for their study",
}
"""Servers know this work by its workspace. Each entry's name begins with ID.OWNER."""


class WorkspaceMove:
    """Every method blocks."""

    def __init__(self, files: Files, audit: AuditLog, source: str, target: str) -> None:
        self._files, self._audit, self._source, self._target = files, audit, source, target
        self._store, self._sweeper = ExamStore(files), RetentionSweeper(files)

    def run(self, report: Callable[[int, int], object] = lambda *_: None) -> int:
        """Move all exams, and count them. `report` is told how many of how many are done."""
        self._refuse_unfinished_work()
        # A move that broke off may have left only a marker of its last exam.
        half_erased = (ref.id for ref in self._marked("erasing") if self._has_arrived(ref.id))
        exam_ids, moved = sorted({*self._store.ids(self._source), *half_erased}), 0
        try:
            for done, exam_id in enumerate(exam_ids, 1):
                moved += self._move(Ref(exam_id, self._source), Ref(exam_id, self._target))
                report(done, len(exam_ids))
        finally:
            Worklist(self._files, self._store).complete_index()
        return moved

    def _refuse_unfinished_work(self) -> None:
        counts = Counter(words for words, _ in self._unfinished())
        if found := ", ".join(f"{words}: {count}" for words, count in counts.items()):
            raise ConflictError(
                f"The workspace `{self._source}` has unfinished work ({found}). "
                "Nothing was moved. Let a server finish it, and run this again."
            )

    def _move(self, old: Ref, new: Ref) -> bool:
        if self._is_wanted(old):
            if any(ref == old for _, ref in self._unfinished()):
                raise ConflictError(
                    f"The workspace `{self._source}` is in use again, so not all was moved. "
                    "Run this again once it is idle."
                )
            self._audit.record_move(old, self._target)
            if not self._copy(old, new):
                return False
        elif not self._has_arrived(old.id):
            return False
        self._sweeper.erase(old)
        return True

    def _copy(self, old: Ref, new: Ref) -> bool:
        """Store the exam in the new workspace. Return False if it was erased meanwhile."""
        if self._files.exists(f"erasing/{new}"):  # A move in the other direction has broken off.
            self._sweeper.erase(new)
        self._files.write(f"arriving/{new}", str(time.time() + _COPY_WITHIN_S).encode())
        # What has arrived may have been corrected since, and only gains the files that it lacks.
        copied = set(self._files.walk(key_of(new))) if self._has_arrived(old.id) else set()
        copied |= {_RECORD, INDEXED_FILE}  # The index's hashes hold for one workspace.
        # A review that comes during a long copy is found by the next round.
        while names := set(self._files.walk(key_of(old))) - copied:
            for name in sorted(names):
                with suppress(FileNotFoundError):  # An upload may expire meanwhile.
                    self._files.copy(key_of(old, name), key_of(new, name))
            copied |= names
        if self._is_wanted(old):
            self._files.copy(key_of(old, _RECORD), key_of(new, _RECORD))
        elif not self._has_arrived(old.id):
            self._sweeper.erase(new)
            return False
        with suppress(NotFoundError):  # A damaged record moves as it is.
            if key := self._store.record(new).idempotency_key:
                self._files.create(f"keys/{new.owner}/{key}", new.id.encode())
        if self._files.exists(f"retained/{old}") or self._files.names(key_of(new, "uploads")):
            self._files.write(f"retained/{new}")
        self._files.remove(f"arriving/{new}")
        return True

    def _is_wanted(self, ref: Ref) -> bool:
        return self._store.exists(ref) and not self._files.exists(f"erasing/{ref}")

    def _has_arrived(self, exam_id: str) -> bool:
        return self._is_wanted(Ref(exam_id, self._target))

    def _unfinished(self) -> list[tuple[str, Ref]]:
        outboxes = (f"outbox/{destination}" for destination in self._files.names("outbox"))
        folders = _UNFINISHED | {folder: f"deliveries in {folder}" for folder in outboxes}
        return [(words, ref) for folder, words in folders.items() for ref in self._marked(folder)]

    def _marked(self, folder: str) -> list[Ref]:
        refs = refs_among([name.partition("@")[0] for name in self._files.names(folder)])
        return [ref for ref in refs if ref.owner == self._source]
