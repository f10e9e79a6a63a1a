"""The signed root r of the likelihood ratio, and its modification r* = r + log(u / r) / r.

r is standard normal with an error of order n^(-1/2), and r* with one of order 1 / n or less
(Barndorff-Nielsen 1986). u is Skovgaard's (1996), which needs no ancillary statistic. Both roots
rise with the value that is held, so a lower limit is where they are negative.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.simulation.censoring import unseen_limits
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.covariance import regular_basis
from ppmle.inference.information.score_covariances import (
    ReplicateCovariances,
    ScoreCovariances,
    score_covariances,
    simulated_draws,
)
from ppmle.inference.intervals.limits import HigherMaximum, profile_limits, root_crossings
from ppmle.inference.resampling.one_point import cost_of_a_gradient
from ppmle.inference.resampling.refit import ESTIMATE_TOLERANCE
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.budget import refit_cost
from ppmle.inference.solution.constraints import (
    ConstrainedProblems,
    Fixed,
    constrain,
    constrained_maxima,
    own_coordinates,
)
from ppmle.inference.solution.estimates import Estimates
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Flags, Floats, Indices, Objective, apply
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.tolerances import LR_NOISE

# In standard errors. Nearer the estimate, log(u / r) / r is rounding error over rounding error, so
# it is interpolated from its values this far out on both sides.
_NEAR = 0.05
_LONGEST_GUESS = 6  # standard errors: further out, a straight line is no guide to a maximum
_LIMIT_TOLERANCE = 1e-4  # in the root
_STALLED = 0.1  # a search whose last root is further than this from its goal has not crossed it


class Roots(NamedTuple):
    """For each problem. `modified` is NaN where u does not exist."""

    plain: Floats
    modified: Floats
    points: Floats  # the restricted maxima

    @property
    def best(self) -> Floats:
        """r*, or r where that is all there is."""
        return np.where(np.isnan(self.modified), self.plain, self.modified)


@dataclass(frozen=True, kw_only=True, eq=False)
class SignedRoots:
    """The roots of a batch of data sets, at any held values. A fit is a batch of one."""

    density: Density
    fixed: Fixed
    objective: Objective
    maxima: Maxima
    estimates: Estimates
    covariances: ScoreCovariances | None  # without them, there is only r
    provisional: bool = False  # as in `Solution`
    _shifts: dict[tuple[int, int], Floats] = field(default_factory=dict)  # see `_shifts_beside`

    @classmethod
    def of(
        cls, solution: Solution, *, modified: bool = True, empirical: bool = False
    ) -> "SignedRoots":
        """Of the data that were fitted. `empirical` is as for `score_covariances`."""
        density, covariances = solution.density, None
        if modified:
            if reason := why_no_rstar(solution):
                raise NotApplicable(reason)
            covariances = score_covariances(
                density, solution.point, regular_basis(solution), empirical=empirical
            )
        return cls(
            density=density,
            fixed=solution.fixed,
            objective=density.objective(),
            maxima=solution.maxima,
            estimates=solution.estimates,
            covariances=covariances,
            provisional=solution.provisional,
        )

    @classmethod
    def of_replicates(
        cls,
        batch: Replicates,
        fixed: Fixed,
        maxima: Maxima,
        estimates: Estimates,
        rows: Indices | None = None,
    ) -> "SignedRoots":
        """Of simulated data sets, from their free fits. Those that are not regular have no r*."""
        bases = _nonzero_columns(maxima.cov_factor, fixed.entries.size)
        return cls(
            density=batch.density,
            fixed=fixed,
            objective=batch.objective,
            maxima=maxima,
            estimates=estimates,
            covariances=ReplicateCovariances(batch, maxima.point, bases, rows),
        )

    @np.errstate(all="ignore")
    def at(
        self,
        entries: Indices,
        values: Floats,
        sets: Indices | None = None,
        starts: Floats | None = None,
        *,
        interpolated: bool = True,
    ) -> Roots:
        """With `entries[i]` of data set `sets[i]` held at `values[i]`.

        A value that is impossible has infinite roots, and a search that fails gives NaN. Very near
        an estimate, r* - r is `interpolated`.
        """
        sets = np.zeros(len(entries), int) if sets is None else sets
        estimate, se = (x[sets, entries] for x in (self.estimates.estimate, self.estimates.se))
        distance = (values - estimate) / se
        near = (np.abs(distance) < _NEAR) & (interpolated and bool(self.covariances))
        starts = self._guesses(sets, entries, values) if starts is None else starts
        tops = self._restricted(sets, entries, values, starts)
        drops = 2 * (self.maxima.value[sets] - tops.value)
        if self.provisional and (rises := tops.found & (drops < -LR_NOISE)).any():
            raise HigherMaximum(tops.point[np.where(rises, drops, 0).argmin()])
        plain = np.sign(values - estimate) * np.sqrt(np.maximum(drops, 0))
        plain[~(tops.found & ~tops.unbounded) & (drops < np.inf)] = np.nan
        usable = tops.regular & self.maxima.regular[sets] & np.isfinite(plain) & ~near
        shifts = np.log(self._u(sets, entries, tops, usable) / plain) / plain
        below, above = self._shifts_beside(sets[near], entries[near]).T
        shifts[near] = below + (above - below) * (1 + distance[near] / _NEAR) / 2
        return Roots(plain, plain + shifts, tops.point)

    @property
    def cost(self) -> float:
        """How many refits one value costs."""
        return 1 + (self.covariances.operations if self.covariances else 0) / refit_cost(
            self.density
        )

    def at_estimate(self, entries: Indices) -> Floats:
        """r* at the first data set's estimates, where r is zero."""
        if self.covariances is None:
            return np.full(len(entries), np.nan)
        return self._shifts_beside(np.zeros(len(entries), int), entries).mean(axis=1)

    def _shifts_beside(self, sets: Indices, entries: Indices) -> Floats:
        """r* - r just below and just above each of these estimates."""
        wanted = list(zip(sets.tolist(), entries.tolist(), strict=True))
        if new := sorted(set(wanted) - self._shifts.keys()):
            sets, entries = np.repeat(new, 2, axis=0).T
            steps = np.tile([-_NEAR, _NEAR], len(new)) * self.estimates.se[sets, entries]
            found = self.at(
                entries, self.estimates.estimate[sets, entries] + steps, sets, interpolated=False
            )
            self._shifts.update(
                zip(new, (found.modified - found.plain).reshape(-1, 2), strict=True)
            )
        return np.reshape([self._shifts[key] for key in wanted], (-1, 2))

    def _guesses(self, sets: Indices, entries: Indices, values: Floats) -> Floats:
        """Where each restricted maximum would be if the log-likelihood were quadratic."""
        factor, se = self.maxima.cov_factor[sets], self.estimates.se[sets, entries]
        heading = apply(factor.mT, self.estimates.slopes[sets, entries]) / se[:, None]
        distance = (values - self.estimates.estimate[sets, entries]) / se
        distance = np.clip(distance, -_LONGEST_GUESS, _LONGEST_GUESS)
        return self.maxima.point[sets] + np.nan_to_num(apply(factor, heading) * distance[:, None])

    def _restricted(
        self, sets: Indices, entries: Indices, values: Floats, starts: Floats
    ) -> Maxima:
        """A search that fails from its start is tried again from the estimate."""
        tops = Maxima.unfound(starts)
        # Entries with a coordinate of their own are held far more cheaply, so they go apart.
        simple = own_coordinates(self.density)[entries] >= 0
        for origins in (starts, self.maxima.point[sets]):
            for kind in (simple, ~simple):
                if (items := np.flatnonzero(kind & ~tops.found)).size:
                    again = self._search(sets[items], entries[items], values[items], origins[items])
                    better = again.found | (again.value > tops.value[items])
                    tops[items[better]] = again[better]
        return tops

    def _search(self, sets: Indices, entries: Indices, values: Floats, starts: Floats) -> Maxima:
        se, both = self.maxima.se[sets[0]], self.fixed.beside(entries[:, None], values[:, None])
        scales = np.where(se > 0, se, se[se > 0].min(initial=1.0))
        objective, spares = self.objective.take(sets), self.maxima.point[sets]
        warm = self.maxima.regular[sets].all() and not self.fixed.entries.size

        def pose(points: Floats) -> ConstrainedProblems:
            return constrain(self.density, objective, points, *both, scales=scales, spares=spares)

        try:
            factors = self.maxima.cov_factor[sets] if warm else None
            return constrained_maxima(pose, starts, factors, ESTIMATE_TOLERANCE)
        except ModelError:  # a quantity is stationary at the estimate of a simulated data set
            return Maxima.unfound(starts)

    def _u(self, sets: Indices, entries: Indices, tops: Maxima, usable: Flags) -> Floats:
        """Skovgaard's u, which is one determinant on the axes that are used here.

        The scores at the estimate are along axes that make its observed information the identity,
        and those at the restricted maximum along axes that do the same for the other parameters.
        """
        u, items, held = np.full(len(sets), np.nan), np.flatnonzero(usable), self.fixed.entries.size
        if self.covariances is None or not items.size:
            return u
        sets, points = sets[items], tops.point[items]
        bases = _nonzero_columns(self.maxima.cov_factor[sets], held)
        others = _nonzero_columns(tops.cov_factor[items], held + 1)
        slopes = self.density.quantities.slopes(points)[1][np.arange(items.size), entries[items]]
        # The second set of axes may be a mirror image of the first.
        frames = np.concatenate([bases.mT @ slopes[:, :, None], np.linalg.pinv(bases) @ others], 2)
        signs, sizes = np.linalg.slogdet(self.covariances(sets, points, others))
        u[items] = -np.linalg.slogdet(frames)[0] * signs * np.exp(sizes)
        return u


