"""Diagnosis of a climb that rose until floating point gave out."""

import numpy as np

from ppmle.numerics.objective import Flags, Floats, Objective, diagonal
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import Climb, collapsed, newton
from ppmle.numerics.optimise.probes import is_regular


def diagnose_unbounded(objective: Objective, anchor: Floats, climb: Climb, free: Flags) -> Maxima:
    """Check, for one problem, that its profile keeps rising at an undiminished rate.

    `anchor` is a point of the climb that rounding had not yet spoiled. The coordinates that
    travelled furthest from there lead the profile: they are logarithms of collapsing scales.
    """
    maxima, firm, end = Maxima.unfound(climb.point), free.copy(), climb.point[0]
    travel = (end - anchor) * free
    if not travel.any() or not _ends_in_breakdown(objective, climb, travel):
        return maxima
    start = np.where(np.abs(travel) > 1, anchor, end)
    for leader in np.argsort(-np.abs(travel))[: min(12, np.count_nonzero(np.abs(travel) > 1))]:
        firm[leader] = False
        stride = travel * (free & ~firm) / np.abs(travel).max()
        profile = _march(objective, start - 2 * stride, stride, firm)
        if len(profile) >= 3:
            break
    else:
        # Several scales can collapse in turn, leaving no profile to follow and no limit to give.
        runs, gain = np.abs(travel) > 1, climb.value[0] - objective.value(anchor[None])[0]
        if collapsed(climb)[0] and runs.any() and gain > max(5, np.abs(travel).max() / 4):
            maxima.value, maxima.runoff[0], maxima.flat[0] = (
                climb.value,
                travel * runs,
                np.diag(free & ~runs),
            )
            maxima.found[0] = maxima.unbounded[0] = True
        return maxima

    regular = [stop for stop in profile if is_regular(objective, stop)[0]]
    first, second, last = (regular if len(regular) >= 3 else profile)[-3:]
    earlier, later = second.value - first.value, last.value - second.value
    if not (earlier > 0.1 and later > 0.95 * earlier):
        return maxima
    before, move = (second.point - first.point)[0], (last.point - second.point)[0]
    running = (np.abs(move) > 0.9 * np.abs(before)) & (np.abs(move) > 1e-3)
    was, se = (np.linalg.norm(stop.root[0], axis=1) for stop in (second, last))
    maxima.point, maxima.value, maxima.root = last.point, last.value, last.root
    maxima.runoff[0] = 10 * move * running
    maxima.entangled[0] = ~running & (np.abs(se - was) > 1e-2 * was)
    if len(regular) < 3:
        maxima.flat[0] = np.diag(firm & ~running)
    maxima.found[0] = maxima.unbounded[0] = True
    return maxima


def _ends_in_breakdown(objective: Objective, climb: Climb, travel: Floats) -> bool:
    """Whether floating point stopped the climb. A steady rise can also end at a kink or a wall."""
    end = climb.point
    hair = diagonal(1e-12 * (np.abs(end) + 1e-3))
    sides = np.stack([objective.values_around(end, k * hair) for k in (1, -1)])
    needle = (np.isfinite(sides) & (np.abs(sides - climb.value) > 1e-2)).all(axis=0).any()
    further = end + 3 * travel / np.abs(travel).max()
    if needle or not (beyond := objective.value(further)[0]) < np.inf:
        return True
    return bool(beyond == -np.inf and not objective.ascent(further)[1].any())


def _march(objective: Objective, start: Floats, stride: Floats, firm: Flags) -> list[Climb]:
    """Points of the profile a stride apart, for as long as the rest have a maximum."""
    profile: list[Climb] = []
    point = start[None]
    for _ in range(10):
        climb = newton(objective, point, firm[None], max_steps=30)
        if not climb.settled[0] or collapsed(climb)[0]:
            break
        profile.append(climb)
        point = climb.point + stride
    return profile
