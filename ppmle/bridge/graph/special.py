"""Special functions for which JAX's own versions fall short."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from scipy.special import gammaln as exact_gammaln

_DIGAMMA_SERIES = np.array([1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0])
_OFFSETS = np.array([-2.0, -1.0, 1.0, 2.0])
_WEIGHTS = np.array([1.0, -8.0, 8.0, -1.0]) / 12
_LOG_GAMMAS = exact_gammaln(np.arange(65.0))  # from 64 on, three terms of Stirling's series serve


@jax.custom_jvp
def gammaln(x: jax.Array) -> jax.Array:
    """Log-gamma, with derivatives that compile several times faster than JAX's polygamma."""
    return special.gammaln(x)


gammaln.defjvps(lambda tangent, _, x: digamma(x) * tangent)


def gammaln_of_count(x: jax.Array) -> jax.Array:
    """Log-gamma of whole numbers. JAX's own costs more than all the rest of a Poisson density."""
    last = _LOG_GAMMAS.size - 1
    small = jnp.asarray(_LOG_GAMMAS).at[x.clip(0, last).astype(int)].get(mode="promise_in_bounds")
    inverse = 1 / x
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return jnp.where(x < last, small, (x - 0.5) * jnp.log(x) - x + np.log(2 * np.pi) / 2 + series)


def power(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """`x ** exponent` by one logarithm and one exponential, which its derivatives share.

    JAX's own calls the C library entry by entry, three times for a second derivative.
    """
    special_base = (x == 0) | jnp.isinf(x)
    ordinary = jnp.exp(exponent * jnp.log(jnp.where(special_base, 1.0, jnp.abs(x))))
    limit = jnp.where(exponent == 0, 1.0, jnp.where((x == 0) == (exponent > 0), 0.0, np.inf))
    half = jax.lax.stop_gradient(exponent) / 2
    odd = jnp.where(jnp.floor(2 * half) == 2 * half, -1.0, np.nan)
    sign = jnp.where((x >= 0) | (jnp.floor(half) == half), 1.0, odd)
    return sign * jnp.where(special_base & ~jnp.isnan(exponent), limit, ordinary)


def digamma(x: jax.Array) -> jax.Array:
    """By ten steps of its recurrence and then its asymptotic series, reflected below zero."""
    negative = x < 0
    positive = jnp.where(negative, 1 - x, x)
    shifted = positive + 10
    series = jnp.log(shifted) - 0.5 / shifted - jnp.polyval(_DIGAMMA_SERIES, shifted**-2, unroll=8)
    reflection = jnp.pi / jnp.tan(jnp.pi * jnp.where(negative, x, 1e-10))  # a tiny angle is quick
    steps = (1 / (positive[..., None] + np.arange(10.0))).sum(axis=-1)
    return series - steps - jnp.where(negative, reflection, 0.0)


def maximum(first: jax.Array, *others: jax.Array) -> jax.Array:
    """The largest, with each comparison made once.

    XLA may repeat a comparison with different rounding. At a near tie, as on the diagonal of a
    clipped distance matrix, terms of the gradient that should cancel would then not.
    """
    for other in others:
        larger = jax.lax.optimization_barrier((other > first) | jnp.isnan(other))
        first = jnp.where(larger, other, first)
    return first


def minimum(*values: jax.Array) -> jax.Array:
    """The smallest, with each comparison made once."""
    return -maximum(*(-value for value in values))


def clip(x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """`x` within its limits, with each comparison made once."""
    return maximum(minimum(x, high), low)


def _differentiable(
    function: Callable[..., jax.Array], density: Callable[..., jax.Array]
) -> Callable[..., jax.Array]:
    """`function(*shapes, x)`: exact in x, and by fourth-order differences in each shape."""
    wrapped = jax.custom_jvp(function)

    def derivative(
        primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
    ) -> tuple[jax.Array, jax.Array]:
        *shapes, x = primals
        change = jnp.zeros_like(x)
        for position, tangent in enumerate(tangents):
            if isinstance(tangent, jax.custom_derivatives.SymbolicZero):
                continue
            if position == len(shapes):
                change += density(x, *shapes) * tangent
                continue
            shape = jax.lax.stop_gradient(shapes[position])
            step = 1e-3 * jnp.minimum(shape, jnp.sqrt(shape))
            moved = [jnp.expand_dims(argument, -1) for argument in primals]
            moved[position] = moved[position] + step[..., None] * _OFFSETS
            change += wrapped(*jnp.broadcast_arrays(*moved)) @ _WEIGHTS / step * tangent
        return wrapped(*primals), change

    wrapped.defjvp(derivative, symbolic_zeros=True)
    return lambda *arguments: wrapped(*jnp.broadcast_arrays(*arguments))


gammainc = _differentiable(special.gammainc, stats.gamma.pdf)
gammaincc = _differentiable(special.gammaincc, lambda x, a: -stats.gamma.pdf(x, a))
betainc = _differentiable(special.betainc, stats.beta.pdf)
