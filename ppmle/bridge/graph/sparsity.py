"""Which entries of a graph's outputs vary with which entries of some of its inputs.

A sparse matrix, with a row for each entry, is carried through the graph. An op with no rule here
ties all of its inputs to all of its outputs, which is never wrong and only slower to integrate.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from scipy import sparse

from ppmle.bridge.graph.evaluate import evaluate, perform
from ppmle.bridge.graph.indexing import READS, UPDATES, index_arguments, indices_by_axis, is_mask

REARRANGING = (
    *(AdvancedSubtensor, Subtensor, Alloc, Repeat, ExtractDiag, Join, Split, MakeVector),
    *(DimShuffle, Reshape, JoinDims, SplitDims),
)
UNCHANGING = (CheckAndRaise, SpecifyShape, TypeCastingOp)
_MOST_TIES = 3e7


class TooDenseError(Exception):
    """More entries are tied together than can be listed."""


class _Entries(NamedTuple):
    value: Any
    ties: sparse.csr_array | None = None
    constant: bool = False  # a function of the data alone, so that its zeros are there to stay


def incidence(
    outputs: Sequence[Variable],
    tracked: Mapping[Variable, np.ndarray],
    varying: Mapping[Variable, Any],
    shared: Mapping[Variable, Any],
) -> list[sparse.csr_array]:
    """For each output, a matrix of its entries by those of the `tracked` inputs, end to end.

    `varying` has example values of the other inputs, and `shared` the values of the data. Inputs
    that are floats are followed through smooth steps, and whole numbers through every step.
    """
    known = {v: _Entries(x, constant=True) for v, x in shared.items()}
    known |= {v: _Entries(x) for v, x in varying.items()}
    width, first = sum(x.size for x in tracked.values()), 0
    for variable, x in tracked.items():
        known[variable] = _Entries(x, sparse.eye_array(x.size, width, k=first, dtype=bool).tocsr())
        first += x.size
    return [
        sparse.csr_array((np.size(x.value), width), dtype=bool) if x.ties is None else x.ties
        for x in _propagate(outputs, known, all(x.dtype.kind != "f" for x in tracked.values()))
    ]


def unsummed(graph: Variable) -> Variable:
    """A Potential that adds up its observations still has them, one step back."""
    while graph.owner and not graph.ndim and isinstance(graph.owner.op, Sum):
        graph = graph.owner.inputs[0]
    return graph


def _propagate(
    outputs: Sequence[Variable], known: dict[Variable, _Entries], discrete: bool
) -> list[_Entries]:
    def entries(variable: Variable) -> _Entries:
        return known.get(variable) or _Entries(evaluate([variable])[0], constant=True)

    for node in toposort(outputs, blockers=list(known)):
        inputs = [entries(v) for v in node.inputs]
        if isinstance(node.op, OpFromGraph):
            inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
            results = _propagate(node.op.inner_outputs, inner, discrete)
            known |= zip(node.outputs, results, strict=True)
            continue
        constant = all(x.constant for x in inputs) or isinstance(node.op, Shape | Shape_i)
        live = any(x.ties is not None for x in inputs)
        for position, value in enumerate(_values(node, inputs, constant)):
            smooth = np.asarray(value).dtype.kind == "f"
            follows = live and (smooth or (discrete and not isinstance(node.op, Shape | Shape_i)))
            ties = _ties(node, inputs, position, np.shape(value)) if follows else None
            known[node.outputs[position]] = _Entries(value, ties, constant)
    return [entries(v) for v in outputs]


def _values(node: Apply, inputs: list[_Entries], constant: bool) -> list[Any]:
    if isinstance(node.op, Elemwise) and not constant and node.outputs[0].dtype.startswith("float"):
        shape = np.broadcast_shapes(*(np.shape(x.value) for x in inputs))
        return [np.ones(shape, v.dtype) for v in node.outputs]  # only the shape will matter
    return evaluate(node.outputs, {v: x.value for v, x in zip(node.inputs, inputs, strict=True)})


def _ties(
    node: Apply, inputs: list[_Entries], position: int, shape: tuple[int, ...]
) -> sparse.csr_array | None:
    op = node.op
    core = op.core_op if isinstance(op, Blockwise) else op
    if isinstance(op, UNCHANGING):
        return inputs[0].ties
    if isinstance(op, READS | UPDATES) and any(
        not x.constant for x in index_arguments(node, inputs)
    ):
        return _chosen(node, inputs, shape)
    if isinstance(op, REARRANGING):
        return _rearranged(node, inputs, position)
    if isinstance(op, UPDATES):
        return _updated(node, inputs)
    if isinstance(core, Dot) and all(np.ndim(x.value) >= 2 for x in inputs):
        return _union([_product(inputs, side, shape) for side in (0, 1)])
    if isinstance(op, CAReduce | CumOp):
        axes = None if op.axis is None else tuple(np.atleast_1d(op.axis).tolist())
        ties, kept = _pooled(inputs[0], axes)
        return ties if isinstance(op, CAReduce) else _spread(ties, kept, shape)

    parts = []
    for index, x in enumerate(inputs):
        if x.ties is None:
            continue
        if isinstance(op, Elemwise):
            parts.append(_spread(x.ties, np.shape(x.value), shape))
        elif isinstance(op, Blockwise):
            batch = np.ndim(x.value) - len(op.inputs_sig[index])
            ties, kept = _pooled(x, tuple(range(batch, np.ndim(x.value))))
            parts.append(_spread(ties, kept[:batch] + (1,) * (len(shape) - batch), shape))
        else:
            parts.append(_spread(_pooled(x, None)[0], (), shape))
    ties = _union(parts)
    if ties is not None and isinstance(getattr(op, "scalar_op", None), scalar.Mul):
        for x in inputs:
            if x.constant and not np.all(x.value):
                ties = _diagonal(np.broadcast_to(x.value != 0, shape).ravel()) @ ties
    return ties


def _rearranged(node: Apply, inputs: list[_Entries], position: int) -> sparse.csr_array:
    """Run the op itself on the entries' numbers, with zero for those that are tied to nothing."""
    live = [x.ties for x in inputs if x.ties is not None]
    numbered, first = [], 1
    for variable, x in zip(node.inputs, inputs, strict=True):
        if x.ties is not None:
            numbered.append(first + _numbers(np.shape(x.value)).astype(float))
            first += np.size(x.value)
        else:
            moved = isinstance(node.op, Join | MakeVector) and variable.ndim == node.inputs[-1].ndim
            numbered.append(np.zeros(np.shape(x.value)) if moved else x.value)
    rows = np.ravel(perform(node, numbered)[position]).astype(int)
    nothing = sparse.csr_array((1, live[0].shape[1]), dtype=bool)
    return _rows(sparse.vstack([nothing, *live], format="csr"), rows)


