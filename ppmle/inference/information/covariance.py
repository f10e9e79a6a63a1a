"""The covariance of the estimates, from each kind of information."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ppmle.arguments import check_choice, critical_z
from ppmle.bridge.density.density import Density
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.bias_reduction import BiasReduced
from ppmle.inference.information.clusters import Cluster, Clusters, cluster_totals
from ppmle.inference.information.expected import expected_information
from ppmle.inference.information.scores import (
    Units,
    score_products,
    square_root,
    unit_scores,
)
from ppmle.inference.solution.estimates import estimates_at
from ppmle.inference.solution.solve import Solution, has_jump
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
    reduced: BiasReduced | None = None  # where it was summed by cluster


@dataclass(frozen=True)
class FitCovariance:
    """`cov_factor @ cov_factor.T` on the unconstrained scale."""

    cov_factor: Floats
    description: str
    relative_error: float = 0.0  # Monte Carlo error of a standard error, as a share of it
    spans_kinks: bool = False
    clusters: Clusters | None = None
    reduced: BiasReduced | None = None  # for intervals and tests, with clusters
    # Takes a quantity's slopes to its weights on the scores, which is what `reduced` asks for.
    bread: Floats = field(default_factory=lambda: np.empty((0, 0)))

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
        if self.reduced is None:
            return np.zeros(solution.labels.size, bool)
        return self.reduced.hides(solution.slopes @ self.bread)

    def usable_errors(self, solution: Solution) -> Floats:
        """`errors`, with NaN for those that rest on one cluster."""
        return np.where(self.rests_on_one_cluster(solution), np.nan, self.errors(solution))

    def student(self, solution: Solution) -> tuple[Floats, Floats]:
        """Each quantity's standard error and degrees of freedom, for an interval or a test.

        With clusters they are CR2's and Satterthwaite's.
        """
        errors = self.usable_errors(solution)
        df = np.full(errors.shape, np.inf)
        if self.reduced is not None:
            influences = solution.slopes[varying := errors > 0] @ self.bread
            errors[varying] = np.linalg.norm(self.reduced.factor(influences), axis=1)
            df[varying], df[~varying] = self.reduced.df(influences), np.nan
        return errors, df

    def half_widths(self, solution: Solution, ci_prob: float) -> Floats:
        """Of each quantity's Wald interval: by the normal, or with clusters by Student's t."""
        z, (errors, df) = critical_z(ci_prob), self.student(solution)
        return errors * np.where(np.isfinite(df), stdtrit(df, (1 + ci_prob) / 2), z)

    @property
    def attrs(self) -> dict[str, Any]:
        return {"information": self.description, "relative_mcse": self.relative_error}


def fit_covariance(solution: Solution, wanted: CovarianceType = OBSERVED) -> FitCovariance:
    """Along the directions in which the maximum is regular."""
    density, point, kind = solution.density, solution.point, wanted.kind or "observed"
    if kind == "observed" and not density.is_penalised:
        return FitCovariance(solution.cov_factor, "observed information")
    basis = regular_basis(solution)
    # A kink has no curvature, but the score still has a variance.
    kinked = kind in ("expected", "opg") and solution.status == Status.NONREGULAR
    if kinked := kinked and not has_jump(solution):
        held = solution.constrain(density.objective(), point[None])
        scales = axis_scales(held.objective, point[None], solution.maxima.value)[0]
        basis = held.objective.tangent(point[None], np.diag(scales)[None])[0][:, solution.free]
    if not basis.shape[1] or solution.maxima.unbounded[0]:
        nothing = np.full((point.size, 1), np.nan if basis.size else 0.0)
        return FitCovariance(nothing, "no information", clusters=wanted.clusters)
    if kind == "sandwich":
        return _sandwich(solution, basis, wanted.clusters)
    found = information_at(density, point, basis, kind)
    inverse = inverse_root(found)
    error = 0.0
    if found.error is not None:
        shares = (inverse @ inverse.T) ** 2
        errors = np.sqrt(np.diagonal(shares @ found.error**2 @ shares) / np.diagonal(shares) / 2)
        error = float(errors.max())
    description = found.description + (f" (error of an SE: {error:.1%})" if error > 5e-4 else "")
    return FitCovariance(basis @ inverse, description, error, kinked)


def _sandwich(solution: Solution, basis: Floats, clusters: Clusters | None) -> FitCovariance:
    density, point, bread = solution.density, solution.point, basis
    meat = score_variance(density, point, basis, clusters)
    if density.is_penalised:
        bread = basis @ np.linalg.inv(information_at(density, point, basis, "observed").matrix)
    factor = bread @ square_root(meat.matrix)
    return FitCovariance(
        factor, meat.description, clusters=clusters, reduced=meat.reduced, bread=bread
    )


def regular_basis(solution: Solution) -> Floats:
    """Directions of one standard error each, leaving out those that are held or irregular."""
    return solution.cov_factor[:, solution.cov_factor.any(axis=0)]


def information_at(density: Density, point: Floats, basis: Floats, kind: str) -> Information:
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
) -> Information:
    """The filling of the sandwich."""
    weights = Units.of(density, "The sandwich", clustered=clusters is not None).weights(density)
    if clusters is None:
        return Information(score_products(density, point[None], basis[None])[0], "sandwich")
    scores = unit_scores(density, point, basis)
    totals = cluster_totals(scores, weights, clusters.codes)
    reduced = BiasReduced(density, point, basis, clusters, scores, weights)
    return Information(
        clusters.count / clusters.df * totals.T @ totals,
        f"sandwich, {clusters.count:,} clusters",
        reduced=reduced if np.isfinite(scores).all() else None,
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
