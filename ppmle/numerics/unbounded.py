"""Diagnosis of a climb that rose until floating point gave out."""

import numpy as np

from ppmle.numerics.maxima import Maxima
from ppmle.numerics.newton import newton
from ppmle.numerics.objective import Flags, Floats, Objective
from ppmle.numerics.probes import is_regular, rounding_noise

_STRIDE = 1.0


def diagnose_unbounded(objective: Objective, trail: Floats, free: Flags) -> Maxima:
    """Check, for one problem, that its profile rises at an undiminished rate.

    `trail` holds the points of the climb. The check is made on a late stretch of it that
    rounding has not yet spoiled; the coordinates that travelled furthest lead the profile.
    """
    end = trail[-1]
    maxima = Maxima.unfound(end[None])
    along = objective.take(np.zeros(len(trail), int))
    values = along.value(trail)
    clean = (rounding_noise(along, trail) < 1e-7) & (values < values[-1] - 3)
    if not clean.any():
        return maxima
    anchor = trail[np.flatnonzero(clean)[-1]]
    travel = (end - anchor) * free

    three, firm = objective.take(np.zeros(3, int)), free.copy()
    for leader in np.argsort(-np.abs(travel))[: np.count_nonzero(np.abs(travel) > _STRIDE)]:
        firm[leader] = False
        stride = _STRIDE * travel * (free & ~firm) / np.abs(travel).max()
        profile = newton(three, anchor + np.arange(3)[:, None] * stride, np.tile(firm, (3, 1)))
        if is_regular(three, profile).all():
            break
    else:
        return maxima

    gains, moves = np.diff(profile.value), np.diff(profile.point, axis=0)
    if not (gains[0] > 1e-2 and gains[1] > 0.9 * gains[0]):
        return maxima
    se = np.linalg.norm(profile.root, axis=2)
    running = (np.abs(moves[1]) > 0.9 * np.abs(moves[0])) & (np.abs(moves[1]) > 1e-3)
    maxima.point[0], maxima.value[0] = profile.point[2], profile.value[2]
    maxima.root[0], maxima.runoff[0] = profile.root[2], 10 * moves[1] * running
    maxima.entangled[0] = ~running & (np.abs(se[2] - se[1]) > 1e-2 * se[1])
    maxima.found[0] = maxima.unbounded[0] = True
    return maxima
