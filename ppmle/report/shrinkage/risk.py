"""What theory says of shrinkage: risk along families of true means, and the rules themselves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ppmle import shrinkage
from ppmle.errors import ModelError
from ppmle.formatting import format_percent
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import colour, colours, marker
from ppmle.report.page.blocks import Plot
from ppmle.shrinkage.theory import HARD, SOFT, STEIN

_BOUNDS = {STEIN: "james_stein_bound", SOFT: "soft_threshold_bound"}


def risk_by_length(table: pd.DataFrame, *, built_in: bool = True) -> Plot:
    """From `risks_by_length`. The `built_in` estimators have bounds, and a caption of their own."""
    dense, sparse = _halves(table)
    p, nonzero = sparse[["p", "nonzero"]].iloc[0]
    titles = f"Dense: all {p:,} means equal", f"Sparse: {nonzero:,} of {p:,} not zero"
    with drawing(2) as (figure, panels):
        for axes, half, title in zip(panels, (dense, sparse), titles, strict=True):
            _draw(axes, half, "norm", _relative(table), bounds=built_in)
            axes.set(xlabel="|μ|, in standard errors", xlim=(0, half["norm"].max()), title=title)
    worst = [_relative(x).groupby(x["estimator"], sort=False).max() for x in (dense, sparse)]
    if built_in:
        caption = (
            f"With {p:,} means and equal errors, James-Stein towards zero has "
            f"{format_percent(_relative(dense).iloc[0])} of the MLE's risk at zero and "
            f"less than all of it everywhere, while the universal soft threshold's reaches "
            f"{worst[0][SOFT]:.2f} times the MLE's for dense means and {worst[1][SOFT]:.2f} "
            "times for sparse ones."
        )
    else:
        said = (f"{k} {worst[0][k]:.2f} and {worst[1][k]:.2f}" for k in worst[0].index)
        caption = f"The worst risks here, dense and sparse, over the MLE's: {'; '.join(said)}."
    return Plot(figure, title="Risk against the length of the mean", caption=caption)


def risk_by_dimension(table: pd.DataFrame, *, built_in: bool = True) -> Plot:
    """From `risks_by_dimension`."""
    (dense, sparse), most = _halves(table), table["p"].max()
    signal = table["norm"].max() / np.sqrt(most)
    titles = f"Dense: each mean {signal:.2g} SE", "Sparse: one mean, same |μ|"
    with drawing(2) as (figure, panels):
        for axes, half, title in zip(panels, (dense, sparse), titles, strict=True):
            _draw(axes, half, "p", _relative(table), bounds=built_in)
            axes.set(xscale="log", xlabel="Number of means, p", xlim=(3, most), title=title)
    first = dense["estimator"].iloc[0]
    ends = _relative(dense)[dense["estimator"] == first].iloc[[0, -1]]
    start, end = (format_percent(x, decimals=0) for x in ends)
    caption = (
        f"With each mean {signal:.2g} SE from zero, the risk of {first} goes from "
        f"{start} of the MLE's at p = 3 to {end} at p = {most:,}."
    )
    return Plot(figure, title="Risk against the number of means", caption=caption)


def _halves(table: pd.DataFrame) -> list[pd.DataFrame]:
    return [table[table["means"] == kind] for kind in ("dense", "sparse")]


def _relative(table: pd.DataFrame) -> pd.Series:
    return table["value"] / table["mle_risk"]


def _draw(axes: Axes, table: pd.DataFrame, across: str, every: pd.Series, *, bounds: bool) -> None:
    """The axis is logarithmic, and holds `every` ratio of the figure: a caption may cite any."""
    axes.axhline(1, color=colour("MLE"), label="MLE")
    for name, shade in colours(table["estimator"]).items():
        rows = table[table["estimator"] == name]
        x, risk, error = rows[across], _relative(rows), 2 * rows["mcse"] / rows["mle_risk"]
        axes.plot(x, risk, color=shade, label=name, marker=marker(name), markevery=4, ms=4)
        if error.any():
            axes.fill_between(x, risk - error, risk + error, color=shade, alpha=0.15, lw=0)
        if bounds and name in _BOUNDS:
            bound = rows[_BOUNDS[name]] / rows["mle_risk"]
            axes.plot(x, bound, ":", color=shade, linewidth=1.3, label=f"{name}: bound")
    ratios = [1.0, *every[every > 0]]
    axes.set(
        yscale="log", ylim=(min(ratios) / 1.3, max(ratios) * 1.3), ylabel="Risk over the MLE's"
    )
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))


def plain_rules(threshold: float, factor: float) -> Plot:
    """The three shapes that a rule takes."""
    if not (0 < threshold < np.inf and 0 <= factor <= 1):
        raise ModelError(
            f"threshold must be positive and factor between 0 and 1, not {threshold!r} and "
            f"{factor!r}."
        )
    y = np.linspace(-3, 3, 601) * threshold
    hard = shrinkage.hard_rule(y, threshold=threshold)
    hard[np.flatnonzero(np.diff(hard == 0))] = np.nan  # a gap, not a riser, at each jump
    curves = {
        "James-Stein, ridge": shrinkage.linear_rule(y, factor=factor),
        SOFT: shrinkage.soft_rule(y, threshold=threshold),
        HARD: hard,
    }
    with drawing(3) as (figure, panels):
        for axes, (name, values) in zip(panels, curves.items(), strict=True):
            axes.plot(y, y, "--", color=colour("MLE"), linewidth=1, label="MLE")
            axes.plot(y, values, color=colour(name))
            axes.set(xlabel="Raw estimate", ylabel="Shrunken estimate")
            axes.set_title(name)
    caption = (
        f"A raw estimate of {2 * threshold:g} becomes {2 * threshold * factor:g} under the linear "
        f"rule and {threshold:g} under the soft threshold, and the hard threshold leaves it alone."
    )
    return Plot(figure, title="The shrinkage rules", caption=caption)
