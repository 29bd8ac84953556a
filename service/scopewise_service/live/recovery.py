"""Recovers a stream after a crash or a lost connection, from its journal. No frame is stored.

    streams/ID.OWNER/head.json     the header
    streams/ID.OWNER/claims/N      a fencing token for each connection
    streams/ID.OWNER/chapters/N    the snapshots, each a segment of the journal

The segment after the last snapshot is the tail. It goes to the `CheckpointCache` before each reply
that depends on it. To resume, a connection on any server calls `Journal.take_over`, which fences
off the old one and returns the latest checkpoint. `StreamManager.end_abandoned` makes exams of the
streams that nobody resumes. The names of the records' fields are a stored format.
"""

import time
from collections.abc import Iterator
from datetime import datetime
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, ValidationError

from scopewise_inference.reader import end_of_step, second_of
from scopewise_inference.tasks import TASKS
from scopewise_inference.tasks.base import LiveFinding
from scopewise_schemas.base import Schema
from scopewise_schemas.errors import InputError
from scopewise_schemas.options import Options
from scopewise_schemas.results import Model, Notice
from scopewise_schemas.streams import NotAssessed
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


class Journal:
    """Saves and restores one stream's state for one connection. Every method blocks."""

    def __init__(self, ref: Ref, files: Files, cache: CheckpointCache) -> None:
        self.ref = ref
        self._files, self._cache = files, cache
        self._folder = f"streams/{ref}"
        self._token = 0
        self._snapshot: JournalSegment | None = None
        self._tail: JournalSegment | None = None

    def begin(self, header: StreamHeader) -> None:
        self._files.write(f"{self._folder}/head.json", dump(header))

    def exists(self) -> bool:
        return self.ref.is_well_formed and self._files.exists(f"{self._folder}/head.json")

    def header(self) -> StreamHeader | None:
        if not self.ref.is_well_formed:
            return None
        try:
            return self._files.load(f"{self._folder}/head.json", StreamHeader)
        except ValidationError:
            raise InputError("The stream's record is damaged, or of a newer format.") from None

    def take_over(self, from_seq: int | None = None) -> StreamCheckpoint | None:
        """Displace any other connection, and go back to the last state not past `from_seq`."""
        token = dump(FencingToken(made_at=time.time(), nonce=new_id()))
        self._token = self._count("claims") + 1
        while not self._files.create(self._key("claims", self._token), token):
            self._token += 1
        self._read_latest()
        while from_seq is not None and self._latest and self._latest.checkpoint.next_seq > from_seq:
            self._go_back()
        if self._tail:
            self.snapshot()  # This connection's client may not have the frames before it.
        self._cache.save(self.ref, self._token, b"", take=True)
        return self._latest.checkpoint if self._latest else None

    def check_held(self) -> None:
        if self._cache.holder(self.ref) != self._token:
            self._check_token()

    def append(self, answer: LiveFinding | NotAssessed, checkpoint: StreamCheckpoint) -> None:
        self._tail = JournalSegment(
            number=self._snapshots + 1,
            first_seq=self._snapshot_seq,
            answers=[*self._tail.answers, answer] if self._tail else [answer],
            checkpoint=checkpoint,
            previous=self._tail.checkpoint if self._tail else None,
        )
        content = dump(self._tail)
        if not self._cache.save(self.ref, self._token, content):
            # Either this connection is displaced, or Redis has forgotten. Storage knows which.
            self._check_token()
            self._cache.save(self.ref, self._token, content, take=True)

    @property
    def seconds_since_snapshot(self) -> int:
        return len({second_of(one.time_s) for one in self._tail.answers}) if self._tail else 0

    def snapshot(self) -> int:
        """Store the tail, and return the frame from which the stream can go on without a cache."""
        assert self._tail
        self._check_token()
        self._files.write(self._key("chapters", self._tail.number), dump(self._tail))
        self._snapshot, self._tail = self._tail, None
        return self._snapshot_seq

    def answers(self) -> Iterator[LiveFinding | NotAssessed]:
        """Yield an answer for each step that had a frame, reading one segment at a time."""
        self._check_token()
        for number in range(1, self._snapshots + 1):
            yield from self._segment(number).answers
        if self._tail:
            yield from self._tail.answers

    def idle_s(self) -> float:
        """Return how long ago a client connected, or the stream's time last moved on."""
        token = self._files.load(self._key("claims", self._count("claims")), FencingToken)
        self._read_latest()
        latest = self._latest
        times = [token.made_at if token else 0, latest.checkpoint.arrived_at if latest else 0]
        return time.time() - max(times)

    def erase(self) -> bool:
        """Erase the stream. Return False if Redis may still have its tail."""
        self._files.remove(f"{self._folder}/head.json")
        self._files.remove_folder(self._folder)
        return self._cache.forget(self.ref)

    @property
    def _latest(self) -> JournalSegment | None:
        return self._tail or self._snapshot

    @property
    def _snapshots(self) -> int:
        return self._snapshot.number if self._snapshot else 0

    @property
    def _snapshot_seq(self) -> int:
        return self._snapshot.checkpoint.next_seq if self._snapshot else 0

    def _read_latest(self) -> None:
        self._read_snapshot(self._count("chapters"))
        try:
            tail = JournalSegment.model_validate_json(self._cache.load(self.ref))
        except ValidationError:
            tail = None
        follows = self._snapshots + 1, self._snapshot_seq
        self._tail = tail if tail and (tail.number, tail.first_seq) == follows else None

    def _read_snapshot(self, number: int) -> None:
        self._snapshot = self._segment(number) if number else None

    def _go_back(self) -> None:
        """Go back by one answer if that state is known, and else by what is left of a segment."""
        latest, self._tail = self._latest, None
        assert latest
        if latest is self._snapshot:
            self._files.remove(self._key("chapters", latest.number))
            self._read_snapshot(latest.number - 1)
        if latest.previous:
            shorter = {"answers": latest.answers[:-1], "checkpoint": latest.previous}
            self._tail = latest.model_copy(update=shorter | {"previous": None})

    def _segment(self, number: int) -> JournalSegment:
        if not (segment := self._files.load(self._key("chapters", number), JournalSegment)):
            raise DisplacedError
        return segment

    def _check_token(self) -> None:
        own, later = (self._key("claims", self._token + n) for n in (0, 1))
        if self._files.exists(later) or not self._files.exists(own):
            raise DisplacedError

    def _count(self, kind: str) -> int:
        return sum(name.isdigit() for name in self._files.names(f"{self._folder}/{kind}"))

    def _key(self, kind: str, number: int) -> str:
        return f"{self._folder}/{kind}/{number:06d}"
