"""What theory says of shrinkage: risk along families of true means, and the rules themselves."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppmle import shrinkage
from ppmle.arguments import Seed, check_count
from ppmle.errors import ModelError
from ppmle.formatting import format_percent
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import colour, colours, marker
from ppmle.report.page.blocks import Plot
from ppmle.shrinkage.risks import Estimator

_STEIN, _SOFT, _HARD = "James-Stein", "Soft threshold", "Hard threshold"
_ESTIMATORS: dict[str, Estimator] = {
    _STEIN: partial(shrinkage.james_stein, target=0.0),
    _SOFT: partial(shrinkage.soft_threshold, threshold="universal"),
    _HARD: shrinkage.hard_threshold,
}
_BOUNDS = {_STEIN: "james_stein_bound", _SOFT: "soft_threshold_bound"}
_CEILING = 2.0  # times the MLE's risk; thresholding a dense mean goes far above it
_REPS = 200


def risk_by_length(
    p: int,
    *,
    nonzero: int | None = None,
    estimators: Mapping[str, Estimator] | None = None,
    seed: Seed = 0,
) -> Plot:
    """Dense and sparse means of the same lengths, side by side."""
    check_count("p", p, 3)
    nonzero = max(1, round(p / 20)) if nonzero is None else nonzero
    norms = np.linspace(0, 1, 25) ** 1.5 * 4 * np.sqrt(p)
    chosen = estimators or _ESTIMATORS
    curve = partial(shrinkage.risk_curve, chosen, p=p, norm=norms, reps=_REPS, random_seed=seed)
    dense, sparse = curve(), curve(nonzero=nonzero)
    titles = f"Dense: all {p:,} means equal", f"Sparse: {nonzero:,} of {p:,} not zero"
    with drawing(2) as (figure, panels):
        for axes, table, title in zip(panels, (dense, sparse), titles, strict=True):
            _draw(axes, table, "norm", bounds=not estimators)
            axes.set(xlabel="|μ|, in standard errors", xlim=(0, norms[-1]), title=title)
    worst = [_relative(x).groupby(x["estimator"], sort=False).max() for x in (dense, sparse)]
    if estimators:
        said = (f"{k} {worst[0][k]:.2f} and {worst[1][k]:.2f}" for k in chosen)
        caption = f"The worst risks here, dense and sparse, over the MLE's: {'; '.join(said)}."
    else:
        caption = (
            f"With {p:,} means and equal errors, James-Stein towards zero has "
            f"{format_percent(_relative(dense).iloc[0])} of the MLE's risk at zero and "
            f"less than all of it everywhere, while the universal soft threshold's reaches "
            f"{worst[0][_SOFT]:.2f} times the MLE's for dense means and {worst[1][_SOFT]:.2f} "
            "times for sparse ones."
        )
    return Plot(figure, title="Risk against the length of the mean", caption=caption)


def risk_by_dimension(
    most: int,
    *,
    signal: float = 1.0,
    estimators: Mapping[str, Estimator] | None = None,
    seed: Seed = 0,
) -> Plot:
    """Every mean is `signal` standard errors from zero, or one of them holds all that length."""
    check_count("most", most, 4)
    if not 0 <= signal < np.inf:
        raise ModelError(f"signal must be a finite number of at least 0, not {signal!r}.")
    sizes = np.unique(np.geomspace(3, most, 20).round().astype(int))
    chosen = estimators or _ESTIMATORS
    curve = partial(shrinkage.risk_curve, chosen, reps=_REPS, random_seed=seed)
    dense, sparse = (
        pd.concat(
            [curve(p=p, norm=signal * np.sqrt(p), nonzero=k) for p in sizes], ignore_index=True
        )
        for k in (None, 1)
    )
    titles = f"Dense: each mean {signal:.2g} SE", "Sparse: one mean, same |μ|"
    with drawing(2) as (figure, panels):
        for axes, table, title in zip(panels, (dense, sparse), titles, strict=True):
            _draw(axes, table, "p", bounds=not estimators)
            axes.set(xscale="log", xlabel="Number of means, p", xlim=(3, most), title=title)
    first = next(iter(chosen))
    ends = _relative(dense)[dense["estimator"] == first].iloc[[0, -1]]
    start, end = (format_percent(x, decimals=0) for x in ends)
    caption = (
        f"With each mean {signal:.2g} SE from zero, the risk of {first} goes from "
        f"{start} of the MLE's at p = 3 to {end} at p = {most:,}."
    )
    return Plot(figure, title="Risk against the number of means", caption=caption)


def _relative(table: pd.DataFrame) -> pd.Series:
    return table["value"] / table["mle_risk"]


def _draw(axes: Axes, table: pd.DataFrame, across: str, *, bounds: bool) -> None:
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
    top = min(_CEILING, 1.1 * max(1.1, _relative(table).max())) if not bounds else _CEILING
    axes.set(ylim=(0, top), ylabel="Risk over the MLE's")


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
        _SOFT: shrinkage.soft_rule(y, threshold=threshold),
        _HARD: hard,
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
