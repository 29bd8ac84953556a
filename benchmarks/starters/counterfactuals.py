"""Checks that a counterfactual changes only the lesion, and that it then looks more benign."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.starters.folds import Fold, some_samples
from scopewise_inference.analyser import model_input
from scopewise_inference.runtime import Floats
from scopewise_media.drawing import stamp_synthetic
from scopewise_media.frame import Mask, Picture, resize
from scopewise_media.stills import decode_picture, encode_png
from scopewise_models.backbones import IMAGENET
from scopewise_training.data.cases import CaseSample
from scopewise_training.tasks.colposcopy.clock_labels import enclosed

SIZE, GRID = 224, 14
TOP_CELLS = 10


class LabelledCells(NamedTuple):
    cells: Floats
    lesion: Mask


class CellEncoder:
    def __init__(self) -> None:
        self._network = timm.create_model(
            "resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=[3]
        ).eval()

    @torch.no_grad()
    def cells(self, picture: Picture) -> Floats:
        mean, deviation = torch.tensor(IMAGENET)[:, :, None, None]
        (features,) = self._network(
            (torch.from_numpy(model_input(picture, SIZE)) - mean) / deviation
        )
        return np.asarray(features[0].flatten(1).T.numpy(), np.float32)

    def labelled(self, picture: Picture, area: Mask) -> LabelledCells:
        return LabelledCells(
            self.cells(picture), resize(area.astype(np.float32), GRID, GRID).ravel() > 0.5
        )


class ReferenceClassifier:
    """Finds lesions by a regression on ResNet-18's cells, and so shares nothing with MedVCR."""

    def __init__(self, examples: Sequence[LabelledCells]) -> None:
        cells, lesion = (np.concatenate(column) for column in zip(*examples, strict=True))
        regression = LogisticRegression(C=1e-3, class_weight="balanced", max_iter=300)
        self._model = make_pipeline(StandardScaler(), regression).fit(cells, lesion)

    def score(self, cells: Floats) -> float:
        """Return the mean logit of the most suspicious cells."""
        return float(np.sort(self._model.decision_function(cells))[-TOP_CELLS:].mean())


FRAMES_EACH = 8
BLUR = 0.03
"""This is the plain blur's standard deviation, as a share of the picture's shorter side."""
SHOWN, SHEET_COLUMNS, TILE = 24, 4, (240, 190)


@dataclass(frozen=True)
class Comparison:
    observed: Picture
    benign: Picture
    area: Mask
    scores: tuple[float, ...]
    """The reference classifier gives these to the observed, benign and blurred pictures."""

    @property
    def change(self) -> np.ndarray:
        return np.asarray(cv2.absdiff(self.observed, self.benign).mean(2))


def measure(folds: list[Fold], sheet: Path | None) -> dict[str, float]:
    encoder, comparisons = CellEncoder(), []
    samples = [[*some_samples(fold.unseen, FRAMES_EACH)] for fold in folds]
    examples = [
        [encoder.labelled(sample.frame.picture, _area(sample)) for sample in own] for own in samples
    ]
    for number, fold in enumerate(folds):
        classifier = ReferenceClassifier(
            [one for n, other in enumerate(examples) if n != number for one in other]
        )
        for sample in samples[number]:
            observed, benign = sample.frame.picture, _benign(fold, sample)
            pictures = observed, benign, _blurred(observed, (observed != benign).any(2))
            scores = tuple(classifier.score(encoder.cells(picture)) for picture in pictures)
            comparisons.append(Comparison(observed, benign, _area(sample), scores))
    if sheet:
        sheet.write_bytes(encode_png(_sheet([one for one in comparisons if one.area.any()])))
    return {name: round(float(value), 3) for name, value in _figures(comparisons).items()}


def _figures(comparisons: list[Comparison]) -> dict[str, float]:
    has_lesion = np.array([one.area.any() for one in comparisons])
    redrawn = np.array([one.change.any() for one in comparisons])
    observed, benign, blurred = np.array([one.scores for one in comparisons]).T
    lesions = [one for one in comparisons if one.area.any()]
    inside = np.mean([one.change[one.area].mean() for one in lesions])
    outside = np.mean([one.change[~one.area].mean() for one in lesions if not one.area.all()])
    return {
        "pictures with a lesion": has_lesion.sum(),
        "pictures without": (~has_lesion).sum(),
        "the judge's AUC": roc_auc_score(has_lesion, observed),
        "change inside the mask, against outside": inside / outside,
        "lesions that are redrawn": redrawn[has_lesion].mean(),
        "lesions whose score falls": (benign < observed)[has_lesion].mean(),
        "redrawn lesions whose score falls": (benign < observed)[has_lesion & redrawn].mean(),
        "mean fall of the logit": (observed - benign)[has_lesion].mean(),
        "mean fall under a plain blur": (observed - blurred)[has_lesion].mean(),
        "redrawn lesions that fall more than blurred": (benign < blurred)[
            has_lesion & redrawn
        ].mean(),
        "normal pictures that are unchanged": 1 - redrawn[~has_lesion].mean(),
        "their mean change, of 255": np.mean(
            [t.change.mean() for t in comparisons if not t.area.any()]
        ),
    }


def _area(sample: CaseSample) -> Mask:
    mask = sample.mask()
    if mask is None:
        return np.zeros(sample.frame.picture.shape[:2], bool)
    return enclosed(mask) if sample.annotation.stage else mask


def _benign(fold: Fold, sample: CaseSample) -> Picture:
    """Return the counterfactual as it is served, less the stamp, which is no change of tissue."""
    analysis, observed = fold.analyse_alone(sample), sample.frame.picture
    name = next(i.url for i in analysis.result.images if i.kind == "benign_counterfactual")
    stamp = stamp_synthetic(np.zeros_like(observed)) == stamp_synthetic(np.full_like(observed, 255))
    return np.where(stamp, observed, decode_picture(analysis.pictures[name]))


def _blurred(picture: Picture, region: Mask) -> Picture:
    side = min(picture.shape[:2])
    opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 0.005 * side)[..., None]
    smooth = cv2.GaussianBlur(picture, (0, 0), BLUR * side)
    return np.asarray(np.rint(opacity * smooth + (1 - opacity) * picture), np.uint8)


def _sheet(lesions: list[Comparison]) -> Picture:
    chosen = np.random.default_rng(0).choice(len(lesions), SHOWN, replace=len(lesions) < SHOWN)
    pairs = [
        np.hstack([resize(lesions[n].observed, *TILE), resize(lesions[n].benign, *TILE)])
        for n in chosen
    ]
    padded = [np.pad(pair, ((3, 3), (6, 6), (0, 0)), constant_values=255) for pair in pairs]
    rows = range(0, SHOWN, SHEET_COLUMNS)
    return np.vstack([np.hstack(padded[first : first + SHEET_COLUMNS]) for first in rows])
