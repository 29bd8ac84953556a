"""Groups a dataset's exams by patient, and names each so that only the key's holder knows whom."""

import hmac
import secrets
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from scopewise_service.settings import Settings
from scopewise_service.storage.files import Files

KEY_FILE, KEY_BYTES = "pseudonym.key", 32


class Clues(NamedTuple):
    """Holds what tells whose an exam is."""

    exam_id: str
    fingerprint: str
    patient_id: str | None
    code: str
    """A reviewer has typed it."""


@dataclass(frozen=True, repr=False)
class Pseudonyms:
    """Makes a workspace's pseudonyms. The same patient has another in each workspace."""

    key: bytes
    workspace: str

    def patient(self, first: Clues) -> str:
        """Name a patient by their id, or else after their first exam."""
        if not first.patient_id:
            return f"patient-{first.exam_id}"
        return f"patient-{self._digest('patient', first.patient_id).hex()}"

    def uid(self, original: str) -> str:
        return f"2.25.{int.from_bytes(self._digest('uid', original))}"

    def _digest(self, kind: str, text: str) -> bytes:
        return hmac.digest(self.key, f"{kind}\0{self.workspace}\0{text}".encode(), "sha256")[:16]


def read_key(settings: Settings, files: Files) -> bytes:
    """Return the operator's key, or else the stored one, which is made on first use."""
    if settings.pseudonym_key:
        return settings.pseudonym_key.get_secret_value().encode()
    with suppress(FileNotFoundError):
        if len(key := files.read(KEY_FILE)) == KEY_BYTES:
            return key
        files.note_damage(KEY_FILE)
        files.remove(KEY_FILE)
    files.create(KEY_FILE, secrets.token_bytes(KEY_BYTES))
    files.damaged.discard(KEY_FILE)
    return files.read(KEY_FILE)


def group_by_patient(exams: Sequence[Clues]) -> dict[str, Clues]:
    """Map each exam's id to its patient's first exam, or the first that has a patient id.

    Exams are of one patient if they share an id or a code, or if one's code is the other's id. So
    are two that are each joined to a third. A recording's last code holds for all its exams.
    """
    ids = {one.fingerprint: one.patient_id for one in exams if one.patient_id}
    codes = {one.fingerprint: _folded(one.code) for one in exams if one.code}
    typed = set(codes.values())
    known = (one._replace(patient_id=one.patient_id or ids.get(one.fingerprint)) for one in exams)
    ordered = sorted(known, key=lambda one: (not one.patient_id, one.exam_id))
    parents = list(range(len(ordered)))
    first_with: dict[tuple[str, str], int] = {}

    def root(place: int) -> int:
        while parents[place] != place:
            place = parents[place]
        return place

    for place, one in enumerate(ordered):
        links = [("id", one.patient_id), ("code", codes.get(one.fingerprint))]
        if (as_code := _folded(one.patient_id or "")) in typed:
            links.append(("code", as_code))
        for kind, text in links:
            if text:
                other = first_with.setdefault((kind, text), place)
                earlier, later = sorted([root(other), root(place)])
                parents[later] = earlier
    return {one.exam_id: ordered[root(place)] for place, one in enumerate(ordered)}


def _folded(code: str) -> str:
    return unicodedata.normalize("NFKC", code).casefold()
