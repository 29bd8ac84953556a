"""Sends reports and webhooks to the hospital's other systems. docs/hospital.md says what is sent.

Storage is the truth (`records.py`). Each destination has a queue of its own, so that a delivery
waits neither for an exam nor for another destination.
"""

import asyncio
from functools import partial

from scopewise_schemas.deliveries import Delivery
from scopewise_service.errors import ConflictError, NotFoundError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.leased_jobs import LeasedJobs
from scopewise_service.logs import AuditLog
from scopewise_service.metrics import Metrics
from scopewise_service.outbox.dispatcher import OUTCOMES, Dispatcher
from scopewise_service.outbox.events import label_of, may_take, stored_events
from scopewise_service.outbox.records import FOLDER, marker_name
from scopewise_service.outbox.sending import Sender
from scopewise_service.reports.stored import StoredReports
from scopewise_service.settings import Settings
from scopewise_service.settings.hospital import Destination
from scopewise_service.storage.files import Files

_SENT_AT_ONCE = 2
_STOP_WITHIN_S = 3
"""A process that is stopping gives its attempts this long. Another process repeats them."""


class Outbox:
    def __init__(
        self,
        settings: Settings,
        files: Files,
        store: ExamStore,
        reports: StoredReports,
        audit: AuditLog,
        metrics: Metrics,
    ) -> None:
        self._settings, self._files, self._store = settings, files, store
        self._audit, self._metrics = audit, metrics
        self._attempts = metrics.counter(
            "delivery_attempts", "Attempts at deliveries.", "destination", "outcome"
        )
        self._dispatchers: list[Dispatcher] = []
        for destination in settings.destinations:
            sender = Sender(destination, settings.delivery_timeout_s, store, reports)
            self._dispatchers.append(
                Dispatcher(destination, settings, files, store, sender, self._note_attempt)
            )
            for outcome in OUTCOMES:
                self._attempts.labels(destination.name, outcome)
        waiting = metrics.gauge("deliveries_waiting", "Deliveries that wait, anywhere.")
        waiting.set_function(lambda: sum(one.waiting_count for one in self._dispatchers))
        self._running: set[asyncio.Task[None]] = set()
        store.listeners.append(self._enqueue)

    def deliveries(self, ref: Ref) -> list[Delivery]:
        """List an exam's deliveries, by destination and in order. This blocks."""
        dispatchers = self._serving(ref)
        events = stored_events(self._store, ref) if dispatchers else []
        described = (one.deliveries.describe(ref, event) for one in dispatchers for event in events)
        return list(filter(None, described))

    def retry(self, ref: Ref, delivery_id: str) -> Delivery:
        """Make a failed delivery wait again, for as long as a new one does. This blocks."""
        for event in stored_events(self._store, ref):
            for deliveries in (one.deliveries for one in self._serving(ref)):
                is_meant = deliveries.id_of(ref, event) == delivery_id
                if is_meant and (delivery := deliveries.describe(ref, event)):
                    if delivery.status != "failed":
                        raise ConflictError(
                            f"The delivery has not failed: it is {delivery.status}."
                        )
                    deliveries.mark(marker_name(ref, event))
                    return delivery.model_copy(update={"status": "waiting"})
        raise NotFoundError("The exam has no delivery with that id.")

    def erase(self, ref: Ref) -> bool:
        """Drop what waits of an exam, also for destinations that the settings no longer have."""
        for destination in self._files.names(FOLDER):
            for name in self._files.names(folder := f"{FOLDER}/{destination}"):
                if name.startswith(marker_name(ref, "")):
                    self._files.remove(f"{folder}/{name}")
        return True

    async def run(self) -> None:
        if not self._dispatchers:
            return
        async with asyncio.TaskGroup() as tasks:
            for one in self._dispatchers:
                name, job = f"outbox-{one.destination.name}", partial(self._deliver, one)
                jobs = LeasedJobs(self._settings, self._files, self._metrics, name, one.due, job)
                tasks.create_task(jobs.run(_SENT_AT_ONCE))
            try:
                await asyncio.Future()
            finally:
                asyncio.get_running_loop().call_later(_STOP_WITHIN_S, self._abandon_attempts)

    async def _deliver(self, dispatcher: Dispatcher, marker: str) -> None:
        self._running.add(task := asyncio.create_task(dispatcher.deliver(marker)))
        task.add_done_callback(self._running.discard)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    def _abandon_attempts(self) -> None:
        for task in self._running:
            task.cancel()

    def _serving(self, ref: Ref) -> list[Dispatcher]:
        return [one for one in self._dispatchers if one.destination.serves(ref.owner)]

    def _enqueue(self, ref: Ref, kind: str, name: str) -> None:
        for dispatcher in self._serving(ref):
            if may_take(dispatcher.destination, kind):
                dispatcher.deliveries.mark(marker_name(ref, label_of(kind, name)))

    def _note_attempt(self, destination: Destination, ref: Ref, outcome: str) -> None:
        self._attempts.labels(destination.name, outcome).inc()
        if outcome == "delivered":
            self._audit.record("deliver", None, ref)