def _nonzero_columns(factors: Floats, held: int) -> Floats:
    """Each covariance factor without the column of zeros that each held coordinate leaves."""
    order = np.argsort(factors.any(axis=1), axis=1, kind="stable")
    return np.take_along_axis(factors, order[:, None, held:], axis=2)


def why_no_rstar(solution: Solution) -> str:
    """The reason why the fit has no r*, or an empty string."""
    if solution.density.is_penalised:
        return "r* corrects the likelihood itself, so it takes no penalty. Use the profile."
    if solution.density.restricted.any():
        return "r* corrects the likelihood itself, as REML does in another way. Fit without reml."
    if solution.status != Status.OK:
        return (
            "r* needs a smooth maximum inside the support, and the fit's status is "
            f"{str(solution.status)!r}. Use the profile likelihood."
        )
    return ""


def rstar_cost(density: Density) -> float:
    """About how many refits one value of r* costs, before its rule has been found."""
    responses = density.data.responses
    shapes = zip(map(np.shape, responses), density.term_shapes, strict=False)
    if density.is_marginal or any(own != term for own, term in shapes) or unseen_limits(density):
        gradients = simulated_draws(density.space.size) * cost_of_a_gradient(density)
        return 1 + gradients / refit_cost(density)
    return 1.5 if all(np.max(y, initial=0) <= 1 and y.dtype.kind != "f" for y in responses) else 6.0


