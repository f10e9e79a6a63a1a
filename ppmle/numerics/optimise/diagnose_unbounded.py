"""Diagnosis of a Newton run that rose until floating point gave out."""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective, diagonal
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, collapsed, newton
from ppmle.numerics.optimise.probes import is_regular

_MOST_LEADERS = 12  # coordinates held in turn, each of which costs a march along the profile
_STRIDES, _STEPS_A_STRIDE = 10, 30  # of a march, and of Newton's method at each of its points
# With no profile to follow, the run must have gained this much in all, and for each factor of e.
_LEAST_GAIN, _LEAST_RATE = 5.0, 0.25
_RECESSION_STRIDES = 10.0  # the length of the direction that is reported
_OVERFLOW = (600.0, 760.0)  # the exponential overflows at 709, and underflows at -745
_HAIR, _LEAST_SIZE = 1e-12, 1e-3  # a move that only a collapsed peak notices, and its least unit
_TINY, _TINIEST = -12.0, -200.0  # logarithms of scales; the square of the second is still a float
_BEYOND = 3.0  # a factor of 20 further along the run


def diagnose_unbounded(objective: Objective, anchor: Floats, run: NewtonRun, free: Flags) -> Maxima:
    """Check, for one problem, that its profile keeps rising at an undiminished rate.

    `anchor` is a point of the Newton run that rounding had not yet spoiled. The coordinates that
    travelled furthest from there lead the profile: they are logarithms of collapsing scales.
    """
    maxima = _follow_leaders(objective, anchor, run, free)
    return maxima if maxima.found[0] else _shrink_together(objective, run, free)


def _shrink_together(objective: Objective, run: NewtonRun, free: Flags) -> Maxima:
    """Sds and the scale of their prior gain only by vanishing together, so none of them can lead.

    The march goes on from where the run ended, and would gain nothing if that were a maximum.
    """
    maxima, scales = Maxima.unfound(run.point), free & (run.point[0] < _TINY)
    if scales.sum() < 2:
        return maxima
    start = np.where(scales, np.maximum(run.point[0], _TINIEST), run.point[0])
    profile = _march(objective, start, -1.0 * scales, free & ~scales)
    heights = np.array([stop.value[0] for stop in profile])
    gains = np.diff(heights)
    if len(profile) == _STRIDES and is_steady(gains[:-1], gains[1:]).all():
        maxima.point, maxima.value = profile[-1].point, profile[-1].value
        maxima.recession[0] = -_RECESSION_STRIDES * scales
        maxima.null_directions[0] = np.diag(free & ~scales)
        maxima.found[0] = maxima.unbounded[0] = heights[-1] > run.value[0]
    return maxima


def _follow_leaders(objective: Objective, anchor: Floats, run: NewtonRun, free: Flags) -> Maxima:
    maxima, identified, end = Maxima.unfound(run.point), free.copy(), run.point[0]
    travel = (end - anchor) * free
    if not travel.any() or not _ends_in_breakdown(objective, run, travel):
        return maxima
    start = np.where(np.abs(travel) > 1, anchor, end)
    # A scale stays about as well determined as it was. What it pins down may drift along a ridge.
    stiff = run.stiffness[0] > tol.HELD_FAST
    order = np.lexsort((-np.abs(travel), stiff))
    order = order[np.abs(travel[order]) > 1][:_MOST_LEADERS]
    stiff[order[:1]] = False
    for leader in order:
        identified[leader] = False
        stride = travel * (~identified & ~stiff) / np.abs(travel[order[0]])
        profile = _march(objective, start - 2 * stride, stride, identified)
        if len(profile) >= 3:
            break
    else:
        # Several scales can collapse in turn, leaving no profile to follow and no limit to give.
        runs, gain = np.abs(travel) > 1, run.value[0] - objective.value(anchor[None])[0]
        enough = max(_LEAST_GAIN, _LEAST_RATE * np.abs(travel).max())
        if collapsed(run)[0] and runs.any() and gain > enough:
            maxima.value, maxima.recession[0] = run.value, travel * runs
            maxima.null_directions[0] = np.diag(free & ~runs)
            maxima.found[0] = maxima.unbounded[0] = True
        return maxima

    regular = [stop for stop in profile if is_regular(objective, stop)[0]]
    first, second, last = (regular if len(regular) >= 3 else profile)[-3:]
    earlier, later = second.value - first.value, last.value - second.value
    if not is_steady(earlier, later)[0]:
        return maxima
    before, move = (second.point - first.point)[0], (last.point - second.point)[0]
    running = (np.abs(move) > tol.UNDIMINISHED * np.abs(before)) & (np.abs(move) > tol.LEAST_RUN)
    if len(regular) < 3 or (free & ~identified & stiff).any():
        running &= stride != 0  # the rest have no one maximum, so their moves mean nothing
        maxima.null_directions[0] = np.diag(free & ~running)
    was, se = second.se[0], last.se[0]
    maxima.point, maxima.value, maxima.cov_factor = last.point, last.value, last.cov_factor
    maxima.recession[0] = _RECESSION_STRIDES * move * running
    maxima.nonregular_se[0] = running | (np.abs(se - was) > tol.STEADY_SE * was)
    maxima.found[0] = maxima.unbounded[0] = True
    return maxima


def rises_until_overflow(objective: Objective, maxima: Maxima) -> Flags:
    """Whether each run was still rising at an undiminished rate when its coordinate overflowed."""
    rises = (overflowing(maxima.point) & (maxima.recession != 0)).any(axis=1)
    if (items := np.flatnonzero(rises)).size:
        stride = maxima.recession[items] / np.abs(maxima.recession[items]).max(axis=1)[:, None]
        back = np.arange(-3, 0)[:, None] * stride[:, None]
        earlier, later = np.diff(objective.take(items).values_around(maxima.point[items], back)).T
        rises[items] = is_steady(earlier, later)
    return rises


def overflowing(points: Floats) -> Flags:
    """Whether each coordinate is near where it would under- or overflow, were it a logarithm."""
    return (np.abs(points) > _OVERFLOW[0]) & (np.abs(points) < _OVERFLOW[1])


def is_steady(earlier: Floats, later: Floats) -> Flags:
    """From the gains of two strides."""
    return (earlier > tol.STEADY_GAIN) & (later > tol.STEADY_RISE * earlier)


def _ends_in_breakdown(objective: Objective, run: NewtonRun, travel: Floats) -> bool:
    """Whether floating point stopped the run. A steady rise can also end at a kink or a bound."""
    end = run.point
    hair = diagonal(_HAIR * (np.abs(end) + _LEAST_SIZE))
    sides = np.stack([objective.values_around(end, k * hair) for k in (1, -1)])
    degenerate = (np.isfinite(sides) & (np.abs(sides - run.value) > tol.JUMP)).all(axis=0).any()
    further = end + _BEYOND * travel / np.abs(travel).max()
    if degenerate or not (beyond := objective.value(further)[0]) < np.inf:
        return True
    return bool(beyond == -np.inf and not objective.value_and_grad(further)[1].any())


def _march(
    objective: Objective, start: Floats, stride: Floats, identified: Flags
) -> list[NewtonRun]:
    """Points of the profile a stride apart, for as long as the rest have a maximum."""
    profile: list[NewtonRun] = []
    point = start[None]
    for _ in range(_STRIDES):
        run = newton(objective, point, identified[None], max_steps=_STEPS_A_STRIDE)
        if not run.settled[0] or collapsed(run)[0]:
            break
        profile.append(run)
        point = run.point + stride
    return profile
