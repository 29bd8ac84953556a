"""Three ways to send timed frames. Each yields the replies that come meanwhile."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from scopewise.client.live import LiveStream
from scopewise_schemas.streams import ServerMessage

Frames = Iterable[tuple[float, bytes]]


def as_they_come(live: LiveStream, frames: Frames) -> Iterator[ServerMessage]:
    """For a live source. No reply waits for the next frame."""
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
