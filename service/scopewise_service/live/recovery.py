"""Recovers a stream after a crash or a lost connection, from its journal. No frame is stored.

    streams/ID.OWNER/head.json     the header
    streams/ID.OWNER/patient.json  the patient and the order, which never go to the cache
    streams/ID.OWNER/claims/N      a fencing token for each connection
    streams/ID.OWNER/chapters/N    the snapshots, each a segment of the journal

The segment after the last snapshot is the tail. It goes to the `CheckpointCache` before each reply
that depends on it. To resume, a connection on any server calls `Journal.take_over`, which fences
off the old one and returns the latest checkpoint. `StreamManager.end_abandoned` makes exams of the
streams that nobody resumes. The names of the records' fields are a stored format.

A stream exists for as long as its header does. Erasing removes that first, so whoever has written
into the folder, and then finds no header, erases the folder again.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

from pydantic import ConfigDict, ValidationError

from scopewise_inference.reader import end_of_step, second_of
from scopewise_inference.tasks import TASKS
from scopewise_inference.tasks.base import LiveFinding
from scopewise_schemas.base import Schema
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.patients import Patient
from scopewise_schemas.results import Model, Notice
from scopewise_schemas.streams import NotAssessed
from scopewise_service.errors import DamagedError
from scopewise_service.exams.patients import is_same, mentions_patient
from scopewise_service.exams.records import PatientRecord
from scopewise_service.ids import Ref, new_id
from scopewise_service.live.checkpoint_cache import CheckpointCache
from scopewise_service.storage.files import Files, dump

if TYPE_CHECKING:
    TrackerState = Any
else:
    # A checkpoint holds what any task's tracker returns from `state`.
    TrackerState = reduce(
        or_, (state for task in TASKS.values() if task.live for state in task.live.states)
    )


class StreamHeader(Schema):
    """Holds what is settled when a stream starts."""

    format: Literal[1]
    created_at: datetime
    model: Model
    caveats: list[Notice]
    fps: float | None
    options: Options
    kept_fps: float = 1
    """The first answer in each step of 1/kept_fps seconds is kept for the stream's exam."""

    def step_of(self, time_s: float) -> int:
        return second_of(time_s * self.kept_fps)

    def end_of_step(self, time_s: float) -> float:
        return end_of_step(time_s, self.kept_fps)


class FencingToken(Schema):
    """Marks one connection. Each takes the next number, and the highest holds the stream."""

    made_at: float
    nonce: str
    header: StreamHeader | None = None
    """This copy stands in for a damaged one."""


class StreamCheckpoint(Schema):
    """Holds enough to go on from the frame `next_seq`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    next_seq: int
    time_s: float
    arrived_at: float
    """It is measured by `time.time`, which means the same on another machine."""
    tracker: TrackerState
    timed_by_arrival: bool = False
    """The stream's clock then runs on while no client is connected."""


class JournalSegment(Schema):
    """Holds the answers to a few seconds in a row, and the state after the last of them."""

    number: int
    first_seq: int
    """The segment before it ends here."""
    answers: list[LiveFinding | NotAssessed]
    checkpoint: StreamCheckpoint
    previous: StreamCheckpoint | None
    """This is the state before the last answer, which a lost connection may take with it."""


class DisplacedError(InputError):
    def __init__(self) -> None:
        super().__init__("Another connection has resumed this stream, or it has ended.")


_locks: "WeakValueDictionary[Ref, threading.RLock]" = WeakValueDictionary()
"""Within one process, a stream is never erased in the middle of a write."""
_finding_lock = threading.Lock()


