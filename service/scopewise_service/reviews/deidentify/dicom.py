"""Replaces a DICOM file's header with one that names nobody. Its pixels are never decoded.

dicom-anonymizer applies the Basic Profile of PS3.15, but only to one level of a data set, and
with random UIDs. It also leaves whatever text the profile doesn't list.
"""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, BinaryIO

from dicomanonymizer.simpledicomanonymizer import anonymize_dataset, initialize_actions
from pydicom import DataElement, Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.tag import Tag

from scopewise_media.decoding.byte_ranges import ByteRange, open_ranges, read_at
from scopewise_media.decoding.dicom_header import PREAMBLE, InflatingReader, read_header
from scopewise_media.decoding.jpeg import START_OF_IMAGE
from scopewise_service.reviews.deidentify.edits import Edit
from scopewise_service.reviews.deidentify.tags import jpeg_tags, video_edits
from scopewise_service.reviews.pseudonyms import Pseudonyms

_ITEM, _DELIMITER = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0\0\0\0\0"
_UNDEFINED_LENGTH = 0xFFFFFFFF
_CHUNK_BYTES = 2**20
_STANDARD_UIDS = "1.2.840.10008."
_FREE_TEXT = ("PN", "AE", "SH", "LO", "ST", "LT", "UC", "UT", "UR")
_KEPT_TEXT = (
    *("CodeValue", "CodingSchemeDesignator", "CodingSchemeVersion"),
    *("Manufacturer", "ManufacturerModelName", "RescaleType", "ModalityLUTType"),
)
_TIMES = ("DA", "DT", "TM")


def dicom_edits(
    path: Path, draft: Path, patient: str, pseudonyms: Pseudonyms
) -> tuple[Path, list[Edit]]:
    """Return the file that holds the pixels, which for a deflated one is `draft`, and its edits."""
    with path.open("rb") as file:
        header, pixels = read_header(file)
        assert pixels
        syntax = header.file_meta.TransferSyntaxUID
        _clean(header, pseudonyms.uid)
        if syntax.is_deflated:
            _inflate(file, path := draft, pixels.start)
            syntax = uid.ExplicitVRLittleEndian
    header.SpecificCharacterSet = "ISO_IR 192"  # The file's own may be any text.
    header.PatientID = header.PatientName = patient
    header.PatientIdentityRemoved = "YES"
    header.DeidentificationMethod = "dicom-anonymizer; no free text; pixels unchanged"
    order = "<" if syntax.is_little_endian else ">"
    with path.open("rb") as file:
        size, tag = file.seek(0, 2), Tag(pixels.keyword)
        stated = read_at(file, pixels.start - 4, 4)
        vr = {"FloatPixelData": "OF", "DoubleFloatPixelData": "OD"}.get(pixels.keyword, pixels.vr)
        head = _encoded(header, syntax) + struct.pack(f"{order}HH", tag.group, tag.element)
        head += (b"" if syntax.is_implicit_VR else vr.encode() + bytes(2)) + stated
        edits = [Edit(0, pixels.start, head)]
        # Private elements, signatures and padding may follow the pixels.
        if (length := struct.unpack(f"{order}I", stated)[0]) != _UNDEFINED_LENGTH:
            return path, [*edits, Edit(min(pixels.start + length, size), size, b"")]
        items = list(_items(file, pixels.start, size))
        edits += _inner_edits(file, path, items[1:], syntax)
        end = sum(items[-1])
        is_whole = read_at(file, end, 4) == _DELIMITER[:4]
        return path, [*edits, Edit(end, size, _DELIMITER if is_whole else b"")]


@cache
def _profile() -> dict[tuple[int, ...], Any]:
    return dict(initialize_actions("dicomfields_2026c"))


