"""Derives a colposcopy's hours, outlines and extent from one map, so that they can't disagree.

An hour's logit is the highest level at which the map still covers a small area of its sector. A
lesion is where the map passes the threshold, in the hours that do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from scopewise_inference.tasks.colposcopy.mapping import CervixMap
from scopewise_media.clock import DEGREES_PER_HOUR, HOURS, Dial
from scopewise_media.frame import Frame, Mask, Plane
from scopewise_media.outlines import placed, trace
from scopewise_schemas.results import Extent, HourScore, Lesion, Quadrant

LEAST_AREA = 0.008
"""This share of the map counts as a lesion in an hour, or in a quadrant."""
NOT_IN_VIEW = -4.0
"""This is the logit of an hour whose sector shows no cervix."""
POINTS = 48
MOST_LARGEST = 12
"""So many of the largest areas are lesions, and besides them the highest of each marked hour."""


@dataclass(frozen=True)
class Findings:
    probabilities: list[float]
    """These are for hours 1 to 12."""
    lesions: list[Lesion]
    area: Mask
    """It marks the lesions on the map's square."""
    extent: Extent

    @property
    def hours(self) -> list[HourScore]:
        return [HourScore(hour=h, probability=p) for h, p in enumerate(self.probabilities, 1)]


def with_peak_added(logits: Plane, cervix: Mask) -> Plane:
    """Add the cervix's highest level to every place.

    Pale tissue beside a clear lesion is likely part of it, and the same tissue alone likely none.
    """
    top = np.sort(logits[cervix])[-round(LEAST_AREA * logits.size) :]
    return logits + (top[0] if top.size else np.float32(0))


def hour_logits(logits: Plane, sectors: NDArray[np.integer]) -> NDArray[np.float64]:
    rank = round(LEAST_AREA * logits.size)
    ranked = (np.sort(logits[sectors == hour])[-rank:] for hour in range(1, HOURS + 1))
    return np.array([top[0] if top.size else NOT_IN_VIEW for top in ranked], np.float64)


def find(
    mapped: CervixMap,
    frame: Frame,
    dial: Dial,
    probability: Callable[[float], float],
    threshold: float,
    level: float,
) -> Findings:
    """Read a map on a dial. `level` is the logit whose probability is the threshold."""
    sectors = mapped.sectors(dial)
    by_hour = hour_logits(mapped.logits, sectors)
    # However low the threshold, an hour that shows no cervix can't hold a lesion.
    in_view = np.isin(np.arange(1, HOURS + 1), sectors)
    probabilities = np.where(in_view, [*map(probability, by_hour)], 0).tolist()
    marked = np.flatnonzero(np.array(probabilities) >= threshold)
    # Rounding may lift an hour to the threshold from just below the level.
    passes = (mapped.logits >= min([level, *by_hour[marked]])) & np.isin(sectors, marked + 1)
    scored, area = [], np.zeros_like(passes)
    for part in _main_parts(passes, mapped.logits, sectors):
        area |= part
        logit = min(mapped.logits[part].max(), by_hour[np.unique(sectors[part]) - 1].max())
        scored.append((max(probability(logit), threshold), int(part.sum()), part))
    scored.sort(key=lambda one: one[:2], reverse=True)
    lesions = [
        Lesion(score=score, **placed(mapped.in_picture(trace(part, POINTS)), frame), track=number)
        for number, (score, _, part) in enumerate(scored, 1)
    ]
    extent = Extent(
        quadrants=_quadrants(mapped, dial, area, sectors),
        share=max(round(float(area.sum() / mapped.cervix.sum()), 3), 0.001 * bool(lesions)),
        circles_os=len(marked) == HOURS,
    )
    return Findings(probabilities, lesions, area, extent)


def _main_parts(area: Mask, logits: Plane, sectors: NDArray[np.integer]) -> list[Mask]:
    """Split an area into its connected parts, and leave out a speckled map's many small ones."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(area.astype(np.uint8))
    largest = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:MOST_LARGEST]
    in_hours = (area & (sectors == hour) for hour in np.unique(sectors[area]))
    highest = [parts[inside][logits[inside].argmax()] for inside in in_hours]
    return [parts == number for number in sorted({*largest, *highest})]


def _quadrants(
    mapped: CervixMap, dial: Dial, area: Mask, sectors: NDArray[np.integer]
) -> list[Quadrant]:
    """Return the quadrants that hold half of the least area, or most of an hour's lesions."""
    # Turned by half an hour, a dial's sectors end on the hours, three to a quadrant.
    half_hour = DEGREES_PER_HOUR / 2 * (1 if dial.mirrored else -1)
    turned = mapped.sectors(Dial(dial.centre, dial.rotation_deg + half_hour, dial.mirrored))
    quadrants, hours = (turned[area] - 1) // 3, sectors[area]
    held = np.bincount(quadrants, minlength=4) >= LEAST_AREA * area.size / 2
    for hour in np.unique(hours):
        held[np.bincount(quadrants[hours == hour]).argmax()] = True
    return [name for name, holds in zip(get_args(Quadrant), held, strict=True) if holds]
