"""Gets near a maximum of hundreds of parameters, most of which are the levels of a factor.

Their block of the Hessian is diagonal, and is eliminated, so a step needs to decompose only the
Schur complement of the rest. The full search decomposes the whole Hessian at every step.
"""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective

LEAST_LEVELS = 100  # with fewer, decomposing the whole Hessian takes a millisecond
_MOST_STEPS = 100  # a level that runs to infinity moves by one in each, and needs about forty
_HALVINGS = 30  # of a step that does not gain
_REACH = 2.0  # the longest move of a coordinate, relative to its size


@np.errstate(all="ignore")
def approach_by_elimination(objective: Objective, start: Floats, free: Flags) -> Floats:
    """Where a search should begin, which is `start` if this did not settle. It judges nothing."""
    point, axes, last = start, np.diag(free.astype(float))[None], np.inf
    for _ in range(_MOST_STEPS):
        (value,), (gradient,), (hessian,) = objective.derivatives(point[None], axes)
        if not np.isfinite(value + gradient.sum() + hessian.sum()):
            break
        if (levels := _diagonal_block(hessian)).sum() < LEAST_LEVELS:
            break
        step = _newton_step(gradient, hessian, levels)
        decrement = gradient @ step
        # On a run to infinity the decrement falls by a steady factor, and else by its square.
        if decrement < tol.EXACT or last * tol.NEGLIGIBLE < decrement < tol.CREEPING:
            return point + step
        last, reach = decrement, _REACH * (1 + np.abs(point))
        # Each level is shortened alone, so that one wild step does not hold back all the others.
        shortened = np.where(levels, step.clip(-reach, reach), step)
        step = shortened if gradient @ shortened > 0 else step
        step /= max(1.0, (np.abs(step) / reach).max())
        for _ in range(_HALVINGS):
            slack = tol.TOLERABLE_NOISE * (decrement < tol.CLOSE)
            if value - slack < objective.value((point + step)[None])[0] < np.inf:
                break
            step /= 2
        else:
            break
        point = point + step
    return start


def _diagonal_block(hessian: Floats) -> Flags:
    """Coordinates with no cell between any two of them, the least connected first."""
    linked = hessian != 0
    chosen, barred = np.zeros((2, len(hessian)), bool)
    for coordinate in np.argsort(np.count_nonzero(linked, axis=1), kind="stable"):
        if not barred[coordinate]:
            chosen[coordinate] = True
            barred |= linked[coordinate]
    return chosen


def _newton_step(gradient: Floats, hessian: Floats, levels: Flags) -> Floats:
    """With absolute curvatures, so that it leads uphill, and with no move where there are none."""
    rest = np.flatnonzero(~levels)
    pivots = np.abs(np.diagonal(hessian)[levels])
    inverse = np.where(pivots > 0, 1 / pivots, 0.0)
    coupling, corner = -hessian[rest][:, levels], -hessian[np.ix_(rest, rest)]
    weighted = coupling * inverse
    scales = np.sqrt(np.abs(np.diagonal(corner)))
    scales = np.where(scales > 0, scales, 1.0)
    curvatures, axes = np.linalg.eigh((corner - weighted @ coupling.T) / scales / scales[:, None])
    axes, curvatures = axes / scales[:, None], np.abs(curvatures)
    slopes = (gradient[rest] - weighted @ gradient[levels]) @ axes
    step = np.empty(gradient.size)
    step[rest] = axes @ np.where(curvatures > tol.RESOLVED, slopes / curvatures, 0.0)
    step[levels] = inverse * gradient[levels] - step[rest] @ weighted
    return step
