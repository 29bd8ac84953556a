"""Opens a camera or a network stream with FFmpeg. Only a client ever opens one.

An address may hold a password, and FFmpeg's errors quote it, so no message repeats either.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import av
import certifi
from av.container import InputContainer

from scopewise.client.hls import CHECK_PASSWORD, NAME_AUTHORITY, HlsFetcher
from scopewise_schemas.errors import InputError

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_RTSP = {
    "protocol_whitelist": "rtsp,rtsps,rtp,srtp,tcp,udp,tls",
    "rtsp_flags": "prefer_tcp",  # A lost datagram smears the picture until the next keyframe.
    "allowed_media_types": "video",
}
# Without `file`, so that a playlist can't have a local file sent to the server.
_HLS = {"protocol_whitelist": "http,https,tcp,tls,crypto", "live_start_index": "-1"}
_FETCHED = {"http_persistent": "0", "http_multiple": "0"}
"""With these on, FFmpeg would take what `HlsFetcher` opens for its own connections."""
_NETWORK = {"rtsp": _RTSP, "rtsps": _RTSP, "http": _HLS, "https": _HLS}
_PROBE = {"analyzeduration": "500000"}
"""Probing takes this many microseconds. FFmpeg's five seconds would make frames late."""
_SILENCE_S, _SEGMENTED_SILENCE_S = 10, 20
_ADVICE = {
    av.error.HTTPUnauthorizedError: CHECK_PASSWORD,
    av.error.HTTPForbiddenError: CHECK_PASSWORD,
    av.error.FileNotFoundError: "Is the camera plugged in?",
    av.error.InvalidDataError: "Check that the address is that of a video feed.",
    av.error.OSError: NAME_AUTHORITY,
    av.error.PermissionError: "On Linux, a camera's user must be in the group `video`.",
}


class Source:
    def __init__(
        self, address: str, device_format: str | None = None, options: Mapping[str, str] = {}
    ) -> None:
        """Describe a source. `device_format` and `options` go to FFmpeg as they are."""
        self._address, self._format, self._options = address, device_format, dict(options)
        self.is_segmented = False
        """Its frames come seconds' worth at a time."""
        self._fetcher: HlsFetcher | None = None
        if device_format:
            if device_format not in av.formats_available and device_format != "v4l2":
                raise InputError(f"This FFmpeg has no input format {device_format[:40]!r}.")
        elif match := _SCHEME.match(address):
            if (scheme := match[1].lower()) not in _NETWORK:
                raise InputError(f"A source's URL must start with one of {', '.join(_NETWORK)}.")
            self._address = scheme + address[len(scheme) :]
            self.is_segmented = _NETWORK[scheme] is _HLS
            self._options = _NETWORK[scheme] | _PROBE | _tls(scheme) | self._options
            if self.is_segmented:
                self._fetcher = HlsFetcher(self._options, _SEGMENTED_SILENCE_S)
        elif sys.platform == "linux":
            self._format = "v4l2"
            self._address = f"/dev/video{address}" if address.isdecimal() else address
        elif sys.platform == "darwin":
            self._format = "avfoundation"
        else:
            raise InputError('Name the camera, as in: "video=NAME" --format dshow.')

    @staticmethod
    def recognises(address: str) -> bool:
        """Tell whether this is a URL, a device's path, or a camera's number that names no file."""
        if _SCHEME.match(address):
            return True
        return Path(address).is_char_device() or (
            address.isdecimal() and not Path(address).exists()
        )

    def open(self) -> InputContainer:
        with explaining("opened"):
            container = self._open_playlist() or self._open(self._address, self._format)
        if not container.streams.video:
            container.close()
            raise InputError("The source has no video.")
        return container

    def close(self) -> None:
        if self._fetcher:
            self._fetcher.close()

    def _open_playlist(self) -> InputContainer | None:
        if not (self._fetcher and (playlist := self._fetcher.playlist(self._address))):
            return None
        try:
            with closing(playlist):
                return self._open(playlist, "hls", self._fetcher.open)
        except av.FFmpegError as error:
            raise self._fetcher.failure or error from None

    def _open(self, file: Any, kind: str | None, io_open: Any = None) -> InputContainer:
        container: InputContainer = av.open(
            file,
            "r",
            format=kind,
            container_options=self._options | (_FETCHED if io_open else {}),
            metadata_errors="ignore",
            timeout=_SEGMENTED_SILENCE_S if self.is_segmented else _SILENCE_S,
            io_open=io_open,
        )
        return container


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except av.ExitError:
        raise InputError(f"The source can't be {what}: it is silent.") from None
    except av.FFmpegError as error:
        advice = _ADVICE.get(type(error), "")
        raise InputError(
            f"The source can't be {what}: {error.strerror}. {advice}".strip()
        ) from None


def _tls(scheme: str) -> dict[str, str]:
    """Return the options for TLS, since FFmpeg checks no certificate unless it is told to."""
    authorities = os.environ.get("SSL_CERT_FILE") or certifi.where()
    # A plain HTTP address may lead on to one with TLS.
    return {} if scheme == "rtsp" else {"tls_verify": "1", "ca_file": authorities}
