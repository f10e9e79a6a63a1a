"""Figures of the shape of a study's estimates: against the normal curve, and jointly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib.artist import Artist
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
from ppmle.study.summaries.measures import Errors, kolmogorov
from ppmle.study.summaries.tables import Cell
from ppmle.study.summaries.verdict import Tolerance, departures

_REACH = 4.5
_CLOUD = 600
_KOLMOGOROV_MEAN = np.sqrt(np.pi / 2) * np.log(2)  # of root n times the largest gap


@dataclass(frozen=True)
class Limit:
    """The law that an MLE's error tends to, and the scale on which it does."""

    # n times the mean error, if the support keeps all estimates on one side. Else 0, for a normal.
    scale: float

    @classmethod
    def of(cls, largest: Cell) -> "Limit":
        errors = largest.errors().finite
        no_theory = np.isnan(largest.values("se")).all() and np.isnan(largest.limit_sd[0])
        one_sided = errors.size > 1 and ((errors < 0).all() or (errors > 0).all())
        return cls(float(largest.n * errors.mean()) if no_theory and one_sided else 0.0)

    @property
    def family(self) -> str:
        return "exponential" if self.scale else "normal"

    @property
    def grid(self) -> np.ndarray:
        return np.linspace(0, 6, 100) if self.scale else np.linspace(-_REACH, _REACH, 100)

    def scaled(self, errors: Errors, n: int) -> np.ndarray:
        return errors.finite * n / self.scale if self.scale else errors.standardised

    def distance(self, errors: Errors, n: int) -> float:
        """Kolmogorov's."""
        if not self.scale:
            return errors.distance[0]
        return float(kolmogorov(self.scaled(errors, n), stats.expon.cdf))

    def histogram(self, axes: Axes, errors: Errors, n: int) -> list[Artist]:
        values, (low, high) = self.scaled(errors, n), self.grid[[0, -1]]
        heights, edges = histogram(values, low, high)
        bars = axes.stairs(heights, edges, fill=True, color=colour("MLE"), alpha=0.45, label="MLE")
        off = 1 - ((values >= low - 1e-9) & (values <= high)).sum() / errors.values.size
        return [bars, corner_note(axes, f"{percent(off)} off the axis")] if off > 0.005 else [bars]

    def curve(self, axes: Axes, errors: Errors, *, most: float = 4) -> None:
        """Over the histograms that are there, which are cut off at `most` times its height."""
        density = (stats.expon if self.scale else stats.norm).pdf(self.grid)
        top = 1.15 * np.clip(axes.dataLim.y1, 1.1 * density.max(), most * density.max())
        axes.plot(self.grid, density, color=INK, linewidth=1.2, label=f"its {self.family} limit")
        label = f"n |error| / {abs(self.scale):.3g}" if self.scale else _scale_label(errors)
        axes.set(xlim=self.grid[[0, -1]], ylim=(0, top), xlabel=label, ylabel="density")


def normality(study: Study, columns: Sequence[int]) -> Plot:
    figure, panels = cell_panels(study, columns)
    limits = {column: Limit.of(across_n(study, column)[-1]) for column in columns}
    for axes, cell in panels:
        limits[cell.column].histogram(axes, cell.errors(), cell.n)
        limits[cell.column].curve(axes, cell.errors())
    cells, limit = across_n(study, columns[0]), limits[columns[0]]
    caption = _exponential_caption(cells[-1], limit) if limit.scale else _normal_caption(cells)
    return Plot(finish(figure), title="The estimates against their limit", caption=caption)


