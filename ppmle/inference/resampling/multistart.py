"""Searches replicates from many starts, as the data were searched, where one start will not do.

That takes a hundred times as long as a refit, so a few pilot replicates decide whether it is done.
"""

from collections.abc import Iterator

import jax
import numpy as np

from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import search_other_data
from ppmle.numerics.objective import Floats
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Search
from ppmle.numerics.pooled import Pooled

_HIGHER = 0.01  # in twice the log-likelihood: a maximum with its labels switched is no higher


def searches(batch: Replicates, start: Floats, fixed: Fixed) -> Iterator[Search]:
    """The full search of each data set in turn."""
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
