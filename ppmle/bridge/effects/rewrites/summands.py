"""Takes long sums out of a graph, so that each of its entries varies with few variables.

A sum that only adds to a term is undone: its summands become entries. One that is used in any
other way, as in a soft zero sum, can stand in as a variable of its own.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import is_float, scalar_op
from ppmle.bridge.graph.sparsity import REARRANGING, UNCHANGING

_LEAST_UNDONE = 9  # summands; fewer tie few variables together anyway
LEAST_LIFTED = 40  # summands; fewer cost less as a dense block
_MOST_LIFTED = 32  # entries of all the sums that become variables
_ADDITIVE = (scalar.Add, scalar.Sub, scalar.Neg, scalar.Identity)


class Example:
    """Values of graphs at one setting of their inputs, and which of them vary with `latents`."""

    def __init__(self, values: Mapping[Variable, Any], latents: Collection[Variable]) -> None:
        self.inputs, self.values, self.latents = values, dict(values), list(latents)
        self._live: dict[Variable, bool] = dict.fromkeys(latents, True)

    def __call__(self, graph: Variable) -> np.ndarray:
        if graph not in self.values:
            self.values[graph] = evaluate([graph], self.values)[0]
        return np.asarray(self.values[graph])

    def shape(self, graph: Variable) -> tuple[int, ...]:
        return self(graph).shape if None in graph.type.shape else graph.type.shape

    def is_live(self, graph: Variable) -> bool:
        """Whether it varies smoothly with the latent variables."""
        for node in toposort([graph], blockers=list(self._live)) if graph not in self._live else ():
            live = any(self._live.get(x, False) for x in node.inputs)
            self._live |= {x: live and is_float(x) for x in node.outputs}
        return self._live.get(graph, False)

    def live_ancestors(self, graphs: Iterable[Variable]) -> list[Variable]:
        """All through which these graphs vary with the latent variables, in order of evaluation."""
        graphs = [x for x in graphs if self.is_live(x)]
        found = set(walk(graphs, lambda x: x.owner and filter(self.is_live, x.owner.inputs)))
        return [x for node in toposort(graphs) for x in node.outputs if x in found]


def products_as_sums(graphs: Sequence[Variable], example: Example) -> list[Variable]:
    """The same graphs, with each long inner product that has few results written as a sum."""
    graphs = list(graphs)
    for x in example.live_ancestors(graphs):
        if isinstance(getattr(x.owner.op, "core_op", x.owner.op), Dot):
            left, right = x.owner.inputs
            if (
                np.prod(example.shape(x)) <= _MOST_LIFTED
                and example.shape(left)[-1] >= LEAST_LIFTED
            ):
                total = (left[..., None] * right[..., None, :, :]).sum(axis=-2)
                replaced = clone_replace(graphs, {x: total}, rebuild_strict=False)
                return products_as_sums(replaced, example)
    return graphs


def summands(term: Variable, example: Example) -> list[Variable]:
    """Arrays with one more axis than the term, whose sums along it add up to the term."""
    kept: set[Variable] = set()
    while True:
        chunks, undone = _Splitter(example, kept).split(term)
        # A sum that is needed whole elsewhere in the term gains nothing by being undone.
        if not (needed := undone.intersection(example.live_ancestors(chunks))):
            return chunks
        kept |= needed


def long_sums(graphs: Sequence[Variable], example: Example) -> list[Variable]:
    """The long sums that are worth a variable each, in order of evaluation."""
    found, room = [], _MOST_LIFTED
    for x in example.live_ancestors(graphs):
        is_long = isinstance(x.owner.op, Sum) and _length(x, example) >= LEAST_LIFTED
        if is_long and (size := int(np.prod(example.shape(x)))) <= room:
            found.append(x)
            room -= size
    return found


def summed_axes(total: Variable) -> tuple[int, ...]:
    """The axes of a sum's input that it runs along."""
    axis, count = total.owner.op.axis, total.owner.inputs[0].ndim
    return tuple(range(count)) if axis is None else tuple(a % count for a in axis)


