"""A log-density as a JAX function, and as an objective for the solvers."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.numerics.batching import Mapped, Marks
from ppmle.numerics.compilation import MANY_CALLS, SOME_CALLS, NoDerivativeError
from ppmle.numerics.differences import differenced_derivatives, differenced_gradient
from ppmle.numerics.objective import Floats, Indices, Objective, count_evaluations
from ppmle.numerics.operations import Work, work_of
from ppmle.numerics.tolerances import TOO_LOW
from ppmle.runtime import chunk_threads

_MOST_RESCUES = 150  # cells of Hessians taken by differences, before guards are worth compiling
# Far below the best height, as at a scattered start, a NaN is a passing overflow, and no answer
# needs exact derivatives. Such a rescue counts for this little.
_REMOTE_SHARE = 0.02
_MANY_PROBLEMS = 400  # in a batch, for which guards are compiled at the first NaN


class Data(NamedTuple):
    """Everything but the parameters that a log-density is a function of."""

    responses: tuple[Any, ...]  # one for each observed variable
    covariates: tuple[Any, ...]  # predictors and other constants
    weights: tuple[Any, ...]  # one for each term, broadcasting against it, or None


def weighted_sum(term: Any, weight: Any, arrays: Any = jnp) -> Any:
    """An entry of weight zero is absent, even if it is impossible. `arrays` is NumPy or JAX's."""
    return arrays.sum(term if weight is None else weight * arrays.where(weight > 0, term, 0.0))


class Kernel:
    """Compiles what is asked of `terms(point, data, nan_safe)`, a list of elementwise terms."""

    def __init__(
        self,
        terms: Callable[[Any, Data, bool], list[Any]],
        violation: Callable[[Any, Data], Any],
        *,
        is_posterior: bool = False,
        simulated: Callable[[], Collection[int]] = tuple,
    ) -> None:
        """A likelihood is refitted to many data sets, and a posterior maximised once or twice.

        `simulated` gives the places, among the data's arrays, of those that such data sets replace.
        """
        self.terms, self._violation, self._is_posterior = terms, violation, is_posterior
        self._simulated, self.differentiable = simulated, True
        self._compiled: dict[tuple[str, bool], Mapped] = {}
        self.derived: dict[Hashable, Any] = {}  # see `cached_on_kernel`

    def __getstate__(self) -> dict[str, Any]:
        """What is compiled stays behind."""
        return vars(self) | {"_compiled": {}, "derived": {}}

    def total(self, point: Any, data: Data, nan_safe: bool = False) -> jax.Array:
        """The weighted sum of all terms."""
        terms = zip(self.terms(point, data, nan_safe), data.weights, strict=True)
        return sum((weighted_sum(term, weight) for term, weight in terms), jnp.zeros(()))

    @cached_property
    def varying(self) -> Collection[int]:
        """The arrays of the data that its programs take one of for each row of a batch."""
        return () if self._is_posterior else self._simulated()

    def work(self, size: int, data: Data) -> Work:
        """The work of one value at `size` coordinates, counted once for each shape of the data."""
        if (key := ("work", *map(np.shape, jax.tree.leaves(data)))) not in self.derived:
            self.derived[key] = work_of(self.total, np.zeros(size), data)
        return self.derived[key]

    def compiled(self, kind: str, nan_safe: bool) -> Mapped:
        """One of the functions named below, for a batch of points."""
        if (kind, nan_safe) not in self._compiled:
            functions: dict[str, Callable[..., jax.Array]] = {
                "value": self.total,
                "value_and_grad": self._value_and_grad,
                "derivatives": self._derivatives,
                "way_back": self._way_back,
            }
            function = partial(functions[kind], nan_safe=nan_safe)
            calls = SOME_CALLS if self._is_posterior and kind == "derivatives" else MANY_CALLS
            self._compiled[kind, nan_safe] = Mapped(function, calls=calls)
        return self._compiled[kind, nan_safe]

    def _value_and_grad(self, point: jax.Array, data: Data, nan_safe: bool) -> jax.Array:
        value, gradient = jax.value_and_grad(self.total)(point, data, nan_safe)
        return jnp.concatenate([value[None], gradient])

    def _way_back(self, point: jax.Array, data: Data, nan_safe: bool) -> jax.Array:
        """The direction into the support."""
        return -jax.grad(lambda x: jnp.asarray(self._violation(x, data), float))(point)

    def _derivatives(
        self, point: jax.Array, basis: jax.Array, data: Data, nan_safe: bool
    ) -> jax.Array:
        both = jax.value_and_grad(lambda x: self.total(x, data, nan_safe))
        along = jax.vmap(lambda d: jax.jvp(both, (point,), (d,)), 1, (None, 0))
        (value, gradient), (_, second) = along(basis)
        return jnp.concatenate([value[None], (jnp.vstack([gradient, second]) @ basis).ravel()])


def cached_on_kernel[**P, T](
    build: Callable[Concatenate[Kernel, P], T],
) -> Callable[Concatenate[Kernel, P], T]:
    """Keeps what is compiled from a kernel on the kernel itself, so that both are freed at once."""

    @wraps(build)
    def cached(kernel: Kernel, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (build.__qualname__, *args, *kwargs.items())) not in kernel.derived:
            kernel.derived[key] = build(kernel, *args, **kwargs)
        return kernel.derived[key]

    return cached


