"""Renders a report, with its plots, as one HTML file that loads nothing else."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterable
from importlib.resources import files
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from scopewise_training.metrics.report import (
    Bars,
    Cell,
    Confusion,
    Curves,
    EvaluationReport,
    Plot,
    Ribbons,
    Traces,
)

BLUE, ORANGE, GREY, INK = "#0072b2", "#e69f00", "#c9ced4", "#1f2933"
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#3b3b3b")
"""These are Okabe and Ito's, which people with any colour blindness can tell apart."""
HATCHES = ("", "////", "....")
"""They tell phases apart once the colours have run out."""
MOST_NAMED = len(COLOURS) * len(HATCHES)
WIDE = 9.6
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "scopewise",
}


def render_page(report: EvaluationReport) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"cell": _cell, "picture": _picture}
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, counts=report.counts())


def _cell(value: Cell) -> str:
    if value is None or isinstance(value, str):
        return "–" if value is None else value
    return f"{value:,}" if isinstance(value, int) else f"{value:.2f}"


def _picture(plot: Plot) -> str:
    return f"data:image/svg+xml;base64,{b64encode(draw_svg(plot)).decode()}"


def draw_svg(plot: Plot) -> bytes:
    svg = io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # The browser sets the text, in fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _DRAWERS[type(plot)](plot).savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _curves(plot: Curves) -> Figure:
    figure = Figure((4.6, 4))
    axes = figure.subplots()
    axes.plot((0, 1), plot.chance, color=GREY, linestyle=":", label=plot.guide)
    for line, colour, style in zip(plot.lines, COLOURS, cycle(("-", "--"))):
        if line.x:
            axes.plot(line.x, line.y, style, color=colour, label=line.label)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, xlim=(-0.01, 1.01), ylim=(0, 1.01))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _bars(plot: Bars) -> Figure:
    figure = Figure((4.6, 4))
    axes, places, width = figure.subplots(), np.arange(len(plot.labels)), 0.8 / len(plot.series)
    for index, (name, heights) in enumerate(plot.series.items()):
        axes.bar(
            places - 0.4 + (index + 0.5) * width, heights, width, color=COLOURS[index], label=name
        )
    axes.set_xticks(places, plot.labels)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _confusion(plot: Confusion) -> Figure:
    counts = np.array(plot.counts)
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(3 + 0.3 * len(plot.predicted), 8.5)
    figure = Figure((side + 0.8, side))
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    if len(plot.truth) > MOST_NAMED:
        axes.set(xlabel="Predicted phase's place", ylabel="True phase's place")
        figure.colorbar(image, shrink=0.6)
        return figure
    axes.set(xlabel="Predicted", ylabel="True")
    axes.set_xticks(range(shares.shape[1]), _short(plot.predicted), rotation=40, ha="right")
    axes.set_yticks(range(shares.shape[0]), _short(plot.truth))
    for row, column in np.argwhere(counts):
        share = shares[row, column]
        text, colour = f"{share:.0f}" if share >= 1 else "<1", "white" if share > 55 else INK
        axes.text(column, row, text, color=colour, ha="center", va="center")
    return figure


def _ribbons(plot: Ribbons) -> Figure:
    named = plot.phases if len(plot.phases) <= MOST_NAMED else []
    figure = Figure((WIDE, 0.42 * len(plot.ribbons) + 0.7 + 0.05 * len(named)))
    axes = figure.subplots()
    for row, ribbon in enumerate(plot.ribbons):
        frames = ribbon.truth[-1][2]
        for top, bands in ((row - 0.38, ribbon.truth), (row + 0.02, ribbon.predicted)):
            for phase in {phase for phase, *_ in bands}:
                spans = [(a / frames, (b - a) / frames) for p, a, b in bands if p == phase]
                axes.broken_barh(spans, (top, 0.36), **_fill(phase))
    axes.set_yticks(range(len(plot.ribbons)), [ribbon.label for ribbon in plot.ribbons])
    axes.set(xlim=(0, 1), ylim=(len(plot.ribbons) - 0.5, -0.5), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    keys = [Patch(**_fill(phase)) for phase in (*range(len(named)), -1)]
    figure.legend(keys, [*_short(named), "Not assessed"], loc="outside lower center", ncols=4)
    return figure


def _fill(phase: int) -> dict[str, Any]:
    turn, place = divmod(phase % MOST_NAMED, len(COLOURS))
    colour, hatch = (GREY, "") if phase < 0 else (COLOURS[place], HATCHES[turn])
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0}


def _traces(plot: Traces) -> Figure:
    columns = min(len(plot.traces), 2)
    rows = -(-len(plot.traces) // columns)
    figure = Figure((WIDE, 1.15 * rows + 0.6))
    for number, trace in enumerate(plot.traces, 1):
        axes = figure.add_subplot(rows, columns, number)
        _stretches(axes, trace.truth, (0, 1), GREY)
        _stretches(axes, trace.reported, (1.05, 0.1), ORANGE)
        axes.plot(
            trace.x, trace.y, color=BLUE, linewidth=1, marker="." if len(trace.x) < 40 else ""
        )
        axes.set(ylim=(-0.03, 1.17), yticks=(0, 1), ylabel=trace.label)
        axes.xaxis.set_major_formatter("{x:g} s")
    keys = {"Score": BLUE, plot.truth_label: GREY, "Reported episode": ORANGE}
    patches = [Patch(color=colour) for colour in keys.values()]
    figure.legend(patches, list(keys), loc="outside lower center", ncols=3)
    return figure


def _stretches(
    axes: Axes, stretches: Iterable[tuple[float, float]], height: tuple[float, float], colour: str
) -> None:
    axes.broken_barh([(start, end - start) for start, end in stretches], height, facecolor=colour)


def _short(names: Iterable[str], most: int = 28) -> list[str]:
    printable = ("".join(filter(str.isprintable, name)) for name in names)
    return [name if len(name) <= most else f"{name[: most - 1]}…" for name in printable]


_DRAWERS: dict[type[Plot], Callable[[Any], Figure]] = {
    Curves: _curves,
    Bars: _bars,
    Confusion: _confusion,
    Ribbons: _ribbons,
    Traces: _traces,
}
