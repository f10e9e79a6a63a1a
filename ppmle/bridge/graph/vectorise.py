"""Gives a graph a leading batch axis, with each loop run once for the whole batch.

PyTensor's own `vectorize_graph` would run a loop again for each member.
"""

from collections.abc import Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.bridge.graph.evaluate import is_users_own
from ppmle.bridge.graph.nodes import downstream


def with_batch_axis(variable: Variable) -> Variable:
    """A new input like this one, with a leading axis of any length."""
    return pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))


def has_loop(graphs: Sequence[Variable]) -> bool:
    """Whether a `Scan` takes part, even inside another operation."""
    ops = (node.op for node in toposort(graphs))
    return any(isinstance(op, Scan) or has_loop(getattr(op, "inner_outputs", ())) for op in ops)


def vectorised(
    outputs: Sequence[Variable], batches: Mapping[Variable, Variable]
) -> list[Variable] | None:
    """The outputs with these variables replaced. None if PyTensor would compile to batch a step."""
    replaced, sources = dict(batches), {v for v in batches if batches[v] is not v}
    moving = downstream(sources, outputs)
    for node in toposort(outputs, blockers=list(batches)):
        if node.outputs[0] not in moving:
            continue
        if isinstance(node.op, Scan):
            if (results := _loop(node, vectorize_graph(node.inputs, replaced), sources)) is None:
                return None
            replaced |= zip(node.outputs, results, strict=True)
        elif isinstance(node.op, HasInnerGraph) or is_users_own(node.op):
            return None
    return vectorize_graph(list(outputs), replaced)


def _loop(node: Apply, inputs: list[Variable], sources: set[Variable]) -> list[Variable] | None:
    """A loop whose every input has the batch axis. Time stays the first axis of its histories."""
    op, pairs = node.op, list(zip(node.inputs, inputs, strict=True))
    plain = all(isinstance(v.type, pt.TensorType) for v in inputs)
    if not plain or op.info.as_while or op.info.n_mit_mot:
        return None
    first_state = 1 + op.info.n_seqs + op.info.n_mit_sot + op.info.n_sit_sot
    first_length = first_state + op.info.n_untraced_sit_sot
    lengths = [0, *range(first_length, first_length + op.info.n_nit_sot)]
    batched = [new for old, new in pairs if new.ndim > old.ndim]
    if not batched or any(_reads_values(node.inputs[k], sources) for k in lengths):
        return None

    def outer(position: int, old: Variable, new: Variable) -> Variable:
        if position in lengths:
            return new[0] if new.ndim else new
        whole = _spread(new, old, batched[0].shape[0])
        return whole.swapaxes(0, 1) if position < first_state else whole

    body = op.fgraph.unfreeze()
    inner = {v: with_batch_axis(v) for v in body.inputs}
    if (steps := vectorised(body.outputs, inner)) is None:
        return None
    count = next(iter(inner.values())).shape[0]
    steps = [_spread(new, old, count) for old, new in zip(body.outputs, steps, strict=True)]
    try:
        loop = Scan(list(inner.values()), steps, op.info)
        results = loop(*(outer(k, *pair) for k, pair in enumerate(pairs)), return_list=True)
    except (TypeError, ValueError):  # it is strict about which lengths are known to be one
        return None
    histories = len(results) - op.info.n_untraced_sit_sot
    return [x.swapaxes(0, 1) if k < histories else x for k, x in enumerate(results)]


def _reads_values(length: Variable, sources: set[Variable]) -> bool:
    """Whether it depends on more of them than their shapes, which all members have in common."""
    shapes = [n.outputs[0] for n in toposort([length]) if isinstance(n.op, Shape | Shape_i)]
    return not sources.isdisjoint(ancestors([length], blockers=shapes))


def _spread(new: Variable, old: Variable, count: Variable) -> Variable:
    """`new` with the batch axis, which it lacks if nothing in the batch reaches it."""
    return new if new.ndim > old.ndim else pt.broadcast_to(new, (count, *new.shape))
