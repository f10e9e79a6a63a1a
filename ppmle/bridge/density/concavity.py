"""Proves from its graph that a log-density is concave, so that a smooth maximum is the highest.

The rules of composition are those of disciplined convex programming (Grant, Boyd and Ye 2006),
with their like for log-concave and log-convex factors. An operation with no rule ends the proof.
A location and a scale are also tried in Olsen's (1978) coordinates, the locations over the scale
and one over the scale, which have the same maxima.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import LogSoftmax

from ppmle.bridge.graph.evaluate import evaluate, failed_check_value
from ppmle.bridge.graph.indexing import UPDATES
from ppmle.bridge.graph.nodes import COMPARISONS, is_float, scalar_op
from ppmle.bridge.graph.sparsity import REARRANGING, UNCHANGING


@dataclass(frozen=True)
class _Facts:
    """What holds for every entry of an array, as a function of the parameters.

    Where anything is known, an entry is finite at every point or the same at every point, but for
    any `gaps`. So is the logarithm that `floor`, `ceiling` or `log_convex` speaks of.
    """

    convex: bool = False
    concave: bool = False
    floor: float | None = None  # the entry less this number is log-concave
    ceiling: float | None = None  # this number less the entry is log-concave
    log_convex: bool = False
    gaps: bool = False  # it is as described, except where a support makes it impossible
    # In Olsen's coordinates.
    location: bool = False  # over the scale, it is affine
    is_log_scale: bool = False
    scale_power: float | None = None  # it is a constant times this power of the scale

    @property
    def affine(self) -> bool:
        return self.convex and self.concave


_UNKNOWN, _AFFINE = _Facts(), _Facts(convex=True, concave=True)
_CONSTANT = _Facts(convex=True, concave=True, location=True)
# Distribution functions of log-concave densities, and their ranges (Bagnoli and Bergstrom 2005).
_SIGMOIDS: dict[type, tuple[float, float]] = {
    scalar.Sigmoid: (0.0, 1.0),
    scalar.Erf: (-1.0, 1.0),
    scalar.Erfc: (0.0, 2.0),
    scalar.Tanh: (-1.0, 1.0),
}
_POWERS: dict[type, float] = {scalar.Sqr: 2.0, scalar.Sqrt: 0.5, scalar.Reciprocal: -1.0}


@dataclass(frozen=True)
class Proof:
    """Whether the terms were proved concave, and the signs of the data that this rests on."""

    concave: bool
    signs: Mapping[Variable, int | None]

    def applies_to(self, values: Mapping[Variable, Any]) -> bool:
        """Whether the answer is the same for these values of the data."""
        return all(_sign(x, values) == sign for x, sign in self.signs.items())


def prove_concave(
    terms: Sequence[Variable], parameters: Sequence[Variable], values: Mapping[Variable, Any]
) -> Proof:
    """`values` are those of the data, and any for the parameters, of which only shapes matter.

    The terms may be -inf beyond a support of any shape. Wherever they are finite they equal a
    function that is concave everywhere, so a maximum inside the support is the highest.
    """
    nodes = list(toposort(terms))
    signs: dict[Variable, int | None] = {}

    def sign_of(array: Variable) -> int | None:
        if array not in signs:
            signs[array] = _sign(array, values)
        return signs[array]

    plain = dict.fromkeys(parameters, _AFFINE)
    locations = dict.fromkeys(parameters, _Facts(location=True))
    scales = (x for x in parameters if np.size(values[x]) == 1)
    olsen = (locations | {x: _Facts(convex=True, is_log_scale=True)} for x in scales)
    for known in (plain, *olsen):
        reader = _Reader(known, sign_of)
        for node in nodes:
            reader.read(node)
        if all(known.get(term, _CONSTANT).concave for term in terms):
            return Proof(True, signs)
    return Proof(False, signs)


def _sign(array: Variable, values: Mapping[Variable, Any]) -> int | None:
    """1 if no entry is negative, -1 if none is positive, and otherwise None."""
    (entries,) = evaluate([array], values)
    return 1 if np.all(entries >= 0) else -1 if np.all(entries <= 0) else None


class _Reader:
    """Follows the facts through a graph. What is not `known` does not vary with the parameters."""

    def __init__(
        self, known: dict[Variable, _Facts], sign_of: Callable[[Variable], int | None]
    ) -> None:
        self.known, self.sign_of = known, sign_of

    def read(self, node: Apply) -> None:
        """Note what is known of the node's outputs."""
        varying = [self.known[x] for x in node.inputs if x in self.known]
        if not varying or self._is_settled(node):
            return
        facts = self._facts(node) if all(map(is_float, node.outputs)) else _UNKNOWN
        if any(x.gaps for x in varying):
            facts = replace(facts, gaps=True)
        self.known |= dict.fromkeys(node.outputs, facts)

    def _of(self, array: Variable) -> _Facts:
        return self.known.get(array, _CONSTANT)

    def _is_settled(self, node: Apply) -> bool:
        """Whether it takes a shape, or compares with a limit that no entry can reach or leave."""
        op, first = scalar_op(node.outputs[0]), self._of(node.inputs[0])
        if isinstance(node.op, Shape | Shape_i) or isinstance(op, scalar.Second):
            # The shape of an unknown array may vary too, as that of `x[x > 0]` does.
            fixed = replace(first, gaps=False) != _UNKNOWN
            return fixed and self.known.keys().isdisjoint(node.inputs[1:])
        if not isinstance(op, (*COMPARISONS, scalar.EQ, scalar.NEQ)):
            return False
        array, other = node.inputs if node.inputs[0] in self.known else node.inputs[::-1]
        facts, limit = self.known[array], _number(other)
        if limit is None or facts.gaps:
            return False
        if np.isinf(limit):
            return facts.convex or facts.concave
        return limit in (facts.floor, facts.ceiling) or (limit == 0 and facts.log_convex)

    def _facts(self, node: Apply) -> _Facts:
        op = scalar_op(node.outputs[0]) or getattr(node.op, "core_op", node.op)
        inputs, first = node.inputs, self._of(node.inputs[0])
        if isinstance(op, scalar.Switch):
            return self._switched(*inputs)
        if isinstance(op, scalar.Add):
            return self._added(inputs)
        if isinstance(op, scalar.Sub):
            return self._added(inputs[:1], inputs[1])
        if isinstance(op, scalar.Mul):
            return self._multiplied(inputs)
        if isinstance(op, scalar.TrueDiv):
            return self._multiplied(inputs[:1], inputs[1])
        if isinstance(op, Dot):
            return _totalled(self._multiplied(inputs))
        if isinstance(op, scalar.Second):
            return _UNKNOWN if first == _UNKNOWN else self._of(inputs[1])
        if isinstance(op, Join | MakeVector):
            return reduce(_either, map(self._of, inputs))
        arrays = 2 if isinstance(op, UPDATES) else 1
        if any(x in self.known for x in inputs[arrays:]):
            # Where a check fails, the value is -inf.
            failing = isinstance(op, CheckAndRaise) and failed_check_value(node) == -np.inf
            return _Facts(concave=first.concave, gaps=True) if failing else _UNKNOWN
        if isinstance(op, UPDATES):
            return _totalled(_either(first, self._of(inputs[1])))
        if isinstance(op, (*REARRANGING, *UNCHANGING, scalar.Cast, scalar.Identity)):
            return first
        if isinstance(op, Sum) or (isinstance(op, CumOp) and op.mode == "add"):
            return _totalled(first)
        if isinstance(op, scalar.Pow):
            return _raised(first, _number(inputs[1]))
        return _function_of(op, first)

    def _switched(self, condition: Variable, *branches: Variable) -> _Facts:
        if condition not in self.known:
            return _either(*map(self._of, branches))
        possible = [x for x in branches if _number(x) != -np.inf]
        concave = len(possible) == 1 and self._of(possible[0]).concave
        return _Facts(concave=concave, gaps=True)

    def _added(self, added: Sequence[Variable], less: Variable | None = None) -> _Facts:
        parts = [self.known[x] for x in added if x in self.known]
        constants = [x for x in added if x not in self.known]
        numbers = list(map(_number, constants))
        if less in self.known:
            parts.append(_scaled(self.known[less], -1, -1.0))
        elif less is not None:
            numbers.append(None if (number := _number(less)) is None else -number)
        facts = _totalled(reduce(_either, parts))
        if facts.log_convex and (less is not None or any(self.sign_of(x) != 1 for x in constants)):
            facts = replace(facts, log_convex=False)
        if len(parts) > 1 or None in numbers:
            return facts
        shift = sum(filter(None, numbers))
        floor, ceiling = (x if x is None else x + shift for x in (parts[0].floor, parts[0].ceiling))
        return replace(facts, floor=floor, ceiling=ceiling)

    def _multiplied(self, factors: Sequence[Variable], divisor: Variable | None = None) -> _Facts:
        varying = [x for x in factors if x in self.known]
        parts = [self.known[x] for x in varying]
        constants = [x for x in factors if x not in self.known]
        numbers = list(map(_number, constants))
        if divisor in self.known:
            parts.append(_raised(self.known[divisor], -1.0))
        elif divisor is not None:
            constants.append(divisor)
            numbers.append(1 / number if (number := _number(divisor)) else None)
        facts = reduce(_product, parts)
        if facts in (_AFFINE, _UNKNOWN, _Facts(location=True)):  # no sign could change these
            return facts
        signs = list(map(self.sign_of, constants))
        sign = None if None in signs else int(np.prod(np.array(signs)))
        return _scaled(facts, sign, None if None in numbers else float(np.prod(np.array(numbers))))


