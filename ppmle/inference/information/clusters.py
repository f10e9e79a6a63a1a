"""Clusters of dependent observations, and what their number allows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.observations import per_observation
from ppmle.errors import DataError, ModelError
from ppmle.inference.resampling.units import Units
from ppmle.naming import listed, unknown_name
from ppmle.numerics.objective import Flags, Floats, Indices

# With fewer, the clustered sandwich is known to run low, even beside a t quantile.
FEW_CLUSTERS = 30
# Of an estimate's variance, the share that the sandwich may be blind to. Two equal clusters hide a
# half, which G / (G - 1) restores. One treated cluster hides over four fifths, which nothing does.
_MOST_HIDDEN = 0.8
_LEAST_LEVERAGE = 0.05  # a cluster with less hides at most this share of any variance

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
            f"There are only {self.count} clusters. With so few, clustered standard errors are "
            "unreliable and tend to be too small. Intervals and tests allow for "
            f"{self.df} degree{'s' * (self.df > 1)} of freedom, and may still be too confident."
        )
        return (said,) if self.count < FEW_CLUSTERS else ()

    def leverage(self, scores: Floats, weights: Floats) -> "Leverage":
        """How far the fit absorbs each cluster's own errors, judged by its scores' products."""
        scores = scores * np.sqrt(weights)[:, None]
        whitened, lengths, axes = np.linalg.svd(scores, full_matrices=False)
        present = self.codes >= 0
        traces = np.bincount(self.codes[present], (whitened[present] ** 2).sum(axis=1))
        hidden = np.zeros((len(lengths), len(lengths)))
        for cluster in np.flatnonzero(traces > _LEAST_LEVERAGE):
            own = whitened[self.codes == cluster]
            hidden += np.linalg.multi_dot([own.T, own, own.T, own])
        return Leverage(axes.T * lengths, hidden)


@dataclass(frozen=True)
class Leverage:
    """The part of the scores' variance that their totals by cluster cannot show.

    A parameter that one cluster alone determines is fitted so that this cluster's score is zero.
    With J the sum of the scores' products and J_g a cluster's part, the totals' products have mean
    J - sum(J_g J^-1 J_g) for independent data. That is the bias which CR2 undoes (Bell and
    McCaffrey 2002).
    """

    factor: Floats  # of J
    hidden: Floats  # the sum, along the columns of `factor`

    def hides(self, influences: Floats) -> Flags:
        """For each estimate, given as its weights on the scores: is its sandwich meaningless?"""
        whitened = influences @ self.factor
        lost = ((whitened @ self.hidden) * whitened).sum(axis=1)
        return lost > _MOST_HIDDEN * (whitened**2).sum(axis=1)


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
