"""`Fit.predict`: an estimate, a standard error and limits for each row."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.prediction.estimand import Delta, with_function
from ppmle.inference.prediction.intervals import likelihood_intervals
from ppmle.inference.prediction.observation import (
    observation_limits,
    predictor_covariance,
    stepped_limits,
)
from ppmle.inference.prediction.request import Request, product_index, with_notes
from ppmle.inference.prediction.rowwise import RowWise
from ppmle.inference.prediction.scales import range_of
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.differences import central_slope
from ppmle.numerics.objective import Floats

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

_LINK_STEP = 1e-3  # on a log or logit scale


class Columns(NamedTuple):
    estimate: Floats
    se: Floats
    limits: Floats
    state: np.ndarray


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
        found = _smooth(fit, solution, rowwise, request)
    columns = {"estimate": found.estimate, "se": found.se}
    columns |= {"lower": found.limits[:, 0], "upper": found.limits[:, 1]}
    index = product_index(request.axes(forecaster, rows, rowwise))
    return with_notes(pd.DataFrame(columns, index, copy=False), found.state)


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
    return Delta.of(extended, entries, covariance, rowwise.effect_variances())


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
        limits = estimate[:, None] + np.outer(delta.reach(request.ci_prob), [-1, 1])
    else:
        limits = span.limits(estimate, delta.reach(request.ci_prob))
    if not rowwise.has_link:
        return Columns(estimate, se, limits, delta.state)
    mean = rowwise.predicted.through_link
    slope = central_slope(lambda k: mean(estimate + k * _LINK_STEP), _LINK_STEP)
    ends = mean(limits[:, 0]), mean(limits[:, 1])
    limits = np.column_stack([np.where(ends[1] < ends[0], b, a) for a, b in (ends, ends[::-1])])
    return Columns(mean(estimate), np.abs(slope) * se, limits, delta.state)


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
    by_parameters = predictor_covariance(fit.solution, rowwise, covariance)
    se, limits = stepped_limits(rowwise, by_parameters, request.ci_prob)
    estimate = rowwise.values(fit.solution.point[None])[0]
    state = _state_of_law(fit, rowwise, estimate.reshape(rowwise.shape), request)
    return _withheld(Columns(estimate, se, limits, state))


def _observation(fit: "Fit", mean: RowWise, request: Request) -> tuple[RowWise, Columns]:
    """The estimate is the mean or, where there is none, the median."""
    _require_wald(request, mean, "A new observation")
    predicted, point = mean.predicted, fit.solution.point[None]
    ones = (1,) * len(predicted.cells)
    centre = RowWise(predicted, "quantile", np.full((1, *ones), 0.5))
    centre = mean if predicted.law.has_mean else centre
    tails = np.reshape([1 - request.ci_prob, 1 + request.ci_prob], (2, *ones)) / 2
    covariance = fit.cache.covariance(request.covariance_type)
    by_parameters = predictor_covariance(fit.solution, mean, covariance)
    se, limits = observation_limits(RowWise(predicted, "quantile", tails), by_parameters)
    estimate = centre.values(point)[0]
    state = _state_of_law(fit, centre, estimate.reshape(centre.shape), request)
    return centre, _withheld(Columns(estimate, se, limits, state))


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


def _withheld(found: Columns) -> Columns:
    """The Gaussian approximation says nothing of a parameter that has no standard error."""
    regular = found.state == State.REGULAR
    estimate = np.where(
        np.isin(found.state, (State.UNDETERMINED, State.INFINITE)), np.nan, found.estimate
    )
    limits = np.where(regular[:, None], found.limits, np.nan)
    return Columns(estimate, np.where(regular, found.se, np.nan), limits, found.state)
