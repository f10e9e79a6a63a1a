"""The verbs that maximise: `fit_mle` and `fit_map`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ppmle.arguments import check_choice, warn
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import check_size
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.prepared import AnyModel, Prepared, prepare
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.fit import Fit
from ppmle.inference.information.firth import Penalised
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import Solution, solve
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.progress import progress


@progress("Finding the MLE")
def fit_mle(
    model: AnyModel = None,
    *,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    penalty: str | None = None,
    reml: bool = False,
    progressbar: bool = True,
) -> Fit:
    """The maximum-likelihood fit: every prior's density is dropped, and its support is kept.

    Random effects are integrated out. `prepare` says which variables they are.

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, that of the enclosing `with` block.
    initvals : dict, optional
        Starting values, on the declared scale.
    fixed : dict, optional
        Variables, entries or Deterministics to hold, as in `{"sigma": 1.0, "beta[1]": 0.0}`.
    penalty : {"firth"}, optional
        Adds half the log-determinant of the expected information.
    reml : bool
        Maximises the restricted likelihood, in which the coefficients of the linear predictors
        are integrated out too. They stay in the table, with their standard errors.
    progressbar : bool

    Returns
    -------
    Fit

    Warns
    -----
    FitWarning
        If the status is not "ok". The fit's `findings` say why.

    References
    ----------
    Firth (1993), Biometrika 80, 27-38.
    Patterson and Thompson (1971), Biometrika 58, 545-554.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("y", 20, pm.Beta("p", 10, 10), observed=3)
    >>> round(float(ppmle.fit_mle(model).estimate["p"]), 4)
    0.15
    """
    check_choice("penalty", penalty, (None, "firth"))
    check_choice("reml", reml, (False, True))
    if reml and penalty:
        raise ModelError("reml=True and penalty='firth' are two ways to cut a bias. Choose one.")
    prepared = prepare(model)
    density = prepared.restricted_likelihood() if reml else prepared.likelihood()
    start = density.start(initvals)
    explore = not isinstance(density, MarginalDensity) or density.is_worth_exploring
    if penalty:
        density = Penalised.of(density, start)
        explore = density.is_worth_exploring(start)
    solution = solve(density, start, Fixed.parse(density, fixed), explore=explore)
    if (density.restricted & ~solution.free).any():
        raise NotApplicable(
            "REML integrates the coefficients out, so fixed= cannot hold one. Write its value into "
            "the model, or leave reml out."
        )
    if isinstance(density, Penalised):  # profiles and replicates will stay near the estimate
        solution = replace(solution, density=replace(density, anchor=solution.point))
    if isinstance(density, MarginalDensity):
        density.shortfall(solution.point, solution.cov_factor)  # kept for the findings
    if prepared.quadrature is None:
        solution = with_a_sound_integral(solution, start)
    cautions = () if penalty else solution.density.cautions(solution.point)
    fit = Fit(method="MLE", prepared=prepared, solution=solution)
    return _announced(fit, (*density.target.cautions, *cautions))


@progress("Finding the MAP")
def fit_map(
    model: AnyModel = None,
    *,
    initvals: Mapping[str, Any] | None = None,
    marginal: bool = False,
    progressbar: bool = True,
) -> Fit:
    """The posterior mode under the declared priors, on the declared scale (with no Jacobian).

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, that of the enclosing `with` block.
    initvals : dict, optional
        Starting values, on the declared scale.
    marginal : bool
        Integrates any random effects out first, as `fit_mle` does. That mode is the same for
        centred and non-centred forms, which the joint mode is not.
    progressbar : bool

    Returns
    -------
    Fit

    References
    ----------
    Chung, Rabe-Hesketh, Dorie, Gelman and Liu (2013), Psychometrika 78, 685-709.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("y", 20, pm.Beta("p", 10, 10), observed=3)
    >>> round(float(ppmle.fit_map(model).estimate["p"]), 4)
    0.3158
    """
    check_choice("marginal", marginal, (False, True))
    prepared = prepare(model)
    density = prepared.marginal_posterior() if marginal else prepared.posterior()
    fit = map_from(prepared, density, density.start(initvals))
    return _announced(fit, fit.solution.density.cautions(fit.solution.point))


def map_from(prepared: Prepared, density: Density, start: Floats, *, explore: bool = True) -> Fit:
    """The MAP, from an unconstrained point of the posterior `density`."""
    return Fit(
        method="MAP", prepared=prepared, solution=peak(prepared, density, start, explore=explore)
    )


def peak(
    prepared: Prepared,
    density: Density,
    start: Floats,
    *,
    explore: bool = True,
    refine: bool = True,
) -> Solution:
    """The mode of a posterior or of a marginal one, whose integral is refined as the MLE's is."""
    check_size(density.space)
    if not isinstance(density, MarginalDensity):
        return solve(density, start, explore=explore)
    solution = solve(density, start, explore=explore and density.is_worth_exploring)
    return (
        with_a_sound_integral(solution, start)
        if refine and prepared.quadrature is None
        else solution
    )


def with_a_sound_integral(solution: Solution, start: Floats) -> Solution:
    """Fit again by ever finer quadrature, for as long as the integral is found poor."""
    while isinstance(density := solution.density, MarginalDensity):
        if (finer := density.refined(solution.point, solution.cov_factor)) is None:
            break
        regular, spent = bool(solution.maxima.regular[0]), solution.evaluations
        solution = solve(
            finer, solution.point if regular else start, solution.fixed, explore=not regular
        )
        solution = replace(solution, evaluations=solution.evaluations + spent)
    return solution


def _announced(fit: Fit, cautions: Sequence[str] = ()) -> Fit:
    if fit.status != Status.OK or cautions:
        but = ", with a caution" if fit.status == Status.OK else ""
        message = f"The {fit.method} has status {fit.status!r}{but}. {' '.join(fit.findings)}"
        warn(message)
    return fit
