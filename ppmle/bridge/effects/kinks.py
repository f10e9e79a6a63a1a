"""Finds a kink of the joint density on which the effects' mode could sit.

The graph names the candidates: every branch that an effect can flip, as in `abs` or `maximum`.
Many smooth densities branch for the sake of their digits, so arithmetic decides: the slope must
fall where the branch flips. A kink at which it rises, as at a guard such as `clip(p, 1e-9, 1)`,
is a valley, and no mode lies in one.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Max, Min

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import COMPARISONS, downstream, is_float, scalar_op
from ppmle.numerics.objective import Floats

_REACH = 8.0 ** np.arange(8)  # distances along a line, in the effects' own units
_STEPS = (1e-4, 1e-5)  # a kink's fall in slope is the same over both, and a curve's is not
_LEAST_FALL = 1e-4  # in log-density for a unit of the effects; less cannot hold a mode
_TRIALS = 3  # entries tried for each branch

type Line = Callable[[Variable, float], Any]


def has_kink(
    term: Variable, effects: Mapping[Variable, Floats], others: Mapping[Variable, Any]
) -> bool:
    """Whether the term has one along a line through these values of the effects."""
    rng = np.random.default_rng(0)
    directions = {x: rng.uniform(0.5, 1.5, np.shape(value)) for x, value in effects.items()}

    def along(graph: Variable, distance: float) -> Any:
        moved = {x: value + distance * directions[x] for x, value in effects.items()}
        return np.ravel(evaluate([graph], {**others, **moved})[0])

    for branching, branch in _branches(term, set(effects)):
        felt = _felt(term, branching, {**others, **effects})
        if any(_slope_falls(along, term, x) for x in _flips(along, branch, felt)):
            return True
    return False


def _branches(term: Variable, effects: set[Variable]) -> Iterator[tuple[Variable, Variable]]:
    """Each value that branches on the effects, with an array that says which branch is taken."""
    live = downstream(effects, [term])
    for variable in walk([term], _inputs_but_supports):
        if variable not in live or variable.owner is None:
            continue
        op, inputs = variable.owner.op, variable.owner.inputs
        if not any(is_float(x) and x in live for x in inputs):  # it depends on a shape alone
            continue
        kind = scalar_op(variable)
        if isinstance(op, Max | Min):
            yield variable, pt.argmax(inputs[0] if isinstance(op, Max) else -inputs[0], op.axis)
        elif isinstance(kind, (*COMPARISONS, scalar.Sign)):
            yield variable, variable
        elif isinstance(kind, scalar.Abs):
            yield variable, inputs[0] > 0
        elif isinstance(kind, scalar.Maximum | scalar.Minimum | scalar.Clip):
            yield from ((variable, inputs[0] > other) for other in inputs[1:])


def _inputs_but_supports(variable: Variable) -> list[Variable]:
    """The condition of a check, or of a switch to -inf, is a support boundary and no kink."""
    node = variable.owner
    if node is None or isinstance(node.op, CheckAndRaise):
        return [] if node is None else node.inputs[:1]
    switch = isinstance(scalar_op(variable), scalar.Switch)
    return node.inputs[1:] if switch and any(map(_is_infinite, node.inputs[1:])) else node.inputs


def _is_infinite(variable: Variable) -> bool:
    while variable.owner is not None and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and bool(np.isinf(variable.data).all())


def _felt(term: Variable, branching: Variable, values: Mapping[Variable, Any]) -> Any:
    """The entries of a branch that the term uses: a censored row ignores the density's."""
    before, own = map(np.asarray, evaluate([term, branching], values))
    if before.size != own.size:
        return True
    changed = ~own if own.dtype == bool else own + 1
    after = evaluate([term], {**values, branching: changed})[0]
    return ~np.isclose(before, after, rtol=1e-9, atol=1e-9).ravel()


def _flips(along: Line, branch: Variable, among: Any) -> Iterator[float]:
    """The distances at which a few entries of the branch flip, by bisection."""
    if not np.any(among):
        return
    first, tried = along(branch, 0.0), 0
    for far in (side * reach for reach in _REACH for side in (1, -1)):
        flipped = (along(branch, far) != first) & among
        entries, among = np.flatnonzero(flipped), among & ~flipped
        for entry in entries[:: max(1, entries.size // 2)][: _TRIALS - tried]:
            low, high, tried = 0.0, far, tried + 1
            while abs(high - low) > 1e-3 * _STEPS[-1]:
                middle = (low + high) / 2
                same = along(branch, middle)[entry] == first[entry]
                low, high = (middle, high) if same else (low, middle)
            yield high
        if tried == _TRIALS or not among.any():
            return


@np.errstate(invalid="ignore")
def _slope_falls(along: Line, term: Variable, distance: float) -> bool:
    middle = along(term, distance)
    wide, narrow = (
        (2 * middle - along(term, distance + h) - along(term, distance - h)) / h for h in _STEPS
    )
    rounding = 1e-14 * np.abs(middle) / _STEPS[-1]
    return bool(((narrow > _LEAST_FALL + rounding) & (np.abs(wide - narrow) < narrow / 2)).any())
