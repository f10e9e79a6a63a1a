"""The bias-reduced clustered sandwich (CR2), and its Satterthwaite degrees of freedom.

A fit absorbs part of each cluster's errors, and most of those of a large or unusual cluster. On
axes that make the whole information the identity, let H be a cluster's share of it. If the model
is right, the cluster's total score at the estimate has variance H - H^2, and multiplying it by
(I - H)^(-1/2) restores H. In a linear regression this is exactly the estimator of Bell and
McCaffrey (2002), and the test of several restrictions that of Pustejovsky and Tipton (2018).
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppmle.arguments import DEFAULT_SEED, stream
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Kernel, cached_on_kernel
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.errors import NotApplicable
from ppmle.inference.information.clusters import Clusters, cluster_totals
from ppmle.inference.information.response_rules import ResponseRule, find_blocks, node_moments
from ppmle.inference.information.scores import by_any_method
from ppmle.inference.resampling.replicates import Units, simulated_batches
from ppmle.inference.solution.budget import affordable_refits
from ppmle.numerics.compilation import Compiled, on_device
from ppmle.numerics.objective import Flags, Floats, Indices

# Of an estimate's variance, the share that the sandwich may be blind to. Two equal clusters hide a
# half, which CR2 restores. One treated cluster hides over four fifths, which nothing does.
_MOST_HIDDEN = 0.8
_WHOLE = 1 - 1e-7  # a share above this is all of a direction, as for a cluster's own intercept
_MOST_SCORES = 2e5  # rows times parameters. With more, the scores' own products are precise enough
_LEAST_REFITS = 50  # affordable, for the groups' information to be simulated
_LEAST_SIMULATED = 400
_MOST_SIMULATED = 8000  # data sets, which give each group's information to under 2%
_MOST_WORK, _MOST_VALUES = 1e9, 4e6  # for the degrees of freedom of many quantities; in one array


class _Shares(NamedTuple):
    """Each cluster's share of the information, by its principal axes. A cluster's are adjacent."""

    root: Floats  # takes an estimate's weights on the scores to the whitened axes
    axes: Floats
    values: Floats
    owners: Indices

    @property
    def inflation(self) -> Floats:
        """(I - H)^(-1/2) along each axis, as a pseudo-inverse."""
        return np.where(self.values < _WHOLE, 1 / np.sqrt(1 - np.minimum(self.values, _WHOLE)), 0.0)

    def by_cluster(self, values: Floats) -> Floats:
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.owners, prepend=-1)))


@dataclass(frozen=True, eq=False)
class BiasReduced:
    """Its methods take estimates as rows of `influences`: their weights on the scores."""

    density: Density
    point: Floats
    basis: Floats
    clusters: Clusters
    scores: Floats  # each observation's, along `basis`
    weights: Floats

    def factor(self, influences: Floats) -> Floats:
        """A row for each estimate, whose products are the CR2 covariances."""
        return influences @ self._shares.root @ self._filling

    def hides(self, influences: Floats) -> Flags:
        """For each estimate: does one cluster all but decide it, so that no sandwich means much?"""
        shares, whitened = self._shares, influences @ self._shares.root
        absorbed = shares.axes * shares.values[:, None]
        lost = ((whitened @ (absorbed.T @ absorbed)) * whitened).sum(axis=1)
        return lost > _MOST_HIDDEN * (whitened**2).sum(axis=1)

    def df(self, influences: Floats) -> Floats:
        """Each estimate's degrees of freedom. Beyond the work that is cheap, a lower bound."""
        shares, most = self._shares, min(self._shares.values.max(), _WHOLE)
        df = np.full(len(influences), max((1 - most) / most, 1.0))
        exact = max(int(_MOST_WORK // shares.axes.size), 2 * self.point.size)
        together = max(int(_MOST_VALUES // shares.axes.size), 1)
        for first in range(0, min(exact, len(df)), together):
            part = slice(first, first + together)
            df[part] = self._matched_df(influences[part, None])
        return df

    def joint_df(self, influences: Floats) -> float:
        """The degrees of freedom of the Hotelling's T-squared that matches their test."""
        return float(self._matched_df(influences[None])[0])

    @np.errstate(all="ignore")
    def _matched_df(self, influences: Floats) -> Floats:
        """For each set of estimates, those of the Wishart whose entries vary as much in total.

        The corrected totals of clusters g and h have covariance -pull[g] pull[h]', and own[g] more
        if g is h.
        """
        shares, count = self._shares, influences.shape[1]
        inflated = np.einsum("rk,bsk->rbs", shares.axes, np.nan_to_num(influences) @ shares.root)
        inflated *= shares.inflation[:, None, None]
        weighted = inflated * shares.values[:, None, None]
        own = shares.by_cluster(weighted[..., None] * inflated[:, :, None])
        pull = shares.by_cluster(weighted[..., None] * shares.axes[:, None, None])
        values, vectors = np.linalg.eigh((own - pull @ pull.mT).sum(axis=0))
        whiten = np.nan_to_num(vectors / np.sqrt(values)[:, None], posinf=0.0, neginf=0.0)
        own, pull = whiten.mT @ own @ whiten, whiten.mT @ pull

        def squares(matrices: Floats) -> Floats:
            return np.trace(matrices, axis1=2, axis2=3) ** 2 + (matrices**2).sum(axis=(2, 3))

        # Every pair of clusters counts by its pulls, and then each cluster's own term is put right.
        flat = np.moveaxis(pull, 0, 1).reshape(len(influences), len(pull), -1)
        size, within = pull.shape[3], pull @ pull.mT
        if len(pull) < count * size:
            cross = np.einsum("gbsk,hbtk->ghbst", pull, pull, optimize=True)
            pairs = (np.einsum("ghbss->ghb", cross) ** 2 + (cross * cross.mT).sum((3, 4))).sum(
                (0, 1)
            )
        else:
            gram = (flat.mT @ flat).reshape(-1, count, size, count, size)
            pairs = (gram**2 + gram * gram.swapaxes(1, 3)).sum(axis=(1, 2, 3, 4))
        return count * (count + 1) / (pairs + (squares(own - within) - squares(within)).sum(axis=0))

    @cached_property
    def _filling(self) -> Floats:
        """A factor of the products of the corrected totals, on the whitened axes."""
        shares = self._shares
        totals = cluster_totals(self.scores, self.weights, self.clusters.codes)
        totals = totals @ np.linalg.pinv(shares.root).T
        # Away from the estimate, as in a score test, each first gives up its share of the sum.
        totals -= shares.by_cluster(
            shares.axes * (shares.values * (shares.axes @ totals.sum(axis=0)))[:, None]
        )
        along = (shares.axes * totals[shares.owners]).sum(axis=1)
        totals += shares.by_cluster(shares.axes * ((shares.inflation - 1) * along)[:, None])
        return np.linalg.qr(totals, mode="r").T

    @cached_property
    def _shares(self) -> _Shares:
        rows, codes = self._information_rows()
        order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        whitened, lengths, axes = np.linalg.svd(rows[order], full_matrices=False)
        whitened *= lengths > 1e-10 * lengths[0]
        sizes, parts = np.bincount(codes[order]), []
        for size in np.unique(sizes):  # clusters of one size are decomposed together
            owners = np.flatnonzero(sizes == size)
            members = (sizes.cumsum() - sizes)[owners, None] + np.arange(size)
            _, roots, own = np.linalg.svd(whitened[members], full_matrices=False)
            parts.append(
                (
                    own.reshape(-1, own.shape[2]),
                    roots.ravel() ** 2,
                    np.repeat(owners, roots.shape[1]),
                )
            )
        own, values, owners = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        return _Shares(axes.T * lengths, own[order], values[order], owners[order])

    def _information_rows(self) -> tuple[Floats, Indices]:
        """Rows whose products add up to each cluster's information, and their clusters.

        It is the expected information where that is cheap, and else the scores' own products.
        """
        density, codes = self.density.unpenalised, self.clusters.codes
        if isinstance(density, MarginalDensity) and affordable_refits(density) >= _LEAST_REFITS:
            with suppress(NotApplicable):
                rows = self._simulated_rows(density)
                return rows, np.tile(codes, len(rows) // len(codes))
        elif self.scores.size <= _MOST_SCORES and not density.observations.coupling:
            blocks = find_blocks(density, self.point) or []
            by_term = Units.of(density).scatter(codes[None].astype(float), density.term_shapes)
            parts = [self._node_rows(density.kernel, block) for block in blocks]
            if parts and all(np.isfinite(part).all() for part in parts):
                owners = [np.tile(by_term[x.position].ravel(), len(x.rule.nodes)) for x in blocks]
                return np.vstack(parts), np.concatenate(owners).astype(int)
        return self.scores * np.sqrt(self.weights)[:, None], codes

    def _node_rows(self, kernel: Kernel, block: ResponseRule) -> Floats:
        data, weights = on_device(block.data), block.weights()
        nodes = block.rule.nodes.astype(block.data.responses[block.position].dtype)

        def run(method: str, _: Indices) -> Floats:
            function = _compiled_node(kernel, block.position, method)
            pairs = zip(nodes, block.rule.widths, strict=True)
            found = [function(data, *pair, self.point, self.basis) for pair in pairs]
            return np.vstack(
                [np.sqrt(weights * mass)[:, None] * np.asarray(x) for mass, x in found]
            )[None]

        return by_any_method(kernel, run, 1)[0]

    def _simulated_rows(self, density: MarginalDensity) -> Floats:
        parts, rng = [], stream(DEFAULT_SEED, "clusters' information")
        reps = min(max(affordable_refits(density), _LEAST_SIMULATED), _MOST_SIMULATED)
        for batch in simulated_batches(density, self.point, reps, rng):
            points = np.tile(self.point, (batch.count, 1))
            bases = np.tile(self.basis, (batch.count, 1, 1))
            parts += list(density.group_scores(points, bases, batch.data, batch.batched)[0])
        return np.vstack([x for x in parts if np.isfinite(x).all()]) / np.sqrt(len(parts))


@cached_on_kernel
def _compiled_node(kernel: Kernel, position: int, method: str) -> Compiled:
    return Compiled(partial(node_moments, kernel, position, method))
