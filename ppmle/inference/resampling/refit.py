"""Refits a batch of replicates, freely or at the truth, under the one rule for a refit that fails.

A search fails if it ends with neither a maximum nor a diagnosis. It is then tried again from
another start. If it fails again its statistic is NaN, and `worst_case` counts that against the
conclusion: as a miss of an interval, as beyond a cutoff, and as extreme as the data in a test.
Leaving it out would flatter a method, since awkward data sets are the ones that fail.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.constraints import Fixed, constrain, own_coordinates
from ppmle.inference.solution.estimates import Estimates, estimates_at
from ppmle.inference.solution.solve import Solution, interior_point, is_concave, search_other_data
from ppmle.numerics.objective import Floats, Indices, Objective, Pooled, apply
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Search
from ppmle.numerics.tolerances import LR_NOISE

# Squared Newton decrements at which a search takes its last step.
ESTIMATE_TOLERANCE = 1e-12  # that step starts a millionth of a standard error away
HEIGHT_TOLERANCE = 1e-8  # the error in a likelihood ratio, far below what counts as a tie
_HIGHER = 0.01  # in twice the log-likelihood: a maximum with its labels switched is no higher
_LR_TOLERANCE = 5e-5  # the error in a likelihood ratio; it moves a 95% coverage by about 1e-6
_HESSIAN_ENTRIES = 2**20  # restricted fits run together while their Hessians fit in this
_RESTARTS = 2  # of a free fit that a restricted one has beaten


def with_second_try(
    search: Callable[[Indices, Floats], Maxima], starts: Floats, second_start: Callable[[], Floats]
) -> Maxima:
    """`search(problems, starts)` for a whole batch, and again for the problems where it fails."""
    maxima = search(np.arange(len(starts)), starts)
    if maxima.found.all():
        return maxima
    start = second_start()
    if (failed := np.flatnonzero(~maxima.found & (starts != start).any(axis=1))).size:
        again = search(failed, np.tile(start, (failed.size, 1)))
        better = again.found | (again.value > maxima.value[failed])
        maxima[failed[better]] = again[better]
    return maxima


def worst_case(statistics: Floats) -> Floats:
    """Statistics that are large when a conclusion is wrong, with those that failed infinite."""
    return np.where(np.isnan(statistics), np.inf, statistics)


def refit(
    solution: Solution, batch: Replicates, starts: Floats | None = None, *, value_only: bool = False
) -> Maxima:
    """Each data set's maximum, with the solution's fixed values held."""

    def search(problems: Indices, starts: Floats) -> Maxima:
        held = solution.constrain(batch.objective.take(problems), starts)
        return maximise(
            held.objective,
            held.starts,
            held.free,
            cov_factor=solution.warm_cov_factor,
            tolerance=HEIGHT_TOLERANCE if value_only else ESTIMATE_TOLERANCE,
            value_only=value_only,
        )

    starts = interior_point(solution) if starts is None else starts
    starts = np.array(np.broadcast_to(starts, (batch.count, solution.point.size)))
    maxima = with_second_try(search, starts, batch.density.start)
    maxima.point = batch.density.space.wrap(maxima.point, solution.angles)
    return maxima


def replicate_estimates(batch: Replicates, maxima: Maxima, fixed: Fixed) -> Estimates:
    """Each data set's estimates, as a fit to it would give them."""
    estimates = estimates_at(batch.density.quantities, maxima)
    estimates.estimate[:, fixed.entries] = fixed.values
    return estimates


def searches(batch: Replicates, start: Floats, fixed: Fixed) -> Iterator[Search]:
    """Searches each data set in turn from many starts, as the data were searched.

    That takes a hundred times as long as a refit, so a few pilots decide whether it is done.
    """
    for item in range(batch.count):
        objective = Pooled(batch.objective.take(np.array([item])), 1)
        yield search_other_data(batch.density, objective, start, fixed, _data_set(batch, item))


def _data_set(batch: Replicates, item: int) -> Data:
    return jax.tree.map(lambda x, own: x[item] if own else x, batch.data, batch.batched)


def _are_concave(batch: Replicates, fixed: Fixed) -> bool:
    """Whether that is proved of every data set, so that none needs searching."""
    return all(is_concave(batch.density, fixed, _data_set(batch, i)) for i in range(batch.count))


def has_other_maxima(batch: Replicates, start: Floats, fixed: Fixed) -> bool:
    """Whether the full search finds a second maximum in any data set."""
    found = () if _are_concave(batch, fixed) else searches(batch, start, fixed)
    return any(search.other_maxima for search in found)


