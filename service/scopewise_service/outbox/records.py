"""Keeps one destination's deliveries in storage. Every method blocks.

    outbox/DESTINATION/ID.OWNER@EVENT           a marker, for as long as the delivery waits
    exams/OWNER/ID/deliveries/DELIVERY.json     its attempts, from the first one on

A marker is written before its event is stored, and removed after the last attempt is. A delivery
that was not delivered and has no marker has failed.
"""

import hashlib
import time
from contextlib import suppress
from datetime import datetime
from typing import Literal

from scopewise_schemas.base import Schema
from scopewise_schemas.deliveries import Delivery
from scopewise_service.errors import DamagedError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref, key_of
from scopewise_service.outbox.events import Event, takes
from scopewise_service.settings.hospital import Destination
from scopewise_service.storage.files import Files, dump

FOLDER = "outbox"


class Marker(Schema):
    format: Literal[1]
    queued_at: float
    due_at: float = 0
    """It is not tried before this. Both times are by `time.time`."""


class Version(Schema):
    """Tells an exam's reports apart."""

    review_count: int
    revision: int


class DeliveryRecord(Schema):
    format: Literal[1]
    attempts: int
    event_at: float | None = None
    """A webhook states this time in every attempt."""
    error: str | None = None
    delivered_at: datetime | None = None
    version: Version | None = None
    """This is the report that was delivered."""


_DAMAGED = DeliveryRecord(format=1, attempts=0, error="The record of this delivery is damaged.")


def marker_name(ref: Ref, event: Event | str) -> str:
    return f"{ref}@{event}"


def exam_of(marker: str) -> Ref:
    return Ref.parse(marker.partition("@")[0])


class DeliveryStore:
    def __init__(self, destination: Destination, files: Files, store: ExamStore) -> None:
        self._destination, self._files, self._store = destination, files, store
        self._folder = f"{FOLDER}/{destination.name}"

    def waiting(self) -> list[str]:
        """List the markers' names, the oldest exam's first."""
        return [name for name in self._files.names(self._folder) if exam_of(name).is_well_formed]

    def marker(self, name: str) -> Marker | None:
        try:
            return self._files.load(f"{self._folder}/{name}", Marker)
        except DamagedError:  # Its name says all that matters.
            return Marker(format=1, queued_at=time.time())

    def mark(self, name: str, marker: Marker | None = None) -> None:
        marker = marker or Marker(format=1, queued_at=time.time())
        self._files.write(f"{self._folder}/{name}", dump(marker))

    def unmark(self, name: str) -> None:
        self._files.remove(f"{self._folder}/{name}")

    def id_of(self, ref: Ref, event: Event) -> str:
        return hashlib.sha256(f"{ref.id}/{self._destination.name}/{event}".encode()).hexdigest()[
            :32
        ]

    def record(self, ref: Ref, event: Event) -> DeliveryRecord | None:
        with suppress(DamagedError):
            return self._files.load(self._key(ref, event), DeliveryRecord)
        return _DAMAGED

    def save(self, ref: Ref, event: Event, record: DeliveryRecord) -> None:
        with self._store.unless_erased(ref):
            self._files.write(self._key(ref, event), dump(record))

    def describe(self, ref: Ref, event: Event) -> Delivery | None:
        # The order matters: a delivery has its last record before it loses its marker.
        is_waiting = self._files.exists(f"{self._folder}/{marker_name(ref, event)}")
        if not (record := self.record(ref, event)):
            if not (is_waiting and takes(self._destination, event, self._store, ref)):
                return None
            record = DeliveryRecord(format=1, attempts=0)
        return Delivery(
            id=self.id_of(ref, event),
            kind=self._destination.kind,
            destination=self._destination.name,
            event=event.kind,
            status="delivered" if record.delivered_at else "waiting" if is_waiting else "failed",
            attempts=record.attempts,
            error=record.error,
            delivered_at=record.delivered_at,
        )

    def _key(self, ref: Ref, event: Event) -> str:
        return key_of(ref, f"deliveries/{self.id_of(ref, event)}.json")
