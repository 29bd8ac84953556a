"""Scores the colposcopy and mammography models under changes that training never makes.

They imitate other equipment, and say nothing of other patients or of other clinicians' labels.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold, some_samples
from scopewise_inference.reader import evenly_spaced
from scopewise_media.clock import HOURS, Dial
from scopewise_media.frame import Box, Frame, Picture, resize
from scopewise_media.outlines import fill_outlines
from scopewise_schemas.base import Task
from scopewise_schemas.results import ColposcopyResult, MammographyResult
from scopewise_training.data.cases import CaseSample
from scopewise_training.tasks.colposcopy.data import marked_hours
from scopewise_training.tasks.colposcopy.fills import filled
from scopewise_training.tasks.mammography.boxes import ellipses_of, mass_at

FARTHER = 2.5
BREASTS = 60


def _local_contrast(picture: Picture) -> Picture:
    lab = cv2.cvtColor(picture, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(2.5, (6, 6)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def _warm_lamp_and_dark_corners(picture: Picture) -> Picture:
    down, across = np.meshgrid(
        *(np.linspace(-1, 1, side) for side in picture.shape[:2]), indexing="ij"
    )
    light = np.cos(0.7 * np.hypot(down, across))[..., None] ** 3 * (1.45, 1.2, 0.8)
    return np.clip(picture * light, 0, 255).astype(np.uint8)


def _small_webp_with_fringes(picture: Picture) -> Picture:
    fringed = np.dstack([np.roll(picture[..., n], 2 * (n - 1), 1) for n in range(3)])
    small = resize(fringed, picture.shape[1] // 2, picture.shape[0] // 2)
    _, file = cv2.imencode(".webp", small, [cv2.IMWRITE_WEBP_QUALITY, 40])
    return resize(cv2.imdecode(file, cv2.IMREAD_COLOR), *picture.shape[1::-1])


def _from_farther(picture: Picture) -> Picture:
    """Surround the picture with rings of its own edge, in which no second cervix shows."""
    height, width = picture.shape[:2]
    down, across = np.meshgrid(
        *(np.linspace(-FARTHER, FARTHER, round(FARTHER * side)) for side in (height, width)),
        indexing="ij",
    )
    reach = np.maximum(abs(down), abs(across))
    folded = np.where(reach > 1, (1 - 0.2 * abs(np.sin(4 * (reach - 1)))) / reach, 1)
    x, y = (
        ((1 + folded * axis) * side / 2 - 0.5).astype(np.float32)
        for axis, side in ((across, width), (down, height))
    )
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _digital_look(picture: Picture) -> Picture:
    """Equalise the breast's contrast locally, and leave the air black."""
    return np.where(picture > 20, _local_contrast(picture), 0).astype(np.uint8)


def _s_curve_and_label(picture: Picture) -> Picture:
    curved = (255 / (1 + np.exp(-(picture - 130.0) / 35))).astype(np.uint8)
    corner = 4 if picture[:, :20].mean() < picture[:, -20:].mean() else picture.shape[1] - 90
    return cv2.putText(curved, "R MLO", (corner, 30), cv2.FONT_HERSHEY_DUPLEX, 0.8, (255,) * 3, 2)


CHANGES: dict[Task, dict[str, Callable[[Picture], Picture]]] = {
    Task.COLPOSCOPY: {
        "as photographed": lambda picture: picture,
        "local contrast raised": _local_contrast,
        "warm lamp, dark corners": _warm_lamp_and_dark_corners,
        "half size, colour fringes, WebP": _small_webp_with_fringes,
        "from 2.5 times as far": _from_farther,
    },
    Task.MAMMOGRAPHY: {
        "as scanned": lambda picture: picture,
        "local contrast raised": _digital_look,
        "steep grey scale, a label": _s_curve_and_label,
    },
}


def measure(folds: list[Fold]) -> dict[str, dict[str, float]]:
    """Score one picture of each case under each change. One that is refused scores 0."""
    task = folds[0].analyser.model.task
    score = _cervices if task is Task.COLPOSCOPY else _breasts
    return {
        name: {key: round(float(value), 3) for key, value in score(folds, change).items()}
        for name, change in CHANGES[task].items()
    }


def _cervices(folds: list[Fold], change: Callable[[Picture], Picture]) -> dict[str, float]:
    truth, hours, dice, misses = [], [], [], []
    for fold in folds:
        for sample in some_samples(fold.unseen, 1):
            changed, strokes, os = (
                change(sample.frame.picture),
                sample.mask(),
                sample.os() or (0.5, 0.5),
            )
            frame = Frame(0, changed, Box(0, 0, *changed.shape[1::-1]))
            result = fold.analyse_alone(replace(sample, frame=frame)).result
            assert isinstance(result, ColposcopyResult)
            assert strokes is not None
            truth.append(marked_hours(strokes, Dial(os)))
            hours.append([hour.probability for hour in result.hours] or [0] * HOURS)
            zoom, (top, left) = (
                len(changed) / len(strokes),
                np.subtract(changed.shape[:2], strokes.shape) // 2,
            )
            misses.append(np.hypot(*(np.subtract(result.centre or 0.5, 0.5) * zoom + 0.5 - os)))
            if strokes.any():
                found = fill_outlines(result.lesions, *changed.shape[1::-1])
                area = filled(strokes, os)
                both = found[top : top + area.shape[0], left : left + area.shape[1]] & area
                dice.append(2 * both.sum() / (found.sum() + area.sum()))
    return {
        "pictures": len(truth),
        "hour AUC": roc_auc_score(np.ravel(truth), np.ravel(hours)),
        "cervix AUC": roc_auc_score(np.any(truth, 1), np.mean(hours, 1)),
        "Dice": np.mean(dice),
        "median distance from the os": np.median(misses),
    }


def _breasts(folds: list[Fold], change: Callable[[Picture], Picture]) -> dict[str, float]:
    truth, probabilities, hits = [], [], []
    for fold in folds:
        cases = [fold.unseen[n] for n in sorted(evenly_spaced(len(fold.unseen), BREASTS))]
        for sample in some_samples(cases, 1):
            result = fold.analyse_alone(replace(sample, uncropped=change(sample.uncropped))).result
            assert isinstance(result, MammographyResult)
            truth.append(sample.annotation.lesion)
            probabilities.append(result.sides[0].probability if result.sides else 0)
            hits.append(_top_mark_hits(result, sample))
    return {
        "films": len(truth),
        "AUC": roc_auc_score(truth, probabilities),
        "top mark in a mass": np.mean(hits),
    }


def _top_mark_hits(result: MammographyResult, sample: CaseSample) -> bool:
    assert sample.annotation.load_mask is not None
    mask, marks = sample.annotation.load_mask(), [m for side in result.sides for m in side.lesions]
    return (
        bool(marks)
        and mass_at(np.multiply(marks[0].peak, mask.shape[::-1]), ellipses_of(mask)) is not None
    )
