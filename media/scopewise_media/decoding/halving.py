"""Converts 8-bit 4:2:0 video to RGB at half its size or less, far faster than FFmpeg's scaler.

Its colour planes are at half size already, so only the luma has to be averaged.
"""

from functools import cache

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace
from numpy.typing import NDArray

from scopewise_media.frame import Picture

_FORMATS = ("yuv420p", "yuvj420p", "nv12")
_BT709, _BT601 = (0.2126, 0.0722), (0.299, 0.114)
"""These are the weights of red and blue in the luma."""
_TAGGED = {1: _BT709, 5: _BT601, 6: _BT601}
"""The keys are FFmpeg's `AVColorSpace`s."""
_ASSUMED = {Colorspace.ITU709: _BT709, Colorspace.ITU601: _BT601}


def halved_rgb(
    frame: av.VideoFrame, width: int, height: int, assumed: Colorspace | None
) -> Picture | None:
    """Return the picture at a size that halving gives, or None for any other size or format."""
    weights = _TAGGED.get(frame.colorspace) if assumed is None else _ASSUMED[assumed]
    factor = frame.width // width
    is_halved = factor > 1 and (width * factor, height * factor) == (frame.width, frame.height)
    if not (is_halved and weights and frame.format.name in _FORMATS):
        return None
    luma, *chroma = frame.planes
    channels = 2 // len(chroma)
    planes = [_samples(luma, 1), *(_samples(plane, channels) for plane in chroma)]
    is_full = frame.color_range == ColorRange.JPEG or frame.format.name == "yuvj420p"
    merged = cv2.merge([_halved(plane, width) for plane in planes])
    return np.asarray(cv2.transform(merged, _matrix(*weights, is_full)), np.uint8)


def _samples(plane: VideoPlane, channels: int) -> NDArray[np.uint8]:
    shape, strides = (plane.height, plane.width, channels), (plane.line_size, channels, 1)
    return np.ndarray(shape, np.uint8, memoryview(plane), strides=strides)


def _halved(samples: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    while samples.shape[1] > width:
        size = samples.shape[1] // 2, samples.shape[0] // 2
        samples = np.asarray(cv2.resize(samples, size, interpolation=cv2.INTER_AREA), np.uint8)
    return samples


@cache
def _matrix(red: float, blue: float, is_full_range: bool) -> NDArray[np.float64]:
    """Return the affine map from Y, Cb and Cr to R, G and B (ITU-T H.273, 8.3)."""
    green = 1 - red - blue
    from_cb, from_cr = 2 * (1 - blue), 2 * (1 - red)
    linear = np.array(
        [[1, 0, from_cr], [1, -from_cb * blue / green, -from_cr * red / green], [1, from_cb, 0]]
    )
    linear *= 1 if is_full_range else 255 / np.array([219, 224, 224])
    zero = np.array([0 if is_full_range else 16, 128, 128])
    return np.column_stack([linear, -linear @ zero])
