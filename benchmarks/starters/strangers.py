"""How many pictures of another organ are called unfamiliar?"""

from pathlib import Path

import numpy as np

from benchmarks.starters.folds import Fold
from scopewise_inference.reader import spread
from scopewise_media.fov import FovCropper
from scopewise_media.stills import decode_picture

PICTURES = 150


def measure(folds: list[Fold], others: list[Path]) -> dict[str, float]:
    """The share of each folder's usable pictures, in the mean over folds."""
    shares = {}
    for folder in others:
        files, flags = sorted(folder.rglob("*.jpg")), []
        for number in spread(len(files), PICTURES):
            frame = FovCropper().crop(decode_picture(files[number].read_bytes()), 0)
            if not frame.fault:
                # The folds of a starter have one trunk.
                tokens = folds[0].analyser.encode(frame.picture)
                flags += [fold.analyser.ood_detector.is_unfamiliar(tokens) for fold in folds]
        shares[folder.name] = round(float(np.mean(flags)), 3)
    return shares
