"""Does the phase model give up an early mistake? Streams open with frames of a wrong phase."""

import numpy as np

from benchmarks.starters.folds import Fold
from scopewise_inference.tasks.surgery.analyser import SurgeryAnalyser
from scopewise_schemas.options import Options

MISLEADING = 10
STRETCHES = {"frames 1 to 10": (0, 10), "frames 11 to 30": (10, 30), "frames 31 to 100": (30, 100)}


def measure(folds: list[Fold]) -> dict[str, dict[str, float]]:
    """Accuracy on an operation's first frames, with and without its last ones shown before them."""
    hits: dict[str, list[list[bool]]] = {"as filmed": [], "misled": []}
    for fold in folds:
        analyser = fold.analyser
        assert isinstance(analyser, SurgeryAnalyser)
        for case in fold.unseen:
            steps = case.count_steps()
            if steps < 100 + MISLEADING or case.shots[0].phase == case.shots[-1].phase:
                continue
            late = case.usable(range(steps - MISLEADING, steps))
            wrong = [analyser.encode(take.frame.picture) for take in late]
            early = [(t.shot, analyser.encode(t.frame.picture)) for t in case.usable(range(100))]
            for name, opening in (("as filmed", []), ("misled", wrong)):
                tracker = analyser.start(Options())
                for second, tokens in enumerate(opening):
                    tracker.follow(tokens, second)
                hits[name].append(
                    [
                        tracker.follow(tokens, len(opening) + shot.time_s).phase == shot.phase
                        for shot, tokens in early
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
