"""`Fit.predict`: an estimate, a standard error and limits for each row."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ppmle.arguments import critical_z
from ppmle.bridge.prediction.chunked import Chunked
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.prediction.estimand import Delta, with_function
from ppmle.inference.prediction.intervals import likelihood_intervals
from ppmle.inference.prediction.many_rows import compiled
from ppmle.inference.prediction.observation import (
    Uncertainty,
    observation_limits,
    stepped_limits,
)
from ppmle.inference.prediction.request import Request, product_index, with_notes
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.prediction.scales import range_of
from ppmle.inference.prediction.separation import unsettled_cells
from ppmle.inference.prediction.small_sample import likelihood_moments
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Floats

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

_LINK_STEP = 1e-4  # on a log or logit scale


class Columns(NamedTuple):
    estimate: Floats
    se: Floats
    limits: Floats
    state: np.ndarray | None  # None if every number is there


def predict_rows(fit: "Fit", solution: Solution, request: Request) -> pd.DataFrame:
    """`solution` is the fit's own, which may be provisional."""
    forecaster = request.forecaster(fit)
    rows = forecaster.rows(request.data, request.effects, request.steps)
    predicted = forecaster.on(rows.new, request.effects)
    if request.of == "observation":
        rowwise = request.rowwise(predicted)
        rowwise, found = _observation(fit, rowwise, request)
    elif (rowwise := request.rowwise(predicted, linked=True)).is_stepped:
        found = _stepped(fit, rowwise, request)
    else:
        found = _of_many_rows(fit, rowwise, request) or _smooth(fit, solution, rowwise, request)
    columns = {"estimate": found.estimate, "se": found.se}
    columns |= {"lower": found.limits[:, 0], "upper": found.limits[:, 1]}
    index = product_index(request.axes(forecaster, rows, rowwise))
    table = pd.DataFrame(columns, index, copy=False)
    return table if found.state is None else with_notes(table, found.state)


def require_parameters_only(rowwise: RowWise, method: str) -> None:
    """A likelihood with the effects integrated out cannot hold a function of them."""
    if method != "wald" and (rowwise.is_uncertain or rowwise.predicted.design.latents):
        raise NotApplicable(
            f"This prediction depends on random effects, which the likelihood integrates out, so "
            f"it has no {'r*' if method == 'rstar' else method} interval. Use method='wald', or "
            "effects='zero' or 'average'."
        )


def _delta(fit: "Fit", rowwise: RowWise, request: Request) -> Delta:
    extended, entries = with_function(fit.solution, "prediction", rowwise.values, rowwise.size)
    covariance = fit.cache.covariance(request.covariance_type)
    delta = Delta.of(extended, entries, covariance, rowwise.effect_variances())
    return delta.withholding(unsettled_cells(fit.solution, rowwise.predicted)[rowwise.cells])


def _of_many_rows(fit: "Fit", rowwise: RowWise, request: Request) -> Columns | None:
    covariance, z = fit.cache.covariance(request.covariance_type), critical_z(request.ci_prob)
    if request.method != "wald" or covariance.reduced is not None:
        return None

    def work(chunked: Chunked) -> Floats:
        variances = rowwise.effect_variances() if rowwise.is_uncertain else None
        return chunked.wald(covariance.cov_factor, variances, z)

    if (found := compiled(fit.solution, request.forecaster(fit), rowwise, work)) is None:
        return None
    if rowwise.has_link:
        return Columns(found[0], found[1], found[2:].T, None)
    span = range_of(rowwise)
    return (
        Columns(found[0], found[1], span.limits(found[0], z * found[1]), None)
        if np.all(span.allowed)
        else None
    )


