"""The two terms of a multivariate normal, with their derivatives in closed form.

The derivatives of a quadratic form and a log-determinant need only the inverse of the covariance
(Rasmussen and Williams 2006, section 5.4.1). Differentiating its Cholesky factor instead takes
several times as long, and that is most of the time of a Gaussian process.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from pytensor import scalar
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.linalg import Cholesky, SolveTriangular
from pytensor.tensor.math import Sum

from ppmle.bridge.graph.nodes import scalar_op

_LARGE = 32  # rows of a covariance. A smaller one costs nothing, and its factor keeps more digits


class _ClosedForm(Op):
    """Stands for a sum in a graph that JAX alone will run."""

    def __init__(self, function: Callable[..., jax.Array], like: Variable) -> None:
        self.function, self.output_type = function, like.type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [self.output_type()])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[list[Any]]) -> None:
        storage[0][0] = self.function(*inputs)


@jax_funcify.register(_ClosedForm)
def _closed_form(op: _ClosedForm, **_: Any) -> Callable[..., jax.Array]:
    return op.function


def with_closed_forms(terms: Sequence[Variable]) -> list[Variable]:
    """The terms, with the sums that PyMC builds on a covariance's factor replaced."""
    sums = (v for v in ancestors(terms) if v.owner and isinstance(v.owner.op, Sum))
    forms = {v: x for v in sums if (x := _as_determinant(v) or _as_distance(v))}
    replaced = {v: _ClosedForm(function, v)(*inputs) for v, (function, inputs) in forms.items()}
    return graph_replace(list(terms), replaced, strict=False) if replaced else list(terms)


type _Form = tuple[Callable[..., jax.Array], list[Variable]]


def _as_determinant(total: Variable) -> _Form | None:
    """Matches `sum(log(diag(cholesky(K))))`."""
    (logs,) = total.owner.inputs
    if not _sums_the_last_axis(total) or not isinstance(scalar_op(logs), scalar.Log):
        return None
    diagonal = logs.owner.inputs[0].owner
    if diagonal is None or not isinstance(diagonal.op, ExtractDiag) or diagonal.op.offset:
        return None
    matrices = _factored(diagonal.inputs[0])
    if matrices is None or {diagonal.op.axis1, diagonal.op.axis2} != {total.ndim, total.ndim + 1}:
        return None
    return lambda *both: _half_log_determinant(*both).reshape((1,) * total.ndim), matrices


def _as_distance(total: Variable) -> _Form | None:
    """Matches `sum(solve_triangular(cholesky(K), r) ** 2, axis=-1)`."""
    (squares,) = total.owner.inputs
    op = scalar_op(squares)
    if isinstance(op, scalar.Pow):
        exponent = squares.owner.inputs[1]
        squared = isinstance(exponent, Constant) and exponent.data.size == 1 and exponent.data == 2
    else:
        squared = isinstance(op, scalar.Sqr)
    if not squared or not _sums_the_last_axis(total):
        return None
    solve = squares.owner.inputs[0].owner
    core = solve and getattr(solve.op, "core_op", solve.op)
    if not isinstance(core, SolveTriangular) or not core.lower or core.unit_diagonal:
        return None
    matrices = _factored(solve.inputs[0]) if core.b_ndim == 1 else None
    return None if matrices is None else (_squared_distance, [*matrices, solve.inputs[1]])


def _sums_the_last_axis(total: Variable) -> bool:
    axes = total.owner.op.axis
    return tuple(range(total.owner.inputs[0].ndim) if axes is None else axes) == (total.ndim,)


def _factored(factor: Variable) -> list[Variable] | None:
    """The one matrix of which this is the lower Cholesky factor, and that factor."""
    while factor.owner and getattr(factor.owner.op, "is_left_expand_dims", False):
        factor = factor.owner.inputs[0]
    core = factor.owner and getattr(factor.owner.op, "core_op", factor.owner.op)
    if not isinstance(core, Cholesky) or not core.lower:
        return None
    *batch, _, length = factor.type.shape
    if any(count != 1 for count in batch) or (length is not None and length < _LARGE):
        return None
    return [x.dimshuffle(len(batch), len(batch) + 1) for x in (factor.owner.inputs[0], factor)]


# Each rule passes over the change of the factor, which that of the matrix accounts for.


@jax.custom_jvp
def _half_log_determinant(matrix: jax.Array, factor: jax.Array) -> jax.Array:
    return jnp.log(jnp.diagonal(factor)).sum()


@_half_log_determinant.defjvp
def _determinant_rule(at: tuple, change: tuple) -> tuple[jax.Array, jax.Array]:
    return _half_log_determinant(*at), (_inverse(*at) * change[0]).sum() / 2


@jax.custom_jvp
def _squared_distance(matrix: jax.Array, factor: jax.Array, residuals: jax.Array) -> jax.Array:
    whitened = solve_triangular(factor, residuals.reshape(-1, len(factor)).T, lower=True)
    return (whitened**2).sum(axis=0).reshape(residuals.shape[:-1])


@_squared_distance.defjvp
def _distance_rule(at: tuple, change: tuple) -> tuple[jax.Array, jax.Array]:
    solved = _solved(*at)
    return _squared_distance(*at), (solved * (2 * change[2] - solved @ change[0])).sum(axis=-1)


@jax.custom_jvp
def _solved(matrix: jax.Array, factor: jax.Array, residuals: jax.Array) -> jax.Array:
    columns = cho_solve((factor, True), residuals.reshape(-1, len(factor)).T)
    return columns.T.reshape(residuals.shape)


@_solved.defjvp
def _solution_rule(at: tuple, change: tuple) -> tuple[jax.Array, jax.Array]:
    solved = _solved(*at)
    return solved, (change[2] - solved @ change[0]) @ _inverse(*at[:2])


@jax.custom_jvp
def _inverse(matrix: jax.Array, factor: jax.Array) -> jax.Array:
    root = solve_triangular(factor, jnp.eye(len(factor)), lower=True)
    return root.T @ root


@_inverse.defjvp
def _inverse_rule(at: tuple, change: tuple) -> tuple[jax.Array, jax.Array]:
    inverse = _inverse(*at)
    return inverse, -inverse @ change[0] @ inverse