def has_higher_maxima(batch: Replicates, start: Floats, fixed: Fixed, heights: Floats) -> bool:
    """Whether the full search beats these heights, which one start reached, in any data set."""
    if _are_concave(batch, fixed):
        return False
    pairs = zip(searches(batch, start, fixed), heights, strict=True)
    return any(2 * (search.best.value[0] - height) > _HIGHER for search, height in pairs)


def highest_maxima(batch: Replicates, start: Floats, fixed: Fixed) -> Maxima:
    """What a fit to each data set would find. Of equal maxima, the one nearest `start` is kept."""
    maxima = Maxima.unfound(np.tile(start, (batch.count, 1)))
    for item, search in enumerate(searches(batch, start, fixed)):
        maxima[item : item + 1] = search.best
    return maxima


@dataclass(frozen=True)
class Truth:
    """The values at which data are drawn."""

    point: Floats
    values: Floats  # of all the density's quantities
    start: Floats  # for searches: the point, moved away from any boundary

    @classmethod
    def of(cls, solution: Solution) -> "Truth":
        values = solution.quantities.values(solution.maxima.point)[0]
        return cls(solution.point, values, interior_point(solution))

    @property
    def on_boundary(self) -> bool:
        return not np.array_equal(self.point, self.start)

    @property
    def surroundings(self) -> Floats:
        """A few points far around the truth, which show how the quantities move."""
        moves = np.random.default_rng(0).uniform(-2, 2, (3, self.start.size))
        return np.vstack([self.start, self.start + moves, self.start - moves])


class Ratios(NamedTuple):
    """Each data set's free fit, and a likelihood-ratio statistic for each test."""

    maxima: Maxima
    estimates: Estimates
    lr: Floats


def lr_at_truth(
    batch: Replicates, truth: Truth, fixed: Fixed, tests: Indices, *, multistart: bool = False
) -> Ratios:
    """Refit each data set freely, and with the entries of each row of `tests` at the truth.

    The verdict, the cutoff at a jump and a study all measure coverage by these likelihood ratios.
    The free fits start at the truth, and with `multistart` at many other points too.
    """
    density = batch.density
    coordinates = monotone_coordinates(density, truth, fixed)[tests] if tests.size else tests

    def ratios(objective: Objective, starts: Floats, restarts: int) -> Ratios:
        def search(problems: Indices, starts: Floats) -> Maxima:
            held = fixed.constrain(density, objective.take(problems), starts)
            return maximise(held.objective, held.starts, held.free, tolerance=ESTIMATE_TOLERANCE)

        maxima = with_second_try(search, starts, density.start)
        maxima.point = density.space.wrap(maxima.point, density.space.angles(truth.point))
        estimates = replicate_estimates(batch, maxima, fixed)
        problems = _Restrictions(density, truth, fixed, objective, maxima, estimates)
        heights, highest = problems.heights(tests, coordinates)
        with np.errstate(invalid="ignore"):
            lr = 2 * (maxima.supremum[:, None] - heights)
        # A restricted fit that is higher than the free one has shown that to be a lesser maximum.
        if restarts and (beaten := np.flatnonzero((lr < -LR_NOISE).any(axis=1))).size:
            again = ratios(objective.take(beaten), highest[beaten], restarts - 1)
            maxima[beaten], estimates[beaten], lr[beaten] = again
        return Ratios(maxima, estimates, np.maximum(lr, 0))

    starts = np.tile(truth.start, (batch.count, 1))
    if multistart:
        highest = highest_maxima(batch, truth.start, fixed)
        starts = np.where(highest.recession != 0, starts, highest.point)
    return ratios(batch.objective, starts, _RESTARTS)


@np.errstate(all="ignore")
def monotone_coordinates(density: Density, truth: Truth, fixed: Fixed) -> Indices:
    """For each quantity, the one coordinate that it is monotone in, or -1.

    Such a quantity is held by holding its coordinate, with no equation to solve at every step.
    """
    own = own_coordinates(density)
    if (own[fixed.entries] < 0).any():  # the restrictions then move coordinates of their own
        return np.full(own.size, -1)
    signs = np.sign(np.nan_to_num(density.quantities.slopes(truth.surroundings)[1]))
    depends = signs.any(axis=0)
    monotone = (depends.sum(axis=1) == 1) & (signs == signs[0]).all(axis=(0, 2))
    return np.where(own >= 0, own, np.where(monotone, depends.argmax(axis=1), -1))