@np.errstate(all="ignore")
def _smooth(fit: "Fit", solution: Solution, rowwise: RowWise, request: Request) -> Columns:
    require_parameters_only(rowwise, request.method)
    delta = _delta(fit, rowwise, request)
    estimate, se = delta.estimate, delta.se
    span = None if rowwise.has_link else range_of(rowwise)
    if span is not None:
        estimate, se = (np.where(span.allowed, x, np.nan) for x in (estimate, se))
    if request.method != "wald":
        limits = np.full((rowwise.size, 2), np.nan)
        if (items := np.flatnonzero(~np.isnan(estimate) | (delta.state != State.REGULAR))).size:
            limits[items] = likelihood_intervals(solution, rowwise.values, items, request).limits
    elif span is None:
        limits = (estimate + np.outer([-1, 1], delta.reach(request.ci_prob))).T
    else:
        limits = span.limits(estimate, delta.reach(request.ci_prob))
    if not rowwise.has_link:
        return Columns(estimate, se, limits, delta.state)
    mean = rowwise.predicted.through_link
    slope = (mean(estimate + _LINK_STEP) - mean(estimate - _LINK_STEP)) / (2 * _LINK_STEP)
    ends = np.array([mean(end) for end in limits.T])
    falls = ends[1] < ends[0]
    ends[:, falls] = ends[::-1, falls]
    return Columns(mean(estimate), np.abs(slope) * se, ends.T, delta.state)


def _require_wald(request: Request, rowwise: RowWise, what: str) -> None:
    if request.method != "wald":
        raise ModelError(f"{what} has one kind of interval, so leave method out.")
    if latents := rowwise.predicted.design.latents:
        raise NotApplicable(
            f"{what} has no interval in a model with the discrete {next(iter(latents)).name}. "
            "Its mean and its distribution function have."
        )


def _stepped(fit: "Fit", rowwise: RowWise, request: Request) -> Columns:
    _require_wald(request, rowwise, "A quantile of a count")
    covariance = fit.cache.covariance(request.covariance_type)
    unknown = Uncertainty.of(
        fit.solution, rowwise.predicted, 0 * fit.solution.point, covariance.cov_factor
    )
    se, limits = stepped_limits(rowwise, unknown, request.ci_prob)
    estimate = rowwise.estimate
    state = _state_of_law(fit, rowwise, estimate.reshape(rowwise.shape), request)
    return _withheld(estimate, se, limits, state)


def _observation(fit: "Fit", mean: RowWise, request: Request) -> tuple[RowWise, Columns]:
    """The estimate is the mean or, where there is none, the median."""
    _require_wald(request, mean, "A new observation")
    predicted = mean.predicted
    ones = (1,) * len(predicted.cells)
    centre = RowWise(predicted, "quantile", np.full((1, *ones), 0.5))
    centre = mean if predicted.law.has_mean else centre
    tails = np.reshape([1 - request.ci_prob, 1 + request.ci_prob], (2, *ones)) / 2
    covariance = fit.cache.covariance(request.covariance_type)
    plain = fit.method == "MLE" and request.covariance_type.is_observed
    moments = likelihood_moments(fit.solution) if plain else None
    moments = moments or (0 * fit.solution.point, covariance.cov_factor)
    unknown = Uncertainty.of(fit.solution, predicted, *moments)
    se, limits = observation_limits(RowWise(predicted, "quantile", tails), unknown)
    estimate = centre.estimate
    state = _state_of_law(fit, centre, estimate.reshape(centre.shape), request)
    return centre, _withheld(estimate, se, limits, state)


def _state_of_law(fit: "Fit", rowwise: RowWise, at: Floats, request: Request) -> np.ndarray:
    """That of the distribution function there, which moves with whatever the distribution does."""
    if fit.solution.maxima.regular[0]:
        return np.full(rowwise.size, State.REGULAR)
    shift = (
        0.0
        if rowwise.predicted.law.is_discrete
        else rowwise.predicted.design.subject.observations.std() / 3
    )
    return _delta(fit, RowWise(rowwise.predicted, "cdf", np.nan_to_num(at) + shift), request).state


def _withheld(estimate: Floats, se: Floats, limits: Floats, state: np.ndarray) -> Columns:
    """The Gaussian approximation says nothing of a parameter that has no standard error."""
    regular = state == State.REGULAR
    estimate = np.where(np.isin(state, (State.UNDETERMINED, State.INFINITE)), np.nan, estimate)
    return Columns(
        estimate, np.where(regular, se, np.nan), np.where(regular[:, None], limits, np.nan), state
    )
