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
_OFFSET = 1e4  # standard errors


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
        se = np.nan_to_num(extended.se[entries])
        p_value = _p_values(solution, chosen, se, request.method) if tested else np.nan * block
        parts.append((limits, p_value))
    return Likely(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def _p_values(
    solution: Solution, function: Callable[[Floats], Floats], se: Floats, method: str
) -> Floats:
    """A value is held to a share of its own size, which for zero would be no tolerance at all."""
    p_values, offsets = np.full(se.size, np.nan), _OFFSET * se
    solution, entries = with_function(solution, "effect", lambda x: function(x) + offsets, se.size)
    # The chi-square does not hold at a jump, nor is there anything to test in a constant.
    (items,) = np.nonzero(~constant(solution)[entries] & ~solution.maxima.nonsmooth.any())
    if not items.size:
        return p_values
    entries, offsets = entries[items], offsets[items]
    starts = _near(solution, entries, offsets)
    if method == "rstar":
        roots = SignedRoots.of(solution).at(entries, offsets, starts=starts).best
    else:
        guesses = [starts, starts]  # a curved restriction is always tried from two
        drops = profile_drops(solution, entries[:, None], offsets[:, None], guesses)[0]
        roots = np.sqrt(drops)
    p_values[items] = np.where(np.isfinite(roots), 2 * ndtr(-np.abs(roots)), np.nan)
    return p_values


def _near(solution: Solution, entries: Indices, values: Floats) -> Floats:
    """Points where the entries have about these values, reached by the likeliest way.

    The search would solve for one coordinate, and no intercept can bring a risk ratio to 1.
    """
    factor, points = solution.cov_factor, np.tile(solution.point, (entries.size, 1))
    own = np.arange(entries.size), entries
    for share in (0.25, 0.5, 1, 1, 1):
        found, slopes = (x[own] for x in solution.quantities.slopes(points))
        along = slopes @ factor
        step = share * (values - found) / np.vecdot(along, along)
        points = points + np.nan_to_num(step[:, None] * along @ factor.T, posinf=0, neginf=0)
    return points
