"""The little that is compiled: an integrand's entries and derivatives, and their pullbacks."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppmle.numerics.batching import Mapped, Marks
from ppmle.numerics.compilation import NoDerivativeError
from ppmle.numerics.latent.mode import Expansion
from ppmle.numerics.latent.sparsity import Seeds
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats, count_evaluations

_LONG = 100_000  # numbers in one pass, from which passes are taken in turn


class Integrand(Protocol):
    """Traced by JAX. `nan_safe` keeps infinite intermediate values out of the derivatives."""

    def no_derivative(self, error: NoDerivativeError) -> Exception:
        """What to raise if the entries have no derivatives in the latent variables."""

    def entries(self, point: jax.Array, z: jax.Array, data: Any, nan_safe: bool) -> jax.Array:
        """The summands of the log-density, given the parameters and the latent variables."""

    def complete(self, point: jax.Array, z: jax.Array, data: Any, nan_safe: bool) -> jax.Array:
        """`z` with its auxiliary variables and their multipliers set from the others."""


class Programs[T: Integrand]:
    """Compiled functions of one integrand, for any data of one shape."""

    def __init__(self, integrand: T) -> None:
        self.integrand = integrand
        self.nan_safe: bool | None = None  # settled by the first finite value
        self.differentiable = True  # in the parameters
        self.tried = False  # whether a gradient in them has been taken at a finite value
        self._compiled: dict[Any, Mapped] = {}
        # Traced once, however many times the derivatives call it.
        self._entries = jax.jit(integrand.entries, static_argnums=3)  # noqa: TID251
        self._expansion = jax.jit(self._expanded, static_argnums=0)  # noqa: TID251

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.integrand,), {"nan_safe": self.nan_safe}

    def compiled(self, second_order: bool, backward: bool) -> Mapped:
        """The entries or their expansion, or else the pullback of either."""
        key = second_order, backward, bool(self.nan_safe)
        if key not in self._compiled:
            forward = self._expansion if second_order else self._values
            function = partial(forward, bool(self.nan_safe))
            self._compiled[key] = Mapped(partial(_pullback, function) if backward else function)
        return self._compiled[key]

    def _values(self, nan_safe: bool, point: Any, z: Any, given: tuple[Any, Seeds]) -> tuple:
        z = self.integrand.complete(point, z, data := given[0], nan_safe)
        return (self._entries(point, z, data, nan_safe),)

    def _expanded(self, nan_safe: bool, point: Any, z: Any, given: tuple[Any, Seeds]) -> tuple:
        """The entries, the gradient of their sum, and its compressed Hessian."""
        data, seeds = given
        z = self.integrand.complete(point, z, data, nan_safe)

        def entries(z: jax.Array) -> jax.Array:
            return self._entries(point, z, data, nan_safe)

        def first_order(z: jax.Array) -> tuple[jax.Array, jax.Array]:
            values, back = jax.vjp(entries, z)
            return values, back(jnp.ones_like(values))[0]

        def product(colour: ArrayLike) -> tuple[Any, jax.Array]:
            direction = 1.0 * (seeds.product_colour == colour)
            both, (_, result) = jax.jvp(first_order, (z,), (direction,))
            return both, result

        def second(pair: Any) -> jax.Array:
            a, b = 1.0 * (seeds.entry_colour == pair[:, None])
            return jax.jvp(lambda z: jax.jvp(entries, (z,), (a,))[1], (z,), (b,))[1]

        products = seconds = jnp.empty(0)
        if seeds.products.size and z.size < _LONG:
            (values, gradient), products = jax.vmap(product, 0, (None, 0))(seeds.products)
        else:
            values, gradient = first_order(z)
            if seeds.products.size:
                products = _in_turn(lambda colour: product(colour)[1])(seeds.products)
        if seeds.pairs.size:
            seconds = (jax.vmap if values.size < _LONG else _in_turn)(second)(seeds.pairs.T)
        return values, gradient, products.ravel(), seconds.ravel()


class Bound:
    """The programs at a batch of points, each with its data, as NumPy functions of `z`."""

    def __init__(
        self, programs: Programs, structure: Structure, points: Floats, data: Any, marks: Marks
    ) -> None:
        self._programs, self._compression = programs, structure.compression
        self.points, self._entries = points, structure.ties.shape[0]
        seeds = self._compression.seeds
        self._given = data, seeds
        self._marks = marks._replace(batched=(marks.batched, [False] * len(seeds)))

    def entries(self, z: Floats) -> Floats:
        """The entries alone."""
        return self._run(False, z)[0]

    def expand(self, z: Floats) -> Expansion:
        """The entries, with the gradient and the information of their sum."""
        entries, gradient, products, seconds = self._run(True, z)
        compressed = np.hstack([products, seconds])
        return Expansion(entries, gradient, -(self._compression.recovery @ compressed.T).T)

    def pull_entries(self, z: Floats, weights: Floats) -> list[Floats]:
        """The gradients of a weighted sum of the entries, in the points and in `z`."""
        return self._run(False, z, weights)

    def pullback(
        self, z: Floats, entries: Floats, information: Floats
    ) -> Callable[[Floats], list[Floats]]:
        """Likewise for all of an `Expansion`, as a function of the weights of its gradient."""
        compressed = -(self._compression.recovery.T @ information.T).T
        passes = np.split(compressed, [self._compression.seeds.products.size * z.shape[1]], axis=1)
        return lambda gradient: self._run(True, z, entries, gradient, *passes)

    def compile_aside(self, z: Floats) -> None:
        """Start on both second-order programs, so that XLA works while Python goes on."""
        seeds, entries = self._compression.seeds, self._entries
        sizes = (
            entries,
            z.shape[1],
            seeds.products.size * z.shape[1],
            seeds.pairs.shape[1] * entries,
        )
        weights = [np.zeros((len(z), size)) for size in sizes]
        forward, backward = (self._programs.compiled(True, x) for x in (False, True))
        forward.compile_aside([self.points, z], self._given, self._marks)
        with suppress(NoDerivativeError):  # the first gradient meets it again
            backward.compile_aside([self.points, z, *weights], self._given, self._marks)

    def _run(self, second_order: bool, z: Floats, *weights: Floats) -> list[Floats]:
        function, seeds = self._programs.compiled(second_order, bool(weights)), self._given[1]
        count_evaluations(
            len(z) * (1 + second_order * (seeds.products.size + seeds.pairs.shape[1]))
        )
        return list(function([self.points, z, *weights], self._given, self._marks))


def _in_turn(function: Callable[[Any], jax.Array]) -> Callable[[Any], jax.Array]:
    """Like `vmap`, in the memory of one call. Fresh pages would cost more than the arithmetic."""
    return partial(jax.lax.map, jax.checkpoint(function))


def _pullback(function: Callable[..., tuple], point: Any, z: Any, *rest: Any) -> tuple:
    *weights, given = rest
    return jax.vjp(lambda point, z: function(point, z, given), point, z)[1](tuple(weights))
