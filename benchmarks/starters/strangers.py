"""How many pictures of another organ are called unfamiliar?"""

from pathlib import Path

import numpy as np

from benchmarks.starters.folds import Fold
from scopewise_inference.clips import spread
from scopewise_media.stills import decode_picture
from scopewise_media.viewfinder import Viewfinder

PICTURES = 150


def measure(folds: list[Fold], others: list[Path]) -> dict[str, float]:
    """The share of each folder's usable pictures, in the mean over folds."""
    shares = {}
    for folder in others:
        files, flags = sorted(folder.rglob("*.jpg")), []
        for number in spread(len(files), PICTURES):
            frame = Viewfinder().look(decode_picture(files[number].read_bytes()), 0)
            if not frame.fault:
                # The folds of a starter have one trunk.
                tokens = folds[0].analyser.encode(frame.picture)
                flags += [fold.analyser.lookout.is_unfamiliar(tokens) for fold in folds]
        shares[folder.name] = round(float(np.mean(flags)), 3)
    return shares
