"""What a profile gives its user: limits, curves and regions, from a fit that it could not beat."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import chi2

from ppmle.arguments import MonteCarlo, check_count, critical_z, warn
from ppmle.errors import ModelError, NotApplicable, PpmleError
from ppmle.formatting import format_interval, format_level, format_number
from ppmle.inference.information.covariance import covariance
from ppmle.inference.intervals.limits import (
    HigherMaximum,
    beyond_a_pole,
    profile_at,
    profile_grid,
    profile_limits,
    region_grid,
)
from ppmle.inference.resampling.likelihood_ratio import Truth, lr_at_truth
from ppmle.inference.resampling.refit import worst_case
from ppmle.inference.resampling.replicates import map_replicates, simulated_batches
from ppmle.inference.solution.neighbourhood import at_jump, constant
from ppmle.inference.solution.solve import Solution, solve
from ppmle.naming import listed
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.tolerances import LR_NOISE
from ppmle.pickling import portable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ppmle.inference.fit import Fit


@portable
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Profile:
    """The likelihood with one quantity held at each of `values` and the rest maximised."""

    fit: "Fit"  # the restarted one, if profiling found a higher maximum
    name: str
    estimate: float
    se: float
    values: Floats
    statistic: Floats  # twice the loss in log-likelihood
    cutoff: float  # of the statistic: a chi-square quantile, or simulated at a jump
    ci_prob: float
    interval: tuple[float, float]

    @property
    def signed_root(self) -> Floats:
        """The root of the statistic, with the sign of value minus estimate."""
        return np.where(self.values < self.estimate, -1, 1) * np.sqrt(self.statistic)

    @property
    def wald_root(self) -> Floats:
        """The straight line that the signed root would be if the normal approximation held."""
        return (self.values - self.estimate) / self.se

    @property
    def loglik(self) -> Floats:
        """The function that the fit maximised, with any penalty or prior."""
        return self.fit.solution.value - self.statistic / 2

    def to_frame(self) -> pd.DataFrame:
        names = ("loglik", "statistic", "signed_root", "wald_root")
        index = pd.Index(self.values, name=self.name)
        return pd.DataFrame({name: getattr(self, name) for name in names}, index=index)

    def plot(self) -> "Figure":
        """The profile beside the parabola that the Wald interval assumes."""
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
    """The profile of two quantities. The confidence region is where `statistic <= cutoff`."""

    fit: "Fit"
    names: tuple[str, str]
    estimate: tuple[float, float]
    covariance: Floats
    x: Floats  # x, y and statistic are matrices of one shape, as contour plots take
    y: Floats
    statistic: Floats
    cutoff: float
    ci_prob: float

    def plot(self) -> "Figure":
        """The region beside the Wald ellipse."""
        from ppmle.report.fit.profiles import plot_region

        return plot_region(self)

    def __repr__(self) -> str:
        return f"<{format_level(self.ci_prob)} profile region of {listed(self.names)}>"


def profile_cutoffs(
    solution: Solution, groups: Indices, ci_prob: float, monte_carlo: MonteCarlo
) -> Floats:
    """For each row of entries held together: a chi-square quantile, or simulated at a jump."""
    critical_z(ci_prob)
    cutoffs = np.full(len(groups), chi2.ppf(ci_prob, groups.shape[1]))
    jumps = at_jump(solution, groups.ravel()).reshape(groups.shape).any(axis=1)
    if not jumps.any() or solution.density.target.terms[-1].kind == "jacobian":
        return cutoffs
    reps = monte_carlo.count(least=int(np.ceil(5 / (1 - ci_prob))))
    truth, rng = Truth.of(solution), monte_carlo.stream("profile cutoff")
    reason = "Too many of the simulated data sets could not be fitted."
    try:
        ratios = map_replicates(
            lambda batch: lr_at_truth(batch, truth, solution.fixed, groups[jumps]).lr,
            simulated_batches(solution.density, truth.point, reps, rng),
        )
        simulated = np.quantile(worst_case(ratios), ci_prob, axis=0, method="higher")
        simulated[np.isinf(simulated)] = np.nan
    except ModelError as error:
        simulated, reason = np.array(np.nan), str(error)
    # At the edge of a prior's support it is lower, but the truth may well lie inside.
    cutoffs[jumps] = np.maximum(simulated, cutoffs[jumps])
    if np.isnan(cutoffs).any():
        names = solution.labels.entries
        lost = listed(names[i] for i in groups[np.isnan(cutoffs)].ravel())
        warn(
            f"No profile interval is given for {lost}: the likelihood jumps there, so its "
            f"cutoff has to be simulated. {reason}"
        )
    return cutoffs


def restarting[T](fit: "Fit", work: Callable[["Fit", bool], T]) -> tuple["Fit", T]:
    """`work(fit, watch)`, begun again from any higher maximum that it comes upon."""
    first = fit
    for _ in range(10):
        try:
            result = work(fit, True)
            break
        except HigherMaximum as higher:
            better = _restarted(fit.solution, higher.point)
        if better is None:  # the way to a degenerate spike, which does not displace the fit
            result = work(fit, False)
            break
        fit = replace(fit, solution=better)
    else:
        result = work(fit, False)
    if fit is not first:
        gain = fit.solution.value - first.solution.value
        warn(
            f"Profiling found a maximum that is higher by {gain:.3g} on the log scale, so the fit "
            "was restarted there and this answer is the new fit's. Use that fit from now on: it "
            "is the result's `.fit`, or `.attrs['fit']`."
        )
    return fit, result


def _restarted(solution: Solution, point: Floats) -> Solution | None:
    try:
        better = solve(solution.density, point, solution.fixed)
    except PpmleError:
        return None
    top = better.maxima
    if top.unbounded[0] or not top.value[0] > solution.value + 1e-4:
        return None
    if _is_spurious(solution, better):
        return None
    known = any(abs(m.value[0] - solution.value) < 1e-6 for m in better.search.other_maxima)
    other_maxima = better.search.other_maxima + (() if known else (solution.maxima,))
    return replace(better, search=replace(better.search, other_maxima=other_maxima))


def _is_spurious(fit: Solution, better: Solution) -> bool:
    """A needle on a few close observations, of the kind that an unbounded mixture has many of."""
    unbounded = any(m.unbounded[0] for m in (*fit.search.other_maxima, *better.search.other_maxima))
    before, after = (np.linalg.norm(x.cov_factor, axis=1) for x in (fit, better))
    smallest = after[after > 0].min(initial=np.inf) / before[before > 0].min(initial=np.inf)
    return bool(unbounded and smallest < 1 / 20)


def limits(
    solution: Solution,
    entries: Indices,
    ci_prob: float,
    monte_carlo: MonteCarlo,
    raise_if_higher: bool,
) -> Floats:
    """Each entry's profile interval."""
    return _hull(
        solution,
        entries,
        profile_cutoffs(solution, entries[:, None], ci_prob, monte_carlo),
        raise_if_higher,
    )


