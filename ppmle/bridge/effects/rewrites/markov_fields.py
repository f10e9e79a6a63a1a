"""Standard forms of Gaussian effects whose precision is sparse: AR series, and CAR and ICAR fields.

Only the scale is taken out of them, since independent variables would make their Hessian dense.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ppmle.bridge.effects.rewrites.impulse_response import ImpulseResponse
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs
from ppmle.numerics.latent.cholesky import Cholesky
from ppmle.numerics.latent.sparsity import Pattern

_LOG_TAU = np.log(2 * np.pi)
_MOST_GROWTH = 1e3  # of a shock; an explosive series would lose that many times the rounding


class Form(NamedTuple):
    """An effect's unconstrained value in terms of a new variable, and the log-density of that."""

    value: Variable
    log_density: Variable


def log_normal(z: Variable) -> Variable:
    """The standard normal's log-density."""
    return -(z * z + _LOG_TAU) / 2


def positive(log_density: Variable, scale: Variable) -> Variable:
    """A scale that may be any real number keeps its support."""
    return pt.switch(scale < 0, -np.inf, log_density)


def autoregression_form(
    graphs: Graphs, series: families.Autoregression, first: Form, z: Variable, length: int
) -> Form:
    """The path that the first values and the drift would take with no noise, plus `scale * z`."""
    order, (rho, scale) = series.order, graphs.declared([series.rho, series.scale])
    stable = pt.abs(ImpulseResponse(length)(rho)).max(axis=-1, keepdims=True) < _MOST_GROWTH
    tamed = pt.switch(stable, rho, 0.0)
    response = ImpulseResponse(length)(tamed)

    def delayed(x: Variable, steps: int) -> Variable:
        zeros = pt.zeros_like(x[..., :steps])
        return pt.concatenate([zeros, x[..., : length - steps]], axis=-1) if steps else x

    def expected(coefficients: Variable, x: Variable) -> Variable:
        lags = (x[..., order - k - 1 : length - k - 1] for k in range(order))
        return sum(coefficients[..., k, None] * lag for k, lag in enumerate(lags))

    path = 0.0
    for t in range(order):  # the shocks that give the first values
        shock = first.value[..., t] - sum(
            tamed[..., k] * first.value[..., t - k - 1] for k in range(t)
        )
        path += shock[..., None] * delayed(response, t)
    if series.drift is not None:
        path += graphs.declared([series.drift])[0][..., None] * delayed(
            response.cumsum(axis=-1), order
        )
    noise, scale = z[..., :order].set(0.0), scale[..., None]
    innovations = noise[..., order:] - expected(rho, noise) - expected((rho - tamed) / scale, path)
    start = (
        first.log_density.sum(axis=-1) if first.log_density.ndim == z.ndim else first.log_density
    )
    return Form(path + scale * noise, start + positive(log_normal(innovations), scale).sum(axis=-1))


def field_form(graphs: Graphs, rv: Variable, z: Variable) -> Form | None:
    """A sum over the edges of the graph, with the normalising constant that PyMC leaves out."""
    field = families.conditional_autoregression(rv) or families.intrinsic_autoregression(rv)
    if field is None:
        return None
    variables = graphs.model.basic_RVs
    if any(isinstance(x, SharedVariable) or x in variables for x in ancestors([field.adjacency])):
        return None
    matrix = evaluate([field.adjacency])[0]
    adjacency = sparse.csr_array(
        matrix if sparse.issparse(matrix) else matrix.reshape(matrix.shape[-2:])
    )
    parameters = graphs.declared(field[1:])
    if isinstance(field, families.ConditionalAutoregression):
        return _proper_field(adjacency.astype(float), z, *parameters)
    return _intrinsic_field(adjacency, z, *parameters)


def _proper_field(
    adjacency: sparse.csr_array, z: Variable, mean: Variable, alpha: Variable, tau: Variable
) -> Form | None:
    degrees = adjacency.sum(axis=0)
    if not (degrees > 0).all() or (adjacency != adjacency.T).nnz:
        return None  # PyMC's own density then says what is wrong
    eigenvalues = np.linalg.eigvalsh(adjacency.toarray() / np.sqrt(np.outer(degrees, degrees)))
    edges, alpha, tau = sparse.triu(adjacency).tocoo(), alpha.sum(), tau.sum()
    weights = edges.data / (1 + (edges.row == edges.col))
    own = (pt.log1p(-alpha * eigenvalues) + np.log(degrees) - _LOG_TAU - degrees * z * z) / 2
    shared = alpha * weights * z[..., edges.row] * z[..., edges.col]
    log_density = own.sum(axis=-1) + shared.sum(axis=-1)
    valid = (alpha > -1) & (alpha < 1) & (tau > 0)
    return Form(mean + z / pt.sqrt(tau), pt.switch(valid, log_density, -np.inf))


def _intrinsic_field(
    adjacency: sparse.csr_array, z: Variable, scale: Variable, mean_sd: Variable
) -> Form | None:
    """Without its constant, which depends on the scale, the integral would reward a large scale."""
    if z.ndim != 1:
        return None
    size, (rows, columns) = adjacency.shape[0], sparse.triu(adjacency, k=1).tocoo().coords
    pattern = Pattern.of(rows, columns, size)
    _, firsts, sizes = np.unique(pattern.components, return_index=True, return_counts=True)
    # Kirchhoff's theorem: the product of a Laplacian's nonzero eigenvalues, with one node grounded.
    laplacian = -np.ones(pattern.rows.size)
    laplacian[pattern.diagonal] = np.bincount(np.r_[rows, columns, firsts], minlength=size)
    factor = Cholesky(pattern, 1)
    factor.update(laplacian[None])
    constant = (
        factor.log_pivots.sum()
        + np.log(sizes).sum()
        + np.log(size)
        - (size - sizes.size) * _LOG_TAU
    )

    total, spread = z.sum(), mean_sd * size
    log_density = constant / 2 - ((z[rows] - z[columns]) ** 2).sum() / 2
    log_density += log_normal(total / spread) - pt.log(spread)
    if sizes.size > 1:  # the levels of further islands are flat
        log_density += (sizes.size - 1) * pt.log(scale)
    # The soft zero sum is not scaled, so neither is the mean.
    return Form(scale * z + (1 - scale) * total / size, positive(log_density, scale))
