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
from pymc.distributions.truncated import TruncatedRV
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from scipy.special import polygamma

from ppmle.bridge.graph.draws import direct_sampler
from ppmle.bridge.graph.indexing import READS, UPDATES, bad_index
from ppmle.errors import DataError

type Traced = Callable[[Apply, list[Any]], list[Any]]

_INTERPRETER = RLock()  # a PyTensor function keeps its working values between calls
_MOST_INTERPRETED_STEPS = 20_000  # a longer loop repays the seconds that Numba takes to compile it
# PyTensor runs these one entry at a time, in Python.
_VECTORISED: dict[type, Callable[..., Any]] = {
    scalar.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    scalar.Identity: lambda x: x,
    scalar.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    scalar.Second: lambda like, x: np.broadcast_to(x, np.broadcast(like, x).shape).copy(),
    scalar.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    scalar.TriGamma: lambda x: polygamma(1, x),
}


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

    order = list(toposort(outputs, blockers=list(values)))
    last_use = {variable: node for node in order for variable in node.inputs if variable.owner}
    kept = {*outputs, *values}
    with np.errstate(all="ignore"):
        for node in order:
            results = _run(node, [value_of(v) for v in node.inputs], traced)
            for variable, result in zip(node.outputs, results, strict=True):
                values.setdefault(variable, result)
            for variable in node.inputs:  # on large data, each step's result is large too
                if last_use.get(variable) is node and variable not in kept:
                    values.pop(variable, None)
    return [value_of(variable) for variable in outputs]


def perform(node: Apply, inputs: list[Any]) -> list[Any]:
    """One node's own Python implementation."""
    if isinstance(node.op, HasInnerGraph):
        variable = [not isinstance(v, Constant) for v in node.inputs]
        with _INTERPRETER:
            long = isinstance(node.op, Scan) and inputs[0] > _MOST_INTERPRETED_STEPS
            try:
                return _linked(node, long)(*compress(inputs, variable))
            except IndexError as error:
                raise DataError(
                    f"An index inside a loop is out of range: {str(error).splitlines()[0]}. Codes "
                    "start at 0."
                ) from error
    if isinstance(node.op, IfElse):  # it has no implementation but a linker's
        return inputs[1 : 1 + node.op.n_outs] if inputs[0] else inputs[1 + node.op.n_outs :]
    if isinstance(node.op, Elemwise) and node.outputs[0].dtype.startswith("float"):
        # NumPy gives 0 for the reciprocal of an integer, and three digits for the log of a byte.
        inputs = [np.asarray(x, float) if np.asarray(x).dtype.kind in "biu" else x for x in inputs]
    if isinstance(node.op, Elemwise) and (function := _VECTORISED.get(type(node.op.scalar_op))):
        return [np.asarray(function(*inputs), node.outputs[0].dtype)]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    if isinstance(node.op, Blockwise):
        with _INTERPRETER:
            if not hasattr(node.tag, "gufunc"):  # or it would spend seconds compiling C
                node.op.prepare_node(node, None, None, "py")
            node.op.perform(node, inputs, storage)
        return [cell[0] for cell in storage]
    try:
        node.op.perform(node, inputs, storage)
    except IndexError as error:
        if isinstance(node.op, READS | UPDATES):
            raise bad_index(node, inputs, error) from error
        raise
    return [cell[0] for cell in storage]


def _run(node: Apply, inputs: list[Any], traced: Traced | None) -> list[Any]:
    op = node.op
    if isinstance(op, Shape):
        return [np.array(np.shape(inputs[0]), np.int64)]
    if isinstance(op, Shape_i):
        return [np.array(np.shape(inputs[0])[op.i], np.int64)]
    if isinstance(op, SpecifyShape):  # the number of rows is free to change
        return inputs[:1]
    if (sampler := direct_sampler(op)) and not any(isinstance(x, jax.Array) for x in inputs):
        return sampler(*inputs)
    if isinstance(op, TruncatedRV):
        graph = _without_history(op)
        return evaluate(graph.outputs, dict(zip(graph.inputs, inputs, strict=True)), traced=traced)
    if isinstance(op, OpFromGraph):
        given = dict(zip(op.inner_inputs, inputs, strict=True))
        return evaluate(op.inner_outputs, given, traced=traced)
    if traced is not None and any(isinstance(x, jax.Array) for x in inputs):
        return traced(node, inputs)
    if isinstance(op, CheckAndRaise):
        return [inputs[0] if all(inputs[1:]) else np.full_like(inputs[0], failed_check_value(node))]
    if isinstance(op, RandomVariable):
        generator, size, *parameters = inputs
        draws = op.rng_fn(generator, *parameters, None if size is None else tuple(size))
        return [generator, np.asarray(draws, node.outputs[1].dtype)]
    if not is_users_own(op):
        return perform(node, inputs)
    with jax.core.eval_context():  # a user's op may run JAX itself, while ppmle is tracing
        return perform(node, inputs)


@lru_cache(maxsize=64)
def _without_history(op: TruncatedRV) -> FunctionGraph:
    """As declared, its loop of rejections makes room for 10,000 copies of the draws."""
    graph = op.fgraph.unfreeze()
    rewrite_graph(graph, include=("canonicalize", "scan_save_mem"), clone=False)
    return graph


def is_users_own(op: Op) -> bool:
    """Whether an op runs Python code from outside PyTensor."""
    op = getattr(op, "core_op", op)
    return isinstance(op, FromFunctionOp) or not type(op).__module__.startswith("pytensor.")


def failed_check_value(node: Apply) -> float:
    """What a failed check gives: -inf for a log-density, NaN for other floats."""
    if not node.outputs[0].dtype.startswith("float"):
        return 0
    return -np.inf if getattr(node.op, "can_be_replaced_by_ninf", False) else np.nan


@lru_cache(maxsize=64)
def _linked(node: Apply, compiled: bool) -> Callable[..., list[Any]]:
    """Loops and the like need a linker. The Python one starts at once."""
    inputs = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
    with pytensor.config.change_flags(cxx=""):  # or a loop's body would be compiled as C
        return pytensor.function(
            [v for v in inputs if not isinstance(v, Constant)],
            node.op.make_node(*inputs).outputs,
            mode="NUMBA" if compiled else Mode(linker="py", optimizer=None),
            on_unused_input="ignore",
            trust_input=not compiled,
        )
