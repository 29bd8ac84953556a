"""Caches the views that the acetowhite map and the cervix finder learn from.

Each picture has, in this order: the views that a server averages, changed close views, and wide
views, in which the cervix has yet to be found.
"""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS, box_about, colour_balanced
from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Mask, Picture, Plane, resize
from scopewise_models.medvcr.generator import Health
from scopewise_schemas.base import Stage
from scopewise_training.data.cases import Case
from scopewise_training.engine.cache import MemmapCache, Record
from scopewise_training.engine.features import packed
from scopewise_training.engine.job import Job
from scopewise_training.methods.medvcr.fine_tuning import LabelledPicture
from scopewise_training.tasks.colposcopy import other_clinics
from scopewise_training.tasks.colposcopy.clock_labels import StagedPicture, staged_pictures
from scopewise_training.tasks.colposcopy.data import marked_hours
from scopewise_training.tasks.colposcopy.fills import filled
from scopewise_training.tasks.colposcopy.settings import ViewSettings

MAP_SIDE = 56
"""Labels are kept on a square of this side."""
SOURCE_SIDE = 640
CLOSE_SPANS, WIDE_SPANS = (0.7, 1.2), (1.0, 4.0)
"""A view spans these multiples of the cervix's crop."""
LEAST_PAINTED = 0.002
"""A painted area marks an hour if it covers this share of the view there."""


class _Source(NamedTuple):
    picture: Picture
    labels: Picture
    """Its channels are the area and the cervix, with 255 inside, and each pixel's hour."""
    os: np.ndarray
    """It is x and y, in pixels."""
    hours: Mask


def cache_views(job: Job, cases: list[Case], settings: ViewSettings) -> MemmapCache:
    size = job.settings.backbone.size

    def records(number: int) -> Iterator[Record]:
        case = cases[number]
        for place, key in enumerate(_labelled(case)):
            known = {
                "has_area": key.outline is not None or not case.hours,
                "has_os": key.os is not None,
                "has_cervix": key.cervix is not None,
            }
            seed = [zlib.crc32(case.fingerprint.encode()), place]
            yield from (
                {**known, **view} for view in _views(_source(key, case), size, settings, seed)
            )

    layout = np.dtype(
        [
            ("picture", np.uint8, (3, size, size)),
            *((name, np.uint8, (1, MAP_SIDE, MAP_SIDE)) for name in ("area", "cervix", "sectors")),
            ("hours", np.bool_, (HOURS,)),
            ("os", np.float32, (2,)),
            *((name, np.bool_) for name in ("has_area", "has_os", "has_cervix")),
        ]
    )
    keys = [(c.digest, [one.cervix for one in c.annotations], settings) for c in cases]
    return job.cached("Drawing views", keys, layout, records)


def cervix_pictures(case: Case) -> Iterator[LabelledPicture]:
    """Yield each acetic picture, cropped and balanced, for the generator to learn from."""
    for key in _labelled(case):
        picture, labels, _, hours = _source(key, case)
        area, cervix = labels[..., 0] > 127, labels[..., 1] > 127
        box, known = box_about(cervix), key.outline is not None or not hours.any()
        balanced = colour_balanced(box.crop(picture), box.crop(cervix))
        yield LabelledPicture(balanced, Health(int(hours.any())), box.crop(area) if known else None)


def _labelled(case: Case) -> Iterator[StagedPicture]:
    acetic = (key for key in staged_pictures(case) if key.stage is Stage.ACETIC)
    return (key for key in acetic if key.outline is not None or case.hours is not None)


def _source(key: StagedPicture, case: Case) -> _Source:
    """Gather a picture's labels. Without its own, the cervix fills it and the os is its middle."""
    scale = min(SOURCE_SIDE / max(key.picture.shape[:2]), 1)
    height, width = (max(round(scale * side), 1) for side in key.picture.shape[:2])
    dial = Dial(key.os or (0.5, 0.5))
    if key.outline is None:
        hours, area = (
            np.isin(np.arange(1, HOURS + 1), list(case.hours or ())),
            np.zeros((1, 1), bool),
        )
    else:
        hours, area = marked_hours(key.outline, dial), filled(key.outline, key.os)
    cervix = np.ones((1, 1), bool) if key.cervix is None else key.cervix
    layers = [resize(255 * mask.astype(np.uint8), width, height) for mask in (area, cervix)]
    labels = np.dstack([*layers, dial.hour_map(width, height)]).astype(np.uint8)
    return _Source(
        resize(key.picture, width, height), labels, np.multiply(dial.centre, (width, height)), hours
    )


