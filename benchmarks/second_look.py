"""Measures what Eq. 12 adds to a detector, as a second look at its best candidate lesion.

    python -m benchmarks.second_look DATA... --config RECIPE --bundle BUNDLE [--bundle BUNDLE]...

The candidate is redrawn as benign, and the detector reads the picture again. The frame's logit
becomes `observed + weight * (observed - benign)`, both at the candidate's cell. The paper's weight
is 1. Another is fitted on the recipe's validation patients. Both are scored on its test patients
of centres that no training picture is known to come from.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, stdev

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from scopewise_inference.registry import open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks.colonoscopy.outlines import OutlineAnalyser
from scopewise_inference.tasks.colonoscopy.tracking import find_candidates
from scopewise_media.frame import Mask, Picture, resize
from scopewise_schemas.base import Task
from scopewise_schemas.options import Options
from scopewise_training.data.cases import Case
from scopewise_training.settings import read_overrides
from scopewise_training.train import make_plan

EVERY = 3
"""Of a sequence, every third frame is read."""
WEIGHTS = (0, 0.25, 0.5, 1, 2, 4)


def flat(picture: Picture, region: Mask) -> Picture:
    """Fill the region with the mean colour of its rim."""
    rim = (cv2.dilate(region.astype(np.uint8), np.ones((9, 9), np.uint8)) > 0) & ~region
    colour = picture[rim if rim.any() else region].mean(0).astype(np.uint8)
    return np.where(region[..., None], colour, picture)


def blurred(picture: Picture, region: Mask) -> Picture:
    smooth = cv2.GaussianBlur(picture, (0, 0), max(np.sqrt(region.sum()) / 4, 1))
    return np.where(region[..., None], smooth, picture)


def _logits(analyser: OutlineAnalyser, cases: list[Case]) -> Iterator[list[float]]:
    """Yield each frame's label and logit, and its logit after each kind of redrawing."""
    size, redraws = analyser.manifest.preprocessing.size, _redraws(analyser).values()
    for case in cases:
        for sample in case.usable(range(0, case.count_steps(), EVERY)):
            found = analyser.detect(picture := resize(sample.frame.picture, size, size))
            outline = find_candidates(found.mask, found.presence)[0].outline
            drawn = cv2.fillPoly(np.zeros((size, size), np.uint8), [np.int32(outline * size)], 1)
            region, cell = cv2.dilate(drawn, np.ones((7, 7))) > 0, found.presence.argmax()
            again = [analyser.detect(one(picture, region)).presence.flat[cell] for one in redraws]
            yield [bool(sample.annotation.lesion), found.logit, *again]


def _redraws(analyser: OutlineAnalyser) -> dict[str, Callable[[Picture, Mask], Picture]]:
    def generated(picture: Picture, region: Mask) -> Picture:
        return analyser._redraw(picture, region, Options(), 0)

    return {"a constant": flat, "a blur": blurred, "the generator": generated}


def _auc(table: np.ndarray, column: int, weight: float) -> float:
    observed = table[:, 1]
    return roc_auc_score(table[:, 0], observed + weight * (observed - table[:, column]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--bundle", type=Path, action="append", required=True)
    given = parser.parse_args()
    split = make_plan(Task.COLONOSCOPY, given.data, None, read_overrides(given.config, [])).split
    known = {case.centre for case in split.train} - {None}
    unseen = [case for case in split.test if case.centre not in known]

    rows: dict[str, list[tuple[float, float, float]]] = {}
    for folder in given.bundle:
        analyser = open_analyser(folder, Runtime("cpu"))
        validation, test = (np.array([*_logits(analyser, c)]) for c in (split.validation, unseen))
        rows.setdefault("none", []).append((_auc(test, 1, 0), _auc(test, 1, 0), 0))
        for column, name in enumerate(_redraws(analyser), 2):
            fitted = max(WEIGHTS, key=lambda weight: _auc(validation, column, weight))
            scores = _auc(test, column, 1), _auc(test, column, fitted), fitted
            rows.setdefault(name, []).append(scores)
        print(folder.name, len(test), "frames", {name: row[-1] for name, row in rows.items()})
    print("| Counterfactual | AUC at weight 1 | AUC at the fitted weight | Fitted weights |")
    for name, results in rows.items():
        *aucs, weights = zip(*results, strict=True)
        cells = [f"{mean(a):.3f}" + (f" ± {stdev(a):.3f}" if a[1:] else "") for a in aucs]
        print(f"| {name} | {' | '.join(cells)} | {', '.join(map(str, weights))} |")


if __name__ == "__main__":
    main()
