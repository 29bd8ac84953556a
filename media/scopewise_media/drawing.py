"""Draws a result's timeline, the difference map, and the mark on generated pictures."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from scopewise_media.frame import Picture, resize
from scopewise_schemas.results import BaseResult, Episode, Segment, Stretch

Colour = tuple[int, int, int]

# Blue and orange are Okabe and Ito's.
BLUE, PALE_BLUE, ORANGE = (0, 114, 178), (176, 212, 234), (230, 159, 0)
_INK, _GREY, _PALE_GREY, _PAPER = (28, 32, 38), (120, 126, 134), (236, 238, 241), (255, 255, 255)

_WIDTH, _MARGIN, _LEFT, _RIGHT = 1600, 14, 380, 1550
_COLUMNS = _RIGHT - _LEFT
_LANE_HEIGHT, _CURVE_HEIGHT, _AXIS_HEIGHT, _TEXT_SIZE = 32, 170, 44, 21
_TICKS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_MOST_TICKS = 10
_FAINTEST = 0.4
"""A stretch that fills only a part of its column is paler, down to this share of its colour."""

_STAMP_PLATE = (16, 16, 20)
_FULL_DIFFERENCE = 64
"""This difference, of 255, tops the scale, which is fixed so that a faint change looks faint."""


def draw_difference(observed: Picture, counterfactual: Picture) -> Picture:
    """Draw where two pictures differ, from blue for a little to yellow for a lot, over dim grey."""
    height, width = observed.shape[:2]
    change = cv2.absdiff(observed, resize(counterfactual, width, height)).max(axis=2)
    level = cv2.convertScaleAbs(change, alpha=255 / _FULL_DIFFERENCE)
    heat = cv2.cvtColor(cv2.applyColorMap(level, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    dimmed = cv2.cvtColor(cv2.cvtColor(observed, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
    opacity = np.minimum(level / np.float32(64), 0.9, dtype=np.float32)
    return np.asarray(cv2.blendLinear(heat, dimmed, opacity, 1 - opacity), np.uint8)


def stamp_synthetic(picture: Picture) -> Picture:
    """Write "SYNTHETIC" in the bottom right corner."""
    stamped = Image.fromarray(picture)
    size = max(9, min(stamped.size) // 28)
    font, margin = ImageFont.load_default(size), size // 3
    pen = ImageDraw.Draw(stamped)
    corner = stamped.width - margin, stamped.height - margin
    left, top, _, _ = pen.textbbox(corner, "SYNTHETIC", font, anchor="rs")
    pen.rectangle((left - margin, top - margin, *stamped.size), _STAMP_PLATE)
    pen.text(corner, "SYNTHETIC", _PAPER, font, anchor="rs")
    return np.array(stamped)


class Lane(NamedTuple):
    """Holds one named row of the timeline, with the start and end in seconds of each stretch."""

    name: str
    colour: Colour
    spans: Sequence[tuple[float, float]]


class Band(NamedTuple):
    """Holds one sample of the curve: the range of its values, and the line's value if any."""

    start_s: float
    end_s: float
    low: float
    high: float
    line: float | None = None


def draw_timeline(
    result: BaseResult, lanes: Sequence[Lane], title: str, colour: Colour, bands: Sequence[Band]
) -> Picture | None:
    """Draw a task's lanes and what was not assessed above its curve. Without a curve, return None.

    Each lane has a name, so nothing rests on colour. The shortest stretch or peak of the longest
    recording still gets a column of pixels.
    """
    if not bands:
        return None
    lanes = [*lanes, Lane("Not assessed", _GREY, spans_of(result.not_assessed))]
    # Stills have no duration, and last a second each.
    length_s = result.length_s or result.input.duration_s or result.input.frames_read
    chart = _Chart(len(lanes), length_s)
    for position, lane in enumerate(lanes):
        chart.draw_lane(position, lane)
    chart.draw_curve(title, colour, bands)
    if result.model.threshold is not None:
        chart.draw_threshold(result.model.threshold)
    return np.array(chart.image)


def spans_of(stretches: Iterable[Episode | Segment | Stretch]) -> list[tuple[float, float]]:
    return [(stretch.start_s, stretch.end_s) for stretch in stretches]


class _Chart:
    """Draws the parts of one timeline on its image."""

    def __init__(self, lanes: int, duration_s: float) -> None:
        self._duration_s = duration_s
        self._top = 2 * _MARGIN + lanes * _LANE_HEIGHT
        self._bottom = self._top + _CURVE_HEIGHT
        self.image = Image.new("RGB", (_WIDTH, self._bottom + _AXIS_HEIGHT), _PAPER)
        self._pen = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(_TEXT_SIZE)
        self._draw_axes()

    def draw_lane(self, position: int, lane: Lane) -> None:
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

    def draw_curve(self, title: str, band: Colour, samples: Iterable[Band]) -> None:
        """Draw the curve. A column's band spans all its samples, and its line is their mean."""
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
            self._pen.line([line[0], *line], BLUE, width=3)

    def draw_threshold(self, level: float) -> None:
        y = self._y(level)
        for x in range(_LEFT, _RIGHT - 10, 20):
            self._pen.line((x, y, x + 10, y), ORANGE, width=3)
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
        """Return the columns of a stretch, which are at least one."""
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


def timestamp(time_s: float, *, tenths: bool = False) -> str:
    """Format a time as a player shows it, such as 4:05, 4:05.2 or 1:04:05."""
    seconds, tenth = divmod(round(10 * time_s), 10) if tenths else (round(time_s), 0)
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    whole = f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return f"{whole}.{tenth}" if tenths else whole
