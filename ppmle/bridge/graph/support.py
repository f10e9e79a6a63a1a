"""How far a point lies outside the support of a log-density, as a differentiable graph.

PyMC writes a support as a switch to -inf. The comparisons in that switch tell which way leads
back, which the value -inf cannot.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Any, Sum
from pytensor.tensor.shape import SpecifyShape

from ppmle.bridge.graph.nodes import COMPARISONS, scalar_op

_ZERO = pt.constant(0.0, dtype="float64")


def violation(term: Variable) -> Variable:
    """A scalar that is zero inside the term's support and grows with the distance outside."""

    @cache
    def beyond(value: Variable) -> Variable:
        if value.owner is None:
            return _ZERO
        op, inputs = value.owner.op, value.owner.inputs
        if isinstance(op, CheckAndRaise):
            return _total([beyond(inputs[0]), *(_shortfall(c, True) for c in inputs[1:])])
        if isinstance(op, Sum | SpecifyShape | DimShuffle):
            return _summed(beyond(inputs[0]))
        kind = scalar_op(value)
        if isinstance(kind, scalar.Add | scalar.Mul | scalar.Cast) or isinstance(op, MakeVector):
            return _total([beyond(x) for x in inputs])
        if isinstance(kind, scalar.Sub):
            return beyond(inputs[0])
        if not isinstance(kind, scalar.Switch):
            return _ZERO
        condition, when_true, when_false = inputs
        if _is_impossible(when_false):
            return _total([_shortfall(condition, True), beyond(when_true)])
        if _is_impossible(when_true):
            return _total([_shortfall(condition, False), beyond(when_false)])
        branches = beyond(when_true), beyond(when_false)
        return _ZERO if branches == (_ZERO, _ZERO) else pt.switch(condition, *branches)

    return _summed(beyond(term))


def elementwise_conditions(condition: Variable) -> Iterator[Variable]:
    """The arrays of conditions that PyMC has reduced to the one value that it checks."""
    if condition.owner and isinstance(condition.owner.op, All | MakeVector | ScalarFromTensor):
        for part in condition.owner.inputs:
            yield from elementwise_conditions(part)
    else:
        yield condition


def _shortfall(condition: Variable, wanted: bool) -> Variable:
    """How far a boolean is from having the wanted value."""
    if condition.owner is None:
        return _ZERO
    op, inputs = condition.owner.op, condition.owner.inputs
    kind = scalar_op(condition)
    if isinstance(kind, COMPARISONS):
        low, high = inputs if isinstance(kind, scalar.LT | scalar.LE) == wanted else inputs[::-1]
        return pt.switch(low > high, pt.cast(low, "float64") - high, 0.0)
    if isinstance(kind, scalar.Invert):
        return _shortfall(inputs[0], not wanted)
    if isinstance(kind, scalar.AND | scalar.OR):
        parts = [_shortfall(x, wanted) for x in inputs]
        return _total(parts) if isinstance(kind, scalar.AND) == wanted else pt.minimum(*parts)
    if isinstance(op, MakeVector) or (isinstance(op, All | Any) and isinstance(op, All) == wanted):
        return _total([_summed(_shortfall(x, wanted)) for x in inputs])
    if isinstance(op, DimShuffle):
        return _summed(_shortfall(inputs[0], wanted))
    if isinstance(op, ScalarFromTensor | SpecifyShape) or isinstance(kind, scalar.Cast):
        return _shortfall(inputs[0], wanted)
    return _ZERO


def _is_impossible(value: Variable) -> bool:
    while value.owner is not None and isinstance(value.owner.op, DimShuffle | Alloc):
        value = value.owner.inputs[0]
    return isinstance(value, Constant) and bool(np.isneginf(value.data).all())


def _total(parts: list[Variable]) -> Variable:
    parts = [part for part in parts if part is not _ZERO]
    return sum(parts[1:], parts[0]) if parts else _ZERO


def _summed(part: Variable) -> Variable:
    return part.sum() if part.ndim else part
