"""Profile and r* intervals: the cutoff, and all the values whose statistic is within it."""

from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from ppmle.arguments import DEFAULT_SEED, VERDICT_REPS, MonteCarlo, critical_z, warn
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.intervals.limits import profile_limits
from ppmle.inference.intervals.modified_root import SignedRoots, rstar_crossings
from ppmle.inference.intervals.ranges import range_ends
from ppmle.inference.intervals.wald_check import SIDES
from ppmle.inference.resampling.refit import Truth, lr_at_truth, worst_case
from ppmle.inference.resampling.replicates import map_replicates, simulated_batches
from ppmle.inference.solution.solve import Solution, at_jump, generic_point
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.optimise.newton import newton
from ppmle.numerics.tolerances import LR_NOISE

# The standard error of a log sd. At 0.15 its variance is over three standard errors from zero.
_WEAK = 0.15
_MOST_SCALES, _FEW_STEPS = 6, 8
_VANISHED = 6  # how far a log sd is lowered
_BESIDE = 1e-3  # of the way from an end to the estimate


def enough_for_a_cutoff(monte_carlo: MonteCarlo, ci_prob: float) -> MonteCarlo:
    """For a comparison. At a jump there is no interval without simulation, so its budget gives way.

    The seed is fixed, so that the interval to quote does not depend on the user's.
    """
    least = int(np.ceil(6 / (1 - ci_prob)))
    return replace(
        monte_carlo, reps=max(monte_carlo.reps or VERDICT_REPS, least), seed=DEFAULT_SEED
    )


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


def profile_intervals(solution: Solution, entries: Indices, cutoffs: Floats) -> Floats:
    """For each entry, the least interval that holds its likely values. Gaps give a warning."""
    ends = profile_limits(solution, entries, cutoffs)
    names = np.array(solution.labels.entries, object)[entries]
    sentences = span_likely_values(solution, entries, cutoffs, ends)
    failed = np.isnan(ends).any(axis=1) & ~np.isnan(cutoffs)
    if failed.any() and not solution.maxima.unbounded[0]:
        sentences.append(
            f"A limit of {listed(names[failed])} is missing: the searches along its profile did "
            "not converge, or the likelihood is unbounded there."
        )
    if sentences:
        warn(" ".join(sentences))
    return ends


def rstar_intervals(
    solution: Solution, entries: Indices, ci_prob: float, *, median: bool = False
) -> tuple[Floats, str]:
    """A row for each entry: r*'s limits and, with `median`, its root. And how r* was computed."""
    z, roots = critical_z(ci_prob), SignedRoots.of(solution)
    goals, moving = np.array([-z, z, 0.0][: 2 + median]), solution.se[entries] > 0
    values = np.repeat(solution.estimate[entries, None], len(goals), axis=1)
    found = rstar_crossings(solution, roots, entries[moving], goals)
    values[moving] = np.where(found.modified, found.values, np.nan)
    sentences = span_likely_values(solution, entries, np.full(len(entries), z**2), values[:, :2])
    if (failed := np.isnan(values[:, :2]).any(axis=1)).any():
        names = np.array(solution.labels.entries, object)[entries]
        sentences.append(
            f"A limit of {listed(names[failed])} is missing, because r* does not exist that far "
            "out: another parameter reaches a boundary, the support of the data moves, or the "
            "search fails. Use the profile interval, or the one that ppmle.compare says to quote."
        )
    if sentences:
        warn(" ".join(sentences))
    assert roots.covariances is not None
    return values, roots.covariances.description


