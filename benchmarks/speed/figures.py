"""Prints each figure as a line of JSON, as soon as it is known."""

import json
from collections.abc import Sequence
from statistics import median


def show(name: str, **figures: object) -> None:
    print(json.dumps({"figure": name, **figures}), flush=True)


def spread(values: Sequence[float]) -> str:
    """The median of the rounds, with the lowest and the highest."""
    middle, low, high = (f"{pick(values):.3g}" for pick in (median, min, max))
    return f"{float(middle):g}" + (f" [{float(low):g}, {float(high):g}]" if values[1:] else "")


def ratios(above: Sequence[float], below: Sequence[float]) -> str:
    """Round by round, since a machine's speed drifts."""
    return spread([one / other for one, other in zip(above, below, strict=True)])