@dataclass
class _Differentiation:
    """Shared by an objective and all that is taken from it."""

    nan_safe: bool = False
    rescues: float = 0
    highest: float = -np.inf  # value at which derivatives were asked for

    def needs_guards(self, packed: Floats, size: int) -> bool:
        """Count the rows that must be taken by differences, and say if those are now too many."""
        values, spoiled = packed[:, 0], _spoiled(packed)
        self.highest = max(self.highest, np.where(np.isfinite(values), values, -np.inf).max())
        if spoiled.size:
            remote = (values[spoiled] < self.highest - TOO_LOW).all()
            self.rescues += size**2 * (_REMOTE_SHARE if remote else 1)
        return self.rescues > _MOST_RESCUES


@dataclass(frozen=True)
class CompiledObjective(Objective):
    """The sum of a kernel over `chunks` of data, with exact derivatives wherever they exist.

    A derivative that comes out NaN at a finite value is taken by differences. If that keeps
    happening, the kernel is compiled again with guards against infinite intermediate values.
    """

    kernel: Kernel
    chunks: Sequence[Data]
    batched: Data | None = None  # true for each array whose first axis runs over the problems
    items: Indices | None = None
    differentiation: _Differentiation = field(default_factory=_Differentiation)

    def take(self, items: Indices) -> "CompiledObjective":
        return self if self.items is None else replace(self, items=self.items[items])

    def get_ready(self, point: Floats) -> None:
        if self.items is None and "ready" not in self.kernel.derived:
            self.kernel.derived["ready"] = True
            self._compile_aside("value", point)
            with suppress(NoDerivativeError):  # the first step meets it again
                self._compile_aside("derivatives", point, np.eye(point.size))

    def _compile_aside(self, kind: str, *arguments: Floats) -> None:
        function, data = self.kernel.compiled(kind, False), self.chunks[0]
        function.compile_aside([x[None] for x in arguments], data, self._marks)

    def value(self, points: Floats) -> Floats:
        return self._run("value", points) if len(points) else np.empty(0)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        size = basis.shape[2]  # which may be fewer directions than there are coordinates
        packed = self._exactly("derivatives", 1 + size + size**2, points, basis)
        value, gradient = packed[:, 0], packed[:, 1 : size + 1]
        hessian = packed[:, size + 1 :].reshape(-1, size, size)
        if (bad := _spoiled(packed)).size:
            rescued = differenced_derivatives(self.take(bad), points[bad], basis[bad])
            _, gradient[bad], hessian[bad] = rescued
        return value, gradient, (hessian + hessian.transpose(0, 2, 1)) / 2

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        packed = self._exactly("value_and_grad", 1 + points.shape[1], points)
        value, gradient = packed[:, 0], packed[:, 1:]
        if (bad := _spoiled(packed)).size:
            gradient[bad] = differenced_gradient(self.take(bad), points[bad])
        if (outside := np.flatnonzero(~np.isfinite(value))).size:
            gradient[outside] = 0.0
            with suppress(NoDerivativeError):
                if self.kernel.differentiable:
                    gradient[outside] = self.take(outside)._run("way_back", points[outside])
        return value, np.where(np.isfinite(gradient), gradient, 0.0)

    def _exactly(self, kind: str, length: int, points: Floats, *rest: Floats) -> Floats:
        """The value and exact derivatives in `length` columns, with NaN for any not to be had."""
        if not len(points):
            return np.empty((0, length))
        if self.kernel.differentiable:
            try:
                packed = self._run(kind, points, *rest)
            except NoDerivativeError:
                self.kernel.differentiable = False
            else:
                if not (state := self.differentiation).nan_safe:
                    many = len(packed) >= _MANY_PROBLEMS and _spoiled(packed).size
                    if many or state.needs_guards(packed, points.shape[1]):
                        state.nan_safe = True
                        packed = self._run(kind, points, *rest)
                return packed
        return np.column_stack([self.value(points), np.full((len(points), length - 1), np.nan)])

    def _run(self, kind: str, *arguments: Floats) -> Floats:
        columns = arguments[1].shape[2] if kind == "derivatives" else 0
        count_evaluations(len(arguments[0]) * (1 + columns))
        guarded = self.differentiation.nan_safe and kind not in ("value", "way_back")
        function = self.kernel.compiled(kind, guarded)
        parts = over_chunks(partial(function, arguments, marks=self._marks), self.chunks)
        return sum(parts, next(parts))

    @property
    def _marks(self) -> Marks:
        return Marks(self.items, self.batched, self.kernel.varying)


def over_chunks[T](function: Callable[[Data], T], chunks: Sequence[Data]) -> Iterator[T]:
    """Each chunk's result, in order. The first goes alone, because it may have to compile."""
    yield function(chunks[0])
    if len(chunks) > 1:
        yield from chunk_threads().map(function, chunks[1:])


def _spoiled(packed: Floats) -> Indices:
    """Rows with a finite value and a NaN among its derivatives."""
    return np.flatnonzero(np.isfinite(packed[:, 0]) & np.isnan(packed).any(axis=1))
