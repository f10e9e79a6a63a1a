"""What a refit costs. It counts operations and not seconds, so that results are repeatable."""

import math

from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity

FEW_SECONDS = 4e8  # of operations: what optional work may take
MULTISTART = 100  # the cost of a search from many starts, beside a refit from one
_INTEGRATION = 30  # the cost of integrating random effects out, beside a plain likelihood
_DIFFERENCES = 1000  # the cost of a likelihood that calls Python and has no derivative
_LEAST_VALUES = 50  # below this many, the calls cost more than the work in them


def refit_cost(density: Density, scale: float = 1.0) -> float:
    """Roughly how many operations a refit takes, with `scale` times the density's own rows."""
    values = max([density.observations.count or 0, *map(math.prod, density.term_shapes)])
    values = min(values, density.rows or math.inf)  # weights stand in for no work
    if isinstance(density, MarginalDensity):  # a series or a quadrature does more for each row
        values = max(values, density.size)
    factor = _INTEGRATION if density.is_marginal else 1
    factor *= 1 if density.kernel.differentiable else _DIFFERENCES
    return factor * max(scale * values, _LEAST_VALUES) * (density.space.size**2 + 10)


def affordable_refits(density: Density) -> int:
    """How many refits take a few seconds."""
    return int(FEW_SECONDS / refit_cost(density))
