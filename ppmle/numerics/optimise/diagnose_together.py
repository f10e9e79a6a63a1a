"""Diagnosis of many coordinates that each run off on their own axis, as empty levels and cells do.

The other diagnoses take one coordinate at a time, and refit the rest for each. Here all are moved
at once, and one gradient tells what each did. That is sound only if they do not meet one another,
and if the rest have a regular maximum. Both are checked, and else nothing is found.
"""

from itertools import pairwise

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective, diagonal
from ppmle.numerics.optimise.diagnose_flat import finish_runs, run_proportions
from ppmle.numerics.optimise.diagnose_unbounded import is_steady
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, newton
from ppmle.numerics.optimise.probes import LADDER, is_regular

SEVERAL = 4  # coordinates. Fewer are quickly diagnosed one by one
_LEVEL = tol.REAL_CHANGE / 10  # the change that the derivatives foretell over a coordinate's size
_PAST_ZERO = 30.0  # how far beyond zero the foot of a run is looked for: a factor of 1e13
_BISECTIONS = 10  # which place a foot to within a few percent of its slope
_ON_THE_WAY = np.linspace(0, 1, 9)[1:]  # shares of the way from a run to its foot
_APART = 0.1  # the share of a coordinate's curvature that others may take over
_FAR = 40.0  # a factor of 2e17, beside which whatever a coordinate multiplies is lost in rounding
_RUNGS = _FAR * 2.0 ** np.arange(36)  # to 1e12, where no rise can be the way to a finite maximum


def diagnose_level_axes(objective: Objective, run: NewtonRun, free: Flags) -> Maxima:
    """Where settled runs have several coordinates that are at a limit, or that change nothing."""
    maxima = Maxima.unfound(run.point)
    size = 1 + np.abs(run.point)
    _, gradient, hessian = objective.derivatives(run.point, diagonal(free))
    change = np.abs(gradient) * size + np.abs(np.diagonal(hessian, 0, 1, 2)) * size**2
    level = free & (change < _LEVEL)
    items = np.flatnonzero(level.sum(axis=1) >= SEVERAL)
    if not items.size:
        return maxima
    local, level, rest = objective.take(items), level[items], (free & ~level)[items]
    run = newton(local, run.point[items], rest)
    if (sound := np.flatnonzero(is_regular(local, run))).size:
        outward = np.sign(np.where(gradient[items] != 0, gradient[items], run.point))
        outward = level * np.where(outward == 0, 1.0, outward)
        found = _classify(local.take(sound), run[sound], outward[sound], rest[sound])
        maxima[items[sound]] = found
    return maxima


def _classify(objective: Objective, run: NewtonRun, outward: Floats, rest: Flags) -> Maxima:
    maxima = Maxima.unfound(run.point)
    span = _distances_to_a_slope(objective, run.point, outward)
    running, idle = span > 0, (outward != 0) & (span == 0)
    back = -outward * span
    sound = _stays_level(objective, run, outward) & _stays_level(objective, run, -outward * idle)
    for share in _ON_THE_WAY:  # no maximum lies on the way, however slight
        value, gradient = objective.value_and_grad(run.point + share * back)
        sound &= (gradient * outward >= 0).all(axis=1) & ~(gradient * idle).any(axis=1)
    sound &= (value < run.value - tol.SAME_HEIGHT) | ~running.any(axis=1)
    sound &= _are_apart(objective, run, back, running)

    item, coordinate = np.nonzero(running)
    if item.size:
        come = (outward * run.point)[running]
        maxima.recession[running] = -back[running] * run_proportions(item, come, span[running])
    item, coordinate = np.nonzero(idle)
    maxima.null_directions[item, coordinate, coordinate] = 1 + np.abs(run.point[idle])
    maxima.value, maxima.cov_factor, maxima.found = run.value.copy(), run.cov_factor, sound
    finish_runs(objective, maxima, rest)
    return maxima


def _distances_to_a_slope(objective: Objective, points: Floats, outward: Floats) -> Floats:
    """How far back each coordinate first has a real slope, or zero if it has none."""

    def steep(distances: Floats) -> Flags:
        gradient = objective.value_and_grad(points - outward * distances)[1]
        return np.abs(gradient * outward) > tol.REAL_CHANGE

    low, high = np.zeros(points.shape), np.maximum(outward * points, 0) + _PAST_ZERO
    reached = np.zeros(points.shape, bool)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        reached |= (beyond := steep(middle))
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return high * reached


