"""Caches prepared breasts, and draws each step's patches of them for the mass detector.

The changes of grey scale and sharpness stand for other scanners, and for the processing of digital
mammograms. Dots and letters are added anywhere, so that a marker is no sign of a mass.
"""

import math
from collections.abc import Iterator
from string import ascii_uppercase

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from scopewise_inference.tasks.mammography.preprocessing import MEAN, PreparedBreast
from scopewise_media.tasks.mammography import Grey
from scopewise_models.masses import MassTargets
from scopewise_schemas.errors import InputError
from scopewise_training.data.cases import Case
from scopewise_training.engine.cache import MemmapCache, Record
from scopewise_training.engine.job import Job
from scopewise_training.tasks.mammography.boxes import MOST_MASSES, ellipses_of

PATCH_SHARES = (0.25, 0.25, 0.3125, 0.3125, 0.4375)
"""A step's patches have one of these shares of the square's side. Small ones are cheap, and large
ones show the context that a whole breast gives."""
LATE_SHARES, LATE_FROM = (0.3125, 0.4375, 0.4375, 0.5625), 0.72
"""From this share of the steps on, patches are larger. A network that has only met small ones
relies on their edges, which a whole breast lacks (Touvron et al. 2019)."""
USUAL_SHARE = 0.3125
"""`batch` counts patches of this size. Every step has as many pixels."""
ON_A_MASS = 0.75
ZOOM = 0.3
"""A patch is enlarged or reduced by up to the exponential of this."""
SUSPICION = {1: 0.02, 2: 0.02, 3: 0.15, 4: 0.5, 5: 0.95, 6: 1}
"""This says how malignant a mass looks, by its BI-RADS category."""
SUSPICION_WEIGHT = 1 / 3
"""The category has this share in the target, since pathology often finds what no film shows."""


def cache_breasts(job: Job, cases: list[Case]) -> MemmapCache:
    side = job.settings.backbone.size

    def records(number: int) -> Iterator[Record]:
        for sample in cases[number].usable():
            breast, label = PreparedBreast.of(sample.frame.picture, side), sample.annotation
            mask, malignant = sample.mask(), bool(label.lesion)
            found = ellipses_of(np.zeros((1, 1), bool) if mask is None else breast.to_square(mask))
            suspicion = SUSPICION.get(label.birads or 0, malignant)
            yield {
                "grey": breast.grey,
                "ellipses": np.pad(found, ((0, MOST_MASSES - len(found)), (0, 0))),
                "is_marked": len(found) > 0 or (mask is not None and not malignant),
                "malignant": malignant,
                "malignancy": malignant + SUSPICION_WEIGHT * (suspicion - malignant),
            }

    layout = np.dtype(
        [
            ("grey", np.uint8, (side, side)),
            ("ellipses", np.float32, (MOST_MASSES, 4)),
            ("is_marked", np.bool_),
            ("malignant", np.bool_),
            ("malignancy", np.float32),
        ]
    )
    return job.cached("Reading mammograms", [case.digest for case in cases], layout, records)


