"""For each parameter of an MLE: whether its Wald interval holds, and which interval to quote."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2

from ppmle.errors import PpmleError
from ppmle.inference import curves
from ppmle.inference.arguments import critical_z
from ppmle.inference.calibration import refit
from ppmle.inference.fit import Fit
from ppmle.inference.profile import profile_limits
from ppmle.inference.quadratic import MOST_BEND, Shape, profiled_shape, screened_shape
from ppmle.inference.reading import State, read
from ppmle.inference.replicates import simulated_batches
from ppmle.inference.significance import Test
from ppmle.inference.solution import Solution
from ppmle.numerics.objective import Flags, Floats, Indices

WRONG_MODEL_P = 0.01
_SAME_SE = 0.05  # a sandwich this close to the model's own standard error changes nothing
_LEAST_REPS, _USUAL_REPS = 199, 999
_MOST_CALIBRATED = 6

IRREGULAR = {
    State.ENTANGLED: "depends on a non-regular parameter",
    State.ROUGH: "non-regular",
    State.EDGE: "on the boundary",
    State.INFINITE: "no finite maximum",
    State.UNDETERMINED: "not identified",
}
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


def affordable_refits(fit: Fit) -> int:
    """How many refits take a few seconds. It counts work, not time, so results are repeatable."""
    density = fit.density
    values = max(density.observations.count or 0, *map(np.prod, density.term_shapes), 50)
    values = min(values, max(density.rows or np.inf, 50))  # weights stand in for no work
    factor = 30 if fit.prepared.roles.random else 1
    factor *= 1 if density.kernel.differentiable else 1000
    return int(4e8 / (factor * values * (density.space.size**2 + 10)))


def advise(
    fit: Fit,
    entries: Indices,
    *,
    ci_prob: float,
    cluster: Any,
    reps: int | None,
    seed: int,
) -> Advice:
    """`reps` data sets calibrate the test and the cutoffs: by default, as many as are cheap."""
    solution, z, budget = fit.solution, critical_z(ci_prob), affordable_refits(fit)
    estimate, se = solution.reading.estimate[0, entries], solution.reading.se[0, entries]
    shape, profiled = _shapes(solution, entries, z, budget)
    count = min(budget, _USUAL_REPS) if reps is None else reps
    test, untested = _model_test(fit, count, seed)
    sandwich = _sandwich(fit, cluster)[entries]
    cases = {
        **{why: solution.reading.state[0, entries] == state for state, why in IRREGULAR.items()},
        CONSTANT: se == 0,
        CLUSTERED: np.isfinite(sandwich) & (cluster is not None),
        MISFIT: _misfit(fit, sandwich, se, test),
        RIVALLED: _rivalled(solution, entries, z),
        BESIDE_EDGE: np.full(len(entries), fit.status == "boundary"),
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
    rows = worst_first[quote[worst_first] == "profile"][: max(budget // 20, 6)]
    simulated = _add_profiles(table, fit, entries, rows, ci_prob, reps, seed)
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
    later = ("cutoff", "coverage_wald", "coverage_profile")
    return pd.DataFrame(columns | dict.fromkeys(later, np.nan))


def _shapes(solution: Solution, entries: Indices, z: float, budget: int) -> tuple[Shape, Flags]:
    """All are screened, and as many as is cheap are profiled, the most suspect first."""
    bend, coverage = np.full((2, len(entries)), np.nan)
    profiled, rows = (
        np.zeros(len(entries), bool),
        np.flatnonzero(solution.reading.se[0, entries] > 0),
    )
    most = int(np.clip(min(budget // 2, 2e7 // solution.point.size**2), 6, 400))
    if len(rows) > most:
        quick = screened_shape(solution, entries[rows], z)
        bend[rows], coverage[rows] = quick.bend[0], quick.coverage[0]
        rows = rows[np.argsort(-np.nan_to_num(quick.bend[0], nan=np.inf))[:most]]
    if rows.size:
        objective = solution.density.objective()
        full = profiled_shape(solution, objective, solution.maxima, entries[rows], z)
        bend[rows], coverage[rows], profiled[rows] = full.bend[0], full.coverage[0], True
    return Shape(bend, coverage), profiled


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
        return fit.covariance("sandwich", cluster).errors(fit.solution)
    return np.full(fit.density.quantities.labels.size, np.nan)


def _misfit(fit: Fit, sandwich: Floats, se: Floats, test: Test | None) -> Flags:
    """Whether the sandwich differs by more than chance, and by enough to matter."""
    with np.errstate(all="ignore"):
        excess = sandwich / se - 1
    if test is not None:
        return (test.p_value <= WRONG_MODEL_P) & (np.abs(excess) > _SAME_SE)
    units = max(map(np.prod, fit.density.term_shapes)) if fit.prepared.roles.random else fit.n_obs
    return excess > max(0.12, 5 / np.sqrt(units))


def _rivalled(solution: Solution, entries: Indices, z: float) -> Flags:
    """Whether another maximum, high enough to belong in the interval, lies outside it."""
    reading, outside = solution.reading, np.zeros(len(entries), bool)
    for rival in solution.search.rivals:
        if rival.regular[0] and 1e-6 < 2 * (solution.maxima.value[0] - rival.value[0]) < z**2:
            values = solution.density.quantities.values(rival.point)[0]
            outside |= (np.abs(values - reading.estimate[0]) > z * reading.se[0])[entries]
    return outside


def _add_profiles(
    table: pd.DataFrame,
    fit: Fit,
    entries: Indices,
    rows: Indices,
    ci_prob: float,
    reps: int | None,
    seed: int,
) -> int:
    """Fill in these rows' profile intervals, and return how many data sets calibrated them."""
    if not rows.size:
        return 0
    solution, budget, count = fit.solution, affordable_refits(fit), 0
    level = curves.Calibration(ci_prob, max(reps or 400, int(5 / (1 - ci_prob)) + 1), seed)
    cutoffs = level.cutoffs(solution, entries[rows, None])
    some = min(len(rows), _MOST_CALIBRATED)
    wanted = min(budget // (1 + some), _USUAL_REPS) if reps is None else reps
    if fit.status == "ok" and wanted * (1 - ci_prob) >= 10:
        with suppress(PpmleError):  # a model that cannot draw data keeps the chi-square's cutoff
            statistics, wald = _simulate(solution, entries[rows[:some]], ci_prob, wanted, seed)
            covered, count = np.mean(statistics <= cutoffs[:some, None], axis=1), wanted
            off = np.abs(covered - ci_prob) > 2 * np.sqrt(ci_prob * (1 - ci_prob) / count)
            quantiles = np.quantile(statistics, ci_prob, axis=1, method="higher")
            # A cutoff is only ever raised: discrete data make a lower one miss at nearby truths.
            raised = off & np.isfinite(quantiles) & (quantiles > chi2.ppf(ci_prob, 1))
            cutoffs[:some] = np.where(raised, quantiles, cutoffs[:some])
            table.loc[rows[:some], ["coverage_wald", "coverage_profile"]] = np.c_[wald, covered]
    limits = profile_limits(solution, entries[rows], cutoffs, watch=False)
    table.loc[rows, ["lower", "upper", "cutoff"]] = np.c_[limits, cutoffs]
    return count


def _simulate(
    solution: Solution, entries: Indices, ci_prob: float, reps: int, seed: int
) -> tuple[Floats, Floats]:
    """In data drawn from the fit: each entry's LR statistics, and its Wald interval's coverage.

    A data set that gives no interval counts as a miss.
    """
    truth, z = solution.reading.estimate[0], critical_z(ci_prob)
    statistics, covered = [], []
    for batch in simulated_batches(
        solution.density, solution.point, reps, np.random.default_rng(seed)
    ):
        best = refit(solution, batch)
        held = [
            refit(solution, batch, solution.point, one, truth[one], value_only=True).supremum
            for one in entries[:, None, None]
        ]
        statistics.append(np.nan_to_num(2 * (best.supremum - held), nan=np.inf, posinf=np.inf))
        reading = read(solution.density.quantities, best)
        covered.append((np.abs(reading.estimate - truth) <= z * reading.se)[:, entries])
    return np.concatenate(statistics, axis=1), np.concatenate(covered).mean(axis=0)