def _hull(solution: Solution, entries: Indices, cutoffs: Floats, raise_if_higher: bool) -> Floats:
    """The limits, and a warning wherever the likely values are not one interval."""
    ends = profile_limits(solution, entries, cutoffs, raise_if_higher=raise_if_higher)
    quantities, sentences = solution.quantities, []
    names = np.array(quantities.labels.entries, object)[entries]
    if (split := beyond_a_pole(solution, entries, ends, cutoffs)).any():
        ends[split] = -np.inf, np.inf
        sentences.append(
            f"The likely values of {listed(names[split])} are two half-lines, as for a ratio whose "
            "denominator may be zero, so the interval that holds them is the whole line."
        )
    sentences += _take_in_other_peaks(solution, entries, cutoffs, ends)
    if (
        failed := np.isnan(ends).any(axis=1) & ~np.isnan(cutoffs)
    ).any() and not solution.maxima.unbounded[0]:
        sentences.append(
            f"A limit of {listed(names[failed])} is missing: the searches along its profile did "
            "not converge, or the likelihood is unbounded there."
        )
    if sentences:
        warn(" ".join(sentences))
    return ends


def _take_in_other_peaks(
    solution: Solution, entries: Indices, cutoffs: Floats, ends: Floats
) -> list[str]:
    """Widen `ends` to the likely values around other peaks, and say so."""
    search, names = solution.search, np.array(solution.labels.entries, object)[entries]
    drops = [2 * (solution.value - peak.value[0]) for peak in search.peaks]
    # Swapped labels, and the narrow peaks of an unbounded mixture, are not other answers.
    ambiguous = any(m.unbounded[0] for m in search.other_maxima) or min(drops, default=1) < LR_NOISE
    apart = np.zeros(len(entries), bool)
    for peak, drop in zip(search.peaks, drops, strict=True):
        if drop < LR_NOISE or not (likely := drop < cutoffs).any():
            continue
        lesser = solution.at(peak)
        apart |= likely & (
            (lesser.estimate[entries] < ends[:, 0]) | (lesser.estimate[entries] > ends[:, 1])
        )
        if not ambiguous:
            rest = cutoffs[likely] - drop
            low, high = profile_limits(lesser, entries[likely], rest, raise_if_higher=False).T
            ends[likely, 0] = np.minimum(ends[likely, 0], low)
            ends[likely, 1] = np.maximum(ends[likely, 1], high)
    if not apart.any():
        return []
    if ambiguous:
        return [
            f"Another maximum, outside the interval of {listed(names[apart])}, is high enough to "
            "belong in it. The interval describes the highest maximum alone."
        ]
    return [
        f"The likely values of {listed(names[apart])} lie around more than one peak. The interval "
        "spans them all, so some values between the peaks are less likely than its ends."
    ]


