"""Profile curves of one quantity, and joint regions of two."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.stats import chi2

from ppmle.arguments import MonteCarlo, check_count, critical_z
from ppmle.errors import NotApplicable
from ppmle.formatting import format_interval, format_level, format_number, listed
from ppmle.inference.information.covariance import fit_covariance
from ppmle.inference.intervals.confidence_set import profile_cutoffs, profile_intervals
from ppmle.inference.intervals.grids import profile_at, profile_grid, region_grid
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.solution.solve import Solution, constant
from ppmle.numerics.objective import Floats, Indices
from ppmle.pickling import portable
from ppmle.progress import methods_show_progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppmle.inference.fit import Fit

_KNOTS = 4  # r* - r is nearly straight in r


@portable
@methods_show_progress
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Profile:
    """The likelihood with one quantity held at each of `values` and the rest maximised.

    Attributes
    ----------
    fit : Fit
        The fit that was profiled, or the restarted one if profiling found a higher maximum.
    name : str
        The variable or entry.
    estimate, se : float
        Its estimate, and its standard error from the observed information.
    values, statistic : ndarray
        The values that it was held at, and twice the loss in log-likelihood at each.
    cutoff : float
        Of the statistic: a chi-square quantile, or a simulated one at a jump.
    ci_prob : float
        The level of `interval`.
    interval : tuple of float
        The least interval that holds all values whose statistic is within `cutoff`.

    References
    ----------
    Venzon and Moolgavkar (1988), Applied Statistics 37, 87-94.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0, 1.0, 1.0, 2.0])
    ...     curve = ppmle.fit_mle().profile("mu")
    >>> [round(end, 2) for end in curve.interval]
    [0.02, 1.98]
    """

    fit: "Fit"
    name: str
    estimate: float
    se: float
    values: Floats
    statistic: Floats
    cutoff: float
    ci_prob: float
    interval: tuple[float, float]
    known_rstar: Floats | None = None  # where several profiles' were found together

    @property
    def signed_root(self) -> Floats:
        """The root of the statistic, with the sign of value minus estimate."""
        return np.where(self.values < self.estimate, -1, 1) * np.sqrt(self.statistic)

    @cached_property
    def rstar(self) -> Floats:
        """The modified signed root, with the sign of `signed_root`. NaN where there is none."""
        if self.known_rstar is not None:
            return self.known_rstar
        return rstar_curves(self.fit, [self])[0]

    @property
    def wald_root(self) -> Floats:
        """The straight line that the signed root would be if the normal approximation held."""
        return (self.values - self.estimate) / self.se

    @property
    def loglik(self) -> Floats:
        """The function that the fit maximised, with any penalty or prior."""
        return self.fit.solution.value - self.statistic / 2

    def to_frame(self) -> pd.DataFrame:
        """The curve as a table, with a row for each of `values`.

        Returns
        -------
        pandas.DataFrame
        """
        names = ("loglik", "statistic", "signed_root", "wald_root", "rstar")
        index = pd.Index(self.values, name=self.name)
        return pd.DataFrame({name: getattr(self, name) for name in names}, index=index)

    def plot(self) -> "Figure":
        """The profile beside the parabola that the Wald interval assumes.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from ppmle.report.fit.profiles import plot_profiles

        return plot_profiles([self])

    def __repr__(self) -> str:
        return (
            f"<Profile of {self.name}: {format_number(self.estimate)}, "
            f"{format_level(self.ci_prob)} interval {format_interval(*self.interval)}>"
        )


@portable
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Region:
    """The profile of two quantities. The confidence region is where `statistic <= cutoff`.

    Attributes
    ----------
    fit : Fit
        The fit that was profiled, or the restarted one if profiling found a higher maximum.
    names, estimate : tuple
        The two quantities, and their estimates.
    covariance : ndarray
        Of the two estimates, from the observed information.
    x, y, statistic : ndarray
        Matrices of one shape, as contour plots take: the values that were held, and twice the
        loss in log-likelihood there.
    cutoff, ci_prob : float
        The statistic's quantile, and its level.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Flat("mu", shape=2), 1, observed=[0.0, 1.0])
    ...     region = ppmle.fit_mle().profile("mu", points=5)
    >>> round(region.cutoff, 2), region.statistic.shape
    (5.99, (5, 5))
    """

    fit: "Fit"
    names: tuple[str, str]
    estimate: tuple[float, float]
    covariance: Floats
    x: Floats
    y: Floats
    statistic: Floats
    cutoff: float
    ci_prob: float

    def plot(self) -> "Figure":
        """The region beside the Wald ellipse.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from ppmle.report.fit.profiles import plot_region

        return plot_region(self)

    def __repr__(self) -> str:
        return f"<{format_level(self.ci_prob)} profile region of {listed(self.names)}>"


def rstar_curves(fit: "Fit", profiles: Sequence[Profile]) -> list[Floats]:
    """r* at each profile's values, or NaN where the fit has none."""
    solution = fit.cache.covering([profile.name for profile in profiles])
    with suppress(NotApplicable):
        if fit.method == "MLE":
            roots, entry = SignedRoots.of(solution), solution.labels.entries.index
            return [_rstar_curve(roots, entry(x.name), x) for x in profiles]
    return [np.full(profile.values.shape, np.nan) for profile in profiles]


