"""Score curves and precision-recall plots, at their printed size in a two-column paper."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from qemsp_cli.metrics.columns import SCORE_COLUMNS
from qemsp_cli.metrics.dataset import BestF, Scores, compute_f_measure

_COLUMNS = SCORE_COLUMNS["superpixel"]
SCORE_TITLES = {name: column.title + column.arrow for name, column in _COLUMNS.items() if column.direction}
_STYLE_CYCLES: dict[str, Sequence[Any]] = {
    "color": ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#777777"),
    "marker": "osD^vP*Xh",
    "linestyle": ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))),
}
_COLUMN_WIDTH = 3.25  # inches
_PAGE_WIDTH = 6.75
_FONT_SIZE = 8  # points
_LINE_HEIGHT = 0.17  # inches per line of the legend
_CHARACTERS_PER_INCH = 14
_LEGEND_HANDLE_WIDTH = 8  # characters, with the padding
_MAX_RATIO_FOR_LINEAR_TICKS = 5  # between the limits of a logarithmic axis
_MAX_RATIO_FOR_DENSE_TICKS = 30


class Curve(NamedTuple):
    """A precision-recall curve with its legend label and its point of maximum F-measure."""

    label: str
    precision: Sequence[float]
    recall: Sequence[float]
    best: BestF


def get_line_style(index: int) -> dict[str, Any]:
    """Return the `plot` keywords of line `index`. Markers and dashes keep lines distinct in grayscale."""
    style = {keyword: cycle[index % len(cycle)] for keyword, cycle in _STYLE_CYCLES.items()}
    return style | {"markersize": 3.5, "linewidth": 1.1}


def plot_curves(
    sweeps: Mapping[str, Sequence[Scores]],
    subtitle: str = "",
    titles: Mapping[str, str] = SCORE_TITLES,
    x_axis: tuple[str, str] = ("k", "Superpixels delivered"),
) -> Figure:
    """Return a figure with a subplot per available score and a line per sweep. `x_axis` is (key, label).

    A run's NAME_low and NAME_high are the bounds of the confidence band of its score NAME.
    """
    x_key, x_label = x_axis
    runs = [run for sweep in sweeps.values() for run in sweep]
    score_names = [name for name in titles if any(run.get(name) is not None for run in runs)]
    row_count = math.ceil(len(score_names) / 3)
    column_count = math.ceil(len(score_names) / row_count)
    width = _PAGE_WIDTH if column_count > 1 else _COLUMN_WIDTH
    figure = Figure(figsize=(width, 2 * row_count), layout="constrained")
    for subplot_index, name in enumerate(score_names, start=1):
        axes = figure.add_subplot(row_count, column_count, subplot_index, xlabel=x_label)
        for index, sweep in enumerate(sweeps.values()):
            keys = (x_key, name, f"{name}_low", f"{name}_high")
            points = np.array([[run.get(key) for key in keys] for run in sweep], float)
            x, y, low, high = points[points[:, 0].argsort()].T
            style = get_line_style(index)
            axes.plot(x, y, **style)
            if x[0] < x[-1]:
                axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
            else:
                axes.vlines(x, low, high, color=style["color"], alpha=0.3, linewidth=3)
        if not any(run.get(name) for run in runs):
            axes.set_ylim(-0.05, 1)
        if x_key == "k":  # scores are interpolated linearly in log k
            _set_log_scale(axes)
        title = textwrap.fill(titles[name], int(width / column_count * _CHARACTERS_PER_INCH))
        axes.set_title(title, fontsize=_FONT_SIZE, y=1)  # an automatic position measures every tick
        _format_axes(axes)
    _add_legend(figure, axes.lines, list(sweeps), subtitle)
    return figure


def plot_precision_recall(curves: Sequence[Curve], subtitle: str = "", beta_squared: float = 1) -> Figure:
    """Return a figure of `curves` over iso-F contours, with a large marker at each maximum F-measure."""
    figure = Figure(figsize=(_COLUMN_WIDTH, _COLUMN_WIDTH), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision")
    recall, precision = np.meshgrid(*[np.linspace(0.001, 1, 200)] * 2)
    f = compute_f_measure(precision, recall, beta_squared)
    f_levels = np.arange(1, 10) / 10
    contours = axes.contour(recall, precision, f, f_levels, colors="0.7", linewidths=0.6)
    label_positions = [(0.92, np.interp(level, f[:, 183], precision[:, 183])) for level in f_levels]
    axes.clabel(contours, fmt="F=%.1f", fontsize=7, manual=label_positions, zorder=1)
    lines = []
    for index, curve in enumerate(curves):
        style = get_line_style(index)
        lines += axes.plot(curve.recall, curve.precision, markevery=len(curve.recall) // 20 + 1, **style)
        style |= {"markersize": 7, "markeredgecolor": "white"}
        axes.plot(curve.best.recall, curve.best.precision, **style)
    _format_axes(axes)
    axes.grid(False)
    _add_legend(figure, lines, [curve.label for curve in curves], subtitle)
    return figure


def _set_log_scale(axes: Axes) -> None:
    """Make the x axis logarithmic, with a few round ticks for any range."""
    axes.set_xscale("log")
    ratio = axes.get_xlim()[1] / axes.get_xlim()[0]
    if ratio < _MAX_RATIO_FOR_LINEAR_TICKS:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10), integer=True))
    else:
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if ratio < _MAX_RATIO_FOR_DENSE_TICKS else (1,))
        )
    axes.xaxis.set_major_formatter("{x:g}" if axes.get_xlim()[1] < 10_000 else EngFormatter(sep=""))


def _format_axes(axes: Axes) -> None:
    axes.grid(color="0.9", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=_FONT_SIZE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(_FONT_SIZE)
    axes.xaxis.set_minor_locator(NullLocator())


def _add_legend(figure: Figure, lines: Sequence[Any], labels: list[str], subtitle: str) -> None:
    """Add a legend below the subplots, wrapped to the figure's width, and increase the height to fit it."""
    line_width = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    column_count = max(line_width // (max(map(len, labels)) + _LEGEND_HANDLE_WIDTH), 1)
    printable_labels = (label.encode(errors="replace").decode() for label in labels)
    texts = [textwrap.fill(label, line_width - _LEGEND_HANDLE_WIDTH) for label in printable_labels]
    # Labels are set afterward, because Matplotlib parses "$" as math and hides labels that start with "_".
    legend_options = {"ncols": column_count, "frameon": False, "fontsize": _FONT_SIZE, "borderpad": 0}
    legend = figure.legend(lines, ["x"] * len(labels), loc="outside lower center", **legend_options)
    for artist, text in zip(legend.get_texts(), texts, strict=True):
        artist.set(text=text, parse_math=False)
    line_count = math.ceil(sum(text.count("\n") + 1 for text in texts) / column_count)
    figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * line_count)
    if subtitle:
        figure.suptitle(subtitle, fontsize=_FONT_SIZE, color="0.35", parse_math=False)
