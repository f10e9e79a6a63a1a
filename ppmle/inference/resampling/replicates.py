"""Other data sets that a fit might have met, simulated or resampled, in batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.simulation.endogenous import refuse_endogenous_data
from ppmle.bridge.simulation.responses import simulate_data
from ppmle.errors import NotApplicable
from ppmle.inference.resampling.units import Units
from ppmle.numerics.objective import Floats, Indices, Objective
from ppmle.progress import progress

_MOST_VALUES = 1e7  # in the data of one batch
_MOST_SETS = 1024


@dataclass(frozen=True)
class Replicates:
    """`count` data sets. `batched` is true for each array whose first axis runs over them."""

    density: Density
    count: int
    data: Data
    batched: Data

    @cached_property
    def objective(self) -> Objective:
        return self.density.replicates(self.count, self.data, self.batched)


def map_replicates[T](
    statistic: Callable[[Replicates], T],
    batches: Iterable[Replicates],
    *,
    reps: int | None = None,
    progressbar: bool = False,
) -> T:
    """`statistic` of every data set: an array with a row for each, or a tuple of such arrays.

    `reps` is the length of the progress bar.
    """
    parts = []
    with progress("Refitting", reps, progressbar) as advance, np.errstate(all="ignore"):
        for batch in batches:
            parts.append(statistic(batch))
            advance(batch.count)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def simulated_batches(
    density: Density, point: Floats, reps: int, rng: np.random.Generator, *, most: int = _MOST_SETS
) -> Iterator[Replicates]:
    """Data sets drawn from the model at an unconstrained point, at most `most` in a batch."""
    refuse_endogenous_data(density)
    for count in _sizes(density, reps, most):
        yield Replicates(density, count, *simulate_data(density, point, count, rng))


def why_no_sampler(density: Density, point: Floats) -> str:
    """The reason why data cannot be drawn from the model, or an empty string if they can."""
    try:
        next(simulated_batches(density, point, 1, np.random.default_rng(0)))
    except NotApplicable as error:
        return str(error)
    return ""


def resampled_batches(
    density: Density, clusters: Indices | None, reps: int, rng: np.random.Generator
) -> Iterator[Replicates]:
    """Observations, or whole clusters, drawn with replacement. Only the weights differ."""
    units = Units.of(density, "The case bootstrap", clustered=clusters is not None)
    data, weights = density.data, units.weights(density)
    for count in _sizes(density, reps):
        if clusters is not None:
            groups = clusters.max() + 1
            counts = rng.multinomial(groups, np.full(groups, 1 / groups), count)
            drawn = counts[:, clusters] * weights
        else:
            counts = rng.multinomial(round(weights.sum()), weights / weights.sum(), count)
            drawn = counts.astype(float)
        parts = units.scatter(drawn, density.term_shapes)
        flags = tuple(
            None if w is None and i not in parts else i in parts for i, w in enumerate(data.weights)
        )
        yield Replicates(
            density,
            count,
            data._replace(weights=tuple(parts.get(i, w) for i, w in enumerate(data.weights))),
            Data((False,) * len(data.responses), (False,) * len(data.leaves), flags),
        )


def _sizes(density: Density, reps: int, most: int = _MOST_SETS) -> list[int]:
    """Batches of nearly equal size, so that all are vectorised alike."""
    values = max(density.observations.count or 0, *(np.size(x) for x in density.data.responses), 1)
    most = int(np.clip(_MOST_VALUES // (values + 4 * density.space.size**2), 1, most))
    return [len(part) for part in np.array_split(np.arange(reps), -(-reps // most))]
