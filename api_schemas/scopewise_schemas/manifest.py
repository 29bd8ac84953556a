"""Defines a bundle's manifest, which holds all that serving needs besides the graphs."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from scopewise_schemas.base import Schema, Seconds, Share, Stage, Task
from scopewise_schemas.tasks import require_every_task

MANIFEST_FILE = "manifest.json"
BUNDLE_FORMAT = 1
OUTLINES_FORMAT = 2
"""Format 2 adds outlines of polyps, and static int8."""
NEWEST_BUNDLE_FORMAT = 3
"""Format 3 adds outlines in colposcopy and mammography. A bundle is written in the first format
that can hold it."""
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

Shape = list[PositiveInt]


class ShapeRange(Schema):
    """Bounds the shapes that one input takes in service, for TensorRT's optimisation profile."""

    smallest: Shape
    usual: Shape
    largest: Shape


class Graph(Schema):
    file: Annotated[str, Field(pattern=NAME_PATTERN)]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    inputs: dict[str, ShapeRange]
    weights: Literal["fp32", "int8"] = "fp32"
    activations: Literal["fp32", "int8"] = "fp32"
    """With int8, the graph quantises them itself, at ranges that were fixed at export."""


class Preprocessing(Schema):
    """The cropped frame is squeezed to a square, and given as RGB in 0…1."""

    size: PositiveInt
    grid: PositiveInt
    """This is the side of the backbone's feature map."""
    clip: PositiveInt = 1
    """The backbone reads this many consecutive frames together."""
    feature_channels: PositiveInt | None = None
    """If it is set, the bundle has no backbone, and reads precomputed features of this width."""


class Schedule(Schema):
    """Describes a linear β schedule, sampled by DDIM at evenly spaced steps."""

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
    """The model card quotes this, on where the model fails."""
    caveats: dict[str, str] = {}
    """These warnings, by code, go with every result."""
    seen: list[str] = []
    """Each training recording's content hash is listed, so that evaluation can leave it out."""
    class_counts: dict[str, int] = {}
    """This counts the training data's segments for each phase, or pictures for each hour."""
    calibrated_on: str = ""
    """This names the cases of `scopewise calibrate`, if it was run."""


class OrganProbe(Schema):
    """Is a linear classifier whose logit is negative for a picture without the model's organ."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    weights: bytes
    """There is one for each standardised channel, in little-endian float16."""
    bias: float


class Familiarity(Schema):
    """Sums up the training pictures' features. No single picture is in it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    channels: PositiveInt
    limit: float
    """Beyond this distance a picture is unfamiliar."""
    table: bytes
    """Its rows, in little-endian float16, are the mean, the spread and the main directions."""
    organ_probe: OrganProbe | None = None
    """Without it, no picture is refused for showing another organ."""

    @model_validator(mode="after")
    def _has_whole_rows(self) -> Self:
        rows, rest = divmod(len(self.table), 2 * self.channels)
        if rest or rows < 2:
            raise ValueError("its table does not fit its channels")
        if self.organ_probe and len(self.organ_probe.weights) != 2 * self.channels:
            raise ValueError("its organ probe does not fit its channels")
        return self


class OutOfBodyProbe(Schema):
    """Is a linear classifier whose logit is positive for a picture from outside the patient."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    weights: bytes
    """There is one for each channel of the backbone's summary, in little-endian float32."""
    bias: float


class SurgeryConfig(Schema):
    task: Literal[Task.SURGERY] = Task.SURGERY
    phases: list[str]
    diffusion: bool = True
    """Without it, as in an ablation, the classifier answers alone and intervals have no width."""
    guide_noise: float
    readout: Literal["path", "end"]
    """A trajectory's probabilities are the mean along its path, or come from its end."""
    temperature: PositiveFloat
    """This is the τ of the `end` read-out."""
    sharpness: PositiveFloat = 1
    """Calibrated, probabilities are raised to this power, and made to sum to 1 again."""
    confident_from: float
    """An answer counts as confident from this probability up."""
    plausible_from: float
    """A phase enters the prediction set from this probability up."""
    confident_accuracy: Share = 0.9
    coverage: Share = 0.9
    """The two thresholds were calibrated for this accuracy and this coverage."""
    transitions: list[list[Share]] | None = None
    """Each row has the chances of each phase a second after that row's. Hindsight uses them."""
    out_of_body: OutOfBodyProbe | None = None
    """Without it, a rule on the picture's colours and edges says what is outside the patient."""

    @model_validator(mode="after")
    def _transitions_fit(self) -> Self:
        count, rows = len(self.phases), self.transitions
        if (
            rows is not None
            and [len(row) for row in rows if min(row, default=0)] != [count] * count
        ):
            raise ValueError("its transitions do not fit its phases")
        return self


class MedVCRConfig(Schema):
    generator_size: PositiveInt
    threshold: Share
    """A probability from this up counts as a finding."""
    scale: PositiveFloat = 1
    shift: float = 0
    """Calibrated, a probability is the sigmoid of `scale` times the logit, plus `shift`."""
    dual: bool = True
    """Without Eq. 12's contrast, as in an ablation, the video head answers alone."""
    outlines: bool = False
    """A map of lesions answers, with outlines, in place of MedVCR's frame and video heads."""


class ColposcopyConfig(MedVCRConfig):
    task: Literal[Task.COLPOSCOPY] = Task.COLPOSCOPY
    stages: list[Stage]
    """The model has learned from these stages."""
    head: Literal["sectors", "pooled"]
    context: PositiveInt
    """The temporal Transformer sees at most this many frames or clips."""
    redraw_from: Share = 0
    """With `outlines`, the benign picture is withheld unless a lesion's score reaches this."""


class ColonoscopyConfig(MedVCRConfig):
    task: Literal[Task.COLONOSCOPY] = Task.COLONOSCOPY
    window: PositiveInt
    smoothing_s: Seconds = 0
    """Logits are averaged over time by a Gaussian with this standard deviation."""


class MammographyConfig(MedVCRConfig):
    task: Literal[Task.MAMMOGRAPHY] = Task.MAMMOGRAPHY
    mass_threshold: Share = 0.5
    """With `outlines`, a mass is marked from this probability up."""
    mass_scale: PositiveFloat = 1
    mass_shift: float = 0
    """These calibrate the probability of a mass, as `scale` and `shift` do that of malignancy."""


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
    """They were measured on patients that the model has not seen."""
    score_intervals: dict[str, tuple[float, float]] = {}
    score_method: str = ""
    shortfall: str = ""
    """This says where the scores don't beat the commonest answer. `intended_use` ends with it."""
    familiarity: Familiarity | None = None

    @property
    def task(self) -> Task:
        return self.config.task
