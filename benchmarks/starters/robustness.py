"""Checks how the folds' models bear clutter, a misleading start, and pictures of other organs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.starters.folds import Fold, some_samples
from scopewise_inference.reader import evenly_spaced
from scopewise_inference.tasks.surgery.analyser import SurgeryAnalyser
from scopewise_media.fov import FovCropper
from scopewise_media.frame import Picture
from scopewise_media.stills import decode_picture
from scopewise_schemas.options import Options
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


def measure_clutter(folds: list[Fold]) -> dict[str, dict[str, float]]:
    """Score unseen frames with and without borders and insets. A rejected frame scores 0."""
    labels, scores = [], defaultdict(list)
    for fold in folds:
        for sample in some_samples(fold.unseen, FRAMES_EACH):
            labels.append(bool(sample.annotation.lesion))
            for name, change in CHANGES.items():
                frame = FovCropper().crop(change(sample.frame.picture), 0)
                result = fold.analyse_alone(replace(sample, frame=frame)).result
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


MISLEADING = 10
STRETCHES = {"frames 1 to 10": (0, 10), "frames 11 to 30": (10, 30), "frames 31 to 100": (30, 100)}


def measure_recovery(folds: list[Fold]) -> dict[str, dict[str, float]]:
    """Measure whether the phase model gives up an early mistake.

    An operation's first frames are scored with and without its last ones shown before them.
    """
    hits: dict[str, list[list[bool]]] = {"as filmed": [], "misled": []}
    for fold in folds:
        analyser = fold.analyser
        assert isinstance(analyser, SurgeryAnalyser)
        for case in fold.unseen:
            steps = case.count_steps()
            if steps < 100 + MISLEADING or case.annotations[0].phase == case.annotations[-1].phase:
                continue
            late = case.usable(range(steps - MISLEADING, steps))
            wrong = [analyser.encode(sample.frame.picture) for sample in late]
            early = [
                (t.annotation, analyser.encode(t.frame.picture)) for t in case.usable(range(100))
            ]
            for name, opening in (("as filmed", []), ("misled", wrong)):
                tracker = analyser.start(Options())
                for second, tokens in enumerate(opening):
                    tracker.follow(tokens, second)
                hits[name].append(
                    [
                        tracker.follow(tokens, len(opening) + annotation.time_s).phase
                        == annotation.phase
                        for annotation, tokens in early
                    ]
                )
    return {
        name: {
            "operations": len(rows),
            **{
                words: round(float(np.mean([hit for row in rows for hit in row[first:end]])), 3)
                for words, (first, end) in STRETCHES.items()
            },
        }
        for name, rows in hits.items()
    }


PICTURES = 150


def measure_out_of_distribution(folds: list[Fold], others: list[Path]) -> dict[str, float]:
    """Return the share of each folder's usable pictures that the folds call unfamiliar."""
    shares = {}
    for folder in others:
        files, flags = sorted(folder.rglob("*.jpg")), []
        for number in evenly_spaced(len(files), PICTURES):
            frame = FovCropper().crop(decode_picture(files[number].read_bytes()), 0)
            if not frame.fault:
                # The folds of a starter have one backbone, and crop much alike.
                tokens = folds[0].analyser.as_judged(frame.picture)
                flags += [fold.analyser.ood_detector.is_unfamiliar(tokens) for fold in folds]
        shares[folder.name] = round(float(np.mean(flags)), 3)
    return shares
