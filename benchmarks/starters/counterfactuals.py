"""Checks that a benign picture changes only the lesion, and that it then looks more benign."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold, some_samples
from benchmarks.starters.judge import JudgeEncoder, fit_judge
from scopewise_inference.reader import evenly_spaced
from scopewise_media.drawing import stamp_synthetic
from scopewise_media.frame import Mask, Picture, resize
from scopewise_media.stills import decode_picture, encode_png
from scopewise_schemas.base import Task
from scopewise_training.data.cases import CaseSample
from scopewise_training.tasks.colposcopy.fills import filled

PICTURES_EACH, BREASTS = 8, 40
BLUR = 0.03
"""This is the plain blur's standard deviation, as a share of the picture's shorter side."""
SHOWN = 20
TILES = {Task.COLPOSCOPY: (2, (480, 320)), Task.MAMMOGRAPHY: (5, (200, 400))}
"""A sheet has this many pairs in a row, and pictures of this size."""


@dataclass(frozen=True)
class Comparison:
    sample: CaseSample
    benign: Picture
    """It is the observed picture where the benign one is withheld."""
    is_withheld: bool
    area: Mask

    @property
    def observed(self) -> Picture:
        return self.sample.frame.picture

    @property
    def change(self) -> np.ndarray:
        return np.asarray(cv2.absdiff(self.observed, self.benign).mean(2))


def measure(folds: list[Fold], sheet: Path | None) -> dict[str, float]:
    task, by_fold = folds[0].analyser.model.task, []
    for fold in folds:
        chosen = evenly_spaced(
            len(fold.unseen), BREASTS if task is Task.MAMMOGRAPHY else len(fold.unseen)
        )
        samples = some_samples([fold.unseen[number] for number in sorted(chosen)], PICTURES_EACH)
        by_fold.append([_compare(fold, sample) for sample in samples])
    comparisons = [one for own in by_fold for one in own]
    if sheet:
        redrawn = [one for one in comparisons if one.area.any() and one.change.any()]
        sheet.write_bytes(encode_png(_sheet(redrawn, *TILES[task])))
    figures = _changes(comparisons) | (_judged(by_fold) if task is Task.COLPOSCOPY else {})
    return {name: round(float(value), 3) for name, value in figures.items()}


def _compare(fold: Fold, sample: CaseSample) -> Comparison:
    """Take the benign picture as it is served, less the stamp, which is no change of tissue."""
    analysis, observed, mask = fold.analyse_alone(sample), sample.frame.picture, sample.mask()
    area = np.zeros(observed.shape[:2], bool) if mask is None else filled(mask, sample.os())
    names = [image.url for image in analysis.result.images if image.kind == "benign_counterfactual"]
    if not names:
        return Comparison(sample, observed, True, area)
    stamp = stamp_synthetic(np.zeros_like(observed)) == stamp_synthetic(np.full_like(observed, 255))
    benign = np.where(stamp, observed, decode_picture(analysis.pictures[names[0]]))
    return Comparison(sample, benign, False, area)


def _changes(comparisons: list[Comparison]) -> dict[str, float]:
    lesions = [one for one in comparisons if one.area.any()]
    normal = [one for one in comparisons if not one.area.any()]
    inside = np.mean([one.change[one.area].mean() for one in lesions])
    outside = np.mean([one.change[~one.area].mean() for one in lesions if not one.area.all()])
    figures = {
        "pictures with a lesion": len(lesions),
        "change inside the mask, against outside": inside / outside,
        "lesions that are redrawn": np.mean([one.change.any() for one in lesions]),
        "lesions whose picture is withheld": np.mean([one.is_withheld for one in lesions]),
    }
    if normal:
        figures["pictures without a lesion"] = len(normal)
        figures["normal pictures that are not redrawn"] = np.mean(
            [not one.change.any() for one in normal]
        )
        figures["normal pictures whose benign one is withheld"] = np.mean(
            [one.is_withheld for one in normal]
        )
    return figures


def _judged(by_fold: list[list[Comparison]]) -> dict[str, float]:
    """Score each fold's pictures with a judge that learned from the other folds."""
    encoder, scores, falls = JudgeEncoder(), [], []
    seen = [[encoder.features(one.observed, one.sample.os()) for one in own] for own in by_fold]
    truth = [[one.area.any() for one in own] for own in by_fold]
    for number, own in enumerate(by_fold):
        others = [n for n in range(len(by_fold)) if n != number]
        judge = fit_judge(
            [f for n in others for f in seen[n]], [t for n in others for t in truth[n]]
        )
        for one, score in zip(own, judge.decision_function(seen[number]), strict=True):
            scores.append(score)
            if one.area.any() and one.change.any():
                pictures = one.benign, _blurred(one.observed, one.change > 0)
                features = [encoder.features(picture, one.sample.os()) for picture in pictures]
                falls.append(score - judge.decision_function(features))
    benign, blurred = np.array(falls).T
    return {
        "the judge's AUC": roc_auc_score(np.concatenate(truth), scores),
        "redrawn lesions whose score falls": (benign > 0).mean(),
        "mean fall of the logit": benign.mean(),
        "mean fall under a plain blur": blurred.mean(),
        "redrawn lesions that fall more than blurred": (benign > blurred).mean(),
    }


def _blurred(picture: Picture, region: Mask) -> Picture:
    side = min(picture.shape[:2])
    opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 0.005 * side)[..., None]
    smooth = cv2.GaussianBlur(picture, (0, 0), BLUR * side)
    return np.asarray(np.rint(opacity * smooth + (1 - opacity) * picture), np.uint8)


def _sheet(lesions: list[Comparison], columns: int, tile: tuple[int, int]) -> Picture:
    chosen = np.random.default_rng(0).choice(len(lesions), SHOWN, replace=len(lesions) < SHOWN)
    pairs = [
        np.hstack([resize(lesions[n].observed, *tile), resize(lesions[n].benign, *tile)])
        for n in chosen
    ]
    padded = [np.pad(pair, ((3, 3), (6, 6), (0, 0)), constant_values=255) for pair in pairs]
    return np.vstack(
        [np.hstack(padded[first : first + columns]) for first in range(0, SHOWN, columns)]
    )
