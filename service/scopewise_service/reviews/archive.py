"""A dataset as a ZIP file, made while it is sent: recordings, labels and the model's answers."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from scopewise_media.decoding.dicom import is_dicom
from scopewise_media.decoding.images import image_format
from scopewise_service.errors import NotFoundError
from scopewise_service.exams.store import ExamStore
from scopewise_service.ids import Ref
from scopewise_service.reviews import sheets
from scopewise_service.reviews.selection import Case, Selection

_CHUNK_BYTES = 2**20
_VIDEO_MARKS = {b"ftyp": "mp4", b"\x1a\x45\xdf\xa3": "mkv", b"AVI ": "avi"}


class _Outbox(io.RawIOBase):
    """A file that can't seek, and holds only what has yet to be sent."""

    def __init__(self) -> None:
        self._waiting = bytearray()

    def write(self, content: bytes) -> int:  # type: ignore[override]
        self._waiting += content
        return len(content)

    def take(self) -> bytes:
        waiting, self._waiting = self._waiting, bytearray()
        return bytes(waiting)


def zipped(
    selection: Selection, store: ExamStore, before_each: Callable[[Ref], None]
) -> Iterator[bytes]:
    outbox, text = _Outbox(), io.StringIO()
    columns = ("recording", "patient", *sheets.COLUMNS[selection.task])
    sheet = csv.DictWriter(text, columns, extrasaction="ignore")
    sheet.writeheader()
    with ZipFile(outbox, "w") as archive:
        for case in selection.cases:
            before_each(case.ref)
            # An exam that is erased meanwhile gets no rows.
            with suppress(NotFoundError, FileNotFoundError):
                rows: list[dict[str, str]] = []
                for _ in _add(case, store, archive, rows):
                    yield outbox.take()
                sheet.writerows(rows)
        archive.writestr("labels.csv", text.getvalue())
    yield outbox.take()


def _add(
    case: Case, store: ExamStore, archive: ZipFile, rows: list[dict[str, str]]
) -> Iterator[None]:
    """Pauses after each chunk that it has put in the archive."""
    result = store.parsed_result(case.ref, case.record)
    common = {"patient": case.patient, "exam": f"exam-{case.ref.id}"}
    names: dict[int, str] = {}
    with store.upload(case.ref, case.record) as folder:
        for position, labels in sheets.rows(
            case.findings, result, case.record.options, is_stills=case.is_stills
        ):
            if position not in names:
                path = folder / f"{position:06d}"
                names[position] = f"recordings/{case.ref.id}-{position + 1}.{_suffix(path)}"
                yield from _copy(path, archive, names[position])
            rows.append({"recording": names[position], **common, **labels})
    archive.writestr(f"answers/{case.ref.id}.json", result.model_dump_json())


def _copy(path: Path, archive: ZipFile, name: str) -> Iterator[None]:
    entry = ZipInfo.from_file(path, name, strict_timestamps=False)
    with path.open("rb") as source, archive.open(entry, "w") as target:
        while chunk := source.read(_CHUNK_BYTES):
            target.write(chunk)
            yield


def _suffix(path: Path) -> str:
    """For people, since the file's name was not kept. Training goes by the content."""
    with path.open("rb") as file:
        head = file.read(132)
    if is_dicom(head):
        return "dcm"
    video = next((suffix for mark, suffix in _VIDEO_MARKS.items() if mark in head[:12]), "video")
    return (image_format(head) or video).lower()
