"""Defines what an analysis returns. Times are seconds from the start of the recording."""

from io import BytesIO
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from scopewise_schemas.base import Hour, Schema, Seconds, Share, Side, Stage, Task
from scopewise_schemas.errors import InputError
from scopewise_schemas.tasks import require_every_task

if TYPE_CHECKING:
    import PIL.Image

ImageKind = Literal[
    "observed", "benign_counterfactual", "difference", "clock", "timeline", "outlined"
]
Quadrant = Literal["12-3", "3-6", "6-9", "9-12"]
COUNTERFACTUAL_WITHHELD = "counterfactual_withheld"
"""This warning says why a result with findings has no benign picture."""
NO_FRAMES, CUT_SHORT = "no_frames", "cut_short"
"""These are a stretch's reasons for a gap, and for the missing end of a file."""


class Model(Schema):
    name: str
    task: Task
    version: str
    sha256: str
    """This is the hash of the bundle's manifest, which holds the hash of every graph."""
    provider: str
    precision: str
    trained_on: str
    intended_use: str
    threshold: Share | None = None
    """A probability or score from this up counts as a finding. Surgery has none."""
    outlines: bool = False
    """It says whether the model outlines its findings, as `lesions`."""


DecoderName = Literal["software", "nvdec", "nvdec+software"]


class Input(Schema):
    duration_s: Seconds
    frames_read: int
    """This counts the frames that were sampled, assessed or not."""
    partial: bool
    decoder: DecoderName | None = None
    """This decoded the files. It is None for a live stream, and in results of earlier releases."""

    @property
    def is_stills(self) -> bool:
        """Tell stills, which have no duration. They are timed by position, a second each."""
        return not self.duration_s


class Notice(Schema):
    """Holds a warning that goes with a result."""

    code: str
    message: str


class Image(Schema):
    kind: ImageKind
    url: str
    time_s: Seconds | None = None
    """The picture was made from the frame at this time."""
    side: Side | None = None
    """In mammography, this is the breast that it shows."""
    _png: bytes | None = None

    def with_png(self, png: bytes) -> Self:
        """Return a copy that holds its PNG file. That is never part of its JSON."""
        image = self.model_copy()
        image._png = png
        return image

    @property
    def png(self) -> bytes:
        """Return the PNG file of a picture that was made in this process."""
        if self._png is None:
            raise InputError("This result only links to its pictures. Use `Client.picture(url)`.")
        return self._png

    def open(self) -> "PIL.Image.Image":
        """Return a picture that was made in this process as a PIL image."""
        import PIL.Image

        return PIL.Image.open(BytesIO(self.png))


class Stretch(Schema):
    """Marks a part of the recording that was not assessed."""

    start_s: Seconds
    end_s: Seconds
    reason: str


class BaseResult(Schema):
    task: Task
    assessed: bool
    reason: str | None = None
    """This says why there are no findings, when `assessed` is false."""
    warnings: list[Notice] = []
    model: Model
    input: Input
    seed: int
    images: list[Image] = []
    not_assessed: list[Stretch] = []
    """These are in order: unusable pictures, gaps, and the missing end of a file that was cut."""
    length_s: Seconds | None = None
    """Assessed and unassessed time add up to this, which includes a file's missing end. Results of
    early releases lack it, and list no gaps."""
    withheld: list[Stretch] | None = None
    """No picture of these times is kept or shown, as they may be outside the body and show faces.
    Results of early releases lack it."""


class Lesion(Schema):
    """Outlines a finding. Places run from 0 to 1 over the whole upright picture, uncropped."""

    score: Share
    box: tuple[Share, Share, Share, Share]
    """These are its left, top, right and bottom."""
    outline: list[tuple[Share, Share]]
    """These points, as x and y, form a polygon. The last one joins the first."""
    track: int
    """A lesion keeps this number for as long as it is followed from frame to frame."""


class HourScore(Schema):
    hour: Hour
    probability: Share


class Keyframe(Schema):
    stage: Stage
    time_s: Seconds
    """For stills, this is the file's position, counted from 0."""
    source: Literal["given", "found"]
    used: bool
    """It is false if the model was not trained on this stage."""


class Extent(Schema):
    """Says how much of the cervix the lesions take up."""

    quadrants: list[Quadrant]
    """These hold a lesion. Each is named by the hours between which it lies."""
    share: Share
    """The lesions cover this share of the cervix that is in view."""
    circles_os: bool
    """It is true if all twelve hours reach the threshold."""


