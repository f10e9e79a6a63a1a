"""A study small enough to be part of every report."""

from collections.abc import Mapping
from typing import Any

from ppmle.arguments import MonteCarlo
from ppmle.bridge.graph.batching import VECTORISED_FROM
from ppmle.errors import NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.resampling.cost import FEW_SECONDS
from ppmle.inference.resampling.refit import Truth
from ppmle.inference.solution.status import Status
from ppmle.study.result import Study
from ppmle.study.run import simulate
from ppmle.study.setup.design import Design, ModelData
from ppmle.study.setup.plan import multistart_designs

_MOST_REPS = VECTORISED_FROM - 1  # so that the fit's own compiled functions serve
_LEAST_REPS = 100
_MOST_TESTS = 6


def quick_study(
    fit: Fit, monte_carlo: MonteCarlo, rivals: Mapping[str, Any] | None = None
) -> Study:
    """At the fit's own n and estimates. `monte_carlo.reps` can make it smaller, but no larger."""
    if (asked := monte_carlo.count(default=_MOST_REPS)) < _LEAST_REPS:
        raise NotApplicable(f"It needs at least {_LEAST_REPS} data sets, and reps is {asked}.")
    source, solution = ModelData(fit.prepared, fit.solution.density), fit.solution
    design = Design(n=source.size, fitted=source, drawn=source, point=solution.point)
    refits = int(FEW_SECONDS / 2 / design.refit_cost)  # the verdict's simulation has the other half
    if refits >= _LEAST_REPS and solution.search.other_maxima:
        truth = Truth.of(solution)
        if multistart_designs([design], truth, solution.fixed, asked, solution):
            refits = 0
    size = fit.solution.density.quantities.labels.size
    # Diagnosing a jump or a boundary takes hundreds of calls a replicate, whatever the size.
    most = _MOST_REPS if fit.status == Status.OK and not fit.prepared.roles.random else _LEAST_REPS
    space = fit.solution.density.space
    tangled = fit.status != Status.OK and not all(map(space.is_entrywise, space.labels.shapes))
    for tests in (size if size <= 2 * _MOST_TESTS and not tangled else 0, 0):
        reps = min(most, asked, refits // (1 + min(tests, _MOST_TESTS)))
        if reps >= _LEAST_REPS:
            return simulate(
                fit,
                reps=reps,
                rivals=rivals,
                lr_tests=min(tests, _MOST_TESTS),
                random_seed=monte_carlo.seed,
                progressbar=False,
            )
    raise NotApplicable(
        f"Refitting this model {_LEAST_REPS} times would take more than a few seconds. "
        "ppmle.simulate, or the command ppmle simulate, runs the study."
    )
