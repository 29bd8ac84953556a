"""Works through one destination's deliveries: each exam's in order, with retries."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from scopewise_service.errors import ConflictError, NotFoundError, explain_storage_error
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.leased_jobs import backoff_s
from scopewise_service.outbox.errors import DestinationError, UndeliverableError
from scopewise_service.outbox.events import Event, stored_events, takes
from scopewise_service.outbox.records import (
    DeliveryRecord,
    DeliveryStore,
    Marker,
    Version,
    exam_of,
    marker_name,
)
from scopewise_service.outbox.sending import Sender
from scopewise_service.settings import Settings
from scopewise_service.settings.hospital import Destination
from scopewise_service.storage.files import Files

logger = logging.getLogger(__name__)

OUTCOMES = ("delivered", "postponed", "failed", "undeliverable")
_LONGEST_WAIT_S, _LONGEST_PAUSE_S = 600, 30
_PAUSE_AFTER_FAILURES = 3
_MOST_READ, _MOST_OFFERED = 64, 16
"""One look at the markers goes no further, however many wait."""


class CircuitBreaker:
    """Pauses a destination that keeps failing, so that a backlog is not rendered in vain."""

    def __init__(self) -> None:
        self._failures, self._failing_since, self._paused_until = 0, 0.0, 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._paused_until

    def succeeded(self) -> None:
        self._failures, self._paused_until = 0, 0.0

    def failed(self) -> None:
        now, self._failures = time.monotonic(), self._failures + 1
        if self._failures == 1:
            self._failing_since = now
        if self._failures >= _PAUSE_AFTER_FAILURES:
            self._paused_until = now + backoff_s(now - self._failing_since, _LONGEST_PAUSE_S)


class Dispatcher:
    def __init__(
        self,
        destination: Destination,
        settings: Settings,
        files: Files,
        store: ExamStore,
        sender: Sender,
        on_attempt: Callable[[Destination, Ref, str], None],
    ) -> None:
        """`on_attempt` is told one of `OUTCOMES`, before that is stored."""
        self.destination, self.deliveries = destination, DeliveryStore(destination, files, store)
        self.waiting_count = 0
        self._files, self._store, self._sender = files, store, sender
        self._retry_for_s, self._on_attempt = settings.delivery_retry_for_s, on_attempt
        self._breaker = CircuitBreaker()
        self._due_at: dict[str, float] = {}

    def due(self) -> list[str]:
        """List a few markers whose time has come. Others are not read again before theirs."""
        if self._breaker.is_open:
            return []
        self._due_at = {name: self._due_at.get(name, 0) for name in self.deliveries.waiting()}
        self.waiting_count, now, due = len(self._due_at), time.time(), list[str]()
        for name in [name for name, due_at in self._due_at.items() if due_at <= now][:_MOST_READ]:
            if len(due) < _MOST_OFFERED and (marker := self.deliveries.marker(name)):
                self._due_at[name] = marker.due_at
                due += [name] if marker.due_at <= now else []
        return due

    async def deliver(self, name: str) -> None:
        """Send what waits of a marker's exam, up to the first delivery that has to wait on."""
        if self._breaker.is_open:
            return
        ref = exam_of(name)
        try:
            events = await asyncio.to_thread(stored_events, self._store, ref)
            for event in events:
                if not await self._settle(ref, event, events):
                    break
        except NotFoundError:
            pass
        finally:
            await asyncio.to_thread(self._postpone_or_drop, name)

    async def _settle(self, ref: Ref, event: Event, events: list[Event]) -> bool:
        """Make an attempt if one is due. Return whether nothing of the event waits any more."""
        name = marker_name(ref, event)
        if not (marker := await asyncio.to_thread(self.deliveries.marker, name)):
            return True
        if marker.due_at > time.time():
            return False
        last = await asyncio.to_thread(self.deliveries.record, ref, event)
        is_wanted = await asyncio.to_thread(takes, self.destination, event, self._store, ref)
        if is_wanted and not (last and last.delivered_at):
            record, outcome = await self._attempt(ref, event, events, marker, last)
            self._on_attempt(self.destination, ref, outcome)
            await asyncio.to_thread(self.deliveries.save, ref, event, record)
            if outcome == "postponed":
                await asyncio.to_thread(self._postpone, name, marker)
                return False
        await asyncio.to_thread(self.deliveries.unmark, name)
        return True

    async def _attempt(
        self,
        ref: Ref,
        event: Event,
        events: list[Event],
        marker: Marker,
        last: DeliveryRecord | None,
    ) -> tuple[DeliveryRecord, str]:
        event_at = (last and last.event_at) or marker.queued_at
        attempts = 1 + (last.attempts if last else 0)
        record = DeliveryRecord(format=1, attempts=attempts, event_at=event_at)
        try:
            version = await self._send(ref, event, events, event_at)
        except NotFoundError:
            raise
        except UndeliverableError as error:
            return record.model_copy(update={"error": str(error)}), "undeliverable"
        except Exception as error:
            if isinstance(error, DestinationError):
                self._breaker.failed()
            reason = _explain(error)
            entry = {"exam": ref.id, "destination": self.destination.name, "reason": reason}
            logger.warning("A delivery's attempt has failed", extra=entry)
            is_over = time.time() - marker.queued_at > self._retry_for_s
            return record.model_copy(update={"error": reason}), "failed" if is_over else "postponed"
        self._breaker.succeeded()
        done = {"delivered_at": datetime.now(UTC), "version": version}
        return record.model_copy(update=done), "delivered"

    async def _send(
        self, ref: Ref, event: Event, events: list[Event], event_at: float
    ) -> Version | None:
        if self.destination.kind == "webhook":
            await self._sender.send_webhook(ref, event, self.deliveries.id_of(ref, event), event_at)
            return None
        records = await asyncio.to_thread(lambda: [self.deliveries.record(ref, e) for e in events])
        delivered = [record.version for record in records if record and record.version]
        return await self._sender.send_report(ref, event, delivered)

    def _postpone(self, name: str, marker: Marker) -> None:
        now = time.time()
        due_at = now + backoff_s(now - marker.queued_at, _LONGEST_WAIT_S)
        self.deliveries.mark(name, marker.model_copy(update={"due_at": due_at}))

    def _postpone_or_drop(self, name: str) -> None:
        """Deal with a marker that is left: it waits behind another, or its event is not stored."""
        if not (marker := self.deliveries.marker(name)):
            return
        if self._is_orphan(name, marker):
            self.deliveries.unmark(name)
            if not self._is_orphan(name, marker):  # Its event has come just now.
                self.deliveries.mark(name)
        elif marker.due_at <= time.time():
            self._postpone(name, marker)

    def _is_orphan(self, name: str, marker: Marker) -> bool:
        ref = exam_of(name)
        # The order matters: an arriving exam has its record before it loses its marker.
        if not (self._files.exists(f"arriving/{ref}") or self._store.exists(ref)):
            return True
        if time.time() - marker.queued_at < max(self._retry_for_s, _LONGEST_WAIT_S):
            return False
        try:
            return all(marker_name(ref, one) != name for one in stored_events(self._store, ref))
        except NotFoundError:
            return True


def _explain(error: Exception) -> str:
    if isinstance(error, DestinationError | ConflictError):
        return str(error)
    if isinstance(error, OSError):
        return explain_storage_error(error)
    logger.error("A delivery failed unexpectedly", exc_info=error)
    return "The delivery failed unexpectedly. The log has the cause."
