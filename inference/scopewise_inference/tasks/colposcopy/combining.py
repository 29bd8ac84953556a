"""Joins the maps of an examination's pictures on the one that is under the dial."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_inference.tasks.colposcopy.mapping import SIDE, CervixMap
from scopewise_inference.tasks.colposcopy.preprocessing import GLARE, UNLIT
from scopewise_media.frame import Plane

SEAM = SIDE / 60
"""The edge of what another picture shows is softened with this sigma."""
WHITENING, EVIDENCE = (0, 0.015, 0.03, 0.1), (-4, -1, 0, 1)
"""A whitening of the first changes a logit by the second. No real pair has set these."""
CLEAR = 0.1
"""Two probabilities conflict if they lie at least this far on either side of the threshold."""
CONFLICTS = 3
"""A picture disagrees from this many hours up."""


def combined(key: CervixMap, others: Sequence[CervixMap]) -> CervixMap:
    """Average the logits of all pictures that show each place."""
    total, weights = key.logits.copy(), np.ones_like(key.logits)
    for other in others:
        logits = other.laid_over(key, other.logits)
        weight = np.clip(2 * _smoothed(np.isfinite(logits).astype(np.float32), SEAM) - 1, 0, 1)
        total += weight * np.nan_to_num(logits)
        weights += weight
    return replace(key, logits=total / weights)


def whitening_evidence(after: CervixMap, before: CervixMap) -> Plane:
    """Return what to add to each logit: what whitened counts, and what was white doesn't."""
    change = _whiteness(after) - before.laid_over(after, _whiteness(before))
    known = np.isfinite(change) & after.cervix
    if not known.any():
        return np.zeros_like(change)
    # The camera may have set its colours anew, and the least changed tissue shows by how much.
    evidence = np.interp(change - np.quantile(change[known], 0.25), WHITENING, EVIDENCE)
    # But all of the cervix may have whitened, so only what is no whiter at all counts less.
    as_photographed = np.interp(change + after.whiteness - before.whiteness, WHITENING, EVIDENCE)
    evidence = np.maximum(evidence, np.minimum(as_photographed, 0))
    return _smoothed(np.where(known, evidence, 0).astype(np.float32), SEAM)


def _whiteness(mapped: CervixMap) -> Plane:
    """Return the log of green over red, averaged over tissue and not over glare or shadow."""
    red, green, _ = np.log(mapped.colours + np.float32(8)).transpose(2, 0, 1)
    tissue = ((mapped.colours.max(2) > UNLIT) & (mapped.colours.min(2) < GLARE - 20)).astype(
        np.float32
    )
    return _smoothed((green - red) * tissue, 2 * SEAM) / (
        _smoothed(tissue, 2 * SEAM) + np.float32(1e-3)
    )


def _smoothed(plane: Plane, sigma: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma), np.float32)


def agreements(probabilities: Sequence[Sequence[float]], threshold: float) -> list[bool]:
    """Tell for each picture whether it fits most others, by hour and in having any lesion."""
    margins = np.array(probabilities) - threshold
    by_hour, at_all = _conflicts(margins), _conflicts(margins.max(1))
    return [bool(agrees) for agrees in (by_hour.sum(1) < CONFLICTS) & ~at_all]


def _conflicts(margins: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark each picture's margins that most other pictures clearly contradict."""
    verdicts = np.sign(margins) * (abs(margins) >= CLEAR)
    return np.asarray((verdicts[:, None] * verdicts < 0).sum(1) > (len(margins) - 1) / 2)
