"""Draws new responses from the model itself, at given values of its parameters."""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.simulation.censoring import censoring_data, unseen_limits, with_limits
from ppmle.bridge.simulation.forward import ForwardSampler
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats, Indices

_MOST_WEIGHTED_ROWS = 1e7  # each is drawn as a row of its own
_POOL_ENTRIES = 2**22  # the most numbers to draw at a time and choose rows from
# PyTensor's loops keep their state in shared storage, and a user's sampler may too.
_DRAWING = threading.Lock()


def simulate_data(
    density: Density, point: Floats, count: int, rng: np.random.Generator
) -> tuple[Data, Data]:
    """`count` data sets and which of their arrays are batched, as `Density.replicates` takes.

    Each row is repeated as its weight says.
    """
    rows = unit_rows(density)
    return with_responses(density, draw_responses(density, point, count, rng, rows=rows), rows)


def with_responses(
    density: Density, responses: tuple[np.ndarray, ...], rows: Indices | None
) -> tuple[Data, Data]:
    """Batched responses beside the predictors of these rows, as `simulate_data` returns them."""
    data = density.data if rows is None else density.take_rows(rows)
    by_set = rows is not None and rows.ndim == 2
    covariates = tuple(by_set and axis is not None for axis in density.row_axes.covariates)
    unweighted = (None,) * len(data.weights)
    batched = Data((True,) * len(responses), covariates, unweighted)
    return with_limits(density, Data(responses, data.covariates, unweighted), batched)


def named_data(
    density: Density, responses: Sequence[np.ndarray], rows: Indices | None
) -> dict[str, np.ndarray]:
    """One data set by name: the observed variables, and the `pm.Data` at these rows."""
    graphs, named = density.target.graphs, {}
    for variable, value in density.shared.items():
        if variable in graphs.model.data_vars:
            by_row = rows is not None and np.shape(value)[:1] == (density.rows,)
            named[variable.name] = value[rows] if by_row else value
    for (rv, observation), response in zip(graphs.observations.items(), responses, strict=True):
        while observation.owner and len(observation.owner.inputs) == 1:  # a cast
            observation = observation.owner.inputs[0]
        if observation.name in named:
            named[observation.name] = response
        named[rv.name] = named[rv.name.removesuffix("_observed")] = response
    return named | censoring_data(density, list(responses))


def unit_rows(density: Density) -> Indices | None:
    """Each row, repeated as often as its frequency weight says. None if there are no weights."""
    weights = [w for w in density.data.weights if w is not None]
    if not weights:
        return None
    if density.rows is None:
        raise NotApplicable(
            "Weighted data can be simulated only if their rows are independent, which those of a "
            "hierarchy or a series are not. Repeat the rows in place of weighting them."
        )
    counts = weights[0].ravel()
    by_row = counts.size == density.rows and all(np.array_equal(w.ravel(), counts) for w in weights)
    if not by_row or (counts % 1).any():
        raise NotApplicable(
            "Data can be simulated with weights only if each row has one weight, a whole number."
        )
    if counts.sum() > _MOST_WEIGHTED_ROWS:
        raise NotApplicable(
            f"The weights stand for {counts.sum():,.0f} observations, and a simulated data set can "
            f"have at most {_MOST_WEIGHTED_ROWS:,.0f}. The case bootstrap has no such limit."
        )
    return np.repeat(np.arange(counts.size), counts.astype(int))


def has_predictors(density: Density) -> bool:
    """Whether anything but the responses differs from one row to the next."""
    return any(axis is not None for axis in density.row_axes.covariates)


def draw_responses(
    density: Density,
    point: Floats,
    count: int,
    rng: np.random.Generator,
    *,
    rows: Indices | None = None,
) -> tuple[np.ndarray, ...]:
    """For each observed variable, `count` draws along a new first axis, ignoring any weights.

    A variable that feeds another is drawn first, and so is a random effect. `rows` picks the rows
    of predictors: one vector for all the data sets, or a matrix with a vector for each.
    """
    if rows is not None and density.rows is None:
        raise NotApplicable(
            "The observations are not independent rows, so they can be simulated only as they are."
        )
    draw = _whole_sets(density, point, rng, {})
    if rows is None:
        return tuple(draw(count))
    responses, axes = density.data.responses, density.row_axes.responses
    whole = draw(count) if None in axes else responses
    chosen = _draw_rows(density, draw, rows, count)
    return tuple(chosen.get(position, x) for position, x in enumerate(whole))


