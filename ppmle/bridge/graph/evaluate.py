"""Runs a PyTensor graph node by node, with no compilation.

Nodes whose inputs are all NumPy values run at once. Under JAX tracing that keeps every shape
concrete, and only the nodes that touch a traced value are handed to `traced`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from threading import RLock
from typing import Any

import jax
import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

type Traced = Callable[[Apply, list[Any]], list[Any]]

_INTERPRETER = RLock()  # a PyTensor function keeps its working values between calls


def evaluate(
    outputs: Sequence[Variable],
    given: Mapping[Variable, Any] | None = None,
    *,
    traced: Traced | None = None,
    rng: np.random.Generator | None = None,
) -> list[Any]:
    """The values of `outputs`. Shared variables that are not `given` have their current value."""
    values = dict(given or {})

    def value_of(variable: Variable) -> Any:
        if variable in values:
            return values[variable]
        if isinstance(variable.type, RandomType):
            return np.random.default_rng(0) if rng is None else rng.spawn(1)[0]
        if isinstance(variable, SharedVariable):
            return variable.get_value(borrow=True)
        if isinstance(variable, Constant):
            return variable.data
        raise LookupError(f"the graph has no value for {variable}")

    with np.errstate(all="ignore"):
        for node in toposort(outputs, blockers=list(values)):
            results = _run(node, [value_of(v) for v in node.inputs], traced)
            for variable, result in zip(node.outputs, results, strict=True):
                values.setdefault(variable, result)
    return [value_of(variable) for variable in outputs]


def perform(node: Apply, inputs: list[Any]) -> list[Any]:
    """One node's own Python implementation."""
    if isinstance(node.op, HasInnerGraph):
        variable = [not isinstance(v, Constant) for v in node.inputs]
        with _INTERPRETER:
            return _interpreted(node)(*compress(inputs, variable))
    if isinstance(node.op, Elemwise) and node.outputs[0].dtype.startswith("float"):
        # NumPy gives 0 for the reciprocal of an integer, and three digits for the log of a byte.
        inputs = [np.asarray(x, float) if np.asarray(x).dtype.kind in "biu" else x for x in inputs]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _run(node: Apply, inputs: list[Any], traced: Traced | None) -> list[Any]:
    op = node.op
    if isinstance(op, Shape):
        return [np.array(np.shape(inputs[0]), np.int64)]
    if isinstance(op, Shape_i):
        return [np.array(np.shape(inputs[0])[op.i], np.int64)]
    if isinstance(op, SpecifyShape):  # the number of rows is free to change
        return inputs[:1]
    if isinstance(op, OpFromGraph):
        given = dict(zip(op.inner_inputs, inputs, strict=True))
        return evaluate(op.inner_outputs, given, traced=traced)
    if traced is not None and any(isinstance(x, jax.Array) for x in inputs):
        return traced(node, inputs)
    if isinstance(op, CheckAndRaise):
        return [inputs[0] if all(inputs[1:]) else np.full_like(inputs[0], failed_check_value(node))]
    if isinstance(op, CategoricalRV):  # its own sampler loops over the entries in Python
        generator, size, p = inputs
        uniform = generator.uniform(size=p.shape[:-1] if size is None else tuple(size))
        return [generator, (p.cumsum(axis=-1)[..., :-1] < uniform[..., None]).sum(axis=-1)]
    if isinstance(op, RandomVariable):
        generator, size, *parameters = inputs
        draws = op.rng_fn(generator, *parameters, None if size is None else tuple(size))
        return [generator, np.asarray(draws, node.outputs[1].dtype)]
    return perform(node, inputs)


def failed_check_value(node: Apply) -> float:
    """What a failed check gives: -inf for a log-density, NaN for other floats."""
    if not node.outputs[0].dtype.startswith("float"):
        return 0
    return -np.inf if getattr(node.op, "can_be_replaced_by_ninf", False) else np.nan


@lru_cache(maxsize=64)
def _interpreted(node: Apply) -> Callable[..., list[Any]]:
    """Loops and the like need a linker; the Python one needs no compiler."""
    inputs = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
    with pytensor.config.change_flags(cxx=""):  # or a loop's body would be compiled as C
        return pytensor.function(
            [v for v in inputs if not isinstance(v, Constant)],
            node.op.make_node(*inputs).outputs,
            mode=Mode(linker="py", optimizer=None),
            on_unused_input="ignore",
            trust_input=True,
        )
