"""The groups of an ArviZ tree that come from the model."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType

from ppmle.bridge.density.density import Density
from ppmle.bridge.discrete.conditional import conditional_log_likelihood, draw_latents
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.families import prior_name
from ppmle.bridge.model.graphs import plain
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.pymc_sampling import quiet_pymc
from ppmle.bridge.simulation.responses import draw_at_each
from ppmle.errors import NotApplicable
from ppmle.numerics.batching import Mapped
from ppmle.numerics.objective import Floats

_TERM_GROUPS = {"log_likelihood": "observed", "log_prior": "prior"}  # and their kinds of term


def data_groups(density: Density) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`, where the model has any."""
    graphs = density.target.graphs
    observed = dict(zip((rv.name for rv in graphs.responses), density.data.responses, strict=True))
    sources = set(ancestors(list(graphs.observations.values())))
    inputs = set(ancestors(graphs.model.basic_RVs + graphs.model.potentials))
    data = [v for v in graphs.model.data_vars if v in inputs or v not in sources]
    constant = dict(zip((v.name for v in data), evaluate(data, density.shared), strict=True))
    groups = {"observed_data": observed, "constant_data": constant}
    return {name: _labelled(graphs.model, arrays) for name, arrays in groups.items() if arrays}


def observed_size(model: pm.Model) -> int:
    """The number of observed values."""
    return sum(
        map(np.size, evaluate([plain(model.rvs_to_values[rv]) for rv in model.observed_RVs]))
    )


def term_kinds(density: Density) -> dict[str, str]:
    """The groups of log-densities that a tree can have, and the kind of term in each."""
    flat = density.target.is_flat
    return {group: kind for group, kind in _TERM_GROUPS.items() if not (flat and kind == "prior")}


def term_count(density: Density, *kinds: str) -> int:
    """The number of entries in the terms of these kinds."""
    terms = zip(density.target.terms, density.term_shapes, strict=True)
    return sum(math.prod(shape) for term, shape in terms if term.kind in kinds)


class TermEntries:
    """Gives the entries of the `chosen` terms, times their weights, as a row for each point."""

    def __init__(self, density: Density, chosen: Sequence[int]) -> None:
        def entries(point: Any, data: Any) -> Any:
            values, weights = density.kernel.terms(point, data, False), data.weights
            return jnp.concatenate(
                [
                    jnp.ravel(x if w is None else jnp.where(w > 0, w * x, 0.0))
                    for x, w in ((values[i], weights[i]) for i in chosen)
                ]
            )

        self.sizes = [math.prod(density.term_shapes[i]) for i in chosen]
        self._data, self._mapped = density.data, Mapped(entries)

    def __call__(self, points: Floats) -> Floats:
        return self._mapped([points], self._data)


def term_groups(
    density: Density, points: Floats, draws: xr.Dataset, kinds: Collection[str]
) -> dict[str, xr.Dataset]:
    """Those of `term_kinds` with these kinds, at points of shape (chain, draw, coordinates).

    One program gives both. A prior is a variable's density given its parents, with no Jacobian.
    """
    terms, graphs, shape = density.target.terms, density.target.graphs, points.shape[:2]
    if not (chosen := [i for i, term in enumerate(terms) if term.kind in kinds]):
        return {}
    entries = TermEntries(density, chosen)
    parts = np.split(entries(points.reshape(-1, points.shape[-1])), np.cumsum(entries.sizes), 1)
    arrays: dict[str, dict[str, Floats]] = {kind: {} for kind in _TERM_GROUPS.values()}
    for i, part in zip(chosen, parts, strict=False):
        arrays[terms[i].kind][terms[i].name] = part.reshape(shape + density.term_shapes[i])
    if graphs.shares_latents and "observed" in kinds:
        weights = dict(zip((term.name for term in terms), density.data.weights, strict=True))
        for name, x in conditional_log_likelihood(density, points, draws).items():
            w = weights[name]
            arrays["observed"][name] = x if w is None else w * np.where(w > 0, x, 0.0)
    return {
        group: _labelled(graphs.model, arrays[kind], ("chain", "draw"))
        for group, kind in _TERM_GROUPS.items()
        if arrays[kind]
    }


def predicted_data(
    density: Density, points: Floats, draws: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """`posterior_predictive`: a data set for each of the `draws`, given all that it holds."""
    graphs, shape = density.target.graphs, points.shape[:2]
    given = {rv: draws[rv.name].to_numpy() for rv in graphs.latents}
    latents = {rv: x.reshape(-1, *x.shape[2:]) for rv, x in given.items()}
    sets = draw_at_each(density, points.reshape(-1, points.shape[2]), latents, rng)
    arrays = {
        rv.name: x.reshape(shape + x.shape[1:])
        for rv, x in zip(graphs.responses, sets, strict=True)
    }
    coords = {dim: draws[dim] for dim in ("chain", "draw")}
    return _labelled(graphs.model, arrays, ("chain", "draw")).assign_coords(coords)


def has_improper_prior(density: Density) -> bool:
    """Whether a variable is declared `Flat` or `HalfFlat`."""
    return any(prior_name(rv) in ("Flat", "HalfFlat") for rv in density.space.variables)


def latent_draws(density: Density, points: Floats, rng: np.random.Generator) -> xr.Dataset:
    """For each draw, the discrete variables that were summed out, given it and the data."""
    draws = {rv.name: x for rv, x in draw_latents(density, points, rng).items()}
    return _labelled(density.target.graphs.model, draws, ("chain", "draw"))


def detached_draws(density: Density, draws: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """For each draw, the imputed and predicted variables and the Deterministics made from them."""
    graphs = density.target.graphs
    model, variables = graphs.whole.model, density.space.variables + graphs.latents
    detached = [rv for rv in model.free_RVs if rv not in variables]
    wanted = detached + [
        v for v in model.deterministics if {*detached, *graphs.latents} & set(ancestors([v]))
    ]
    if not wanted:
        return xr.Dataset()
    if not all(isinstance(v.type, TensorType) for v in model.basic_RVs + wanted):
        predict = partial(pm.sample_posterior_predictive, progressbar=False, random_seed=rng)
        with quiet_pymc():
            tree = predict(draws, model, var_names=[v.name for v in wanted])
        return tree["posterior_predictive"].to_dataset()
    given = dict(density.shared) | dict(zip(graphs.responses, density.data.responses, strict=True))
    values = {rv: draws[rv.name].to_numpy() for rv in variables}
    shape = draws.sizes["chain"], draws.sizes["draw"]
    try:
        results = [
            evaluate(wanted, given | {rv: np.asarray(x[at]) for rv, x in values.items()}, rng=rng)
            for at in np.ndindex(shape)
        ]
    except NotImplementedError as error:
        raise NotApplicable(
            f"Nothing observed depends on {wanted[0].name}, and its distribution has no "
            "sampler, so it cannot be drawn. Remove it, or give it a `dist` or `random` function."
        ) from error
    stacks = (np.stack(column) for column in zip(*results, strict=True))
    arrays = {v.name: x.reshape(shape + x.shape[1:]) for v, x in zip(wanted, stacks, strict=True)}
    return _labelled(model, arrays, ("chain", "draw"))


def _labelled(
    model: pm.Model, arrays: Mapping[str, Any], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """Unlike `Labels.dataset`, this keeps each array's type."""
    labels = Labels.of(model, {name: np.shape(x)[len(leading) :] for name, x in arrays.items()})
    variables = {name: ((*leading, *labels.dims[name]), np.array(x)) for name, x in arrays.items()}
    return xr.Dataset(variables, labels.dataset(np.zeros(labels.size)).coords)
