"""For each parameter of an MLE: whether its Wald interval holds, and which interval to quote."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd

from ppmle.arguments import VERDICT_REPS, critical_z
from ppmle.comparison.extras import Inquiry
from ppmle.comparison.omissions import Omissions, Topic, if_applicable
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.intervals.adjusted import SIMULATED, calibrated_limits
from ppmle.inference.intervals.signed_root import Shape, profiled_shape, screened_shape
from ppmle.inference.intervals.wald_rules import MOST_BEND
from ppmle.inference.resampling.cost import affordable_refits
from ppmle.inference.solution.findings import Finding
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices

WRONG_MODEL_P = 0.01
_SAME_SE = -0.15, 0.05  # a sandwich this little below or above the model's SE changes nothing
_LEAST_REPS = 199  # with the data, the fewest that can give a p-value under WRONG_MODEL_P
# Without the test, a sandwich must exceed the model's SE by this share, and by this over sqrt(n).
_LEAST_EXCESS, _CHANCE_EXCESS = 0.12, 5.0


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


class Quote(StrEnum):
    """The kind of interval to quote."""

    WALD = "wald"
    SANDWICH = "sandwich"
    PROFILE = "profile"
    NONE = "none"


@dataclass(frozen=True, kw_only=True, eq=False)
class Advice:
    """`table` has a row for each of the entries that were asked about."""

    table: pd.DataFrame
    findings: tuple[str, ...]  # the fit's, less their general advice on what to quote
    model_test: Test | None  # the information-matrix test
    untested: str  # why there is none
    reps: int  # behind the simulated coverages


def advise(inquiry: Inquiry, entries: Indices, ci_prob: float) -> Advice:
    """Simulated data sets calibrate the test and the cutoffs: by default, as many as are cheap."""
    solution, monte_carlo = inquiry.fit.solution, replace(inquiry.monte_carlo, progressbar=False)
    z, budget = critical_z(ci_prob), affordable_refits(solution.density)
    shape, profiled = _shapes(solution, entries, z, budget)
    test, untested = _model_test(replace(inquiry, monte_carlo=monte_carlo), budget)
    sandwich = _sandwich_errors(inquiry, ci_prob)[:, entries]
    reason = _reasons(inquiry, entries, ci_prob, shape, sandwich[0], test)
    quote = _quotes(inquiry, entries, reason)
    reach = np.select(
        [quote == Quote.WALD, quote == Quote.SANDWICH],
        [z * solution.se[entries], sandwich[1]],
        np.nan,
    )
    independent, estimate = inquiry.covariance_type.clusters is None, solution.estimate[entries]
    columns = {
        "estimate": estimate,
        "approved": reason == Reason.APPROVED,
        "quote": quote,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "reason": reason,
        "bend": shape.bend,
        "implied_coverage": shape.coverage if independent else np.nan,
        "profiled": profiled,
        "sandwich_se": sandwich[0],
    }
    table = pd.DataFrame(columns | dict.fromkeys(("shift", "cutoff", *SIMULATED), np.nan))
    worst_first, simulated = np.argsort(np.nan_to_num(shape.coverage, nan=0.0), kind="stable"), 0
    if (rows := worst_first[quote[worst_first] == Quote.PROFILE][: max(budget // 10, 8)]).size:
        found, simulated = calibrated_limits(
            solution, entries[rows], shape[rows], ci_prob, monte_carlo, budget
        )
        table.loc[rows, list(found)] = found.to_numpy()
    findings = tuple(x.fact if isinstance(x, Finding) else x for x in inquiry.fit.findings)
    return Advice(
        table=table, findings=findings, model_test=test, untested=untested, reps=simulated
    )


def _reasons(
    inquiry: Inquiry,
    entries: Indices,
    ci_prob: float,
    shape: Shape,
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
        Reason.SEVERAL_MAXIMA: _has_other_maximum(solution, entries, critical_z(ci_prob)),
        Reason.BESIDE_BOUNDARY: everywhere & (fit.status == Status.BOUNDARY),
        Reason.NOT_QUADRATIC: ~(shape.bend <= MOST_BEND),
        Reason.BIASED: ~shape.holds(ci_prob),
    }
    return np.select(list(cases.values()), list(cases), Reason.APPROVED)


def _quotes(inquiry: Inquiry, entries: Indices, reason: np.ndarray) -> np.ndarray:
    """A profile interval is the last resort, but it cannot allow for clusters."""
    solution = inquiry.fit.solution
    cases = {
        Quote.WALD: reason == Reason.APPROVED,
        Quote.SANDWICH: np.isin(reason, (Reason.CLUSTERED, Reason.MISFIT)),
        Quote.NONE: np.isin(reason, (Reason.CONSTANT, Reason.SEVERAL_MAXIMA))
        | (solution.state[entries] == State.UNDETERMINED)
        | solution.maxima.unbounded[0]
        | (inquiry.covariance_type.clusters is not None),
    }
    return np.select(list(cases.values()), list(cases), Quote.PROFILE)


def _shapes(solution: Solution, entries: Indices, z: float, budget: int) -> tuple[Shape, Flags]:
    """As many as is cheap are profiled, the most suspect first. The rest are only screened."""
    shape, profiled = Shape(*np.full((4, len(entries)), np.nan)), np.zeros(len(entries), bool)
    rows = regular = np.flatnonzero(solution.se[entries] > 0)
    most = int(np.clip(min(budget // 2, 2e7 // solution.point.size**2), 6, 400))
    if len(regular) > most:
        shape[regular] = screened_shape(solution, entries[regular], z).only
        rows = regular[np.argsort(-np.nan_to_num(shape.bend[regular], nan=np.inf))[:most]]
    if rows.size:
        objective, screened = solution.density.objective(), shape.coverage[rows]
        full = profiled_shape(solution, objective, solution.maxima, entries[rows], z).only
        # The screen cannot see the other parameters, so it borrows their usual effect.
        shape.coverage[regular] -= np.median(np.nan_to_num(screened - full.coverage))
        shape.stretch[regular] = np.median(full.stretch)
        shape[rows], profiled[rows] = full, True
    return shape, profiled


def _model_test(inquiry: Inquiry, budget: int) -> tuple[Test | None, str]:
    reps, omissions = inquiry.monte_carlo.count(default=min(budget, VERDICT_REPS)), Omissions()
    if reps < _LEAST_REPS and inquiry.covariance_type.clusters is None:
        slow = ", which this model would make slow" * (inquiry.monte_carlo.reps is None)
        return None, (
            f"It needs at least {_LEAST_REPS} simulated refits{slow}. Ask for them with reps=999, "
            "or --reps 999."
        )
    test = omissions.attempt(Topic.TESTS, "test", partial(inquiry.model_test, reps))
    return test, omissions.reasons.get("test", "")


def _sandwich_errors(inquiry: Inquiry, ci_prob: float) -> Floats:
    """Two rows, clustered if the comparison is: the standard errors, and the half-widths."""
    solution, wanted = inquiry.fit.solution, replace(inquiry.covariance_type, kind="sandwich")
    if (found := if_applicable(partial(inquiry.fit.cache.covariance, wanted))) is None:
        return np.full((2, solution.labels.size), np.nan)
    return np.stack([found.usable_errors(solution), found.half_widths(solution, ci_prob)])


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
