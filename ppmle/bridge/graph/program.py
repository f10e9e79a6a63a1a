"""A graph turned into a function of parameters and data, with the data as arguments."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Split
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.reshape import SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.rewrites.covariances import with_closed_forms
from ppmle.bridge.graph.rewrites.stable_gamma import undefined_where_vast
from ppmle.bridge.graph.rewrites.survival import with_direct_survival
from ppmle.bridge.graph.to_jax import call_back, translate

_SIZED = Reshape | Split | Repeat | SplitDims  # their later arguments give the result's shape
_MOST_BUILT_IN = 16  # entries of a constant that is compiled into the code


class Program:
    """Whatever depends on no input is computed once, outside, and passed in as a covariate.

    That keeps data out of the compiled code, lets `pm.set_data` take effect without compiling
    again, and gives a derived predictor such as `x - x.mean()` rows of its own. An axis of length
    `rows` may have any length when the program runs.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        inputs: Sequence[Variable],
        *,
        data: Collection[Variable] = (),
        rows: int | None = None,
        interpreted: bool = False,
    ) -> None:
        """`data` are the constants that the user gave. An `interpreted` program is the general
        route: PyTensor runs it, and JAX only calls back.
        """
        self.sources: list[Variable] = []
        self.shapes: list[tuple[int, ...]] = []
        self.row_axes: list[int | None] = []
        self.covariates: list[Variable] = []
        self.inputs = [variable.type() for variable in inputs]
        self.interpreted = interpreted
        self._copies: dict[Variable, np.ndarray] = {}
        self._folded: dict[Variable, np.ndarray] = {}
        replacements = dict(zip(inputs, self.inputs, strict=True))
        frontier = _data_frontier(outputs, inputs)
        numbers = {x for v in data if not v.type.ndim for x in _floats(v)}
        for (source, sets_shapes), value in zip(
            frontier.items(), evaluate(list(frontier)), strict=True
        ):
            value = np.asarray(value)
            axis = value.shape.index(rows) if rows in value.shape and rows != 1 else None
            origins = list(graph_inputs([source]))
            varies = any(_may_vary(v, numbers) for v in origins)
            # Beside a response with gaps, a predictor is longer than the rows, and is checked.
            longer = rows is not None and value.ndim and max(value.shape) > rows > 1
            predictor = axis is not None or (longer and not np.isfinite(value).all())
            small = not varies and value.size <= _MOST_BUILT_IN and not predictor
            if small or sets_shapes or (value.size == 1 and value.dtype.kind in "biu"):
                if any(isinstance(v, SharedVariable) for v in origins):
                    self._folded[source] = value.copy()
                if value.ndim or not isinstance(source, Constant):
                    replacements[source] = pt.constant(value.copy(), dtype=source.dtype)
                continue
            shape = tuple(None if i == axis else n for i, n in enumerate(value.shape))
            replacements[source] = pt.tensor(dtype=source.dtype, shape=shape)
            # PyMC makes constants of its own, which may be views of the user's arrays.
            views = (v for v in origins if isinstance(v, Constant) and v not in data)
            self._copies |= {v: v.data.copy() for v in views if getattr(v, "ndim", 0)}
            self.sources.append(source)
            self.shapes.append(value.shape)
            self.row_axes.append(axis)
            self.covariates.append(replacements[source])
        rebuilt = clone_replace(list(outputs), replacements, rebuild_strict=False)
        stable = rewrite_pregrad(rebuilt) if rebuilt else []
        stable = stable if interpreted else list(map(with_direct_survival, stable))
        self.outputs = [undefined_where_vast(output) for output in stable]

    def load(self, shared: Mapping[Variable, Any] | None = None) -> tuple[np.ndarray, ...]:
        """The covariates, from these values of the data or else their current ones."""
        values = map(np.asarray, evaluate(self.sources, {**self._copies, **(shared or {})}))
        return tuple(x.astype(float, copy=False) if x.dtype.kind == "f" else x for x in values)

    def made_from(self, roots: set[Variable]) -> list[int]:
        """The places of the covariates that are computed from any of these roots of the graph."""
        return [k for k, x in enumerate(self.sources) if not roots.isdisjoint(graph_inputs([x]))]

    def is_current(self) -> bool:
        """Whether what was built into the program still holds for the model's current data."""
        pairs = zip(evaluate(list(self._folded)), self._folded.values(), strict=True)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def __call__(
        self,
        inputs: Sequence[Any],
        covariates: Sequence[Any],
        *,
        nan_safe: bool = False,
        outputs: Sequence[Variable] | None = None,
    ) -> list[Any]:
        """Evaluate on NumPy or traced values. `outputs` may be built from the program's own."""
        values = [*inputs, *covariates]
        is_traced = any(isinstance(x, jax.Array) for x in values)
        own = self._for_jax if is_traced and not self.interpreted else self.outputs
        wanted = own if outputs is None else outputs

        def run(values: Sequence[Any]) -> list[Any]:
            given = dict(zip(self.inputs + self.covariates, values, strict=True))
            return evaluate(wanted, given, traced=partial(translate, nan_safe=nan_safe))

        return call_back(run, values, wanted) if self.interpreted and is_traced else run(values)

    @cached_property
    def _for_jax(self) -> list[Variable]:
        """The outputs with operations that the readers of graphs would not know."""
        return with_closed_forms(self.outputs)

    def __getstate__(self) -> dict[str, Any]:
        """JAX's rules of differentiation stay behind."""
        return {name: value for name, value in vars(self).items() if name != "_for_jax"}


