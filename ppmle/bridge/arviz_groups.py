"""The groups of an ArviZ tree that come from the model."""

import re
from collections.abc import Mapping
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
from ppmle.bridge.graph.batching import Mapped, chunk_width
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.families import prior_name, readable
from ppmle.bridge.model.graphs import plain
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.pymc_sampling import quiet_pymc
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats


def model_text(model: pm.Model, most_lines: int = 30) -> str:
    """The model as PyMC prints it, less its data, and cut short if it is long."""
    text = re.sub("<(shared|constant)>", "[…]", readable(model.str_repr()))
    lines = [line.strip()[:200] for line in text.splitlines() if not line.endswith("= Data([…])")]
    more = [f"... and {len(lines) - most_lines:,} more"] * (len(lines) > most_lines)
    return "\n".join(lines[:most_lines] + more)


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


def pointwise_log_likelihood(density: Density, points: Floats, draws: xr.Dataset) -> xr.Dataset:
    """Each observation's term, times its weight, at points of shape (chain, draw, coordinates)."""
    terms, pointwise = density.target.terms, _pointwise(density, points, "observed")
    if density.target.graphs.shares_latents:
        weights = dict(zip((term.name for term in terms), density.data.weights, strict=True))
        for name, x in conditional_log_likelihood(density, points, draws).items():
            w = weights[name]
            pointwise[name].values = x if w is None else w * np.where(w > 0, x, 0.0)
    return pointwise


def pointwise_log_prior(density: Density, points: Floats) -> xr.Dataset:
    """Likewise each continuous variable's log-density given its parents, with no Jacobian."""
    return _pointwise(density, points, "prior")


def has_improper_prior(density: Density) -> bool:
    """Whether a variable is declared `Flat` or `HalfFlat`."""
    return any(prior_name(rv) in ("Flat", "HalfFlat") for rv in density.space.variables)


def _pointwise(density: Density, points: Floats, kind: str) -> xr.Dataset:
    terms = density.target.terms
    chosen = [i for i, term in enumerate(terms) if term.kind == kind]
    labels = Labels.of(
        density.target.graphs.model, {terms[i].name: density.term_shapes[i] for i in chosen}
    )

    def entries(point: Any, data: Any) -> Any:
        values, weights = density.kernel.terms(point, data, False), data.weights
        return jnp.concatenate(
            [
                jnp.ravel(x if w is None else jnp.where(w > 0, w * x, 0.0))
                for x, w in ((values[i], weights[i]) for i in chosen)
            ]
        )

    rows = points.reshape(-1, points.shape[-1])
    values = Mapped(entries)([rows], density.data, width=chunk_width(len(rows), labels.size))
    return labels.dataset(values.reshape(*points.shape[:2], -1), ("chain", "draw"))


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
