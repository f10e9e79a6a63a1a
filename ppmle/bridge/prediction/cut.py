"""Finds a distribution's linear predictors: the last arrays that are linear in the effects.

Each cell's distribution is a function of a few of these, however many effects and parameters
there are. So an integral over the effects has only a few dimensions.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import Subtensor

from ppmle.bridge.graph.indexing import READS, indices_by_axis
from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.prediction.graphs import rebuilt, sources, value_inputs

_VIEWS = SpecifyShape | TypeCastingOp  # a Deterministic is a view of its formula
_SUMS = scalar.Add | scalar.Sub
_COPIES = scalar.Neg | scalar.Identity | scalar.Cast | scalar.Second
_BOUNDING = scalar.Exp | scalar.Expm1 | scalar.Sigmoid | scalar.Erf | scalar.Erfc | scalar.Tanh
_RISING = scalar.Log | scalar.Log1p | scalar.Softplus | scalar.Sqrt


class Link(NamedTuple):
    """A graph as a `function` of a `stand_in` for its `inner` part."""

    inner: Variable
    stand_in: Variable
    function: Variable


class Cut:
    """Reads graphs whose inputs are the `parameters` and the `effects`."""

    def __init__(self, parameters: Sequence[Variable], effects: Sequence[Variable]) -> None:
        inputs, latent = {*parameters, *effects}, set(effects)

        @cache
        def moves(v: Variable) -> bool:
            return v in inputs or any(map(moves, value_inputs(v)))

        @cache
        def is_latent(v: Variable) -> bool:
            return v in latent or any(map(is_latent, value_inputs(v)))

        @cache
        def is_linear(v: Variable) -> bool:
            if v.owner is None or not is_latent(v):
                return True
            return _keeps_linear(v, [is_latent(x) for x in v.owner.inputs]) and all(
                map(is_linear, value_inputs(v))
            )

        self.moves, self._is_latent, self._is_linear = moves, is_latent, is_linear

    def indexed_first(self, graphs: Sequence[Variable]) -> list[Variable]:
        """With `exp(u)[group]` written as `exp(u[group])`, whose inner part is a predictor."""

        def pick(node: Apply, array: Variable, index: list[Variable]) -> Variable:
            op = array.owner and array.owner.op
            if isinstance(op, _VIEWS):
                return pick(node, array.owner.inputs[0], index)
            by_row = isinstance(op, Softmax) and len(node.op.idx_list) < array.ndim
            if self._is_linear(array) or not (isinstance(op, Elemwise) or by_row):
                return node.op(array, *index)
            spread = (
                x
                if x.type.broadcastable == array.type.broadcastable
                else pt.broadcast_to(x, array.shape)
                for x in array.owner.inputs
            )
            return op(*(pick(node, x, index) for x in spread))

        def rule(node: Apply, inputs: list[Variable]) -> Variable | None:
            curved = isinstance(node.op, READS) and not self._is_linear(inputs[0])
            return pick(node, inputs[0], inputs[1:]) if curved else None

        return rebuilt(graphs, {}, rule)

    def predictors(
        self, arguments: Sequence[Variable], cores: Sequence[int]
    ) -> dict[Variable, int]:
        """Each predictor, with the number of its trailing axes that belong to one cell."""
        found: dict[Variable, int] = {}

        @cache
        def visit(v: Variable, core: int) -> None:
            moving = [x for x in value_inputs(v) if self.moves(x)]
            if core == v.ndim > 0 and not self._is_latent(v):  # such as weights or cutpoints
                inputs = [x for x in sources([v]) if x.owner is None and self.moves(x)]
                found.update({x: x.ndim for x in inputs})
                return
            if (inner := _core_of_inputs(v, core)) is None or self._ends(v, core, len(moving)):
                found.setdefault(v, core)
                return
            for x in moving:
                visit(x, inner)

        for argument, core in zip(arguments, cores, strict=True):
            if self.moves(argument):
                visit(argument, core)
        return found

    def _ends(self, variable: Variable, core: int, moving: int) -> bool:
        """Whether it is a sum of terms, which must be linear in any effects among them."""
        if isinstance(variable.owner.op, Sum):
            products = isinstance(scalar_op(variable.owner.inputs[0]), scalar.Mul)
            return self._is_linear(variable) if self._is_latent(variable) else products
        if self._is_latent(variable):
            return moving > 1 and self._is_linear(variable)
        return moving > 1 and not core and isinstance(scalar_op(variable), _SUMS)

    def link(self, graph: Variable) -> Link | None:
        """If `graph` is a monotone function of one array, which keeps it within bounds."""
        steps, inner = [], graph
        while inner.owner and len({x for x in value_inputs(inner) if self.moves(x)}) == 1:
            op, varies = inner.owner.op, [self.moves(x) for x in inner.owner.inputs]
            spreads = isinstance(op, Alloc | _VIEWS) or getattr(op, "is_left_expand_dims", False)
            if not spreads and not isinstance(scalar_op(inner), scalar.Second):
                straight = isinstance(op, Elemwise) and _keeps_linear(inner, varies)
                if not straight and not isinstance(scalar_op(inner), _BOUNDING | _RISING):
                    break
                steps.append(inner)
            inner = next(x for x in value_inputs(inner) if self.moves(x))
        while steps and not isinstance(scalar_op(steps[-1]), _BOUNDING):
            steps.pop()
        if not steps:
            return None
        value = stand_in = pt.tensor(dtype="float64", shape=(None,) * graph.ndim)
        for step in reversed(steps):
            value = step.owner.op(*(value if self.moves(x) else x for x in step.owner.inputs))
        return Link(steps[-1].owner.inputs[0], stand_in, value)


def _keeps_linear(variable: Variable, varies: list[bool]) -> bool:
    """Other ops than these are taken to be linear, which is checked where it matters."""
    op = scalar_op(variable)
    if op is None:  # a composite op, such as softmax, has elementwise steps inside it
        return not isinstance(variable.owner.op, OpFromGraph)
    if isinstance(op, scalar.Mul):
        return sum(varies) < 2
    if isinstance(op, scalar.TrueDiv):
        return not varies[1]
    return isinstance(op, _SUMS | _COPIES) or (isinstance(op, scalar.Switch) and not varies[0])


def _core_of_inputs(variable: Variable, core: int) -> int | None:
    """The trailing axes of its inputs that belong to one cell, if it keeps the cells apart."""
    if (node := variable.owner) is None:
        return None
    op, leading = node.op, variable.ndim - core
    if isinstance(op, Elemwise | _VIEWS):
        return core
    if isinstance(op, Alloc):
        return min(core, node.inputs[0].ndim)
    if isinstance(op, DimShuffle):
        kept = [axis for axis in op.new_order[:leading] if axis != "x"]
        aligned = list(op.new_order[leading - len(kept) : leading]) == list(range(len(kept)))
        return node.inputs[0].ndim - len(kept) if aligned else None
    if isinstance(op, Subtensor):
        cut = [axis for axis, index in indices_by_axis(node, node.inputs) if index != slice(None)]
        axes = cut if core else [-1]
    elif isinstance(op, Softmax | LogSoftmax | Join | CumOp | Sum) and op.axis is not None:
        axes = [
            axis % node.inputs[0].ndim
            for axis in ([op.axis] if isinstance(op.axis, int) else op.axis)
        ]
    else:
        return None
    return node.inputs[0].ndim - leading if min(axes, default=leading) >= leading else None
