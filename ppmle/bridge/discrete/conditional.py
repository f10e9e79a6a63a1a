"""The discrete latents given the data and everything else: their probabilities, and draws."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable
from scipy.special import softmax

from ppmle.bridge.density.density import Density
from ppmle.bridge.discrete.summation import SummedGraphs
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.program import Program
from ppmle.bridge.model.labels import Labels
from ppmle.numerics.batching import Mapped
from ppmle.numerics.objective import Floats


def conditional_probabilities(
    density: Density, point: Floats, effects: Mapping[str, np.ndarray]
) -> xr.Dataset:
    """For each latent, the chance of each value, along a last dim `<name>_value`.

    `effects` has the declared values of any random effects that `point` leaves out.
    """
    graphs = _summed(density)
    given = density.bindings(point)
    if named := {graphs.model[name]: x for name, x in effects.items()}:
        declared = density.quantities.labels.split(density.quantities.values(point[None])[0])
        parameters = {rv: declared[rv.name] for rv in density.space.variables}
        values = graphs.initial_point(parameters | named, density.shared)
        given |= {graphs.inputs[rv]: values[rv] for rv in named}
    program = Program([graphs.joint], inputs := [v for v in given if v not in density.shared])
    (joint,) = program([given[v] for v in inputs], program.load(density.shared))
    chances, arrays = softmax(joint, axis=0), {}
    labels = Labels.of(
        graphs.model, {rv.name: x.shape[1:] for rv, x in graphs.enumeration.values.items()}
    )
    coords: dict[Any, Any] = dict(labels.dataset(np.zeros(labels.size)).coords)
    for rv, table in graphs.enumeration.values.items():
        support, own = np.unique(table), chances[:, graphs.enumeration.latent_groups[rv]]
        by_value = np.stack([(own * (table == k)).sum(axis=0) for k in support], axis=-1)
        arrays[rv.name] = (*labels.dims[rv.name], f"{rv.name}_value"), by_value
        coords[f"{rv.name}_value"] = support
    return xr.Dataset(arrays, coords)


def draw_latents(density: Density, points: Floats, rng: np.random.Generator) -> dict[Variable, Any]:
    """One draw of each summed-out latent at each of the points, of shape (chain, draw, ...)."""
    if not isinstance(graphs := density.target.graphs, SummedGraphs):
        return {}
    inputs = [*density.space.inputs, *graphs.responses.values()]
    program = Program(
        [graphs.joint],
        inputs,
        data=graphs.constants,
        interpreted=density.target.program.interpreted,
    )

    def configurations(point: jax.Array, key: jax.Array, data: Any) -> jax.Array:
        (joint,) = program([*density.space.split(point), *data[0]], data[1])
        return jax.random.categorical(key, jnp.asarray(joint), axis=0)

    rows = points.reshape(-1, points.shape[-1])
    keys = rng.integers(2**32, size=(len(rows), 2), dtype=np.uint32)
    chosen = Mapped(configurations)(
        [rows, keys], (density.data.responses, program.load(density.shared))
    )
    draws = {}
    for rv, table in graphs.enumeration.values.items():
        picked = np.take_along_axis(table, chosen[:, graphs.enumeration.latent_groups[rv]], axis=0)
        draws[rv] = picked.reshape(points.shape[:2] + table.shape[1:])
    return draws


def conditional_log_likelihood(
    density: Density, points: Floats, draws: xr.Dataset
) -> dict[str, np.ndarray]:
    """Each observation's term given the drawn latents, for observations that share a latent.

    Summed out, those have one term between them, which cross-validation could not leave out.
    """
    graphs = _summed(density)
    whole, observed = graphs.whole, [graphs.model[name] for name in graphs.latent_groups]
    latents = {whole.inputs[rv]: draws[rv.name].to_numpy() for rv in graphs.latents}
    terms = [
        evaluate(
            [whole.log_densities[rv] for rv in observed],
            density.bindings(points[at]) | {v: np.asarray(x[at]) for v, x in latents.items()},
        )
        for at in np.ndindex(points.shape[:2])
    ]
    stacks = (np.stack(column) for column in zip(*terms, strict=True))
    return {
        rv.name: x.reshape(points.shape[:2] + x.shape[1:])
        for rv, x in zip(observed, stacks, strict=True)
    }


def _summed(density: Density) -> SummedGraphs:
    graphs = density.target.graphs
    assert isinstance(graphs, SummedGraphs)
    return graphs
