"""Hessians made of blocks and borders, and their Cholesky factors, in JAX.

Such a matrix is stored with a row for each slot of a `Layout`. The columns are those of the
slot's own block and then those of its part's border.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from ppmle.numerics.latent.sparsity import Layout

type Entries = Callable[[jax.Array], jax.Array]


class Factor(NamedTuple):
    """The lower triangle [[blocks, 0], [coupling.T, borders]]. NaN in a part that has none."""

    blocks: jax.Array
    coupling: jax.Array
    borders: jax.Array


def expansion(entries: Entries, z: jax.Array, layout: Layout) -> tuple[jax.Array, ...]:
    """The entries at `z`, the gradient of their sum, and minus its Hessian."""

    def first_order(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, back = jax.vjp(entries, z)
        return values, back(jnp.ones_like(values))[0]

    if layout.seeds.size:
        values, gradient = first_order(z)
        hessian = _from_entries(entries, z, layout)
    elif layout.widest == 1:
        (values, gradient), (_, bends) = jax.jvp(first_order, (z,), (jnp.ones_like(z),))
        hessian = bends[:, None]
    else:
        along = jax.vmap(lambda seed: jax.jvp(first_order, (z,), (seed,)), 1, (None, 1))
        (values, gradient), (_, hessian) = along(diagonal_cells(layout).astype(float))
    padding = ~joined(layout.blocks, layout.borders)
    return values, gradient, (diagonal_cells(layout) & padding[:, None]) - hessian


def diagonal_cells(layout: Layout) -> jax.Array:
    """True where the stored matrix holds its diagonal."""
    width = layout.blocks.shape[1]
    column = joined(
        jnp.broadcast_to(jnp.arange(width), layout.blocks.shape),
        jnp.broadcast_to(jnp.arange(width, layout.widest), layout.borders.shape),
    )
    return column[:, None] == jnp.arange(layout.widest)


def factorise(matrix: jax.Array, layout: Layout) -> Factor:
    """Eliminate the blocks, and then factor what is left of each border."""
    width = layout.blocks.shape[1]
    top, bottom = _split(matrix, layout)
    blocks = _cholesky(top[..., :width])
    coupling = _divide(blocks, top[..., width:])
    if len(bottom) == 1:
        taken = jnp.einsum("nbi,nbj->ij", coupling, coupling)[None]
    else:
        taken = _by_part(coupling.mT @ coupling, layout)
    return Factor(blocks, coupling, _cholesky(bottom[..., width:] - taken))


def whiten(factor: Factor, vector: jax.Array, layout: Layout) -> jax.Array:
    """The factor's inverse times the vector. Its squared length is the Newton decrement."""
    top, bottom = _split(vector[:, None], layout)
    top = _divide(factor.blocks, top)
    bottom -= _by_part((factor.coupling * top).sum(axis=1), layout)[..., None]
    return joined(top, _divide(factor.borders, bottom))


def colour(factor: Factor, vector: jax.Array, layout: Layout) -> jax.Array:
    """The inverse transpose times the vector: standard normals get the inverse as covariance."""
    top, bottom = _split(vector[:, None], layout)
    bottom = _divide(factor.borders, bottom, transposed=True)
    top -= (factor.coupling * bottom.mT[layout.block_part]).sum(axis=2, keepdims=True)
    return joined(_divide(factor.blocks, top, transposed=True), bottom)


def log_volumes(factor: Factor, layout: Layout) -> jax.Array:
    """For each part, the log of the integral of the Gaussian whose peak is one."""
    diagonal = joined(*(jnp.diagonal(x, axis1=1, axis2=2) for x in (factor.blocks, factor.borders)))
    real = joined(layout.blocks, layout.borders)
    return sum_slots(real * jnp.log(2 * jnp.pi) / 2 - jnp.log(diagonal), layout)


def sum_slots(values: jax.Array, layout: Layout) -> jax.Array:
    """The sum over each part's slots."""
    top, bottom = _split(values, layout)
    return _by_part(top.sum(axis=1), layout) + bottom.sum(axis=1)


def sum_entries(values: jax.Array, layout: Layout) -> jax.Array:
    """The sum over each part's entries."""
    return jax.ops.segment_sum(values, layout.entry_part, len(layout.borders))


def spread(values: jax.Array, layout: Layout) -> jax.Array:
    """Each part's value, in all of its slots."""
    own = values if _one_block_each(layout) else values[layout.block_part]
    return joined(
        jnp.broadcast_to(own[:, None], layout.blocks.shape),
        jnp.broadcast_to(values[:, None], layout.borders.shape),
    )


def joined(top: Any, bottom: Any) -> jax.Array:
    """The blocks' values and the borders', as one vector over the slots."""
    return jnp.concatenate([top.ravel(), bottom.ravel()]) if bottom.size else jnp.ravel(top)


def _from_entries(entries: Entries, z: jax.Array, layout: Layout) -> jax.Array:
    def second(a: jax.Array, b: jax.Array) -> jax.Array:
        return jax.jvp(lambda z: jax.jvp(entries, (z,), (a,))[1], (z,), (b,))[1]

    bends = jax.vmap(jax.vmap(second, (None, 0)), (0, None))(layout.seeds, layout.seeds)
    cells = jax.ops.segment_sum(bends.ravel(), layout.cells.ravel(), layout.size * layout.widest)
    return cells.reshape(layout.size, layout.widest)


def _split(rows: jax.Array, layout: Layout) -> tuple[jax.Array, jax.Array]:
    cut, rest = layout.blocks.size, rows.shape[1:]
    return rows[:cut].reshape(layout.blocks.shape + rest), rows[cut:].reshape(
        layout.borders.shape + rest
    )


def _one_block_each(layout: Layout) -> bool:
    return not layout.borders.size and len(layout.blocks) == len(layout.borders)


def _by_part(values: jax.Array, layout: Layout) -> jax.Array:
    if _one_block_each(layout):
        return values
    return jax.ops.segment_sum(values, layout.block_part, len(layout.borders))


def _cholesky(matrices: jax.Array) -> jax.Array:
    return jnp.sqrt(matrices) if matrices.shape[-1] <= 1 else jnp.linalg.cholesky(matrices)


def _divide(lower: jax.Array, columns: jax.Array, *, transposed: bool = False) -> jax.Array:
    if not columns.size:
        return columns
    if lower.shape[-1] == 1:
        return columns / lower
    return solve_triangular(lower, columns, lower=True, trans=int(transposed))
