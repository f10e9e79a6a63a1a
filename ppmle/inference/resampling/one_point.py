"""Many data sets at one point of the parameters, with the work that they share done once.

A Gaussian process factors its covariance matrix in n^3 operations, and then needs only n^2 for each
data set. Derivatives taken forward keep that saving; taken backward, each set would pay n^3 again.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.budget import evaluation_cost
from ppmle.numerics.compilation import Compiled
from ppmle.numerics.objective import Floats
from ppmle.numerics.operations import Work, work_of

_WIDTH = 512  # data sets in a call
_LEAST_SAVING = 4  # times fewer operations, to be worth a further program
_MOST_NUMBERS = 1e7  # in one array of a call's derivatives, of which it holds a dozen or so


def gradients_at(batch: Replicates, point: Floats) -> tuple[Floats, Floats]:
    """Each data set's value and gradient."""
    if (found := _together(batch, point, np.eye(point.size), order=1)) is not None:
        return found[0], found[1]
    return batch.objective.value_and_grad(np.tile(point, (batch.count, 1)))


def hessians_at(batch: Replicates, point: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Each data set's gradient and Hessian along the columns of `basis`."""
    if (found := _together(batch, point, basis, order=2)) is not None:
        return found[1], found[2]
    bases = np.broadcast_to(basis, (batch.count, *basis.shape))
    return batch.objective.derivatives(np.tile(point, (batch.count, 1)), bases)[1:]


def cost_of_a_gradient(density: Density) -> float:
    """The operations that `gradients_at` takes for each data set."""
    return _shared_cost(density, order=1) or evaluation_cost(density)


def cost_of_a_hessian(density: Density) -> float:
    """Likewise for `hessians_at`."""
    return _shared_cost(density, order=2) or (1 + density.space.size) * evaluation_cost(density)


def _shared_cost(density: Density, order: int) -> float | None:
    """For each data set, or None unless sharing saves much and fits in memory."""
    kernel, passes = density.kernel, 1 + density.space.size
    plain = kernel.differentiable and not (density.is_marginal or density.is_penalised)
    if not (plain and density.data.responses) or density.spread < _LEAST_SAVING * passes:
        return None
    work = _work_together(density)
    each = passes * work.operations / _WIDTH
    saves = _LEAST_SAVING * each < density.work.operations
    fits = passes**order * work.numbers < _MOST_NUMBERS
    return each * passes ** (order - 1) if saves and fits else None


def _work_together(density: Density) -> Work:
    data, known = density.data, density.kernel.derived.setdefault("work together", {})
    if (shapes := tuple(map(np.shape, jax.tree.leaves(data)))) not in known:
        responses = tuple(np.broadcast_to(y, (_WIDTH, *y.shape)) for y in data.responses)
        point = np.zeros(density.space.size)
        known[shapes] = work_of(partial(_values, density.kernel), point, responses, data)
    return known[shapes]


def _together(batch: Replicates, point: Floats, basis: Floats, order: int) -> list[Floats] | None:
    """Values and derivatives up to this order, or None where the general route must give them."""
    density, own = batch.density, batch.batched
    only_responses = all(own.responses) and not any(jax.tree.leaves(own[1:]))
    if not only_responses or _shared_cost(density, order) is None:
        return None
    function, rest = _compiled(density.kernel, order), batch.data._replace(responses=())
    padded = np.arange(-(-batch.count // _WIDTH) * _WIDTH).clip(max=batch.count - 1)
    calls = [
        function(point, basis, tuple(y[sets] for y in batch.data.responses), rest)
        for sets in padded.reshape(-1, _WIDTH)
    ]
    found = [np.concatenate(parts)[: batch.count] for parts in zip(*calls, strict=True)]
    return found if all(np.isfinite(x).all() for x in found) else None


def _values(kernel: Kernel, point: Any, responses: tuple[Any, ...], data: Data) -> jax.Array:
    return jax.vmap(lambda own: kernel.total(point, data._replace(responses=own)))(responses)


@cached_on_kernel
def _compiled(kernel: Kernel, order: int) -> Compiled:
    def derivatives(point: Any, basis: Any, responses: tuple[Any, ...], data: Data) -> tuple:
        def zeroth(step: Any) -> tuple[jax.Array, jax.Array]:
            values = _values(kernel, point + basis @ step, responses, data)
            return values, values

        def first(step: Any) -> tuple[jax.Array, tuple]:
            gradients, values = jax.jacfwd(zeroth, has_aux=True)(step)
            return gradients, (values, gradients)

        origin = jnp.zeros(basis.shape[1])
        if order == 1:
            return first(origin)[1]
        hessians, lower = jax.jacfwd(first, has_aux=True)(origin)
        return *lower, hessians

    return Compiled(derivatives)
