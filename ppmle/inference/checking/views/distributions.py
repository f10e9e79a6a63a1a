"""The data's distribution beside the fitted one, summed over the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from ppmle.bridge.checking.latent_values import Given
from ppmle.bridge.checking.tails import Entrywise, JointlyNormal
from ppmle.bridge.simulation.censoring import kaplan_meier
from ppmle.errors import NotApplicable
from ppmle.inference.checking.views.view import Kind, View
from ppmle.numerics.objective import Floats, Indices

MOST_VALUES = 2_000_000  # of a distribution function, for one picture: a few tenths of a second
MOST_BINS = 30
_FEW_BINS = 5  # so few are the categories themselves
_MOSTLY = 0.85  # of the data
_TIMES = 60
_MOST_POINTS = 300  # of a Q-Q plot or of a Kaplan-Meier curve
_LEFT_OUT = 0.005  # of the data or of the fitted law, beyond which the end bins take the rest


def survival_view(law: Entrywise, given: Given, weights: Floats, by: pd.Series | None) -> View:
    """Kaplan-Meier curves, and the mean of the same rows' fitted survival curves."""
    y, (left, right) = given[law.value].ravel(), law.reached(given)
    if np.any(left):
        raise NotApplicable(
            f"{law.name} is censored from the left, which Kaplan-Meier cannot take."
        )
    codes, levels = (np.zeros(y.size, int), [""]) if by is None else pd.factorize(by, sort=True)
    grid = np.linspace(0 if y.min() > 0 else y.min(), y.max(), _TIMES)
    grid = np.unique(grid.round()) if law.discrete else grid
    passes = max(MOST_VALUES // y.size, 1)
    survival = 1 - _mean_cdf(partial(law.cdf, given), grid, weights, codes, passes)
    steps, curves = [], []
    for code, level in enumerate(levels):
        own, group = codes == code, "" if by is None else f"{by.name} = {level}"
        times = y[own] - law.discrete * np.ravel(right)[own]  # such a count is at least its limit
        times, beyond = kaplan_meier(times, ~np.ravel(right)[own], weights.ravel()[own])
        table = pd.DataFrame({"x": np.r_[grid[0], times], "y": np.r_[1, beyond], "group": group})
        steps.append(table.iloc[evenly(len(table), _MOST_POINTS)])
        curves.append(pd.DataFrame({"x": grid, "estimate": survival[code], "group": group}))
    censored, count = weights.ravel() @ np.ravel(right), weights.sum()
    return View(
        kind=Kind.SURVIVAL,
        response=law.name,
        x_label=law.name,
        y_label="Share lasting longer",
        data=pd.concat(steps),
        fitted=pd.concat(curves),
        notes=(f"{censored:,.0f} of the {count:,.0f} values are censored.",),
    )


def count_view(law: Entrywise, given: Given, weights: Floats, kind: Kind, *, alike: bool) -> View:
    """How many values fall in each bin, and how many should. `alike`: all rows have one law."""
    y, cdf = given[law.value], partial(law.cdf, given, recorded=True)

    def shares(grid: Floats) -> Floats:
        passes = 1 if alike and y.size >= grid.size else grid.size
        counted = np.ones(y.shape) if alike else weights
        return _mean_cdf(cdf, grid, counted, np.zeros(y.size, int), passes)[0]

    edges = _whole_edges(y, shares) if law.discrete else _edges(y, weights)
    inner = edges[1:-1] - 0.5 * law.discrete
    return _binned(kind, law.name, y, weights, edges, shares(inner) if inner.size else inner)


def column_views(law: JointlyNormal, given: Given, weights: Floats, most: int) -> list[View]:
    """A histogram of each of the first columns of rows that are jointly normal."""
    y, (means, sds), views = given[law.value], law.margins(given), []
    dims = law.graphs.model.named_vars_to_dims.get(law.name) or [None]
    names = law.graphs.model.coords.get(dims[-1]) or range(y.shape[-1])
    for j, name in enumerate(names[:most]):
        column, own = y[..., j].ravel(), weights[..., j].ravel()
        edges = _edges(column, own)
        below = stats.norm.cdf(edges[1:-1, None], means[..., j].ravel(), sds[..., j].ravel())
        shares = below @ own / own.sum()
        views.append(_binned(Kind.HISTOGRAM, f"{law.name}[{name}]", column, own, edges, shares))
    return views


def quantile_view(name: str, residuals: Floats, ci_prob: float) -> View:
    """The sorted residuals, and the range of each if they were independent standard normals."""
    z = np.sort(residuals[np.isfinite(residuals)])
    # Evenly spaced on the normal scale, the points keep every one in the far tails.
    places = stats.norm.cdf(np.linspace(-1, 1, _MOST_POINTS) * stats.norm.isf(0.25 / z.size))
    ranks = (
        np.arange(z.size) if z.size <= _MOST_POINTS else np.unique((places * z.size).astype(int))
    )
    law, tail = stats.beta(ranks + 1, z.size - ranks), (1 - ci_prob) / 2
    x, lower, upper = stats.norm.ppf([law.median(), law.ppf(tail), law.isf(tail)])
    thinned = f"{ranks.size} of the {z.size:,} are drawn, with the most extreme."
    return View(
        kind=Kind.QUANTILES,
        response=name,
        x_label="Normal quantile",
        y_label=f"Residual of {name}",
        data=pd.DataFrame({"x": x, "y": z[ranks]}),
        fitted=pd.DataFrame({"x": x, "estimate": x, "lower": lower, "upper": upper}),
        notes=(thinned,) * (ranks.size < z.size),
        ci_prob=ci_prob,
    )


def evenly(count: int, most: int) -> Indices:
    """At most so many positions, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _mean_cdf(
    cdf: Callable[[Floats], Floats], grid: Floats, weights: Floats, groups: Indices, passes: int
) -> Floats:
    """For each group, its rows' mean at each value of the grid.

    A pass gives each row one value of the grid. With fewer passes than values, each value gets a
    random share of the rows, which serves where they are very many.
    """
    first, cells = np.random.default_rng(0).permutation(groups.size), (groups.max() + 1) * grid.size
    sums = np.zeros((2, cells))
    for shift in range(min(passes, grid.size)):
        place = (first + shift) % grid.size
        values = cdf(grid[place].reshape(weights.shape))
        cell = groups * grid.size + place
        sums += [np.bincount(cell, x.ravel(), cells) for x in (weights * values, weights)]
    with np.errstate(invalid="ignore"):
        return (sums[0] / sums[1]).reshape(-1, grid.size)


def _edges(y: Floats, weights: Floats) -> Floats:
    low, high = np.quantile(y, [_LEFT_OUT, 1 - _LEFT_OUT], method="nearest")
    count = int(np.clip(2 * np.cbrt(weights.sum()), _FEW_BINS + 1, MOST_BINS))  # Rice's rule
    return np.histogram_bin_edges([low, high], count)


def _whole_edges(y: np.ndarray, shares: Callable[[Floats], Floats]) -> Floats:
    """Between whole numbers, from the data's range, widened to where the fitted law has its own."""
    low, high = np.quantile(y, [_LEFT_OUT, 1 - _LEFT_OUT], method="nearest").astype(int)
    steps = np.unique(np.r_[0, np.geomspace(1, 3 * max(high - low, np.sqrt(abs(high)), 3), 9)] // 1)
    below, upto = np.split(shares(np.r_[low - steps - 1, high + steps]), 2)
    low -= steps.take((below > _LEFT_OUT).sum(), mode="clip")
    high += steps.take((upto < 1 - _LEFT_OUT).sum(), mode="clip")
    low = max(low, 0) if y.min() >= 0 else low
    if np.mean(y < low + MOST_BINS - 1) >= _MOSTLY:  # a long tail must not hide the zeros
        high = min(high, low + MOST_BINS - 1)
    width = -(-(high - low + 1) // MOST_BINS)
    return np.arange(low, high + width + 1, width) - 0.5


def _binned(
    kind: Kind, name: str, y: np.ndarray, weights: Floats, edges: Floats, shares: Floats
) -> View:
    """`shares` are the fitted ones up to each inner edge."""
    x, places = (edges[1:] + edges[:-1]) / 2, np.searchsorted(edges[1:-1], y.ravel())
    expected = weights.sum() * np.diff(np.r_[0, shares, 1]).clip(0)
    return View(
        kind=kind,
        response=name,
        x_label=name,
        y_label="Square root of the count" if kind == Kind.ROOTOGRAM else "Count",
        data=pd.DataFrame({"x": x, "y": np.bincount(places, weights.ravel(), x.size)}),
        fitted=pd.DataFrame({"x": x, "estimate": expected}),
        notes=("The end bars include all that lies beyond them.",) * (x.size > _FEW_BINS),
    )
