"""Keeps a search out of the region where a density's log-gamma terms cancel to pure rounding.

The beta and the gamma subtract terms that `gamma_ratios` cannot pair. At a vast shape the result
is noise, or a smooth and wrong number that can exceed the true maximum.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise

LARGEST_SHAPE = 1e8
_SHAPES: dict[type, int] = {scalar.GammaLn: 1, scalar.BetaInc: 2}  # their leading arguments


def undefined_where_vast(term: Variable) -> Variable:
    """The term, made NaN where a shape parameter is too large for its digits to survive."""
    shapes = [
        (v, x)
        for v in ancestors([term])
        for x in (v.owner.inputs[: _SHAPES.get(type(scalar_op(v)), 0)] if v.owner else ())
        if _is_float(x)
    ]
    largest = LARGEST_SHAPE if len(shapes) > 1 else 1e5 * LARGEST_SHAPE
    limited: dict[Variable, Variable] = {}
    for v, x in shapes:
        if not _adds_a_count(x):
            value = limited[v] if v in limited else v.owner.op(*v.owner.inputs)
            limited[v] = value + undefined_from(x, largest)
    return graph_replace(term, limited) if limited else term


def undefined_from(shape: Variable, largest: float) -> Variable:
    """Zero, or NaN where the shape has reached its limit."""
    return pt.switch(shape < largest, 0.0, np.nan)


def _adds_a_count(variable: Variable) -> bool:
    """Counts may rightly be vast."""
    if isinstance(scalar_op(variable), scalar.Add | scalar.Sub | scalar.Cast):
        return any(map(_adds_a_count, variable.owner.inputs))
    return not _is_float(variable) and not isinstance(variable, Constant)


def scalar_op(variable: Variable) -> object:
    """The elementwise operation that made the variable, if one did."""
    op = variable.owner and variable.owner.op
    return op.scalar_op if isinstance(op, Elemwise) else None


def _is_float(variable: Variable) -> bool:
    return variable.dtype.startswith("float")
