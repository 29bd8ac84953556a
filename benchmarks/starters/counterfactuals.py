"""Do the pictures change the lesion and nothing else, and does it then look more benign?"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold, some_takes
from benchmarks.starters.judge import Eye, Judge
from scopewise_media.drawing import stamp_synthetic
from scopewise_media.frame import Mask, Picture, resize
from scopewise_media.stills import decode_picture, encode_png
from scopewise_training.data.cases import Take
from scopewise_training.tasks.colposcopy.clock_labels import enclosed

FRAMES_EACH = 8
BLUR = 0.03
"""The plain blur's standard deviation, as a share of the picture's shorter side."""
SHOWN, SHEET_COLUMNS, TILE = 24, 4, (240, 190)


@dataclass(frozen=True)
class Trial:
    observed: Picture
    benign: Picture
    area: Mask
    scores: tuple[float, ...]
    """The judge's, of the observed picture, the benign one and the blurred one."""

    @property
    def change(self) -> np.ndarray:
        return np.asarray(cv2.absdiff(self.observed, self.benign).mean(2))


def measure(folds: list[Fold], sheet: Path | None) -> dict[str, float]:
    eye, trials = Eye(), []
    takes = [[*some_takes(fold.unseen, FRAMES_EACH)] for fold in folds]
    lessons = [[eye.lesson(take.frame.picture, _area(take)) for take in own] for own in takes]
    for number, fold in enumerate(folds):
        judge = Judge([one for n, other in enumerate(lessons) if n != number for one in other])
        for take in takes[number]:
            observed, benign = take.frame.picture, _benign(fold, take)
            pictures = observed, benign, _blurred(observed, (observed != benign).any(2))
            scores = tuple(judge.score(eye.cells(picture)) for picture in pictures)
            trials.append(Trial(observed, benign, _area(take), scores))
    if sheet:
        sheet.write_bytes(encode_png(_sheet([one for one in trials if one.area.any()])))
    return {name: round(float(value), 3) for name, value in _figures(trials).items()}


def _figures(trials: list[Trial]) -> dict[str, float]:
    sick = np.array([one.area.any() for one in trials])
    redrawn = np.array([one.change.any() for one in trials])
    observed, benign, blurred = np.array([one.scores for one in trials]).T
    lesions = [one for one in trials if one.area.any()]
    inside = np.mean([one.change[one.area].mean() for one in lesions])
    outside = np.mean([one.change[~one.area].mean() for one in lesions if not one.area.all()])
    return {
        "pictures with a lesion": sick.sum(),
        "pictures without": (~sick).sum(),
        "the judge's AUC": roc_auc_score(sick, observed),
        "change inside the mask, against outside": inside / outside,
        "lesions that are redrawn": redrawn[sick].mean(),
        "lesions whose score falls": (benign < observed)[sick].mean(),
        "redrawn lesions whose score falls": (benign < observed)[sick & redrawn].mean(),
        "mean fall of the logit": (observed - benign)[sick].mean(),
        "mean fall under a plain blur": (observed - blurred)[sick].mean(),
        "redrawn lesions that fall more than blurred": (benign < blurred)[sick & redrawn].mean(),
        "normal pictures that are unchanged": 1 - redrawn[~sick].mean(),
        "their mean change, of 255": np.mean([t.change.mean() for t in trials if not t.area.any()]),
    }


def _area(take: Take) -> Mask:
    mask = take.mask()
    if mask is None:
        return np.zeros(take.frame.picture.shape[:2], bool)
    return enclosed(mask) if take.shot.stage else mask


def _benign(fold: Fold, take: Take) -> Picture:
    """As it is served, less the stamp, which is no change to the tissue."""
    analysis, observed = fold.analyse_alone(take), take.frame.picture
    name = next(i.url for i in analysis.result.images if i.kind == "benign_counterfactual")
    stamp = stamp_synthetic(np.zeros_like(observed)) == stamp_synthetic(np.full_like(observed, 255))
    return np.where(stamp, observed, decode_picture(analysis.pictures[name]))


def _blurred(picture: Picture, region: Mask) -> Picture:
    side = min(picture.shape[:2])
    opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 0.005 * side)[..., None]
    smooth = cv2.GaussianBlur(picture, (0, 0), BLUR * side)
    return np.asarray(np.rint(opacity * smooth + (1 - opacity) * picture), np.uint8)


def _sheet(lesions: list[Trial]) -> Picture:
    chosen = np.random.default_rng(0).choice(len(lesions), SHOWN, replace=len(lesions) < SHOWN)
    pairs = [
        np.hstack([resize(lesions[n].observed, *TILE), resize(lesions[n].benign, *TILE)])
        for n in chosen
    ]
    padded = [np.pad(pair, ((3, 3), (6, 6), (0, 0)), constant_values=255) for pair in pairs]
    rows = range(0, SHOWN, SHEET_COLUMNS)
    return np.vstack([np.hstack(padded[first : first + SHEET_COLUMNS]) for first in rows])
