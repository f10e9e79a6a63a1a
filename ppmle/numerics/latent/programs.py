"""The little that is compiled: an integrand's entries and derivatives, and their pullbacks."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppmle.numerics.compilation import Compiled, NoDerivativeError
from ppmle.numerics.latent.mode import Expansion
from ppmle.numerics.latent.sparsity import Seeds
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Floats, count_evaluations

_LONG = 100_000  # numbers in one pass, from which passes are taken in turn
_FEW_NUMBERS = 5000  # in a whole batch: the call then costs more than the arithmetic
SMALL = 2000  # numbers for one point, below which the calls cost more than the work in them
LOOPED = 64  # the most points of a small integrand that one call takes in turn
_USUAL_LOOP = 8  # points


class Integrand(Protocol):
    """Traced by JAX. `nan_safe` keeps infinite intermediate values out of the derivatives."""

    def no_derivative(self, error: NoDerivativeError) -> Exception:
        """What to raise if the entries have no derivatives in the latent variables."""

    def entries(self, point: jax.Array, z: jax.Array, data: Any, nan_safe: bool) -> jax.Array:
        """The summands of the log-density, given the parameters and the latent variables."""

    def complete(self, point: jax.Array, z: jax.Array, data: Any, nan_safe: bool) -> jax.Array:
        """`z` with its auxiliary variables and their multipliers set from the others."""


class Batching(NamedTuple):
    """How a program takes its points."""

    axes: Any  # None for one problem, or else the batch axis of each array of the data
    looped: bool  # any number up to `LOOPED`, in turn, and not a fixed number side by side
    optimised: bool


class Programs[T: Integrand]:
    """Compiled functions of one integrand, for any data of one shape."""

    def __init__(self, integrand: T) -> None:
        self.integrand = integrand
        self.nan_safe: bool | None = None  # settled by the first finite value
        self.differentiable = True  # in the parameters
        self.tried = False  # whether a gradient in them has been taken at a finite value
        self.compiling: Future | None = None
        self._compiled: dict[Any, Compiled] = {}
        # Traced once, however many times the derivatives call it.
        self._entries = jax.jit(integrand.entries, static_argnums=3)  # noqa: TID251
        self._expansion = jax.jit(self._expanded, static_argnums=0)  # noqa: TID251

    def __reduce__(self) -> tuple[Any, ...]:
        return Programs, (self.integrand,), {"nan_safe": self.nan_safe}

    def compiled(self, second_order: bool, backward: bool, batch: "Batching") -> Compiled:
        """The entries or their expansion, or else the pullback of either."""
        key = second_order, backward, batch, bool(self.nan_safe)
        if key not in self._compiled:
            function = partial(
                self._expansion if second_order else self._values, bool(self.nan_safe)
            )
            function = partial(_pullback, function) if backward else function
            if batch.looped:
                function = partial(_looped, function, batch.axes)
            elif batch.axes is not None:
                function = jax.vmap(function, (0, 0, None, batch.axes, *(0,) * backward))
            self._compiled[key] = Compiled(function, optimised=batch.optimised)
        return self._compiled[key]

    def _values(self, nan_safe: bool, point: Any, z: Any, seeds: Seeds, data: Any) -> tuple:
        z = self.integrand.complete(point, z, data, nan_safe)
        return (self._entries(point, z, data, nan_safe),)

    def _expanded(self, nan_safe: bool, point: Any, z: Any, seeds: Seeds, data: Any) -> tuple:
        """The entries, the gradient of their sum, and its compressed Hessian."""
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
        self, programs: Programs, structure: Structure, points: Floats, data: Any, axes: Any
    ) -> None:
        self._programs, self._compression = programs, structure.compression
        self.points, self._entries = points, structure.ties.shape[0]
        looped = axes is not None and structure.work < SMALL and len(points) <= LOOPED
        numbers = structure.work * (_USUAL_LOOP if looped else len(points))
        self._batch = Batching(axes, looped, optimised=numbers >= _FEW_NUMBERS)
        if looped and jax.tree.leaves(axes):
            data = jax.tree.map(
                lambda axis, x: x if axis is None else _padded(x), axes, data, is_leaf=_is_none
            )
        self._data = data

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
        forward, backward = (self._programs.compiled(True, x, self._batch) for x in (False, True))
        first = forward.compile_aside(*self._arguments(z))
        with suppress(NoDerivativeError):  # the first gradient meets it again
            self._programs.compiling = backward.compile_aside(*self._arguments(z, *weights))
        first.result()

    def _arguments(self, z: Floats, *weights: Floats) -> list[Any]:
        arrays = [self.points, z, *weights]
        if self._batch.looped:
            arrays = [_padded(x) for x in arrays]
        elif self._batch.axes is None:
            arrays = [x[0] for x in arrays]
        count = [np.int64(len(z))] if self._batch.looped else []
        last = [tuple(arrays[2:])] if weights else []
        return [*count, *arrays[:2], self._compression.seeds, self._data, *last]

    def _run(self, second_order: bool, z: Floats, *weights: Floats) -> list[Floats]:
        function = self._programs.compiled(second_order, bool(weights), self._batch)
        seeds = self._compression.seeds
        count_evaluations(
            len(z) * (1 + second_order * (seeds.products.size + seeds.pairs.shape[1]))
        )
        if weights and self._programs.compiling is not None:
            self._programs.compiling.result()  # or it would be traced again
        results = map(np.asarray, function(*self._arguments(z, *weights)))
        if self._batch.looped:
            return [x[: len(z)] for x in results]
        return [x.reshape(len(z), x.size // len(z)) for x in results]


def _padded(rows: np.ndarray) -> np.ndarray:
    """With room for `LOOPED` rows, of which the rest are never read."""
    padded = np.empty((LOOPED, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded


def _is_none(axis: Any) -> bool:
    return axis is None


def _looped(
    function: Callable[..., tuple],
    axes: Any,
    count: jax.Array,
    points: jax.Array,
    z: jax.Array,
    seeds: Seeds,
    data: Any,
    *weights: tuple,
) -> tuple:
    """`function` of the first `count` points. One program serves batches of every size."""

    @jax.jit  # noqa: TID251  (traced once, for its shapes and for the loop)
    def one(row: jax.Array) -> tuple:
        own = jax.tree.map(
            lambda axis, x: x if axis is None else x[row], axes, data, is_leaf=_is_none
        )
        return function(points[row], z[row], seeds, own, *jax.tree.map(lambda x: x[row], weights))

    def fill(row: jax.Array, results: tuple) -> tuple:
        pairs = zip(results, one(row), strict=True)
        return tuple(jax.lax.dynamic_update_index_in_dim(x, new, row, 0) for x, new in pairs)

    first = jnp.zeros_like(count)
    empty = tuple(jnp.zeros((LOOPED, *x.shape)) for x in one.eval_shape(first))
    return jax.lax.fori_loop(first, count, fill, empty)


def _in_turn(function: Callable[[Any], jax.Array]) -> Callable[[Any], jax.Array]:
    """Like `vmap`, in the memory of one call. Fresh pages would cost more than the arithmetic."""
    return partial(jax.lax.map, jax.checkpoint(function))


def _pullback(
    function: Callable[..., tuple], point: Any, z: Any, seeds: Seeds, data: Any, weights: tuple
) -> tuple:
    return jax.vjp(lambda point, z: function(point, z, seeds, data), point, z)[1](weights)
