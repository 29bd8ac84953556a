"""The ratios that the server aims at, on two cores."""

from pathlib import Path
from typing import Literal, NamedTuple

Form = Literal["graphs", "eager"]
"""A peer runs the bundle's graphs, or the same model in eager PyTorch."""
FORMS: tuple[Form, ...] = ("graphs", "eager")


class Target(NamedTuple):
    name: str
    side: Literal["at least", "at most"]
    ratio: float

    @property
    def bound(self) -> str:
        return f"{self.side} {self.ratio:g}"

    def is_met(self, ratio: float) -> bool:
        return ratio >= self.ratio if self.side == "at least" else ratio <= self.ratio


LIVE_FLOOR = Target("live frames' time, against the floor", "at most", 1.08)
UPLOAD_FLOOR = Target("an upload's time, against the floor", "at most", 1.1)


def against_best_peer(form: Form) -> Target:
    name = "frames a second, against the best peer"
    if form == "graphs":
        return Target(f"{name} on the same graphs", "at least", 1.1)
    return Target(f"{name} in eager PyTorch", "at least", 4 if has_vnni() else 2)


def has_vnni() -> bool:
    described = Path("/proc/cpuinfo")
    return described.exists() and "vnni" in described.read_text()
