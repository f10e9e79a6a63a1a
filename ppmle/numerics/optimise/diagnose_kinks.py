"""Diagnosis of a climb that stalled while there was still something to gain."""

import numpy as np

from ppmle.numerics.objective import Flags, Objective, diagonal
from ppmle.numerics.optimise.diagnose_flat import centre_flat_tops, diagnose_weak
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import Climb, newton
from ppmle.numerics.optimise.shor import axis_scales, broken_coordinates, dilate


def diagnose_rough(objective: Objective, climb: Climb, free: Flags) -> Maxima:
    """Finish on a wall or a kink, pin the coordinates that it involves, and diagnose the rest."""
    point, value = climb.point.copy(), climb.value.copy()
    scales = axis_scales(objective, point, value) * free
    moving = np.arange(len(climb))
    for _ in range(5):
        point[moving], reached = dilate(objective.take(moving), point[moving], scales[moving])
        gain, value[moving] = reached - value[moving], reached
        moving = moving[gain > 1e-9 + 1e-13 * np.abs(reached)]
        if not moving.size:
            break
        scales[moving] = axis_scales(objective.take(moving), point[moving], value[moving])
        scales *= free

    pinned, doubtful = broken_coordinates(objective, point, scales)
    smooth = free & ~pinned
    climb = newton(objective, point, smooth)
    maxima = diagnose_weak(objective, climb, smooth)
    maxima.pinned |= pinned
    centre_flat_tops(objective, maxima, climb, diagonal(pinned), smooth & ~maxima.pinned)
    maxima.found[moving] = False
    maxima.found &= (maxima.value < value + 1e-6) & ~doubtful

    # On a wall that the value climbs without limit, a hair's breadth back loses a great deal.
    hair = diagonal(1e-11 * (np.abs(point) + 1e-3) * pinned)
    sides = np.stack([objective.values_around(point, k * hair) for k in (1, -1)])
    farther = np.stack([objective.values_around(point, 100 * k * hair) for k in (1, -1)])
    loss, further_loss = value[:, None] - sides, sides - farther
    spike = ((loss > 1e-2) & (further_loss > 0.1 * loss) & (further_loss < 3 * loss)).any((0, 2))
    maxima.unbounded |= spike
    maxima.found |= spike
    maxima.flat[spike] = diagonal(smooth[spike])
    maxima.runoff[spike] = 0.0
    return maxima
