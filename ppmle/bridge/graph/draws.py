"""NumPy's draws for the nodes whose own samplers are slow, or wrong, when they are interpreted."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pymc.distributions.multivariate import CARRV
from pymc.distributions.timeseries import AutoRegressiveRV
from pytensor.graph.op import Op
from pytensor.tensor.random.basic import CategoricalRV
from scipy.linalg import solve_triangular
from scipy.signal import lfilter
from scipy.sparse import issparse


def direct_sampler(op: Op) -> Callable[..., list[Any]] | None:
    """A function from the node's inputs to its generator and its draws, if the op needs one."""
    if isinstance(op, AutoRegressiveRV):
        return lambda *inputs: _autoregression(op.constant_term, *inputs)
    if isinstance(op, CategoricalRV):
        return _categorical
    return _conditional_autoregression if isinstance(op, CARRV) else None


def _categorical(generator: np.random.Generator, size: Any, p: np.ndarray) -> list[Any]:
    """PyTensor's own sampler loops over the entries in Python."""
    uniform = generator.uniform(size=p.shape[:-1] if size is None else tuple(size))
    return [generator, (p.cumsum(axis=-1)[..., :-1] < uniform[..., None]).sum(axis=-1)]


def _conditional_autoregression(
    generator: np.random.Generator, size: Any, mean: Any, W: Any, alpha: Any, tau: Any, _: Any
) -> list[Any]:
    """PyMC's own sampler cuts the precision off at its first empty diagonal."""
    W = W.toarray() if issparse(W) else np.reshape(W, np.shape(W)[-2:])
    factor = np.linalg.cholesky(tau.item() * (np.diag(W.sum(axis=1)) - alpha.item() * W))
    batch = np.shape(mean)[:-1] if size is None else tuple(size)
    standard = generator.standard_normal((len(W), math.prod(batch)))
    return [generator, mean + solve_triangular(factor.T, standard).T.reshape(*batch, len(W))]


def _autoregression(
    has_constant: bool,
    rhos: np.ndarray,
    sigma: Any,
    start: np.ndarray,
    steps: Any,
    generator: np.random.Generator,
) -> list[Any]:
    """A linear filter of the shocks, where PyMC's loop would take each step in Python."""
    *batch, order = start.shape
    rhos = np.broadcast_to(rhos, (*rhos.shape[:-1], has_constant + order))
    scales = np.broadcast_to(sigma, batch).T
    shocks = generator.normal(0.0, scales, (int(steps), *scales.shape)).T
    shocks += rhos[..., :1] if has_constant else 0.0
    series = np.concatenate([start, shocks], axis=-1)
    kinds = rhos.shape[:-1]
    for kind in np.ndindex(kinds):  # all the series that share their coefficients go together
        places = (i if count > 1 else slice(None) for i, count in zip(kind, kinds, strict=True))
        own, polynomial = series[..., *places, :], np.r_[1.0, -rhos[kind][-order:]]
        forcing = own.copy()
        # From rest, these first shocks lead to the given start.
        forcing[..., :order] = lfilter(polynomial, 1.0, own[..., :order])
        own[..., order:] = lfilter([1.0], polynomial, forcing)[..., order:]
    return [generator, series]
