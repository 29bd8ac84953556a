"""A result's timeline: lanes of stretches above a curve, on one time axis.

Each lane has a name, so nothing rests on colour. The shortest stretch or peak of the longest
recording still gets a column of pixels.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from scopewise_media.frame import Picture
from scopewise_media.times import timestamp
from scopewise_schemas.results import (
    ColonoscopyResult,
    Episode,
    Result,
    Segment,
    Stretch,
    SurgeryResult,
)

Colour = tuple[int, int, int]

# Blue and orange are Okabe and Ito's.
_BLUE, _PALE_BLUE, _ORANGE = (0, 114, 178), (176, 212, 234), (230, 159, 0)
_INK, _GREY, _PALE_GREY, _PAPER = (28, 32, 38), (120, 126, 134), (236, 238, 241), (255, 255, 255)

_WIDTH, _MARGIN, _LEFT, _RIGHT = 1600, 14, 380, 1550
_COLUMNS = _RIGHT - _LEFT
_LANE_HEIGHT, _CURVE_HEIGHT, _AXIS_HEIGHT, _TEXT_SIZE = 32, 170, 44, 21
_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_MOST_TICKS = 10
_LONGEST_HOLD_S = 2
_FAINTEST = 0.4
"""A stretch that fills only a part of its column is paler, down to this share of its colour."""


class _Lane(NamedTuple):
    name: str
    colour: Colour
    spans: Sequence[tuple[float, float]]


class _Sample(NamedTuple):
    start_s: float
    end_s: float
    low: float
    high: float
    line: float | None = None


def draw_timeline(result: Result) -> Picture | None:
    """None for a result that has no findings in time."""
    match result:
        case ColonoscopyResult(frames=[_, *_]):
            lanes = [_Lane("Episodes", _BLUE, _spans(result.episodes))]
            title, band, samples = "Polyp score", _BLUE, _scores(result)
        case SurgeryResult(steps=[_, *_]):
            lanes = _phase_lanes(result)
            title = "Probability of the\nphase, with its\n95% interval"
            band, samples = _PALE_BLUE, _probabilities(result)
        case _:
            return None
    lanes.append(_Lane("Not assessed", _GREY, _spans(result.not_assessed)))
    # Stills have no duration, and last a second each.
    chart = _Chart(len(lanes), result.input.duration_s or result.input.frames_read)
    for position, lane in enumerate(lanes):
        chart.draw_lane(position, lane)
    chart.draw_curve(title, band, samples)
    if result.model.threshold is not None:
        chart.draw_threshold(result.model.threshold)
    return np.array(chart.image)


def _spans(stretches: Iterable[Episode | Segment | Stretch]) -> list[tuple[float, float]]:
    return [(stretch.start_s, stretch.end_s) for stretch in stretches]


def _scores(result: ColonoscopyResult) -> list[_Sample]:
    """A score stands until the next frame, scored or not, unless there is a hole before that."""
    times_s = [frame.time_s for frame in result.frames]
    starts_s = sorted([*times_s, *(gap.start_s for gap in result.not_assessed)])
    holds_s = {before: after - before for before, after in pairwise(starts_s)}
    usual_s = median(holds_s.values() or [1])
    holds_s = {time_s: hold_s for time_s, hold_s in holds_s.items() if hold_s <= _LONGEST_HOLD_S}
    return [
        _Sample(frame.time_s, frame.time_s + holds_s.get(frame.time_s, usual_s), 0, frame.score)
        for frame in result.frames
    ]


def _probabilities(result: SurgeryResult) -> list[_Sample]:
    return [
        _Sample(
            step.time_s,
            step.time_s + 1,
            *step.intervals[step.phase],
            step.probabilities[step.phase],
        )
        for step in result.steps
    ]


def _phase_lanes(result: SurgeryResult) -> list[_Lane]:
    """Numbered as they first appear. The built-in font has little more than ASCII."""
    lanes = [
        _Lane(
            f"{number}  {phase}" if phase.isascii() and phase.isprintable() else f"Phase {number}",
            _BLUE,
            _spans(segment for segment in result.segments if segment.phase == phase),
        )
        for number, phase in enumerate(dict.fromkeys(one.phase for one in result.segments), 1)
    ]
    unsure = [(step.time_s, step.time_s + 1) for step in result.steps if not step.confident]
    return [*lanes, _Lane("Uncertain", _ORANGE, unsure)]


class _Chart:
    def __init__(self, lanes: int, duration_s: float) -> None:
        self._duration_s = duration_s
        self._top = 2 * _MARGIN + lanes * _LANE_HEIGHT
        self._bottom = self._top + _CURVE_HEIGHT
        self.image = Image.new("RGB", (_WIDTH, self._bottom + _AXIS_HEIGHT), _PAPER)
        self._pen = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(_TEXT_SIZE)
        self._draw_axes()

    def draw_lane(self, position: int, lane: _Lane) -> None:
        top = _MARGIN + position * _LANE_HEIGHT
        bottom = top + _LANE_HEIGHT - 8
        name = self._shortened(lane.name, _LEFT - 2 * _MARGIN)
        self._pen.text((_MARGIN, (top + bottom) / 2), name, _INK, self._font, "lm")
        covered = np.zeros(_COLUMNS)
        for start_s, end_s in lane.spans:
            covered[self._columns(start_s, end_s)] += (
                (end_s - start_s) / self._duration_s * _COLUMNS
            )
        strength = np.where(covered > 0, np.clip(covered, _FAINTEST, 1), 0)[:, None]
        row = (strength * lane.colour + (1 - strength) * _PALE_GREY).round().astype(np.uint8)
        self.image.paste(Image.fromarray(np.tile(row, (bottom - top, 1, 1))), (_LEFT, top))

    def draw_curve(self, title: str, band: Colour, samples: Iterable[_Sample]) -> None:
        """Where samples share a column, the band spans them all and the line is their mean."""
        self._pen.text((_MARGIN, (self._top + self._bottom) / 2), title, _INK, self._font, "lm")
        low, high = np.ones(_COLUMNS), np.full(_COLUMNS, -1.0)
        total, count = np.zeros(_COLUMNS), np.zeros(_COLUMNS)
        for sample in samples:
            columns = self._columns(sample.start_s, sample.end_s)
            low[columns] = np.minimum(low[columns], sample.low)
            high[columns] = np.maximum(high[columns], sample.high)
            if sample.line is not None:
                total[columns] += sample.line
                count[columns] += 1
        for column in np.flatnonzero(high >= 0).tolist():
            x = _LEFT + column
            self._pen.line((x, self._y(high[column]), x, self._y(low[column])), band)
        for run in _runs(count > 0):
            line = [(_LEFT + column, self._y(total[column] / count[column])) for column in run]
            self._pen.line([line[0], *line], _BLUE, width=3)

    def draw_threshold(self, level: float) -> None:
        y = self._y(level)
        for x in range(_LEFT, _RIGHT - 10, 20):
            self._pen.line((x, y, x + 10, y), _ORANGE, width=3)
        self._pen.text((_LEFT - 4 * _MARGIN, y), f"threshold {level:g}", _INK, self._font, "rm")

    def _draw_axes(self) -> None:
        for level in (0, 0.5, 1):
            y = self._y(level)
            self._pen.line((_LEFT, y, _RIGHT - 1, y), _PALE_GREY, width=2)
            self._pen.text((_LEFT - _MARGIN, y), f"{level:g}", _INK, self._font, "rm")
        fitting = (tick_s for tick_s in _TICKS_S if self._duration_s <= _MOST_TICKS * tick_s)
        for time_s in range(0, math.floor(self._duration_s) + 1, next(fitting, _TICKS_S[-1])):
            x, y = _LEFT + self._columns(time_s, time_s).start, self._bottom + 3
            self._pen.line((x, y, x, y + 8), _GREY, width=2)
            self._pen.text((x, y + 12), timestamp(time_s), _INK, self._font, "ma")

    def _columns(self, start_s: float, end_s: float) -> slice:
        """At least one."""
        start, stop = (round(_COLUMNS * time_s / self._duration_s) for time_s in (start_s, end_s))
        start = min(start, _COLUMNS - 1)
        return slice(start, min(max(stop, start + 1), _COLUMNS))

    def _y(self, level: float) -> int:
        return round(self._bottom - level * _CURVE_HEIGHT)

    def _shortened(self, text: str, width: int) -> str:
        while self._font.getlength(text) > width:
            text = text.removesuffix("...")[:-1] + "..."
        return text


def _runs(present: NDArray[np.bool_]) -> list[list[int]]:
    columns = np.flatnonzero(present)
    runs = np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1)
    return [run.tolist() for run in runs if run.size]