@dataclass(frozen=True)
class _Restrictions:
    """A batch of data sets with their free fits, which show where to start the restricted ones."""

    density: Density
    truth: Truth
    fixed: Fixed
    objective: Objective
    maxima: Maxima
    estimates: Estimates

    def heights(self, tests: Indices, coordinates: Indices) -> tuple[Floats, Floats]:
        """Each test's restricted maximum in each data set, and each one's highest such point."""
        count, size = self.maxima.point.shape
        heights, highest = np.full((count, len(tests)), np.nan), self.maxima.point.copy()
        simple = (coordinates >= 0).all(axis=1)
        together = max(1, _HESSIAN_ENTRIES // (count * size**2))
        groups = np.split(np.flatnonzero(simple), range(together, simple.sum(), together))
        for group in filter(len, [*groups, *np.flatnonzero(~simple)[:, None]]):
            sets, rows = np.tile(np.arange(count), len(group)), np.repeat(group, count)
            tops = self.restricted_maxima(sets, tests[rows], coordinates[rows])
            values = np.where(np.isneginf(tops.value), -np.inf, tops.supremum)
            for test, value, point in zip(
                group, values.reshape(-1, count), tops.point.reshape(-1, count, size), strict=True
            ):
                better = np.isfinite(value) & ~(heights >= value[:, None]).any(axis=1)
                heights[:, test], highest[better] = value, point[better]
        return heights, highest

    def restricted_maxima(self, sets: Indices, entries: Indices, coordinates: Indices) -> Maxima:
        """The maximum for data set `sets[i]` with `entries[i]` at their true values.

        Either all the entries have `coordinates`, or every row of them is the same.
        """
        truth, own, size = self.truth, self.maxima[sets], self.truth.point.size
        factors = np.where(own.regular[:, None, None], own.cov_factor, np.eye(size))

        def search(problems: Indices, starts: Floats) -> Maxima:
            objective = self.objective.take(sets[problems])
            if (coordinates >= 0).all():
                held = self.fixed.constrain(self.density, objective, starts)
                tested = np.eye(size, dtype=bool)[coordinates[problems]].any(axis=1)
                objective, free = held.objective, held.free & ~tested
                starts = np.where(tested, truth.point, held.starts)
            else:
                objective, starts, free = self._solved_for(entries[:1], objective, starts)
            if not free.any():
                tops = Maxima.unfound(starts)
                tops.value, tops.found[:] = objective.value(starts), True
                return tops
            factor = None if self.fixed.entries.size else factors[problems]
            return maximise(
                objective, starts, free, cov_factor=factor, tolerance=_LR_TOLERANCE, value_only=True
            )

        guesses = self._guesses(sets, own, entries[:, 0], coordinates[:, 0])
        return with_second_try(search, guesses, lambda: truth.start)

    def _solved_for(
        self, entries: Indices, objective: Objective, starts: Floats
    ) -> tuple[Objective, Floats, np.ndarray]:
        """Problems in which one row of entries is held by solving for some coordinates."""
        values = self.truth.values
        if self.truth.on_boundary:  # which no point reaches, so the one that stands for it is used
            values = self.density.quantities.values(self.truth.point[None])[0]
        # The first start chooses the coordinates to solve for, so it is the truth.
        padded = objective.take(np.r_[0, np.arange(len(starts))])
        both = self.fixed.beside(entries, values[entries])
        held = constrain(self.density, padded, np.vstack([self.truth.start, starts]), *both)
        return held.objective.take(1 + np.arange(len(starts))), held.starts[1:], held.free[1:]

    @np.errstate(all="ignore")
    def _guesses(
        self, sets: Indices, own: Maxima, entries: Indices, coordinates: Indices
    ) -> Floats:
        """Where each restricted maximum would be if the log-likelihood were quadratic."""
        truth = self.truth
        if coordinates[0] >= 0:
            direction = np.eye(truth.point.size)[coordinates]
            gap = (direction * (truth.point - own.point)).sum(axis=1)
        else:
            direction = self.estimates.slopes[sets, entries]
            gap = truth.values[entries] - self.estimates.estimate[sets, entries]
        whitened = apply(own.cov_factor.transpose(0, 2, 1), direction)
        shift = apply(own.cov_factor, whitened) * (gap / (whitened**2).sum(axis=1))[:, None]
        usable = own.regular & np.isfinite(shift).all(axis=1) & (not truth.on_boundary)
        return np.where(usable[:, None], own.point + shift, truth.start)