def draw_at_each(
    density: Density,
    points: Floats,
    latents: Mapping[Variable, np.ndarray],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """A data set for each row of `points`, with the discrete variables at those of `latents`."""
    return _whole_sets(density, points, rng, latents)(len(points))


def _whole_sets(
    density: Density,
    point: Floats,
    rng: np.random.Generator,
    latents: Mapping[Variable, np.ndarray],
) -> Callable[[int], list[np.ndarray]]:
    """A function that draws any number of data sets shaped like the model's own, or one a point."""
    target, space = density.target, density.space
    for term in target.terms:
        if term.kind == "potential":
            raise NotApplicable(
                f"The Potential {term.name} is part of the likelihood and has no sampler, so data "
                "cannot be simulated. Write it as an observed distribution, such as pm.Censored."
            )
    unseen = unseen_limits(density)
    sides = tuple((limits.name, limits.sign) for limits in unseen)
    with _DRAWING:
        model, given = target.graphs.whole.model, (*space.variables, *latents)
        sampler = _sampler(target.kernel, model, given, sides, each := point.ndim > 1)
    entries = density.quantities.values(np.atleast_2d(point))
    declared = density.quantities.labels.split(entries if each else entries[0])
    values = [declared[rv.name] for rv in space.variables] + list(latents.values())

    def draw(count: int) -> list[np.ndarray]:
        with _DRAWING:
            draws = sampler.draw(density.shared, values, count, rng)
        for limits in unseen:
            draws[limits.position] = limits.censor(draws[limits.position], rng)
        for rv, x in zip(target.graphs.responses, draws, strict=True):
            if not np.isfinite(x).all():
                raise NotApplicable(
                    f"Drawing {rv.name} at these values of the parameters gave "
                    f"{x[~np.isfinite(x)][0]}. Choose values that its distribution allows."
                )
        pairs = zip(draws, density.data.responses, strict=True)
        return [np.asarray(x, like.dtype) for x, like in pairs]

    return draw


@cached_on_kernel
def _sampler(
    _: Kernel,
    model: pm.Model,
    parameters: tuple[Variable, ...],
    sides: tuple[tuple[str, int], ...],
    each: bool,
) -> ForwardSampler:
    return ForwardSampler(model, parameters, sides, each=each)


def _draw_rows(
    density: Density, draw: Callable[[int], list[np.ndarray]], rows: Indices, count: int
) -> dict[int, np.ndarray]:
    """The j-th use of a row is taken from the j-th of many whole data sets."""
    length, shape = density.rows or 1, (count, rows.shape[-1])
    if not has_predictors(density):  # any row will do, so none is drawn in vain
        places = np.arange(np.prod(shape))
    elif rows.ndim == 1:
        uses = _uses(rows)
        places = (((uses.max() + 1) * np.arange(count)[:, None] + uses) * length + rows).ravel()
    else:
        places = _uses(rows.ravel()) * length + rows.ravel()

    responses, axes = density.data.responses, density.row_axes.responses
    chosen = {
        position: np.empty((places.size, *x.shape[1:]), x.dtype)
        for position, x in enumerate(responses)
        if axes[position] is not None
    }
    sets = int(places.max()) // length + 1
    block = max(1, _POOL_ENTRIES // int(sum(x.size for x in responses)))
    for first in range(0, sets, block):
        pool, offsets = draw(min(block, sets - first)), places - first * length
        inside = slice(None) if sets <= block else (offsets >= 0) & (offsets < block * length)
        for position, x in chosen.items():
            x[inside] = pool[position].reshape(-1, *x.shape[1:])[offsets[inside]]
    return {position: x.reshape(shape + x.shape[1:]) for position, x in chosen.items()}


def _uses(rows: Indices) -> Indices:
    """For each entry, how many earlier ones name the same row."""
    # NumPy sorts narrow integers by radix, which is several times faster.
    order = np.argsort(rows.astype(np.min_scalar_type(rows.max())), kind="stable")
    counts = np.bincount(rows)
    uses = np.empty(rows.size, int)
    uses[order] = np.arange(rows.size) - np.repeat(counts.cumsum() - counts, counts)
    return uses
