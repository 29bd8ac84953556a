"""Decompresses one DICOM frame's bytes to its stored samples, with colour as RGB."""

import io
from typing import Any

import av
import imagecodecs
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray
from openjpeg.utils import get_parameters
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import as_pixel_options, convert_color_space, get_decoder

from scopewise_media.decoding import jpeg
from scopewise_media.decoding.decoder import limit_decoder
from scopewise_media.decoding.dicom_header import PixelElement
from scopewise_media.decoding.reduction import reduce_samples
from scopewise_schemas.errors import InputError

_PLUGINS = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
    uid.JPEGBaseline8Bit: "pillow",
    uid.JPEG2000Lossless: "pylibjpeg",
    uid.JPEG2000: "pylibjpeg",
    uid.HTJ2KLossless: "pylibjpeg",
    uid.HTJ2KLosslessRPCL: "pylibjpeg",
    uid.HTJ2K: "pylibjpeg",
}
"""pydicom's plugins are named, so that the pixels don't depend on which others are installed."""
_WITHOUT_PLUGIN = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
"""Of the two plugins for these, GDCM aborts the process on damage, and libjpeg is under the GPL."""
_SHOWN = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB")
_ADOBE_YCC = 1


def can_decode(syntax: uid.UID) -> bool:
    return syntax in _PLUGINS or syntax in _WITHOUT_PLUGIN


def native_frame_bits(header: Dataset) -> int:
    halved_chroma = header.PhotometricInterpretation == "YBR_FULL_422"
    samples = 2 if halved_chroma else header.SamplesPerPixel
    return int(header.Rows * header.Columns * samples * header.BitsAllocated)


def most_frame_bytes(header: Dataset) -> int:
    """Return a cap with room for 16-bit colour that compression has enlarged, and for profiles."""
    return int(header.Rows * header.Columns * 8 + 2**22)


def decompress(data: bytes, header: Dataset, pixels: PixelElement, factor: int = 1) -> NDArray[Any]:
    """Return the samples, with their sides divided by `factor`."""
    syntax = header.file_meta.TransferSyntaxUID
    _check_code_stream(data, header, syntax)
    if syntax == uid.JPEGExtended12Bit:
        return reduce_samples(_extended_jpeg(data, header), factor)
    options = as_pixel_options(
        header, number_of_frames=1, pixel_keyword=pixels.keyword, pixel_vr=pixels.vr
    )
    options.pop("extended_offsets", None)
    if syntax in _WITHOUT_PLUGIN:
        # pydicom reads the samples as it would uncompressed ones: their sign, bits and colours.
        data, syntax = _lossless_jpeg(data, options), uid.ExplicitVRLittleEndian
    is_rgb = syntax == uid.JPEGBaseline8Bit and _pillow_makes_rgb(data)
    samples, decoded = get_decoder(syntax).as_array(
        encapsulate([data]) if syntax.is_encapsulated else data + bytes(len(data) % 2),
        raw=True,
        decoding_plugin=_PLUGINS[syntax],
        **options,
    )
    colours = "RGB" if is_rgb else decoded["photometric_interpretation"]
    # A palette's indices can't be averaged.
    is_palette = colours == "PALETTE COLOR"
    samples = samples[::factor, ::factor] if is_palette else reduce_samples(samples, factor)
    if colours in ("YBR_FULL", "YBR_FULL_422"):
        # This takes ten times the samples' memory, so it comes after the reduction.
        return convert_color_space(samples, "YBR_FULL", "RGB")
    if colours not in _SHOWN:
        raise InputError(
            "The DICOM file's colour model (Photometric Interpretation) is not supported. "
            "Export it again as RGB."
        )
    return samples


def _check_code_stream(data: bytes, header: Dataset, syntax: uid.UID) -> None:
    """Check the compressed frame's own size, since only the header's was held to the limits."""
    stated = (header.Rows, header.Columns, header.SamplesPerPixel)
    if syntax in uid.JPEG2000TransferSyntaxes:
        found = get_parameters(data)
        if (found["rows"], found["columns"], found["samples_per_pixel"]) != stated:
            raise ValueError("the frame's size is not the header's")
    elif syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        if (frame := jpeg.frame_header(data)) is None or frame[1:] != stated:
            raise ValueError("the frame's size is not the header's")
        # Pillow notices a cut by itself.
        if syntax != uid.JPEGBaseline8Bit and not jpeg.is_finished(data):
            raise ValueError("the frame has no end marker")


def _pillow_makes_rgb(data: bytes) -> bool:
    """Return whether Pillow follows an Adobe marker to RGB, which pydicom would convert again."""
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        return image.mode == "RGB" and image.info.get("adobe_transform") == _ADOBE_YCC


def _lossless_jpeg(data: bytes, options: dict[str, Any]) -> bytes:
    """Decode with libjpeg-turbo, and make pydicom's options describe the samples that it gives."""
    unconverted = "RGB" if options["samples_per_pixel"] == 3 else None
    samples = imagecodecs.jpeg8_decode(data, colorspace=unconverted, outcolorspace=unconverted)
    word = 8 * samples.itemsize
    options.update(bits_allocated=word, bits_stored=min(word, options["bits_stored"]))
    options["planar_configuration"] = 0
    if options["photometric_interpretation"] == "YBR_FULL_422":
        options["photometric_interpretation"] = "YBR_FULL"
    return samples.tobytes()


def _extended_jpeg(data: bytes, header: Dataset) -> NDArray[Any]:
    codec = av.CodecContext.create("mjpeg", "r")
    assert isinstance(codec, VideoCodecContext)
    limit_decoder(codec, (header.Columns + 64) * (header.Rows + 64))
    codec.options["err_detect"] = "explode"
    [frame] = codec.decode(av.Packet(data))
    if header.SamplesPerPixel == 3:
        return frame.to_ndarray(format="rgb24")
    # FFmpeg moves the samples to the top of their word.
    samples: NDArray[Any] = frame.to_ndarray()
    if header.PixelRepresentation:
        samples = samples.view(f"i{samples.itemsize}")
    stored = jpeg.frame_header(data)
    assert stored
    return np.asarray(samples >> (8 * samples.itemsize - stored.precision))
