"""Monte Carlo tests: p-values from data sets that are drawn under the hypothesis."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppmle.arguments import MonteCarlo
from ppmle.errors import ConvergenceError
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.resampling.refit import worst_case
from ppmle.inference.resampling.replicates import Replicates, map_replicates, simulated_batches
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats

_LEAST_REPS = 19  # with fewer, no p-value is as small as 0.05
_TIE = 1e-6  # relative: discrete data repeat a statistic exactly, but for the searches' error


def simulated_test(
    test: Test, null: Solution, statistic: Callable[[Replicates], Floats], monte_carlo: MonteCarlo
) -> Test:
    """The test with its p-value simulated, in data drawn from the fit under the hypothesis.

    The data count as one more replicate, so p is never zero (Davison and Hinkley 1997, section
    4.2). `statistic` gives NaN where a refit fails. It leaves out any data set on which the test
    would have been refused, so the p-value is conditional on there being a test.
    """
    reps = monte_carlo.count(least=_LEAST_REPS)
    batches = simulated_batches(null.density, null.point, reps, monte_carlo.stream(test.name))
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
