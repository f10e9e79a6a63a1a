"""A survival function that PyMC writes as one less a distribution function, written directly.

A censored Weibull or exponential term is `log1mexp(log1mexp(-z))`, which is just `-z`. As written
it is -inf from `z = 745`, and takes several times as long as all the rest of the density.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import SpecifyShape

from ppmle.bridge.graph.nodes import scalar_op


def with_direct_survival(term: Variable) -> Variable:
    """The term with each such pair cancelled."""
    outer = (v for v in ancestors([term]) if isinstance(scalar_op(v), scalar.Log1mexp))
    direct = {v: x for v in outer if (x := _complement(v.owner.inputs[0])) is not None}
    # Where one lies inside another, the inner one alone is replaced.
    alone = {v: x for v, x in direct.items() if direct.keys().isdisjoint(ancestors([x]))}
    return graph_replace(term, alone) if alone else term


def _complement(log_probability: Variable) -> Variable | None:
    """The log of one less the probability, if the graph has that at hand."""
    node, op = log_probability.owner, scalar_op(log_probability)
    if isinstance(op, scalar.Log1mexp):
        (x,) = node.inputs
        return pt.switch(x > 0, np.nan, x)
    if node is not None and isinstance(node.op, CheckAndRaise | SpecifyShape):
        inner = _complement(node.inputs[0])
        return None if inner is None else node.op(inner, *node.inputs[1:])
    if isinstance(op, scalar.Switch):  # below the support, the probability is zero
        condition, *branches = node.inputs
        zero = [isinstance(x, Constant) and np.isneginf(x.data).all() for x in branches]
        if sum(zero) == 1 and (inner := _complement(branches[zero.index(False)])) is not None:
            pairs = zip(branches, zero, strict=True)
            return pt.switch(condition, *(pt.zeros_like(x) if own else inner for x, own in pairs))
    return None
