"""Learning curves with interval bands, one panel for each environment."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgcore._base.extras import require
from pgcore._base.files import atomic_write
from pgcore.analysis.comparison.curves import align
from pgcore.analysis.comparison.panels import Curves, split
from pgcore.analysis.comparison.scoring import MEASURES
from pgcore.analysis.comparison.statistics import STATISTICS, Values, interval

X_LABELS = {"steps": "Environment steps", "seconds": "Training time (s)"}
_Y_LABELS = {"mean": "Mean", "iqm": "Interquartile mean"}
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":", "-.")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "ps.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
_PANELS_ACROSS = 3


def _draw_line(axes: Any, seeds: Sequence[Values], x: str, statistic: str, index: int) -> Any:
    grid, returns = align(seeds, x)
    average = STATISTICS[statistic]
    colour = _COLOURS[index % len(_COLOURS)]
    low, high = interval(returns, statistic)
    if not np.isnan(low).all():
        axes.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    dashes = _DASHES[index // len(_COLOURS) % len(_DASHES)]
    marker = "o" if len(grid) == 1 else None
    return axes.plot(grid, average(returns), color=colour, ls=dashes, lw=1.4, marker=marker)[0]


def _y_label(measure: str, statistic: str, counts: set[int], banded: bool) -> str:
    name = measure.capitalize() if measure in MEASURES.values() else measure
    if counts == {1}:
        return name
    seeds = "\N{EN DASH}".join(map(str, sorted({min(counts), max(counts)})))
    band = ", 95% interval" if banded else ""
    return f"{name}\n({_Y_LABELS[statistic].lower()} of {seeds} seeds{band})"


def check_plot(path: Path) -> str:
    """The format that `path` asks for, if matplotlib can write it."""
    known = require("matplotlib.backend_bases", extra="plot").FigureCanvasBase.filetypes
    if (suffix := path.suffix[1:].lower()) not in known:
        raise ValueError(f"cannot tell a plot's format from {path}: end it in .png, .pdf or .svg")
    return suffix


def plot_curves(
    curves: Curves,
    path: str | os.PathLike[str] | None = None,
    x: str = "steps",
    statistic: str = "mean",
    panels: str | None = None,
) -> Any:
    """A matplotlib Figure, also saved to `path` in the format that its suffix names."""
    for name, value, known in (("x", x, X_LABELS), ("statistic", statistic, STATISTICS)):
        if value not in known:
            raise ValueError(f"{name} must be {' or '.join(map(repr, known))}, not {value!r}")
    matplotlib = require("matplotlib", extra="plot")
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    one_scale = len({(env, line.measure) for (env, _), line in curves.items() if line}) == 1
    # Different measures never share an axis.
    drawn: dict[tuple[str, str], dict[str, list[Values]]] = {}
    for (title, label), line in (split(curves, panels) if panels else curves).items():
        if seeds := [curve for curve in line if len(curve)]:
            drawn.setdefault((title, line.measure), {})[label] = seeds
    if not drawn:
        raise ValueError("there is nothing to plot: no run has finished an episode")
    labels = list(dict.fromkeys(label for own in drawn.values() for label in own))
    columns = min(len(drawn), _PANELS_ACROSS)
    rows = math.ceil(len(drawn) / columns)
    width, height = (6.4, 3.5) if len(drawn) == 1 else (4.2 * columns, 3.1 * rows)
    entry_width = 0.6 + 0.068 * max(map(len, labels))
    legend_rows = math.ceil(len(labels) / max(1, int(width / entry_width)))
    with matplotlib.rc_context(_STYLE):
        size = max(width, entry_width), height + 0.19 * legend_rows
        figure = Figure(figsize=size, layout="constrained")
        lines = {}
        for panel, ((title, measure), own) in enumerate(drawn.items()):
            shared = figure.axes[0] if one_scale and panel else None
            axes = figure.add_subplot(rows, columns, panel + 1, sharey=shared)
            for label, seeds in own.items():
                lines[label] = _draw_line(axes, seeds, x, statistic, labels.index(label))
            y_label = _y_label(
                measure, statistic, set(map(len, own.values())), bool(axes.collections)
            )
            axes.set(title=title, xlabel=X_LABELS[x], ylabel=y_label)
            axes.margins(x=0.01)
            axes.set_xlim(left=0)
            if x == "steps":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        legend = figure.legend(
            [lines[label] for label in labels],
            [" "] * len(labels),
            loc="outside lower center",
            ncols=math.ceil(len(labels) / legend_rows),
        )
        # Set afterwards, because a legend may drop labels that start with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        if path is not None:
            file_format = check_plot(Path(path))
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                figure.savefig(file, format=file_format, dpi=200)
    return figure
