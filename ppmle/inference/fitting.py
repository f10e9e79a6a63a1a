"""The verbs that maximise: `fit_mle` and `fit_map`."""

from collections.abc import Mapping
from typing import Any

import pymc as pm

from ppmle.arguments import check_choice, warn
from ppmle.bridge.density.target import check_size
from ppmle.bridge.prepared import Prepared, prepare
from ppmle.inference.fit import Fit
from ppmle.inference.information.firth import Penalised
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import solve
from ppmle.inference.solution.status import Status


def fit_mle(
    model: pm.Model | Prepared | None = None,
    *,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    penalty: str | None = None,
) -> Fit:
    """The maximum-likelihood fit: every prior's density is dropped and its support is kept.

    `initvals` are starting values on the declared scale. `fixed` holds variables, entries or
    Deterministics at given values, as in `{"sigma": 1.0, "beta[1]": 0.0}`.
    `penalty="firth"` adds half the log-determinant of the expected information.
    """
    check_choice("penalty", penalty, (None, "firth"))
    prepared = prepare(model)
    density = prepared.likelihood()
    start = density.start(initvals)
    explore = True
    if penalty:
        density = Penalised.of(density, start)
        explore = density.is_worth_exploring(start)
    solution = solve(density, start, Fixed.parse(density, fixed), explore=explore)
    return _announced(Fit(method="MLE", prepared=prepared, solution=solution))


def fit_map(
    model: pm.Model | Prepared | None = None, *, initvals: Mapping[str, Any] | None = None
) -> Fit:
    """The posterior mode under the declared priors, on the declared scale (no Jacobian)."""
    prepared = prepare(model)
    density = prepared.posterior()
    check_size(density.space)
    solution = solve(density, density.start(initvals))
    return _announced(Fit(method="MAP", prepared=prepared, solution=solution))


def _announced(fit: Fit) -> Fit:
    if fit.status != Status.OK:
        warn(f"The {fit.method} has status {fit.status!r}. {' '.join(fit.findings)}")
    return fit
