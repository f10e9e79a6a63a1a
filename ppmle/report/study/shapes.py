"""Figures of the shape of a study's estimates: against the normal curve, and jointly."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from scipy import special, stats

from ppmle.errors import NotApplicable
from ppmle.formatting import format_percent as percent
from ppmle.formatting import listed
from ppmle.report.drawing.panels import finish
from ppmle.report.drawing.theme import INK, MUTED, RULE, colour
from ppmle.report.page.blocks import Plot
from ppmle.report.study.layout import across_n, cell_panels, corner_note, histogram, size_panels
from ppmle.study.result import Study
from ppmle.study.summaries.measures import kolmogorov
from ppmle.study.summaries.tables import Cell

_REACH = 4.5
_CLOUD = 600


def normality(study: Study, columns: Sequence[int]) -> Plot:
    figure, panels = cell_panels(study, columns)
    scales = {column: exponential_scale(across_n(study, column)[-1]) for column in columns}
    for axes, cell in panels:
        if scale := scales[cell.column]:
            values, grid = cell.errors().finite * cell.n / scale, np.linspace(0, 6, 100)
            curve, label = np.exp(-grid), "exponential limit"
            axes.set_xlabel(f"n |error| / {abs(scale):.3g}")
        else:
            values, grid = cell.errors().standardised, np.linspace(-_REACH, _REACH, 100)
            curve, label = stats.norm.pdf(grid), "standard normal"
            axes.set_xlabel(_scale_label(cell))
        heights, edges = histogram(values, grid[0], grid[-1])
        axes.stairs(heights, edges, fill=True, color=colour("MLE"), alpha=0.45, label="MLE")
        axes.plot(grid, curve, color=INK, linewidth=1.2, label=label)
        top = 1.15 * np.clip(heights.max(), 1.1 * curve.max(), 4 * curve.max())
        axes.set(xlim=grid[[0, -1]], ylim=(0, top), ylabel="density")
        shown = ((values >= grid[0] - 1e-9) & (values <= grid[-1])).sum() / cell.status.size
        if shown < 0.995:
            corner_note(axes, f"{percent(1 - shown)} off the axis")
    cells = across_n(study, columns[0])
    caption = _exponential_caption(cells) if scales[columns[0]] else _normal_caption(cells)
    return Plot(finish(figure), title="The estimates against their limit", caption=caption)


def exponential_scale(cell: Cell) -> float:
    """n times the mean error, if the support keeps all estimates on one side; else 0."""
    errors = cell.errors().finite
    nonregular = (
        np.isnan(cell.values("se")).all() and np.isnan(cell.limit_sd[0]) and errors.size > 1
    )
    one_sided = nonregular and ((errors < 0).all() or (errors > 0).all())
    return float(cell.n * errors.mean()) if one_sided else 0.0


def qq(study: Study, columns: Sequence[int]) -> Plot:
    figure, panels = cell_panels(study, columns)
    inside: dict[int, bool] = {}
    for axes, cell in panels:
        values = cell.errors().standardised
        axes.set(xlabel="normal quantile", ylabel=_scale_label(cell), ylim=(-5, 5))
        if values.size < 2:
            corner_note(axes, "no spread to show")
            continue
        ranks, low, high = simultaneous_band(values.size)
        expected, seen = special.ndtri(ranks / (values.size + 1)), values[ranks - 1]
        band = "95% simultaneous band"
        axes.fill_between(expected, low, high, color="#c9d0d9", linewidth=0, label=band)
        axes.plot(expected, seen.clip(-6, 6), color=colour("MLE"), linewidth=1.4, label="MLE")
        if cell.column == columns[0]:
            inside[cell.n] = bool(((low <= seen) & (seen <= high)).all())
    good, bad = ([f"{n:,}" for n in inside if inside[n] is kept] for kept in (True, False))
    said = [f"leave the band at n = {listed(bad)}"] * bool(bad)
    said += [f"stay inside the band at n = {listed(good)}"] * bool(good)
    caption = (
        f"The quantiles of {panels[0][1].name} {' and '.join(said) or 'do not vary'}; exactly "
        "normal estimates would stay inside in 95% of studies."
    )
    return Plot(finish(figure), title="Q-Q plots", caption=caption)


@lru_cache(maxsize=16)
def simultaneous_band(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ranks, and limits that a normal sample's values at all of them keep to, 95% of the time.

    Each rank gets the same pointwise level, found by simulating the order statistics.
    """
    reach = special.ndtri(1 / (count + 1))
    ranks = np.unique(np.round((count + 1) * special.ndtr(np.linspace(reach, -reach, 60))))
    spacings = np.diff(np.r_[0, ranks, count + 1])
    totals = np.random.default_rng(0).gamma(spacings, size=(2000, spacings.size)).cumsum(axis=1)
    tails = special.betainc(ranks, count + 1 - ranks, totals[:, :-1] / totals[:, -1:])
    level = np.quantile(np.minimum(tails, 1 - tails).min(axis=1), 0.05)
    low, high = special.ndtri(special.betaincinv(ranks, count + 1 - ranks, [[level], [1 - level]]))
    return ranks.astype(int), low, high


