"""Makes the states of a cumulative sum or a loop the latent variables, in place of its steps.

Each state depends on all the steps before it, which makes their Hessian dense, while that of the
states is banded. In `cumsum(scale * z)` the new variable is `cumsum(z)`, so the scale stays
outside, and can go to zero with no loss of digits. Each change is checked against the graph
that it replaces.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.scan.utils import ScanArgs
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import IncSubtensor

from ppmle.bridge.effects.rewrites.linear_parts import (
    Part,
    assigned,
    latent_of,
    linear_parts,
    product,
)
from ppmle.bridge.effects.rewrites.summands import Example
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.numerics.objective import Floats, Indices

_LEAST_STEPS = 9  # fewer are cheap as a dense block
_AGREEMENT = 1e-7  # between a recursion and its replacement, relative to the largest state


class Centred(NamedTuple):
    """Graphs over the new latent variables, which take the places of the old."""

    graphs: list[Variable]
    log_jacobians: dict[Variable, Variable]  # of the changed variables, entry by entry
    starts: dict[Variable, Floats]


def centre(
    graphs: Sequence[Variable],
    terms: int,
    latents: Mapping[Variable, Floats],
    others: Mapping[Variable, Any],
) -> Centred:
    """Rewrite the recursions that the first `terms` of the graphs need, and all uses of them."""
    result = Centred(list(graphs), {}, dict(latents))
    while True:
        change = _Change(Example({**others, **result.starts}, latents))
        loops = [x.owner for x in change.example.live_ancestors(result.graphs[:terms]) if _loops(x)]
        for node in dict.fromkeys(loops):
            change.rewrite(node, may_substitute=True)
        if not change.outputs:
            return result
        for x in filter(_loops, change.example.live_ancestors(result.graphs[terms:])):
            change.rewrite(x.owner, may_substitute=False)
        if not change.is_right(others):
            return result
        result = change.applied(result)


@dataclass
class _Change:
    """One change of variables, for recursions that do not feed one another."""

    example: Example
    outputs: dict[Variable, Variable] = field(default_factory=dict)  # their new graphs
    new: dict[Variable, Variable] = field(init=False)  # a stand-in for each new variable
    old: dict[Variable, Variable] = field(init=False)  # each old variable, from the stand-ins
    log_jacobians: dict[Variable, Variable] = field(default_factory=dict)
    starts: dict[Variable, Floats] = field(default_factory=dict)
    _taken: dict[Variable, list[tuple[Indices, Any]]] = field(default_factory=dict)
    _may_substitute: bool = True
    _hits: int = 0

    def __post_init__(self) -> None:
        self.new = {z: z.type() for z in self.example.latents}
        self.old = dict(self.new)

    def rewrite(self, node: Apply, *, may_substitute: bool) -> None:
        """Replace the node's outputs, if the change made so far or a further one allows it."""
        if not self.outputs.keys().isdisjoint(ancestors(node.outputs)):
            return
        self._may_substitute, self._hits = may_substitute, 0
        if isinstance(node.op, Scan):
            self.outputs |= self._unrolled(ScanArgs.from_node(node, clone=True))
        elif self.example.shape(node.outputs[0])[axis := node.op.axis or 0] >= _LEAST_STEPS:
            running = self._running_sum(node.inputs[0], axis % node.outputs[0].ndim)
            self.outputs |= {node.outputs[0]: running} if self._hits else {}

    def is_right(self, others: Mapping[Variable, Any]) -> bool:
        """Whether the new graphs have the old ones' values, near the start."""
        given = dict(others)
        for z, stand_in in self.new.items():
            start = self.starts.get(z, self.example(z))
            given[stand_in] = start + 0.01 * np.cos(np.arange(start.size)).reshape(start.shape)
        given |= zip(self.old, evaluate(list(self.old.values()), given), strict=True)
        values = evaluate([*self.outputs, *self.outputs.values()], given)
        pairs = zip(values[: len(self.outputs)], values[len(self.outputs) :], strict=True)
        return all(
            a.shape == b.shape and np.abs(a - b).max() <= _AGREEMENT * np.abs(a).max()
            for a, b in pairs
        )

    def applied(self, before: Centred) -> Centred:
        """All the graphs, after this change."""
        outputs = zip(self.outputs, _replaced([*self.outputs.values()], self.old), strict=True)
        graphs = _replaced(
            [*before.graphs, *before.log_jacobians.values()], self.old | dict(outputs)
        )
        graphs = _replaced(
            [*graphs, *self.log_jacobians.values()], {x: z for z, x in self.new.items()}
        )
        count, log_jacobians = len(before.graphs), dict[Variable, Variable]()
        for z, x in zip([*before.log_jacobians, *self.log_jacobians], graphs[count:], strict=True):
            log_jacobians[z] = log_jacobians[z] + x if z in log_jacobians else x
        return Centred(graphs[:count], log_jacobians, before.starts | self.starts)

    def _running_sum(self, steps: Variable, axis: int) -> Variable:
        shape, total = self.example.shape(steps), []
        parts, rest = linear_parts(steps, self.example), list[Part]()
        for part in parts:
            scale, varying = _split_factors(part, axis)
            if (
                not self.example.is_live(part.array)
                or self.example.shape(part.array)[axis] < _LEAST_STEPS
            ):
                total.append(pt.broadcast_to(part.value, shape).cumsum(axis))
            elif not varying and (inner := self._through(part.array, axis)) is not None:
                total.append(product(scale, inner))
            else:
                rest.append(part)
        views = [part for part in rest if self._is_view(part, axis)]
        rest = [part for part in rest if part not in views]
        for part in views:
            scale, varying = _split_factors(part, axis)
            # What cannot be summed on its own joins the steps of the first new variable that fits.
            absorbed = rest if self.example.shape(part.array) == shape else []
            key = None if absorbed else (axis, *(self.example(x).tobytes() for x in varying))
            if (state := self._state(part.array, key)) is None:
                rest = [*rest, part]
                continue
            if self._claim(part.array, key):
                change = (
                    _differences(state, axis) - sum(x.value for x in absorbed) / product(scale)
                    if absorbed
                    else _differences(state, axis)
                )
                self._substitute(part.array, change, varying)
            total.append(product(scale, state))
            rest, self._hits = [] if absorbed else rest, self._hits + 1
        total += [pt.broadcast_to(part.value, shape).cumsum(axis) for part in rest]
        whole = sum(total[1:], total[0])
        return (
            whole
            if whole.type.broadcastable == steps.type.broadcastable
            else pt.broadcast_to(whole, shape)
        )

    def _through(self, array: Variable, axis: int) -> Variable | None:
        """The running sum of a join, a transpose or a matrix product, from those of its inputs."""
        op, inputs = (array.owner.op, array.owner.inputs) if array.owner else (None, [])
        if isinstance(op, DimShuffle):
            return op(self._running_sum(inputs[0], op.new_order[axis]))
        if isinstance(getattr(op, "core_op", op), Dot):
            left, right = inputs
            if (
                axis != array.ndim - 1
                and not self.example.is_live(right)
                and all(right.type.broadcastable[:-2])
            ):
                return self._running_sum(left, axis) @ right
            if axis == array.ndim - 1 and not self.example.is_live(left):
                return left @ self._running_sum(right, axis)
        if not isinstance(op, Join):
            return None
        pieces = [self._running_sum(x, axis) for x in inputs]
        if op.axis % array.ndim == axis:
            # The last of each piece is taken from the piece itself, so that its ties are few.
            last = (slice(None),) * axis + (slice(-1, None),)
            for k in range(1, len(pieces)):
                pieces[k] += pt.specify_broadcastable(pieces[k - 1][last], axis)
        return pt.concatenate(pieces, op.axis)

    def _unrolled(self, loop: ScanArgs) -> dict[Variable, Variable]:
        """All of a loop's steps at once. Each state that it carries needs a noise of its own."""
        buffers = [*loop.outer_in_mit_sot, *loop.outer_in_sit_sot]
        set_up = all(x.owner and isinstance(x.owner.op, IncSubtensor) for x in buffers)
        if loop.as_while or loop.inner_in_mit_mot or not set_up:
            return {}
        count = int(self.example(loop.n_steps))
        taps = [*loop.mit_sot_in_slices, *([-1] for _ in loop.inner_in_sit_sot)]
        inner = [*loop.inner_in_mit_sot, *([x] for x in loop.inner_in_sit_sot)]
        lags = {
            x: pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for own in inner for x in own
        }
        given = dict(zip(loop.inner_in_non_seqs, loop.outer_in_non_seqs, strict=True)) | lags
        given |= {x: y[:count] for x, y in zip(loop.inner_in_seqs, loop.outer_in_seqs, strict=True)}
        results = [*loop.inner_out_mit_sot, *loop.inner_out_sit_sot, *loop.inner_out_nit_sot]
        if not set(loop.inner_in_shared).isdisjoint(ancestors(results)):
            return {}
        steps = vectorize_graph(results, given)
        outer = [*loop.outer_out_mit_sot, *loop.outer_out_sit_sot, *loop.outer_out_nit_sot]
        for own, history in zip(inner, outer, strict=False):
            self.example.values |= {lags[x]: self.example(history)[-count:] for x in own}
        if (noises := self._noises(steps[: len(buffers)], set(lags.values()))) is None:
            return {}

        histories, lagged = [], {}
        for buffer, own, offsets, (noise, _, scale, _) in zip(
            buffers, inner, taps, noises, strict=True
        ):
            state = product(scale, self._stand_in(noise))
            histories.append(pt.concatenate([buffer.owner.inputs[1], state]))
            for x, tap in zip(own, offsets, strict=True):
                lagged[lags[x]] = histories[-1][tap - min(offsets) :][:count]
        for k in np.argsort([sum(map(self._is_noise, x[1])) for x in noises], kind="stable"):
            noise, rest, scale, varying = noises[k]
            mean = sum((x.value for x in rest), pt.zeros(()))
            change, *varying = _replaced(
                [self._stand_in(noise) - mean / product(scale), *varying], lagged
            )
            if self._claim(noise, "loop"):
                self._substitute(noise, change, varying)
                self._start_at(
                    noise, self.example(outer[k])[-count:] / self.example(product(scale))
                )
        mapped = [
            pt.broadcast_to(x, self.example.shape(y)) if x.ndim < y.ndim else x
            for x, y in zip(steps, outer, strict=True)
        ]
        return dict(
            zip(outer, [*histories, *_replaced(mapped[len(buffers) :], lagged)], strict=True)
        )

    def _noises(
        self, steps: list[Variable], lags: set[Variable]
    ) -> list[tuple[Variable, list[Part], list[Variable], list[Variable]]] | None:
        """For each state: its noise, the rest of its step, and the noise's two sets of factors."""
        parts = [linear_parts(step, self.example) for step in steps]
        found, used = {}, set[bytes]()
        for k in np.argsort([sum(map(self._is_noise, own)) for own in parts], kind="stable"):
            for part in filter(self._is_noise, parts[k]):
                fits = self.example.shape(part.array) == self.example.shape(steps[k])
                place = (
                    repr(id(latent_of(part.array, self.example))).encode()
                    + self._places(part.array).tobytes()
                )
                if fits and place not in used and self._state(part.array, "loop") is not None:
                    rest = [x for x in parts[k] if x is not part]
                    found[k] = part.array, rest, *_split_factors(part, 0)
                    used.add(place)
                    break
        return [found[k] for k in range(len(steps))] if len(found) == len(steps) else None

    def _is_noise(self, part: Part) -> bool:
        return latent_of(part.array, self.example) is not None

    def _is_view(self, part: Part, axis: int) -> bool:
        """Whether a part is some entries of a latent variable, times factors that can be undone."""
        if not self._is_noise(part):
            return False
        varying, shape = (
            map(self.example, _split_factors(part, axis)[1]),
            self.example.shape(part.array),
        )
        return all(x.all() and np.broadcast_shapes(x.shape, shape) == shape for x in varying)

    def _state(self, view: Variable, key: Any) -> Variable | None:
        """The new variable in this place, unless the place is taken for some other purpose."""
        places = self._places(view)
        for taken, purpose in self._taken.get(latent_of(view, self.example), ()):
            if key is not None and purpose == key and np.array_equal(taken, places):
                return self._stand_in(view)
            if np.isin(places, taken, kind="table").any():
                return None
        return self._stand_in(view) if self._may_substitute else None

    def _claim(self, view: Variable, key: Any) -> bool:
        """Take a place that `_state` has allowed. False if it was taken already."""
        places, taken = (
            self._places(view),
            self._taken.setdefault(latent_of(view, self.example), []),
        )
        if any(np.array_equal(places, other) for other, _ in taken):
            return False
        taken.append((places, key))
        return True

    def _substitute(self, view: Variable, change: Variable, divisors: list[Variable]) -> None:
        z = latent_of(view, self.example)
        change, *divisors = _replaced([change, *divisors], self.old)
        self.old[z] = assigned(
            view, z, self.old[z], change / product(divisors) if divisors else change
        )
        if divisors:
            logs = pt.broadcast_to(-pt.log(product(divisors) ** 2) / 2, self.example.shape(view))
            zeros = pt.zeros(self.example.shape(z))
            self.log_jacobians[z] = assigned(view, z, self.log_jacobians.get(z, zeros), logs)

    def _start_at(self, view: Variable, values: Floats) -> None:
        z = latent_of(view, self.example)
        start = self.starts.setdefault(z, self.example(z).copy())
        start.reshape(-1)[self._places(view)] = np.where(np.isfinite(values), values, 0.0)

    def _stand_in(self, view: Variable) -> Variable:
        return _replaced([view], self.new)[0]

    def _places(self, view: Variable) -> Indices:
        z = latent_of(view, self.example)
        numbers = np.arange(self.example(z).size).reshape(self.example.shape(z))
        return evaluate([view], {**self.example.inputs, z: numbers})[0]


def _loops(variable: Variable) -> bool:
    op = variable.owner.op
    return isinstance(op, Scan) or (isinstance(op, CumOp) and op.mode == "add")


def _split_factors(part: Part, axis: int) -> tuple[list[Variable], list[Variable]]:
    """The factors that are the same all along an axis, and the others."""
    same = [x for x in part.factors if not x.ndim or x.type.broadcastable[axis]]
    return same, [x for x in part.factors if x not in same]


def _differences(states: Variable, axis: int) -> Variable:
    first = (slice(None),) * axis + (slice(1),)
    return pt.concatenate([states[first], pt.diff(states, axis=axis)], axis)


def _replaced(graphs: list[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    return clone_replace(graphs, dict(replacements), rebuild_strict=False) if graphs else []
