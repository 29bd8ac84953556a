"""From any stored colours to 8-bit RGB."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import (
    ColorPrimaries,
    Colorspace,
    ColorTrc,
    Interpolation,
    VideoReformatter,
)
from numpy.typing import NDArray

from scopewise_media.frame import Picture

_UNSPECIFIED_MATRIX = 2
_HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
# The default path rounds down, which darkens by a level or two and differs between processors.
_EXACT = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def video_to_rgb(
    frame: av.VideoFrame, reformatter: VideoReformatter, least_side: int | None = None
) -> Picture:
    """With a least side, the picture is halved for as long as its sides stay that long."""
    width, height = frame.width, frame.height
    while least_side and min(width, height) >= 2 * least_side:
        width, height = width // 2, height // 2
    has_alpha = any(component.is_alpha for component in frame.format.components)
    is_hdr = frame.color_trc in _HDR_CURVES
    converted = reformatter.reformat(
        frame,
        width,
        height,
        format="rgba" if has_alpha else "rgb24",
        src_colorspace=_assumed_matrix(frame),
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
        interpolation=_EXACT
        | (Interpolation.AREA if width < frame.width else Interpolation.BILINEAR),
        threads=1,
    )
    return to_rgb(np.array(converted.to_ndarray(), np.uint8))


def _assumed_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Untagged video is taken as players take it: BT.709 if it is HD, else BT.601."""
    if frame.colorspace != _UNSPECIFIED_MATRIX or frame.format.is_rgb:
        return None
    short_side, long_side = sorted((frame.width, frame.height))
    return Colorspace.ITU709 if long_side >= 1280 or short_side >= 720 else Colorspace.ITU601


def to_rgb(pixels: NDArray[np.uint8]) -> Picture:
    """From grey, RGB or RGBA. What is transparent becomes black, like a scope's border."""
    if pixels.ndim == 2:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), np.uint8)
    if pixels.shape[2] == 4:
        return np.array(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA)[..., :3], np.uint8)
    return pixels


def to_eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Sensors put 10, 12 or 14 bits into 16 without saying so: the brightest sample tells."""
    if samples.dtype == np.uint8:
        return samples
    darkest, brightest = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "f" or darkest < 0 or brightest >= 2**16:
        black, white = darkest, brightest
    else:
        black, white = 0, next(2**bits - 1 for bits in _SENSOR_DEPTHS if brightest < 2**bits)
    scaled = np.subtract(samples, black, dtype=np.float32)
    scaled *= 255 / ((white - black) or 1)
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)
