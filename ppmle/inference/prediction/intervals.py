"""Profile and r* intervals, and their p-values, for any functions of the parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ppmle.arguments import MonteCarlo
from ppmle.inference.intervals.confidence_set import (
    profile_cutoffs,
    profile_intervals,
    rstar_intervals,
)
from ppmle.inference.intervals.limits import profile_drops
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.prediction.estimand import with_function
from ppmle.inference.prediction.request import Request
from ppmle.inference.solution.solve import Solution, constant
from ppmle.numerics.objective import Floats, Indices

_AT_A_TIME = 32  # each search evaluates all the quantities that it is given


class Likely(NamedTuple):
    """For each quantity."""

    limits: Floats
    p_value: Floats  # of its being zero, if that was asked for


def likelihood_intervals(
    solution: Solution,
    function: Callable[[Floats], Floats],
    items: Indices,
    request: Request,
    *,
    tested: bool = False,
) -> Likely:
    """For these `items` among the function's values."""
    parts = []
    for block in np.array_split(items, -(-items.size // _AT_A_TIME)):

        def chosen(points: Floats, block: Indices = block) -> Floats:
            return function(points)[:, block]

        extended, entries = with_function(solution, "prediction", chosen, block.size, block)
        if request.method == "rstar":
            limits = rstar_intervals(extended, entries, request.ci_prob)[0]
        else:
            cutoffs = profile_cutoffs(extended, entries[:, None], request.ci_prob, MonteCarlo())
            limits = profile_intervals(extended, entries, cutoffs)
        p_value = _p_values(extended, entries, request.method) if tested else np.nan * block
        parts.append((limits, p_value))
    return Likely(*map(np.concatenate, zip(*parts, strict=True)))


def _p_values(solution: Solution, entries: Indices, method: str) -> Floats:
    p_values = np.full(entries.size, np.nan)
    # The chi-square does not hold at a jump, nor is there anything to test in a constant.
    (items,) = np.nonzero(~constant(solution)[entries] & ~solution.maxima.nonsmooth.any())
    if not items.size:
        return p_values
    zeros = np.zeros(items.size)
    if method == "rstar":
        roots = SignedRoots.of(solution).at(entries[items], zeros).best
    else:
        starts = [np.tile(solution.point, (items.size, 1))]
        roots = np.sqrt(profile_drops(solution, entries[items, None], zeros[:, None], starts)[0])
    p_values[items] = 2 * ndtr(-np.abs(roots))
    return p_values
