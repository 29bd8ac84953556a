"""Makes what a destination is sent for an event, and sends it."""

import asyncio
import threading
from collections.abc import Collection
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from pkgutil import resolve_name

from scopewise_schemas.deliveries import WebhookData, WebhookPayload
from scopewise_schemas.reports import ReportFormat
from scopewise_service.exams.store import ENDED, REVIEWED, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.outbox.errors import UndeliverableError
from scopewise_service.outbox.events import Event, is_released
from scopewise_service.outbox.records import Version
from scopewise_service.reports.stored import StoredReports
from scopewise_service.settings.hospital import Destination
from scopewise_service.storage.files import dump


class Sender:
    def __init__(
        self, destination: Destination, timeout_s: float, store: ExamStore, reports: StoredReports
    ) -> None:
        self._destination, self._timeout_s = destination, timeout_s
        self._store, self._reports = store, reports

    async def send_webhook(self, ref: Ref, event: Event, message_id: str, event_at: float) -> None:
        payload = await asyncio.to_thread(self._payload, ref, event, event_at)
        await self._transmit("post_webhook", message_id, dump(payload))

    async def send_report(self, ref: Ref, event: Event, delivered: Collection[Version]) -> Version:
        """Send the event's report, unless the destination has that version, and say which it is."""
        version = await asyncio.to_thread(self._version, ref, event)
        if version in delivered:
            return version
        render = partial(self._reports.render, ref, review_count=version.review_count)
        if self._destination.kind == "fhir":
            await self._transmit("post_transaction", await render(ReportFormat.FHIR))
        else:
            has_captures = any(one.revision == version.revision for one in delivered)
            captures = [] if has_captures else await self._reports.captures(ref)
            await self._transmit("store_instances", [*captures, await render(ReportFormat.DICOM)])
        return version

    async def _transmit(self, function: str, *content: object) -> None:
        """Call a function of `transport`, whose libraries are loaded on first use.

        A destination may hang, so its thread is none of a pool's, and doesn't hold up an exit.
        """

        def transmit() -> None:
            try:
                send = resolve_name(f"{__package__}.transport:{function}")
                sent.set_result(send(self._destination, *content, self._timeout_s))
            except Exception as error:
                sent.set_exception(error)

        (sent := Future[None]()).set_running_or_notify_cancel()
        threading.Thread(target=transmit, name="delivery", daemon=True).start()
        await asyncio.wrap_future(sent)

    def _payload(self, ref: Ref, event: Event, event_at: float) -> WebhookPayload:
        record = self._store.record(ref)
        outcome = self._store.outcome(ref, record)
        review = self._store.review(ref, event.name) if event.kind == REVIEWED else None
        data = WebhookData(
            exam_id=ref.id,
            workspace=ref.owner,
            task=record.task,
            status="done" if outcome and outcome.answer else "failed",
            verdict=review.verdict if review else None,
            rerun_of=record.rerun_of,
        )
        moment = datetime.fromtimestamp(event_at, UTC)
        return WebhookPayload(type=f"exam.{event.kind}", timestamp=moment, data=data)

    def _version(self, ref: Ref, event: Event) -> Version:
        record, count = self._store.record(ref), event.review_count
        patient, is_archive = self._store.patient(ref, record), self._destination.kind == "archive"
        in_study = is_archive and record.study and "StudyInstanceUID" in record.study.attributes
        if not (patient.patient_id or in_study):
            raise UndeliverableError("The exam has no patient id. Give it one, and it is sent.")
        if self._destination.when != ENDED and not is_released(self._store, ref, count):
            raise UndeliverableError("No review has accepted or corrected the report.")
        # An archive keeps each version. FHIR replaces one by the next, so an old one must not go.
        count = count if is_archive else len(self._store.review_names(ref))
        return Version(review_count=count, revision=patient.revision)