def _clean(dataset: Dataset, new_uid: Callable[[str], str]) -> None:
    """Clean a data set, and each one within it."""
    rules = {}
    for tag in list(dataset.keys()):
        element, rule = _known_element(dataset, tag), _profile().get((tag.group, tag.element))
        if element is None:
            del dataset[tag]
        elif element.VR == "UI":
            _replace_uids(element, new_uid)
        elif rule and element.VR in ("SQ", *_TIMES):
            # The library would keep the items, and give every date as the year 1.
            element.clear()
        elif rule:
            rules[tag.group, tag.element] = rule
        elif element.VR in (*_FREE_TEXT, *_TIMES) and element.keyword not in _KEPT_TEXT:
            element.clear()
        elif element.VR == "SQ":
            for item in element.value:
                _clean(item, new_uid)
    anonymize_dataset(dataset, delete_private_tags=False, base_rules_gen=lambda: rules)


def _known_element(dataset: Dataset, tag: Any) -> DataElement | None:
    """Return an element, unless it is private, unknown, malformed, a curve or an overlay."""
    if tag.is_private or tag.group < 8 or tag.group >> 8 in (0x50, 0x60):
        return None
    try:
        element = dataset[tag]
    except Exception:  # pydicom raises many types.
        return None
    return element if element.keyword and element.VR != "UN" else None


def _replace_uids(element: DataElement, new_uid: Callable[[str], str]) -> None:
    if element.VM and not element.keyword.endswith("ClassUID"):
        uids = element.value if element.VM > 1 else [element.value]
        new = [one if one.startswith(_STANDARD_UIDS) else new_uid(one) for one in uids]
        element.value = new if element.VM > 1 else new[0]


def _encoded(header: Dataset, syntax: uid.UID) -> bytes:
    """Encode a header with a new preamble and file meta, since the old ones may name the sender."""
    header.preamble, header.file_meta = bytes(PREAMBLE), FileMetaDataset()
    meta = header.file_meta
    meta.FileMetaInformationGroupLength, meta.FileMetaInformationVersion = 0, b"\0\1"
    meta.MediaStorageSOPClassUID = header.get("SOPClassUID")
    meta.MediaStorageSOPInstanceUID = header.get("SOPInstanceUID")
    meta.TransferSyntaxUID, meta.ImplementationClassUID = syntax, uid.PYDICOM_IMPLEMENTATION_UID
    dcmwrite(file := io.BytesIO(), header)
    return file.getvalue()


def _inflate(file: BinaryIO, target: Path, pixels_start: int) -> None:
    """Write the inflated data set, up to the end of its pixels."""
    source = InflatingReader(file)
    with target.open("wb") as inflated:
        inflated.write(head := source.read(pixels_start))
        left = int.from_bytes(head[-4:], "little")
        while chunk := source.read(min(left, _CHUNK_BYTES)):
            left -= inflated.write(chunk)


def _items(file: BinaryIO, start: int, end: int) -> Iterator[ByteRange]:
    while (head := read_at(file, start, 8)).startswith(_ITEM) and len(head) == 8:
        size = min(int.from_bytes(head[4:], "little"), end - start - 8)
        yield ByteRange(start + 8, size)
        start += 8 + size


def _inner_edits(
    file: BinaryIO, path: Path, fragments: list[ByteRange], syntax: uid.UID
) -> Iterator[Edit]:
    """Blank the tags of the video or the JPEG files that the DICOM file wraps."""
    if syntax in uid.MPEGTransferSyntaxes:
        with open_ranges(path, fragments) as video:
            for edit in video_edits(video):
                yield from _spread(edit, fragments)
        return
    for start, size in fragments:
        if read_at(file, start, len(START_OF_IMAGE)) == START_OF_IMAGE:
            # A map that outlasted its frame would keep the pages of thousands in memory.
            with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                yield from list(jpeg_tags(data, start, start + size))


def _spread(edit: Edit, fragments: Sequence[ByteRange]) -> Iterator[Edit]:
    """Place an edit of the joined fragments, which keeps its length, in the file."""
    offset = 0
    for start, size in fragments:
        first, last = max(edit.start, offset), min(edit.end, offset + size)
        if first < last:
            content = edit.content and edit.content[first - edit.start : last - edit.start]
            yield Edit(start + first - offset, start + last - offset, content)
        offset += size
