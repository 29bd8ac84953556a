"""Do borders and insets drive the polyp score? Unseen frames are scored with and without them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold, some_takes
from scopewise_media.fov import FovCropper
from scopewise_media.frame import Picture
from scopewise_schemas.results import ColonoscopyResult

FRAMES_EACH = 4


def _wide_borders(picture: Picture) -> Picture:
    side = picture.shape[1] // 4
    return np.pad(picture, ((0, 0), (side, side), (0, 0)), constant_values=6)


def _green_inset(picture: Picture) -> Picture:
    height, width = picture.shape[:2]
    covered = picture.copy()
    covered[height * 3 // 4 :, : width // 4] = (20, 110, 90)
    return covered


def _blue_banner(picture: Picture) -> Picture:
    covered = picture.copy()
    covered[: len(picture) // 12] = (30, 60, 170)
    return covered


CHANGES: dict[str, Callable[[Picture], Picture]] = {
    "as filmed": lambda picture: picture,
    "wide dark borders": _wide_borders,
    "green inset": _green_inset,
    "blue banner": _blue_banner,
}
"""In PolypGen, only frames without a polyp have these."""


def measure(folds: list[Fold]) -> dict[str, dict[str, float]]:
    """A frame that is turned away scores 0."""
    labels, scores = [], defaultdict(list)
    for fold in folds:
        for take in some_takes(fold.unseen, FRAMES_EACH):
            labels.append(bool(take.shot.lesion))
            for name, change in CHANGES.items():
                frame = FovCropper().crop(change(take.frame.picture), 0)
                result = fold.analyse_alone(replace(take, frame=frame)).result
                assert isinstance(result, ColonoscopyResult)
                scores[name].append(result.frames[0].score if result.frames else 0)
    polyp, plain = np.array(labels), np.array(scores["as filmed"])
    return {
        name: {
            "frames": len(polyp),
            "mean score with a polyp": round(changed[polyp].mean(), 3),
            "mean score without": round(changed[~polyp].mean(), 3),
            "mean size of the change": round(np.abs(changed - plain).mean(), 3),
            "AUC if only polyp frames get it": round(
                roc_auc_score(polyp, np.where(polyp, changed, plain)), 3
            ),
        }
        for name, changed in ((name, np.array(row)) for name, row in scores.items())
    }
