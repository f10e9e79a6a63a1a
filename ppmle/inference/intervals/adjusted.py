"""Profile intervals with a nuisance adjustment (see signed_root.py) and a bootstrap cutoff.

They keep their coverage in small samples and beside many parameters.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from ppmle.arguments import VERDICT_REPS, MonteCarlo, critical_z
from ppmle.errors import NotApplicable
from ppmle.inference.intervals.confidence_set import profile_cutoffs
from ppmle.inference.intervals.limits import profile_limits
from ppmle.inference.intervals.signed_root import Shape
from ppmle.inference.resampling.likelihood_ratio import Truth, lr_at_truth
from ppmle.inference.resampling.refit import worst_case
from ppmle.inference.resampling.replicates import Replicates, map_replicates, simulated_batches
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats, Indices

SIMULATED = ("coverage_wald", "coverage_profile", "without_wald")  # shares of all the data sets
_MOST_SIMULATED = 6
_LEAST_SHIFT, _LEAST_STRETCH = 0.25, 0.05  # a smaller one costs under a point of coverage


def enough_for_a_cutoff(monte_carlo: MonteCarlo, ci_prob: float) -> MonteCarlo:
    """At a jump there is no interval without simulation, so the verdict's budget gives way."""
    least = int(np.ceil(6 / (1 - ci_prob)))
    return replace(monte_carlo, reps=max(monte_carlo.reps or VERDICT_REPS, least))


def calibrated_limits(
    solution: Solution,
    entries: Indices,
    shape: Shape,
    ci_prob: float,
    monte_carlo: MonteCarlo,
    budget: int,
) -> tuple[pd.DataFrame, int]:
    """The limits where the signed root is `shift` +- sqrt(`cutoff`), and the replicates used.

    Both start from the adjustment for the other parameters. For the first few entries, the cutoff
    is then raised as far as data simulated from the fit show that it must be.
    """
    z, regular = critical_z(ci_prob), solution.status == Status.OK
    shift = np.where(regular & (np.abs(shape.shift) > _LEAST_SHIFT), shape.shift, 0.0)
    at_jumps = enough_for_a_cutoff(monte_carlo, ci_prob)
    reach = np.sqrt(profile_cutoffs(solution, entries[:, None], ci_prob, at_jumps))
    reach += np.where(regular & (shape.stretch > _LEAST_STRETCH), shape.stretch, 0.0)
    coverages, used = np.full((3, len(entries)), np.nan), 0
    some = min(len(entries), _MOST_SIMULATED)
    reps = monte_carlo.count(default=min(budget // (1 + some), VERDICT_REPS))
    if regular and reps * (1 - ci_prob) >= 10:
        with suppress(NotApplicable):  # a model that cannot draw data keeps the cutoffs above
            roots, wald = _simulate(
                solution, entries[:some], reps, monte_carlo.stream("calibration")
            )
            coverages[0, :some] = np.mean(wald <= z, axis=1)
            coverages[2, :some] = np.mean(np.isnan(wald), axis=1)
            coverages[1, :some], used = np.mean(np.abs(roots) <= z, axis=1), reps
            misses = np.abs(roots - shift[:some, None])
            covered = np.mean(misses <= reach[:some, None], axis=1)
            needed = np.quantile(misses, ci_prob, axis=1, method="higher")
            # Never lowered: with discrete data, a lower one would miss at truths close by.
            short = covered < ci_prob - np.sqrt(ci_prob * (1 - ci_prob) / reps)
            reach[:some] = np.where(short & np.isfinite(needed), needed, reach[:some])
    lower, upper = _at_signed_roots(solution, entries, shift - reach, shift + reach)
    columns = {"lower": lower, "upper": upper, "shift": shift, "cutoff": reach**2}
    simulated = dict(zip(SIMULATED, coverages, strict=True))
    return pd.DataFrame(columns | simulated), used


def _at_signed_roots(solution: Solution, entries: Indices, low: Floats, high: Floats) -> Floats:
    """A large bias can put both limits on one side of the estimate."""
    if np.array_equal(low, -high, equal_nan=True):
        return profile_limits(solution, entries, high**2).T
    roots = np.concatenate([low, high])
    both = profile_limits(solution, np.tile(entries, 2), np.maximum(roots**2, 1e-4))
    return np.where(roots < 0, both[:, 0], both[:, 1]).reshape(2, -1)


def _simulate(
    solution: Solution, entries: Indices, reps: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """In data drawn from the fit: each entry's signed roots at the truth, and its |Wald z|.

    That is NaN where a data set gives no Wald interval.
    """
    truth = Truth.of(solution)

    def statistics(batch: Replicates) -> tuple[Floats, Floats]:
        _, estimates, lr = lr_at_truth(batch, truth, solution.fixed, entries[:, None])
        errors = (truth.values - estimates.estimate)[:, entries]
        roots = worst_case(np.copysign(np.sqrt(lr), errors))
        return roots, np.abs(errors) / estimates.se[:, entries]

    roots, wald = map_replicates(
        statistics, simulated_batches(solution.density, truth.point, reps, rng)
    )
    return roots.T, wald.T
