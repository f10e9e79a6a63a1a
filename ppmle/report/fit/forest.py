"""Estimates and their intervals in the parameters' own units, with an axis for each variable."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppmle.report.drawing.panels import finish, row_names, stacked_panels
from ppmle.report.drawing.theme import MUTED, colour, marker, style

_NEAR_ZERO = 1.0  # zero is brought into view if it is within this many spans of the intervals


def forest_figure(
    table: pd.DataFrame,
    *,
    label: str = "Estimate",
    method: str = "MLE",
    others: Mapping[str, pd.Series] | None = None,
) -> Figure:
    """`table` has an `estimate`, `lower` and `upper` for each entry, in the colour of `method`.

    `others` are further estimates of some of the entries, by method. An arrow marks an interval
    that has no end.
    """
    owners = [str(name).partition("[")[0] for name in table.index]
    groups = [rows for _, rows in table.groupby(np.array(owners), sort=False)]
    named = pd.Series(row_names(table.index))
    labels = [list(names) for _, names in named.groupby(np.array(owners), sort=False)]
    with style():
        figure, panels = stacked_panels(labels)
        for axes, rows in zip(panels, groups, strict=True):
            points = {name: x.reindex(rows.index) for name, x in (others or {}).items()}
            low, high = _view(
                np.column_stack([rows[["estimate", "lower", "upper"]], *points.values()])
            )
            if low < 0 < high:
                axes.axvline(0, color=MUTED, linewidth=0.8, linestyle=":", label="Zero")
            _draw_intervals(axes, rows, (low, high), label, method)
            for name, values in points.items():
                if values.notna().any():
                    y = np.arange(len(rows))
                    axes.plot(values, y, marker(name), color=colour(name), ms=7, label=name)
            axes.set_xlim(low, high)
        return finish(figure)


def _view(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return -1.0, 1.0
    low, high = finite.min(), finite.max()
    span = (high - low) or abs(high) or 1.0
    if min(abs(low), abs(high)) < _NEAR_ZERO * span:
        low, high = min(low, 0), max(high, 0)
    below, above = (0.4 if (values == end).any() else 0.06 for end in (-np.inf, np.inf))
    return low - below * span, high + above * span


def _draw_intervals(
    axes: Axes, rows: pd.DataFrame, view: tuple[float, float], label: str, method: str
) -> None:
    y, paint = np.arange(len(rows)), colour(method)
    axes.hlines(y, rows["lower"].clip(*view), rows["upper"].clip(*view), color=paint, linewidth=2.5)
    estimates = rows["estimate"].where(np.isfinite(rows["estimate"]))
    axes.plot(estimates, y, marker(method), color=paint, markersize=7, markeredgecolor="white")
    axes.plot([], [], "-" + marker(method), color=paint, label=label)
    for column, edge, arrow in (("lower", view[0], "<"), ("upper", view[1], ">")):
        if (endless := np.isinf(rows[column]).to_numpy()).any():
            axes.plot(np.full(endless.sum(), edge), y[endless], arrow, color=paint, clip_on=False)
