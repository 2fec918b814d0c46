"""The charts of a study, each as the address of an SVG image that holds the image itself."""

import base64
import functools
import io
import math
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from ktool.page.studies import Study

_WIDTH = 11  # inches
_GREY, _ACCENT = "#9aa3ad", "#0b6bcb"
_COLOURS = ("#0b6bcb", "#e66100", "#1a9850", "#c2255c", "#7048e8", "#a07800", "#0c8599", "#5c3d2e")
_MOST_VECTORS = 1500  # more marks than this become one bitmap, which keeps the page small
_MOST_LABELS, _RIVALS_SHOWN, _PANELS_ACROSS = 16, 4, 4
_LEAST_CEILING = 2.5
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.edgecolor": "#6b7480",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "ktool",  # the same results give the same page
    "text.parse_math": False,
}


def _chart(draw: Callable[[Study], Figure]) -> Callable[[Study], str]:
    @functools.wraps(draw)
    def address(study: Study) -> str:
        image = io.BytesIO()
        with matplotlib.style.context(["default", _STYLE]):
            draw(study).savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

    return address


@_chart
def across_sizes(study: Study) -> Figure:
    sizes, figure = study.compared, Figure((_WIDTH, 4.2))
    axes = figure.subplots()
    lines = {
        timed.name: [size.timed[timed.name].ratio if timed.name in size.timed else math.nan for size in sizes]
        for timed, _ in study.ranking
    }
    points = [list(enumerate(ratios)) for ratios in lines.values()]
    is_crowded = len(lines) * len(sizes) > _MOST_VECTORS
    axes.add_collection(LineCollection(points, colors=_GREY, linewidths=0.6, alpha=0.45, rasterized=is_crowded))
    xs, ys = zip(*(point for line in points for point in line), strict=True)
    axes.scatter(xs, ys, s=7, c=_GREY, linewidths=0, rasterized=is_crowded)
    winners = dict.fromkeys(size.winner_name for size in sizes if size.winner_name in lines)
    coloured = {
        name: axes.plot(lines[name], color=colour, marker="o", markersize=4)[0]
        for name, colour in zip(winners, _COLOURS, strict=False)
    }
    step = math.ceil(len(sizes) / _MOST_LABELS)
    labels = [size.label.replace(" ", "\n") for size in sizes]
    axes.set_xticks(range(0, len(sizes), step), labels[::step])
    axes.set_xlim(-0.3, len(sizes) - 0.7)
    _ratio_axis(axes, "time, as a multiple of the winner's")
    figure.legend(coloured.values(), [f" {name}" for name in coloured], loc="outside lower left")  # `_` would hide one
    return figure


@_chart
def margins(study: Study) -> Figure:
    sizes = study.compared
    figure = Figure((_WIDTH, 0.8 + 0.55 * len(sizes)))
    axes = figure.subplots()
    for row, size in enumerate(sizes):
        best = size.winner.time_us or 1
        marks = [(1.0, size.winner.spread_us), *((rival.ratio, rival.spread) for rival in size.rivals[:_RIVALS_SHOWN])]
        for place, (ratio, spread) in enumerate(marks):
            height, reach = row + 0.14 * (place - (len(marks) - 1) / 2), (spread or 0) / best / 2
            axes.errorbar(ratio - 1, height, xerr=reach, fmt="o", markersize=4, color=_GREY if place else _ACCENT)
        axes.axhspan(row - 0.5, row + 0.5, color="white" if row % 2 else "#f4f6f8", zorder=0)
    axes.axvline(0, color=_ACCENT, linewidth=0.6)
    axes.set_yticks(range(len(sizes)), [size.label for size in sizes])
    axes.set_ylim(len(sizes) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("longer than the winner")
    return figure


@_chart
def effects(study: Study) -> Figure:
    across = min(len(study.effects), _PANELS_ACROSS)
    down = math.ceil(len(study.effects) / across)
    across = math.ceil(len(study.effects) / down)
    figure = Figure((_WIDTH, 2.6 * down))
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes, effect in zip(panels, study.effects, strict=False):
        places = range(len(effect.best))
        lines = {"color": _GREY}
        styles = dict.fromkeys(("boxprops", "whiskerprops", "capprops", "medianprops"), lines)
        axes.boxplot(list(effect.ratios.values()), positions=places, whis=(0, 100), widths=0.5, **styles)
        axes.plot(places, list(effect.best.values()), color=_ACCENT, marker="o", markersize=4)
        step = math.ceil(len(places) / 8)
        axes.set_xticks(places[::step], list(effect.best)[::step])
        axes.set_title(f"{effect.parameter}: up to {effect.cost:.1%}", fontsize=10)
    ceiling = max(_LEAST_CEILING, 1.3 * max(ratio for effect in study.effects for ratio in effect.best.values()))
    if panels[0].get_ylim()[1] > ceiling:  # a config that spills can be 50 times slower, and would flatten the rest
        panels[0].set_ylim(0.95 * min(1, *(min(each) for each in study.effects[0].ratios.values())), ceiling)
    for axes in panels[::across]:
        _ratio_axis(axes, "multiple of the winner's time")
    for axes in panels[len(study.effects) :]:
        axes.set_visible(False)
    return figure


def _ratio_axis(axes: Any, label: str) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    is_wide = high / low > 3
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)) if is_wide else MaxNLocator(6))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}\N{MULTIPLICATION SIGN}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="y", which="minor", length=0)
    axes.set_ylabel(label)
