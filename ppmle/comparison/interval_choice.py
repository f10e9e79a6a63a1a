"""For each parameter of an MLE: whether its Wald interval holds, and which interval to quote."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arguments import DEFAULT_SEED, VERDICT_REPS, MonteCarlo, critical_z
from ppmle.comparison.extras import Inquiry
from ppmle.comparison.omissions import Omissions, Topic, if_applicable
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.hypotheses.simulated import Stopping
from ppmle.inference.intervals.confidence_set import enough_for_a_cutoff, profile_cutoffs
from ppmle.inference.intervals.limits import profile_limits
from ppmle.inference.intervals.modified_root import SignedRoots, rstar_cost, rstar_crossings
from ppmle.inference.intervals.root_bootstrap import REFITS
from ppmle.inference.intervals.small_sample import small_sample_limits
from ppmle.inference.intervals.wald_check import WaldRoots, screened_roots, wald_roots
from ppmle.inference.solution.budget import affordable_refits
from ppmle.inference.solution.findings import Finding
from ppmle.inference.solution.solve import Solution, generic_point
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.runtime import aside

# The columns that say how often each limit misses: Wald's by r*, and r*'s by simulation.
WALD_MISSES = ("wald_miss_lower", "wald_miss_upper")
RSTAR_MISSES = ("rstar_miss_lower", "rstar_miss_upper")
WRONG_MODEL_P = 0.01
_SAME_SE = -0.15, 0.05  # a sandwich this little below or above the model's SE changes nothing
_LEAST_REPS = 199  # with the data, the fewest that can give a p-value under WRONG_MODEL_P
# Without the test, a sandwich must exceed the model's SE by this share, and by this over sqrt(n).
_LEAST_EXCESS, _CHANCE_EXCESS = 0.12, 5.0
_VALUES_AN_ENTRY = 6  # of r*, for the two Wald limits and the median-unbiased estimate
_VALUES_AN_INTERVAL = 10
_LEAST_VALUES = 20  # that the budget must allow
_LEAST_PROFILED, _MOST_PROFILED, _LEAST_QUOTED = 6, 400, 8  # entries, whatever the budget
_MOST_SIMULATED = 4  # entries
_LEAST_REFITS = 100  # of a tail's bootstrap
_SLIGHT_BIAS = 0.1  # parameters over the root of n, which is about the most that r* adds to r


class Reason(StrEnum):
    """Why a Wald interval is not approved. An irregular estimate has its `State.note` instead."""

    APPROVED = ""
    CONSTANT = "constant"
    FEW_CLUSTERS = "too few clusters"
    CLUSTERED = "clustered data"
    MISFIT = "model in doubt"
    SEVERAL_MAXIMA = "several maxima"
    BESIDE_BOUNDARY = "another is on the boundary"
    NOT_QUADRATIC = "likelihood not quadratic"
    BIASED = "too narrow or biased"
    SKEWED = "bounded, so skewed"


class Quote(StrEnum):
    """The kind of interval to quote."""

    WALD = "wald"
    SANDWICH = "sandwich"
    RSTAR = "rstar"
    BOOTSTRAP = "bootstrap"  # of the signed root, under the constraint
    PROFILE = "profile"
    NONE = "none"


@dataclass(frozen=True, kw_only=True, eq=False)
class Advice:
    """`table` has a row for each of the entries that were asked about."""

    table: pd.DataFrame
    findings: tuple[str, ...]  # the fit's, less their general advice on what to quote
    model_test: Test | None  # the information-matrix test
    untested: str  # why there is none
    checks: pd.DataFrame | None  # of the residuals
    unchecked: str  # why there are none
    covariances: str  # how those of r* were computed; empty if there is no r*
    rstar_cost: float  # refits, for one of its values. Infinite if that was found too slow
    draws: int  # the data sets behind each simulated tail, of which
    refits: int  # this many were refitted


def advise(inquiry: Inquiry, entries: Indices, ci_prob: float) -> Advice:
    """What is simulated has a fixed seed, so the user's cannot move an interval to quote."""
    monte_carlo = replace(inquiry.monte_carlo, seed=DEFAULT_SEED, progressbar=False)
    inquiry, solution = replace(inquiry, monte_carlo=monte_carlo), inquiry.fit.solution
    z, budget = critical_z(ci_prob), affordable_refits(solution.density)
    independent = inquiry.covariance_type.clusters is None
    with aside(lambda: (_model_test(inquiry, budget), _residual_checks(inquiry))) as checked:
        roots, slow = _signed_roots(inquiry, budget, len(entries))
        values = int(budget / roots.cost)
        at_wald, profiled = _check_wald(solution, roots, entries, z, values)
        medians = _medians(solution, roots, entries, profiled)
        (test, untested), (checks, unchecked) = checked()
    sandwich = _sandwich_errors(inquiry, ci_prob)[:, entries]
    reason = _reasons(inquiry, entries, z, at_wald, sandwich[0], test)
    quote = _quotes(inquiry, entries, reason, roots.covariances is not None)
    kinds = [quote == Quote.WALD, quote == Quote.SANDWICH]
    reach = np.select(kinds, [z * solution.se[entries], sandwich[1]], np.nan)
    estimate, misses = solution.estimate[entries], np.where(independent, at_wald.misses, np.nan)
    columns = {
        "estimate": estimate,
        "median_unbiased": medians,
        "approved": reason == Reason.APPROVED,
        "quote": quote.astype(object),
        "lower": estimate - reach,
        "upper": estimate + reach,
        "reason": reason,
        "bend": at_wald.bend(z),
        **dict(zip(WALD_MISSES, misses.T, strict=True)),
        **dict.fromkeys(RSTAR_MISSES, np.nan),
        "profiled": profiled,
        "sandwich_se": sandwich[0],
    } | ({} if independent else {"cr2_se": sandwich[2], "df": sandwich[3]})
    table = pd.DataFrame(columns)
    worst_first = np.argsort(np.nan_to_num(at_wald.modified).min(axis=1), kind="stable")
    rows = worst_first[np.isin(quote[worst_first], (Quote.RSTAR, Quote.PROFILE))]
    rows = rows[: max(values // _VALUES_AN_INTERVAL, _LEAST_QUOTED)]
    refits, draws = monte_carlo.count(default=REFITS), 0
    if rows.size and roots.covariances is None:
        table.loc[rows, ["lower", "upper"]] = _profiled(
            solution, entries[rows], ci_prob, monte_carlo
        )
    elif rows.size:
        cheap = _MOST_SIMULATED if monte_carlo.reps else budget // (4 * refits or 1)
        simulated = min(cheap, _MOST_SIMULATED) * (refits >= _LEAST_REFITS)
        found, draws = _beyond_wald(solution, roots, entries[rows], z, simulated, refits)
        table.loc[rows, list(found)] = found.set_axis(rows)
    return Advice(
        table=table.astype({"quote": str}),
        findings=tuple(x.fact if isinstance(x, Finding) else x for x in inquiry.fit.findings),
        model_test=test,
        untested=untested,
        checks=checks,
        unchecked=unchecked,
        covariances=roots.covariances.description if roots.covariances else "",
        rstar_cost=np.inf if slow else roots.cost,
        draws=draws,
        refits=refits * (draws > 0),
    )


def _signed_roots(inquiry: Inquiry, budget: int, entries: int) -> tuple[SignedRoots, bool]:
    """And whether the model's covariances would be slow. r* then has the data's, or r serves."""
    solution, density = inquiry.fit.solution, inquiry.fit.solution.density
    values = max(_LEAST_VALUES, _VALUES_AN_ENTRY * min(entries, _LEAST_PROFILED))
    if inquiry.covariance_type.clusters is not None:
        return SignedRoots.of(solution, modified=False), False
    slow, found = budget < values * rstar_cost(density), None
    if not slow and (found := if_applicable(partial(SignedRoots.of, solution))):
        slow = budget < values * found.cost  # a rule may need hundreds of nodes
    if slow:
        needed = solution.point.size**2 > _SLIGHT_BIAS**2 * inquiry.fit.n_obs
        found = if_applicable(partial(SignedRoots.of, solution, empirical=True)) if needed else None
    return found or SignedRoots.of(solution, modified=False), slow


def _profiled(
    solution: Solution, entries: Indices, ci_prob: float, monte_carlo: MonteCarlo
) -> Floats:
    at_jumps = enough_for_a_cutoff(monte_carlo, ci_prob)
    cutoffs = profile_cutoffs(solution, entries[:, None], ci_prob, at_jumps)
    return profile_limits(solution, entries, cutoffs)


def _beyond_wald(
    solution: Solution, roots: SignedRoots, entries: Indices, z: float, simulated: int, refits: int
) -> tuple[pd.DataFrame, int]:
    """The columns that r* and its bootstrap decide, and the data sets drawn for a tail."""
    first, twin = _distinct(solution, entries)
    found = small_sample_limits(solution, roots, entries[first], z, simulated, refits)[twin]
    kinds = np.select(
        [found.bootstrapped, found.modified], [Quote.BOOTSTRAP, Quote.RSTAR], Quote.PROFILE
    )
    numbers = np.hstack([found.limits, found.misses])
    table = pd.DataFrame(numbers, columns=["lower", "upper", *RSTAR_MISSES])
    return table.assign(quote=kinds), int(found.draws.max())


def _distinct(solution: Solution, entries: Indices) -> tuple[Indices, Indices]:
    """The first of each set of entries that are one quantity, and each entry's set.

    Two entries of a symmetric matrix must get one interval, even if the budget ends between them.
    """
    whitened = solution.slopes[entries] @ solution.cov_factor / solution.se[entries, None]
    keys = np.column_stack(
        [solution.estimate[entries] / solution.se[entries], np.log(solution.se[entries]), whitened]
    )
    twin = pd.factorize(np.array([(row.round(9) + 0.0).tobytes() for row in keys], object))[0]
    return np.unique(twin, return_index=True)[1], twin


def _medians(solution: Solution, roots: SignedRoots, entries: Indices, profiled: Flags) -> Floats:
    medians = np.full(len(entries), np.nan)
    if roots.covariances is not None and profiled.any():
        found = rstar_crossings(solution, roots, entries[profiled], np.zeros(1))
        medians[profiled] = np.where(found.modified, found.values, np.nan)[:, 0]
    return medians


def _reasons(
    inquiry: Inquiry,
    entries: Indices,
    z: float,
    at_wald: WaldRoots,
    sandwich_se: Floats,
    test: Test | None,
) -> np.ndarray:
    """For each entry, the first of these that applies."""
    fit, solution = inquiry.fit, inquiry.fit.solution
    everywhere, se = np.ones(len(entries), bool), solution.se[entries]
    clustered = everywhere & (inquiry.covariance_type.clusters is not None)
    cases = {
        **{state.note: solution.state[entries] == state for state in State if state.note},
        Reason.CONSTANT: se == 0,
        Reason.FEW_CLUSTERS: clustered & np.isnan(sandwich_se),
        Reason.CLUSTERED: clustered,
        Reason.MISFIT: _misfit(fit, sandwich_se, se, test),
        Reason.SEVERAL_MAXIMA: _has_other_maximum(solution, entries, z),
        Reason.BESIDE_BOUNDARY: everywhere & (fit.status == Status.BOUNDARY),
        Reason.APPROVED: at_wald.holds(z),
        Reason.SKEWED: _is_bounded(solution, entries),
        Reason.BIASED: at_wald.is_quadratic(z),
    }
    return np.select(list(cases.values()), list(cases), Reason.NOT_QUADRATIC)


def _is_bounded(solution: Solution, entries: Indices) -> Flags:
    """Whether each entry depends only on parameters with a bounded support, as a scale has.

    A transform leaves some entries linear in the coordinates, and so without a bound: those that
    sum to zero, and those off the diagonal of a Cholesky factor.
    """
    space, slopes = solution.density.space, solution.slopes[entries]
    points = np.array([solution.point, generic_point(solution)])
    change = np.diff(solution.quantities.values(points)[:, entries], axis=0)[0]
    linear = np.isclose(change, slopes @ (points[1] - points[0]), rtol=1e-9, atol=0)
    return ~linear & ~slopes[:, np.isin(space.labels.owners, space.unbounded)].any(axis=1)


def _quotes(inquiry: Inquiry, entries: Indices, reason: np.ndarray, rstar: bool) -> np.ndarray:
    """r* or else the profile is the last resort, but neither can allow for clusters."""
    solution = inquiry.fit.solution
    cases = {
        Quote.WALD: reason == Reason.APPROVED,
        Quote.SANDWICH: np.isin(reason, (Reason.CLUSTERED, Reason.MISFIT)),
        Quote.NONE: np.isin(reason, (Reason.CONSTANT, Reason.SEVERAL_MAXIMA))
        | (solution.state[entries] == State.UNDETERMINED)
        | solution.maxima.unbounded[0]
        | (inquiry.covariance_type.clusters is not None),
    }
    return np.select(list(cases.values()), list(cases), Quote.RSTAR if rstar else Quote.PROFILE)


def _check_wald(
    solution: Solution, roots: SignedRoots, entries: Indices, z: float, values: int
) -> tuple[WaldRoots, Flags]:
    """As many as `values` of the root allow are profiled, the most suspect first.

    The rest are only screened.
    """
    found, profiled = (
        WaldRoots(*np.full((2, len(entries), 2), np.nan)),
        np.zeros(len(entries), bool),
    )
    rows = regular = np.flatnonzero(solution.se[entries] > 0)
    most = min(
        values // (_VALUES_AN_ENTRY if roots.covariances else 2), 2e7 // solution.point.size**2
    )
    if len(regular) > (most := int(np.clip(most, _LEAST_PROFILED, _MOST_PROFILED))):
        found[regular] = screened_roots(solution, entries[regular], z)
        rows = regular[np.argsort(-np.nan_to_num(found.bend(z)[regular], nan=np.inf))[:most]]
    if rows.size:
        full = wald_roots(roots, entries[rows], z)
        # The screen cannot see the other parameters, so it borrows their usual effect on the width.
        effects = (full.modified - found.plain[rows]).mean(axis=1)
        found.modified[regular] += np.median(np.where(np.isfinite(effects), effects, 0.0))
        found[rows], profiled[rows] = full, True
    return found, profiled


def _model_test(inquiry: Inquiry, budget: int) -> tuple[Test | None, str]:
    reps, omissions = inquiry.monte_carlo.count(default=min(budget, VERDICT_REPS)), Omissions()
    if reps < _LEAST_REPS and inquiry.covariance_type.clusters is None:
        slow = ", which this model would make slow" * (inquiry.monte_carlo.reps is None)
        return None, (
            f"It needs at least {_LEAST_REPS} simulated refits{slow}. Ask for them with reps=999, "
            "or --reps 999."
        )
    stopping = Stopping(most=reps)
    if inquiry.monte_carlo.reps is None:  # the verdict asks only whether p is very small
        stopping = Stopping(most=reps, level=2 * WRONG_MODEL_P, clear_from=_LEAST_REPS)
    test = omissions.attempt(Topic.TESTS, "test", partial(inquiry.model_test, stopping))
    return test, omissions.reasons.get("test", "")


def _residual_checks(inquiry: Inquiry) -> tuple[pd.DataFrame | None, str]:
    omissions = Omissions()
    checks = omissions.attempt(Topic.CHECKS, "checks", inquiry.residual_checks)
    return checks, omissions.reasons.get("checks", "")


def _sandwich_errors(inquiry: Inquiry, ci_prob: float) -> Floats:
    """Rows of standard errors, half-widths, and the errors and df behind those half-widths."""
    solution, wanted = inquiry.fit.solution, replace(inquiry.covariance_type, kind="sandwich")
    if (found := if_applicable(partial(inquiry.fit.cache.covariance, wanted))) is None:
        return np.full((4, solution.labels.size), np.nan)
    errors, reach = found.usable_errors(solution), found.half_widths(solution, ci_prob)
    return np.stack([errors, reach, *found.student(solution)])


def _misfit(fit: Fit, sandwich: Floats, se: Floats, test: Test | None) -> Flags:
    """Whether the sandwich differs by more than chance, and by enough to matter."""
    with np.errstate(all="ignore"):
        excess = sandwich / se - 1
    if test is not None:
        return (test.p_value <= WRONG_MODEL_P) & ((excess < _SAME_SE[0]) | (excess > _SAME_SE[1]))
    density = fit.solution.density
    units = max(map(np.prod, density.term_shapes)) if density.is_marginal else fit.n_obs
    return excess > max(_LEAST_EXCESS, _CHANCE_EXCESS / np.sqrt(units))


def _has_other_maximum(solution: Solution, entries: Indices, z: float) -> Flags:
    """Whether another maximum, high enough to belong in the interval, lies outside it."""
    outside = np.zeros(len(entries), bool)
    for other in solution.search.peaks:
        if 2 * (solution.value - other.value[0]) < z**2:
            values = solution.quantities.values(other.point)[0]
            outside |= (np.abs(values - solution.estimate) > z * solution.se)[entries]
    return outside