def _may_vary(origin: Variable, numbers: Collection[float]) -> bool:
    """Whether another data set would bring another value, as it would for `y.std()`.

    `numbers` are the single ones that the user gave. Those of a distribution's formula, and round
    ones, are left in the graph, where PyTensor's stabilising rewrites look for them.
    """
    if isinstance(origin, SharedVariable):
        return True
    values = _floats(origin)
    given = values.size > 1 or any(x in numbers for x in values)
    return given and bool(np.isfinite(values).all() and (values * 1024 % 1).any())


def _floats(constant: Variable) -> np.ndarray:
    """The first entries of a constant, if they are floats."""
    dense = type(constant.type) is pt.TensorType and constant.dtype.startswith("float")
    return np.asarray(constant.data).flat[:_MOST_BUILT_IN] if dense else np.empty(0)


def _data_frontier(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> dict[Variable, bool]:
    """The largest subgraphs that depend on no input, and whether each must stay concrete."""
    live = set(inputs)
    shapes: set[Variable] = set()
    order = list(toposort(outputs, blockers=inputs))
    for node in order:
        if any(v in live for v in node.inputs):
            live.update(node.outputs)
        elif isinstance(node.op, Shape | Shape_i) or _is_shape_arithmetic(node, shapes):
            shapes.update(node.outputs)

    # Shapes of data are worked out as the program runs, so that they follow the rows.
    needed, frontier = set(outputs), {v: False for v in outputs if v not in live | shapes}
    for node in reversed(order):
        if any(v in needed and (v in live or v in shapes) for v in node.outputs):
            needed.update(node.inputs)
            for variable, concrete in _arguments(node):
                if variable not in live and variable not in shapes:
                    frontier[variable] = frontier.get(variable, False) or concrete
    return frontier


def _is_shape_arithmetic(node: Any, shapes: set[Variable]) -> bool:
    def trivial(v: Variable) -> bool:
        return isinstance(v, Constant | SharedVariable) and getattr(v.type, "ndim", 0) == 0

    integer = all(getattr(v.type, "dtype", "").startswith(("int", "bool")) for v in node.outputs)
    from_shapes = all(v in shapes or trivial(v) for v in node.inputs)
    return integer and from_shapes and any(v in shapes for v in node.inputs)


def _arguments(node: Any) -> Iterator[tuple[Variable, bool]]:
    """A node's array inputs, each with whether its values decide the shape of the result."""
    indexes = isinstance(node.op, AdvancedSubtensor | AdvancedIncSubtensor)
    for position, variable in enumerate(node.inputs):
        if isinstance(variable.type, pt.TensorType):
            shapes = isinstance(node.op, _SIZED) or (indexes and variable.dtype == "bool")
            yield variable, shapes and position > isinstance(node.op, AdvancedIncSubtensor)
