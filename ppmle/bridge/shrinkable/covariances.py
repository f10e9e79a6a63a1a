"""Observed multivariate normals whose covariance the model leaves wholly free."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import MvNormalRV

from ppmle.bridge.density.density import Density
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.labels import Labels


@dataclass(frozen=True, kw_only=True, eq=False)
class Multivariate:
    """The rows of one observed variable, less their mean where that is not simply the average."""

    name: str
    columns: list[Any]
    rows: np.ndarray
    centred: bool  # a known or regressed mean has been taken off
    covariance: Variable
    density: Density

    def covariance_at(self, values: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """At these declared values of the free variables. None if they are not enough."""
        found = _value(self.density, self.covariance, values)
        return None if found is None else found.reshape(found.shape[-2:])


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
            covariance=cov,
            density=density,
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
