"""Chooses the snippets of a long colonoscopy that get a counterfactual of their own.

Each costs the generator and a second pass through the trunk, and Eq. 12 takes only its logit. The
mean of those drawn so far stands in for it, unless that could decide whether a frame is in an
episode.
"""

import math


class BenignLogits:
    def __init__(self, window: int) -> None:
        self._window = window
        self._count, self._sum = 0, 0.0
        self._lowest, self._highest = math.inf, -math.inf

    def is_due(self, index: int) -> bool:
        """The first window shows how the logit varies, and a few later ones keep that current."""
        return index < self._window or index % (2 * self._window) == 0

    def add(self, logit: float) -> None:
        self._count, self._sum = self._count + 1, self._sum + logit
        self._lowest, self._highest = min(self._lowest, logit), max(self._highest, logit)

    @property
    def usual(self) -> float:
        return self._sum / self._count

    @property
    def extremes(self) -> tuple[float, float]:
        return self._lowest, self._highest
