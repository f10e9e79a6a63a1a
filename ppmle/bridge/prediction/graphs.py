"""Rebuilds graphs for other data, and runs them at many points with no compilation."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import downstream, scalar_op
from ppmle.bridge.graph.support import elementwise_conditions
from ppmle.bridge.graph.vectorise import vectorised, with_batch_axis

# From a node and its rebuilt inputs to what stands for its output, or None to keep the op.
type Rule = Callable[[Apply, list[Variable]], Variable | None]
type Values = Mapping[Variable, Any]

MOST_AT_ONCE = 2**20  # numbers in any one array of a batch: more would only leave the cache


def rebuilt(
    outputs: Sequence[Variable], replacements: Mapping[Variable, Variable], *rules: Rule
) -> list[Variable]:
    """The outputs with these variables replaced, by others whose shapes may differ.

    Whatever does not depend on them keeps its identity, and a replacement is not looked into.
    """
    new = dict(replacements)
    for node in toposort(outputs, blockers=list(new)):
        inputs = [new.get(v, v) for v in node.inputs]
        found = next((x for rule in rules if (x := rule(node, inputs)) is not None), None)
        if found is not None:
            new.setdefault(node.out, found)
        elif any(a is not b for a, b in zip(inputs, node.inputs, strict=True)):
            copy = node.clone_with_new_inputs(inputs, strict=False)
            for old, output in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(old, output)
    return [new.get(v, v) for v in outputs]


def value_inputs(variable: Variable) -> list[Variable]:
    """The inputs whose values matter to it, and not only their shapes."""
    if variable.owner is None or isinstance(variable.owner.op, Shape | Shape_i):
        return []
    return variable.owner.inputs[isinstance(scalar_op(variable), scalar.Second) :]


def sources(outputs: Iterable[Variable], stops: Collection[Variable] = ()) -> list[Variable]:
    """The outputs and all whose values they depend on, looking no further than the `stops`."""
    return list(walk(outputs, lambda v: [] if v in stops else value_inputs(v)))


def varying_with(inputs: Iterable[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The `inputs`, and all whose values depend on them on the way to the `outputs`."""
    found = set(inputs)
    for node in toposort(outputs):
        found.update(v for v in node.outputs if not found.isdisjoint(value_inputs(v)))
    return found


def is_distribution(variable: Variable) -> bool:
    """Whether it is a draw, such as a component of a mixture."""
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def arguments(distribution: Variable) -> list[Variable]:
    """The arrays that a distribution is given, and those of any distributions inside it."""
    node = distribution.owner
    sized = isinstance(node.op, RandomVariable) or node.op.extended_signature is not None
    size = node.op.size_param(node) if sized else None
    given = [v for v in node.inputs if isinstance(v.type, pt.TensorType) and v is not size]
    found = (x for v in given for x in (arguments(v) if is_distribution(v) else [v]))
    return list(dict.fromkeys(found))


def without_checks(node: Apply, inputs: list[Variable]) -> Variable | None:
    """A rule that drops PyMC's checks, each of which would spoil all rows for the sake of one."""
    return inputs[0] if isinstance(node.op, CheckAndRaise) else None


def checks_by_entry(node: Apply, inputs: list[Variable]) -> Variable | None:
    """A rule that gives NaN in just those entries whose parameters are not allowed."""
    if not isinstance(node.op, CheckAndRaise):
        return None
    value = inputs[0]
    conditions = [c for x in inputs[1:] for c in elementwise_conditions(x) if c.ndim <= value.ndim]
    if not conditions or not value.dtype.startswith("float"):
        return value
    return pt.switch(reduce(pt.and_, map(pt.as_tensor, conditions)), value, np.nan)


def exact_complements(node: Apply, inputs: list[Variable]) -> Variable | None:
    """A rule for `1 - sigmoid(x)`, which loses every digit of a nearly Poisson count's mean."""
    if len(node.outputs) > 1 or not isinstance(scalar_op(node.out), scalar.Sub):
        return None
    one, other = inputs
    while one.owner and isinstance(one.owner.op, DimShuffle):
        one = one.owner.inputs[0]
    is_one = isinstance(one, Constant) and one.data.size == 1 and one.data.item() == 1
    if is_one and isinstance(scalar_op(other), scalar.Sigmoid):
        return pt.sigmoid(-other.owner.inputs[0])
    return None


def _inlined(node: Apply, inputs: list[Variable]) -> Variable | None:
    """A rule that spells out such ops as `logsumexp`, whose steps can be batched one by one."""
    op = node.op
    if not isinstance(op, OpFromGraph) or len(node.outputs) > 1 or is_distribution(node.out):
        return None
    new = dict(zip(op.inner_inputs, inputs, strict=True))
    for step in toposort(op.inner_outputs):  # an inner graph is frozen, and cannot be cloned
        made = step.op.make_node(*(new.get(v, v) for v in step.inputs))
        inner = _inlined(made, made.inputs)
        new |= zip(step.outputs, made.outputs if inner is None else [inner], strict=True)
    return new.get(op.inner_outputs[0], op.inner_outputs[0])


class Batched:
    """Graphs evaluated for many values of some inputs, which lie along a first axis.

    What does not depend on those inputs is computed once for them all.
    """

    def __init__(self, outputs: Sequence[Variable], varying: Sequence[Variable]) -> None:
        outputs = rebuilt(outputs, {v: v for v in varying}, _inlined)
        self._outputs, self._varying = outputs, list(varying)
        moving = downstream(varying, outputs)
        nodes = [n for n in toposort(outputs, blockers=varying) if n.outputs[0] in moving]
        used = dict.fromkeys([*(v for node in nodes for v in node.inputs), *outputs])
        self._fixed = [v for v in used if v not in moving and v.owner]
        self._steps = [v for node in nodes for v in node.outputs]
        self._largest: int | None = None
        self._inputs = [with_batch_axis(v) for v in varying]
        replacements = dict(zip(varying, self._inputs, strict=True))
        self._wide = vectorised(self._outputs, replacements | {v: v for v in self._fixed})

    def __call__(self, count: int, arrays: Sequence[np.ndarray], given: Values) -> list[np.ndarray]:
        """Each output, with a first axis of length `count`. `given` has the other inputs."""
        fixed = {**given, **dict(zip(self._fixed, evaluate(self._fixed, given), strict=True))}

        def one(index: int, outputs: list[Variable]) -> list[Any]:
            own = {v: np.asarray(x[index]) for v, x in zip(self._varying, arrays, strict=True)}
            return evaluate(outputs, fixed | own)

        if self._wide is None or count == 1:
            results = [one(index, self._outputs) for index in range(count)]
            return [np.stack(parts) for parts in zip(*results, strict=True)]
        if self._largest is None:
            self._largest = max(map(np.size, one(0, self._steps)), default=1)
        width, blocks = max(1, MOST_AT_ONCE // max(self._largest, 1)), []
        for first in range(0, count, width):
            own = {v: x[first : first + width] for v, x in zip(self._inputs, arrays, strict=True)}
            pairs = zip(evaluate(self._wide, fixed | own), self._outputs, strict=True)
            length = min(width, count - first)
            blocks.append([_along(length, np.asarray(x), v.ndim) for x, v in pairs])
        return [x[0] if len(x) == 1 else np.concatenate(x) for x in zip(*blocks, strict=True)]


def _along(length: int, array: np.ndarray, ndim: int) -> np.ndarray:
    return np.broadcast_to(array, (length, *array.shape[array.ndim - ndim :]))