def span_likely_values(
    solution: Solution, entries: Indices, cutoffs: Floats, ends: Floats
) -> list[str]:
    """Widen `ends` to the likely values that lie apart from the estimate's own, and say so."""
    names, sentences = np.array(solution.labels.entries, object)[entries], []
    if (split := _beyond_a_pole(solution, entries, ends, cutoffs)).any():
        ends[split] = -np.inf, np.inf
        sentences.append(
            f"The likely values of {listed(names[split])} are two half-lines, as for a ratio whose "
            "denominator may be zero, so the interval that holds them is the whole line."
        )
    _reach_ends_past_a_vanishing_scale(solution, entries, cutoffs, ends)
    return sentences + _take_in_other_peaks(solution, entries, cutoffs, ends)


@np.errstate(all="ignore")
def _reach_ends_past_a_vanishing_scale(
    solution: Solution, entries: Indices, cutoffs: Floats, ends: Floats
) -> None:
    """Where an sd may be zero its correlations may be anything, which their own searches miss.

    So an entry that is bounded on both sides is tried beside each end, from such a point.
    """
    rows = np.flatnonzero((solution.se[entries] > 0) & np.isfinite(ends).all(axis=1))
    if not rows.size or not (weak := _weak_scales(solution)).size:
        return
    both, signs = np.repeat(entries[rows], 2), np.tile(SIDES, rows.size)
    edges = range_ends(solution, both, signs, solution.slopes[both], solution.se[both])
    edges = edges.reshape(-1, 2)
    item, side = np.nonzero(np.isfinite(edges).all(axis=1, keepdims=True) & (ends[rows] != edges))
    if not item.size:
        return
    rows, edge = rows[item], edges[item, side]
    beside = edge + _BESIDE * (solution.estimate[entries[rows]] - edge)
    lowered = np.eye(solution.point.size, dtype=bool)[weak]
    held = solution.restricted(solution.point - _VANISHED * lowered)
    tops = newton(held.objective, held.starts, held.free & ~lowered, tolerance=1e-3)
    spare = generic_point(solution)
    for point in tops.point[2 * (solution.value - tops.value) < np.nanmax(cutoffs)]:
        starts = np.tile(point, (rows.size, 1))
        there = solution.restricted(starts, entries[rows, None], beside[:, None], spare)
        heights = newton(there.objective, there.starts, there.free, max_steps=_FEW_STEPS).value
        likely = there.reached & (2 * (solution.value - heights) < cutoffs[rows])
        ends[rows[likely], side[likely]] = edge[likely]


def _weak_scales(solution: Solution) -> Indices:
    """The least certain coordinates of bounded parameters, if their edge could be likely."""
    space, se = solution.density.space, solution.maxima.se[0]
    weak = np.flatnonzero(~np.isin(space.labels.owners, space.unbounded) & (se > _WEAK))
    return weak[np.argsort(-se[weak], kind="stable")[:_MOST_SCALES]]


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
        there = lesser.estimate[entries]
        apart |= likely & ((there < ends[:, 0]) | (there > ends[:, 1]))
        if not ambiguous:
            rest = cutoffs[likely] - drop
            low, high = profile_limits(lesser, entries[likely], rest).T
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


def _beyond_a_pole(solution: Solution, entries: Indices, limits: Floats, cutoffs: Floats) -> Flags:
    """Whether likely values also lie past the finite limit of an entry whose other is infinite.

    They do for a ratio whose denominator may have either sign.
    """
    result = np.zeros(len(entries), bool)
    regular = solution.se[entries] > 0
    for i in np.flatnonzero((np.isinf(limits).sum(axis=1) == 1) & regular):
        along = solution.slopes[entries[i]] @ solution.cov_factor
        steps = np.linspace(-2, 2, 161)[:, None] * np.sqrt(cutoffs[i])
        points = solution.point + steps * (solution.cov_factor @ along) / np.linalg.norm(along)
        held = solution.restricted(points)
        likely = 2 * (solution.value - held.objective.value(held.starts)) < 0.999 * cutoffs[i]
        values = solution.quantities.values(held.starts)[:, entries[i]]
        result[i] = (likely & ((values < limits[i, 0]) | (values > limits[i, 1]))).any()
    return result
