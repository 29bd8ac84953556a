"""Reads what has happened to an exam, and decides which of it a destination is sent."""

from contextlib import suppress
from dataclasses import dataclass

from scopewise_schemas.deliveries import EventKind
from scopewise_schemas.reviews import Verdict
from scopewise_service.errors import DamagedError
from scopewise_service.exams.store import CORRECTED, DAMAGED_OUTCOME, ENDED, ExamStore
from scopewise_service.ids import Ref
from scopewise_service.settings.hospital import Destination


@dataclass(frozen=True)
class Event:
    kind: EventKind
    name: str = ""
    """This is a review's name, or a correction's revision."""
    review_count: int = 0
    """Its report has this many reviews."""

    def __str__(self) -> str:
        return label_of(self.kind, self.name)


def label_of(kind: str, name: str) -> str:
    return f"{kind}-{name}" if name else kind


def stored_events(store: ExamStore, ref: Ref) -> list[Event]:
    """List an exam's events in the order in which they are sent. Before its end it has none."""
    record, revision = store.record(ref), 0
    if not store.outcome(ref, record):
        return []
    with suppress(DamagedError):
        revision = store.patient(ref, record).revision
    reviews = store.review_names(ref)
    return [
        Event("ended"),
        *(Event("reviewed", name, count) for count, name in enumerate(reviews, 1)),
        *(Event("corrected", str(number), len(reviews)) for number in range(1, revision + 1)),
    ]


def may_take(destination: Destination, kind: str) -> bool:
    """Tell from an event's kind alone, which is all that is known before it is stored."""
    if kind == ENDED:
        return destination.when == ENDED
    return not (kind == CORRECTED and destination.kind == "webhook")


def takes(destination: Destination, event: Event, store: ExamStore, ref: Ref) -> bool:
    """Tell whether a stored event that the destination may take has anything to send."""
    if destination.kind == "webhook":
        return True
    outcome = store.outcome(ref, store.record(ref))
    # A damaged file may be restored, so its delivery is tried, and fails where it is seen.
    if not (outcome and (outcome.answer or outcome is DAMAGED_OUTCOME)):
        return False
    try:
        return destination.when == ENDED or is_released(store, ref, event.review_count)
    except DamagedError:
        return True


def is_released(store: ExamStore, ref: Ref, review_count: int) -> bool:
    """Tell whether a reviewer has approved the report. A later rejection must then follow it."""
    reviews = (store.review(ref, name) for name in store.review_names(ref)[:review_count][::-1])
    return any(review and review.verdict is not Verdict.REJECTED for review in reviews)
