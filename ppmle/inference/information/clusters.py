"""Clusters of dependent observations, and what their number allows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.observations import per_observation
from ppmle.errors import DataError, ModelError
from ppmle.formatting import listed, unknown_name
from ppmle.inference.resampling.replicates import Units
from ppmle.numerics.objective import Floats, Indices

# With fewer, the clustered sandwich is known to run low.
FEW_CLUSTERS = 30

type Cluster = ArrayLike | Mapping[str, ArrayLike] | Clusters | None


@dataclass(frozen=True, eq=False)
class Clusters:
    """For each observation its cluster, counted from 0, or -1 if it weighs nothing."""

    codes: Indices = field(repr=False)

    @classmethod
    def of(cls, density: Density, cluster: Cluster) -> "Clusters | None":
        """From a user's `cluster=`. One that is parsed already passes through."""
        if cluster is None or isinstance(cluster, Clusters):
            return cluster
        return cls(_codes(density, cluster))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Clusters) and np.array_equal(self.codes, other.codes)

    def __hash__(self) -> int:
        return hash(self.codes.tobytes())

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def df(self) -> int:
        """The degrees of freedom of a variance that is estimated from the clusters."""
        return self.count - 1

    @property
    def cautions(self) -> tuple[str, ...]:
        """A sentence, if the clusters are few."""
        said = (
            f"There are only {self.count} clusters. With so few, clustered standard errors tend to "
            "be too small. Wald intervals and tests correct for that (CR2), but not for the "
            "bias of a scale parameter, whose upper limit may be much too low."
        )
        return (said,) if self.count < FEW_CLUSTERS else ()


def cluster_totals(scores: Floats, weights: Floats, codes: Indices) -> Floats:
    """The weighted sum of each cluster's scores."""
    present = codes >= 0
    weighted = (scores * weights[:, None])[present]
    return np.column_stack([np.bincount(codes[present], column) for column in weighted.T])


def _codes(density: Density, cluster: ArrayLike | Mapping[str, ArrayLike]) -> Indices:
    """For each observation its cluster, counted from 0, or -1 if it weighs nothing.

    `cluster` has a label for each row or observation, or is a dict of such by observed variable.
    """
    units, terms = Units.of(density, "Clustering", clustered=True), density.target.terms
    cluster = density.group_labels(cluster)
    names = [terms[i].name.removesuffix("_observed") for i in units.positions]
    given = dict(cluster) if isinstance(cluster, Mapping) else dict.fromkeys(names, cluster)
    for name in given:
        if name not in names:
            raise unknown_name("cluster", name, names, "observed variable")
    if missing := [name for name in names if name not in given]:
        raise ModelError(f"cluster has no labels for {listed(missing)}. Give them for each.")
    labels = {}
    for i, name in zip(units.positions, names, strict=True):
        values = np.asarray(given[name], object)
        shape = density.term_shapes[i]
        labels[i] = per_observation(density.target.graphs, terms[i], shape, values, "cluster")
    spread, present = units.spread(labels, density.term_shapes), units.weights(density) > 0
    codes = np.full(spread.size, -1)
    codes[present] = pd.factorize(spread[present])[0]
    if (unlabelled := np.flatnonzero(present & (codes < 0))).size:
        raise DataError(
            f"cluster has a missing label for observation {unlabelled[0]} (counting from 0). Give "
            "every observation a cluster, or drop those that have none."
        )
    if codes.max() < 1:
        raise DataError("cluster has only one label. Clustering needs at least two, and many more.")
    return codes
