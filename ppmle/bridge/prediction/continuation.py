"""Random effects beyond those that were fitted, each written as a function of standard normals.

A new group is drawn from its distribution. A series goes on from its last values, and the new
points of a Gaussian process are normal given the old.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from ppmle.bridge.effects.rewrites.standardised import covariance_root
from ppmle.bridge.model import families
from ppmle.bridge.prediction.graphs import rebuilt, without_checks


def is_series(distribution: Variable) -> bool:
    """Whether it is a random walk or an autoregression."""
    return bool(families.random_walk(distribution) or families.autoregression(distribution))


def drawn(distribution: Variable, standard: Variable) -> Variable:
    """A draw, from standard normals of its shape. Raises `NotImplementedError` if none is known."""
    if families.is_normal(distribution):
        location, scale = families.parameters(distribution)
        return location + scale * standard
    if moments := families.multivariate_normal(distribution):
        return moments[0] + _times(covariance_root(moments[1]), standard)
    if (scale := families.zero_sum_scale(distribution)) is not None:
        for axis in range(-distribution.owner.op.ndim_supp, 0):
            standard = standard - standard.mean(axis=axis, keepdims=True)
        return pt.shape_padright(scale, max(standard.ndim - scale.ndim, 0)) * standard
    if walk := families.random_walk(distribution):
        return pt.moveaxis(_increments(walk, standard).cumsum(axis=0), 0, walk.axis)
    if series := families.autoregression(distribution):
        first = drawn(series.first, standard[..., : series.order])
        return _recursion(series, first, standard[..., series.order :], standard.shape[-1])
    node = distribution.owner
    if node.op.ndim_supp or not distribution.dtype.startswith("float"):
        raise NotImplementedError
    if isinstance(node.op, RandomVariable):  # of any size
        distribution = node.op.make_node(node.inputs[0], None, *node.inputs[2:]).outputs[1]
    quantile = pm.icdf(distribution, pt.erfc(-standard / np.sqrt(2)) / 2, warn_rvs=False)
    return rebuilt([quantile], {}, without_checks)[0]


def continued(
    distribution: Variable, fitted: Variable, standard: Variable, axis: int, length: int
) -> Variable:
    """The `fitted` values, which have this `length` along `axis`, followed by new ones."""
    new = (slice(None),) * axis + (slice(length, None),)
    last_axis = axis == standard.ndim - 1
    if (walk := families.random_walk(distribution)) and axis == walk.axis:
        steps = _increments(walk, standard)[length:].cumsum(axis=0)
        later = pt.moveaxis(pt.moveaxis(fitted, axis, 0)[-1] + steps, 0, axis)
    elif (series := families.autoregression(distribution)) and last_axis:
        size = series.order + standard.shape[-1] - length
        whole = _recursion(series, fitted[..., -series.order :], standard[new], size)
        later = whole[..., series.order :]
    elif (moments := families.multivariate_normal(distribution)) and last_axis:
        # The leading block of a Cholesky factor is that of the leading block.
        location, root = moments[0] + pt.zeros_like(standard), pt.linalg.cholesky(moments[1])
        old = _solve(root[..., :length, :length], fitted - location[..., :length])
        later = (location + _times(root, pt.concatenate([old, standard[new]], axis=axis)))[new]
    elif axis < standard.ndim - distribution.owner.op.ndim_supp:
        later = drawn(distribution, standard)[new]
    else:
        raise NotImplementedError
    return pt.concatenate([fitted, later], axis=axis)


def _increments(walk: families.RandomWalk, standard: Variable) -> Variable:
    """The first value and the steps, with time as the first axis."""
    standard = pt.moveaxis(standard, walk.axis, 0)
    return pt.concatenate([drawn(walk.first, standard[:1]), drawn(walk.step, standard[1:])])


def _recursion(
    series: families.Autoregression, first: Variable, standard: Variable, size: Variable | int
) -> Variable:
    """The `first` values and those that follow them, which are `size` in all."""
    drift = 0.0 if series.drift is None else series.drift[..., None]
    shocks = drift + series.scale[..., None] * standard
    return _solve(lag_matrix(series, size), pt.concatenate([first, shocks], axis=-1))


def lag_matrix(series: families.Autoregression, size: Variable | int) -> Variable:
    """Times a stretch of the series, it gives the first values and then each later one's shock."""
    later = pt.arange(size)[:, None] >= series.order
    lags = (series.rho[..., k, None, None] * pt.eye(size, k=-k - 1) for k in range(series.order))
    return pt.eye(size) - later * sum(lags)


def _solve(lower: Variable, vectors: Variable) -> Variable:
    return pt.linalg.solve_triangular(lower, vectors, lower=True, b_ndim=1)


def _times(matrices: Variable, vectors: Variable) -> Variable:
    if all(matrices.type.broadcastable[:-2]):
        return vectors @ matrices[(0,) * (matrices.ndim - 2)].T
    return (matrices * vectors[..., None, :]).sum(axis=-1)
