"""Integrates latent variables out of a sum of entries, part by part, in JAX.

A `Joint` gives the entries of a log-density from the parameters, the slots of a `Layout`, and
data. The integrals have exact first and second derivatives in the parameters.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy.special import roots_hermitenorm

from ppmle.numerics.latent import block_cholesky
from ppmle.numerics.latent.block_cholesky import Entries, Factor
from ppmle.numerics.latent.sparsity import Layout

type Joint = Callable[[jax.Array, jax.Array, Any], jax.Array]

_MOST_STEPS = 120
_EXACT = 1e-23  # the determinant is not stationary at the mode, so the mode needs all its digits
_CLOSE = 1e-7  # below this, a decrement that stops falling fast is rounding


class Mode(NamedTuple):
    """The peak of each part."""

    z: jax.Array
    entries: Any
    factor: Factor
    found: jax.Array  # for each part


class _Search(NamedTuple):
    mode: Mode
    trial: jax.Array
    value: jax.Array
    gradient: jax.Array
    information: jax.Array
    damping: jax.Array
    decrement: jax.Array
    steps: jax.Array


def blank_mode(layout: Layout) -> Mode:
    """Zeros in the shape of a mode, but for its entries, which derivatives do not need."""
    (blocks, width), (parts, border) = layout.blocks.shape, layout.borders.shape
    shapes = (blocks, width, width), (blocks, width, border), (parts, border, border)
    factor = Factor(*map(jnp.zeros, shapes))
    return Mode(jnp.zeros(layout.size), None, factor, jnp.zeros(parts, bool))


def find_mode(entries: Entries, layout: Layout) -> Mode:
    """Newton's method from near zero, with Marquardt's damping set for each part on its own."""
    zeros, parts = jnp.zeros(layout.size), jnp.zeros(len(layout.borders))
    matrix = jnp.zeros((layout.size, layout.widest))
    mode = blank_mode(layout)._replace(entries=jnp.zeros(len(layout.entry_part)))
    trial = 0.01 * jnp.cos(jnp.arange(layout.size))  # zero itself may be a saddle
    start = _Search(mode, trial, parts - jnp.inf, zeros, matrix, parts, parts + 1, jnp.array(0))

    def going(state: _Search) -> jax.Array:
        possible = (state.steps == 0) | jnp.isfinite(state.value).all()
        return possible & ~state.mode.found.all() & (state.steps < _MOST_STEPS)

    return jax.lax.while_loop(going, partial(_step, entries, layout), start).mode


def _step(entries: Entries, layout: Layout, state: _Search) -> _Search:
    values, gradient, information = block_cholesky.expansion(entries, state.trial, layout)
    value = block_cholesky.sum_entries(values, layout)
    slack = jnp.where(state.decrement < _CLOSE, 1e-3, 0.0) + 1e-13 * jnp.abs(value)
    better = (value >= state.value - slack) & jnp.isfinite(value + state.decrement)
    damping = jnp.where(better, state.damping / 16, jnp.maximum(8 * state.damping, 0.5))
    damping = jnp.where(damping < 1e-4, 0.0, damping)

    moved = block_cholesky.spread(better, layout)
    z = jnp.where(moved, state.trial, state.mode.z)
    gradient = jnp.where(moved, gradient, state.gradient)
    information = jnp.where(moved[:, None], information, state.information)
    ridge = block_cholesky.spread(damping, layout)[:, None] * block_cholesky.diagonal_cells(layout)
    factor = block_cholesky.factorise(information + ridge * (jnp.abs(information) + 1e-2), layout)
    whitened = block_cholesky.whiten(factor, gradient, layout)
    decrement = block_cholesky.sum_slots(whitened**2, layout)
    step = block_cholesky.colour(factor, whitened, layout)

    stalled = (decrement < _CLOSE) & (decrement > 0.01 * state.decrement)
    found = (damping == 0) & ((decrement < _EXACT) | stalled | state.mode.found)
    trial = jnp.where(jnp.isfinite(step), z + step, z)
    value = jnp.where(better, value, state.value)
    mode = Mode(z, values, factor, found)
    return _Search(mode, trial, value, gradient, information, damping, decrement, state.steps + 1)


def integrate(
    joint: Joint, point: jax.Array, data: Any, layout: Layout, mode: Mode, nodes: int = 1
) -> tuple[jax.Array, jax.Array]:
    """Each part's log-integral, and the entries at the mode. One node is Laplace's method.

    A part whose mode was not found is NaN, or -inf where its density is zero.
    """
    if mode.entries is None:
        mode = mode._replace(entries=jnp.zeros(len(layout.entry_part)))
    z, values, factor = following(joint, point, data, layout, mode)
    if nodes == 1:
        integral = block_cholesky.sum_entries(values, layout) + block_cholesky.log_volumes(
            factor, layout
        )
    else:
        integral = _quadrature(lambda z: joint(point, z, data), z, factor, layout, nodes)
    impossible = (mode.entries == -jnp.inf).any()
    return jnp.where(mode.found, integral, jnp.where(impossible, -jnp.inf, jnp.nan)), values


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def following(joint: Joint, point: jax.Array, data: Any, layout: Layout, mode: Mode) -> Any:
    """The mode with its entries and factor, as a function of the point near where it was found."""
    return mode.z, mode.entries, mode.factor


@following.defjvp
def _follow(joint: Joint, primals: Any, tangents: Any) -> Any:
    point, data, layout, mode = primals

    def moved(point: jax.Array) -> Any:
        def entries(z: jax.Array) -> jax.Array:
            return joint(point, z, data)

        z = mode.z
        for _ in range(2):  # each step with the mode's own factor gains an order of derivative
            slope = block_cholesky.whiten(
                mode.factor, jax.grad(lambda z: entries(z).sum())(z), layout
            )
            z += block_cholesky.colour(mode.factor, slope, layout)
        values, _, information = block_cholesky.expansion(entries, z, layout)
        return z, values, block_cholesky.factorise(information, layout)

    return jax.jvp(moved, (point,), tangents[:1])


def _quadrature(
    entries: Entries, z: jax.Array, factor: Factor, layout: Layout, nodes: int
) -> jax.Array:
    """Adaptive Gauss-Hermite quadrature on a product grid, for parts that are one block each."""
    width = layout.blocks.shape[1]
    abscissas, weights = roots_hermitenorm(nodes)
    grid = np.array(list(itertools.product(range(nodes), repeat=width)))
    log_weights = np.log(weights / weights.sum())[grid].sum(axis=1)

    def ratio(node: jax.Array) -> jax.Array:
        return _log_ratio(entries, z, factor, layout, jnp.tile(node, len(layout.blocks)))

    ratios = jax.lax.map(jax.checkpoint(ratio), jnp.asarray(abscissas[grid]))
    return logsumexp(ratios + log_weights[:, None], axis=0)


def sampled_ratios(entries: Entries, layout: Layout, pairs: int) -> jax.Array:
    """Logs of importance ratios to Laplace's integral, of shape (pairs, 2, parts).

    The draws are antithetic, and the same at every call.
    """
    mode = find_mode(entries, layout)
    laplace = block_cholesky.sum_entries(mode.entries, layout) + block_cholesky.log_volumes(
        mode.factor, layout
    )

    def pair(key: jax.Array) -> jax.Array:
        draw = jax.random.normal(key, (layout.size,))
        ratio = partial(_log_ratio, entries, mode.z, mode.factor, layout)
        return jax.vmap(ratio)(jnp.stack([draw, -draw])) - laplace

    return jax.lax.map(pair, jax.random.split(jax.random.key(0), pairs))


def _log_ratio(
    entries: Entries, z: jax.Array, factor: Factor, layout: Layout, standard: jax.Array
) -> jax.Array:
    """For each part, the joint density over the Gaussian one, at these standardised slots."""
    standard = standard * block_cholesky.joined(layout.blocks, layout.borders)
    value = block_cholesky.sum_entries(
        entries(z + block_cholesky.colour(factor, standard, layout)), layout
    )
    gaussian = block_cholesky.sum_slots(standard**2, layout) / 2 + block_cholesky.log_volumes(
        factor, layout
    )
    return jnp.where(jnp.isnan(value), -jnp.inf, value) + gaussian
