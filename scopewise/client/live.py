"""Sends a live stream, at one of three paces, and resumes it when a connection is lost."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Unpack

from scopewise.client.link import Link, LinkError
from scopewise.client.patients import PatientFields, to_body
from scopewise.client.servers import Retries, Servers
from scopewise_schemas.errors import InputError
from scopewise_schemas.exams import Exam
from scopewise_schemas.patients import TypedPatient
from scopewise_schemas.streams import (
    FrameReply,
    Gap,
    Ready,
    Saved,
    ServerMessage,
    StreamError,
    StreamQuery,
    Summary,
)


class _Sent(NamedTuple):
    seq: int
    file: bytes
    time_s: float | None


class LiveStream:
    """Sends frames, and receives `Ready`, then a reply to each, and `Summary` after `end`.

    It keeps each frame until the server has saved it for good. When a connection is lost, the call
    that notices resumes the stream and sends those frames again. No reply is missed or repeated.
    One thread may send while another receives.
    """

    def __init__(
        self,
        servers: Servers,
        query: StreamQuery,
        patience_s: float,
        read_exam: Callable[[str], Exam],
    ) -> None:
        self._servers, self._patience_s, self._read_exam = servers, patience_s, read_exam
        self._query = query.model_copy(update={"report_saved": True})
        self._link = self._connect()
        self._lock = threading.RLock()
        self._retries: Retries | None = None
        self._unread: deque[ServerMessage] = deque([self._link.ready])
        self._unsaved: deque[_Sent] = deque()
        self._next_seq = self._unanswered_seq = self._link.ready.next_seq
        self._ending = self._end_sent = self._over = False
        self._last_time: tuple[float, float] | None = None
        self._patient: dict[str, str | None] = {}
        self.ready = self._link.ready
        self.stream_id = self.ready.stream_id
        self.reconnections = 0

    def ask(self, file: bytes, time_s: float | None = None) -> FrameReply:
        """Send one frame, and wait for its reply. Any earlier messages are passed over."""
        self.send(file, time_s)
        while True:
            message = self.receive()
            if isinstance(message, FrameReply) and message.seq == self._next_seq - 1:
                return message

    def finish(self) -> Summary:
        """End the stream, and wait for its summary. Any earlier messages are passed over."""
        self.end()
        while not isinstance(message := self.receive(), Summary):
            pass
        return message

    def send(self, file: bytes, time_s: float | None = None) -> None:
        """Send one frame, as a JPEG, PNG or WebP file."""
        with self._lock:
            if self._ending or self._over:
                raise InputError("The stream has ended.")
            sent = _Sent(self._next_seq, file, self._stamp(time_s))
            self._unsaved.append(sent)
            self._next_seq += 1
            try:
                self._link.send(sent.file, sent.time_s)
            except LinkError as error:
                self._resume(self._link, error)

    def set_patient(self, **patient: Unpack[PatientFields]) -> None:
        """Name the stream's patient, or correct the fields that are given. None clears one."""
        with self._lock:
            if self._ending or self._over:
                raise InputError("The stream has ended.")
            self._patient |= to_body(TypedPatient, patient)
            try:
                self._link.send_patient(self._patient)
            except LinkError as error:
                self._resume(self._link, error)

    def end(self) -> None:
        """Go on receiving until the `Summary`: the stream ends only after its last reply."""
        with self._lock:
            self._ending = True
            self._end_if_answered()

    def receive(self, timeout_s: float | None = None) -> ServerMessage:
        """Return the next message, or raise `TimeoutError`. Resuming may take longer."""
        while not self._unread:
            if self._over:
                raise InputError("The stream has ended.")
            link = self._link
            try:
                message = link.receive(timeout_s)
            except LinkError as error:
                self._resume(link, error)
            else:
                self._take(link, message)
        return self._unread.popleft()

    def close(self) -> None:
        self._over = True
        self._link.close()

    def _connect(self) -> Link:
        """Try each server once. A refusal is not waited out, since nothing has been lost yet."""
        for _ in range(len(self._servers) - 1):
            with suppress(LinkError):
                return Link(self._servers, self._query)
            self._servers.take_next()
        return Link(self._servers, self._query)

    def _stamp(self, time_s: float | None) -> float | None:
        """Give a frame its time here, since one that is sent again arrives late."""
        now = time.monotonic()
        if time_s is None and not self._query.fps:
            if self._last_time:
                time_s = self._last_time[0] + now - self._last_time[1]
            elif not self._query.stream_id:
                time_s = 0.0
        if time_s is not None:
            if not 0 <= time_s < math.inf:
                raise InputError("A frame's time must be zero or more seconds.")
            self._last_time = time_s, now
        return time_s

    def _take(self, link: Link, message: ServerMessage) -> None:
        with self._lock:
            if link is not self._link:
                return
            if isinstance(message, Saved):
                while self._unsaved and self._unsaved[0].seq < message.next_seq:
                    self._unsaved.popleft()
            elif isinstance(message, Summary):
                self._unread.append(message)
                self._over = True
            elif not isinstance(message, Ready | Gap) and message.seq == self._unanswered_seq:
                self._unread.append(message)
                if isinstance(message, StreamError):
                    # It left no trace, so an empty file can hold its place.
                    position = self._unanswered_seq - self._next_seq
                    self._unsaved[position] = self._unsaved[position]._replace(file=b"")
                self._unanswered_seq += 1
                self._retries = None
                self._end_if_answered()

    def _end_if_answered(self) -> None:
        """Send the end after the last reply, since none can be asked for again after it."""
        if self._ending and self._unanswered_seq == self._next_seq:
            self._end_sent = True
            with suppress(LinkError):  # `receive` will notice.
                self._link.end()

    def _resume(self, lost: Link, error: LinkError) -> None:
        with self._lock:
            self._servers.reached = True
            while lost is self._link and not self._over:
                lost.close()
                self._retries = self._retries or Retries(self._servers, self._patience_s)
                self._retries.wait(error)
                try:
                    self._reconnect()
                except LinkError as again:
                    lost, error = self._link, again
                except InputError:
                    if not self._end_sent:
                        raise
                    self._take(self._link, self._stored_summary())

    def _reconnect(self) -> None:
        resuming = {"stream_id": self.stream_id, "from_seq": self._unanswered_seq}
        self._link = link = Link(self._servers, self._query.model_copy(update=resuming))
        self.reconnections += 1
        if link.ready.next_seq < self._next_seq - len(self._unsaved):
            raise InputError("The server asks for frames that this client no longer has.")
        if self._patient:  # It has no reply, so nothing tells that it had arrived.
            link.send_patient(self._patient)
        for sent in self._unsaved:
            if sent.seq >= link.ready.next_seq:
                link.send(sent.file, sent.time_s)
        if self._unanswered_seq == self._next_seq and not self._ending:
            self._retries = None
        self._end_if_answered()

    def _stored_summary(self) -> Summary:
        """Rebuild the summary of a stream that has ended, when it was lost on the way."""
        result = self._read_exam(self.stream_id).result
        assert result
        shared = result.model_dump(include=Summary.model_fields.keys() - {"frames"})
        return Summary(frames=self._next_seq, **shared)


Frames = Iterable[tuple[float, bytes]]


def as_they_come(live: LiveStream, frames: Frames) -> Iterator[ServerMessage]:
    """Send a live source's frames, and yield each reply without waiting for the next frame."""
    for time_s, file in frames:
        yield live.ask(file, time_s)


def at_servers_pace(live: LiveStream, frames: Frames) -> Iterator[ServerMessage]:
    """Prepare each frame while the server answers the last, so that none is skipped."""
    for position, (time_s, file) in enumerate(frames):
        if position:
            yield live.receive()
        live.send(file, time_s)


def at_own_pace(live: LiveStream, frames: Frames) -> Iterator[ServerMessage]:
    started_at = time.monotonic()
    for time_s, file in frames:
        with suppress(TimeoutError):
            while True:
                yield live.receive(max(0, started_at + time_s - time.monotonic()))
        live.send(file, time_s)
