"""Decodes one DICOM frame's bytes to the RGB picture that a viewer would show."""

import io
import re
from typing import Any

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    as_pixel_options,
    convert_color_space,
    get_decoder,
)
from scipy.special import expit

from scopewise_media.decoding.conversion import to_eight_bits, to_rgb
from scopewise_media.decoding.decoder import limit_decoder
from scopewise_media.frame import Picture

_BY_PILLOW = (uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEG2000)
_BY_PYDICOM = (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_BY_PILLOW)
_BY_FFMPEG = {
    uid.JPEGExtended12Bit: "mjpeg",
    uid.JPEGLossless: "mjpeg",
    uid.JPEGLosslessSV1: "mjpeg",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEGLSNearLossless: "jpegls",
}
"""pydicom decodes these only through further libraries."""
_GREY_JPEG_PRECISION = re.compile(rb"\xff[\xc0-\xc3\xf7]\x00\x0b(.)", re.DOTALL)


def can_decode(syntax: uid.UID) -> bool:
    return syntax in _BY_PYDICOM or syntax in _BY_FFMPEG


def native_frame_bytes(header: Dataset) -> int:
    halved_chroma = header.PhotometricInterpretation == "YBR_FULL_422"
    samples = 2 if halved_chroma else header.SamplesPerPixel
    return int(header.Rows * header.Columns * samples * header.BitsAllocated // 8)


def most_frame_bytes(header: Dataset) -> int:
    """Return a cap with room for 16-bit colour that compression has enlarged, and for profiles."""
    return int(header.Rows * header.Columns * 8 + 2**22)


def decode(data: bytes, header: Dataset, vr: str) -> Picture:
    samples = _samples(data, header, vr)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return to_rgb(to_eight_bits(apply_color_lut(samples, header)))
    if samples.ndim == 3:
        return to_eight_bits(samples)
    grey = _window(samples, header)
    return to_rgb(255 - grey if header.PhotometricInterpretation == "MONOCHROME1" else grey)


def _samples(data: bytes, header: Dataset, vr: str) -> NDArray[Any]:
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in _BY_FFMPEG:
        return _decode_with_ffmpeg(data, header, _BY_FFMPEG[syntax])
    if syntax in _BY_PILLOW:
        with Image.open(io.BytesIO(data), formats=("JPEG", "JPEG2000")) as image:
            if image.size != (header.Columns, header.Rows):
                raise ValueError("the frame's size is not the header's")
    options = as_pixel_options(header, number_of_frames=1, pixel_keyword="PixelData")
    options.pop("extended_offsets", None)
    source = encapsulate([data]) if syntax.is_encapsulated else data + bytes(len(data) % 2)
    options["pixel_vr"] = vr
    return get_decoder(syntax).as_array(source, **options)[0]


def _decode_with_ffmpeg(data: bytes, header: Dataset, name: str) -> NDArray[Any]:
    codec = av.CodecContext.create(name, "r")
    assert isinstance(codec, VideoCodecContext)
    limit_decoder(codec, (header.Columns + 64) * (header.Rows + 64))
    codec.options["err_detect"] = "explode"
    if b"\xff\xd9" not in data[-16:]:
        raise ValueError("the frame has no end marker")
    [frame] = codec.decode(av.Packet(data))
    if header.SamplesPerPixel == 3:
        colours = frame.to_ndarray(format="rgb24")
        holds_ybr = frame.format.is_rgb and header.PhotometricInterpretation.startswith("YBR")
        return convert_color_space(colours, "YBR_FULL", "RGB") if holds_ybr else colours
    # FFmpeg moves the samples to the top of their word.
    samples: NDArray[Any] = frame.to_ndarray()
    word = 8 * samples.itemsize
    precision = ord(_GREY_JPEG_PRECISION.findall(data)[0])
    if header.PixelRepresentation:
        samples = samples.view(f"i{samples.itemsize}")
    return np.asarray(samples >> (word - precision))


def _window(samples: NDArray[Any], header: Dataset) -> NDArray[np.uint8]:
    """Apply the modality and VOI transforms (PS3.3, C.11), once for each stored level."""
    has_window = header.get("WindowWidth") and header.get("WindowCenter") is not None
    if samples.itemsize > 2 or not (has_window or header.get("VOILUTSequence")):
        return to_eight_bits(samples)
    lowest = int(samples.min())
    values = apply_modality_lut(np.arange(lowest, int(samples.max()) + 1), header)
    if header.get("VOILUTSequence"):
        white = 2 ** header.VOILUTSequence[0].LUTDescriptor[2] - 1
        shares = apply_voi(np.rint(values).astype(np.int32), header) / white
    else:
        shares = _ramp(values, header)
    levels = np.rint(255 * np.clip(shares, 0, 1)).astype(np.uint8)
    return np.asarray(levels[np.subtract(samples, lowest, dtype=np.int32)])


def _ramp(values: NDArray[Any], header: Dataset) -> NDArray[Any]:
    """Map the values to the range 0 to 1 through the first of the stated windows."""
    centre, width = (float(np.ravel(v)[0]) for v in (header.WindowCenter, header.WindowWidth))
    match header.get("VOILUTFunction"):
        case "SIGMOID":
            return np.asarray(expit(4 * (values - centre) / width))
        case "LINEAR_EXACT":
            return np.asarray((values - centre) / width + 0.5)
        case _:
            return np.asarray((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5)
