"""A bundle's manifest: all that serving needs besides the graphs."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from scopewise_schemas.base import Schema, Seconds, Share, Stage, Task
from scopewise_schemas.tasks import require_every_task

MANIFEST_FILE = "manifest.json"
BUNDLE_FORMAT = 1
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

Shape = list[PositiveInt]


class ShapeRange(Schema):
    """The shapes that one input takes in service, for TensorRT's optimisation profile."""

    smallest: Shape
    usual: Shape
    largest: Shape


class Graph(Schema):
    file: Annotated[str, Field(pattern=NAME_PATTERN)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    inputs: dict[str, ShapeRange]
    weights: Literal["fp32", "int8"] = "fp32"


class Preprocessing(Schema):
    """The cropped frame is squeezed to a square, and given as RGB in 0…1."""

    size: PositiveInt
    grid: PositiveInt
    """The side of the trunk's feature map."""
    clip: PositiveInt = 1
    """How many consecutive frames the trunk reads together."""


class Schedule(Schema):
    """A linear β schedule, sampled by DDIM at evenly spaced steps."""

    train_steps: PositiveInt
    beta_start: Share
    beta_end: Share
    steps: PositiveInt
    samples: PositiveInt


class Provenance(Schema):
    trained_on: str
    intended_use: str
    licence: str
    credit: str
    limits: str = ""
    """What the model card says about where the model fails."""
    caveats: dict[str, str] = {}
    """Warnings, by code, that go with every result."""
    seen: list[str] = []
    """A content hash of each recording used in training, so that evaluation can leave it out."""
    class_counts: dict[str, int] = {}
    """Of the training data: labelled segments for each phase, or pictures for each hour."""
    calibrated_on: str = ""
    """The cases of `scopewise calibrate`, if it was run."""


class Familiarity(Schema):
    """A summary of the training pictures' features. No single picture is in it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    channels: PositiveInt
    limit: float
    """The distance beyond which a picture is unfamiliar."""
    table: bytes
    """Rows of little-endian float16: the mean, the spread, and then the main directions."""

    @model_validator(mode="after")
    def _has_whole_rows(self) -> Self:
        rows, rest = divmod(len(self.table), 2 * self.channels)
        if rest or rows < 2:
            raise ValueError("its table does not fit its channels")
        return self


class SurgeryConfig(Schema):
    task: Literal[Task.SURGERY] = Task.SURGERY
    phases: list[str]
    diffusion: bool = True
    """Without it, as in an ablation, the classifier answers alone and intervals have no width."""
    guide_noise: float
    readout: Literal["path", "end"]
    """Whether a trajectory's probabilities are the mean along it, or come from where it ends."""
    temperature: PositiveFloat
    """The τ of the `end` read-out."""
    sharpness: PositiveFloat = 1
    """The calibration: probabilities are raised to this power, and made to sum to 1 again."""
    confident_from: float
    """The least probability at which an answer counts as confident."""
    plausible_from: float
    """The least probability at which a phase enters the prediction set."""
    confident_accuracy: Share = 0.9
    coverage: Share = 0.9
    """What those two thresholds were calibrated for."""


class MedVCRConfig(Schema):
    generator_size: PositiveInt
    threshold: Share
    """The least probability that counts as a finding."""
    scale: PositiveFloat = 1
    shift: float = 0
    """The calibration: a probability is the sigmoid of `scale` times the logit, plus `shift`."""
    dual: bool = True
    """Without Eq. 12's contrast, as in an ablation, the video head answers alone."""


class ColposcopyConfig(MedVCRConfig):
    task: Literal[Task.COLPOSCOPY] = Task.COLPOSCOPY
    stages: list[Stage]
    """The stages that the model has learned from."""
    head: Literal["sectors", "pooled"]
    context: PositiveInt
    """The most frames or clips that the temporal Transformer sees."""


class ColonoscopyConfig(MedVCRConfig):
    task: Literal[Task.COLONOSCOPY] = Task.COLONOSCOPY
    window: PositiveInt
    smoothing_s: Seconds = 0
    """The standard deviation of the Gaussian by which logits are averaged over time."""


class MammographyConfig(MedVCRConfig):
    task: Literal[Task.MAMMOGRAPHY] = Task.MAMMOGRAPHY


TaskConfig = Annotated[
    SurgeryConfig | ColposcopyConfig | ColonoscopyConfig | MammographyConfig,
    Field(discriminator="task"),
]
require_every_task(TaskConfig, "TaskConfig")


class Manifest(Schema):
    format: int = BUNDLE_FORMAT
    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    version: str
    config: TaskConfig
    fps: PositiveFloat
    preprocessing: Preprocessing
    schedule: Schedule
    graphs: dict[str, Graph]
    provenance: Provenance
    scores: dict[str, float] = {}
    """Measured on patients that the model has not seen."""
    score_intervals: dict[str, tuple[float, float]] = {}
    score_method: str = ""
    shortfall: str = ""
    """Where the scores don't beat the commonest answer. Every `intended_use` ends with it."""
    familiarity: Familiarity | None = None

    @property
    def task(self) -> Task:
        return self.config.task