def curves(
    fit: "Fit",
    solution: Solution,
    entries: Indices,
    ci_prob: float,
    monte_carlo: MonteCarlo,
    points: int,
    raise_if_higher: bool,
) -> dict[str, Profile]:
    """The profiles of all these entries, a little beyond their intervals."""
    _check_profiled(solution, entries)
    points = check_count("points", points, 3)
    cutoffs = profile_cutoffs(solution, entries[:, None], ci_prob, monte_carlo)
    ends = _hull(solution, entries, cutoffs, raise_if_higher)
    reach = 1.5 * np.sqrt(np.nan_to_num(cutoffs, nan=critical_z(ci_prob) ** 2))
    grid = profile_grid(solution, entries, points, reach, raise_if_higher)
    held = np.repeat(entries, points)[:, None]
    drops = profile_at(solution, held, grid.reshape(-1, 1), raise_if_higher).reshape(grid.shape)
    names, reading = solution.labels.entries, solution.estimates
    se = covariance(solution).errors(solution)
    return {
        names[entry]: Profile(
            fit=fit,
            name=names[entry],
            estimate=float(reading.estimate[0, entry]),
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
    raise_if_higher: bool,
) -> Region:
    """The joint profile of two entries, on a grid that holds their region."""
    _check_profiled(solution, entries)
    points = check_count("points", points, 3)
    cutoff = float(profile_cutoffs(solution, entries[None], ci_prob, monte_carlo)[0])
    reach = 1.15 * np.sqrt(np.nan_to_num(cutoff, nan=chi2.ppf(ci_prob, 2)))
    x, y = region_grid(solution, entries, points, reach, raise_if_higher)
    values = np.column_stack([x.ravel(), y.ravel()])
    drops = profile_at(solution, np.tile(entries, (len(values), 1)), values, raise_if_higher)
    names = solution.labels.entries
    first, second = solution.estimate[entries]
    factor = covariance(solution).factor(solution)[entries]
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
