"""Reads an array as a sum of scaled arrays, some of which are entries of latent variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from ppmle.bridge.effects.rewrites.summands import Example
from ppmle.bridge.graph.nodes import scalar_op

_MINUS_ONE = pt.constant(-1.0, dtype="float64")


class Part(NamedTuple):
    """An array, times factors that do not vary with the latent variables."""

    factors: tuple[Variable, ...]
    array: Variable

    @property
    def value(self) -> Variable:
        return product(self.factors, self.array)

    def factors_along(self, axis: int) -> tuple[list[Variable], list[Variable]]:
        """The factors that are the same all along an axis, and those that vary."""
        same = [x for x in self.factors if not x.ndim or x.type.broadcastable[axis]]
        return same, [x for x in self.factors if x not in same]

    def times(self, *factors: Variable) -> "Part":
        return Part(self.factors + factors, self.array)


def linear_parts(x: Variable, example: Example) -> list[Part]:
    """Parts that add up to `x`, with broadcasting."""
    if x.owner is None or not example.is_live(x) or latent_of(x, example) is not None:
        return [Part((), x)]
    op, inputs = x.owner.op, x.owner.inputs
    kind, live = scalar_op(x), [y for y in inputs if example.is_live(y)]
    if isinstance(op, SpecifyShape | TypeCastingOp) or isinstance(kind, scalar.Identity):
        return linear_parts(inputs[0], example)
    if isinstance(op, Subtensor):
        return [_sliced(part, x, example) for part in linear_parts(inputs[0], example)]
    if isinstance(kind, scalar.Add):
        return [part for y in inputs for part in linear_parts(y, example)]
    if isinstance(kind, scalar.Sub | scalar.Neg):
        added = [part for y in inputs[:-1] for part in linear_parts(y, example)]
        return added + [part.times(_MINUS_ONE) for part in linear_parts(inputs[-1], example)]
    if isinstance(kind, scalar.Mul) and len(live) == 1:
        factors = [y for y in inputs if y is not live[0]]
        return [part.times(*factors) for part in linear_parts(live[0], example)]
    if isinstance(kind, scalar.TrueDiv) and live == inputs[:1]:
        return [part.times(1.0 / inputs[1]) for part in linear_parts(live[0], example)]
    return [Part((), x)]


def latent_of(x: Variable, example: Example) -> Variable | None:
    """The latent variable of which this is the whole or a slice, if there is one."""
    while x.owner is not None and isinstance(x.owner.op, Subtensor):
        x = x.owner.inputs[0]
    return x if x in example.latents else None


def assigned(view: Variable, latent: Variable, array: Variable, values: Variable) -> Variable:
    """`array`, with `values` in the places that `view` takes from `latent`."""
    slicings = []
    while view is not latent:
        slicings.append(view.owner)
        view = view.owner.inputs[0]
    views = []
    for node in reversed(slicings):
        array = node.op(array, *node.inputs[1:])
        views.append(array)
    for inner in reversed(views):
        values = pt.set_subtensor(inner, values)
    return values


def product(factors: Sequence[Variable], *more: Variable) -> Variable:
    """The product of any number of arrays."""
    first, *others = [*factors, *more] or [pt.constant(1.0, dtype="float64")]
    return pt.mul(first, *others) if others else first


def _sliced(part: Part, result: Variable, example: Example) -> Part:
    """A part of an array, as a part of a slice of it. What was broadcast stays so if it can."""
    node = result.owner
    whole = example.shape(node.inputs[0])

    def sliced(x: Variable) -> Variable:
        if example.shape(x) == whole:
            return node.op(x, *node.inputs[1:])
        if np.prod(example.shape(x)) == 1:
            return x.reshape((1,) * result.ndim)
        rows_only = len(node.op.idx_list) == 1 and result.ndim == x.ndim
        if rows_only and x.type.broadcastable[0]:
            return x
        return node.op(pt.broadcast_to(x, whole), *node.inputs[1:])

    return Part(tuple(map(sliced, part.factors)), sliced(part.array))
