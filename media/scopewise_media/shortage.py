"""Tells a shortage of memory or descriptors from damage, so that no sound file is blamed.

A shortage leaves this package as a plain `OSError`, and the work can be tried again.
"""

import errno
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_LEAST_BYTES = 64 * 2**20
_BYTES_PER_PIXEL = 16
"""No decoder asks for more than this at once."""


def raise_if_shortage(error: BaseException) -> None:
    """Raise an `OSError` if the error, or one that led to it, names a shortage."""
    cause: BaseException | None = error
    while cause is not None:
        if code := _shortage_code(cause):
            raise OSError(code, os.strerror(code)) from None
        cause = cause.__cause__


def rule_out_shortage(error: BaseException | None = None, pixels: int = 0) -> None:
    """Raise an `OSError` unless a failure to decode so many pixels is the file's own fault.

    FFmpeg, libjpeg, libwebp and pydicom may report a failed allocation as broken data. So the
    process must also be able to get a descriptor, and as much memory as the decoder could need.
    """
    if error:
        raise_if_shortage(error)
    os.close(os.open(os.devnull, os.O_RDONLY))
    # The pages are never touched, so they cost nothing.
    mmap.mmap(-1, _LEAST_BYTES + _BYTES_PER_PIXEL * pixels, access=mmap.ACCESS_COPY).close()


@contextmanager
def reporting_shortage() -> Iterator[None]:
    """Turn each library's own error for a shortage into an `OSError`."""
    try:
        yield
    except Exception as error:
        raise_if_shortage(error)
        raise


def _shortage_code(error: BaseException) -> int | None:
    if isinstance(error, OSError):
        return error.errno if error.errno in _SHORTAGES else None
    # The attributes of OpenCV's errors belong to their class, which all threads share.
    is_opencv = isinstance(error, cv2.error) and any(
        words in str(error) for words in ("Insufficient memory", "bad_alloc")
    )
    return errno.ENOMEM if is_opencv or isinstance(error, MemoryError) else None
