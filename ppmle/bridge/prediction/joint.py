"""Rows that are observed as one draw: each one's normal distribution, given the fitted rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.tensor.shape import SpecifyShape

from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.model import families
from ppmle.bridge.prediction.continuation import lag_matrix
from ppmle.bridge.prediction.subject import Subject
from ppmle.errors import NotApplicable

# Of the prior variance. Repeated points make the conditional covariance singular.
_JITTER = 1e-9


class Stretch(NamedTuple):
    """The rows from `first` up to `total`, where the fitted ones come before any others."""

    first: int
    total: int
    renewed: Callable[[Variable], Variable]  # a graph of the subject's, on all these rows
    fitted: Callable[[Variable], Variable]  # the same, on the fitted data
    standard: Callable[[tuple[int, ...]], Variable]  # makes new standard normals


def row_moments(subject: Subject, stretch: Stretch, effects: str) -> list[Variable]:
    """The mean and the sd of each row."""
    if subject.observations.shape != subject.shape:
        raise NotApplicable(
            f"{subject.name} is one joint draw with gaps, which cannot be predicted. Declare it "
            "on the rows that were seen, and give the others as new data."
        )
    if families.multivariate_normal(subject.graph):
        return _process(subject, stretch, effects)
    mean, variance = _walk(subject, stretch) or _autoregression(subject, stretch)
    return [mean[stretch.first :], pt.sqrt(variance[stretch.first :])]


def _process(subject: Subject, stretch: Stretch, effects: str) -> list[Variable]:
    """The diagonal terms of the covariance are noise, and the rest is the process."""
    location, covariance = families.parameters(subject.graph)
    first, count, terms = stretch.first, subject.rows, _summands(covariance)
    noises = [x for x in terms if _is_diagonal(subject.value(x))]
    zeros = pt.zeros((stretch.total, stretch.total))
    signal = sum((stretch.renewed(x) for x in terms if x not in noises), zeros)
    noise = sum((stretch.renewed(x).diagonal() for x in noises), zeros[0])[first:]
    mean, prior = (stretch.renewed(location) + zeros[0])[first:], signal.diagonal()[first:]
    if effects == "zero" and noises:
        return [mean, pt.sqrt(noise)]
    # With no noise, the fitted rows given themselves would only repeat the data.
    if effects != "fitted" or len(noises) == len(terms) or (not noises and not first):
        return [mean, pt.sqrt(prior + noise)]
    root = pt.linalg.cholesky(stretch.fitted(covariance))
    residuals = subject.observations - stretch.fitted(location)
    loadings = pt.linalg.solve_triangular(root, signal[:count, first:], lower=True)
    mean += pt.linalg.solve_triangular(root, residuals, lower=True) @ loadings
    left = signal[first:, first:] - loadings.T @ loadings + pt.diag(_JITTER * prior)
    if not noises:
        return [mean, pt.sqrt(left.diagonal())]
    standard = stretch.standard((stretch.total - first,))
    return [mean + pt.linalg.cholesky(left) @ standard, pt.sqrt(noise)]


def _summands(graph: Variable) -> list[Variable]:
    if graph.owner and isinstance(graph.owner.op, SpecifyShape | TypeCastingOp):
        return _summands(graph.owner.inputs[0])
    if isinstance(scalar_op(graph), scalar.Add):
        return [term for x in graph.owner.inputs for term in _summands(x)]
    return [graph]


def _is_diagonal(matrix: np.ndarray) -> bool:
    return min(matrix.shape) > 1 and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


def _walk(subject: Subject, stretch: Stretch) -> tuple[Variable, Variable] | None:
    """One step ahead for the fitted rows, and from the last of them for the others."""
    if (walk := families.random_walk(subject.graph)) is None:
        return None
    if not families.is_normal(walk.step):
        raise NotApplicable(
            f"{subject.name} is a random walk whose steps are not normal, so its forecasts have "
            "no known distribution. Observe its differences instead."
        )
    seen, steps = subject.observations, subject.rows - 1
    drift, variance = _moments(walk.step, stretch, stretch.total - 1)
    start = _moments(walk.first, stretch, 1)
    means = start[0], seen[:-1] + drift[:steps], seen[-1] + drift[steps:].cumsum()
    variances = start[1], variance[:steps], variance[steps:].cumsum()
    return pt.concatenate(means), pt.concatenate(variances)


def _autoregression(subject: Subject, stretch: Stretch) -> tuple[Variable, Variable]:
    """Likewise."""
    series = families.autoregression(subject.graph)
    assert series is not None
    seen, order, ahead = subject.observations, series.order, stretch.total - subject.rows
    series = series._replace(rho=stretch.renewed(series.rho), scale=stretch.renewed(series.scale))
    drift = 0.0 if series.drift is None else stretch.renewed(series.drift)
    lags = np.lib.stride_tricks.sliding_window_view(seen[:-1], order)[:, ::-1].copy()
    start = _moments(series.first, stretch, order)
    responses = pt.linalg.inv(lag_matrix(series, order + ahead))[order:]
    later = responses[:, :order] @ seen[-order:] + drift * responses[:, order:].sum(axis=1)
    shares = pt.concatenate([pt.ones(len(lags)), (responses[:, order:] ** 2).sum(axis=1)])
    return (
        pt.concatenate([start[0], drift + lags @ series.rho, later]),
        pt.concatenate([start[1], series.scale**2 * shares]),
    )


def _moments(distribution: Variable, stretch: Stretch, length: int) -> tuple[Variable, Variable]:
    """The mean and the variance of so many normal values. NaN for values of any other kind."""
    if not families.is_normal(distribution):
        return pt.full(length, np.nan), pt.full(length, np.nan)
    location, scale = map(stretch.renewed, families.parameters(distribution))
    return location + pt.zeros(length), scale**2 + pt.zeros(length)