def _number(array: Variable) -> float | None:
    """The value of a constant that has one entry."""
    single = isinstance(array, Constant) and np.size(array.data) == 1
    return float(np.asarray(array.data).item()) if single else None


def _either(a: _Facts, b: _Facts) -> _Facts:
    """For entries that are each taken from one array or the other."""
    return _Facts(
        convex=a.convex and b.convex,
        concave=a.concave and b.concave,
        floor=a.floor if a.floor == b.floor else None,
        ceiling=a.ceiling if a.ceiling == b.ceiling else None,
        log_convex=a.log_convex and b.log_convex,
        location=a.location and b.location,
    )


def _totalled(x: _Facts) -> _Facts:
    """For sums of such entries."""
    return _Facts(convex=x.convex, concave=x.concave, log_convex=x.log_convex, location=x.location)


def _scaled(x: _Facts, sign: int | None, number: float | None) -> _Facts:
    """Times constants of this sign, which may be one known `number`."""
    if sign is None:
        return _Facts(x.affine, x.affine, location=x.location, scale_power=x.scale_power)
    limits = [
        None if limit is None or (limit and number is None) else limit and limit * (number or 0.0)
        for limit in (x.floor, x.ceiling)
    ]
    (convex, concave), (floor, ceiling) = (x.convex, x.concave)[::sign], limits[::sign]
    return _Facts(
        convex=convex,
        concave=concave,
        floor=floor,
        ceiling=ceiling,
        log_convex=x.log_convex and sign == 1,
        location=x.location,
        scale_power=x.scale_power,
    )


