"""A lesion classifier that shares nothing with MedVCR: ResNet-18's cells, and a regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from scopewise_inference.analyser import model_input
from scopewise_inference.runtime import Floats
from scopewise_media.frame import Mask, Picture, resize
from scopewise_models.backbones import IMAGENET

SIZE, GRID = 224, 14
TOP_CELLS = 10


class Lesson(NamedTuple):
    cells: Floats
    lesion: Mask


class Eye:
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

    def lesson(self, picture: Picture, area: Mask) -> Lesson:
        return Lesson(
            self.cells(picture), resize(area.astype(np.float32), GRID, GRID).ravel() > 0.5
        )


class Judge:
    def __init__(self, lessons: Sequence[Lesson]) -> None:
        cells, lesion = (np.concatenate(column) for column in zip(*lessons, strict=True))
        regression = LogisticRegression(C=1e-3, class_weight="balanced", max_iter=300)
        self._model = make_pipeline(StandardScaler(), regression).fit(cells, lesion)

    def score(self, cells: Floats) -> float:
        """The mean logit of the most suspicious cells."""
        return float(np.sort(self._model.decision_function(cells))[-TOP_CELLS:].mean())
