"""Diagnosis of many coordinates that each run off on their own axis, as empty levels and cells do.

The other diagnoses take one coordinate at a time, and refit the rest for each. Here all are moved
at once, and one gradient tells what each did. That is sound only if no other coordinate can make up
for any one of them. That is checked, and else nothing is found.
"""

from itertools import pairwise

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective, apply, diagonal
from ppmle.numerics.optimise.diagnose_flat import diagnose_flat, finish_runs, run_proportions
from ppmle.numerics.optimise.diagnose_unbounded import is_steady
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, collapsed, newton
from ppmle.numerics.optimise.probes import LADDER, is_regular

_SEVERAL = 4  # coordinates. Fewer are quickly diagnosed one by one
_ON_A_RIDGE = 1e4  # a standard error over what it would be with the other coordinates held
_LEVEL = tol.REAL_CHANGE / 10  # the change that the derivatives foretell over a coordinate's size
_PAST_ZERO = 30.0  # how far beyond zero the foot of a run is looked for: a factor of 1e13
_BISECTIONS = 10  # which place a foot to within about a tenth of a unit
_ON_THE_WAY = np.linspace(0, 1, 9)[1:]  # shares of the way from a run to its foot
_APART = 0.1  # the share of a coordinate's curvature that others may take over
_FAR = 40.0  # a factor of 2e17, beside which whatever a coordinate multiplies is lost in rounding
_RUNGS = _FAR * 2.0 ** np.arange(36)  # to 1e12, where no rise can be the way to a finite maximum


def diagnose_together(objective: Objective, run: NewtonRun, starts: Floats, free: Flags) -> Maxima:
    """For Newton runs from `starts` that did not end on a regular maximum."""
    maxima, settled = Maxima.unfound(run.point), run.settled & ~collapsed(run)
    weak = (run.stiffness * (1 + np.abs(run.point)) < 1) & free
    # Beside a ridge even one level coordinate is worth it: taken in turn, they pass for one run.
    ridge = ((run.se * run.stiffness > _ON_A_RIDGE) & ~weak).any(axis=1)
    if (items := np.flatnonzero(settled & (weak.sum(axis=1) >= np.where(ridge, 1, _SEVERAL)))).size:
        maxima[items] = _level_axes(objective.take(items), run[items], free[items])
    # Of several rises without limit, Newton's method may follow only one before it is lost.
    travel = np.abs(run.point - starts).max(axis=1)
    lost = travel > np.where(settled, _FAR, tol.FAR_OUT)
    for item in np.flatnonzero(~maxima.found & lost & (free.sum(axis=1) >= _SEVERAL)):
        one = np.array([item])
        maxima[one] = _unbounded_axes(objective.take(one), starts[item], free[item])
    return maxima


def _level_axes(objective: Objective, run: NewtonRun, free: Flags) -> Maxima:
    """Where settled runs have several coordinates that are at a limit, or that change nothing."""
    maxima = Maxima.unfound(run.point)
    size = 1 + np.abs(run.point)
    _, gradient, hessian = objective.derivatives(run.point, diagonal(free))
    change = np.abs(gradient) * size + np.abs(np.diagonal(hessian, 0, 1, 2)) * size**2
    level = free & (change < _LEVEL)
    items = np.flatnonzero(level.any(axis=1))
    if not items.size:
        return maxima
    local, level, rest = objective.take(items), level[items], (free & ~level)[items]
    run = newton(local, run.point[items], rest)
    others = Maxima.unfound(run.point)
    others.value, others.cov_factor = run.value.copy(), run.cov_factor.copy()
    others.found = is_regular(local, run)
    if (weak := np.flatnonzero(~others.found & run.settled)).size:
        others[weak] = diagnose_flat(local.take(weak), run[weak], rest[weak])
    if (sound := np.flatnonzero(others.found & ~others.nonsmooth.any(axis=1))).size:
        outward = np.sign(np.where(gradient[items] != 0, gradient[items], run.point))
        outward = level * np.where(outward == 0, 1.0, outward)
        maxima[items[sound]] = _classify(local.take(sound), others[sound], outward[sound])
    maxima.found[items] &= (level.sum(axis=1) >= _SEVERAL) | maxima.on_ridge[items]
    return maxima


def _classify(objective: Objective, maxima: Maxima, outward: Floats) -> Maxima:
    """Add the level coordinates to the `maxima` of the others."""
    _release_ridges(objective, maxima, outward)
    span = _distances_to_a_slope(objective, maxima, outward)
    running, idle = span > 0, (outward != 0) & (span == 0)
    back = -outward * span
    maxima.found &= _stays_level(objective, maxima, outward)
    maxima.found &= _stays_level(objective, maxima, -outward * idle)
    for share in _ON_THE_WAY:  # no maximum lies on the way, however slight
        value, gradient = objective.value_and_grad(maxima.point + share * back)
        maxima.found &= (gradient * outward >= 0).all(axis=1) & ~(gradient * idle).any(axis=1)
    maxima.found &= (value < maxima.value - tol.SAME_HEIGHT) | ~running.any(axis=1)
    apart, carried = _ties_at_the_feet(objective, maxima, back)
    maxima.found &= apart

    item, coordinate = np.nonzero(idle | carried)
    maxima.null_directions[item, coordinate, coordinate] = 1 + np.abs(
        maxima.point[item, coordinate]
    )
    if running.any():
        come = (outward * maxima.point)[running]
        shares = run_proportions(np.nonzero(running)[0], come, span[running])
        maxima.recession[running] = -back[running] * shares
    finish_runs(objective, maxima, maxima.se > 0)
    return maxima