class Patches(TorchDataset[tuple[Tensor, MassTargets]]):
    """Gives each step's batch, which depends on the seed and the step alone.

    A breast whose masses are not marked is shown whole, since any patch might miss them.
    """

    def __init__(
        self, breasts: MemmapCache, batch: int, seed: int, steps: float = math.inf
    ) -> None:
        if not len(breasts):
            raise InputError("No training mammogram can be assessed.")
        self._greys, self._batch, self._seed = breasts.column("grey"), batch, seed
        self._ellipses, self._is_marked, self._malignancy = (
            breasts.load(name).numpy() for name in ("ellipses", "is_marked", "malignancy")
        )
        self._late_from = LATE_FROM * steps
        self._side = breasts.layout["grey"].shape[0]

    def __getitem__(self, step: int) -> tuple[Tensor, MassTargets]:
        rng = np.random.default_rng([self._seed, step])
        is_marked = rng.choice(self._is_marked)
        shares = PATCH_SHARES if step < self._late_from else LATE_SHARES
        share = rng.choice(shares) if is_marked else 1
        size = max(32 * round(share * self._side / 32), min(64, self._side))
        count = math.ceil(self._batch * (USUAL_SHARE / share) ** 2)
        rows = rng.choice(np.flatnonzero(self._is_marked == is_marked), count)
        greys, ellipses = zip(*(self._patch(row, size, rng) for row in rows), strict=True)
        return torch.from_numpy(np.stack(greys))[..., None].expand(-1, -1, -1, 3), MassTargets(
            torch.from_numpy(np.stack(ellipses) / size).float(),
            torch.from_numpy(self._is_marked[rows]),
            torch.from_numpy(self._malignancy[rows]),
        )

    def _patch(self, row: int, size: int, rng: Generator) -> tuple[Grey, NDArray[np.float64]]:
        grey, ellipses = self._greys[[row]][0].numpy(), self._ellipses[row]
        masses = ellipses[ellipses[:, 2] > 0]
        linear, place = np.diag(rng.choice([-1.0, 1.0], 2)), np.full(2, size / 2)
        if not self._is_marked[row]:
            centre = np.full(2, self._side / 2)
        else:
            angle, stretch = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.12, 0.12, 2))
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            linear = turn @ linear * stretch * np.exp(rng.uniform(-ZOOM, ZOOM))
            place = size * rng.uniform(0.15, 0.85, 2)
            on_a_mass = len(masses) and rng.random() < ON_A_MASS
            centre = rng.choice(masses)[:2] if on_a_mass else _bright_point(grey, rng)
        shift = place - linear @ centre
        # OpenCV counts from the first pixel's centre, and the ellipses from its corner.
        matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
        patch = np.asarray(cv2.warpAffine(grey, matrix, (size, size)), np.uint8)
        radii = np.sqrt(np.square(ellipses[:, 2:]) @ np.square(linear).T)
        moved = np.hstack([ellipses[:, :2] @ linear.T + shift, radii])
        return _with_markers(_rescanned(patch, rng), rng), moved


def _bright_point(grey: Grey, rng: Generator) -> NDArray[np.float64]:
    """Draw a point of the breast, most often in dense tissue, which is what passes for a mass."""
    weights = np.square(grey[::8, ::8], dtype=np.float64) + 1e-6
    place = rng.choice(weights.size, p=weights.ravel() / weights.sum())
    return 8 * np.array(np.unravel_index(place, weights.shape), np.float64)[::-1]


def _rescanned(patch: Grey, rng: Generator) -> Grey:
    levels = np.asarray(MEAN * (patch / np.float32(MEAN)) ** np.exp(rng.normal(0, 0.2)), np.float32)
    if rng.random() < 0.5:  # Digital processing evens out the breast's thickness.
        reach = int(rng.integers(15, 50))
        thickness = cv2.blur(cv2.blur(levels, (reach, reach)), (reach, reach))
        evened = (levels - rng.uniform(0.2, 0.7) * (thickness - MEAN) - MEAN) * rng.uniform(1, 1.5)
        levels = np.asarray((evened + MEAN) * np.minimum(levels / 40, 1), np.float32)
    if rng.random() < 0.5:  # Below 0 this blurs, and above it sharpens.
        detail = levels - cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.8, 3))
        levels = levels + rng.uniform(-0.4, 1) * detail
    if rng.random() < 0.3:
        levels = levels + rng.uniform(1, 5) * rng.standard_normal(levels.shape, np.float32)
    levels = (levels - MEAN) * np.exp(rng.normal(0, 0.15)) + MEAN + rng.normal(0, 12)
    return np.asarray(np.clip(levels, 0, 255), np.uint8)


def _with_markers(patch: Grey, rng: Generator) -> Grey:
    x, y, left, bottom = rng.integers(len(patch), size=4).tolist()
    white = int(rng.integers(220, 256))
    if rng.random() < 0.15:
        cv2.circle(patch, (x, y), int(rng.integers(1, 5)), white, -1, cv2.LINE_AA)
    if rng.random() < 0.1:
        text = "".join(rng.choice([*ascii_uppercase], rng.integers(1, 5)))
        scale, weight = rng.uniform(0.3, 0.9), int(rng.integers(1, 4))
        cv2.putText(patch, text, (left, bottom), cv2.FONT_HERSHEY_SIMPLEX, scale, white, weight)
    return patch
