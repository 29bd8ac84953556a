"""One stream's saved state, as seen by one connection.

    streams/ID.OWNER/head.json
    streams/ID.OWNER/claims/N      one for each connection
    streams/ID.OWNER/chapters/N    the snapshots

The chapter after the last snapshot is the stream's tail.
"""

import time
from collections.abc import Iterator

from pydantic import ValidationError

from scopewise_inference.reader import second_of
from scopewise_schemas.errors import InputError
from scopewise_schemas.streams import NotAssessed
from scopewise_service.ids import Ref, new_id
from scopewise_service.live.records import Chapter, Checkpoint, Claim, Finding, Head
from scopewise_service.live.tails import Tails
from scopewise_service.storage.files import Files, dump


class DisplacedError(InputError):
    def __init__(self) -> None:
        super().__init__("Another connection has resumed this stream, or it has ended.")


class Journal:
    """Every method blocks."""

    def __init__(self, ref: Ref, files: Files, tails: Tails) -> None:
        self.ref = ref
        self._files, self._tails = files, tails
        self._folder = f"streams/{ref}"
        self._claim = 0
        self._snapshot: Chapter | None = None
        self._tail: Chapter | None = None

    def begin(self, head: Head) -> None:
        self._files.write(f"{self._folder}/head.json", dump(head))

    def exists(self) -> bool:
        return self.ref.is_well_formed and self._files.exists(f"{self._folder}/head.json")

    def head(self) -> Head | None:
        if not self.ref.is_well_formed:
            return None
        try:
            return self._files.load(f"{self._folder}/head.json", Head)
        except ValidationError:
            raise InputError("The stream's record is damaged, or of a newer format.") from None

    def take_over(self, from_seq: int | None = None) -> Checkpoint | None:
        """Displace any other connection, and go back to the last state not past `from_seq`."""
        claim = dump(Claim(made_at=time.time(), nonce=new_id()))
        self._claim = self._count("claims") + 1
        while not self._files.create(self._key("claims", self._claim), claim):
            self._claim += 1
        self._read_latest()
        while from_seq is not None and self._latest and self._latest.checkpoint.next_seq > from_seq:
            self._go_back()
        if self._tail:
            self.snapshot()  # This connection's client may not have the frames before it.
        self._tails.save(self.ref, self._claim, b"", take=True)
        return self._latest.checkpoint if self._latest else None

    def check_held(self) -> None:
        if self._tails.holder(self.ref) != self._claim:
            self._check_claim()

    def append(self, answer: Finding | NotAssessed, checkpoint: Checkpoint) -> None:
        self._tail = Chapter(
            number=self._snapshots + 1,
            first_seq=self._snapshot_seq,
            answers=[*self._tail.answers, answer] if self._tail else [answer],
            checkpoint=checkpoint,
            previous=self._tail.checkpoint if self._tail else None,
        )
        content = dump(self._tail)
        if not self._tails.save(self.ref, self._claim, content):
            # Displaced, or Redis has forgotten. Storage knows which.
            self._check_claim()
            self._tails.save(self.ref, self._claim, content, take=True)

    @property
    def seconds_since_snapshot(self) -> int:
        return len({second_of(one.time_s) for one in self._tail.answers}) if self._tail else 0

    def snapshot(self) -> int:
        """Returns the frame from which the stream could go on if its tail were lost."""
        assert self._tail
        self._check_claim()
        self._files.write(self._key("chapters", self._tail.number), dump(self._tail))
        self._snapshot, self._tail = self._tail, None
        return self._snapshot_seq

    def answers(self) -> Iterator[Finding | NotAssessed]:
        """One for each step that had a frame, read a chapter at a time."""
        self._check_claim()
        for number in range(1, self._snapshots + 1):
            yield from self._chapter(number).answers
        if self._tail:
            yield from self._tail.answers

    def idle_s(self) -> float:
        """How long ago a client connected, or the stream's time last moved on."""
        claim = self._files.load(self._key("claims", self._count("claims")), Claim)
        self._read_latest()
        latest = self._latest
        times = [claim.made_at if claim else 0, latest.checkpoint.arrived_at if latest else 0]
        return time.time() - max(times)

    def erase(self) -> bool:
        """False if Redis may still have the tail."""
        self._files.remove(f"{self._folder}/head.json")
        self._files.remove_folder(self._folder)
        return self._tails.forget(self.ref)

    @property
    def _latest(self) -> Chapter | None:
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
            tail = Chapter.model_validate_json(self._tails.load(self.ref))
        except ValidationError:
            tail = None
        follows = tail and (tail.number, tail.first_seq) == (
            self._snapshots + 1,
            self._snapshot_seq,
        )
        self._tail = tail if follows else None

    def _read_snapshot(self, number: int) -> None:
        self._snapshot = self._chapter(number) if number else None

    def _go_back(self) -> None:
        """By one answer if that state is known, and else by what is left of a chapter."""
        latest, self._tail = self._latest, None
        assert latest
        if latest is self._snapshot:
            self._files.remove(self._key("chapters", latest.number))
            self._read_snapshot(latest.number - 1)
        if latest.previous:
            shorter = {"answers": latest.answers[:-1], "checkpoint": latest.previous}
            self._tail = latest.model_copy(update=shorter | {"previous": None})

    def _chapter(self, number: int) -> Chapter:
        if not (chapter := self._files.load(self._key("chapters", number), Chapter)):
            raise DisplacedError
        return chapter

    def _check_claim(self) -> None:
        own, later = (self._key("claims", self._claim + n) for n in (0, 1))
        if self._files.exists(later) or not self._files.exists(own):
            raise DisplacedError

    def _count(self, kind: str) -> int:
        return sum(name.isdigit() for name in self._files.names(f"{self._folder}/{kind}"))

    def _key(self, kind: str, number: int) -> str:
        return f"{self._folder}/{kind}/{number:06d}"
