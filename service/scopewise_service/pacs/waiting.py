"""Keeps received instances until they are an exam's. Every method blocks.

    inbox/entries/ID.OWNER@STUDY    what the instance is, under a hash of its study
    inbox/files/ID/dicom            the instance

An entry is written before its file and removed after it, so no file can escape being erased.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from scopewise_schemas.base import Schema
from scopewise_service.errors import DamagedError
from scopewise_service.exams.patients import is_same
from scopewise_service.ids import Ref, new_id
from scopewise_service.pacs.instances import Instance, digest, read_instance
from scopewise_service.pacs.stow import FILE
from scopewise_service.settings.hospital import Rule
from scopewise_service.storage.files import Files, dump

_ENTRIES = "inbox/entries"


class Entry(Schema):
    format: Literal[1]
    instance: Instance | None
    """It is None once the patient is erased, which whoever has the file in hand must learn."""


class Arrival(NamedTuple):
    """Names one arrival of an instance, which may be sent many times."""

    ref: Ref
    study: str

    @property
    def job(self) -> str:
        return f"{self.study}.{self.ref.owner}"

    @property
    def entry_key(self) -> str:
        return f"{_ENTRIES}/{self.ref}@{self.study}"

    @property
    def folder(self) -> str:
        return f"inbox/files/{self.ref.id}"


class WaitingInstances:
    def __init__(self, files: Files, rules: Sequence[Rule]) -> None:
        self._files, self._rules = files, rules

    def add(self, owner: str, instances: Sequence[tuple[Instance, Path]]) -> None:
        """Take over files, each with its folder. The entries hold their studies back meanwhile."""
        arrivals = [Arrival(Ref(new_id(), owner), digest(one.study)) for one, _ in instances]
        try:
            for arrival, (instance, _) in zip(arrivals, instances, strict=True):
                self._files.write(arrival.entry_key, dump(Entry(format=1, instance=instance)))
            for arrival, (_, path) in zip(arrivals, instances, strict=True):
                self._files.move_in(arrival.folder, path.parent)
                if not self.instance(arrival):
                    self._files.remove_folder(arrival.folder)
        except OSError:
            # The sender is told that none was stored, so a part must not become an exam.
            with suppress(OSError):
                for arrival in arrivals:
                    self.remove(arrival)
            raise

    def arrivals(self) -> list[Arrival]:
        """List all that wait, the oldest first."""
        names = (name.partition("@") for name in self._files.names(_ENTRIES))
        found = (Arrival(Ref.parse(ref), study) for ref, _, study in names)
        return [arrival for arrival in found if arrival.ref.is_well_formed and arrival.study]

    def instance(self, arrival: Arrival) -> Instance | None:
        """Return None if it is erased or gone. A damaged entry is made up for by the file."""
        with suppress(DamagedError):
            entry = self._files.load(arrival.entry_key, Entry)
            return entry.instance if entry else None
        with suppress(FileNotFoundError), self._files.local_folder(arrival.folder) as folder:
            return read_instance(folder / FILE, self._rules)
        return None

    def is_erased(self, arrival: Arrival) -> bool:
        with suppress(DamagedError):
            entry = self._files.load(arrival.entry_key, Entry)
            return bool(entry and not entry.instance)
        return False

    def has_file(self, arrival: Arrival) -> bool:
        return self._files.exists(f"{arrival.folder}/{FILE}")

    def link(self, arrival: Arrival, target: Path) -> None:
        with self._files.local_folder(arrival.folder) as folder:
            target.hardlink_to(folder / FILE)

    def remove(self, arrival: Arrival) -> None:
        self._files.remove_folder(arrival.folder)
        self._files.remove(arrival.entry_key)

    def erase_patient(self, owner: str, patient_id: str) -> int:
        count = 0
        for arrival in self.arrivals():
            instance = self.instance(arrival) if arrival.ref.owner == owner else None
            if instance and is_same(instance.patient_id, patient_id):
                try:
                    self._files.write(arrival.entry_key, dump(Entry(format=1, instance=None)))
                except OSError:  # Erasing has to work on a full disk.
                    self.remove(arrival)
                self._files.remove_folder(arrival.folder)
                count += 1
        return count
