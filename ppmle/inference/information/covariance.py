"""The covariance of the estimates, from each kind of information."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ppmle.arguments import check_choice, critical_z
from ppmle.bridge.density.density import Density
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.clusters import Cluster, Clusters, Leverage, cluster_totals
from ppmle.inference.information.expected import expected_information
from ppmle.inference.information.scores import (
    Units,
    score_products,
    square_root,
    unit_scores,
)
from ppmle.inference.solution.estimates import estimates_at
from ppmle.inference.solution.neighbourhood import has_jump
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.linalg import inverse_factor
from ppmle.numerics.objective import Flags, Floats
from ppmle.numerics.optimise.shor import axis_scales

KINDS = ("observed", "expected", "opg", "sandwich")
_HOW = {"exact": "summed exactly", "quadrature": "by quadrature"}


@dataclass(frozen=True)
class CovarianceType:
    """The `kind=` and `cluster=` of a call, checked and parsed once."""

    kind: str | None = None  # None leaves it to each method. For most that is "observed"
    clusters: Clusters | None = None

    @classmethod
    def of(cls, density: Density, kind: str | None, cluster: Cluster) -> "CovarianceType":
        """Clusters imply the sandwich, and suit no other kind."""
        if kind is not None:
            check_choice("kind", kind, KINDS)
        if cluster is None:
            return cls(kind)
        if kind not in (None, "sandwich"):
            raise ModelError(f"cluster needs kind='sandwich', and kind is {kind!r}.")
        return cls("sandwich", Clusters.of(density, cluster))

    @property
    def is_observed(self) -> bool:
        return self.kind in (None, "observed")


OBSERVED = CovarianceType()


@dataclass(frozen=True)
class Information:
    """A matrix along some basis, and how it was obtained."""

    matrix: Floats
    description: str
    error: Floats | None = None  # of each entry, where it was simulated
    leverage: Leverage | None = None  # where it was summed by cluster


@dataclass(frozen=True)
class Covariance:
    """`cov_factor @ cov_factor.T` on the unconstrained scale."""

    cov_factor: Floats
    description: str
    relative_error: float = 0.0  # Monte Carlo error of a standard error, as a share of it
    spans_kinks: bool = False
    clusters: Clusters | None = None
    leverage: Leverage | None = None  # of the clusters, along the unconstrained axes

    def factor(self, solution: Solution) -> Floats:
        """For each quantity a row, whose products are the covariances. NaN where there is none."""
        slopes = solution.slopes
        if self.spans_kinks:
            smooth = np.zeros_like(solution.maxima.nonsmooth)
            maxima = replace(solution.maxima, nonsmooth=smooth, nonregular_se=smooth)
            slopes = np.where(slopes == 0, 0.0, estimates_at(solution.quantities, maxima).slopes[0])
        factor = slopes @ self.cov_factor
        # Scores that are all zero, as for a mean with one observation, say nothing of its spread.
        factor[np.linalg.norm(factor, axis=1) < 1e-5 * solution.se] = np.nan
        return factor

    def errors(self, solution: Solution) -> Floats:
        """Each quantity's standard error."""
        return np.linalg.norm(self.factor(solution), axis=1)

    def rests_on_one_cluster(self, solution: Solution) -> Flags:
        """The quantities whose clustered standard error measures nothing."""
        if self.leverage is None:
            return np.zeros(solution.labels.size, bool)
        return self.leverage.hides(solution.slopes)

    def usable_errors(self, solution: Solution) -> Floats:
        """`errors`, with NaN for those that rest on one cluster."""
        return np.where(self.rests_on_one_cluster(solution), np.nan, self.errors(solution))

    def half_widths(self, solution: Solution, ci_prob: float) -> Floats:
        """Of each quantity's Wald interval: by the normal, or with clusters by Student's t."""
        quantile = critical_z(ci_prob)
        if self.clusters is not None:
            quantile = stdtrit(self.clusters.df, (1 + ci_prob) / 2)
        return quantile * self.usable_errors(solution)

    @property
    def attrs(self) -> dict[str, Any]:
        attrs = {"information": self.description, "relative_mcse": self.relative_error}
        return attrs | ({} if self.clusters is None else {"cluster_df": self.clusters.df})