def _chosen(node: Apply, inputs: list[_Entries], shape: tuple[int, ...]) -> sparse.csr_array | None:
    """A read by indices that vary depends on them, and on all the entries that they could pick.

    A response is such an index too, since simulated data sets share the ties of the observed one.
    """
    placed, table = indices_by_axis(node, inputs), inputs[0]
    picks = [(axis, x) for axis, x in placed if isinstance(x, _Entries)]
    moving = [(axis, x) for axis, x in picks if not x.constant]
    live = [x for x in index_arguments(node, inputs) if not x.constant]
    masked = any(is_mask(x.value) for _, x in picks)
    if isinstance(node.op, UPDATES) or len(moving) < len(live) or masked:
        tied = (x for x in inputs if x.ties is not None)
        return _union([_spread(_pooled(x, None)[0], (), shape) for x in tied])
    block = np.broadcast_shapes(*(np.shape(x.value) for _, x in picks))
    first = picks[0][0] if picks[-1][0] - picks[0][0] < len(picks) else 0
    after = (1,) * (len(shape) - first - len(block))
    parts = [
        _spread(x.ties, np.shape(x.value) + after, shape) for _, x in moving if x.ties is not None
    ]
    if table.ties is not None:
        ties, kept = _pooled(table, tuple(axis for axis, _ in moving))
        zeroed = [_Entries(x.value * x.constant) for x in inputs[1:]]
        parts.append(_rearranged(node, [_Entries(np.zeros(kept), ties), *zeroed], 0))
    return _union(parts)


