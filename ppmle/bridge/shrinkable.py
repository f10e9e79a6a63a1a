"""What a model offers to shrink: arrays of comparable entries, and covariances that are free."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, IncSubtensor, Subtensor

from ppmle.bridge.density.density import Density
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import is_float
from ppmle.bridge.graph.sparsity import UNCHANGING
from ppmle.bridge.model.labels import Labels

_REARRANGING = (Alloc, DimShuffle, IncSubtensor, Join, Repeat, Reshape, *UNCHANGING)
_SCALING = (scalar.Mul, scalar.TrueDiv, scalar.Pow)
_SINGLED_OUT = "the model picks out some of them by position, so each may play a part of its own"
_WEIGHTED = "each multiplies a predictor of its own, so they may be in different units"
_COMBINED = "the likelihood combines them with each other, so they may be in different units"
_BY_COLUMN = "each belongs to a column with a scale of its own, so they may be in different units"


def why_not_comparable(density: Density, name: str) -> str | None:
    """What stands against shrinking the entries of this parameter together, if anything does.

    The likelihood must treat them alike, so that they share their units. They are comparable if
    they differ only in which observations they belong to: every way from the array to the
    likelihood is entry by entry, or picks entries by a vector of indices or by dummies. A sum over
    the entries, as in `X @ beta`, lets each have the units of its own column of `X`, and `theta[0]`
    lets one play a part of its own.
    """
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Multivariate:
    """The rows of one observed variable, less their mean where that is not simply the average."""

    name: str
    columns: list[Any]
    rows: np.ndarray
    centred: bool  # a known or regressed mean has been taken off
    # At declared values of the free variables. None if they are not enough.
    covariance_at: Callable[[Mapping[str, np.ndarray]], np.ndarray | None]


def free_covariances(
    density: Density, estimate: Mapping[str, np.ndarray]
) -> Iterator[Multivariate]:
    """`estimate` holds the declared values of the parameters, which a regression's mean needs."""
    graphs, shapes = density.target.graphs, density.space.labels.shapes

    def size(expression: Variable) -> int:
        return sum(int(np.prod(shapes.get(rv.name, 0))) for rv in _free(density, expression))

    for rv, data, weight in zip(
        graphs.responses, density.data.responses, density.data.weights, strict=False
    ):
        if not isinstance(rv.owner.op, MvNormalRV) or np.ndim(data) != 2:
            continue
        (mean, cov), rows = rv.owner.op.dist_params(rv.owner), np.asarray(data, float)
        p = rows.shape[1]
        if p < 2 or size(cov) < p * (p + 1) // 2 or not all(cov.type.broadcastable[:-2]):
            continue
        centred = size(mean) < p or not all(mean.type.broadcastable[:-1])
        centre = _value(density, mean, estimate) if centred else 0.0
        counts = np.ones(len(rows)) if weight is None else np.ravel(weight)
        if centre is None or counts.size != len(rows) or (counts % 1).any():
            continue
        labels = Labels.of(graphs.model, {rv.name: rows.shape})
        yield Multivariate(
            name=rv.name,
            columns=list(labels.coords[labels.dims[rv.name][1]]),
            rows=np.repeat(rows - centre, counts.astype(int), axis=0),
            centred=centred,
            covariance_at=partial(_value, density, cov.reshape((p, p))),
        )


def _free(density: Density, expression: Variable) -> list[Variable]:
    variables = density.target.graphs.model.basic_RVs
    return [x for x in ancestors([expression], blockers=variables) if x in variables]


def _value(
    density: Density, expression: Variable, values: Mapping[str, np.ndarray]
) -> np.ndarray | None:
    given = {rv: np.asarray(values.get(rv.name, np.nan)) for rv in _free(density, expression)}
    if not all(np.isfinite(x).all() for x in given.values()):
        return None
    return np.asarray(evaluate([expression], {**density.shared, **given})[0])
