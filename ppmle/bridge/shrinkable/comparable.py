"""Whether the likelihood treats an array's entries alike, so that they must share their units.

They are comparable if they differ only in which observations they belong to: every way from the
array to the likelihood is entry by entry, or picks entries by a vector of indices or by dummies.
A sum over the entries, as in `X @ beta`, lets each have the units of its own column of `X`, and
`theta[0]` lets one play a part of its own.
"""

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor

from ppmle.bridge.density.density import Density
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import is_float

_REARRANGING = (
    *(Alloc, DimShuffle, IncSubtensor, Join, Repeat, Reshape),
    *(CheckAndRaise, SpecifyShape, TypeCastingOp),
)
_SCALING = (scalar.Mul, scalar.TrueDiv, scalar.Pow)
_SINGLED_OUT = "the model picks out some of them by position, so each may play a part of its own"
_WEIGHTED = "each multiplies a predictor of its own, so they may be in different units"
_COMBINED = "the likelihood combines them with each other, so they may be in different units"
_BY_COLUMN = "each belongs to a column with a scale of its own, so they may be in different units"


def why_not_comparable(density: Density, name: str) -> str | None:
    """What stands against shrinking the entries of this parameter together, if anything does."""
    graphs = density.target.graphs
    rv = graphs.model[name]
    if not density.space.is_entrywise(name):
        return "a constraint ties them to each other"
    # With random effects, the density's own terms are integrals; these are the rows' terms.
    terms = {x: graphs.log_densities[x] for x in graphs.responses}
    terms |= {x.graph: x.graph for x in density.target.terms if x.kind == "potential"}
    reached = False
    for source, term in terms.items():
        carrying = {graphs.inputs[rv]}
        # The columns of a continuous response may be different measurements.
        by_column = term.ndim > 1 and source.dtype.startswith("float")
        for node in toposort([term]):
            outputs = [x for x in node.outputs if is_float(x)]
            if outputs and carrying.intersection(node.inputs):
                if reason := _obstacle(density, node, carrying, by_column):
                    return reason
                carrying.update(outputs)
        reached |= term in carrying
    return None if reached else "they reach the data only through random effects"


def _obstacle(
    density: Density, node: Apply, carrying: set[Variable], by_column: bool
) -> str | None:
    op = getattr(node.op, "core_op", node.op)
    others = [x for x in node.inputs if x not in carrying]
    if isinstance(op, Elemwise):
        varying = any(not all(x.type.broadcastable) for x in others)
        return _BY_COLUMN if by_column and varying and isinstance(op.scalar_op, _SCALING) else None
    if isinstance(op, _REARRANGING):
        return None
    if isinstance(op, AdvancedSubtensor):
        single = any(isinstance(x.type, TensorType) and all(x.type.broadcastable) for x in others)
        return _SINGLED_OUT if single or any(x.type.ndim == 0 for x in others) else None
    if isinstance(op, Subtensor):
        return _SINGLED_OUT
    if isinstance(op, Dot) and len(others) == 1:
        axis = -1 if others[0] is node.inputs[0] else max(-2, -others[0].ndim)
        return None if _are_dummies(density, others[0], axis) else _WEIGHTED
    return _COMBINED


def _are_dummies(density: Density, matrix: Variable, axis: int) -> bool:
    """Whether data pick at most one entry for each observation."""
    graphs = density.target.graphs
    if set(ancestors([matrix])) & {*graphs.inputs.values(), *graphs.responses.values()}:
        return False
    values = np.asarray(evaluate([matrix], density.shared)[0])
    return bool(((values == 0) | (values == 1)).all() and values.sum(axis).max() <= 1)