def _product(a: _Facts, b: _Facts) -> _Facts:
    if (a.location and b.scale_power == -1) or (b.location and a.scale_power == -1):
        return _AFFINE
    log_convex = a.log_convex and b.log_convex
    floor = 0.0 if a.floor == b.floor == 0 else None
    return _Facts(convex=log_convex, log_convex=log_convex, floor=floor)


def _raised(x: _Facts, exponent: float | None) -> _Facts:
    if not exponent or not np.isfinite(exponent):
        return _UNKNOWN
    log_convex, log_concave = (x.log_convex, x.floor == 0)[:: 1 if exponent > 0 else -1]
    power = x.scale_power and x.scale_power * exponent
    return _Facts(
        convex=log_convex or power == -1 or (x.affine and exponent > 0 and exponent % 2 == 0),
        concave=power == -1,
        floor=0.0 if log_concave else None,
        log_convex=log_convex,
        scale_power=power,
    )


def _function_of(op: object, x: _Facts) -> _Facts:
    """The rules for functions of one array."""
    if isinstance(op, scalar.Neg):
        return _scaled(x, -1, -1.0)
    if isinstance(op, scalar.Exp):
        return _Facts(
            convex=x.convex,
            log_convex=x.convex,
            floor=0.0 if x.concave else None,
            ceiling=1.0 if x.ceiling == 0 else None,  # as in the complementary log-log
            scale_power=1.0 if x.is_log_scale else None,
        )
    if isinstance(op, scalar.Log):
        return _Facts(convex=x.log_convex, concave=x.floor == 0)
    if isinstance(op, scalar.Log1p):
        return _Facts(convex=x.log_convex, concave=x.floor == -1)
    if isinstance(op, scalar.Log1mexp):
        return _Facts(concave=x.ceiling == 0)
    if isinstance(op, scalar.Softplus):
        return _Facts(convex=x.convex)
    if isinstance(op, scalar.Abs):
        return _Facts(convex=x.affine)
    if isinstance(op, LogSoftmax):
        return _Facts(concave=x.affine)
    if type(op) in _SIGMOIDS and x.affine:
        floor, ceiling = _SIGMOIDS[type(op)]
        return _Facts(floor=floor, ceiling=ceiling)
    return _raised(x, _POWERS.get(type(op)))
