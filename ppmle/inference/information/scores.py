"""Each independent observation's score, and the sums of their products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.inference.resampling.replicates import Replicates, Units
from ppmle.numerics.batching import Mapped, Marks
from ppmle.numerics.compilation import NoDerivativeError, on_device
from ppmle.numerics.differences import STENCIL, central_slope
from ppmle.numerics.objective import Floats, Indices

# How derivatives are taken, from the quickest to the one that always works.
METHODS = ("plain", "nan_safe", "differences")
_MOST_SCORES = 2**23  # of a whole batch: 64 MB
_STEP = 1e-3  # for differences, along directions of about one standard error


def directional(
    function: Callable[[Any, bool], Any], point: Any, basis: Any, method: str
) -> tuple[Any, Any]:
    """`function(point, nan_safe)`, and along a new last axis its slope along each column."""
    if method != "differences":
        inner = lambda x: function(x, method == "nan_safe")  # noqa: E731
        return jax.vmap(lambda d: jax.jvp(inner, (point,), (d,)), 1, (None, -1))(basis)

    def slope(direction: Any) -> Any:
        relative = jnp.max(jnp.abs(direction) / (1 + jnp.abs(point)))
        step = _STEP / jnp.maximum(relative, 0.1)
        offsets = step * jnp.array(STENCIL)
        values = jax.lax.map(lambda k: function(point + k * direction, False), offsets)
        return central_slope(dict(zip(STENCIL, values, strict=True)).__getitem__) / step

    return function(point, False), jnp.moveaxis(jax.lax.map(slope, basis.T), 0, -1)


def by_any_method(kernel: Kernel, run: Callable[[str, Any], Floats], count: int) -> Floats:
    """`run(method, items)` for `count` problems, by a slower method for those that come out NaN."""
    result, items = None, np.arange(count)
    for method in METHODS if kernel.differentiable else METHODS[-1:]:
        try:
            part = run(method, items)
        except NoDerivativeError:
            if method == METHODS[-1]:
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

    def run(method: str, _: Indices) -> Floats:
        function = _compiled(density.kernel, units, method, False)
        marks = Marks(varying=density.kernel.varying)
        return function([point[None], basis[None]], density.data, marks)[0]

    return by_any_method(density.kernel, run, 1)[0]


def score_products(
    density: Density, points: Floats, bases: Floats, batch: Replicates | None = None
) -> Floats:
    """For each problem, the weighted sum over observations of the score's square.

    Problem i is data set i of the `batch`, or else the density's own data.
    """
    units = Units.of(density)
    data, batched = (density.data, None) if batch is None else (batch.data, batch.batched)
    if not (count := len(points)):
        return np.empty((0, bases.shape[2], bases.shape[2]))
    if isinstance(density, MarginalDensity):
        scores, weights = density.group_scores(points, bases, data, batched)
        return _squared(scores, weights)
    if batched is not None:
        data = jax.tree.map(lambda x, own: x if own else on_device(x), data, batched)
    # A search that failed must not send the batch down the slower methods.
    usable = np.flatnonzero(np.isfinite(points).all(axis=1) & np.isfinite(bases).all(axis=(1, 2)))

    # The scores of a few units leave the program, which then serves `unit_scores` too.
    few = count * (density.observations.count or np.inf) * bases.shape[2] <= _MOST_SCORES

    def run(method: str, items: Indices) -> Floats:
        function, items = _compiled(density.kernel, units, method, not few), usable[items]
        found = function(
            [points[items], bases[items]], data, Marks(items, batched, density.kernel.varying)
        )
        return _squared(*found) if few else found

    products = np.full((count, bases.shape[2], bases.shape[2]), np.nan)
    if usable.size:
        products[usable] = by_any_method(density.kernel, run, usable.size)
    return products


def square_root(matrices: Floats) -> Floats:
    """A factor of each positive semi-definite matrix, or NaN for one that is not finite."""
    finite = np.isfinite(matrices).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, matrices, 0.0))
    return np.where(finite, vectors * np.sqrt(np.maximum(values, 0))[..., None, :], np.nan)


@cached_on_kernel
def _compiled(kernel: Kernel, units: Units, method: str, squared: bool) -> Mapped:
    return Mapped(partial(_scores, kernel, units, method, squared))


def _scores(
    kernel: Kernel, units: Units, method: str, squared: bool, point: Any, basis: Any, data: Data
) -> Any:
    shapes: list[tuple[int, ...]] = []

    def entries(x: Any, nan_safe: bool) -> Any:
        terms = kernel.terms(x, data, nan_safe)
        shapes[:] = map(jnp.shape, terms)
        return units.gather(terms)

    scores = directional(entries, point, basis, method)[1]
    weights = units.spread(data.weights, shapes, jnp)[:, None]
    scores = jnp.where(weights > 0, scores, 0.0)
    return _squared(scores, weights) if squared else (scores, weights)


def _squared(scores: Any, weights: Any) -> Any:
    return scores.mT @ (weights * scores)
