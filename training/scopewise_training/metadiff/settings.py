"""MetaDiff's settings and presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from scopewise_models.adapter import AdapterConfig
from scopewise_models.checks import require
from scopewise_models.metadiff.denoiser import DenoiserConfig
from scopewise_models.metadiff.network import MetaDiffConfig
from scopewise_schemas.base import Share
from scopewise_training.presets import PHANTOM_PRESET, STARTER_PRESET, TINY_PRESET
from scopewise_training.settings import Optimisation, Section, Settings, SplitSettings


class MetaSettings(Section):
    frames_per_phase: PositiveInt = 20
    """Taken out of training for the meta set, up to a fifth of a phase's frames."""
    context: PositiveInt = 16
    """The frames that lead up to each meta frame."""
    videos: PositiveInt | None = None
    """Draw it from only this many recordings."""
    batch: PositiveInt = 28
    learning_rate: PositiveFloat = 1e-3


class ProbeNoise(Section):
    """Standard deviations of what is added to a probe's logits while the LSTM is trained."""

    frame: NonNegativeFloat = 0.8
    patient: NonNegativeFloat = 0.7


class SurgerySettings(Settings):
    split: SplitSettings = SplitSettings(validation_share=0)
    encoder: Literal["probe", "adapter", "summary"] = "adapter"
    """Probes are fitted first, and the rest learns from their answers on unseen patients.
    An adapter, or the trunk behind its own summary, is trained together with the rest."""
    diffusion: bool = True
    meta_weighting: bool = True
    scope: Literal["classifier", "lstm", "encoder", "trunk"] = "encoder"
    """How far back the second stage trains. `encoder` is all that the first stage trained."""
    background: Literal["class", "unlabelled", "dropped"] = "class"
    """What becomes of the frames between a dataset's labelled segments."""
    label_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Of training frames that keep their label."""
    frame_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Of training frames that are seen at all."""
    probe: AdapterConfig = AdapterConfig(width=64, depth=0, dropout=0.3, standardise=True)
    probe_training: Optimisation = Optimisation(
        steps=400, batch=24, learning_rate=3e-3, weight_decay=0.1
    )
    probe_noise: ProbeNoise = ProbeNoise()
    timelines: PositiveInt = 1500
    """How many operations are made up for a probe's LSTM."""
    adapter: AdapterConfig = AdapterConfig(width=24, depth=2)
    network: MetaDiffConfig = MetaDiffConfig(64, 2, DenoiserConfig(width=96))
    window: PositiveInt = 48
    pretraining: Optimisation = Optimisation(steps=2000, batch=32, learning_rate=5e-3)
    meta_weighted: Optimisation = Optimisation(steps=250, batch=32, learning_rate=2e-3)
    rehearsal: Optimisation = Optimisation(steps=700, batch=32, learning_rate=5e-3)
    """Of the stand-ins for a probe's LSTM that calibrate it."""
    meta: MetaSettings = MetaSettings()
    confident_accuracy: Share = 0.9
    coverage: Share = 0.9
    steps: PositiveInt = 10
    samples: PositiveInt = 100

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        frozen = self.trunk.tuned == "none"
        require(self.fps == 1 and self.trunk.clip == 1, "MetaDiff reads one frame each second")
        require(frozen or self.encoder != "probe", "a probe needs a trunk that is not tuned")
        if self.encoder == "probe":
            require(self.members > 1, "the encoder `probe` needs `members` of 2 or more")
        else:
            require(self.members == 1, "`members` above 1 needs the encoder `probe`")
        require(not frozen or self.scope != "trunk", "the scope `trunk` needs trunk.tuned")
        return self


_PAPER_OPTIMISATION = {"steps": 20_000, "batch": 1, "learning_rate": 1e-5, "weight_decay": 0}

PRESETS: dict[str, dict[str, Any]] = {
    "starter": STARTER_PRESET | {"encoder": "probe", "members": 6},
    "paper": {
        "trunk": {"name": "convnext_tiny.fb_in1k", "size": 250, "tuned": "last_stage"},
        "encoder": "summary",
        "split": {"validation_share": 0.1},
        "network": {"memory_width": 512, "denoiser": {"width": 512, "target": "noise"}},
        "window": 256,
        "pretraining": _PAPER_OPTIMISATION,
        "meta_weighted": _PAPER_OPTIMISATION,
        "meta": {"batch": 14},
        "steps": 100,
        "checkpoint_every_s": 600,
    },
    "phantom": PHANTOM_PRESET
    | {
        "encoder": "adapter",
        "phantoms": 120,
        "window": 12,
        "pretraining": {"steps": 1200, "batch": 8, "learning_rate": 4e-3},
        "meta_weighted": {"steps": 400, "batch": 8, "learning_rate": 1.5e-3},
        "meta": {"context": 4, "batch": 7},
    },
    "tiny": TINY_PRESET
    | {
        "encoder": "adapter",
        "phantoms": 4,
        "timelines": 8,
        "adapter": {"width": 8, "depth": 1},
        "network": {"memory_width": 8, "denoiser": {"width": 8}},
        "window": 8,
        "probe_training": {"steps": 4, "batch": 4},
        "rehearsal": {"steps": 4, "batch": 2},
        "pretraining": {"steps": 4, "batch": 2},
        "meta_weighted": {"steps": 4, "batch": 2},
        "meta": {"context": 2, "batch": 7},
    },
}
