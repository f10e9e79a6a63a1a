"""Makes the totals of a cumulative sum the latent variables, in place of its steps.

In `cumsum(scale * z)` the new variable is `cumsum(z)`. The scale stays outside, so it can go to
zero with no loss of digits.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from ppmle.bridge.effects.rewrites.change_of_variables import Change
from ppmle.bridge.effects.rewrites.linear_parts import Part, latent_of, linear_parts, product

_LEAST_STEPS = 9  # fewer are cheap as a dense block


def centred_sum(node: Apply, change: Change) -> dict[Variable, Variable]:
    """A new graph for the node's output, unless none of its steps is a latent variable."""
    (steps,), (total,), rewriter = node.inputs, node.outputs, _RunningSum(change)
    rewritten = rewriter.of(steps, (node.op.axis or 0) % total.ndim)
    return {total: rewritten} if rewriter.gained else {}


class _RunningSum:
    def __init__(self, change: Change) -> None:
        self._change, self._example, self.gained = change, change.example, False

    def of(self, steps: Variable, axis: int) -> Variable:
        """The sum of each linear part's own running sum."""
        shape, totals = self._example.shape(steps), []
        views, rest = list[Part](), list[Part]()
        for part in linear_parts(steps, self._example):
            scale, varying = part.factors_along(axis)
            short = self._example.shape(part.array)[axis] < _LEAST_STEPS
            if short or not self._example.is_live(part.array):
                totals.append(pt.broadcast_to(part.value, shape).cumsum(axis))
            elif not varying and (inner := self._through(part.array, axis)) is not None:
                totals.append(product(scale, inner))
            else:
                (views if self._is_view(part, axis) else rest).append(part)
        for part in views:
            # What cannot be summed on its own joins the steps of the first new variable that fits.
            absorbed = rest if self._example.shape(part.array) == shape else []
            if (total := self._substituted(part, absorbed, axis)) is None:
                rest.append(part)
            else:
                totals.append(total)
                absorbed.clear()
        totals += [pt.broadcast_to(part.value, shape).cumsum(axis) for part in rest]
        whole = sum(totals[1:], totals[0])
        alike = whole.type.broadcastable == steps.type.broadcastable
        return whole if alike else pt.broadcast_to(whole, shape)

    def _substituted(self, part: Part, absorbed: list[Part], axis: int) -> Variable | None:
        """The running sum of a view and of the `absorbed` parts, from a new variable."""
        scale, varying = part.factors_along(axis)
        purpose = None if absorbed else (axis, *(self._example(x).tobytes() for x in varying))
        if not self._change.allows(part.array, purpose):
            return None
        totals, first = self._change.new(part.array), (slice(None),) * axis + (slice(1),)
        steps = pt.concatenate([totals[first], pt.diff(totals, axis=axis)], axis)
        for other in absorbed:
            steps -= other.value / product(scale)
        self._change.substitute(part.array, purpose, steps, varying)
        self.gained = True
        return product(scale, totals)

    def _through(self, array: Variable, axis: int) -> Variable | None:
        """The running sum of a join, a transpose or a matrix product, from those of its inputs."""
        op, inputs = (array.owner.op, array.owner.inputs) if array.owner else (None, [])
        if isinstance(op, DimShuffle):
            return op(self.of(inputs[0], op.new_order[axis]))
        if isinstance(getattr(op, "core_op", op), Dot):
            (left, right), last = inputs, axis == array.ndim - 1
            if last and not self._example.is_live(left):
                return left @ self.of(right, axis)
            if not last and not self._example.is_live(right) and all(right.type.broadcastable[:-2]):
                return self.of(left, axis) @ right
        if not isinstance(op, Join):
            return None
        chunks, end = [self.of(x, axis) for x in inputs], (slice(None),) * axis + (slice(-1, None),)
        if op.axis % array.ndim == axis:
            for k in range(1, len(chunks)):
                chunks[k] += pt.specify_broadcastable(chunks[k - 1][end], axis)
        return pt.concatenate(chunks, op.axis)

    def _is_view(self, part: Part, axis: int) -> bool:
        """Whether a part is some entries of a latent variable, times factors that can be undone."""
        if latent_of(part.array, self._example) is None:
            return False
        varying, shape = part.factors_along(axis)[1], self._example.shape(part.array)
        values = map(self._example, varying)
        return all(x.all() and np.broadcast_shapes(x.shape, shape) == shape for x in values)
