"""Takes small copies of an upload's frames, and keeps those that the result doesn't withhold."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import cv2
import numpy as np

from scopewise_inference.reader import DecodingSource, FrameSource
from scopewise_media.decoding.resources import DecodingResources
from scopewise_media.frame import Frame, thumbnail
from scopewise_media.withholding import MAY_SHOW_FACES
from scopewise_service.exams.records import INDEX_FILE, PICTURES_FILE, PreviewIndex
from scopewise_service.storage.files import dump

_LONGEST_SIDE = 640
_JPEG_QUALITY = 80


class _Candidate(NamedTuple):
    time_s: float
    crop: tuple[float, float, float, float]
    size: int


class PreviewWriter:
    """Wraps a frame source, and takes small copies of all its frames, or about `most` of them.

    A browser scrubs through any recording with them. They are taken as the analysis goes by, so
    nothing is decoded twice. Only the result tells which may show faces, and there are too many for
    the memory. So they wait in a file without a name, under a key that dies with the process.
    """

    def __init__(self, source: FrameSource, folder: Path, most: int) -> None:
        self._source, self._folder, self._most = source, folder, most
        self._candidates: list[_Candidate] = []
        self._key = secrets.token_bytes(32)
        self._spool = TemporaryFile(dir=folder)  # noqa: SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def decode_with(self, resources: DecodingResources) -> None:
        if isinstance(self._source, DecodingSource):
            self._source.decode_with(resources)

    def frames(self, fps: float, least_side: int | None = None) -> Iterator[Frame]:
        for frame in self._source.frames(fps, least_side):
            if frame.fault not in MAY_SHOW_FACES and self._is_due(frame.time_s):
                self._take(frame)
            yield frame

    def write(self, is_withheld: Callable[[float], bool]) -> None:
        """Write the previews that may be kept end to end in one file, and their index."""
        kept, offsets = [], [0]
        self._spool.seek(0)
        with (self._folder / PICTURES_FILE).open("wb") as file:
            for number, one in enumerate(self._candidates):
                encrypted = self._spool.read(one.size)
                if not is_withheld(one.time_s):
                    file.write(self._ciphered(encrypted, number))
                    kept.append(one)
                    offsets.append(file.tell())
        times_s, crops = [one.time_s for one in kept], [one.crop for one in kept]
        index = PreviewIndex(format=1, times_s=times_s, offsets=offsets, crops=crops, screened=True)
        (self._folder / INDEX_FILE).write_bytes(dump(index))

    def close(self) -> None:
        self._spool.close()

    def _is_due(self, time_s: float) -> bool:
        if not (self._most and self._candidates):
            return bool(self._most)
        # Where the length is unknown, the pictures thin out as the recording goes on.
        spacing_s = max(self._source.expected_duration_s or 0, time_s) / self._most
        return time_s > self._candidates[-1].time_s + spacing_s

    def _take(self, frame: Frame) -> None:
        height, width = frame.picture.shape[:2]
        scale = min(_LONGEST_SIDE / max(width, height), 1)
        small = thumbnail(frame.picture, round(width * scale) or 1, round(height * scale) or 1)
        bgr = cv2.cvtColor(small, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        size = self._spool.write(self._ciphered(jpeg.tobytes(), len(self._candidates)))
        corners = frame.place_in_whole(np.array([[0.0, 0.0], [1.0, 1.0]]))
        left, top, right, bottom = corners.round(4).ravel().tolist()
        self._candidates.append(_Candidate(frame.time_s, (left, top, right, bottom), size))

    def _ciphered(self, content: bytes, number: int) -> bytes:
        """Encrypt or decrypt one picture, with SHAKE of the key and its number as a key stream."""
        stream = hashlib.shake_256(self._key + number.to_bytes(8)).digest(len(content))
        return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()
