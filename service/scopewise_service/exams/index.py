"""Keeps the search index, as empty files whose names say all. Every process sees it at once.

    index/key                                  a random key
    index/EDITION/OWNER/task-TASK/ID           every exam
    index/EDITION/OWNER/failed/ID
    index/EDITION/OWNER/unreadable/ID          its record or patient was damaged when it was added
    index/EDITION/OWNER/verdict-VERDICT/ID
    index/EDITION/OWNER/reruns/ID.FIRST        each rerun, with its first exam
    index/EDITION/OWNER/terms/HHH/HASH.ID      a keyed hash of each field and each word of a name
    exams/OWNER/ID/indexed.txt                 the exam's own entries, to remove them by

An entry is made before its fact is stored, and removed after, so a crash can leave one too many
but never one too few. The edition follows from the key: if that is lost, all is built anew.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress

from scopewise_schemas.base import Task
from scopewise_schemas.patients import Patient
from scopewise_schemas.reviews import Verdict
from scopewise_service.exams.patients import known_by, normal_form, words_of
from scopewise_service.ids import Ref, ids_among, key_of, refs_among
from scopewise_service.storage.files import Files

FAILED, UNREADABLE = "failed", "unreadable"
INDEXED_FILE = "indexed.txt"

_KEY, _KEY_BYTES = "index/key", 32
_WORD, _MOST_WORDS = "word", 32
_FOLDER = r"(terms/[0-9a-f]{3}/[0-9a-f]{32}\.|reruns/)"


def task_list(task: Task) -> str:
    return f"task-{task}"


def verdict_list(verdict: Verdict) -> str:
    return f"verdict-{verdict}"


_LISTS = (FAILED, UNREADABLE, *map(task_list, Task), *map(verdict_list, Verdict))


class ExamIndex:
    """Reads and writes one owner's entries. Open it for each use, as the key may have changed."""

    def __init__(self, files: Files, owner: str) -> None:
        self._files, self._owner, self._key = files, owner, read_key(files)
        self._root = f"index/{edition_of(self._key)}/{owner}"

    # Reading

    def listed(self, name: str) -> set[str]:
        return set(ids_among(self._files.names(f"{self._root}/{name}")))

    def every_exam(self) -> set[str]:
        return set[str]().union(*(self.listed(task_list(task)) for task in Task))

    def having(self, field: str, value: object) -> set[str]:
        folder, _, start = self._term(field, value).rpartition("/")
        names = self._files.names(f"{self._root}/{folder}")
        return {name.removeprefix(start) for name in names if name.startswith(start)}

    def named(self, text: str) -> set[str]:
        """Return the exams whose patient's name has all of these words."""
        each = [self.having(_WORD, word) for word in words_of(text)[:_MOST_WORDS]]
        return set.intersection(*each) if each else set()

    def first_exams(self) -> dict[str, str]:
        """Return each rerun's first exam."""
        return dict(refs_among(self._files.names(f"{self._root}/reruns")))

    # Writing

    def add(
        self, exam_id: str, patient: Patient, first: str | None = None, *, synced: bool = True
    ) -> None:
        """Enter an exam under its patient, and a rerun under its first exam."""
        entries = self._entries(exam_id, patient) | (
            {f"reruns/{exam_id}.{first}"} if first else set()
        )
        if entries:
            self._note(exam_id, entries | self._noted(exam_id), synced=synced)
        for entry in entries:
            self._files.touch(f"{self._root}/{entry}", synced=synced)

    def keep_only(self, exam_id: str, patient: Patient) -> None:
        """Take an exam out from under what its patient was before a correction."""
        noted = self._noted(exam_id)
        kept = self._entries(exam_id, patient) | {one for one in noted if one.startswith("reruns/")}
        self._remove(noted - kept)
        self._note(exam_id, kept)

    def enlist(self, name: str, exam_id: str, *, synced: bool = True) -> None:
        self._files.touch(f"{self._root}/{name}/{exam_id}", synced=synced)

    def unlist(self, names: Iterable[str], exam_id: str) -> None:
        self._remove(f"{name}/{exam_id}" for name in names)

    def remove(self, exam_id: str, patient: Patient | None = None) -> None:
        """Remove an exam's entries. With its `patient`, that works though their list is damaged."""
        self._remove(self._noted(exam_id) | self._entries(exam_id, patient or Patient()))
        self.unlist(_LISTS, exam_id)

    def _entries(self, exam_id: str, patient: Patient) -> set[str]:
        return {self._term(field, value) + exam_id for field, value in _terms_of(patient)}

    def _term(self, field: str, value: object) -> str:
        text = normal_form(f"{self._owner}/{field}/{value}")
        digest = hmac.digest(self._key, text.encode(errors="replace"), "sha256").hex()[:32]
        return f"terms/{digest[:3]}/{digest}."

    def _noted(self, exam_id: str) -> set[str]:
        """Read an exam's list. What a damaged one says must not name any other file."""
        own = re.compile(rf"{_FOLDER}{exam_id}(\.[0-9a-f]{{32}})?")
        with suppress(FileNotFoundError, NotADirectoryError):
            text = self._files.read(key_of(Ref(exam_id, self._owner), INDEXED_FILE))
            return set(filter(own.fullmatch, text.decode(errors="replace").split()))
        return set()

    def _note(self, exam_id: str, entries: set[str], *, synced: bool = True) -> None:
        write = self._files.write if synced else self._files.write_unsynced
        write(key_of(Ref(exam_id, self._owner), INDEXED_FILE), "\n".join(sorted(entries)).encode())

    def _remove(self, entries: Iterable[str]) -> None:
        for entry in entries:
            self._files.remove(f"{self._root}/{entry}")


def read_key(files: Files) -> bytes:
    """Return the index's key, and make one if it is missing or damaged."""
    with suppress(FileNotFoundError):
        if len(key := files.read(_KEY)) == _KEY_BYTES:
            return key
        files.remove(_KEY)
    files.create(_KEY, secrets.token_bytes(_KEY_BYTES))
    return files.read(_KEY)


def remove_key(files: Files) -> None:
    files.remove(_KEY)


def edition_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:8]


def remove_old_editions(files: Files) -> None:
    names = files.names("index")
    for name in set(names) - {"key", edition_of(read_key(files))}:
        if re.fullmatch("[0-9a-f]{8}", name):
            files.remove_folder(f"index/{name}")


def _terms_of(patient: Patient) -> Iterator[tuple[str, object]]:
    yield from patient.patient_fields.items()
    for word in sorted(known_by(patient.patient_name or ""))[:_MOST_WORDS]:
        yield _WORD, word
