"""Each independent observation's score, and the sums of their products."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.density.observations import per_observation
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.graph.batching import Mapped, chunk_width
from ppmle.errors import DataError, ModelError
from ppmle.inference.resampling.units import Units
from ppmle.naming import listed, unknown_name
from ppmle.numerics.compilation import NoDerivativeError, on_device
from ppmle.numerics.objective import Floats, Indices

# How derivatives are taken, from the quickest to the one that always works.
ROUTES = ("plain", "guarded", "differences")
_STEP = 1e-3  # for differences, along directions of about one standard error


def directional(
    function: Callable[[Any, bool], Any], point: Any, basis: Any, route: str
) -> tuple[Any, Any]:
    """`function(point, guarded)`, and along a new last axis its slope along each column."""
    if route != "differences":
        inner = lambda x: function(x, route == "guarded")  # noqa: E731
        return jax.vmap(lambda d: jax.jvp(inner, (point,), (d,)), 1, (None, -1))(basis)

    def slope(direction: Any) -> Any:
        relative = jnp.max(jnp.abs(direction) / (1 + jnp.abs(point)))
        step = _STEP / jnp.maximum(relative, 0.1)
        offsets = step * jnp.array([-2.0, -1.0, 1.0, 2.0])
        values = jax.lax.map(lambda k: function(point + k * direction, False), offsets)
        return (8 * (values[2] - values[1]) - (values[3] - values[0])) / (12 * step)

    return function(point, False), jnp.moveaxis(jax.lax.map(slope, basis.T), 0, -1)


def by_any_route(kernel: Kernel, run: Callable[[str, Any], Floats], count: int) -> Floats:
    """`run(route, items)` for `count` problems, by a slower route for those that come out NaN."""
    result, items = None, np.arange(count)
    for route in ROUTES if kernel.differentiable else ROUTES[-1:]:
        try:
            part = run(route, items)
        except NoDerivativeError:
            if route == ROUTES[-1]:
                raise
            continue
        if result is None:
            result = np.array(part)
        else:
            result[items] = part
        items = items[~np.isfinite(part).reshape(len(items), -1).all(axis=1)]
        if not items.size:
            break
    assert result is not None
    return result


def unit_scores(density: Density, point: Floats, basis: Floats) -> Floats:
    """Each observation's score along the columns of `basis`: unweighted, or 0 if it weighs 0."""
    units = Units.of(density, clustered=True)
    if isinstance(density, MarginalDensity):
        return density.group_scores(point[None], basis[None])[0][0]

    def run(route: str, _: Indices) -> Floats:
        function = _compiled(density.kernel, units, route, False)
        return function([point[None], basis[None]], density.data)

    return by_any_route(density.kernel, run, 1)[0]


def score_products(
    density: Density,
    points: Floats,
    bases: Floats,
    data: Data | None = None,
    batched: Data | None = None,
) -> Floats:
    """For each problem of a batch, the weighted sum over observations of the score's square."""
    units, data = Units.of(density), density.data if data is None else data
    count, size = points.shape
    if not count:
        return np.empty((0, bases.shape[2], bases.shape[2]))
    if isinstance(density, MarginalDensity):
        scores, weights = density.group_scores(points, bases, data, batched)
        return scores.mT @ (weights * scores)
    entries = sum(np.size(x) for x in data.responses)
    if batched is not None:
        entries //= len(data.responses[0]) if any(batched.responses) else 1
        data = jax.tree.map(lambda x, own: x if own else on_device(x), data, batched)
    width = chunk_width(count, max(entries, density.rows or 1) * size)
    # A search that failed must not send the batch down the slower routes.
    usable = np.flatnonzero(np.isfinite(points).all(axis=1) & np.isfinite(bases).all(axis=(1, 2)))

    def run(route: str, items: Indices) -> Floats:
        items = usable[items]
        return _compiled(density.kernel, units, route, True)(
            [points[items], bases[items]],
            data,
            width=width if route == "plain" or len(items) > width else 1,
            items=None if batched is None else items,
            batched=batched,
        )

    products = np.full((count, bases.shape[2], bases.shape[2]), np.nan)
    if usable.size:
        products[usable] = by_any_route(density.kernel, run, usable.size)
    return products


def sandwich_roots(
    density: Density,
    points: Floats,
    roots: Floats,
    data: Data | None = None,
    batched: Data | None = None,
) -> Floats:
    """Factors of each problem's sandwich covariance, from those of its inverse information."""
    return roots @ square_root(score_products(density, points, roots, data, batched))


def square_root(matrices: Floats) -> Floats:
    """A factor of each positive semi-definite matrix, or NaN for one that is not finite."""
    finite = np.isfinite(matrices).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, matrices, 0.0))
    return np.where(finite, vectors * np.sqrt(np.maximum(values, 0))[..., None, :], np.nan)


def cluster_codes(density: Density, cluster: Any) -> Indices:
    """For each observation its cluster, counted from 0, or -1 if it weighs nothing.

    `cluster` has a label for each row or observation, or is a dict of such by observed variable.
    """
    units, terms = Units.of(density, "Clustering", clustered=True), density.target.terms
    cluster = density.group_labels(cluster)
    names = [terms[i].name.removesuffix("_observed") for i in units.positions]
    given = dict(cluster) if isinstance(cluster, Mapping) else dict.fromkeys(names, cluster)
    for name in given:
        if name not in names:
            raise unknown_name("cluster", name, names, "observed variable")
    if missing := [name for name in names if name not in given]:
        raise ModelError(f"cluster has no labels for {listed(missing)}. Give them for each.")
    labels = {}
    for i, name in zip(units.positions, names, strict=True):
        values = np.asarray(given[name], object)
        shape = density.term_shapes[i]
        labels[i] = per_observation(density.target.graphs, terms[i], shape, values, "cluster")
    spread, present = units.spread(labels, density.term_shapes), units.weights(density) > 0
    codes = np.full(spread.size, -1)
    codes[present] = pd.factorize(spread[present])[0]
    if (unlabelled := np.flatnonzero(present & (codes < 0))).size:
        raise DataError(
            f"cluster has a missing label for observation {unlabelled[0]} (counting from 0). Give "
            "every observation a cluster, or drop those that have none."
        )
    if codes.max() < 1:
        raise DataError("cluster has only one label. Clustering needs at least two, and many more.")
    return codes


def cluster_totals(scores: Floats, weights: Floats, codes: Indices) -> Floats:
    """The weighted sum of each cluster's scores."""
    present = codes >= 0
    weighted = (scores * weights[:, None])[present]
    return np.column_stack([np.bincount(codes[present], column) for column in weighted.T])


@cached_on_kernel
def _compiled(kernel: Kernel, units: Units, route: str, squared: bool) -> Mapped:
    return Mapped(partial(_scores, kernel, units, route, squared))


def _scores(
    kernel: Kernel, units: Units, route: str, squared: bool, point: Any, basis: Any, data: Data
) -> jax.Array:
    shapes: list[tuple[int, ...]] = []

    def entries(x: Any, guarded: bool) -> Any:
        terms = kernel.terms(x, data, guarded)
        shapes[:] = map(jnp.shape, terms)
        return units.gather(terms)

    scores = directional(entries, point, basis, route)[1]
    weights = units.spread(data.weights, shapes, jnp)[:, None]
    scores = jnp.where(weights > 0, scores, 0.0)
    return scores.T @ (weights * scores) if squared else scores