class Crossings(NamedTuple):
    """For each entry and goal, the value at which r* reaches the goal."""

    values: Floats  # NaN where the search failed
    modified: Flags  # false where r* did not exist there, so that r served


def rstar_crossings(
    solution: Solution, roots: SignedRoots, entries: Indices, goals: Floats
) -> Crossings:
    """Goals of -z and z give an interval, and 0 the median-unbiased estimate.

    `goals` is one row for all the entries, or a row for each. A side on which r* never gets there
    ends at the edge of the support, or at infinity.
    """
    known = np.isfinite(at_estimate := roots.at_estimate(entries))
    at_estimate = np.where(known, at_estimate, 0.0)
    rises = (goals - at_estimate[:, None]).ravel()
    each = goals.shape[-1]
    entries, signs = np.repeat(entries, each), np.where(rises < 0, -1.0, 1.0)
    origins, modified = np.repeat(at_estimate, each), np.repeat(known, each)
    shifts, reached = origins.copy(), np.abs(rises)

    def risen(items: Indices, values: Floats, guesses: list[Floats]) -> tuple[Floats, Floats]:
        items = moving[items]
        found = roots.at(entries[items], values, starts=guesses[0])
        # Where r* does not exist, its last distance from r keeps the search on its way.
        modified[items] = known = np.isfinite(found.modified)
        shifts[items[known]] = (found.modified - found.plain)[known]
        reached[items] = signs[items] * (found.plain + shifts[items] - origins[items])
        return reached[items], found.points

    tolerance = max(_LIMIT_TOLERANCE, roots.covariances.noise if roots.covariances else 0)
    values, moving = solution.estimate[entries], np.flatnonzero(np.abs(rises) > _LIMIT_TOLERANCE)
    problems = entries[moving], signs[moving], np.abs(rises[moving])
    values[moving], at_edge = root_crossings(solution, *problems, risen, tolerance)
    modified[moving[at_edge]] = True
    stalled = np.setdiff1d(
        np.flatnonzero(~(np.abs(reached - np.abs(rises)) < _STALLED)), moving[at_edge]
    )
    if stalled.size:
        # That is an end of the quantity's range or a failed search. The profile's tells them apart.
        targets = (rises + origins - shifts)[stalled]
        ends = profile_limits(solution, entries[stalled], targets**2)
        ends = np.where(targets < 0, ends[:, 0], ends[:, 1])
        same = np.abs(ends - values[stalled]) < _LIMIT_TOLERANCE * solution.se[entries[stalled]]
        values[stalled], modified[stalled] = ends, same | np.isinf(ends)
    return Crossings(values.reshape(-1, each), modified.reshape(-1, each))