class _Splitter:
    """Follows a term back through the steps that are linear in a long sum."""

    def __init__(self, example: Example, kept: set[Variable]) -> None:
        self._example, self._kept, self._undone = example, kept, set[Variable]()
        self._hides_sum = cache(self._hides)

    def split(self, term: Variable) -> tuple[list[Variable], set[Variable]]:
        return self._chunks(term), self._undone

    def _hides(self, x: Variable) -> bool:
        if x.owner is None or x in self._kept or not self._example.is_live(x):
            return False
        op, inputs = x.owner.op, x.owner.inputs
        kind = scalar_op(x)
        if isinstance(op, Sum):
            stack = inputs[0].owner and isinstance(inputs[0].owner.op, MakeVector)
            inner = inputs[0].owner.inputs if stack else inputs
            return _length(x, self._example) >= _LEAST_UNDONE or any(map(self._hides_sum, inner))
        if isinstance(kind, (*_ADDITIVE, scalar.Switch)):
            return any(map(self._hides_sum, inputs))
        if isinstance(kind, scalar.Mul):
            return sum(map(self._hides_sum, inputs)) == 1
        single = isinstance(op, REARRANGING) and self._example(inputs[0]).size == 1
        single = single and np.prod(self._example.shape(x)) == 1
        passes = (
            single or isinstance(op, (DimShuffle, *UNCHANGING)) or isinstance(kind, scalar.TrueDiv)
        )
        return passes and self._hides_sum(inputs[0])

    def _chunks(self, x: Variable) -> list[Variable]:
        if not self._hides_sum(x):
            return [x[..., None]]
        op, inputs, shape = x.owner.op, x.owner.inputs, self._example.shape(x)
        if isinstance(op, Sum):
            self._undone.add(x)
            if inputs[0].owner and isinstance(inputs[0].owner.op, MakeVector):
                return [chunk for part in inputs[0].owner.inputs for chunk in self._chunks(part)]
            axes = summed_axes(x)
            order = [a for a in range(inputs[0].ndim + 1) if a not in axes] + list(axes)
            return [p.transpose(order).reshape((*shape, -1)) for p in self._chunks(inputs[0])]
        if kind := scalar_op(x):
            chunks = self._elementwise(kind, inputs)
            return [self._spread(chunk, shape) for chunk in chunks]
        first, *rest = self._chunks(inputs[0])
        if isinstance(op, CheckAndRaise):
            return [op(first, *inputs[1:]), *rest]
        if isinstance(op, DimShuffle):
            return [p.dimshuffle(*op.new_order, inputs[0].ndim) for p in (first, *rest)]
        return [p.reshape((*shape, -1)) for p in (first, *rest)]

    def _elementwise(self, kind: object, inputs: list[Variable]) -> list[Variable]:
        if isinstance(kind, scalar.Switch):
            condition = inputs[0][..., None]
            when_true = [pt.switch(condition, p, 0.0) for p in self._chunks(inputs[1])]
            return when_true + [pt.switch(condition, 0.0, p) for p in self._chunks(inputs[2])]
        if isinstance(kind, scalar.TrueDiv):
            return [p / inputs[1][..., None] for p in self._chunks(inputs[0])]
        if isinstance(kind, scalar.Mul):
            (total,) = filter(self._hides_sum, inputs)
            factors = [x[..., None] for x in inputs if x is not total]
            return [pt.mul(p, *factors) for p in self._chunks(total)]
        negated = inputs[-1:] if isinstance(kind, scalar.Sub | scalar.Neg) else []
        added = inputs[: len(inputs) - len(negated)]
        return [p for x in added for p in self._chunks(x)] + [
            -p for x in negated for p in self._chunks(x)
        ]

    def _spread(self, chunk: Variable, shape: tuple[int, ...]) -> Variable:
        own = self._example.shape(chunk)
        return chunk if own[:-1] == shape else pt.broadcast_to(chunk, (*shape, own[-1]))


def _length(total: Variable, example: Example) -> int:
    shape = example.shape(total.owner.inputs[0])
    return int(np.prod([shape[axis] for axis in summed_axes(total)]))
