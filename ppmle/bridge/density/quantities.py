"""What users see: free variables and Deterministics as functions of the unconstrained point."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp

from ppmle.bridge.graph.program import Program
from ppmle.bridge.graph.to_jax import UNTRACEABLE
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Space
from ppmle.numerics.batching import Mapped
from ppmle.numerics.compilation import NoDerivativeError, result_shapes
from ppmle.numerics.differences import differenced_slopes
from ppmle.numerics.objective import Flags, Floats

_MOST_ENTRIES = 400  # a larger Deterministic is computed only when it is asked for
_ROUNDING = 1e-12  # relative to the terms of a value; restrictions are solved to 1e-14 of them


@dataclass(frozen=True)
class Constants:
    """Entries that only rounding moves: a correlation matrix's diagonal, a zero-sum array's sum.

    Left alone, each would get a standard error of 1e-16, and be profiled and judged as a parameter.
    `tolerance` is how far rounding may take each from its `value`: zero if it has none.
    """

    value: Floats | float = 0.0
    tolerance: Floats | float = 0.0

    def match(self, values: Floats) -> Flags:
        """Which of the values are their entry's constant. A probe can miss where one varies."""
        with np.errstate(invalid="ignore"):
            return np.abs(values - self.value) < self.tolerance


@np.errstate(invalid="ignore")
def _find_constants(function: Callable[[Floats], Floats], size: int) -> Constants:
    """Probe `function`, which gives a row of entries for each point of this size."""
    points = np.random.default_rng(0).standard_normal((6, size))
    values, nudged = function(points), function(points * (1 + 1e-7))
    middle, largest = np.median(values, axis=0), np.abs(values).max(axis=0)
    level = np.ptp(values, axis=0) < 1e-14 * np.abs(middle)
    # Zero gives no scale. But a nudge redraws rounding, and barely moves a tiny real quantity.
    zero = (largest < 1e-12) & (np.abs(nudged - values).max(axis=0) > 0.01 * largest)
    tolerance = np.select([level, zero], [1e-14 * np.abs(middle), 1e-8], 0.0)
    return Constants(np.where(level, middle, 0.0), tolerance)


class Readout:
    """Compiled functions for a set of named expressions."""

    def __init__(
        self,
        space: Space,
        expressions: Mapping[str, Variable],
        shapes: Mapping[str, tuple],
        *,
        interpreted: bool = False,
    ) -> None:
        self.space = space
        build = partial(
            Program, list(expressions.values()), space.inputs, data=space.graphs.constants
        )
        self.program = build(interpreted=interpreted)
        if set(expressions) - set(space.labels.shapes) and not interpreted:
            try:
                result_shapes(self.function, np.zeros(space.size), self.program.load())
            except UNTRACEABLE:
                self.program = build(interpreted=True)
        self.labels = Labels.of(space.graphs.model, {name: shapes[name] for name in expressions})
        self.values = Mapped(self.function)
        self.slopes = Mapped(self._slopes)
        self._constants: Constants | None = None

    def constants(self, covariates: Any) -> Constants:
        """The entries that only rounding moves, found on the first data that ask."""
        if self._constants is None and not all(map(self.space.is_entrywise, self.labels.shapes)):
            self._constants = _find_constants(
                lambda x: self.values([x], covariates), self.space.size
            )
        self._constants = self._constants or Constants()
        return self._constants

    def function(self, point: Any, covariates: Any) -> jax.Array:
        """All entries, as a function that JAX can trace."""
        outputs = self.program(self.space.split(point), covariates, nan_safe=True)
        return jnp.concatenate([jnp.ravel(x).astype(float) for x in outputs] or [jnp.empty(0)])

    def _slopes(self, point: jax.Array, basis: jax.Array, covariates: Any) -> jax.Array:
        def along(direction: jax.Array) -> Any:
            return jax.jvp(lambda x: self.function(x, covariates), (point,), (direction,))

        values, slopes = jax.vmap(along, 1, (None, 1))(basis)
        return jnp.column_stack([values, slopes])


@dataclass(frozen=True)
class Quantities:
    """A readout on one state of the model's data."""

    readout: Readout
    covariates: tuple[np.ndarray, ...]

    @property
    def labels(self) -> Labels:
        return self.readout.labels

    def values(self, points: Floats) -> Floats:
        """The entries at each point, of shape (batch, entries)."""
        if not len(points):
            return np.empty((0, self.labels.size))
        values = self.readout.values([points], self.covariates)
        constants = self.readout.constants(self.covariates)
        if not np.any(constants.tolerance):  # as in most models, whose draws may be many
            return values
        return np.where(constants.match(values), constants.value, values)

    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        """The entries, and their derivatives along each column of `basis` (default: the axes)."""
        batch, size = points.shape
        basis = np.broadcast_to(np.eye(size), (batch, size, size)) if basis is None else basis
        if not batch:
            return self.values(points), np.empty((0, self.labels.size, basis.shape[2]))
        try:
            packed = self.readout.slopes([points, basis], self.covariates)
        except NoDerivativeError:
            columns = [differenced_slopes(self.values, points, x) for x in basis.transpose(2, 0, 1)]
            return self.values(points), np.stack(columns, axis=2)
        constants = self.readout.constants(self.covariates)
        if (still := constants.match(packed[:, :, 0])).any():
            packed[still] = 0.0
            packed[:, :, 0] += np.where(still, constants.value, 0.0)
        return packed[:, :, 0], packed[:, :, 1:]

    @np.errstate(all="ignore")
    def constant(self, points: Floats) -> Flags:
        """For each entry, whether only rounding sets its values at these points apart."""
        value, slopes = (x[0] for x in self.slopes(points[:1]))
        terms = np.abs(value) + np.nan_to_num(np.abs(slopes) @ np.abs(points[0]), posinf=0.0)
        return np.ptp(self.values(points), axis=0) <= _ROUNDING * terms


def declared_expressions(space: Space) -> dict[str, Variable]:
    """The variables, and the Deterministics that are functions of them and the data alone."""
    graphs, model = space.graphs, space.graphs.model
    others = set(graphs.inputs.values()) - set(space.inputs)
    variables = [*space.variables, *model.deterministics]
    expressions = graphs.declared(variables, on_data=True, unwrapped=space.angle_names)
    return {
        variable.name: expression
        for variable, expression in zip(variables, expressions, strict=True)
        if not any(v in others or _is_random(v) for v in ancestors([expression]))
    }


def readouts(space: Space, *, interpreted: bool = False) -> tuple[Readout, Readout]:
    """The variables with their small Deterministics, and the Deterministics that are large."""
    graphs, expressions = space.graphs, declared_expressions(space)
    values = graphs.at_start(list(expressions.values()))
    shapes = {name: x.shape for name, x in zip(expressions, values, strict=True)}
    largest = max(int(np.prod(shapes[rv.name])) for rv in space.variables)
    large = {
        name
        for name, shape in shapes.items()
        if np.prod(shape) > max(_MOST_ENTRIES, 3 * largest)
        or (graphs.rows in shape and (graphs.rows or 0) > max(2 * largest, 3))
    }
    build = partial(Readout, space, shapes=shapes, interpreted=interpreted)
    small = {k: v for k, v in expressions.items() if k not in large}
    return build(small), build({k: v for k, v in expressions.items() if k in large})


def _is_random(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, RNGConsumerOp)
