"""Diagnosis of a Newton run that stalled while there was still something to gain."""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Objective, diagonal
from ppmle.numerics.optimise.diagnose_flat import centre_flat_tops, diagnose_flat
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, newton
from ppmle.numerics.optimise.shor import axis_scales, broken_coordinates, r_algorithm


def diagnose_kinks(objective: Objective, run: NewtonRun, free: Flags) -> Maxima:
    """Finish at a jump or a kink, hold the coordinates that it involves, and diagnose the rest."""
    point, value = run.point.copy(), run.value.copy()
    scales = axis_scales(objective, point, value) * free
    moving = np.arange(len(run))
    for _ in range(5):
        point[moving], reached = r_algorithm(objective.take(moving), point[moving], scales[moving])
        gain, value[moving] = reached - value[moving], reached
        moving = moving[gain > 1e-9 + 1e-13 * np.abs(reached)]
        if not moving.size:
            break
        scales[moving] = axis_scales(objective.take(moving), point[moving], value[moving])
        scales *= free

    nonsmooth, doubtful = broken_coordinates(objective, point, scales)
    smooth = free & ~nonsmooth
    run = newton(objective, point, smooth)
    maxima = diagnose_flat(objective, run, smooth)
    maxima.nonsmooth |= nonsmooth
    centre_flat_tops(objective, maxima, run, diagonal(nonsmooth), smooth & ~maxima.nonsmooth)
    maxima.found[moving] = False
    maxima.found &= (maxima.value < value + tol.SAME_HEIGHT) & ~doubtful

    # Where the value has no limit at a bound, a hair's breadth back loses a great deal.
    hair = diagonal(1e-11 * (np.abs(point) + 1e-3) * nonsmooth)
    sides = np.stack([objective.values_around(point, k * hair) for k in (1, -1)])
    farther = np.stack([objective.values_around(point, 100 * k * hair) for k in (1, -1)])
    loss, further_loss = value[:, None] - sides, sides - farther
    logarithmic = (loss > tol.JUMP) & (further_loss > 0.1 * loss) & (further_loss < 3 * loss)
    degenerate = logarithmic.any(axis=(0, 2))
    maxima.unbounded |= degenerate
    maxima.found |= degenerate
    maxima.null_directions[degenerate] = diagonal(smooth[degenerate])
    maxima.recession[degenerate] = 0.0
    return maxima