def qq(study: Study, columns: Sequence[int]) -> Plot:
    """The shaded band is the verdict's own tolerance, so the two cannot disagree."""
    (figure, panels), summary = cell_panels(study, columns), study.summary()
    outside: dict[str, list[str]] = {}
    for axes, cell in panels:
        values = cell.errors().standardised
        axes.set(xlabel="normal quantile", ylabel=_scale_label(cell.errors()), ylim=(-5, 5))
        if values.size < 2:
            corner_note(axes, "no spread to show")
            continue
        most = Tolerance.at(summary.loc[cell.n]).distance
        _quantiles(axes, values, most)
        if summary.at[(cell.n, cell.name), "normal_distance"] > most:
            outside.setdefault(cell.name, []).append(f"{cell.n:,}")
            corner_note(axes, "beyond tolerance").set(x=0.02, horizontalalignment="left")
    said = "; ".join(f"{name} at n = {listed(sizes)}" for name, sizes in outside.items())
    caption = f"Beyond the verdict's tolerance: {said}." if said else ""
    caption = caption or "These quantiles are within the verdict's tolerance at every n."
    if any(departures(summary, study.judged_interval).values()):
        caption += " The verdict also judges coverage, irregular fits and every other parameter."
    caption += " Crossing a dotted line shows only that the replicates can detect a departure."
    return Plot(finish(figure), title="Q-Q plots", caption=caption)


def _quantiles(axes: Axes, values: np.ndarray, tolerance: float) -> None:
    ranks, low, high = simultaneous_band(values.size)
    expected = special.ndtri(ranks / (values.size + 1))
    fine = np.linspace(expected[0], expected[-1], 81)
    ends = np.add.outer([-tolerance, tolerance], special.ndtr(fine))
    ends = special.ndtri(ends.clip(1e-9, 1 - 1e-9))
    axes.fill_between(fine, *ends, color=RULE, linewidth=0, label="the verdict's tolerance")
    chance = np.r_[expected, np.nan, expected], np.r_[low, np.nan, high]
    label = "exactly normal, in 95% of studies"
    axes.plot(*chance, ":", color=MUTED, linewidth=1, label=label)
    seen = values[ranks - 1].clip(-6, 6)
    axes.plot(expected, seen, color=colour("MLE"), linewidth=1.4, label="MLE")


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
    axes.plot(*dots, ".", color=colour("MLE"), markersize=2.5, alpha=0.3, label="MLE")
    angles = np.linspace(0, 2 * np.pi, 80)
    for level, dashes in ((0.5, "--"), (0.95, "-")):
        ring = np.sqrt(stats.chi2.ppf(level, 2)) * factor @ [np.cos(angles), np.sin(angles)]
        label = f"{level:.0%} {kind} ellipse"
        axes.plot(*(truth[:, None] + ring), dashes, color=INK, lw=1.3, zorder=3, label=label)
    axes.plot(*truth, "x", color=INK, markeredgecolor=INK, markerfacecolor=RULE, label="truth")
    limits = truth[:, None] + np.outer(reach, [-1, 1])
    axes.set(xlabel=x.name, ylabel=y.name, xlim=limits[0], ylim=limits[1], title=f"n = {x.n:,}")
    if visible.mean() < 0.995:
        corner_note(axes, f"{percent(1 - visible.mean())} off the axes")
    squares = (np.linalg.solve(factor, errors[:, visible]) ** 2).sum(axis=0)
    return float((squares <= stats.chi2.ppf(0.95, 2)).sum() / visible.size)


def _scale_label(errors: Errors) -> str:
    return "error / limiting sd" if errors.limit_sd > 0 else "(estimate - mean) / sd"


def _normal_caption(cells: list[Cell]) -> str:
    ends = {cell.n: cell.errors().distance[0] for cell in (cells[0], cells[-1])}
    gaps = listed(f"{100 * x:.1f} points at n = {n:,}" for n, x in ends.items())
    chance = _KOLMOGOROV_MEAN / np.sqrt(cells[-1].status.size)
    return (
        f"Probabilities from the normal curve for {cells[0].name} are off by up to {gaps}; chance "
        f"alone would give about {100 * chance:.1f}."
    )


def _exponential_caption(last: Cell, limit: Limit) -> str:
    scale, gap = limit.scale, limit.distance(last.errors(), last.n)
    return (
        f"The MLE of {last.name} is always {'below' if scale < 0 else 'above'} the truth and is "
        f"not normal: at n = {last.n:,}, n times its error follows an exponential with mean "
        f"{abs(scale):.3g}, to within {100 * gap:.1f} points of probability."
    )
