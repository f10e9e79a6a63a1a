"""For each parameter of an MLE: whether its Wald interval holds, and which interval to quote."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import VERDICT_REPS, MonteCarlo, critical_z
from ppmle.errors import PpmleError
from ppmle.inference.fit import Fit
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.information.covariance import CovarianceType
from ppmle.inference.intervals.adjusted import SIMULATED, calibrated_limits
from ppmle.inference.intervals.signed_root import MOST_BEND, Shape, profiled_shape, screened_shape
from ppmle.inference.resampling.cost import affordable_refits
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices

WRONG_MODEL_P = 0.01
_SAME_SE = -0.15, 0.05  # a sandwich this little below or above the model's SE changes nothing
_LEAST_REPS = 199

IRREGULAR = {state: state.note for state in State if state.note}
BENT, BIASED, RIVALLED = "likelihood not quadratic", "too narrow or biased", "several maxima"
BESIDE_EDGE = "another is on the boundary"
MISFIT, CLUSTERED, CONSTANT = "model in doubt", "clustered data", "constant"


@dataclass(frozen=True, kw_only=True, eq=False)
class Advice:
    """`table` has a row for each of the entries that were asked about."""

    table: pd.DataFrame
    model_test: Test | None  # the information-matrix test
    untested: str  # why there is none
    reps: int  # behind the simulated coverages


def advise(
    fit: Fit,
    entries: Indices,
    *,
    ci_prob: float,
    cluster: Any,
    monte_carlo: MonteCarlo,
) -> Advice:
    """Simulated data sets calibrate the test and the cutoffs: by default, as many as are cheap."""
    solution, z, budget = fit.solution, critical_z(ci_prob), affordable_refits(fit.density)
    estimate, se = solution.estimate[entries], solution.se[entries]
    shape, profiled = _shapes(solution, entries, z, budget)
    count = monte_carlo.count(default=min(budget, VERDICT_REPS))
    test, untested = _model_test(fit, count, monte_carlo.seed)
    sandwich = _sandwich(fit, cluster)[entries]
    cases = {
        **{why: solution.state[entries] == state for state, why in IRREGULAR.items()},
        CONSTANT: se == 0,
        CLUSTERED: np.isfinite(sandwich) & (cluster is not None),
        MISFIT: _misfit(fit, sandwich, se, test),
        RIVALLED: _rivalled(solution, entries, z),
        BESIDE_EDGE: np.full(len(entries), fit.status == Status.BOUNDARY),
        BENT: ~(shape.bend <= MOST_BEND),
        BIASED: ~shape.holds(ci_prob),
    }
    reason = np.select(list(cases.values()), list(cases), "")
    hopeless = np.isin(reason, (CONSTANT, IRREGULAR[State.UNDETERMINED], RIVALLED))
    quote = np.select(
        [reason == "", np.isin(reason, (CLUSTERED, MISFIT)), hopeless | solution.maxima.unbounded],
        ["wald", "sandwich", "none"],
        "profile",
    )
    spread = np.select([quote == "wald", quote == "sandwich"], [se, sandwich], np.nan)
    table = _table(estimate, spread, z, reason, quote, shape, profiled, sandwich)
    worst_first = np.argsort(np.nan_to_num(shape.coverage, nan=0.0), kind="stable")
    rows = worst_first[quote[worst_first] == "profile"][: max(budget // 10, 8)]
    simulated = 0
    if rows.size:
        found, simulated = calibrated_limits(
            solution, entries[rows], shape[rows], ci_prob, monte_carlo, budget
        )
        table.loc[rows, list(found)] = found.to_numpy()
    return Advice(table=table, model_test=test, untested=untested, reps=simulated)


def _table(
    estimate: Floats,
    spread: Floats,
    z: float,
    reason: np.ndarray,
    quote: np.ndarray,
    shape: Shape,
    profiled: Flags,
    sandwich: Floats,
) -> pd.DataFrame:
    columns = {
        "estimate": estimate,
        "approved": reason == "",
        "quote": quote,
        "lower": estimate - z * spread,
        "upper": estimate + z * spread,
        "reason": reason,
        "bend": shape.bend,
        "implied_coverage": shape.coverage,
        "profiled": profiled,
        "sandwich_se": sandwich,
    }
    later = ("shift", "cutoff", *SIMULATED)
    return pd.DataFrame(columns | dict.fromkeys(later, np.nan))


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


def _model_test(fit: Fit, reps: int, seed: int) -> tuple[Test | None, str]:
    if reps < _LEAST_REPS:
        return None, (
            f"It needs at least {_LEAST_REPS} simulated refits, which this model would make slow. "
            "Ask for them with reps=999, or --reps 999."
        )
    try:
        return fit.information_matrix_test(reps=reps, random_seed=seed, progressbar=False), ""
    except PpmleError as error:
        return None, str(error)


def _sandwich(fit: Fit, cluster: Any) -> Floats:
    with suppress(PpmleError):
        return fit.cache.covariance(CovarianceType.of(fit.density, "sandwich", cluster)).errors(
            fit.solution
        )
    return np.full(fit.density.quantities.labels.size, np.nan)


def _misfit(fit: Fit, sandwich: Floats, se: Floats, test: Test | None) -> Flags:
    """Whether the sandwich differs by more than chance, and by enough to matter."""
    with np.errstate(all="ignore"):
        excess = sandwich / se - 1
    if test is not None:
        return (test.p_value <= WRONG_MODEL_P) & ((excess < _SAME_SE[0]) | (excess > _SAME_SE[1]))
    units = max(map(np.prod, fit.density.term_shapes)) if fit.prepared.roles.random else fit.n_obs
    return excess > max(0.12, 5 / np.sqrt(units))


def _rivalled(solution: Solution, entries: Indices, z: float) -> Flags:
    """Whether another maximum, high enough to belong in the interval, lies outside it."""
    reading, outside = solution.estimates, np.zeros(len(entries), bool)
    for rival in solution.search.other_maxima:
        if rival.regular[0] and 2 * (solution.value - rival.value[0]) < z**2:
            values = solution.quantities.values(rival.point)[0]
            outside |= (np.abs(values - reading.estimate[0]) > z * reading.se[0])[entries]
    return outside
