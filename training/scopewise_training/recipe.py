"""What a task must supply to be trained and exported."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import ValidationError

from scopewise_models.backbones import Trunk
from scopewise_schemas.errors import InputError, explain
from scopewise_schemas.manifest import Familiarity, TaskConfig
from scopewise_training.datasets.cases import Case, Dataset
from scopewise_training.datasets.split import Split
from scopewise_training.graphs import GraphSpec
from scopewise_training.job import Job
from scopewise_training.run import Run
from scopewise_training.settings import Settings, merged


@dataclass(frozen=True)
class Trained:
    """What training finds out, besides weights."""

    config: TaskConfig
    familiarity: Familiarity | None
    held_out_scores: dict[str, float]
    class_counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Served:
    """What a finished run puts in a bundle, besides its trunk."""

    graphs: dict[str, GraphSpec]
    steps: int
    samples: int


class Recipe(ABC):
    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Changes to the defaults of `settings_type`."""

    def preset(self, name: str) -> dict[str, Any]:
        if name not in self.presets:
            raise InputError(f"Unknown preset {name!r}. Choose from {', '.join(self.presets)}.")
        return merged(self.settings_type().model_dump(), self.presets[name])

    def check(self, settings: Mapping[str, Any]) -> Settings:
        try:
            return self.settings_type.model_validate(settings)
        except ValidationError as error:
            raise InputError(f"The settings are not valid: {explain(error)}") from error

    @abstractmethod
    def classes(self, case: Case) -> list[str]:
        """Each of a case's labels, by a name under which they can be counted."""

    @abstractmethod
    def problems(self, dataset: Dataset, split: Split, settings: Settings) -> Iterator[str]:
        """Why this can't be trained, as far as the labels show it."""

    def caveats(self, settings: Settings) -> dict[str, str]:
        """What every result has to say because of these settings."""
        return {}

    @abstractmethod
    def train(self, job: Job) -> Trained: ...

    @abstractmethod
    def served(self, run: Run, trunk: Trunk) -> Served: ...
