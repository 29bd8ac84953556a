"""A file's frames, offered as a `Feed` offers a camera's."""

from collections.abc import Callable, Iterator
from pathlib import Path

from scopewise_media.frame import Picture
from scopewise_media.recording import open_recording


class Playback:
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
