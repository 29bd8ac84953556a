"""python -m benchmarks.starters CHECK FOLDS DATA, where FOLDS is the --out of `crossvalidate`.

It may be a single bundle too, but not for colposcopy's `counterfactuals`, whose judge learns from
other folds.
"""

import argparse
import json
from pathlib import Path

from benchmarks.starters import counterfactuals, robustness, second_look, shifts, swede
from benchmarks.starters.folds import open_folds

CHECKS = {
    "clutter": robustness.measure_clutter,
    "counterfactuals": lambda folds: counterfactuals.measure(folds, arguments.sheet),
    "out-of-distribution": lambda folds: robustness.measure_out_of_distribution(
        folds, arguments.other
    ),
    "recovery": robustness.measure_recovery,
    "second-look": second_look.measure,
    "shifts": shifts.measure,
    "swede": lambda folds: swede.measure(folds, Path(arguments.data, "swede.csv")),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("check", choices=CHECKS)
parser.add_argument("folds", type=Path)
parser.add_argument("data")
parser.add_argument(
    "--other", action="append", type=Path, default=[], help="A folder of another organ."
)
parser.add_argument("--sheet", type=Path, help="A PNG file for 20 random benign pictures.")
arguments = parser.parse_args()

print(json.dumps(CHECKS[arguments.check](open_folds(arguments.folds, arguments.data)), indent=1))
