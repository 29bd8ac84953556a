"""Reads a DICOM file's header, and what it states about the picture and each of its frames."""

import io
import logging
import warnings
import zlib
from typing import BinaryIO, NamedTuple

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset

from scopewise_media.decoding.byte_ranges import read_at
from scopewise_media.shortage import rule_out_shortage
from scopewise_schemas.base import Side
from scopewise_schemas.errors import InputError, LimitError

# pydicom quotes the values that it dislikes, and they may name the patient.
logging.getLogger("pydicom").disabled = True
logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module=r"pydicom\b|scopewise_media\.decoding\.(dicom|identity)")

PREAMBLE = 128
_LONGEST_ELEMENT = 2**20
"""Longer elements are loaded only if they are used."""
_LONGEST_DEFLATED_HEADER = 16 * 10**6
_CHUNK_BYTES = 2**18
_PIECE_BYTES = 2**24
_PIXEL_KEYWORDS = {
    b"\xe0\x7f\x10\x00": "PixelData",
    b"\x7f\xe0\x00\x10": "PixelData",
    b"\xe0\x7f\x08\x00": "FloatPixelData",
    b"\xe0\x7f\x09\x00": "DoubleFloatPixelData",
}


class PixelElement(NamedTuple):
    """Describes the element that holds the pixels."""

    keyword: str
    vr: str
    start: int
    """Its value starts here: in the file, or in the inflated data set of a deflated file."""


class InflatingReader:
    """Reads a deflated file's data set (PS3.5, A.5) from its start, a piece at a time.

    pydicom would inflate it whole, to a size that can't be known beforehand.
    """

    def __init__(self, file: BinaryIO) -> None:
        _read_file_meta(file)
        self._file, self._inflater = file, zlib.decompressobj(-zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        """Return the next bytes, which are fewer if the file ends or is damaged first."""
        data = bytearray()
        while len(data) < size and not self._inflater.eof:
            deflated = self._inflater.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            before = len(data)
            try:
                data += self._inflater.decompress(deflated, min(size - len(data), _PIECE_BYTES))
            except zlib.error:
                rule_out_shortage()
                break
            if not deflated and len(data) == before:
                break
        return bytes(data)


def read_header(
    file: BinaryIO, longest_element: int = _LONGEST_ELEMENT
) -> tuple[Dataset, PixelElement | None]:
    """Read all that comes before the pixels, and find those if there are any."""
    if _read_file_meta(file).get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return _read_data_set(file, longest_element)
    inflated = InflatingReader(file).read(_LONGEST_DEFLATED_HEADER)
    if inflated[PREAMBLE : PREAMBLE + 4] == b"DICM" or inflated.startswith(b"\x02\x00"):
        raise ValueError("a second file header, which may ask pydicom to inflate again")
    header, pixels = _read_data_set(opening := io.BytesIO(inflated), longest_element)
    if pixels is None and len(inflated) == _LONGEST_DEFLATED_HEADER:
        raise LimitError(
            "The deflated DICOM file's header is larger than the limit of "
            f"{_LONGEST_DEFLATED_HEADER / 1e6:g} MB. Export it again, uncompressed."
        )
    opening.truncate()  # The header keeps this buffer, and needs none of the pixels in it.
    header.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return header, pixels


def _read_file_meta(file: BinaryIO) -> Dataset:
    file.seek(PREAMBLE + 4 if read_at(file, PREAMBLE, 4) == b"DICM" else 0)
    return read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)


def _read_data_set(file: BinaryIO, longest_element: int) -> tuple[Dataset, PixelElement | None]:
    file.seek(0)
    header = dcmread(file, longest_element, stop_before_pixels=True, force=True)
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    start, element = file.tell(), file.read(6)
    if (keyword := _PIXEL_KEYWORDS.get(element[:4])) is None:
        return header, None
    is_explicit = element[4:] in (b"OB", b"OW", b"OF", b"OD", b"UN")
    vr = "OW" if element[4:] == b"OW" else "OB"
    return header, PixelElement(keyword, vr, start + (12 if is_explicit else 8))


def functional_group(header: Dataset, keyword: str, frame: int = 0) -> Dataset:
    """Return what holds a group's attributes for one frame (PS3.3, C.7.6.16).

    That is the frame's own group, else the shared one, else the header, as in older kinds of file.
    """
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    shared = header.get("SharedFunctionalGroupsSequence") or []
    return next((groups[keyword][0] for groups in (*own, *shared) if groups.get(keyword)), header)


def check_is_for_presentation(header: Dataset) -> None:
    is_raw_class = str(getattr(header.get("SOPClassUID"), "name", "")).endswith("For Processing")
    if is_raw_class or _code(header, "PresentationIntentType") == "FOR PROCESSING":
        raise InputError(
            "The DICOM file is marked FOR PROCESSING: it holds raw detector counts, which are not "
            "for display. Send the FOR PRESENTATION file of the same exposure."
        )


def side(header: Dataset) -> Side | None:
    """Return the picture's laterality, or else its series'. "Both" and "unpaired" give None."""
    stated = (
        _code(header, "ImageLaterality")
        or _code(functional_group(header, "FrameAnatomySequence"), "FrameLaterality")
        or _code(header, "Laterality")
    )
    return {"L": Side.LEFT, "R": Side.RIGHT}.get(stated)


def pixel_aspect(header: Dataset) -> float | None:
    for holder, keyword in (
        (header, "PixelAspectRatio"),
        (functional_group(header, "PixelMeasuresSequence"), "PixelSpacing"),
        (functional_group(header, "FramePixelDataPropertiesSequence"), "ImagerPixelSpacing"),
    ):
        if keyword in holder and holder[keyword].VM == 2 and all(holder[keyword].value):
            height, width = holder[keyword].value
            return float(width / height)
    return None


def _code(holder: Dataset, keyword: str) -> str:
    return str(holder.get(keyword) or "").strip().upper()
