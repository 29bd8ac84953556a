"""Reads the timed frames of a live source, through its outages, or of a file."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from scopewise.client.source import Source, explaining
from scopewise_media.decoding.conversion import FrameConverter
from scopewise_media.frame import Picture
from scopewise_media.recording import open_recording
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.errors import InputError

_PATIENCE_S, _SEGMENTED_PATIENCE_S = 0.2, 10
"""A frame may wait this long for the server."""
_LONGEST_STEP_S = 10
_RETRY_EVERY_S = 1
_MAX_BYTES = 64 * 2**20


class Clock:
    """Follows the source's timestamps. Where they break off, it goes by the time that passed."""

    def __init__(self) -> None:
        self._time_s = 0.0
        self._stamp_s: float | None = None
        self._read_at: float | None = None

    def time_of(self, stamp_s: float | None, now: float) -> float:
        step_s = math.inf if stamp_s is None or self._stamp_s is None else stamp_s - self._stamp_s
        if not 0 <= step_s <= _LONGEST_STEP_S:
            step_s = 0 if self._read_at is None else now - self._read_at
        self._time_s += step_s
        self._stamp_s, self._read_at = stamp_s, now
        return round(self._time_s, 6)

    def break_off(self) -> None:
        self._stamp_s = None


class Feed:
    """Reads a source in a thread all the time, since a camera drops a reader that pauses."""

    def __init__(
        self,
        source: Source,
        *,
        reconnect_s: float = 30,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Open the source. `tell` hears when it is lost, and when it is back."""
        self._source, self._reconnect_s, self._tell = source, reconnect_s, tell
        self._container = source.open()
        self.is_live = _is_live(self._container)
        patience_s = _SEGMENTED_PATIENCE_S if source.is_segmented else _PATIENCE_S
        self._backlog = Backlog(patience_s if self.is_live else None)
        self._clock = Clock()
        self._stopped = threading.Event()
        self._reader = ThreadPoolExecutor(1, "feed")

    @property
    def warnings(self) -> list[str]:
        dropped = self._backlog.dropped
        return [f"Frames left out, since the server was behind: {dropped:,}."] if dropped else []

    def close(self) -> None:
        self.stop()
        self._reader.shutdown()
        self._container.close()
        self._source.close()

    def stop(self) -> None:
        """End `frames`. Any thread, or a signal handler, may call it."""
        self._stopped.set()
        self._backlog.close()

    def frames(
        self, fps: float, encode: Callable[[Picture], bytes] = encode_jpeg
    ) -> Iterator[tuple[float, bytes]]:
        """Yield the first frame of each 1/fps, upright, as its time and file. Call it once."""
        reading = self._reader.submit(self._fill, fps, encode)
        reading.add_done_callback(lambda _: self._backlog.close())
        while (frame := self._backlog.get()) and not self._stopped.is_set():
            yield frame
        if not self._stopped.is_set():
            reading.result()

    def _fill(self, fps: float, encode: Callable[[Picture], bytes]) -> None:
        last_slot = -1
        while True:
            cause = "The source has ended."
            try:
                for time_s, load_picture in self._decode():
                    if (slot := math.floor(time_s * fps + 1e-4)) > last_slot:
                        last_slot = slot
                        self._backlog.put(time_s, encode(load_picture()))
            except InputError as error:
                if last_slot < 0 or not self.is_live:
                    raise
                cause = str(error)
            if last_slot < 0:
                raise InputError("The source gave no frame that can be decoded.")
            if not (self.is_live and self._reconnect(cause)):
                return

    def _decode(self) -> Iterator[tuple[float, Callable[[], Picture]]]:
        stream = self._container.streams.best("video")
        assert isinstance(stream, av.VideoStream)
        for other in self._container.streams:
            if other is not stream:
                other.discard = av.stream.Discard.all  # HLS would fetch every rendition.
        converter = FrameConverter(stream, None)
        with explaining("read"):
            for packet in self._container.demux(stream):
                if self._stopped.is_set():
                    return
                # A stream that is joined between keyframes starts with what can't be decoded.
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        time_s = self._clock.time_of(frame.time, time.monotonic())
                        if not frame.is_corrupt:
                            yield time_s, partial(converter.defer(frame), None)

    def _reconnect(self, cause: str) -> bool:
        """Wait for a lost source. A camera that restarts looks like one that has ended."""
        if self._stopped.is_set():
            return False
        self._container.close()
        self._clock.break_off()
        self._tell(f"{cause} Waiting up to {self._reconnect_s:g} s for it.")
        deadline = time.monotonic() + self._reconnect_s
        while time.monotonic() < deadline and not self._stopped.wait(_RETRY_EVERY_S):
            with suppress(InputError):
                self._container = self._source.open()
                # A playlist that has been closed would start again from its beginning.
                if _is_live(self._container):
                    self._tell("The source is back.")
                    return True
                break
        return False


def _is_live(container: InputContainer) -> bool:
    return container.duration is None


class _Waiting(NamedTuple):
    time_s: float
    file: bytes
    since: float
    opens_second: bool


class Backlog:
    """Holds frames for a slow server. Stale ones are dropped, unless they open a second.

    Those are what a model remembers, so they are kept through an outage for as long as they fit.
    With no `patience_s`, as for a recording, nothing is dropped and `put` waits for room.
    """

    def __init__(self, patience_s: float | None, max_bytes: int = _MAX_BYTES) -> None:
        self.dropped = 0
        self._patience_s, self._max_bytes = patience_s, max_bytes
        self._frames: deque[_Waiting] = deque()
        self._second = -1
        self._closed = False
        self._changed = threading.Condition()

    def put(self, time_s: float, file: bytes) -> None:
        with self._changed:
            if self._patience_s is None:
                self._changed.wait_for(lambda: self._closed or not self._is_full())
            second = math.floor(time_s)
            self._frames.append(_Waiting(time_s, file, time.monotonic(), second > self._second))
            self._second = second
            self._shed()
            self._changed.notify_all()

    def get(self) -> tuple[float, bytes] | None:
        """Wait for the next frame. It returns None once the backlog is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._closed)
            self._shed()
            self._changed.notify_all()
            return self._frames.popleft()[:2] if self._frames else None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _shed(self) -> None:
        if self._patience_s is None or not self._frames:
            return
        *older, newest = self._frames
        stale = time.monotonic() - self._patience_s
        self._frames = deque(one for one in older if one.opens_second or one.since > stale)
        while self._is_full():
            self._frames.popleft()
        self.dropped += len(older) - len(self._frames)
        self._frames.append(newest)

    def _is_full(self) -> bool:
        return sum(len(frame.file) for frame in self._frames) > self._max_bytes


class Playback:
    """Offers a file's frames as a `Feed` offers a camera's."""

    is_live = False

    def __init__(self, path: Path) -> None:
        self._recording = open_recording([path])
        self._stopped = False

    @property
    def warnings(self) -> list[str]:
        return [warning.message for warning in self._recording.warnings]

    def frames(
        self, fps: float, encode: Callable[[Picture], bytes]
    ) -> Iterator[tuple[float, bytes]]:
        for time_s, picture in self._recording.pictures(fps):
            if self._stopped:
                return
            yield time_s, encode(picture)

    def stop(self) -> None:
        self._stopped = True

    close = stop