class Journal:
    """Saves and restores one stream's state for one connection. Every method blocks."""

    def __init__(self, ref: Ref, files: Files, cache: CheckpointCache) -> None:
        self.ref = ref
        self.saved_at = 0.0
        """The cache last took a tail from this connection at this `time.monotonic`."""
        self.has_lost_answers = False
        """`segments` has passed over a damaged snapshot."""
        self.has_gone_back = False
        """`take_over` has dropped answers that were damaged, or that are asked for again."""
        self._files, self._cache = files, cache
        self._folder = f"streams/{ref}"
        self._head, self._patient = f"{self._folder}/head.json", f"{self._folder}/patient.json"
        with _finding_lock:
            self._lock = _locks.setdefault(ref, threading.RLock())
        self._token = self._snapshots = 0
        self._snapshot: JournalSegment | None = None
        """This is the last snapshot, unless there is none or it is damaged."""
        self._tail: JournalSegment | None = None

    def begin(self, header: StreamHeader) -> None:
        self._files.write(self._head, dump(header))

    def exists(self) -> bool:
        return self.ref.is_well_formed and self._files.exists(self._head)

    def header(self) -> StreamHeader | None:
        if not self.ref.is_well_formed:
            return None
        with suppress(DamagedError):
            return self._files.load(self._head, StreamHeader)
        for number in range(self._last("claims"), 0, -1):
            if (token := self._read_token(number)) and token.header:
                return token.header
        raise DamagedError("The stream's record is damaged, or of a newer format.")

    def take_over(
        self, header: StreamHeader, from_seq: int | None = None
    ) -> StreamCheckpoint | None:
        """Displace any other connection, and go back to the last state not past `from_seq`."""
        token = dump(FencingToken(made_at=time.time(), nonce=new_id(), header=header))
        with self.unless_erased():
            self._token = self._last("claims") + 1
            while not self._files.create(self._key("claims", self._token), token):
                self._token += 1
            self._read_latest()
            while self._must_go_back(from_seq):
                self._go_back()
            if self._tail:
                self.snapshot()  # This connection's client may not have the frames before it.
            self._cache.save(self.ref, self._token, b"", take=True)
        return self._latest.checkpoint if self._latest else None

    def check_held(self) -> None:
        if self._cache.holder(self.ref) != self._token:
            self.check_token()

    def check_token(self) -> None:
        """Ask storage, which knows for certain, whether this connection holds the stream."""
        own, later = (self._key("claims", self._token + n) for n in (0, 1))
        if self._files.exists(later) or not self._files.exists(own):
            raise DisplacedError

    @contextmanager
    def unless_erased(self) -> Iterator[None]:
        """Write into the stream. If it is erased meanwhile, erase that too, and say so."""
        with self._lock:
            try:
                yield
            finally:
                if not self.exists():
                    self.erase()
                    raise DisplacedError from None

    def append(self, answer: LiveFinding | NotAssessed, checkpoint: StreamCheckpoint) -> None:
        self._tail = JournalSegment(
            number=self._snapshots + 1,
            first_seq=self._snapshot_seq,
            answers=[*self._tail.answers, answer] if self._tail else [answer],
            checkpoint=checkpoint,
            previous=self._tail.checkpoint if self._tail else None,
        )
        content = dump(self._tail)
        with self._lock:
            # Erasing makes the cache forget its holder, so this can't bring a stream back.
            if self._cache.save(self.ref, self._token, content):
                self.saved_at = time.monotonic()
                return
        # Either this connection is displaced, or Redis has forgotten. Storage knows which.
        with self.unless_erased():
            self.check_token()
            self._cache.save(self.ref, self._token, content, take=True)

    @property
    def seconds_since_snapshot(self) -> int:
        return len({second_of(one.time_s) for one in self._tail.answers}) if self._tail else 0

    def snapshot(self) -> int:
        """Store the tail, and return the frame from which the stream can go on without a cache."""
        assert self._tail
        with self.unless_erased():
            self.check_token()
            self._files.write(self._key("chapters", self._tail.number), dump(self._tail))
        self._snapshots, self._snapshot, self._tail = self._tail.number, self._tail, None
        return self._snapshot_seq

    def segments(self) -> Iterator[JournalSegment]:
        """Yield the segments that can be read, one at a time."""
        self.check_token()
        for number in range(1, self._snapshots + 1):
            if segment := self._segment(number):
                yield segment
            else:
                self.check_token()
                self.has_lost_answers = True
        if self._tail:
            yield self._tail

    def patient(self) -> Patient:
        return self._files.load(self._patient, PatientRecord) or Patient()

    def is_of(self, patient_id: str) -> bool:
        """Tell whether the stream is this patient's. A damaged file may still hold their id."""
        with suppress(DamagedError):
            return is_same(self.patient().patient_id, patient_id)
        with suppress(FileNotFoundError):
            return mentions_patient(self._files.read(self._patient), patient_id)
        return False

    def correct_patient(self, changes: dict[str, Any]) -> None:
        """Set these fields of the patient. None clears one."""
        with self.unless_erased():
            self.check_token()
            known = {}
            with suppress(DamagedError):  # A correction mends it.
                known = self.patient().patient_fields
            self._files.write(self._patient, dump(PatientRecord(format=1, **known | changes)))

    def idle_s(self) -> float:
        """Return how long ago a client connected, or the stream's time last moved on."""
        token = self._read_token(self._last("claims"))
        self._read_latest()
        latest = self._latest
        times = [token.made_at if token else 0, latest.checkpoint.arrived_at if latest else 0]
        return min(time.time() - max(times), self.ref.age_s)

    def erase(self) -> bool:
        """Erase the stream. Return False if Redis may still have its tail."""
        with self._lock:
            self._files.remove(self._head)
            self._files.remove_folder(self._folder)
            return self._cache.forget(self.ref)

    @property
    def _latest(self) -> JournalSegment | None:
        return self._tail or self._snapshot

    @property
    def _snapshot_seq(self) -> int:
        return self._snapshot.checkpoint.next_seq if self._snapshot else 0

    @property
    def _is_snapshot_damaged(self) -> bool:
        return self._snapshots > 0 and not self._snapshot

    def _read_latest(self) -> None:
        self._read_snapshot(self._last("chapters"))
        self._tail = None
        with suppress(ValidationError):
            tail = JournalSegment.model_validate_json(self._cache.load(self.ref))
            follows = self._is_snapshot_damaged or tail.first_seq == self._snapshot_seq
            self._tail = tail if follows and tail.number == self._snapshots + 1 else None

    def _read_snapshot(self, number: int) -> None:
        self._snapshots, self._snapshot = number, self._segment(number) if number else None

    def _must_go_back(self, from_seq: int | None) -> bool:
        if not self._latest:
            return self._is_snapshot_damaged
        return from_seq is not None and self._latest.checkpoint.next_seq > from_seq

    def _go_back(self) -> None:
        """Go back by one answer if that state is known, and else by what is left of a segment."""
        latest, self._tail, self.has_gone_back = self._latest, None, True
        if latest is self._snapshot:
            self._files.remove(self._key("chapters", self._snapshots))
            self._read_snapshot(self._snapshots - 1)
        if latest and latest.previous:
            shorter = {"answers": latest.answers[:-1], "checkpoint": latest.previous}
            self._tail = latest.model_copy(update=shorter | {"previous": None})

    def _segment(self, number: int) -> JournalSegment | None:
        with suppress(DamagedError):
            segment = self._files.load(key := self._key("chapters", number), JournalSegment)
            if segment is None or segment.number == number:
                return segment
            self._files.note_damage(key)
        return None

    def _read_token(self, number: int) -> FencingToken | None:
        """Return a token's content. It fences by its name, so a damaged one does no harm."""
        with suppress(DamagedError):
            return self._files.load(self._key("claims", number), FencingToken)
        return None

    def _last(self, kind: str) -> int:
        names = self._files.names(f"{self._folder}/{kind}")
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def _key(self, kind: str, number: int) -> str:
        return f"{self._folder}/{kind}/{number:06d}"
