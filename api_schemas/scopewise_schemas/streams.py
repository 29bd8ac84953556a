"""Defines the query and the text messages of a live stream."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from scopewise_schemas.base import Schema, Seconds, Task
from scopewise_schemas.patients import TypedPatient
from scopewise_schemas.results import Episode, FrameScore, Model, Notice, Phase, Segment, Stretch


class StreamQuery(Schema):
    model_config = ConfigDict(extra="forbid")

    task: Task
    model: str | None = None
    fps: Annotated[float, Field(gt=0)] | None = None
    stream_id: str | None = None
    seed: int | None = None
    steps: int | None = None
    samples: int | None = None
    threshold: float | None = None
    from_seq: Annotated[int, Field(ge=0)] | None = None
    """A resuming client names its first frame without a reply. `next_seq` won't be past it."""
    report_saved: bool = False
    """Ask for `saved` messages."""
    report_gaps: bool = False
    """Ask for `gap` messages."""


class FrameTime(Schema):
    """States the time of the frame that follows."""

    type: Literal["frame"] = "frame"
    time_s: Seconds


class StreamPatient(TypedPatient):
    """Names the stream's patient and order. A later one corrects the fields that it holds."""

    type: Literal["patient"] = "patient"


class End(Schema):
    type: Literal["end"] = "end"
    time_s: Seconds | None = None
    """The stream ends at this time. By default, its clock runs on while the client is silent."""


class Ready(Schema):
    type: Literal["ready"] = "ready"
    stream_id: str
    next_seq: int
    model: Model
    warnings: list[Notice] = []
    """These go with every answer of this model."""
    sampling_fps: float = 1
    """The stream's exam keeps this many answers a second, as an upload's does."""


class _PhaseHeading(Schema):
    type: Literal["phase"] = "phase"
    seq: int
    latency_ms: float
    """This runs from the frame's arrival at the server to its answer."""


class PhaseReply(Phase, _PhaseHeading):
    """With the bases in this order, `type` and `seq` lead the message."""


class LiveScore(FrameScore):
    warnings: list[Notice] = []
    """These are about this frame alone."""


class _PolypHeading(Schema):
    type: Literal["polyp"] = "polyp"
    seq: int
    latency_ms: float


class PolypReply(LiveScore, _PolypHeading):
    """Answers a colonoscopy's frame. A score from `Model.threshold` up counts as a finding."""


class NotAssessed(Schema):
    type: Literal["not_assessed"] = "not_assessed"
    seq: int
    time_s: Seconds
    reason: str


class Skipped(Schema):
    type: Literal["skipped"] = "skipped"
    seq: int


class StreamError(Schema):
    type: Literal["error"] = "error"
    seq: int | None = None
    """This is the frame at fault, or null if the fault is not a frame's."""
    detail: str
    code: str = "invalid_input"
    message: str | None = None
    """This gives the cause in plain words, if `detail` is written for programmers."""


class Saved(Schema):
    """The frames before `next_seq` will never be asked for again."""

    type: Literal["saved"] = "saved"
    next_seq: int


class Gap(Stretch):
    """Marks time in which no frame came. It follows the reply to the frame that ended it."""

    type: Literal["gap"] = "gap"


class Summary(Schema):
    type: Literal["summary"] = "summary"
    frames: int
    """The stream had this many frames, over all its connections."""
    segments: list[Segment] = []
    """Only a surgery has segments."""
    episodes: list[Episode] = []
    """Only a colonoscopy has episodes."""
    not_assessed: list[Stretch]


FrameReply = PhaseReply | PolypReply | NotAssessed | Skipped | StreamError
ClientMessage = Annotated[FrameTime | StreamPatient | End, Field(discriminator="type")]
ServerMessage = Annotated[Ready | FrameReply | Saved | Gap | Summary, Field(discriminator="type")]
