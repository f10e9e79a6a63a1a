"""Wald, likelihood-ratio, r* and Rao's score tests of a hypothesis about one fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ppmle.arguments import MonteCarlo, check_choice
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.inference.hypotheses.null import NullHypothesis
from ppmle.inference.hypotheses.result import Test, asymptotic_test
from ppmle.inference.hypotheses.simulated import simulated_lr_test, simulated_test
from ppmle.inference.information.bias_reduction import BiasReduced
from ppmle.inference.information.covariance import (
    CovarianceType,
    fit_covariance,
    information_at,
    inverse_root,
    regular_basis,
    score_variance,
)
from ppmle.inference.information.response_rules import find_blocks
from ppmle.inference.information.scores import square_root
from ppmle.inference.intervals.limits import HigherMaximum
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.resampling.refit import refit
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.estimates import estimates_at
from ppmle.inference.solution.solve import Solution, interior_point, solve
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.linalg import inverse_factor
from ppmle.numerics.objective import Floats, Objective
from ppmle.numerics.tolerances import LR_NOISE

_NAMES = {
    "lr": "Likelihood-ratio test",
    "wald": "Wald test",
    "score": "Score test",
    "rstar": "r* test",
}
_CR2 = ", bias-reduced (CR2)"


@dataclass(frozen=True)
class _Statistic:
    """Its value in the data, and how to compute it in replicates, if that can be done."""

    value: float
    replicated: Callable[[Replicates], Floats] | None
    notes: tuple[str, ...] = ()
    regular: bool = False  # it follows a chi-square whatever the fit's status
    cluster_df: float | None = None


@dataclass(frozen=True)
class _Problem:
    """A fit, and the same under a hypothesis."""

    null: NullHypothesis

    @property
    def full(self) -> Solution:
        return self.null.solution

    @cached_property
    def restricted(self) -> Solution:
        density, start, fixed = self.full.density, interior_point(self.full), self.null.fixed
        if self.on_boundary and self.null.rules_out_the_data():
            raise _Impossible
        try:
            restricted = solve(density, start, fixed)
        except (DataError, ModelError):
            point = self.null.meet(start, self.null.values)[0]
            if np.isfinite(density.objective().value(point[None])[0]):
                raise
            raise _Impossible from None
        if restricted.maxima.unbounded[0]:
            raise NotApplicable(f"The likelihood is unbounded under {self.null.text}.")
        if self.full.provisional and 2 * (restricted.value - self.full.value) > LR_NOISE:
            raise HigherMaximum(restricted.point)
        return restricted

    @property
    def on_boundary(self) -> bool:
        return bool(self.null.inward.any())

    @cached_property
    def loses_parameters(self) -> bool:
        """Whether the hypothesis leaves some parameter with no effect on the likelihood."""
        lost, own = (
            np.sum((x.state == State.UNDETERMINED) & x.density.parameters)
            for x in (self.restricted, self.full)
        )
        return bool(lost > own)

    def irregularity(self, fitted_under_null: bool) -> str | None:
        """Why the statistic does not follow a chi-square, if it does not."""
        if self.on_boundary:
            return "the hypothesis lies on the boundary of the parameters"
        if not self.full.status.is_smooth_interior:
            return f"the fit's status is {self.full.status!r}"
        if fitted_under_null and self.loses_parameters:
            return "some parameters are not identified under the hypothesis"
        if fitted_under_null and not self.restricted.status.is_smooth_interior:
            return f"the fit under the hypothesis has status {self.restricted.status!r}"
        return None


def run_test(
    null: NullHypothesis,
    method: str,
    wanted: CovarianceType,
    simulate: bool | None,
    monte_carlo: MonteCarlo,
) -> Test:
    """The test, calibrated by a chi-square where one applies and by simulation elsewhere."""
    check_choice("method", method, tuple(_NAMES))
    check_choice("simulate", simulate, (None, True, False))
    if null.solution.maxima.unbounded[0]:
        raise NotApplicable("The likelihood is unbounded, so nothing can be tested against it.")
    if (null.solution.state[null.entries] == State.UNDETERMINED).any() and (
        null.solution.status == Status.NOT_IDENTIFIED
    ):
        raise NotApplicable(f"The data do not identify {null.text}, so it cannot be tested.")
    if method != "wald" and _involves_coefficients(null):
        raise NotApplicable(
            f"{null.text} changes the coefficients, and restricted likelihoods (REML) with "
            "different coefficients cannot be compared. Use method='wald', or fit without reml."
        )
    try:
        if method == "rstar":
            return _rstar_test(_Problem(null), wanted, simulate)
        return _calibrated(_Problem(null), method, wanted, simulate, monte_carlo)
    except _Impossible:
        note = "The data are impossible under the hypothesis."
        return asymptotic_test(_NAMES[method], null.text, np.inf, len(null.entries), (note,))


def _involves_coefficients(null: NullHypothesis) -> bool:
    """Whether the hypothesis is about what a restricted likelihood has integrated out."""
    solution, restricted = null.solution, null.solution.density.restricted
    if not restricted.any():
        return False
    slopes = solution.quantities.slopes(solution.point[None])[1][0]
    return bool(slopes[null.entries][:, restricted].any())


def _calibrated(
    problem: _Problem,
    method: str,
    wanted: CovarianceType,
    simulate: bool | None,
    monte_carlo: MonteCarlo,
) -> Test:
    null, name, df = problem.null, _NAMES[method], len(problem.null.entries)
    statistic = {"lr": _ratio, "wald": _wald, "score": _score}[method](problem, wanted)
    reason = None if statistic.regular else problem.irregularity(method != "wald")
    asymptotic = partial(asymptotic_test, name, null.text, statistic.value, df)
    notes = statistic.notes
    if not (reason is not None if simulate is None else simulate):
        notes += (f"The chi-square is not valid here: {reason}.",) if reason else ()
        notes += wanted.clusters.cautions if wanted.clusters else ()
        return asymptotic(notes, statistic.cluster_df)
    test = asymptotic(notes + ((f"The p-value is simulated because {reason}.",) if reason else ()))
    try:
        if method == "lr":
            lost = problem.loses_parameters
            inside = not (problem.on_boundary or lost or problem.restricted.maxima.recession.any())
            fits = problem.restricted, problem.full
            return simulated_lr_test(
                test, *fits, monte_carlo, may_lose_parameters=lost, start_at_null=inside
            )
        if statistic.replicated is None:
            raise NotApplicable(f"That cannot be done with kind={wanted.kind or 'observed'!r}.")
        return simulated_test(test, problem.restricted, statistic.replicated, monte_carlo)
    except NotApplicable as error:
        why = f"has to be simulated, because {reason}" if reason else "was to be simulated"
        raise NotApplicable(
            f"The p-value {why}. {error} simulate=False reads it from the chi-square regardless."
        ) from error


def _rstar_test(problem: _Problem, wanted: CovarianceType, simulate: bool | None) -> Test:
    """Two-sided. The statistic is positive where the estimate is above the hypothesis."""
    null = problem.null
    if wanted.kind is not None or simulate:
        raise NotApplicable("r* takes no kind, cluster or simulate. Use another method.")
    if len(null.entries) > 1:
        raise NotApplicable(
            f"r* tests one restriction, and {null.text} has {len(null.entries)}. Use method='lr'."
        )
    if reason := problem.irregularity(fitted_under_null=True):
        raise NotApplicable(f"There is no r* here, because {reason}. Use method='lr'.")
    roots = SignedRoots.of(problem.full)
    root = -roots.at(null.entries, null.values, starts=problem.restricted.maxima.point).modified[0]
    if np.isnan(root) or roots.covariances is None:
        raise NotApplicable(
            f"r* does not exist at {null.text}, as when the support of the data moves with the "
            "parameters, or the hypothesis is very far from the estimate. Use method='lr'."
        )
    notes = (f"Skovgaard's covariances: {roots.covariances.description}.",)
    test = asymptotic_test(_NAMES["rstar"], null.text, root**2, 1, notes)
    return replace(test, statistic=float(root), df=None)


class _Impossible(Exception):
    """No parameters that meet the hypothesis give the data any probability."""


def _ratio(problem: _Problem, wanted: CovarianceType) -> _Statistic:
    if wanted.kind is not None:
        raise NotApplicable(
            "The likelihood ratio uses no information matrix, so it takes no kind or cluster. "
            "Use method='wald' or method='score'."
        )
    full, restricted = problem.full, problem.restricted
    notes = ("Both log-likelihoods include Firth's penalty.",) if full.density.is_penalised else ()
    return _Statistic(2 * max(full.value - restricted.value, 0), None, notes)


def _wald(problem: _Problem, wanted: CovarianceType) -> _Statistic:
    full, null = problem.full, problem.null
    found = fit_covariance(full, wanted)
    factor, df = found.factor(full)[null.entries], None
    if not np.isfinite(factor).all():
        raise NotApplicable(
            f"There is no standard error for {null.text} (the fit's status is {full.status!r}), "
            "so there is no Wald test. Use method='lr'."
        )
    if found.reduced is not None:
        factor, df = _clustered(null, found.reduced, full.slopes[null.entries] @ found.bread)

    def replicated(batch: Replicates) -> Floats:
        maxima = refit(full, batch)
        estimates = estimates_at(full.quantities, maxima)
        gaps = estimates.estimate[:, null.entries] - null.values
        values = _quadratic_form(gaps, estimates.slopes[:, null.entries] @ maxima.cov_factor)
        # With no standard error, on the boundary or at infinity, Wald's test cannot reject.
        return np.where(maxima.found, np.nan_to_num(values), np.nan)

    gap = full.estimates.estimate[:, null.entries] - null.values
    value = _checked(_quadratic_form(gap, factor[None])[0], found.description)
    plain = wanted.is_observed and not full.density.is_penalised
    if found.spans_kinks:  # the estimate is still normal, and replicates have no curvature either
        return _Statistic(value, None, (f"Covariance: {found.description}.",), regular=True)
    notes = () if wanted.is_observed else (f"Covariance: {found.description}{_CR2 if df else ''}.",)
    return _Statistic(value, replicated if plain else None, notes, cluster_df=df)


def _score(problem: _Problem, wanted: CovarianceType) -> _Statistic:
    full, null, density = problem.full, problem.null, problem.full.density
    if problem.on_boundary or not problem.restricted.status.is_smooth_interior:
        raise NotApplicable(
            f"The likelihood has no regular derivatives under {null.text}, as on a boundary or at "
            "a jump, so there is no score test. Use method='lr'."
        )
    restricted, point = problem.restricted, problem.restricted.point
    smooth = full.status.is_smooth_interior
    basis = regular_basis(full) if smooth else np.eye(point.size)[:, full.free]
    held = full.constrain(density.objective(), point[None])
    basis = held.objective.tangent(point[None], basis[None])[0]
    exact = wanted.kind == "observed" or find_blocks(density, point) is not None
    default = "expected" if exact else "observed"
    kind = wanted.kind or default
    found = information_at(density, point, basis, default if kind == "sandwich" else kind)
    inverse = inverse_root(found)
    # One Newton step from the restricted maximum, as a change in the restricted quantities.
    factor = density.quantities.slopes(point[None])[1][0, null.entries] @ basis @ inverse
    step, df = factor @ inverse.T, None
    if kind == "sandwich":
        found = score_variance(density, point, basis, wanted.clusters)
        factor = step @ square_root(found.matrix)
        if found.reduced is not None:
            factor, df = _clustered(null, found.reduced, step)

    def statistics(objective: Objective, points: Floats) -> Floats:
        gradients = objective.value_and_grad(points)[1]
        return _quadratic_form(gradients @ basis @ step.T, factor[None])

    def replicated(batch: Replicates) -> Floats:
        maxima = refit(restricted, batch)
        return np.where(maxima.found, statistics(batch.objective, maxima.point), np.nan)

    value = _checked(statistics(density.objective(), point[None])[0], found.description)
    notes = (f"Information: {found.description}{_CR2 if df else ''}.",)
    return _Statistic(value, None if kind == "sandwich" else replicated, notes, cluster_df=df)


def _clustered(
    null: NullHypothesis, reduced: BiasReduced, influences: Floats
) -> tuple[Floats, float]:
    """A factor of the restrictions' CR2 covariance, and its degrees of freedom."""
    clusters, count = reduced.clusters, len(null.entries)
    if count > clusters.df:
        raise NotApplicable(
            f"{clusters.count} clusters can test at most {clusters.df} at once, and "
            f"{null.text} has {count} restrictions. Test fewer."
        )
    if reduced.hides(influences).any():
        raise NotApplicable(
            f"There are too few clusters to test {null.text}: one cluster all but decides an "
            "estimate, so the differences between clusters cannot show its error."
        )
    if not (df := reduced.joint_df(influences)) > count - 1:
        raise NotApplicable(
            f"The clusters are so unequal that they leave {df:.2g} degrees of freedom, too few for "
            f"the {count} restrictions of {null.text}. Test fewer."
        )
    return reduced.factor(influences), df


def _quadratic_form(gaps: Floats, factors: Floats) -> Floats:
    """gap' (F F')^-1 gap for each problem, or NaN where F F' has no inverse."""
    whitened = gaps[:, None] @ inverse_factor(factors @ factors.transpose(0, 2, 1))
    return (whitened**2).sum(axis=(1, 2))


def _checked(value: float, description: str) -> float:
    if np.isnan(value):
        raise NotApplicable(
            f"The covariance of the restrictions ({description}) is singular, as when there are "
            "too few observations or clusters. Test fewer at once."
        )
    return value
