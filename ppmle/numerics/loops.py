"""A compiled loop over the first rows of its inputs, so that one program serves every count."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# An index that cannot be negative spares the code that would wrap it.
row_of = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
with_row = partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def in_turn(
    function: Callable[..., Any], stacked: Any, capacity: int, count: jax.Array, *inputs: Any
) -> Any:
    """`function` of the first `count` rows of the inputs that are `stacked`, and of the others.

    `stacked` mirrors `inputs`. The results have `capacity` rows, of which the rest are zero.
    """

    @jax.jit  # noqa: TID251  (traced once, for its shapes and for the loop)
    def one(row: jax.Array) -> Any:
        return function(*jax.tree.map(lambda x, own: row_of(x, row) if own else x, inputs, stacked))

    def fill(row: jax.Array, results: Any) -> Any:
        return jax.tree.map(partial(with_row, index=row), results, one(row))

    first = jnp.zeros_like(count)
    empty = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), one.eval_shape(first))
    return jax.lax.fori_loop(first, count, fill, empty)


def padded(rows: np.ndarray, capacity: int, count: int | None = None) -> np.ndarray:
    """With room for `capacity` rows, of which the rest are never read. `count` repeats one row."""
    result = np.empty((capacity, *rows.shape[1:]), rows.dtype)
    result[: count or len(rows)] = rows
    return result
