"""Monte Carlo tests: p-values from data sets that are drawn under the hypothesis."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.arguments import DEFAULT_REPS, DEFAULT_SEED, MULTISTART_REPS, MonteCarlo, stream
from ppmle.errors import ConvergenceError
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.resampling.refit import highest_maxima, refit, searches, worst_case
from ppmle.inference.resampling.replicates import Replicates, map_replicates, simulated_batches
from ppmle.inference.solution.solve import Solution, interior_point
from ppmle.numerics.objective import Floats
from ppmle.numerics.optimise.maxima import Maxima

_LEAST_REPS = 19  # with fewer, no p-value is as small as 0.05
_PILOTS = 12  # replicates that are searched in full, to see whether they have several maxima
_TIE = 1e-6  # relative: discrete data repeat a statistic exactly, but for the searches' error


def simulated_test(
    test: Test,
    null: Solution,
    statistic: Callable[[Replicates], Floats],
    monte_carlo: MonteCarlo,
    *,
    slow: bool = False,
) -> Test:
    """The test with its p-value simulated, in data drawn from the fit under the hypothesis.

    The data count as one more replicate, so p is never zero (Davison and Hinkley 1997, section
    4.2). `statistic` gives NaN where a refit fails. It leaves out any data set on which the test
    would have been refused, so the p-value is conditional on there being a test.
    """
    reps = monte_carlo.count(least=_LEAST_REPS, default=MULTISTART_REPS if slow else DEFAULT_REPS)
    draw = partial(simulated_batches, null.density, null.point, reps, monte_carlo.stream(test.name))
    batches = draw(most=2) if slow else draw()  # so that the progress bar moves
    simulated = map_replicates(statistic, batches, reps=reps, progressbar=monte_carlo.progressbar)
    refused, failed, notes = reps - simulated.size, np.isnan(simulated).sum(), test.notes
    if refused + failed > reps / 2:
        raise ConvergenceError(
            f"{refused + failed:,} of {reps:,} simulated data sets gave no statistic, so the test "
            "cannot be calibrated. There may be too few observations for this model."
        )
    if refused:
        notes += (f"{refused:,} more simulated data sets gave no statistic and are left out.",)
    if failed:
        notes += (f"{failed:,} of the refits failed, and count as being as extreme as the data.",)
    least = test.statistic * (1 - _TIE) - _TIE
    p = float((1 + np.sum(worst_case(simulated) >= least)) / (1 + simulated.size))
    mcse = float(np.sqrt(p * (1 - p) / simulated.size))
    return replace(test, p_value=p, mcse=mcse, reps=simulated.size, notes=notes)


def simulated_lr_test(
    test: Test,
    null: Solution,
    full: Solution,
    monte_carlo: MonteCarlo,
    *,
    may_lose_parameters: bool,
    start_at_null: bool = False,
    as_seen_by_full: Callable[[Replicates], Replicates] = lambda batch: batch,
) -> Test:
    """The parametric bootstrap of a likelihood ratio (McLachlan 1987).

    A parameter that means nothing under the hypothesis, such as a spare component's mean, gives
    the likelihood many maxima. A replicate that missed its highest would make p too small, so
    there each gets the very search that the data had.
    """
    slow_null, slow_full = bool(null.search.other_maxima), bool(full.search.other_maxima)
    if slow_null or slow_full or may_lose_parameters:
        pilots = next(simulated_batches(null.density, null.point, _PILOTS, stream(DEFAULT_SEED)))
        slow_null = slow_null and _has_several_maxima(null, pilots)
        slow_full = _has_several_maxima(full, as_seen_by_full(pilots))

    def fits(solution: Solution, batch: Replicates, slow: bool, starts: Floats | None) -> Maxima:
        if slow:
            return highest_maxima(batch, solution.start, solution.fixed)
        return refit(solution, batch, starts, value_only=True)

    def ratios(batch: Replicates) -> Floats:
        held = fits(null, batch, slow_null, None)
        best = fits(full, as_seen_by_full(batch), slow_full, held.point if start_at_null else None)
        return 2 * np.maximum(best.supremum - held.supremum, 0)[~(best.unbounded | held.unbounded)]

    if slow := slow_null or slow_full:
        note = "The likelihood has several maxima, so each data set was searched as the data were."
        test = replace(test, notes=(*test.notes, note))
    return simulated_test(test, null, ratios, monte_carlo, slow=slow)


def _has_several_maxima(solution: Solution, pilots: Replicates) -> bool:
    return any(x.other_maxima for x in searches(pilots, interior_point(solution), solution.fixed))
