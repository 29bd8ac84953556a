"""Detects out-of-distribution pictures, which are unlike those that a model learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scopewise_inference.runtime import Floats
from scopewise_schemas.manifest import Familiarity
from scopewise_schemas.results import Notice, Stretch

UNFAMILIAR = "unfamiliar_input"
NOTABLE_SHARE = 0.5
"""A warning needs this share of a recording's pictures. Any recording has some odd ones."""
UNFAMILIAR_FRAME = Notice(
    code=UNFAMILIAR, message="This frame is unlike those that the model knows."
)
OTHER_ORGAN = "other_organ"
FOREIGN_SHARE = 0.75
"""A recording is refused from this share of its pictures. A scope may leave the body at times."""
FOREIGN_FRAME = Notice(
    code=OTHER_ORGAN, message="This frame seems to show another organ, or no organ."
)
FOREIGN_REASON = (
    "The pictures seem to show another organ than this model knows, or no organ. "
    "Check the recording, and the kind of examination that was chosen."
)


def all_foreign(length_s: float) -> list[Stretch]:
    return [Stretch(start_s=0, end_s=length_s, reason=OTHER_ORGAN)]


def signatures(tokens: Floats) -> Floats:
    """Return the backbone's own summary of each picture, from pictures × tokens × channels."""
    return tokens[:, 0]


@dataclass(frozen=True)
class Subspace:
    """Holds the main directions in which the signatures of familiar pictures vary."""

    mean: Floats
    spread: Floats
    axes: Floats

    @classmethod
    def unpack(cls, summary: Familiarity) -> "Subspace":
        table = np.frombuffer(summary.table, "<f2").reshape(-1, summary.channels)
        mean, spread, axes = np.split(table.astype(np.float32), [1, 2])
        return cls(mean, spread, axes)

    def pack(self, limit: float) -> Familiarity:
        table = np.vstack([self.mean, self.spread, self.axes]).astype("<f2")
        return Familiarity(channels=table.shape[1], table=table.tobytes(), limit=limit)

    def standardised(self, pictures: Floats) -> Floats:
        return (pictures - self.mean) / self.spread

    def distances(self, pictures: Floats) -> Floats:
        """Return what the directions leave unexplained of each signature, in standard
        deviations."""
        standard = self.standardised(pictures)
        rest = standard - standard @ self.axes.T @ self.axes
        return np.asarray(np.sqrt(np.square(rest).mean(1)), np.float32)


class OodDetector:
    """Flags pictures far from a bundle's training pictures, if the bundle has a summary of them."""

    def __init__(self, summary: Familiarity | None) -> None:
        self._known = (Subspace.unpack(summary), summary.limit) if summary else None
        self._probe = summary.organ_probe if summary else None

    def is_unfamiliar(self, tokens: Floats) -> bool:
        if self._known is None:
            return False
        subspace, limit = self._known
        return bool(subspace.distances(signatures(tokens))[0] > limit)

    def is_foreign(self, tokens: Floats) -> bool:
        """Tell whether a picture shows another organ, or none.

        Distance can't tell, since another clinic's camera is as far away as another organ.
        """
        if self._known is None or self._probe is None:
            return False
        (subspace, limit), signature = self._known, signatures(tokens)
        logit = subspace.standardised(signature)[0] @ np.frombuffer(self._probe.weights, "<f2")
        return bool(logit + self._probe.bias < 0 and subspace.distances(signature)[0] > limit)

    def warnings(self, tokens: Floats) -> list[Notice]:
        if not self.is_unfamiliar(tokens):
            return []
        return [UNFAMILIAR_FRAME, FOREIGN_FRAME] if self.is_foreign(tokens) else [UNFAMILIAR_FRAME]


@dataclass
class OodCounter:
    """Counts the unfamiliar pictures of one recording."""

    unfamiliar: int = 0
    total: int = 0
    foreign: int = 0

    def count(self, is_unfamiliar: bool) -> None:
        self.unfamiliar += is_unfamiliar
        self.total += 1

    def note(self, warnings: Sequence[Notice]) -> None:
        """Count a picture by the warnings that the detector gave it."""
        self.count(UNFAMILIAR_FRAME in warnings)
        self.foreign += FOREIGN_FRAME in warnings

    @property
    def is_foreign(self) -> bool:
        return self.foreign >= max(FOREIGN_SHARE * self.total, 1)

    def notices(self) -> list[Notice]:
        message = (
            f"Pictures unlike those that the model knows: {self.unfamiliar:,} of "
            f"{self.total:,}. They may show another organ, or come from another kind of "
            "scope. Don't rely on the findings."
        )
        notable = self.unfamiliar >= max(NOTABLE_SHARE * self.total, 1)
        return [Notice(code=UNFAMILIAR, message=message)] if notable else []
