"""python -m benchmarks.starters CHECK FOLDS DATA, where FOLDS is the --out of `crossvalidate`.

It may be a single bundle too, but not for `counterfactuals`, whose judge learns from other folds.
"""

import argparse
import json
from pathlib import Path

from benchmarks.starters import counterfactuals, robustness
from benchmarks.starters.folds import open_folds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "check", choices=["clutter", "counterfactuals", "recovery", "out-of-distribution"]
)
parser.add_argument("folds", type=Path)
parser.add_argument("data")
parser.add_argument("--other", action="append", default=[], help="A folder of another organ.")
parser.add_argument("--sheet", type=Path, help="A PNG file for 24 random counterfactuals.")
arguments = parser.parse_args()

folds = open_folds(arguments.folds, arguments.data)
checks = {
    "clutter": lambda: robustness.measure_clutter(folds),
    "counterfactuals": lambda: counterfactuals.measure(folds, arguments.sheet),
    "recovery": lambda: robustness.measure_recovery(folds),
    "out-of-distribution": lambda: robustness.measure_out_of_distribution(
        folds, [*map(Path, arguments.other)]
    ),
}
print(json.dumps(checks[arguments.check](), indent=1))
