"""Reads off a graph where coefficients meet the rows of the data, as in `X @ beta` or `a[group]`.

Everything after such a step works row by row, so the derivatives in all the coefficients follow
from those in a few columns, by the chain rule.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.target import Target
from ppmle.bridge.graph.evaluate import evaluate, perform
from ppmle.bridge.graph.nodes import downstream, is_float
from ppmle.numerics.objective import Floats, Indices

_SELECTING = DimShuffle | Subtensor | Reshape | SpecifyShape  # none of them repeats an entry


class Column(NamedTuple):
    """One column of a predictor, on some rows: `design @ w[places]`, or with none, `w[places]`."""

    design: Floats | None
    places: Indices


class Predictor(NamedTuple):
    """A product of a design with coefficients, or the coefficients that some codes pick."""

    node: Apply
    side: int  # which input has the coefficients
    places: Indices  # of each coefficient, in `Predictors.coefficients`
    row_shape: tuple[int, ...]

    @property
    def rows_last(self) -> bool:
        """As in `beta @ X.T`."""
        return isinstance(self.node.op, Dot) and self.side == 0

    def columns(self, values: Mapping[Variable, Any]) -> list[Column]:
        """`values` are those of the covariates."""
        others = [x for i, x in enumerate(self.node.inputs) if i != self.side]
        data = [x.data if isinstance(x, Constant) else np.asarray(values[x]) for x in others]
        if not isinstance(self.node.op, Dot):
            (picked,) = perform(self.node, [self.places, *data])
            return [Column(None, places) for places in picked.reshape(len(picked), -1).T]
        design, places = (data[0].T, self.places) if self.rows_last else (data[0], self.places.T)
        return [Column(design, own) for own in places]

    def assembled(self, columns: Any) -> Any:
        """The node's value, from an array with a row for each of its columns."""
        return columns if self.rows_last else columns.T.reshape(-1, *self.row_shape)


@dataclass(frozen=True)
class Predictors:
    """All that the terms of the rows take from the parameters."""

    target: Target
    by_row: tuple[bool, ...]  # for each term
    linear: tuple[Predictor, ...]
    direct: Indices  # the coordinates that reach the rows in some other way, as a scale does
    derived: tuple[Variable, ...]  # arrays of coefficients that are not just some coordinates

    @property
    def widths(self) -> list[int]:
        """The number of columns of each predictor."""
        return [math.prod(x.row_shape) for x in self.linear]

    def bind(self, point: Any, data: Data) -> dict[Variable, Any]:
        """Values for the inputs of the target's program."""
        return _bind(self.target, point, data)

    def coefficients(self, point: Floats, data: Data) -> Floats:
        """The point, followed by the derived coefficients."""
        if not self.derived:
            return point
        given = {x: np.asarray(value) for x, value in self.bind(point, data).items()}
        return np.concatenate([point, *evaluate(self.derived, given)], axis=None)


def find_predictors(target: Target, by_row: Sequence[bool], data: Data) -> Predictors | None:
    """The linear predictors of the terms that run over independent rows, if they have any."""
    program, size = target.program, target.space.size
    terms = [term for term, own in zip(program.outputs, by_row, strict=True) if own]
    parameters = program.inputs[: len(target.space.inputs)]
    axes = dict(zip(program.covariates, program.row_axes, strict=True))
    with_rows = [*program.inputs[len(parameters) :], *(x for x in axes if axes[x] is not None)]
    free_of_rows = downstream(parameters, terms) - downstream(with_rows, terms)
    numbered = _bind(target, np.arange(float(size)), data)
    numbered = {x: np.asarray(value) for x, value in numbered.items()}

    linear: list[Predictor] = []
    derived: list[Variable] = []
    for node in toposort(terms):
        if (side := _coefficient_side(node, free_of_rows, axes)) is None:
            continue
        (places,) = evaluate([coefficients := node.inputs[side]], numbered)
        if not _is_selection(coefficients):
            places = size + np.arange(places.size).reshape(places.shape)
            size += places.size
            derived.append(coefficients)
        places = places.astype(np.intp)
        linear.append(Predictor(node, side, places, _row_shape(node, side, places, numbered)))
    if not linear:
        return None

    def is_direct(x: Variable) -> bool:
        return x in free_of_rows and _is_selection(x)

    stops = {x.node.outputs[0] for x in linear}
    reached = walk(terms, partial(_values_used, lambda x: x in stops or is_direct(x)))
    direct = evaluate([x for x in reached if is_direct(x)], numbered)
    coordinates = np.unique(np.concatenate([np.empty(0), *direct], axis=None)).astype(np.intp)
    return Predictors(target, tuple(by_row), tuple(linear), coordinates, tuple(derived))


def _bind(target: Target, point: Any, data: Data) -> dict[Variable, Any]:
    arrays = [*target.space.split(point), *data.responses, *data.covariates]
    return dict(zip(target.program.inputs + target.program.covariates, arrays, strict=True))


def _coefficient_side(
    node: Apply, free_of_rows: set[Variable], axes: Mapping[Variable, int | None]
) -> int | None:
    """Which input holds the coefficients, if the node is a linear predictor."""
    if isinstance(node.op, Dot):
        left, right = node.inputs
        if axes.get(left) == 0 and right in free_of_rows:
            return 1
        return 0 if axes.get(right) == 1 and left in free_of_rows else None
    if not isinstance(node.op, AdvancedSubtensor) or isinstance(node.op.idx_list[0], slice):
        return None
    table, *indices = node.inputs
    codes = [x for x in indices if x.ndim or not isinstance(x, Constant)]
    by_row = all(axes.get(x) == 0 and x.ndim == 1 and "int" in x.dtype for x in codes)
    return 0 if codes and by_row and table in free_of_rows and is_float(table) else None


def _row_shape(
    node: Apply, side: int, places: Indices, values: Mapping[Variable, Any]
) -> tuple[int, ...]:
    if isinstance(node.op, Dot):
        return (places.shape[side],)
    indices = [x.data if isinstance(x, Constant) else values[x][:1] for x in node.inputs[1:]]
    return perform(node, [places, *indices])[0].shape[1:]


def _is_selection(array: Variable) -> bool:
    """Whether its entries are some of one parameter's coordinates, each at most once."""
    while array.owner is not None and isinstance(array.owner.op, _SELECTING):
        if not all(isinstance(x, Constant) for x in array.owner.inputs[1:]):
            return False
        array = array.owner.inputs[0]
    return array.owner is None


def _values_used(stops: Callable[[Variable], bool], array: Variable) -> list[Variable]:
    """The inputs through which the array may vary smoothly."""
    if array.owner is None or stops(array) or isinstance(array.owner.op, Shape | Shape_i):
        return []
    return array.owner.inputs if is_float(array) else []
