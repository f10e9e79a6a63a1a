"""Refits a batch of replicates, under the one rule for a refit that fails.

A search fails if it ends with neither a maximum nor a diagnosis. It is then tried again from
another start. If it fails again its statistic is NaN, and `worst_case` counts that against the
conclusion: as a miss of an interval, as beyond a cutoff, and as extreme as the data in a test.
Leaving it out would flatter a method, since awkward data sets are the ones that fail.
"""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.estimates import Estimates, estimates_at
from ppmle.inference.solution.neighbourhood import interior_point
from ppmle.inference.solution.solve import Solution, search_other_data
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Search
from ppmle.numerics.pooled import Pooled

# Squared Newton decrements at which a search takes its last step.
ESTIMATE_TOLERANCE = 1e-12  # that step starts a millionth of a standard error away
HEIGHT_TOLERANCE = 1e-8  # the error in a likelihood ratio, far below what counts as a tie
_HIGHER = 0.01  # in twice the log-likelihood: a maximum with its labels switched is no higher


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
        data = jax.tree.map(lambda x, own, i=item: x[[i]] if own else x, batch.data, batch.batched)
        objective = Pooled(batch.density.replicates(1, data, batch.batched), 1)
        yield search_other_data(batch.density, objective, start, fixed)


def has_higher_maxima(batch: Replicates, start: Floats, fixed: Fixed, heights: Floats) -> bool:
    """Whether the full search beats these heights, which one start reached, in any data set."""
    pairs = zip(searches(batch, start, fixed), heights, strict=True)
    return any(2 * (search.best.value[0] - height) > _HIGHER for search, height in pairs)


def highest_maxima(batch: Replicates, start: Floats, fixed: Fixed) -> Maxima:
    """What a fit to each data set would find. Of equal maxima, the one nearest `start` is kept."""
    maxima = Maxima.unfound(np.tile(start, (batch.count, 1)))
    for item, search in enumerate(searches(batch, start, fixed)):
        maxima[item : item + 1] = search.best
    return maxima
