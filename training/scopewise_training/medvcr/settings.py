"""MedVCR's settings and presets."""

import math
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from scopewise_models.adapter import AdapterConfig
from scopewise_models.checks import require
from scopewise_models.medvcr.generator import GeneratorConfig
from scopewise_models.medvcr.learner import LearnerConfig
from scopewise_models.medvcr.losses import TOP_SNIPPETS, RuleConfig
from scopewise_schemas.base import Seconds
from scopewise_training.presets import PHANTOM_PRESET, STARTER_PRESET, TINY_PRESET
from scopewise_training.settings import (
    AugmentationSettings,
    Fps,
    Optimisation,
    Section,
    Settings,
    merged,
)


class MedVCRSettings(Settings):
    generator: GeneratorConfig = GeneratorConfig()
    generator_training: Optimisation = Optimisation(steps=5000, batch=16)
    steps: PositiveInt = 2
    """DDIM steps for the counterfactual that enters the prediction."""
    learner: LearnerConfig = LearnerConfig(AdapterConfig(width=48, depth=0, dropout=0.3))
    learner_training: Optimisation = Optimisation(steps=600, batch=8, weight_decay=0.1)
    rules: RuleConfig = RuleConfig()
    dual: bool = True
    """Whether the prediction contrasts a frame with its counterfactual (Eq. 12)."""
    evidence_weight: float = Field(1.0, ge=0)
    """Of the loss that teaches the evidence map from masks or outlines."""
    benign_weight: float = Field(0.0, ge=0)
    """Of the loss that teaches it to find nothing in a benign counterfactual."""
    counterfactuals_per_case: PositiveInt | None = None
    """In training, draw only this many, and let the other frames borrow the nearest."""
    rule_share: float = Field(1.0, gt=0, le=1)
    """Of a batch that the rules and that loss are applied to. Each example takes four readings."""

    @property
    def rule_batch(self) -> int:
        return math.ceil(self.rule_share * self.learner_training.batch)


class MiningSettings(Section):
    rounds: PositiveInt = 8
    share: float = Field(0.1, gt=0, lt=1)
    """Of a recording's cells that are taken for its polyps."""
    shrinkage: PositiveFloat = 3


class ColonoscopySettings(MedVCRSettings):
    fps: Fps = 5
    supervision: Literal["frame", "video"] = "frame"
    """With `video`, all that is known is whether a recording shows a polyp at some time."""
    top_snippets: PositiveInt = TOP_SNIPPETS
    bag: PositiveInt | None = None
    """With `video`, a recording is judged by its top snippets among this many, or among all."""
    mining: MiningSettings | None = None
    """Guess frame labels and masks from video labels, and learn from those. It takes a pretrained
    trunk, and suits few recordings."""
    frames_per_case: PositiveInt = 80
    """Frames or clips. Long recordings are thinned, so that none outweighs the rest."""
    window: int = Field(32, ge=4)
    splice: PositiveInt | None = None
    """Make each window from the whole batch, with a bag or this many frames of each recording.
    With few recordings, a Transformer would otherwise learn which one it is in."""
    smoothing_s: Seconds = 0


class ColposcopySettings(MedVCRSettings):
    fps: Fps = 4
    augmentation: AugmentationSettings = AugmentationSettings(views=4, zoom=0.75)
    learner_training: Optimisation = Optimisation(steps=600, batch=16, weight_decay=0.1)
    head: Literal["sectors", "pooled"] = "sectors"
    context: PositiveInt = 4
    """The most frames or clips that the Transformer reads."""
    os_finder: AdapterConfig = AdapterConfig(width=32, depth=2, dropout=0.2)
    os_training: Optimisation = Optimisation(steps=800, batch=16, weight_decay=0.1)


class MammographySettings(MedVCRSettings):
    augmentation: AugmentationSettings = AugmentationSettings(views=4, mirror=False, colour=0)
    learner: LearnerConfig = LearnerConfig(AdapterConfig(width=48, depth=0, dropout=0.3), layers=0)
    learner_training: Optimisation = Optimisation(steps=600, batch=16, weight_decay=0.1)

    @model_validator(mode="after")
    def _reads_stills(self) -> Self:
        require(self.trunk.clip == 1, "mammograms make no clips")
        return self


