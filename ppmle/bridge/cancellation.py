"""Keeps a search out of the region where a density's log-gamma terms cancel to pure rounding.

The negative binomial and Student's t subtract such terms. Far towards their limits the result
is noise, or a smooth and wrong number that can exceed the true maximum.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

LARGEST_SHAPE = 1e8


def undefined_where_vast(term: Variable) -> Variable:
    """The term, made NaN where a shape parameter is too large for its digits to survive."""
    gammas = [
        v
        for v in ancestors([term])
        if isinstance(_scalar_op(v), scalar.GammaLn) and _is_float(v.owner.inputs[0])
    ]
    largest = LARGEST_SHAPE if len(gammas) > 1 else 1e5 * LARGEST_SHAPE
    limited = {
        v: pt.gammaln(x) + pt.switch(x < largest, 0.0, np.nan)
        for v in gammas
        if not _adds_a_count(x := v.owner.inputs[0])
    }
    return graph_replace(term, limited) if limited else term


def _adds_a_count(variable: Variable) -> bool:
    """Counts may rightly be vast."""
    if isinstance(_scalar_op(variable), scalar.Add | scalar.Sub | scalar.Cast):
        return any(map(_adds_a_count, variable.owner.inputs))
    return not _is_float(variable) and not isinstance(variable, Constant)


def _scalar_op(variable: Variable) -> object:
    return getattr(variable.owner and variable.owner.op, "scalar_op", None)


def _is_float(variable: Variable) -> bool:
    return variable.dtype.startswith("float")
