"""Reads off a graph whether each row of its outputs depends on that row of the data alone.

Each variable is given the axes along which it runs over the rows, op by op. An op with no rule
here is never taken to keep rows apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, ExtractDiag, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat, SearchsortedOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp

from ppmle.bridge.graph.evaluate import evaluate, is_users_own
from ppmle.bridge.graph.indexing import READS, UPDATES, indices_by_axis, is_mask

type Axes = frozenset[int]
_NO_AXES: Axes = frozenset()
# Shapes are worked out again with this many more rows. Any other unknown length has a stand-in.
_MORE_ROWS, _OTHER_LENGTH = 1009, 7


class RowDependence(NamedTuple):
    """What a graph does with the rows of its data."""

    separable: bool  # some rows of the data give just those rows of the outputs that have rows
    by_row: tuple[bool, ...]  # for each output, whether its first axis runs over the rows
    coupling: str | None  # a step that combines different rows, if there is one


@dataclass(frozen=True)
class _Value:
    axes: Axes = _NO_AXES  # those that run over the rows
    sizes: tuple[Any, Any] | None = None  # for shape arithmetic: its value, and that for more rows
    numbering: bool = False  # it is arange(rows), fit only to index the rows with
    check: bool = False  # a condition on all rows together, fit only to assert

    @property
    def counts_rows(self) -> bool:
        return self.sizes is not None and not np.array_equal(*self.sizes)


def row_dependence(
    outputs: Sequence[Variable], row_axes: Mapping[Variable, int], rows: int
) -> RowDependence:
    """`row_axes` has the arrays of data that run over the `rows`, each with that axis."""
    reader = _Reader(rows)
    values = reader.read(outputs, {v: _Value(frozenset([a])) for v, a in row_axes.items()})
    plain = all(x.axes <= {0} and not (x.counts_rows or x.numbering or x.check) for x in values)
    separable = reader.separable and plain
    return RowDependence(separable, tuple(0 in x.axes for x in values), reader.coupling)


class _Reader:
    """Follows the rows through a graph, and notes where they are moved or combined."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.separable = True
        self.coupling: str | None = None

    def read(self, outputs: Sequence[Variable], known: dict[Variable, _Value]) -> list[_Value]:
        for node in toposort(outputs, blockers=list(known)):
            inputs = [known.get(v) or self._constant(v) for v in node.inputs]
            if isinstance(node.op, OpFromGraph):
                inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
                results = self.read(node.op.inner_outputs, inner)
            else:
                results = [self._step(node, inputs)] * len(node.outputs)
            known |= zip(node.outputs, results, strict=True)
        return [known.get(v) or self._constant(v) for v in outputs]

    def _constant(self, variable: Variable) -> _Value:
        """A whole number may be part of a shape."""
        data = getattr(variable, "data", None) if isinstance(variable, Constant) else None
        if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biu" and data.ndim < 2:
            return _Value(sizes=(data, data))
        return _Value()

    def _moved(self, axes: Any) -> Axes:
        """Rows are rearranged, or meet an array that cannot follow them. They stay apart."""
        self.separable = False
        return frozenset(axes)

    def _combined(self, how: str) -> Axes:
        self.coupling = self.coupling or how
        return self._moved(())

    def _step(self, node: Apply, inputs: list[_Value]) -> _Value:
        op, first = node.op, inputs[0] if inputs else _Value()
        if isinstance(op, Shape | Shape_i):
            return self._shape(node, first)
        if isinstance(op, CheckAndRaise) and any(x.counts_rows for x in inputs[1:]):
            self._moved(())
        if isinstance(op, CheckAndRaise | SpecifyShape | TypeCastingOp):
            return first
        if isinstance(op, ARange) and any(x.counts_rows for x in inputs):
            start, _, step = (x.sizes and np.array(x.sizes).tolist() for x in inputs)
            if (start, step) == ([0, 0], [1, 1]) and self._is_count(inputs[1]):
                return _Value(frozenset([0]), numbering=True)
        if isinstance(op, Alloc | AllocEmpty | Reshape):
            rule = self._reshaped if isinstance(op, Reshape) else self._filled
            return _Value(rule(node, inputs), numbering=first.numbering)
        sizes = [x.sizes for x in inputs if x.sizes is not None]
        if len(sizes) == len(inputs) and not node.outputs[0].dtype.startswith("float"):
            return self._arithmetic(node, sizes)
        if any(x.counts_rows for x in inputs):
            self._moved(())
        if isinstance(op, DimShuffle):
            axes = frozenset(i for i, source in enumerate(op.new_order) if source in first.axes)
            return _Value(axes, numbering=first.numbering, check=first.check)
        boolean = all(is_mask(v) for v in node.outputs)
        if boolean and isinstance(op, CAReduce) and first.axes and not node.outputs[0].ndim:
            return _Value(check=True)
        if any(x.check for x in inputs):
            if boolean and not any(x.axes for x in inputs):
                return _Value(check=True)
            self._combined("a condition on all of them")
        if not any(x.axes for x in inputs):
            return _Value()
        if isinstance(op, READS | UPDATES):
            return _Value(self._indexed(node, inputs))
        if any(x.numbering for x in inputs):
            self._moved(())
        return _Value(self._computed(node, [x.axes for x in inputs]))

    def _shape(self, node: Apply, array: _Value) -> _Value:
        lengths = np.array([n or _OTHER_LENGTH for n in node.inputs[0].type.shape], int)
        has_rows = np.isin(np.arange(lengths.size), list(array.axes))
        own, more = (np.where(has_rows, n, lengths) for n in (self.rows, self.rows + _MORE_ROWS))
        part = node.op.i if isinstance(node.op, Shape_i) else slice(None)
        return _Value(sizes=(np.asarray(own[part]), np.asarray(more[part])))

    def _arithmetic(self, node: Apply, sizes: list[tuple[Any, Any]]) -> _Value:
        """Shape arithmetic is carried out, for two numbers of rows."""
        given = [dict(zip(node.inputs, values, strict=True)) for values in zip(*sizes, strict=True)]
        return _Value(
            sizes=(evaluate(node.outputs, given[0])[0], evaluate(node.outputs, given[1])[0])
        )

    def _is_count(self, size: _Value) -> bool:
        return size.sizes is not None and bool(self._counts(size).all())

    def _counts(self, size: _Value) -> np.ndarray:
        """Which entries of a shape are the number of rows. Any other use of it pins the rows."""
        if size.sizes is None:
            return np.zeros(1, bool)
        own, more = map(np.atleast_1d, size.sizes)
        counts = (own == self.rows) & (more == self.rows + _MORE_ROWS)
        if (counts != (own != more)).any():
            self._moved(())
        return counts

    def _filled(self, node: Apply, inputs: list[_Value]) -> Axes:
        ndim = node.outputs[0].ndim
        counted = {i for i, size in enumerate(inputs[len(inputs) - ndim :]) if self._is_count(size)}
        if isinstance(node.op, AllocEmpty):
            return frozenset(counted)
        offset = ndim - node.inputs[0].ndim
        own = {offset + axis for axis in inputs[0].axes}
        spans = {offset + i for i, one in enumerate(node.inputs[0].type.broadcastable) if not one}
        exact = own == counted & spans and len(counted) < 2
        return frozenset(counted) if exact else self._moved(own | counted)

    def _reshaped(self, node: Apply, inputs: list[_Value]) -> Axes:
        counted = np.flatnonzero(self._counts(inputs[1])).tolist()
        if not inputs[0].axes:
            return self._moved(()) if counted else _NO_AXES
        before, after = node.inputs[0].type.shape, node.outputs[0].type.shape
        if len(counted) == len(inputs[0].axes) == 1:
            leading = before[: min(inputs[0].axes)], after[: counted[0]]
            if None not in leading[0] + leading[1] and np.prod(leading[0]) == np.prod(leading[1]):
                return frozenset(counted)
        return self._regrouped(node, inputs[0].axes)

    def _regrouped(self, node: Apply, axes: Axes) -> Axes:
        """After a change of shape, rows may lie along any axis but the last ones that it kept."""
        before, after = node.inputs[0].type.shape[max(axes) + 1 :], node.outputs[0].type.shape
        kept = takewhile(lambda n: n[0] == n[1], zip(before[::-1], after[::-1], strict=False))
        return self._moved(range(max(len(after) - len(list(kept)), min(len(after), 1))))

    def _computed(self, node: Apply, axes: list[Axes]) -> Axes:
        op = node.op
        core = op.core_op if isinstance(op, Blockwise) else op
        if isinstance(op, Elemwise | IfElse):
            return self._aligned(node.inputs, axes)
        if isinstance(op, CAReduce | Argmax):
            over = range(node.inputs[0].ndim) if op.axis is None else op.axis
            if axes[0].intersection(over):
                self._combined("a sum, a mean or an extreme over them")
            return frozenset(a - sum(k < a for k in over) for a in axes[0].difference(over))
        if isinstance(op, CumOp):
            across = op.axis in axes[0]
            return self._combined("a cumulative sum or product") if across else axes[0]
        if isinstance(op, SortOp | ArgSortOp):
            across = getattr(op, "axis", None) in {None, *axes[0]}
            return self._combined("a sort") if across else axes[0]
        if isinstance(op, Join | Split | Repeat):
            arrays = slice(None) if isinstance(op, Join) else slice(1)
            together = self._aligned(node.inputs[arrays], axes[arrays])
            stay = together and op.axis not in together
            return together if stay else self._moved(together or [op.axis])
        if isinstance(op, JoinDims | SplitDims | ExtractDiag):
            return self._regrouped(node, axes[0]) if axes[0] else self._moved(())
        if isinstance(op, SearchsortedOp) and not axes[0]:
            return axes[1]
        if isinstance(op, Blockwise) or isinstance(core, Dot | SolveBase):
            return self._batched(node, axes)
        info = op.info if isinstance(op, Scan) else None
        if info and info.n_sit_sot + info.n_mit_sot + info.n_untraced_sit_sot:
            return self._combined("a recursion")
        if isinstance(op, Scan) or is_users_own(op):
            return self._moved([0] * min(node.outputs[0].ndim, 1))  # nothing shows what it does
        return self._combined(f"the operation {op}")

    def _aligned(self, variables: Sequence[Variable], axes: Sequence[Axes]) -> Axes:
        """For arrays that broadcast together: each has the rows, or has length one along them."""
        union = _NO_AXES.union(*axes)
        follow = all(
            v.type.broadcastable[axis]
            for v, own in zip(variables, axes, strict=True)
            for axis in union - own
            if axis < v.ndim
        )
        return union if follow and len(union) < 2 else self._moved(union)

    def _batched(self, node: Apply, axes: list[Axes]) -> Axes:
        """Linear algebra keeps rows apart along its batch axes, and along a free side."""
        blockwise = isinstance(node.op, Blockwise)
        core, batch = (node.op.core_op, node.op.batch_ndim(node)) if blockwise else (node.op, 0)
        free: list[Any] = [None] * len(axes)
        if isinstance(core, Dot):
            free = [batch, batch + 1]
        elif isinstance(core, SolveBase) and core.b_ndim == 2:
            free = [None, batch + 1]
        elif isinstance(core, SearchsortedOp):
            free[1] = batch
        inner = {a for own in axes for a in own if a >= batch}
        if any(a >= batch and a != side for own, side in zip(axes, free, strict=True) for a in own):
            if is_users_own(core):
                return self._moved([0] * min(node.outputs[0].ndim, 1))
            return self._combined("a matrix product or a solve over them")
        outer = self._aligned(node.inputs, [frozenset(a for a in own if a < batch) for own in axes])
        return outer | inner if len(outer | inner) < 2 else self._moved(outer | inner)

    def _indexed(self, node: Apply, inputs: list[_Value]) -> Axes:
        value = dict(zip(node.inputs, inputs, strict=True))
        array, placed = inputs[0].axes, indices_by_axis(node, node.inputs)
        picks = [(axis, x) for axis, x in placed if not isinstance(x, slice)]
        covered = [
            a for axis, x in picks for a in range(axis, axis + (x.ndim if is_mask(x) else 1))
        ]
        # Picked entries take `width` axes: in their place if they are adjacent, else in front.
        width = max((1 if is_mask(x) else getattr(x, "ndim", 0) for _, x in picks), default=0)
        adjacent = covered == list(range(covered[0], covered[-1] + 1)) if covered else True
        first = covered[0] if covered and adjacent else 0
        sources: list[int | None] = [a for a in range(node.inputs[0].ndim) if a not in covered]
        sources[first:first] = [None] * width
        if any(axis in array and x != slice(None) for axis, x in placed if isinstance(x, slice)):
            self._moved(())
        picked = self._picked(picks, value, array.intersection(covered), width)
        read = frozenset(i for i, a in enumerate(sources) if a in array)
        read |= {first + a for a in picked}
        if isinstance(node.op, READS):
            return read if len(read) < 2 else self._moved(read)

        offset = len(sources) - node.inputs[1].ndim
        new = {offset + a for a in inputs[1].axes}
        gathered = any(sources[a] is None for a in new)
        repeats = any(not is_mask(x) and not value.get(x, _Value()).numbering for _, x in picks)
        if gathered and repeats and not node.op.set_instead_of_inc and not array & {*covered}:
            return self._combined("a sum within groups of them")
        spans = {offset + i for i, one in enumerate(node.inputs[1].type.broadcastable) if not one}
        if array and new == read & spans and (not picked or array & {*covered}):
            return array
        moved = {a for i in new if (a := sources[i]) is not None}
        return self._moved(array | moved | {*(covered if gathered or picked else ())})

    def _picked(
        self, picks: list[tuple[int, Any]], value: dict[Variable, _Value], rows: Axes, width: int
    ) -> Axes:
        """The row axes of the block that indices pick. `rows` are indexed axes with rows."""
        arrays = [(axis, x) for axis, x in picks if getattr(x, "ndim", 0)]
        numbered = {axis for axis, x in arrays if value[x].numbering}
        if rows and not width:
            return self._combined("one row that the others refer to")
        if rows != numbered or any(is_mask(x) and value[x].axes for _, x in arrays):
            return self._moved(range(width))
        if any(is_mask(x) or x.ndim < width for _, x in arrays):
            axes = {a + width - x.ndim for _, x in arrays for a in value[x].axes}
            return self._moved(axes) if axes else _NO_AXES
        return self._aligned([x for _, x in arrays], [value[x].axes for _, x in arrays])
