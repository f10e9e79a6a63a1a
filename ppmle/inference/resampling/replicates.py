"""Other data sets that a fit might have met, simulated or resampled, in batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.target import LIKELIHOOD_KINDS
from ppmle.bridge.simulation.endogenous import refuse_endogenous_data
from ppmle.bridge.simulation.responses import simulate_data
from ppmle.errors import NotApplicable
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
    weights = units.weights(density)
    for count in _sizes(density, reps):
        if clusters is not None:
            groups = clusters.max() + 1
            counts = rng.multinomial(groups, np.full(groups, 1 / groups), count)
            drawn = counts[:, clusters] * weights
        else:
            counts = rng.multinomial(round(weights.sum()), weights / weights.sum(), count)
            drawn = counts.astype(float)
        yield reweighted(density, units, drawn)


def reweighted(density: Density, units: "Units", weights: Floats) -> Replicates:
    """The data at hand, under each row of these weights for their observations."""
    data = density.data
    parts = units.scatter(weights, density.term_shapes)
    flags = tuple(
        None if w is None and i not in parts else i in parts for i, w in enumerate(data.weights)
    )
    return Replicates(
        density,
        len(weights),
        data._replace(weights=tuple(parts.get(i, w) for i, w in enumerate(data.weights))),
        Data((False,) * len(data.responses), (False,) * len(data.covariates), flags),
    )


def _sizes(density: Density, reps: int, most: int = _MOST_SETS) -> list[int]:
    """Batches of nearly equal size."""
    values = max(density.observations.count or 0, *(np.size(x) for x in density.data.responses), 1)
    most = int(np.clip(_MOST_VALUES // (values + 4 * density.space.size**2), 1, most))
    return [len(part) for part in np.array_split(np.arange(reps), -(-reps // most))]


@dataclass(frozen=True)
class Units:
    """The independent observations: what is resampled, and what has its own score.

    They are the entries of some of a kernel's terms, laid end to end.
    """

    positions: tuple[int, ...]
    paired: bool  # the terms describe the same observations, so they are added instead
    by_row: bool = False  # an observation is a whole row of each term, however many rows there are
    # Where it is some other set of entries: each one's observation. Bytes can key compiled code.
    numbering: bytes = b""

    @classmethod
    def of(cls, density: Density, purpose: str = "This", *, clustered: bool = False) -> "Units":
        """Refuses, on behalf of `purpose`, a likelihood that does not divide into observations.

        Coupled rows pass if they are `clustered`: the user then says which are independent.
        """
        observations = density.observations
        if reason := observations.inseparable:
            advice = (
                "Use a method that rests on the model alone, such as the parametric bootstrap."
                if density.has_latents
                else "Write the likelihood with one term for each observation (for a series, each "
                "value given those before it), or use a method that rests on the model alone."
            )
            raise NotApplicable(
                f"{purpose} needs each observation's own term of the likelihood, but {reason}. "
                + advice
            )
        if observations.coupling and not clustered:
            raise NotApplicable(
                f"{purpose} needs independent rows, but {observations.coupling}. For the sandwich "
                "or the case bootstrap, say which rows are independent with cluster=: a label for "
                "each market or choice set or, if each term is a value's density given those "
                "before it, numpy.arange(rows)."
            )
        positions, shapes = likelihood_positions(density), density.term_shapes
        if (numbers := observations.numbers) is None:
            units = cls(positions, observations.paired)
        elif all(
            x.ndim and len(x) == len(numbers[0]) and (np.arange(len(x)) == x.T).all()
            for x in numbers
        ):
            units = cls(positions, True, by_row=True)
        else:
            units = cls(
                positions, True, numbering=np.concatenate(numbers, None, dtype=np.int64).tobytes()
            )
        shared = units.scatter(units.weights(density)[None], shapes) if units.paired else {}
        own = [1.0 if weight is None else weight for weight in density.data.weights]
        alike = all((weights[0] == own[i]).all() for i, weights in shared.items())
        return units if alike else cls(positions, False)

    def gather(self, terms: list[Any]) -> jax.Array:
        """One entry for each observation."""
        parts = [self._flat(jnp.asarray(terms[i])).sum(axis=1) for i in self.positions]
        if self.numbering:
            return jax.ops.segment_sum(
                jnp.concatenate(parts), self._numbers, self._numbers.max() + 1
            )
        return sum(parts[1:], parts[0]) if self.paired else jnp.concatenate(parts)

    def spread(self, values: Any, shapes: Any, arrays: Any = np) -> Any:
        """Something given for each term, such as its weights, as an entry for each observation."""
        parts = [
            self._flat(arrays.broadcast_to(1.0 if values[i] is None else values[i], shapes[i]))[
                :, 0
            ]
            for i in self.positions[: 1 if self.paired and not self.numbering else None]
        ]
        firsts = np.unique(self._numbers, return_index=True)[1] if self.numbering else slice(None)
        return arrays.concatenate(parts)[firsts]

    def weights(self, density: Density) -> Floats:
        return self.spread(density.data.weights, density.term_shapes)

    def scatter(self, values: Floats, shapes: Any) -> dict[int, Floats]:
        """The reverse of `spread`, for a batch of rows of values."""
        values = values[:, self._numbers] if self.numbering else values
        parts, start = {}, 0
        for i in self.positions:
            size = int(np.prod(shapes[i]))
            own = values.repeat(size // shapes[i][0], axis=1) if self.by_row else values
            parts[i] = own[:, start : start + size].reshape(len(values), *shapes[i])
            start += 0 if self.paired and not self.numbering else size
        return parts

    def _flat(self, term: Any) -> Any:
        """A matrix, whose rows are those of the term if they are the observations."""
        return term.reshape(len(term) if self.by_row else term.size, -1 if self.by_row else 1)

    @property
    def _numbers(self) -> np.ndarray:
        return np.frombuffer(self.numbering, np.int64)


def likelihood_positions(density: Density) -> tuple[int, ...]:
    """The places of the likelihood's terms among all of a density's."""
    return tuple(i for i, term in enumerate(density.target.terms) if term.kind in LIKELIHOOD_KINDS)
