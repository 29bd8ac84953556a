"""Turns one DICOM frame's stored samples into the RGB picture that a viewer would show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import apply_color_lut
from scipy.special import expit

from scopewise_media.decoding.conversion import to_eight_bits, to_rgb
from scopewise_media.decoding.dicom_header import functional_group
from scopewise_media.frame import Picture


def display(samples: NDArray[Any], header: Dataset, frame: int) -> Picture:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return to_rgb(to_eight_bits(_palette_colours(samples, header)))
    if samples.ndim == 3:
        return to_eight_bits(samples)
    grey = _grey(np.nan_to_num(samples) if samples.dtype.kind == "f" else samples, header, frame)
    # A file that has both says one thing twice (PS3.3, C.7.6.1), so it is inverted only once.
    is_inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    return to_rgb(255 - grey if is_inverted else grey)


def _palette_colours(samples: NDArray[Any], header: Dataset) -> NDArray[Any]:
    colours = apply_color_lut(samples, header)
    # pydicom minds the file's byte order only in a segmented palette.
    is_swapped = "RedPaletteColorLookupTableData" in header and _byte_order(header) == ">"
    return colours.byteswap() if is_swapped else colours


def _grey(samples: NDArray[Any], header: Dataset, frame: int) -> NDArray[np.uint8]:
    """Apply the modality and VOI transforms (PS3.3, C.11)."""
    modality = functional_group(header, "PixelValueTransformationSequence", frame)
    voi = functional_group(header, "FrameVOILUTSequence", frame)
    order = _byte_order(header)
    has_window = voi.get("WindowWidth") and voi.get("WindowCenter") is not None
    if not (has_window or voi.get("VOILUTSequence")):
        # A rescale changes the picture only if it turns the scale over.
        if modality.get("ModalityLUTSequence") or (modality.get("RescaleSlope") or 1) < 0:
            return to_eight_bits(_modality_values(samples, modality, order))
        if (bits := header.get("BitsStored") or 8) < 8 and samples.dtype.kind == "u":
            return _levels(samples / (2**bits - 1))
        return to_eight_bits(samples)
    if samples.itemsize > 2:
        return _levels(_voi_shares(_modality_values(samples, modality, order), voi, order))
    # There are far fewer stored levels than pixels, so each is transformed once.
    lowest = int(samples.min())
    values = _modality_values(np.arange(lowest, int(samples.max()) + 1), modality, order)
    levels = _levels(_voi_shares(values, voi, order))
    return np.asarray(levels[np.subtract(samples, lowest, dtype=np.int32)])


def _modality_values(samples: NDArray[Any], modality: Dataset, order: str) -> NDArray[Any]:
    if tables := modality.get("ModalityLUTSequence"):
        return _look_up(samples, tables[0], _entries(tables[0], order))
    slope, intercept = modality.get("RescaleSlope") or 1, modality.get("RescaleIntercept") or 0
    return np.asarray(samples * float(slope) + float(intercept))


def _voi_shares(values: NDArray[Any], voi: Dataset, order: str) -> NDArray[Any]:
    """Map the values to the range 0 to 1, through the first table or else the first window."""
    if tables := voi.get("VOILUTSequence"):
        entries = _entries(tables[0], order)
        # Many tables state 16 bits and hold 12, so the entries tell where white is.
        white = 2 ** max(int(entries.max()).bit_length(), 1) - 1
        return np.asarray(_look_up(values, tables[0], entries) / white)
    centre, width = (float(np.ravel(v)[0]) for v in (voi.WindowCenter, voi.WindowWidth))
    match voi.get("VOILUTFunction"):
        case "SIGMOID":
            return np.asarray(expit(4 * (values - centre) / width))
        case "LINEAR_EXACT":
            return np.asarray((values - centre) / width + 0.5)
        case _:
            return np.asarray((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5)


def _entries(table: Dataset, order: str) -> NDArray[Any]:
    """Return a table's entries, which are listed as numbers or packed in one or two bytes each."""
    count, data = table.LUTDescriptor[0] % 2**16 or 2**16, table.LUTData
    if isinstance(data, bytes):
        return np.frombuffer(data, f"{order}u2" if len(data) >= 2 * count else "u1", count)
    return np.array(data, np.uint16, ndmin=1)[:count]


def _look_up(values: NDArray[Any], table: Dataset, entries: NDArray[Any]) -> NDArray[Any]:
    """Apply a table. pydicom's own functions wrap around after 256 entries of an 8-bit one."""
    places = np.rint(values).astype(np.int64) - table.LUTDescriptor[1]
    return np.asarray(entries.take(places, mode="clip"))


def _levels(shares: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(255 * np.clip(shares, 0, 1)), np.uint8)


def _byte_order(header: Dataset) -> str:
    return "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