def _stays_level(objective: Objective, run: NewtonRun, outward: Floats) -> Flags:
    """Whether the value keeps its height for ever along these axes. NaN is no change."""
    if not outward.any():
        return np.ones(len(run), bool)
    offsets = LADDER[:, None] * (outward * (1 + np.abs(run.point)))[:, None]
    changes = objective.values_around(run.point, offsets) - run.value[:, None]
    changed = np.abs(changes) > tol.REAL_CHANGE
    items, first = np.arange(len(run)), changed.argmax(axis=1)
    edges = run.point + offsets[items, first]
    return ~changed.any(axis=1) | _overflows(objective, edges, changes[items, first])


def _overflows(objective: Objective, points: Floats, values: Floats) -> Flags:
    """Whether each value is -inf with no way back, which the end of a support would have."""
    lost = values == -np.inf
    if (items := np.flatnonzero(lost)).size:
        lost[items] = ~objective.take(items).value_and_grad(points[items])[1].any(axis=1)
    return lost


def _are_apart(objective: Objective, run: NewtonRun, back: Floats, running: Flags) -> Flags:
    """Whether, at the foot of its run, no other coordinate could make up for each one's fall."""
    feet = run.point + back
    hessian = objective.derivatives(feet, diagonal(running | (run.se > 0)))[2]
    own = np.abs(np.diagonal(hessian, 0, 1, 2))
    by_runs = (np.abs(hessian) * running[:, None]).sum(axis=2) - own
    by_the_rest = ((hessian @ run.cov_factor) ** 2).sum(axis=2)
    return ((by_runs + by_the_rest < _APART * own) | ~running).all(axis=1)


def diagnose_rising_axes(objective: Objective, start: Floats, free: Flags) -> Maxima:
    """For one problem, whether several coordinates each raise the value without limit.

    A gamma prior of shape below one does that to every rate that has no events. Newton's method
    drags the other coordinates anywhere meanwhile, so this looks from its `start`.
    """
    maxima = Maxima.unfound(start[None])
    outward = _rising_axes(objective, start, free)
    if np.count_nonzero(outward) < SEVERAL:
        return maxima
    rest, far = free & (outward == 0), start + _FAR * outward
    run = newton(objective, far[None], rest[None])
    further = newton(objective, run.point + _FAR * outward, rest[None], max_steps=2)
    stays = np.abs(further.point - run.point)[0] <= tol.SETTLED_MOVE * run.se[0]
    same_se = np.abs(further.se - run.se)[0] <= tol.STEADY_SE * run.se[0]
    if is_regular(objective, run)[0] and (stays & same_se)[rest].all():
        maxima.point, maxima.cov_factor = run.point, run.cov_factor
    else:  # the rest have no one maximum
        maxima.point[0], maxima.null_directions[0] = far, np.diag(rest)
    maxima.value = objective.value(maxima.point)
    maxima.recession[0], maxima.nonregular_se[0] = _FAR * outward, outward != 0
    maxima.found = maxima.unbounded = np.isfinite(maxima.value)
    return maxima


def _rising_axes(objective: Objective, start: Floats, free: Flags) -> Floats:
    """For each coordinate, the way in which the value rises steadily for ever, or zero."""
    axes = np.eye(start.size)[free]
    axes = np.vstack([axes, -axes])
    value = objective.values_around(start[None], _RUNGS[0] * axes[None])[0]
    rising, slope = np.isfinite(value), np.zeros(len(axes))
    going = rising.copy()
    for rung, (near, far) in enumerate(pairwise(_RUNGS)):
        if not going.any() or rising.sum() < SEVERAL:
            break
        points, spread = start + far * axes[going], objective.take(np.zeros(going.sum(), int))
        reached = spread.value(points)
        gain = (reached - value[going]) / (far - near)
        steady = is_steady(slope[going] if rung else gain, gain)
        # Floating point may end a rise, but the end of a support is a bound on it.
        broken = (~(reached < np.inf) | _overflows(spread, points, reached)) & (rung > 1)
        rising[going], value[going], slope[going] = steady | broken, reached, gain
        going[going] = steady & ~broken
    return np.sign(axes[rising].sum(axis=0))
