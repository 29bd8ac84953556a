"""What a model answered, beside the truth. It is all that scoring needs, and holds no picture."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from scopewise_schemas.base import Hour, Schema, Task
from scopewise_schemas.errors import InputError


class Observed(Schema):
    patient: str
    """Tells patients apart without naming them."""
    unfamiliar: bool | None = None
    """Whether the result warned of unfamiliar input. None if only labels are known."""


class Doubt(Schema):
    """Of one answer about a phase."""

    piw: float
    true_phase_piw: float | None
    """None if the model lacks the true phase."""
    p_value: float
    confident: bool
    covered: bool
    set_size: int
    confidence: float
    """The probability of the phase that was said."""
    probabilities: list[float]
    unfamiliar: bool


class Operation(Observed):
    """A row for each labelled frame. None stands where it was not assessed."""

    kind: Literal["operation"] = "operation"
    times_s: list[float]
    truth: list[str]
    predicted: list[str | None]
    ranks: list[int | None] = Field(default_factory=list)
    """The true phase's place among the answers, from 1. Empty if only labels are known."""
    segment_ranks: list[int | None] = Field(default_factory=list)
    """The same for each true segment, by its mean probabilities. Background has none."""
    doubts: list[Doubt | None] = Field(default_factory=list)
    cold_starts: list[tuple[str, str]] = Field(default_factory=list)
    """The true and the said phase in each early frame of streams that began at random times."""


class Colonoscopy(Observed):
    """A row for each sampled frame."""

    kind: Literal["colonoscopy"] = "colonoscopy"
    has_polyp: bool | None
    times_s: list[float]
    truth: list[bool | None]
    scores: list[float | None]
    episodes: list[int | None] = Field(default_factory=list)
    """The number of the reported episode that holds the frame. Empty in the benchmark."""
    live_scores: list[float | None] = Field(default_factory=list)
    """What a stream of the same frames is answered. Empty if that was not run."""
    is_stills: bool = False
    fps: float


class Dialled(Schema):
    """Hours 1 to 12 about one centre."""

    truth: list[bool]
    probabilities: list[float] | None
    """None if it was not assessed."""


class Cervix(Observed):
    """One outlined picture, or one whole examination with its biopsy hours."""

    kind: Literal["cervix"] = "cervix"
    is_exam: bool
    hours: Dialled
    about_the_middle: Dialled | None = None
    threshold: float
    biopsy_hours: list[Hour]
    training_shares: list[float] | None
    """How often each hour was marked in this model's training."""
    os_error: float | None = None
    os_error_of_the_middle: float | None = None


class Breast(Observed):
    kind: Literal["breast"] = "breast"
    lesion: bool
    probability: float | None
    threshold: float


Observation = Annotated[Operation | Colonoscopy | Cervix | Breast, Field(discriminator="kind")]


class Observations(Schema):
    task: Task
    dataset: str
    models: list[str] = Field(default_factory=list)
    provider: str = ""
    benchmark: bool = False
    phases: list[str] = Field(default_factory=list)
    """Those that the model can answer, in its order."""
    class_counts: list[dict[str, int]] = Field(default_factory=list)
    """Of each model's training data."""
    items: list[Observation]
    notes: list[str] = Field(default_factory=list)

    @classmethod
    def pool(cls, parts: Sequence["Observations"]) -> "Observations":
        """Joins folds. Each item keeps the threshold and the baseline of its own model."""
        if len({(part.task, part.benchmark) for part in parts}) != 1:
            raise InputError("Only observations of one task, by one protocol, can be pooled.")
        return cls(
            task=parts[0].task,
            dataset=", ".join(dict.fromkeys(part.dataset for part in parts)),
            models=[model for part in parts for model in part.models],
            provider=", ".join(dict.fromkeys(part.provider for part in parts)),
            benchmark=parts[0].benchmark,
            phases=list(dict.fromkeys(phase for part in parts for phase in part.phases)),
            class_counts=[counts for part in parts for counts in part.class_counts],
            items=[item for part in parts for item in part.items],
            notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        )

    def mean_class_counts(self) -> dict[str, float]:
        known = [Counter(counts) for counts in self.class_counts if counts]
        return {name: total / len(known) for name, total in sum(known, Counter()).items()}