_STARTER: dict[str, Any] = STARTER_PRESET | {
    "members": 4,
    "generator": {"target": "clean"},
    "generator_training": {"steps": 400},
    "learner": {"adapter": {"width": 32, "depth": 1, "standardise": True}},
    "benign_weight": 0.2,
    "rule_share": 0.15,
}
_PAPER: dict[str, Any] = {
    "trunk": {"name": "i3d:resnet50.a1_in1k", "size": 256, "tuned": "all"},
    "generator": {
        "size": 256,
        "widths": [128, 128, 256, 256, 512],
        "patch": 1,
        "target": "noise",
    },
    "generator_training": {"steps": 20_000, "batch": 8, "learning_rate": 1e-4},
    "steps": 20,
    # With so little focus, pooling is the paper's plain average.
    "learner": {"adapter": {"width": 512, "dropout": 0}, "heads": 8, "focus": 0.01},
    "learner_training": {"steps": 2000, "batch": 8, "learning_rate": 1e-4, "weight_decay": 0.01},
    "evidence_weight": 0,
    "checkpoint_every_s": 600,
}
_PAPER_ON_VIDEO = merged(_PAPER, {"trunk": {"clip": 16}, "learner": {"layers": 2}})
_PHANTOM: dict[str, Any] = PHANTOM_PRESET | {
    "generator": {"widths": [24, 32, 48]},
    "generator_training": {"steps": 2000},
    "learner": {"adapter": {"width": 32, "depth": 3, "dropout": 0}, "dropout": 0},
}
_TINY: dict[str, Any] = TINY_PRESET | {
    "phantoms": 6,
    "generator": {"size": 16, "widths": [8, 8], "reference_blur": 4},
    "generator_training": {"steps": 4, "batch": 4},
    "learner": {"adapter": {"width": 8, "depth": 1}, "heads": 2},
    "learner_training": {"steps": 4, "batch": 4},
}

COLONOSCOPY_PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(
        _STARTER,
        {
            "augmentation": {"turns": True},
            "frames_per_case": 48,
            "counterfactuals_per_case": 6,
            "smoothing_s": 0.3,
            "splice": 2,
            "learner": {"adapter": {"centring": 0.7}, "focus": 3},
            "learner_training": {"steps": 200, "batch": 16, "learning_rate": 4e-3},
            "evidence_weight": 3,
        },
    ),
    "paper": _PAPER_ON_VIDEO | {"fps": 25, "supervision": "video", "frames_per_case": 32},
    "phantom": merged(
        _PHANTOM,
        {
            "supervision": "video",
            "phantoms": 200,
            "frames_per_case": 24,
            "learner_training": {"steps": 500, "batch": 4, "weight_decay": 0.01},
        },
    ),
    "tiny": _TINY | {"supervision": "video", "frames_per_case": 12},
}
COLPOSCOPY_PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(
        _STARTER,
        {
            "augmentation": {"views": 6, "clutter": 0.15},
            "counterfactuals_per_case": 2,
            "context": 2,
            "learner": {"area_head": True},
            "learner_training": {"steps": 300, "batch": 12},
            "evidence_weight": 5,
            "os_finder": {"standardise": True},
            "os_training": {"steps": 400},
        },
    ),
    "paper": _PAPER_ON_VIDEO | {"head": "pooled", "context": 32},
    "phantom": merged(
        _PHANTOM,
        {
            "phantoms": 500,
            "augmentation": {"views": 2, "turns": True, "zoom": 0.85},
            "learner_training": {"steps": 1500, "weight_decay": 0.01},
            "os_finder": {"width": 24, "depth": 3, "dropout": 0},
            "os_training": {"steps": 1500, "batch": 32, "weight_decay": 0.01},
        },
    ),
    "tiny": _TINY
    | {"os_finder": {"width": 8, "depth": 1}, "os_training": {"steps": 4, "batch": 4}},
}
MAMMOGRAPHY_PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(_STARTER, {"augmentation": {"views": 4, "colour": 0, "clutter": 0}}),
    "paper": _PAPER,
    "phantom": merged(
        _PHANTOM,
        {
            "phantoms": 600,
            "augmentation": {"views": 2},
            "generator_training": {"steps": 1000},
            "learner_training": {"steps": 1200, "weight_decay": 0.01},
        },
    ),
    "tiny": _TINY,
}
