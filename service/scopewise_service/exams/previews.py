"""Small copies of the frames that a model saw, for scrubbing through any recording in a browser.

They are taken as the analysis goes by, so nothing is decoded twice, and lie end to end in one file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from scopewise_inference.reader import FrameSource
from scopewise_media.frame import Frame, thumbnail
from scopewise_service.exams.records import PreviewIndex
from scopewise_service.storage.files import dump

PICTURES_FILE, INDEX_FILE = "pictures", "index.json"

_LONGEST_SIDE = 640
_JPEG_QUALITY = 80


class PreviewWriter:
    """Stands in for footage, and writes its frames to a folder: all, or about `most` of them."""

    def __init__(self, footage: FrameSource, folder: Path, most: int) -> None:
        self._footage, self._folder, self._most = footage, folder, most
        self._times_s: list[float] = []
        self._offsets = [0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._footage, name)

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        for frame in self._footage.frames(fps, least_side):
            if self._is_due(frame.time_s):
                self._keep(frame)
            yield frame

    def write_index(self) -> None:
        index = PreviewIndex(format=1, times_s=self._times_s, offsets=self._offsets)
        (self._folder / INDEX_FILE).write_bytes(dump(index))

    def _is_due(self, time_s: float) -> bool:
        if not (self._most and self._times_s):
            return bool(self._most)
        # Where the length is unknown, the pictures thin out as the recording goes on.
        spacing_s = max(self._footage.expected_duration_s or 0, time_s) / self._most
        return time_s > self._times_s[-1] + spacing_s

    def _keep(self, frame: Frame) -> None:
        height, width = frame.picture.shape[:2]
        scale = min(_LONGEST_SIDE / max(width, height), 1)
        small = thumbnail(frame.picture, round(width * scale) or 1, round(height * scale) or 1)
        with (self._folder / PICTURES_FILE).open("ab") as file:
            Image.fromarray(small).save(file, "JPEG", quality=_JPEG_QUALITY)
        self._times_s.append(frame.time_s)
        self._offsets.append((self._folder / PICTURES_FILE).stat().st_size)