def _rstar_curve(roots: SignedRoots, entry: int, profile: Profile) -> Floats:
    """Where each value takes simulated data sets, r* - r is a spline in r through a few of them.

    That is kept only if two more values bear it out, to within the simulation's own noise.
    """

    def exact(points: Indices) -> Floats:
        return roots.at(np.full(points.size, entry), profile.values[points]).modified

    plain = np.sign(profile.values - profile.estimate) * np.sqrt(profile.statistic)
    every, noise = np.arange(plain.size), roots.covariances.noise if roots.covariances else 0
    rising = np.isfinite(plain).all() and (np.diff(plain) > 0).all()
    if not (noise and rising and plain.size > 2 * _KNOTS):
        return exact(every)
    knots = np.linspace(0, plain.size - 1, _KNOTS).round().astype(int)
    checks = (knots[[0, -2]] + knots[[1, -1]]) // 2  # a spline is at its worst in the end pieces
    curve, known = np.empty(plain.size), np.r_[knots, checks]
    curve[known] = exact(known)
    if np.isfinite(curve[known]).all():
        spline = plain + CubicSpline(plain[knots], (curve - plain)[knots])(plain)
        if (np.abs(spline - curve)[checks] < noise).all():
            return spline
    rest = np.setdiff1d(every, known)
    curve[rest] = exact(rest)
    return curve


def curves(
    fit: "Fit",
    solution: Solution,
    entries: Indices,
    ci_prob: float,
    monte_carlo: MonteCarlo,
    points: int,
) -> dict[str, Profile]:
    """The profiles of all these entries, a little beyond their intervals."""
    _check_profiled(solution, entries)
    points = check_count("points", points, 3)
    cutoffs = profile_cutoffs(solution, entries[:, None], ci_prob, monte_carlo)
    ends = profile_intervals(solution, entries, cutoffs)
    reach = 1.5 * np.sqrt(np.nan_to_num(cutoffs, nan=critical_z(ci_prob) ** 2))
    grid = profile_grid(solution, entries, points, reach)
    held = np.repeat(entries, points)[:, None]
    drops = profile_at(solution, held, grid.reshape(-1, 1))[0].reshape(grid.shape)
    names, se = solution.labels.entries, fit_covariance(solution).errors(solution)
    return {
        names[entry]: Profile(
            fit=fit,
            name=names[entry],
            estimate=float(solution.estimate[entry]),
            se=float(se[entry]),
            values=grid[i],
            statistic=drops[i],
            cutoff=float(cutoffs[i]),
            ci_prob=ci_prob,
            interval=(float(ends[i, 0]), float(ends[i, 1])),
        )
        for i, entry in enumerate(entries)
    }


def region(
    fit: "Fit",
    solution: Solution,
    entries: Indices,
    ci_prob: float,
    monte_carlo: MonteCarlo,
    points: int,
) -> Region:
    """The joint profile of two entries, on a grid that holds their region."""
    _check_profiled(solution, entries)
    points = check_count("points", points, 3)
    cutoff = float(profile_cutoffs(solution, entries[None], ci_prob, monte_carlo)[0])
    reach = 1.15 * np.sqrt(np.nan_to_num(cutoff, nan=chi2.ppf(ci_prob, 2)))
    x, y = region_grid(solution, entries, points, reach)
    values = np.column_stack([x.ravel(), y.ravel()])
    drops = profile_at(solution, np.tile(entries, (len(values), 1)), values)[0]
    names = solution.labels.entries
    first, second = solution.estimate[entries]
    factor = fit_covariance(solution).factor(solution)[entries]
    return Region(
        fit=fit,
        names=(names[entries[0]], names[entries[1]]),
        estimate=(float(first), float(second)),
        covariance=factor @ factor.T,
        x=x,
        y=y,
        statistic=drops.reshape(points, points),
        cutoff=cutoff,
        ci_prob=ci_prob,
    )


def _check_profiled(solution: Solution, entries: Indices) -> None:
    if solution.maxima.unbounded[0]:
        raise NotApplicable("The likelihood is unbounded, so it has no profile. See fit.findings.")
    if (still := entries[constant(solution)[entries]]).size:
        names = solution.labels.entries
        raise NotApplicable(
            f"There is no profile of {listed(names[i] for i in still)}: fixed= or the model "
            "itself leaves no other value."
        )