def joint(study: Study, columns: Sequence[int]) -> Plot:
    if len(columns) < 2:
        raise NotApplicable("A joint cloud needs two parameters.")
    pair, sizes = sorted(columns[:2]), study.replicates.sizes["n"]
    covariances = study.replicates["limit_cov"].values[:, pair][:, :, pair]
    correlation = covariances[-1, 0, 1] / np.sqrt(np.diag(covariances[-1]).prod())
    if not abs(correlation) < 1 - 1e-9:
        raise NotApplicable("These two estimates have no joint normal limit.")
    figure, panels = size_panels(sizes, sizes)
    kind = "sandwich" if study.misspecified else "Fisher"
    cells = zip(panels, *(across_n(study, column) for column in pair), covariances, strict=True)
    shares = {x.n: _cloud(axes, x, y, covariance, kind) for axes, x, y, covariance in cells}
    ends = [f"{percent(shares[n])} at n = {n:,}" for n in dict.fromkeys([min(shares), max(shares)])]
    caption = (
        f"Of the estimates, the 95% {kind} ellipse holds {listed(ends)}; their limiting "
        f"correlation is {correlation:z.3f}."
    )
    return Plot(finish(figure), title="Two estimates together", caption=caption)


def _cloud(axes: Axes, x: Cell, y: Cell, covariance: np.ndarray, kind: str) -> float:
    """Draws one panel, and returns the share of replicates inside the 95% ellipse."""
    errors, truth = np.array([x.errors().values, y.errors().values]), np.array([x.truth, y.truth])
    factor, reach = np.linalg.cholesky(covariance), _REACH * np.sqrt(np.diag(covariance))
    visible = (np.abs(errors) <= reach[:, None]).all(axis=0)
    dots = truth[:, None] + errors[:, :_CLOUD][:, visible[:_CLOUD]]
    axes.plot(*dots, ".", color=colour("MLE"), markersize=2.5, alpha=0.4, label="MLE")
    angles = np.linspace(0, 2 * np.pi, 80)
    for level, dashes, shade in ((0.5, "--", MUTED), (0.95, "-", INK)):
        ring = np.sqrt(stats.chi2.ppf(level, 2)) * factor @ [np.cos(angles), np.sin(angles)]
        label = f"{level:.0%} {kind} ellipse"
        axes.plot(*(truth[:, None] + ring), dashes, color=shade, linewidth=1.1, label=label)
    axes.plot(*truth, "x", color=INK, markeredgecolor=INK, markerfacecolor=RULE, label="truth")
    limits = truth[:, None] + np.outer(reach, [-1, 1])
    axes.set(xlabel=x.name, ylabel=y.name, xlim=limits[0], ylim=limits[1], title=f"n = {x.n:,}")
    if visible.mean() < 0.995:
        corner_note(axes, f"{percent(1 - visible.mean())} off the axes")
    squares = (np.linalg.solve(factor, errors[:, visible]) ** 2).sum(axis=0)
    return float((squares <= stats.chi2.ppf(0.95, 2)).sum() / visible.size)


def _scale_label(cell: Cell) -> str:
    return "error / limiting sd" if cell.limit_sd[0] > 0 else "(estimate - mean) / sd"


def _normal_caption(cells: list[Cell]) -> str:
    ends = {cell.n: cell.errors().distance[0] for cell in (cells[0], cells[-1])}
    gaps = listed(f"{x:.3f} at n = {n:,}" for n, x in ends.items())
    chance = stats.kstwobign.mean() / np.sqrt(cells[-1].status.size)
    return (
        f"Probabilities from the normal curve for {cells[0].name} are off by up to {gaps}; chance "
        f"alone would give about {chance:.3f}."
    )


def _exponential_caption(cells: list[Cell]) -> str:
    last = cells[-1]
    scale = exponential_scale(last)
    gap = kolmogorov(last.errors().finite * last.n / scale, stats.expon.cdf)
    return (
        f"The MLE of {last.name} is always {'below' if scale < 0 else 'above'} the truth and is "
        f"not normal: at n = {last.n:,}, n times its error follows an exponential with mean "
        f"{abs(scale):.3g}, to within {gap:.3f} in probability."
    )
