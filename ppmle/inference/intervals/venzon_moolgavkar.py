"""The quick way to a profile limit: the quantity's extreme on a contour of the likelihood.

Each step solves that for a quadratic model (Venzon and Moolgavkar 1988), so no profile point is
maximised on the way. Anything but quick convergence near the Wald limit is left to the slow way.
"""

import numpy as np

from ppmle.inference.solution.constraints import own_coordinates
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats, Indices, Objective, apply

_STEPS = 12
_MOST_WORK = 2e7  # beyond this, the fit's own curvature stands in for each point's


def contour_limits(
    solution: Solution, entries: Indices, signs: Floats, goals: Floats, tolerance: float
) -> Floats:
    """Where each signed root reaches `signs * goals`, or NaN where this way does not serve."""
    limits, density = np.full(len(entries), np.nan), solution.density
    own = own_coordinates(density)
    if solution.status != Status.OK or (own[solution.fixed.entries] < 0).any() or not len(entries):
        return limits
    factor, objective = solution.cov_factor, density.objective()
    size = np.prod([density.observations.count or 1, len(entries), factor.size], dtype=float)

    def headings(points: Floats, items: Indices) -> Floats:
        """An entry with a coordinate of its own is extreme where that is, which is linear."""
        slopes = solution.slopes[entries[items]]
        if (curved := np.flatnonzero(own[entries[items]] < 0)).size:
            slopes[curved] = density.quantities.slopes(points[curved])[1][
                range(curved.size), entries[items[curved]]
            ]
        along = slopes @ factor * signs[items, None]
        return along / np.linalg.norm(along, axis=1, keepdims=True)

    on = np.arange(len(entries))
    first = headings(np.tile(solution.point, (on.size, 1)), on)
    place, last = goals[:, None] * first, np.full(on.size, np.inf)
    for _ in range(_STEPS):
        points = solution.point + place @ factor.T
        value, gradient, inverse = _model(objective, points, factor, size < _MOST_WORK)
        heading = headings(points, on)
        uphill, outward = apply(inverse, gradient), apply(inverse, heading)
        room = goals[on] ** 2 - 2 * (solution.value - value) + np.vecdot(gradient, uphill)
        step = uphill + np.sqrt(room / np.vecdot(heading, outward))[:, None] * outward
        place, length = place + step, np.vecdot(step, step)
        sound = (np.vecdot(heading, first[on]) > 0.7) & (
            length < np.minimum(last / 2, goals[on] ** 2 / 2)
        )
        # A Newton step leaves an error of about its square, and a step by the fit's curvature more.
        left = length if size < _MOST_WORK else length + np.abs(np.vecdot(step, heading)) / 30
        done = sound & (left < 10 * tolerance)
        ends = density.quantities.values(solution.point + place[done] @ factor.T)
        limits[on[done]] = ends[np.arange(len(ends)), entries[on[done]]]
        going = sound & ~done
        on, place, last = on[going], place[going], length[going]
        if not on.size:
            break
    return np.where(signs * (limits - solution.estimate[entries]) > 0, limits, np.nan)


def _model(
    objective: Objective, points: Floats, factor: Floats, exact: bool
) -> tuple[Floats, Floats, Floats]:
    """Value, gradient and inverse curvature along `factor`. That is NaN unless it is concave."""
    shape, unit = (len(points), *factor.shape), np.eye(len(factor))
    if not exact:
        value, gradient = objective.value_and_grad(points)
        return value, gradient @ factor, np.broadcast_to(unit, shape)
    value, gradient, hessian = objective.derivatives(points, np.broadcast_to(factor, shape))
    finite = np.isfinite(hessian).all(axis=(1, 2), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, unit * ~factor.any(axis=0) - hessian, 0.0))
    values = np.where(values > 1e-2, values, np.nan)
    return value, gradient, vectors / values[:, None] @ vectors.transpose(0, 2, 1)
