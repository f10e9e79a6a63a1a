"""What a study's figures share: which parameters they show, and axes over n."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullLocator

from ppmle.errors import ModelError
from ppmle.formatting import unknown_name
from ppmle.inference.solution.names import VarNames
from ppmle.report.drawing.fonts import settle_text
from ppmle.report.drawing.panels import PanelFigure, panel_grid
from ppmle.report.drawing.theme import INK, style
from ppmle.report.page.blocks import Plot
from ppmle.study.result import Study
from ppmle.study.summaries.tables import Cell, least_normal_first

_CAPTION_LINE, _CAPTION_LETTER = 0.18, 0.07  # inches


def chosen_columns(study: Study, var_names: VarNames, most: int) -> list[int]:
    """Those named, or else the `most` that are furthest from normal, free variables first."""
    data = study.replicates
    entries, owners = data["parameter"].values.tolist(), data["variable"].values.tolist()
    varying = np.flatnonzero(data["varying"].values).tolist()
    if var_names is None:
        return least_normal_first(data, study.summary())[:most]
    columns = []
    for name in [var_names] if isinstance(var_names, str) else var_names:
        plain = str(name).replace(", ", ",")
        own = [i for i in varying if plain in (owners[i], entries[i].replace(", ", ","))]
        if not own:
            raise unknown_name("var_names", name, [entries[i] for i in varying], "studied entry")
        columns += own
    if not columns:
        raise ModelError("var_names is empty. Name a parameter, or leave it out.")
    return list(dict.fromkeys(columns))


def across_n(study: Study, column: int) -> list[Cell]:
    return [Cell(study.replicates, row, column) for row in range(study.replicates.sizes["n"])]


def cell_panels(
    study: Study, columns: Sequence[int]
) -> tuple[PanelFigure, list[tuple[Axes, Cell]]]:
    """A titled panel for each parameter and n."""
    cells = [cell for column in columns for cell in across_n(study, column)]
    figure, panels = size_panels(len(cells), study.replicates.sizes["n"])
    for axes, cell in zip(panels, cells, strict=True):
        axes.set_title(f"{cell.name}, n = {cell.n:,}")
    return figure, list(zip(panels, cells, strict=True))


def size_panels(count: int, sizes: int) -> tuple[PanelFigure, list[Axes]]:
    """Panels in rows of one for each sample size, where that fits."""
    columns = sizes if 2 <= sizes <= 4 else None
    return panel_grid(count, columns=columns, size=(2.4, 2.05) if columns == 4 else None)


def n_axis(axes: Axes, sizes: Sequence[int]) -> None:
    """A log axis with a tick at each size that has room for one."""
    axes.set_xscale("log")
    span, ticks = np.log(sizes[-1] / sizes[0]), [sizes[-1]]
    for size in sizes[-2::-1]:
        ticks += [size] if np.log(ticks[-1] / size) > span / 7 else []
    axes.set_xticks(ticks[::-1])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel="n", xlim=(sizes[0] / 1.3, sizes[-1] * 1.3))


def percent_tick(value: float, _position: float) -> str:
    return f"{100 * value:.4g}%"


def size_colours(count: int) -> np.ndarray:
    """From light to dark as n grows."""
    return colormaps["Blues"](np.linspace(0.95, 0.4, count)[::-1])


def histogram(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Densities and edges. A discrete estimate gets bins that hold equally many of its values."""
    bins = int(np.clip(2.5 * values.size ** (1 / 3), 12, 60))
    edges = np.linspace(low, high, bins + 1)
    inside = values[(values >= low) & (values <= high)]
    levels = np.unique(np.round((inside - low) / (high - low), 4)) * (high - low) + low
    if 2 <= levels.size <= min(4 * bins, inside.size / 4):
        gaps = np.diff(levels)
        if np.median(gaps) < 2 * gaps.min() + 2e-4 * (high - low):
            cuts = np.r_[levels[0] - gaps[0] / 2, levels[:-1] + gaps / 2, levels[-1] + gaps[-1] / 2]
            edges = np.unique(np.r_[cuts[:: -(-levels.size // bins)], cuts[-1]])
    return np.histogram(inside, edges)[0] / max(values.size, 1) / np.diff(edges), edges


def corner_note(axes: Axes, text: str) -> Text:
    note = axes.text(0.99, 0.99, text, transform=axes.transAxes, ha="right", va="top", size=8.5)
    note.set_bbox({"facecolor": "white", "linewidth": 0, "alpha": 0.8, "pad": 1})
    return note


def captioned(plot: Plot) -> Figure:
    """The figure with its caption above it, for use away from a page."""
    figure = plot.figure
    width, height = figure.get_size_inches()
    lines = textwrap.wrap(plot.caption, int((width - 0.3) / _CAPTION_LETTER))
    taller = height + _CAPTION_LINE * len(lines) + 0.15
    for axes in figure.axes:
        x, y, across, up = axes.get_position(original=True).bounds
        axes.set_position((x, y * height / taller, across, up * height / taller))
    figure.set_size_inches(width, taller)
    with style():
        figure.text(0.15 / width, 1 - 0.1 / taller, "\n".join(lines), va="top", color=INK)
        settle_text(figure)
    figure.set_label(plot.caption)
    return figure
