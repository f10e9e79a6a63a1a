"""The one budget for optional work: extra starts, calibration, a short study, simulated p-values.

Costs are in operations, counted in the model's own program (`numerics/operations.py`). They
are never read from a clock, so a result is the same on a slow machine as on a fast one. Whatever
is cut short for the budget's sake must say so.
"""

import math

from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity

FEW_SECONDS = 2.5e10  # of operations: what each piece of optional work may take
MULTISTART = 100  # the cost of a search from many starts, beside a refit from one
_SEARCH_CALLS = 1e9  # Python's share of such a search
_STEPS_A_REFIT = 5  # of Newton's method, from near the maximum
_STEPS_A_START = 20  # likewise from a scattered start
_LEAST_OPERATIONS = 3000  # of a value in a large batch: below this, the calls are the cost
# For one value of an integral over random effects, with its gradient:
_INTEGRAL_CALLS = 5e6  # Python's share, for each batch of points
_INTEGRAL_NUMBER = 500  # the sparse algebra, for each number that it handles
_INTEGRAL_PASS = 5  # values of the joint density, for each pass that the effects' Hessian takes


def evaluation_cost(density: Density, scale: float = 1.0) -> float:
    """The operations of one value or gradient, with `scale` times the density's own rows."""
    if not isinstance(density, MarginalDensity):
        return max(scale * density.work.operations, _LEAST_OPERATIONS)
    seeds = density.arrangement.structure.compression.seeds
    passes = 1 + seeds.products.size + seeds.pairs.shape[1]
    work = _INTEGRAL_NUMBER * density.size + _INTEGRAL_PASS * passes * density.work.operations
    return _INTEGRAL_CALLS / density.objective().width + scale * work


def hessian_cost(density: Density, scale: float = 1.0) -> float:
    """One Newton step: a gradient for each coordinate, or differences of values, and a solve."""
    size = density.space.size
    evaluations = 1 + (size if density.kernel.differentiable else 2 * size**2)
    return evaluations * evaluation_cost(density, scale) + size**3


def refit_cost(density: Density, scale: float = 1.0) -> float:
    """A fit to other data or under a restriction, which starts near its maximum."""
    return _STEPS_A_REFIT * hessian_cost(density, scale)


def search_cost(density: Density) -> float:
    """A search of one data set from many starts, which no batch shares."""
    return _SEARCH_CALLS + MULTISTART * refit_cost(density)


def affordable(cost: float, share: float = 1.0) -> int:
    """How many times something of this cost fits into this share of the budget."""
    return math.floor(share * FEW_SECONDS / cost)


def affordable_refits(density: Density) -> int:
    """How many refits take a few seconds."""
    return affordable(refit_cost(density))


def affordable_starts(density: Density, scale: float = 1.0) -> int:
    """How many climbs from scattered starts take a few seconds."""
    return affordable(_STEPS_A_START * hessian_cost(density, scale))
