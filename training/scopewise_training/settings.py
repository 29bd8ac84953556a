"""The settings that all training shares, and how a preset is overridden."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from scopewise_models.checks import require
from scopewise_schemas.base import Schema, Share
from scopewise_schemas.errors import InputError

PATCHES, DINOV2 = "patches", "dinov2-small"
PATCH_OF = {PATCHES: 4, DINOV2: 14}

Fps = Annotated[float, Field(gt=0, le=120)]


class Section(Schema):
    model_config = ConfigDict(extra="forbid")


class Optimisation(Section):
    """AdamW, with a short warm-up and a cosine decay."""

    steps: PositiveInt
    batch: PositiveInt
    learning_rate: PositiveFloat = 2e-3
    weight_decay: Annotated[float, Field(ge=0)] = 0.01


class TrunkSettings(Section):
    name: str = DINOV2
    """`patches`, `dinov2-small`, a timm model, `i3d:` and a timm ResNet, `s3d` or `r2plus1d`."""
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    pretrained: bool = True
    tuned: Literal["none", "last_stage", "all"] = "none"
    clip: Annotated[int, Field(ge=1, le=64)] = 1
    """How many consecutive frames MedVCR reads as one clip."""

    @model_validator(mode="after")
    def _fits_its_patches(self) -> Self:
        patch = PATCH_OF.get(self.name, 1)
        require(self.size % patch == 0, f"size must be a multiple of {patch} for {self.name}")
        return self


class SplitSettings(Section):
    seed: NonNegativeInt = 0
    test_share: Share = 0.2
    validation_share: Share = 0.15
    test_patients: tuple[str, ...] = ()
    """Held out by name, besides the share."""
    folds: Annotated[int, Field(ge=2)] = 5
    fold: NonNegativeInt = 0
    """Counted from 1: the fold to test on, in place of the share and of the data's own split."""

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        require(self.fold <= self.folds, "fold must be no more than folds")
        return self


class AugmentationSettings(Section):
    views: PositiveInt = 2
    """How many versions of each case are encoded. The first is unchanged."""
    mirror: bool = True
    turns: bool = False
    """Quarter turns."""
    zoom: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The least share of a side that a crop keeps."""
    colour: Annotated[float, Field(ge=0)] = 0.1
    blur: Share = 0
    """Of changed pictures that are blurred."""
    clutter: Share = 0
    """Of changed pictures that get dark borders, and of those that get an inset or a banner."""


class About(Section):
    """What the model card and every result say about the model."""

    trained_on: str = ""
    """By default, a count of the patients and pictures."""
    intended_use: str = "Research only. Not a medical device, and not for the care of patients."
    licence: str = "Not stated"
    credit: str = "Not stated"
    limits: str = ""
    """Where the model fails, for its card."""


class Settings(Section):
    seed: NonNegativeInt = 0
    fps: Fps = 1
    """The rate at which videos are sampled, in training and in service."""
    trunk: TrunkSettings = TrunkSettings()
    split: SplitSettings = SplitSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    members: PositiveInt = 1
    """Of the committee. Each is trained without some patients, whose answers then calibrate it.
    A lone member is calibrated on the validation patients."""
    about: About = About()
    phantoms: PositiveInt = 40
    """How many recordings to draw, when the data is `phantom`."""
    mixed_precision: bool = True
    """bf16 for the trunk and the generator, on a GPU or CPU that has it."""
    checkpoint_every_s: Annotated[float, Field(ge=0)] = 30

    @model_validator(mode="after")
    def _members_share_a_trunk(self) -> Self:
        require(self.members == 1 or self.trunk.tuned == "none", "a tuned trunk has one member")
        return self


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result


def read_overrides(config: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """A TOML file, and then lines of TOML such as `generator.size=32`."""
    overrides: dict[str, Any] = {}
    try:
        texts = [config.read_text(encoding="utf-8-sig")] if config else []
        for text in (*texts, *assignments):
            overrides = merged(overrides, tomllib.loads(text))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError("The --config file is missing or is not UTF-8 text.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"A setting is not valid TOML: {error}. Write key=value, with text in double quotes."
        ) from error
    return overrides
