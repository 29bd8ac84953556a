"""Tells a cervix with an acetowhite area from one without, and shares no weights with a starter."""

from collections.abc import Sequence

import cv2
import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from scopewise_inference.analyser import model_input
from scopewise_inference.runtime import Floats
from scopewise_media.frame import Picture
from scopewise_models.backbones import IMAGENET

SIZE = 224
WINDOW = 5 / 6
"""It sees a square about the labelled os, with this share of the picture's shorter side."""
FOCUS = 0.35
"""Its cells are averaged with Gaussian weights of this width, as a share of that square."""


class JudgeEncoder:
    def __init__(self) -> None:
        self._network = timm.create_model(
            "convnext_tiny.fb_in22k", pretrained=True, features_only=True, out_indices=[2, 3]
        ).eval()

    @torch.no_grad()
    def features(self, picture: Picture, os: tuple[float, float] | None) -> Floats:
        side, centre = (
            round(WINDOW * min(picture.shape[:2])),
            np.multiply(os or 0.5, picture.shape[1::-1]),
        )
        square = cv2.getRectSubPix(picture, (side, side), centre.tolist())
        mean, deviation = torch.tensor(IMAGENET)[:, :, None, None]
        pooled = []
        for cells in self._network(
            (torch.from_numpy(model_input(square, SIZE)) - mean) / deviation
        ):
            axis = (torch.arange(cells.shape[2]) + 0.5) / cells.shape[2] - 0.5
            weights = (-(axis**2 + axis[:, None] ** 2) / FOCUS**2).exp()
            pooled.append((cells[0] * weights).sum((1, 2)) / weights.sum())
        return torch.cat(pooled).numpy()


def fit_judge(features: Sequence[Floats], has_lesion: Sequence[bool]) -> Pipeline:
    regression = LogisticRegression(C=0.003, class_weight="balanced")
    return make_pipeline(StandardScaler(), regression).fit(features, has_lesion)
