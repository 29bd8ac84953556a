"""Limits how large an input may be. Each limit lies above what clinics bring."""

from scopewise_schemas.errors import LimitError

MAX_BYTES = 100 * 10**9
"""This limit covers all the files of one recording together."""
MAX_DURATION_S = 12 * 3600
MAX_PIXELS = 4096 * 4096
"""This limit covers one frame of a video or a live stream."""
MAX_STILL_PIXELS = 80 * 10**6
"""A still may be larger, since cameras and mammography units make far more pixels than video."""
MAX_STILL_BYTES = 10**9
MAX_STILLS = 1000
MAX_LIVE_FRAME_BYTES = 32 * 10**6


def check_bytes(size: int, limit: int) -> None:
    if size > limit:
        stated = f"{limit / 1e9:g} GB" if limit >= 1e9 else f"{limit / 1e6:g} MB"
        raise LimitError(f"The input is larger than the limit of {stated}. Compress or split it.")


def check_duration(duration_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        raise LimitError(
            f"The recording lasts longer than the limit of {MAX_DURATION_S / 3600:g} hours. "
            "Split it into shorter ones."
        )


def check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise too_many_pixels(limit)


def too_many_pixels(limit: int) -> LimitError:
    return LimitError(
        f"The picture has more than the limit of {limit / 1e6:.3g} million pixels. "
        "Export it at a lower resolution."
    )