def covariance(solution: Solution, wanted: CovarianceType = OBSERVED) -> Covariance:
    """Along the directions in which the maximum is regular."""
    density, point, kind = solution.density, solution.point, wanted.kind or "observed"
    if kind == "observed" and not density.is_penalised:
        return Covariance(solution.cov_factor, "observed information")
    basis = regular_basis(solution)
    # A kink has no curvature, but the score still has a variance.
    kinked = kind in ("expected", "opg") and solution.status == Status.NONREGULAR
    if kinked := kinked and not has_jump(solution):
        held = solution.constrain(density.objective(), point[None])
        scales = axis_scales(held.objective, point[None], solution.maxima.value)[0]
        basis = held.objective.tangent(point[None], np.diag(scales)[None])[0][:, solution.free]
    if not basis.shape[1] or solution.maxima.unbounded[0]:
        nothing = np.full((point.size, 1), np.nan if basis.size else 0.0)
        return Covariance(nothing, "no information", clusters=wanted.clusters)
    if kind == "sandwich":
        return _sandwich(solution, basis, wanted.clusters)
    found = information(density, point, basis, kind)
    inverse = inverse_root(found)
    error = 0.0
    if found.error is not None:
        shares = (inverse @ inverse.T) ** 2
        errors = np.sqrt(np.diagonal(shares @ found.error**2 @ shares) / np.diagonal(shares) / 2)
        error = float(errors.max())
    description = found.description + (f" (error of an SE: {error:.1%})" if error > 5e-4 else "")
    return Covariance(basis @ inverse, description, error, kinked)


def _sandwich(solution: Solution, basis: Floats, clusters: Clusters | None) -> Covariance:
    density, point, bread = solution.density, solution.point, basis
    meat = score_variance(density, point, basis, clusters)
    if density.is_penalised:
        bread = basis @ np.linalg.inv(information(density, point, basis, "observed").matrix)
    leverage = meat.leverage and replace(meat.leverage, factor=bread @ meat.leverage.factor)
    factor = bread @ square_root(meat.matrix)
    return Covariance(factor, meat.description, clusters=clusters, leverage=leverage)


def regular_basis(solution: Solution) -> Floats:
    """Directions of one standard error each, leaving out those that are held or irregular."""
    return solution.cov_factor[:, solution.cov_factor.any(axis=0)]


def information(density: Density, point: Floats, basis: Floats, kind: str) -> Information:
    """The likelihood's observed, expected or outer-product information at any point."""
    if kind == "opg":
        Units.of(density, "The outer product of scores")
        matrix = score_products(density, point[None], basis[None])[0]
        return Information(matrix, "outer product of the scores")
    plain = density.unpenalised
    if kind == "expected":
        mean = expected_information(plain, point, basis=basis)
        if mean.method == "simulation":
            return Information(mean.value, "expected information, simulated", mean.error)
        return Information(mean.value, f"expected information, {_HOW[mean.method]}")
    size = basis.shape[1]
    square = np.pad(basis, [(0, 0), (0, point.size - size)])
    hessian = plain.objective().derivatives(point[None], square[None])[2][0]
    return Information(-hessian[:size, :size], "observed information")


def score_variance(
    density: Density,
    point: Floats,
    basis: Floats,
    clusters: Clusters | None,
    *,
    centred: bool = False,
) -> Information:
    """The filling of the sandwich. `centred` takes the clusters' totals about their mean."""
    weights = Units.of(density, "The sandwich", clustered=clusters is not None).weights(density)
    if clusters is None:
        return Information(score_products(density, point[None], basis[None])[0], "sandwich")
    scores = unit_scores(density, point, basis)
    totals = cluster_totals(scores, weights, clusters.codes)
    totals -= totals.mean(axis=0) if centred else 0.0
    return Information(
        clusters.count / clusters.df * totals.T @ totals,
        f"sandwich, {clusters.count:,} clusters",
        leverage=clusters.leverage(scores, weights) if np.isfinite(scores).all() else None,
    )


def inverse_root(found: Information) -> Floats:
    """A factor of the inverse. A matrix that has none is refused, never repaired."""
    factor, diagonal = inverse_factor(found.matrix), np.diagonal(found.matrix)
    # The basis has units of standard errors, so a diagonal entry can be told from rounding too.
    if np.isfinite(factor).all() and diagonal.min() > 1e-14 * min(diagonal.max(), 1.0):
        return factor
    raise NotApplicable(
        f"The {found.description} is not positive definite here, so it has no inverse: too few "
        "observations bear on some parameter, or the point is far from the maximum. Use another "
        "kind of information, or the likelihood ratio."
    )
