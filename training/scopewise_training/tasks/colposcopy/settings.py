"""The settings and presets for colposcopy."""

from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS
from scopewise_models.adapter import AdapterConfig
from scopewise_models.checks import require
from scopewise_schemas.base import Share
from scopewise_training.methods.medvcr.settings import (
    MEDVCR_FINE_TUNED,
    MEDVCR_PAPER_ON_VIDEO,
    MEDVCR_PHANTOM,
    MEDVCR_STARTER,
    MEDVCR_TINY,
    MedVCRSettings,
)
from scopewise_training.settings import (
    AugmentationSettings,
    FeatureShape,
    Fps,
    Optimisation,
    Section,
    merged,
)


class ViewSettings(Section):
    """Counts the changed views of each picture, for a model with outlines."""

    close: NonNegativeInt = 10
    wide: PositiveInt = 4
    painted_share: Share = 0.25
    """This share of the changed close views gets a painted acetowhite area."""

    @property
    def count(self) -> int:
        return len(FLIPS) + self.close + self.wide


class ColposcopySettings(MedVCRSettings):
    fps: Fps = 4
    augmentation: AugmentationSettings = AugmentationSettings(views=4, zoom=0.75)
    learner_training: Optimisation = Optimisation(steps=600, batch=16, weight_decay=0.1)
    head: Literal["sectors", "pooled"] = "sectors"
    context: PositiveInt = 4
    """The Transformer reads at most this many frames or clips."""
    os_finder: AdapterConfig = AdapterConfig(width=32, depth=2, dropout=0.2)
    os_training: Optimisation = Optimisation(steps=800, batch=16, weight_decay=0.1)
    outlines: bool = False
    """A map of acetowhite tissue gives the outlines and the hours, in place of MedVCR's learner."""
    views: ViewSettings = ViewSettings()
    mapper: AdapterConfig = AdapterConfig(width=32, dropout=0.5, standardise=True, centring=0.5)
    mapper_training: Optimisation = Optimisation(
        steps=500, batch=16, learning_rate=1e-3, weight_decay=0.1, validate_every=250
    )

    @model_validator(mode="after")
    def _maps_pictures(self) -> Self:
        backbone = self.backbone
        is_frozen = (backbone.tuned, backbone.decoder, backbone.clip) == ("none", 0, 1)
        require(
            not self.outlines or (is_frozen and not backbone.features),
            "outlines need pictures, and a frozen backbone that reads one at a time. "
            "For any other, set outlines=false",
        )
        return self

    def changes_for(self, features: FeatureShape) -> dict[str, Any]:
        # One cell has no sectors.
        return super().changes_for(features) | ({"head": "pooled"} if features.grid == 1 else {})


PRESETS: dict[str, dict[str, Any]] = {
    "starter": merged(
        MEDVCR_STARTER,
        {
            "augmentation": {"views": 6, "clutter": 0.15},
            "counterfactuals_per_case": 2,
            "context": 2,
            "learner": {"area_head": True},
            "learner_training": {"steps": 300, "batch": 12},
            "heatmap_weight": 5,
            "os_finder": {"standardise": True},
            "os_training": {"steps": 400},
        },
    ),
    "paper": MEDVCR_PAPER_ON_VIDEO | {"head": "pooled", "context": 32},
    "phantom": merged(
        MEDVCR_PHANTOM,
        {
            "phantoms": 500,
            "augmentation": {"views": 2, "turns": True, "zoom": 0.85},
            "learner_training": {"steps": 1500, "weight_decay": 0.01},
            "os_finder": {"width": 24, "depth": 3, "dropout": 0},
            "os_training": {"steps": 1500, "batch": 32, "weight_decay": 0.01},
        },
    ),
    "tiny": MEDVCR_TINY
    | {"os_finder": {"width": 8, "depth": 1}, "os_training": {"steps": 4, "batch": 4}},
}
PRESETS["fine-tuned"] = merged(PRESETS["starter"], MEDVCR_FINE_TUNED)
PRESETS["outlines"] = merged(
    PRESETS["starter"], {"outlines": True, "backbone": {"size": 196, "weight_bits": 7}}
)
