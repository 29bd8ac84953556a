"""Prints each figure as a line of JSON as soon as it is known, and the main ones as a table."""

import json
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Self

from benchmarks.speed.targets import Target


def show(name: str, **figures: object) -> None:
    print(json.dumps({"figure": name, **figures}), flush=True)


def spread(values: Sequence[float]) -> str:
    """The median of the rounds, with the lowest and the highest."""
    middle, low, high = (f"{pick(values):.3g}" for pick in (median, min, max))
    return f"{float(middle):g}" + (f" [{float(low):g}, {float(high):g}]" if values[1:] else "")


def quotients(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Round by round, since a machine's speed drifts."""
    return [one / other for one, other in zip(above, below, strict=True)]


def ratios(above: Sequence[float], below: Sequence[float]) -> str:
    return spread(quotients(above, below))


class Report:
    """Collects the figures that have a target, and prints their table however the run ends."""

    def __init__(self) -> None:
        self.failures: list[str] = []
        self._rows: list[Sequence[str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._rows:
            head = ["Figure", "Task", "Measured", "Target", "Met", "Note"]
            for row in (head, ["---"] * len(head), *self._rows):
                print(f"| {' | '.join(row)} |")
        if self.failures:
            print(f"These failed: {'; '.join(self.failures)}.")

    def judge(self, target: Target, task: str, rounds: Sequence[float], note: str = "") -> None:
        measured, is_met = spread(rounds), target.is_met(median(rounds))
        show(target.name, task=task, measured=measured, target=target.bound, met=is_met, note=note)
        self._rows.append(
            [target.name, task, measured, target.bound, "yes" if is_met else "no", note]
        )

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Note a failure and go on, so that it costs no other figure."""
        started_at = time.perf_counter()
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(name)
            show(name, failed=repr(error))
        else:
            show(name, took_s=round(time.perf_counter() - started_at))
