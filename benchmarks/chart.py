"""Draws the rows whose target is a ratio."""

import sys
from collections.abc import Iterable
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from .report import Row

# The background is transparent, so each colour has to show on both white and black.
_INK, _MET, _MISSED = "#767d86", "#2f81f7", "#db6d28"
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    "font.size": 9.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "tensorwire",
}
_MARK = {"marker": "|", "markersize": 13, "markeredgewidth": 2, "linestyle": "", "color": _INK}


def _figure(rows: list[Row]) -> Figure:
    ratios, targets, places = [row.ratio for row in rows], [row.target.ratio for row in rows], range(len(rows))
    colours = [_MET if row.met else _MISSED for row in rows]
    figure = Figure((8, 0.9 + 0.23 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.45, left=1, color=colours)
    axes.plot(targets, places, **_MARK)
    axes.axvline(1, color=_INK, linewidth=0.6)
    for place, ratio, colour in zip(places, ratios, colours):
        axes.text(1.01, place, f"{ratio:.2f}", color=colour, va="center", transform=axes.get_yaxis_transform())
    labels = [f"{row.work}  ·  {row.peer.partition(':')[0]}".replace("`", "").replace("*", "") for row in rows]
    axes.set_yticks(places, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(FixedLocator([2.0**power for power in range(-8, 9)]))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.set_xlim(min(0.5, *ratios) / 1.1, max(*ratios, *targets, 2) * 1.1)
    axes.set_xlabel("tensorwire's speed over the peer's")
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    keys = [
        Patch(color=_MET, label="met"),
        Patch(color=_MISSED, label="missed"),
        Line2D([], [], label="target", **_MARK),
    ]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    return figure


def draw(rows: Iterable[Row], path: Path) -> None:
    judged = [row for row in rows if row.target and row.target.ratio]
    if not judged:
        sys.exit("There is no chart, because no row of this run has a ratio as its target.")
    with mpl.rc_context(_STYLE):
        _figure(judged).savefig(path, transparent=True, metadata={"Date": None})