class StillScore(Schema):
    """Holds the answer for one picture of the cervix, judged alone."""

    time_s: Seconds
    """For stills, this is the file's position, counted from 0."""
    stage: Stage
    hours: list[HourScore]
    lesions: list[Lesion]
    agrees: bool
    """It is false if its hours clearly differ from those of the other pictures together."""


class ColposcopyResult(BaseResult):
    task: Literal[Task.COLPOSCOPY] = Task.COLPOSCOPY
    hours: list[HourScore] = []
    biopsy_hours: list[Hour] = []
    """These are the peaks of at most four suspicious areas, the most suspicious first."""
    keyframes: list[Keyframe] = []
    centre: tuple[Share, Share] | None = None
    """The dial's centre lies at this x and y, from the `observed` picture's top left corner."""
    centre_source: Literal["given", "found", "picture"] | None = None
    rotation_deg: float = 0
    mirrored: bool = False
    lesions: list[Lesion] = []
    """These lie in the still under the dial, the highest first. They rest on all of `stills`."""
    extent: Extent | None = None
    """A model without `outlines` gives no lesions, no extent and no stills."""
    stills: list[StillScore] = []
    """Each judged picture has its own answer here. The one under the dial comes first."""


class FrameScore(Schema):
    time_s: Seconds
    score: Share
    lesions: list[Lesion] = []
    """These reach the threshold, the highest first. A model without `outlines` lists none."""


class Episode(Schema):
    start_s: Seconds
    end_s: Seconds
    peak_score: Share
    peak_s: Seconds | None = None
    """This is the time of the frame with that score. Results of early releases lack it."""


class Withdrawal(Schema):
    """Measures the time from the caecum to the end of the last frame that was assessed."""

    start_s: Seconds
    end_s: Seconds
    duration_s: Seconds
    assessed_share: Share


class ColonoscopyResult(BaseResult):
    task: Literal[Task.COLONOSCOPY] = Task.COLONOSCOPY
    frames: list[FrameScore] = []
    episodes: list[Episode] = []
    withdrawal: Withdrawal | None = None
    """It is given if the option `caecum_s` was."""


class Phase(Schema):
    time_s: Seconds
    phase: str
    """This is the majority vote of the trajectories."""
    probabilities: dict[str, Share]
    intervals: dict[str, tuple[Share, Share]]
    """These are the 2.5th and 97.5th percentiles over the trajectories."""
    piw: dict[str, Share]
    p_value: Share
    """This comes from the paired t-test between the two likeliest phases."""
    confident: bool
    prediction_set: list[str]
    warnings: list[Notice] = []
    """These are about this frame alone."""


class Segment(Schema):
    phase: str
    start_s: Seconds
    end_s: Seconds


class SurgeryResult(BaseResult):
    task: Literal[Task.SURGERY] = Task.SURGERY
    steps: list[Phase] = []
    segments: list[Segment] = []
    hindsight: bool = False
    """With it, `segments` used the whole recording, and may differ from the causal `steps`."""

    @property
    def phase_numbers(self) -> dict[str, int]:
        """Number the model's phases in its own order, so that every exam has the same numbers."""
        phases = self.steps[0].probabilities if self.steps else {}
        return {phase: number for number, phase in enumerate(phases, 1)}


class Mass(Lesion):
    """Outlines a mass. Its `score` is the probability that it is one, benign or malignant."""

    peak: tuple[Share, Share]
    """The score is highest at this x and y."""
    malignancy: Share
    """This is the probability that it is malignant, if it is a mass."""


class SideScore(Schema):
    side: Side
    probability: Share
    """This is the probability of malignancy. A benign mass, or none, scores low."""
    lesions: list[Mass] = []
    """The likeliest mass comes first. A model without `outlines` lists none."""


class MammographyResult(BaseResult):
    task: Literal[Task.MAMMOGRAPHY] = Task.MAMMOGRAPHY
    sides: list[SideScore] = []
    """These are the sides that could be assessed, the left one first."""


Result = Annotated[
    ColposcopyResult | ColonoscopyResult | SurgeryResult | MammographyResult,
    Field(discriminator="task"),
]
require_every_task(Result, "Result")
