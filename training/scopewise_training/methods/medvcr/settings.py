"""MedVCR's settings, and the presets that its tasks build on."""

import math
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from scopewise_models.adapter import AdapterConfig
from scopewise_models.medvcr.generator import GeneratorConfig
from scopewise_models.medvcr.learner import LearnerConfig
from scopewise_models.medvcr.losses import RuleConfig
from scopewise_schemas.base import Share
from scopewise_training.settings import (
    PHANTOM_PRESET,
    STARTER_PRESET,
    TINY_PRESET,
    FeatureShape,
    Optimisation,
    TrainingSettings,
    merged,
)


class FineTuningSettings(Optimisation):
    """Sets up the stage in which a backbone with a decoder learns to find lesions."""

    steps: PositiveInt = 4000
    batch: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = Field(0.05, ge=0)
    frozen: tuple[str, ...] = ()
    """These layers of the encoder don't learn. The first ones cost most, and need it least.
    In a name, `*` stands for any text."""
    averaged: Share = 0.04
    """The served weights are a moving average over about this share of the steps."""
    clean_share: Share = 0.25
    """This share of the pictures is drawn from those without a lesion."""
    clean_crop_share: Share = 0.22
    """This share of the pictures with a lesion is cropped so as to miss it."""
    paste_share: Share = 0.5
    """This share of the clean views gets a patch of another picture, half of them its lesion."""


class MedVCRSettings(TrainingSettings):
    """Holds the settings that all of MedVCR's tasks have."""

    fine_tuning: FineTuningSettings = FineTuningSettings()
    """It runs first, if the backbone has a decoder."""
    generator: GeneratorConfig = GeneratorConfig()
    generator_training: Optimisation = Optimisation(steps=5000, batch=16)
    steps: PositiveInt = 2
    """The counterfactual that enters the prediction is drawn in this many DDIM steps."""
    learner: LearnerConfig = LearnerConfig(AdapterConfig(width=48, depth=0, dropout=0.3))
    learner_training: Optimisation = Optimisation(steps=600, batch=8, weight_decay=0.1)
    rules: RuleConfig = RuleConfig()
    dual: bool = True
    """It makes the prediction contrast a frame with its counterfactual (Eq. 12)."""
    heatmap_weight: float = Field(1.0, ge=0)
    """It weights the loss that teaches the heatmap from masks or outlines."""
    benign_weight: float = Field(0.0, ge=0)
    """It weights the loss that teaches the heatmap to find nothing in a benign counterfactual."""
    counterfactuals_per_case: PositiveInt | None = None
    """Training draws only this many, and the other frames use the nearest."""
    rule_share: float = Field(1.0, gt=0, le=1)
    """The rules and the benign loss see this share of a batch. Each example takes four passes."""

    @property
    def rule_batch(self) -> int:
        return math.ceil(self.rule_share * self.learner_training.batch)

    @property
    def is_ablated(self) -> bool:
        """Say whether the dual prediction or a rule is changed, which only the learner has."""
        return not self.dual or self.rules != RuleConfig()

    def changes_for(self, features: FeatureShape) -> dict[str, Any]:
        without_generator = {"dual": False, "rules": {"separability": 0, "alignment": 0}}
        return super().changes_for(features) | without_generator


MEDVCR_STARTER: dict[str, Any] = STARTER_PRESET | {
    "members": 4,
    "generator": {"target": "clean"},
    "generator_training": {"steps": 400},
    "learner": {"adapter": {"width": 32, "depth": 1, "standardise": True}},
    "benign_weight": 0.2,
    "rule_share": 0.15,
}
MEDVCR_FINE_TUNED: dict[str, Any] = {
    "backbone": {"name": "convnext_pico.d1_in1k", "decoder": 64},
    "fine_tuning": {"learning_rate": 3e-4},
    "members": 1,
    "split": {"validation_share": 0.15},
}
"""It changes a task's starter preset, so that a small backbone learns in place of a frozen one."""
MEDVCR_PAPER: dict[str, Any] = {
    "backbone": {"name": "i3d:resnet50.a1_in1k", "size": 256, "tuned": "all"},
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
    "heatmap_weight": 0,
    "checkpoint_every_s": 600,
}
MEDVCR_PAPER_ON_VIDEO = merged(MEDVCR_PAPER, {"backbone": {"clip": 16}, "learner": {"layers": 2}})
MEDVCR_PHANTOM: dict[str, Any] = PHANTOM_PRESET | {
    "generator": {"widths": [24, 32, 48]},
    "generator_training": {"steps": 2000},
    "learner": {"adapter": {"width": 32, "depth": 3, "dropout": 0}, "dropout": 0},
}
MEDVCR_TINY: dict[str, Any] = TINY_PRESET | {
    "phantoms": 6,
    "generator": {"size": 16, "widths": [8, 8], "reference_blur": 4},
    "generator_training": {"steps": 4, "batch": 4},
    "learner": {"adapter": {"width": 8, "depth": 1}, "heads": 2},
    "learner_training": {"steps": 4, "batch": 4},
}
