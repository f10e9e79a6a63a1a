"""What lies around a maximum: points to start from, entries that cannot move, and jumps."""

import numpy as np

from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.optimise.shor import axis_scales

_LEAST_JUMP = 1e-4  # in log-likelihood, over a billionth of a standard error: no slope is so steep


def interior_point(solution: Solution) -> Floats:
    """The maximum, drawn back from any edge or limit, where a search would see no slope."""
    return np.where(solution.maxima.recession[0] != 0, solution.density.start(), solution.point)


def generic_point(solution: Solution) -> Floats:
    """A point beside `interior_point`, off any symmetry that could hide a quantity's slope."""
    point = interior_point(solution)
    se = solution.maxima.se[0]
    return point + 0.1 * np.cos(1 + np.arange(point.size)) * np.where(
        se > 0, np.minimum(se, 1), 0.1
    )


def constant(solution: Solution) -> Flags:
    """For each quantity, whether the model or `fixed=` leaves it only one value."""
    near = generic_point(solution)
    points = np.array([near, near + 7 * (interior_point(solution) - near)])
    allowed = solution.restricted(points).starts
    return solution.quantities.constant(allowed)


def has_jump(solution: Solution) -> bool:
    """Whether the likelihood is discontinuous near its maximum, and does not merely have kinks."""
    nonsmooth = np.flatnonzero(solution.maxima.nonsmooth[0])
    if not nonsmooth.size:
        return False
    point = solution.maxima.point
    objective = solution.restricted(point).objective
    scales = axis_scales(objective, point, solution.maxima.value)[0]
    reach = 2 * np.vstack([np.diag(scales)[nonsmooth], -np.diag(scales)[nonsmooth]])
    near, far = np.repeat(point, len(reach), axis=0), point + reach
    with np.errstate(all="ignore"):
        at_near, at_far = objective.value(near), objective.value(far)
        # Halving towards the larger change leaves nothing of a slope, and all of a jump.
        for _ in range(30):
            middle = (near + far) / 2
            value = objective.value(middle)
            first = ~np.isfinite(value) | (np.abs(value - at_near) > np.abs(at_far - value))
            far[first], at_far[first] = middle[first], value[first]
            near[~first], at_near[~first] = middle[~first], value[~first]
        return not (np.abs(at_far - at_near) < _LEAST_JUMP).all()


def at_jump(solution: Solution, entries: Indices) -> Flags:
    """Whether each entry moves with a parameter at which the likelihood jumps."""
    nonsmooth = np.isin(solution.state[entries], (State.NONSMOOTH, State.NONREGULAR_SE))
    return nonsmooth & (nonsmooth.any() and not solution.maxima.unbounded[0] and has_jump(solution))
