"""Lists the container formats that are read, and confines FFmpeg to them."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import av
from av.codec.hwaccel import HWAccel
from av.container import Container, InputContainer

from scopewise_media.decoding import jpeg, truncation
from scopewise_media.decoding.byte_ranges import read_at
from scopewise_media.shortage import rule_out_shortage
from scopewise_schemas.errors import InputError

EXPORT_AGAIN = "Export it again from the recorder, as MP4 with H.264."


@dataclass(frozen=True)
class ContainerFormat:
    """Describes how a container format keeps time, and how damage shows in it."""

    is_cut: Callable[[BinaryIO, int], bool] = lambda file, size: False
    start_is_lost: Callable[[BinaryIO, int], bool] = lambda file, first_packet: False
    has_times: bool = True
    may_state_rate: bool = True
    """If it is false, any rate that FFmpeg reports is only its default."""
    times_in_decoding_order: bool = False
    is_stream: bool = False
    """The format is made for broadcast: it has no index, and its clock may jump."""
    duration_covers_sound: bool = False
    slack_s: float | None = 1
    """A whole file may fall this far short of its stated duration. It is None if none is stated."""
    slack_bytes: float = math.inf
    """Up to this much overhead lies between two frames. More unread bytes may be damage."""
    is_broken: Callable[[BinaryIO, int, int], bool] = lambda file, start, end: True
    """It checks whether such unread bytes are damage."""


_BARE = ContainerFormat(has_times=False, slack_s=None)

FORMATS = {
    "mov": ContainerFormat(truncation.mp4_is_cut, slack_s=math.inf),
    "matroska": ContainerFormat(
        truncation.matroska_is_cut,
        truncation.matroska_start_is_lost,
        duration_covers_sound=True,
        slack_bytes=256,
    ),
    "avi": ContainerFormat(
        truncation.avi_is_cut,
        truncation.avi_start_is_lost,
        times_in_decoding_order=True,
        slack_bytes=256,
    ),
    "asf": ContainerFormat(
        truncation.asf_is_cut,
        duration_covers_sound=True,
        times_in_decoding_order=True,
        slack_bytes=-math.inf,  # FFmpeg's positions can't show a skip here, so always look.
        is_broken=truncation.asf_is_broken,
    ),
    "flv": ContainerFormat(truncation.flv_is_cut, duration_covers_sound=True, slack_bytes=256),
    "mxf": ContainerFormat(times_in_decoding_order=True, slack_s=0.02, slack_bytes=4096),
    "dv": ContainerFormat(slack_s=None),
    "mpegts": ContainerFormat(
        truncation.transport_stream_is_cut,
        is_stream=True,
        slack_s=None,
        slack_bytes=1024,
        is_broken=truncation.transport_stream_is_broken,
    ),
    "mpeg": ContainerFormat(
        truncation.program_stream_is_cut, is_stream=True, slack_s=None, slack_bytes=4096
    ),
    "h264": _BARE,
    "hevc": _BARE,
    "mpegvideo": _BARE,
    "mjpeg": ContainerFormat(
        truncation.motion_jpeg_is_cut, has_times=False, may_state_rate=False, slack_s=None
    ),
    "mpjpeg": ContainerFormat(has_times=False, may_state_rate=False, slack_s=None),
}
"""The keys are FFmpeg's names for the demuxers."""

_WHITELISTS = {
    "format_whitelist": ",".join(FORMATS),
    # The file is handed over already open, so FFmpeg needs no way to open anything.
    "protocol_whitelist": "none",
    # Probing would otherwise decode frames before any cap on their size can be set.
    "codec_whitelist": "none",
}

_PLAYLIST = re.compile(rb"ffconcat|#EXTM3U|\[playlist\]|<MPD|<asx|^v=0\s", re.IGNORECASE)
_ARCHIVE = (b"PK\x03\x04", b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!")


def open_container(file: BinaryIO, hwaccel: HWAccel | None = None) -> InputContainer:
    # FFmpeg's probe would choose jpeg_pipe, which is its demuxer for single pictures.
    demuxer = "mjpeg" if read_at(file, 0, 3) == jpeg.START_OF_IMAGE else None
    file.seek(0)
    try:
        return av.open(
            file,
            "r",
            demuxer,
            container_options=_WHITELISTS,
            metadata_errors="ignore",
            hwaccel=hwaccel,
        )
    except av.FFmpegError as error:
        rule_out_shortage(error)
        raise InputError(why_unreadable(file)) from None


def format_of(container: Container) -> ContainerFormat:
    return FORMATS[demuxer_of(container)]


def demuxer_of(container: Container) -> str:
    return container.format.name.partition(",")[0]


def stated_end_s(
    container: InputContainer, stream: av.VideoStream, start: int, is_fragmented: bool
) -> float | None:
    """Return where the header, or else an estimate, puts the end, on the container's clock."""
    tick = stream.time_base or 0
    match demuxer_of(container):
        case "avi":
            # FFmpeg shortens the duration of a cut file, and counts 2^30 frames in a piped one.
            return float(stream.frames * tick) if 0 < stream.frames < 2**30 else None
        case "matroska" | "flv":
            # If the header has no duration, FFmpeg may guess the stream's from its bit rate.
            is_guess = stream.duration and stream.bit_rate
            return (
                container.duration / av.time_base if container.duration and not is_guess else None
            )
        case "asf":
            return float(stream.duration * tick) if stream.duration else None
        case "mov" if is_fragmented and stream.duration and stream.index_entries:
            # FFmpeg gives the last fragment's end as the duration, wherever the first begins.
            return float((start + stream.duration - stream.index_entries[0].timestamp) * tick)
        case _:
            return float((start + stream.duration) * tick) if stream.duration else None


def why_unreadable(file: BinaryIO) -> str:
    """Return the message that tells the user why FFmpeg can't read this file."""
    head = read_at(file, 0, 1024)
    if head[4:8] in (b"ftyp", b"mdat", b"wide"):
        size = file.seek(0, io.SEEK_END)
        if not any(
            kind == b"moov" and end <= size for kind, end in truncation.mp4_boxes(file, size)
        ):
            return (
                "The recording was not closed properly, or its copy was cut short: its index "
                "(moov) is missing. Copy or export it again, or repair it with untrunc."
            )
        return f"The recording's header is damaged. {EXPORT_AGAIN}"
    if _PLAYLIST.search(head):
        return "The file is a playlist that names other files, not a video. Send the video itself."
    if head.startswith(b"GIF8"):
        return "GIF is not read. Export the file as JPEG, PNG or MP4."
    if head.startswith(_ARCHIVE):
        return "The file is an archive, not a video or a picture. Unpack it and send what it holds."
    return (
        "The file is not a video or a picture in a supported format, or its header is damaged. "
        "Send MP4, MOV, MKV, WebM, AVI, WMV, MPEG, DICOM, JPEG, PNG, WebP, HEIC, TIFF or BMP."
    )
