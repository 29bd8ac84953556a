"""Holds one live stream's clock, numbering and model memory. It knows no socket."""

import logging
import time
from dataclasses import dataclass

from scopewise_inference.analyser import Analyser
from scopewise_inference.runtime.profiling import step
from scopewise_inference.tasks import live_task
from scopewise_inference.tasks.base import LiveFinding, check_frame_time
from scopewise_media.limits import MAX_DURATION_S, MAX_LIVE_FRAME_BYTES
from scopewise_media.stills import decode_picture
from scopewise_schemas.errors import InputError, LimitError
from scopewise_schemas.streams import (
    FrameReply,
    Gap,
    NotAssessed,
    Ready,
    Skipped,
    StreamError,
)
from scopewise_service.live.recovery import Journal, StreamCheckpoint, StreamHeader
from scopewise_service.live.scheduling import FairShare, FrameCancelledError
from scopewise_service.priority import LivePriority

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveFrame:
    file: bytes
    stated_time_s: float | None
    arrived_at: float
    """It is measured by `time.monotonic`."""


class Stream:
    def __init__(
        self, analyser: Analyser, header: StreamHeader, journal: Journal, priority: LivePriority
    ) -> None:
        self.header, self.journal = header, journal
        self.model = analyser.model_for(header.options)
        self.next_seq = 0
        self._least_side = analyser.least_side
        self._task = live_task(header.model.task)
        self._tracker = self._task.tracker(analyser, header.options)
        self.share = FairShare(analyser, header.options, priority)
        self._kept_step = -1
        self._time_s = 0.0
        self._arrived_at: float | None = None
        self._kept_s: float | None = None
        self._silent_since = time.monotonic()
        self.gap: Gap | None = None
        """The latest frame ended this gap."""

    def ready_message(self) -> Ready:
        return Ready(
            stream_id=self.journal.ref.id,
            next_seq=self.next_seq,
            model=self.model,
            warnings=self.header.caveats,
            sampling_fps=self.header.kept_fps,
        )

    def restore(self, checkpoint: StreamCheckpoint) -> None:
        self.next_seq, self._time_s = checkpoint.next_seq, checkpoint.time_s
        self._arrived_at = time.monotonic() - max(0, time.time() - checkpoint.arrived_at)
        self._kept_step = self.header.step_of(checkpoint.time_s)
        self._kept_s = checkpoint.time_s
        if checkpoint.timed_by_arrival:
            self._silent_since = self._arrived_at
        self._tracker.restore(checkpoint.tracker)

    def end_s(self, stated_s: float | None) -> float:
        """Return when a stream ends that is told to end now.

        Silence counts from the last reply, since a client may wait for a slow server's.
        """
        silent_s = time.monotonic() - self._silent_since
        end_s = round(self._time_s + silent_s, 3) if stated_s is None else stated_s
        return min(end_s, MAX_DURATION_S)

    def answer(self, frame: LiveFrame, *, behind: bool) -> FrameReply:
        """Return the next frame's one reply. State is saved before a reply that depends on it."""
        reply = self._answer(frame, behind=behind)
        # A frame that can't be read leaves the stream's time where it was.
        if not isinstance(reply, StreamError):
            self._silent_since = time.monotonic()
        return reply

    def _answer(self, frame: LiveFrame, *, behind: bool) -> FrameReply:
        seq, self.gap = self.next_seq, None
        self.next_seq += 1
        try:
            time_s = self._time_of(frame, seq)
            advances = self._tracker.advances(time_s)
            found = self._assess(frame, seq, time_s) if advances or not behind else None
        except InputError as error:
            return StreamError(seq=seq, detail=str(error), code=error.code)
        except FrameCancelledError:
            raise
        except Exception:
            logger.exception("A live frame failed")
            return StreamError(
                seq=seq, detail="The server failed on this frame. See its log.", code="server_error"
            )
        self._time_s, self._arrived_at = time_s, frame.arrived_at
        if found and (advances or self.header.step_of(time_s) > self._kept_step):
            self.journal.append(found, self._checkpoint(frame))
            gap = self._task.gap(self.model, self.header.kept_fps, self._kept_s, time_s)
            self.gap = Gap(**dict(gap)) if gap else None
            self._kept_step, self._kept_s = self.header.step_of(time_s), time_s
        if isinstance(found, LiveFinding):
            latency_ms = round(1000 * (time.monotonic() - frame.arrived_at), 1)
            return self._task.reply(seq=seq, latency_ms=latency_ms, **dict(found))
        return found or Skipped(seq=seq)

    def _checkpoint(self, frame: LiveFrame) -> StreamCheckpoint:
        return StreamCheckpoint(
            next_seq=self.next_seq,
            time_s=self._time_s,
            arrived_at=time.time() - (time.monotonic() - frame.arrived_at),
            tracker=self._tracker.state(),
            timed_by_arrival=frame.stated_time_s is None and not self.header.fps,
        )

    def _time_of(self, frame: LiveFrame, seq: int) -> float:
        if frame.stated_time_s is not None:
            time_s = frame.stated_time_s
        elif self.header.fps:
            time_s = seq / self.header.fps
        elif self._arrived_at is not None:
            # It counts from the last frame, to stay on the clock of any stated times.
            time_s = self._time_s + (frame.arrived_at - self._arrived_at)
        else:
            time_s = 0.0
        check_frame_time(time_s, self._time_s)
        return time_s

    def _assess(self, frame: LiveFrame, seq: int, time_s: float) -> LiveFinding | NotAssessed:
        if len(frame.file) > MAX_LIVE_FRAME_BYTES:
            raise LimitError(f"The frame is past the limit of {MAX_LIVE_FRAME_BYTES:,} bytes.")
        with self.share.frame():
            with step("decode"):
                picture = decode_picture(frame.file, self._least_side)
            found = self._tracker.feed(picture, time_s)
        return (
            NotAssessed(seq=seq, time_s=time_s, reason=found) if isinstance(found, str) else found
        )
