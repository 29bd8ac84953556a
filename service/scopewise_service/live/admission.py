"""Decides whether a server can take one more stream: by a set count, or else by measured load.

A stream's load is the CPU time of one frame a second. Only those frames can't be skipped, so a
faster camera, or a file that is sent at the server's pace, merely uses what is left over.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median_low

from scopewise_service.errors import BusyError
from scopewise_service.ids import Ref
from scopewise_service.live.scheduling import FairShare

_FOR_NEW_STREAMS = 0.75
"""New streams may fill this share of the cores. The rest is kept for those that resume."""
_FOR_COSTLY_STREAMS = 0.1
"""Together they count as no more than this share, which is all that they take from the others."""
_OVERHEAD_S = 0.01
"""A frame takes about this long to be received, saved and answered."""
_LEAST_FRAMES, _RECENT_S = 3, 5
"""A stream is measured once it has sent this many frames, and until it is silent this long."""
_UNMEASURED_STREAMS = 16
"""A server takes at least this many streams that are not measured."""
_LONGEST_WAIT_S = 0.5
"""A server is also full while most streams' frames wait this long for a core."""


class Admission:
    """Keeps count of the connected streams. It belongs to the event loop."""

    def __init__(self, max_streams: int | None) -> None:
        self._max_streams = max_streams
        self._connections: dict[Ref, list[FairShare]] = {}

    def __len__(self) -> int:
        return len(self._connections)

    @contextmanager
    def slot(self, ref: Ref, share: FairShare, *, resumes: bool) -> Iterator[None]:
        """Hold one of the server's slots. A connection shares that of the one that it displaces."""
        if ref not in self._connections:
            self._check_room(share, resumes=resumes)
        self._connections.setdefault(ref, []).append(share)
        try:
            yield
        finally:
            self._connections[ref].remove(share)
            if not self._connections[ref]:
                del self._connections[ref]

    def _check_room(self, new: FairShare, *, resumes: bool) -> None:
        if self._max_streams is not None:
            if len(self) >= self._max_streams:
                raise BusyError(
                    f"The server has its limit of {len(self)} streams. Try again later."
                )
        elif not self._has_room(new, resumes=resumes):
            raise BusyError(
                f"The server is at its limit: its cores are fully loaded with {len(self)} streams. "
                "Try again later."
            )

    def _has_room(self, new: FairShare, *, resumes: bool) -> bool:
        shares, cores = [latest for *_, latest in self._connections.values()], new.threads.count
        ordinary = [share for share in shares if not share.is_costly]
        costly_load = sum(_load(share) for share in shares if share.is_costly)
        if not new.is_costly:
            costly_load = min(costly_load, _FOR_COSTLY_STREAMS * cores)
        load = round(sum(map(_load, [*ordinary, new])) + costly_load, 9)
        if resumes:
            return load <= cores
        waits_s = [share.waited_s for share in ordinary if _is_measured(share)]
        return load <= _FOR_NEW_STREAMS * cores and median_low(waits_s or [0]) < _LONGEST_WAIT_S


def _is_measured(share: FairShare) -> bool:
    return share.frames >= _LEAST_FRAMES and time.monotonic() - share.served_at < _RECENT_S


def _load(share: FairShare) -> float:
    """Return the cores that a stream counts as. A costly one counts as a new ordinary one."""
    if share.is_costly or not _is_measured(share):
        most = _FOR_NEW_STREAMS * share.threads.count / _UNMEASURED_STREAMS
        return min(share.usual_s + _OVERHEAD_S, most)
    # A lone frame is spread over the cores, and its own thread then does only a part of the work.
    return max(share.cost_s, share.usual_s) + _OVERHEAD_S