def _updated(node: Apply, inputs: list[_Entries]) -> sparse.csr_array | None:
    whole, new, *indices = inputs
    shape, op = np.shape(whole.value), node.op
    reader = (Subtensor if isinstance(op, IncSubtensor) else AdvancedSubtensor)(op.idx_list)
    read = reader.make_node(node.inputs[0], *node.inputs[2:])
    places = np.asarray(perform(read, [_numbers(shape), *(x.value for x in indices)])[0])
    parts = [whole.ties]
    if whole.ties is not None and op.set_instead_of_inc:
        parts = [_diagonal(~np.isin(_numbers(shape).ravel(), places)) @ whole.ties]
    if new.ties is not None:
        sources = np.broadcast_to(_numbers(np.shape(new.value)), places.shape)
        parts.append(_links(places, sources, np.size(whole.value), new.ties))
    return _union(parts)


def _product(inputs: list[_Entries], side: int, shape: tuple[int, ...]) -> sparse.csr_array | None:
    """The ties that one side of a matrix product passes on, past the other side's zeros."""
    own, other = inputs[side], inputs[1 - side]
    if own.ties is None:
        return None
    if not other.constant or np.all(other.value) or np.prod(shape[:-2]) > 1:
        return _spread(*_pooled(own, (np.ndim(own.value) - 1 - side,)), shape)
    pattern = sparse.csr_array(np.reshape(other.value, np.shape(other.value)[-2:]) != 0)
    same = sparse.eye_array(shape[side - 2], dtype=bool)
    _check_size(pattern.nnz * same.nnz * np.diff(own.ties.indptr).max(initial=0))
    pair = (pattern, same) if side else (same, pattern.T)
    return sparse.csr_array(sparse.kron(*pair, format="csr").astype(bool) @ own.ties)


def _pooled(x: _Entries, axes: tuple[int, ...] | None) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """The union along some axes, and the shape that is left with those axes kept at length one."""
    shape = np.shape(x.value)
    axes = tuple(range(len(shape))) if axes is None else tuple(a % len(shape) for a in axes)
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    places = np.broadcast_to(_numbers(kept), shape)
    return _links(places, _numbers(shape), int(np.prod(kept)), x.ties), kept


def _spread(
    ties: sparse.csr_array, shape: tuple[int, ...], wider: tuple[int, ...]
) -> sparse.csr_array:
    if ties.shape[0] == np.prod(wider):
        return ties
    return _rows(ties, np.broadcast_to(_numbers(shape), wider).ravel())


def _rows(ties: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    _check_size(np.diff(ties.indptr)[rows].sum(dtype=float))
    return ties[rows]


def _links(places: np.ndarray, sources: np.ndarray, size: int, ties: Any) -> sparse.csr_array:
    pairs = np.ones(places.size, bool), (places.ravel(), sources.ravel())
    return sparse.csr_array(pairs, shape=(size, ties.shape[0])) @ ties


def _union(parts: Sequence[sparse.csr_array | None]) -> sparse.csr_array | None:
    distinct = list({id(part): part for part in parts if part is not None}.values())
    return sum(distinct[1:], distinct[0]) if distinct else None


def _diagonal(flags: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(flags, dtype=bool, format="csr")


def _numbers(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(int(np.prod(shape))).reshape(shape)


def _check_size(ties: float) -> None:
    if ties > _MOST_TIES:
        raise TooDenseError(
            f"one step of the model has {ties:,.0f} ties between its entries and the effects, and "
            f"the limit is {_MOST_TIES:,.0f}"
        )