def _views(source: _Source, size: int, settings: ViewSettings, seed: list[int]) -> Iterator[Record]:
    box = box_about(source.labels[..., 1] > 127)
    corner, sides = np.array(box[:2]), np.subtract(box[2:], box[:2])
    picture = resize(box.crop(source.picture), size, size)
    labels = np.asarray(
        cv2.resize(box.crop(source.labels), (size, size), interpolation=cv2.INTER_NEAREST_EXACT),
        np.uint8,
    )
    os = (source.os - corner) / sides
    for flip in FLIPS:
        yield _record(flip.pixels(picture), flip.pixels(labels), flip.point(os), source.hours)
    for number in range(settings.close):
        rng = np.random.default_rng([*seed, 0, number])
        yield _changed(source, size, False, rng.random() < settings.painted_share, rng)
    for number in range(settings.wide):
        yield _changed(source, size, True, False, np.random.default_rng([*seed, 1, number]))


def _changed(source: _Source, size: int, is_wide: bool, paints: bool, rng: Generator) -> Record:
    inverse = _random_view(source, size, is_wide, rng)
    picture = _warped(source.picture, inverse, size, cv2.BORDER_REPLICATE)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    labels = np.asarray(cv2.warpAffine(source.labels, inverse, (size, size), flags=flags), np.uint8)
    os, hours = np.linalg.solve(inverse[:, :2], source.os - inverse[:, 2]) / size, source.hours
    if paints:
        picture, area = other_clinics.whitened(picture, labels[..., 1] > 127, os, rng)
        labels[area, 0] = 255
        hours = hours | (
            np.bincount(labels[area, 2], minlength=HOURS + 1)[1:] >= LEAST_PAINTED * size**2
        )
    shown = np.asarray(
        cv2.blur((labels[..., 2] > 0).astype(np.float32), (size // 16,) * 2), np.float32
    )
    width = source.picture.shape[1]
    wall = resize(np.roll(source.picture, width // 10, 1)[:, : max(width // 5, 1)], size, size)
    picture = other_clinics.surrounded(
        picture, 2 * shown - 1, np.rot90(wall, int(rng.integers(4))).astype(np.float32), rng
    )
    photograph = other_clinics.photographed(other_clinics.obstructed(picture, os, rng), rng)
    return _record(photograph, labels, os, hours, is_wide=is_wide)


def _random_view(source: _Source, size: int, is_wide: bool, rng: Generator) -> np.ndarray:
    """Return the matrix that takes a view's pixels to the source's."""
    box = box_about(source.labels[..., 1] > 127)
    sides = np.subtract(box[2:], box[:2])
    span = np.exp(rng.uniform(*np.log(WIDE_SPANS if is_wide else CLOSE_SPANS)))
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.uniform(-1, 1) * (0.25 if is_wide else 0.1))
    linear = (
        np.diag(sides * span / size) @ turn @ np.diag([stretch * rng.choice([-1, 1]), 1 / stretch])
    )
    middle = np.add(box[:2], box[2:]) / 2
    aim = middle if span >= 1 else source.os + (middle - source.os) * rng.uniform(0.3, 1)
    centre = aim + sides * rng.uniform(-1, 1, 2) * (0.05 + 0.3 * max(span - 1, 0))
    return np.column_stack([linear, centre - linear @ [size / 2, size / 2]])


def _warped(picture: Picture, inverse: np.ndarray, size: int, border: int) -> Plane:
    """Warp at a larger size and reduce, so that fine detail is averaged as in service."""
    factor = int(np.ceil(np.sqrt(abs(np.linalg.det(inverse[:, :2])))).clip(1, 4))
    finer, flags = inverse / (factor, factor, 1), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    large = cv2.warpAffine(picture, finer, (factor * size,) * 2, flags=flags, borderMode=border)
    return resize(np.asarray(large, np.uint8), size, size).astype(np.float32)


def _record(
    picture: Picture, labels: Picture, os: np.ndarray, hours: Mask, *, is_wide: bool = False
) -> Record:
    area, cervix, sectors = (np.ascontiguousarray(layer) for layer in labels.transpose(2, 0, 1))
    return {
        "picture": packed(
            colour_balanced(picture, None if is_wide else cervix > 127), len(picture)
        ),
        "area": resize(area, MAP_SIDE, MAP_SIDE),
        "cervix": resize(cervix, MAP_SIDE, MAP_SIDE),
        "sectors": cv2.resize(sectors, (MAP_SIDE, MAP_SIDE), interpolation=cv2.INTER_NEAREST_EXACT),
        "hours": hours,
        "os": os,
    }
