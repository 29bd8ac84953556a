"""What an analysis returns. Times are seconds from the start of the recording."""

from typing import Annotated, Literal

from pydantic import Field

from scopewise_schemas.base import Hour, Schema, Seconds, Share, Side, Stage, Task
from scopewise_schemas.tasks import require_every_task

ImageKind = Literal["observed", "benign_counterfactual", "difference", "clock", "timeline"]


class Model(Schema):
    name: str
    task: Task
    version: str
    sha256: str
    """The hash of the bundle's manifest, which holds the hash of every graph."""
    provider: str
    precision: str
    trained_on: str
    intended_use: str
    threshold: Share | None = None
    """A probability or score from this up counts as a finding. Surgery has none."""


class Input(Schema):
    duration_s: Seconds
    frames_read: int
    """The frames that were sampled, assessed or not."""
    partial: bool


class Notice(Schema):
    """A warning that goes with a result."""

    code: str
    message: str


class Image(Schema):
    kind: ImageKind
    url: str
    time_s: Seconds | None = None
    """The frame that the picture was made from."""
    side: Side | None = None
    """Mammography: the breast that it shows."""


class Stretch(Schema):
    """A part of the recording that was not assessed."""

    start_s: Seconds
    end_s: Seconds
    reason: str


class BaseResult(Schema):
    task: Task
    assessed: bool
    reason: str | None = None
    """Why there are no findings, when `assessed` is false."""
    warnings: list[Notice] = []
    model: Model
    input: Input
    seed: int
    images: list[Image] = []
    not_assessed: list[Stretch] = []


class HourScore(Schema):
    hour: Hour
    probability: Share


class Keyframe(Schema):
    stage: Stage
    time_s: Seconds
    """For stills, the file's position, counted from 0."""
    source: Literal["given", "found"]
    used: bool
    """False if the model was not trained on this stage."""


class ColposcopyResult(BaseResult):
    task: Literal[Task.COLPOSCOPY] = Task.COLPOSCOPY
    hours: list[HourScore] = []
    biopsy_hours: list[Hour] = []
    """The peaks of at most four separate suspicious areas, the most suspicious first."""
    keyframes: list[Keyframe] = []
    centre: tuple[Share, Share] | None = None
    """The dial's centre as x and y, from the top left corner of the `observed` picture."""
    centre_source: Literal["given", "found", "picture"] | None = None
    rotation_deg: float = 0
    mirrored: bool = False


class FrameScore(Schema):
    time_s: Seconds
    score: Share


class Episode(Schema):
    start_s: Seconds
    end_s: Seconds
    peak_score: Share


class ColonoscopyResult(BaseResult):
    task: Literal[Task.COLONOSCOPY] = Task.COLONOSCOPY
    frames: list[FrameScore] = []
    episodes: list[Episode] = []


class Phase(Schema):
    time_s: Seconds
    phase: str
    """The majority vote of the trajectories."""
    probabilities: dict[str, Share]
    intervals: dict[str, tuple[Share, Share]]
    """The 2.5th and 97.5th percentiles over the trajectories."""
    piw: dict[str, Share]
    p_value: Share
    """The paired t-test between the two likeliest phases."""
    confident: bool
    prediction_set: list[str]
    warnings: list[Notice] = []
    """About this frame alone."""


class Segment(Schema):
    phase: str
    start_s: Seconds
    end_s: Seconds


class SurgeryResult(BaseResult):
    task: Literal[Task.SURGERY] = Task.SURGERY
    steps: list[Phase] = []
    segments: list[Segment] = []


class SideScore(Schema):
    side: Side
    probability: Share


class MammographyResult(BaseResult):
    task: Literal[Task.MAMMOGRAPHY] = Task.MAMMOGRAPHY
    sides: list[SideScore] = []
    """The sides that could be assessed, the left one first."""


Result = Annotated[
    ColposcopyResult | ColonoscopyResult | SurgeryResult | MammographyResult,
    Field(discriminator="task"),
]
require_every_task(Result, "Result")
