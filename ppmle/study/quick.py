"""A study small enough to be part of every report."""

from collections.abc import Mapping
from typing import Any

from ppmle.errors import NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.solution.status import Status
from ppmle.study.result import Study
from ppmle.study.run import simulate
from ppmle.study.setup.design import Design, Source
from ppmle.study.setup.plan import replicate_work

# Sized by counting operations, not by the clock, so that one seed gives one report.
_WORK = 4e7
_MOST_REPS, _LEAST_REPS = 399, 100  # below 400, the fit's own compiled functions serve
_MOST_TESTS = 6


def quick_study(
    fit: Fit, *, rivals: Mapping[str, Any] | None = None, random_seed: Any = None
) -> Study:
    """At the fit's own n and estimates. Raises a `ModelError` where it would not be quick."""
    source = Source(fit.prepared, fit.density)
    design = Design(n=source.size, fitted=source, drawn=source, point=fit.solution.point)
    size = fit.density.quantities.labels.size
    # Diagnosing a wall or an edge takes hundreds of calls a replicate, whatever the size.
    most = _MOST_REPS if fit.status == Status.OK and not fit.prepared.roles.random else _LEAST_REPS
    space = fit.density.space
    tangled = fit.status != Status.OK and not all(map(space.is_entrywise, space.labels.shapes))
    for tests in (size if size <= 2 * _MOST_TESTS and not tangled else 0, 0):
        reps = min(most, int(_WORK / replicate_work(design, min(tests, _MOST_TESTS))))
        if reps >= _LEAST_REPS:
            return simulate(
                fit,
                reps=reps,
                rivals=rivals,
                lr_tests=min(tests, _MOST_TESTS),
                random_seed=random_seed,
                progressbar=False,
            )
    raise NotApplicable(
        f"Refitting a model of this size {_LEAST_REPS} times would take more than a few seconds. "
        "ppmle.simulate, or the command ppmle simulate, runs the study."
    )