def _release_ridges(objective: Objective, maxima: Maxima, outward: Floats) -> None:
    """A ridge, such as an intercept's with all the levels, looks like a run while some are held."""
    if not (items := np.flatnonzero(maxima.recession.any(axis=1))).size:
        return
    runs = maxima.recession[items]
    # Twice the way to the run's foot, with the level coordinates moved twice as far again.
    aside = 4 * np.abs(runs).max(axis=1, keepdims=True) * outward[items] - 2 * runs
    change = objective.take(items).value(maxima.point[items] + aside) - maxima.value[items]
    for item in items[np.abs(change) < tol.SAME_HEIGHT]:
        direction, ridges = maxima.recession[item], maxima.null_directions[item]
        held = np.flatnonzero((direction != 0) & (maxima.se[item] == 0))
        if held.size == 1:
            ridges[:, held[0]] = direction
        else:  # it is the sum of several ridges, which nothing here tells apart
            ridges += np.diag(direction)
        maxima.recession[item] = 0.0


def _distances_to_a_slope(objective: Objective, maxima: Maxima, outward: Floats) -> Floats:
    """How far back each coordinate first has a real slope, or zero if it has none."""

    points = maxima.point

    def steep(distances: Floats) -> Flags:
        gradient = objective.value_and_grad(points - outward * distances)[1]
        return np.abs(gradient * outward) > tol.REAL_CHANGE

    # Another coordinate that is far out, and held there, may have taken the feet as far.
    low, high = np.zeros(points.shape), np.maximum(outward * points, 0) + _PAST_ZERO
    high += np.abs(points * (maxima.se == 0) * (outward == 0)).max(axis=1, keepdims=True)
    reached = np.zeros(points.shape, bool)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        reached |= (beyond := steep(middle))
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    return high * reached


def _stays_level(objective: Objective, maxima: Maxima, outward: Floats) -> Flags:
    """Whether the value keeps its height for ever along these axes. NaN is no change."""
    if not outward.any():
        return np.ones(len(maxima), bool)
    offsets = LADDER[:, None] * (outward * (1 + np.abs(maxima.point)))[:, None]
    changes = objective.values_around(maxima.point, offsets) - maxima.value[:, None]
    changed = np.abs(changes) > tol.REAL_CHANGE
    items, first = np.arange(len(maxima)), changed.argmax(axis=1)
    edges = maxima.point + offsets[items, first]
    return ~changed.any(axis=1) | _overflows(objective, edges, changes[items, first])


def _overflows(objective: Objective, points: Floats, values: Floats) -> Flags:
    """Whether each value is -inf with no way back, which the end of a support would have."""
    lost = values == -np.inf
    if (items := np.flatnonzero(lost)).size:
        lost[items] = ~objective.take(items).value_and_grad(points[items])[1].any(axis=1)
    return lost


def _ties_at_the_feet(objective: Objective, maxima: Maxima, back: Floats) -> tuple[Flags, Flags]:
    """Whether no other coordinate could make up for each one's fall at the foot of its run.

    Also the coordinates that need not run, since the others' own run would carry them along, as an
    intercept at minus infinity does.
    """
    running, others = back != 0, maxima.recession
    moving = running | (maxima.se > 0) | (others != 0)
    hessian = objective.derivatives(maxima.point + back, diagonal(moving))[2]
    own = _APART * np.abs(np.diagonal(hessian, 0, 1, 2))
    by_runs = (np.abs(hessian) * running[:, None]).sum(axis=2) - own / _APART
    by_the_rest = ((hessian @ maxima.cov_factor) ** 2).sum(axis=2)
    carried = np.abs(apply(hessian, others)) > own * np.abs(others).max(axis=1, keepdims=True)
    return ((by_runs + by_the_rest < own) | ~running).all(axis=1), carried & running


def _unbounded_axes(objective: Objective, start: Floats, free: Flags) -> Maxima:
    """For one problem, whether several coordinates each raise the value without limit.

    A gamma prior of shape below one does that to every rate that has no events. Newton's method
    drags the other coordinates anywhere meanwhile, so this looks from its `start`.
    """
    maxima = Maxima.unfound(start[None])
    outward = _rising_axes(objective, start, free)
    if np.count_nonzero(outward) < _SEVERAL:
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
        if not going.any() or rising.sum() < _SEVERAL:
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
