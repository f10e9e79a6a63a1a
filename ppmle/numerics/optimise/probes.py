"""Small experiments that tell what a function is like around a point."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Batch, Flags, Floats, Objective, apply, diagonal
from ppmle.numerics.optimise.newton import NewtonRun, collapsed, newton

_RUNG = 4.0  # the ratio of one distance on the ladder to the last
LADDER = _RUNG ** np.arange(-14, 6)  # times a coordinate's size: from rounding to overflow
_GOLDEN_ANGLE = 2.4  # cosines of its multiples make a direction that lines up with no symmetry
# The probe of the curvature goes this many times as far as the maximum may still be, within limits
# in standard errors: rounding hides a shorter move, and a longer one meets the function's skewness.
_SLIVER, _SLIVER_LIMITS = 30.0, (1e-6, 0.1)
_ARRIVED = 1e-12  # a decrement this small is not what rounding in the derivatives would give
_LEAST_FALL, _RELATIVE_FALL = 4e-4, 1e-8  # twice the fall of a probe by values: above rounding
_MOST_EXCESS, _FALL_ROUNDING = 20.0, 1e-9  # of such a fall over the parabola's; and of any height
# Rounding is measured over steps of this share of a coordinate's scale, too short for any shape to
# show, and no shorter than a few floats.
_NOISE_STEP, _FEW_FLOATS, _NOISE_POINTS = 1e-5, 1e-15, 8
_LAST_DIGIT = 4e-16  # relative to a value: its own rounding
_WALK_NOISE, _EDGE_NOISE = 10.0, 100.0  # factors by which a change must exceed what was measured
_RELATIVE_CHANGE = 3e-7  # of the height: a real change in the long sums of large data
_EXACT_CHANGE, _LEAST_DROP = 1e-10, 1e-11  # heights: the end of a flat top, and a fall there
_HALVINGS, _EXACT_HALVINGS = 8, 45  # of a rung: to a hundredth of the distance, or to every digit
_APPROACH = np.linspace(0.75, 1, 12)  # shares of the way to a change, over which it builds up
_REFIT_STEPS = 40  # the others start within a sliver of their maximum


def is_regular(objective: Objective, run: NewtonRun) -> Flags:
    """Whether each Newton run ended on a maximum whose curvature holds a short way off.

    On a ridge or a run to infinity the standard error is so large that even a sliver of it
    leads to a very different curvature.
    """
    regular = run.concave & run.settled & ~collapsed(run)
    generic = 1 + 0.5 * np.cos(_GOLDEN_ANGLE * np.arange(run.point.shape[1]))
    if (items := np.flatnonzero(regular & ~run.steady)).size:
        near = run[items]
        sliver = np.clip(_SLIVER * np.sqrt(near.decrement), *_SLIVER_LIMITS)[:, None]
        probe = near.point + apply(near.cov_factor, sliver * generic)
        _, gradient, hessian = objective.take(items).derivatives(probe, near.cov_factor)
        moving = near.cov_factor.any(axis=1)
        curves_alike = np.abs(hessian + diagonal(moving)).max(axis=(1, 2)) < tol.LIKE_CURVATURE
        slopes_alike = (np.abs(gradient / sliver + generic * moving) < tol.LIKE_SLOPE).all(1)
        regular[items] = curves_alike & slopes_alike

    # Rounding can imitate a maximum in the derivatives, but not in the values a little way off.
    if (items := np.flatnonzero(regular & ~run.steady & (run.decrement > _ARRIVED))).size:
        near = run[items]
        size = np.sqrt(np.maximum(_LEAST_FALL, _RELATIVE_FALL * np.abs(near.value)))[:, None]
        step = apply(near.cov_factor, size * generic)
        sides = objective.take(items).values_around(near.point, np.stack([step, -step], axis=1))
        moves = size * generic * near.cov_factor.any(axis=1)
        expected = (moves**2).sum(axis=1, keepdims=True) / 2
        falls = near.value[:, None] - sides
        regular[items] = (falls <= _MOST_EXCESS * expected + _FALL_ROUNDING).all(axis=1)
    return regular


def rounding_noise(objective: Objective, points: Floats, stiffness: Floats) -> Floats:
    """How much rounding alone moves the value near each point.

    `stiffness` is roughly one over each coordinate's scale, or zero for one that must not move.
    """
    size = 1 + np.abs(points)
    step = np.clip(_NOISE_STEP / stiffness, _FEW_FLOATS * np.abs(points), _NOISE_STEP * size)
    step = step * (stiffness > 0) * np.cos(1 + _GOLDEN_ANGLE * np.arange(points.shape[1]))
    values = objective.values_around(points, np.arange(_NOISE_POINTS)[:, None] * step[:, None, :])
    # Third differences cancel the function's own shape, and leave about four times the noise.
    noise = np.abs(np.diff(values, 3, axis=1)).mean(axis=1) / 4
    return np.where(np.isfinite(noise), noise, 0.0) + _LAST_DIGIT * np.abs(values[:, 0])


def tolerable_noise(value: Floats) -> Floats:
    """The most rounding that leaves a diagnosis at this height sound."""
    return np.maximum(tol.TOLERABLE_NOISE, tol.RELATIVE_NOISE * np.abs(value))


def held_directions(
    objective: Objective, run: NewtonRun, identified: Flags
) -> tuple[Floats, Floats, Floats]:
    """Column j moves held coordinate j by one and keeps the identified ones at their maximum.

    Also returns the square root of the curvature along each held coordinate alone, and the
    curvature along its column.
    """
    slot_of = np.argsort(np.argsort(identified, axis=1, kind="stable"), axis=1)
    placed = np.eye(identified.shape[1])[slot_of] * ~identified[:, :, None]
    hessian = np.nan_to_num(objective.derivatives(run.point, run.cov_factor + placed)[2])
    coupling = hessian @ placed.transpose(0, 2, 1)
    alone = -np.diagonal(placed @ coupling, axis1=1, axis2=2)
    relief = ((coupling * run.cov_factor.any(axis=1)[:, :, None]) ** 2).sum(axis=1)
    return diagonal(~identified) + run.cov_factor @ coupling, np.sqrt(np.abs(alone)), alone - relief


@dataclass
class Walk(Batch):
    """What lies along a direction in which the function is flat at first."""

    distance: Floats  # to where the value first changes, or inf
    closed: Flags  # the value falls there, even once the identified coordinates have adjusted
    higher: Flags  # the value rises there
    drop: Floats
    point: Floats
    stiffness: Floats  # of the identified coordinates there


def walk(
    objective: Objective,
    run: NewtonRun,
    directions: Floats,
    identified: Flags,
    *,
    exactly: bool = False,
) -> Walk:
    """Follow each direction to the first real change in value, and refit `identified` there.

    `exactly` finds the very end of a flat stretch.
    """
    points, value = run.point, run.value
    noise = _WALK_NOISE * rounding_noise(objective, points, run.stiffness * identified)
    least = _EXACT_CHANGE if exactly else tol.REAL_CHANGE + _RELATIVE_CHANGE * np.abs(value)
    threshold = np.maximum(least, 3 * noise)
    unit = 1 / (np.abs(directions) / (1 + np.abs(points))).max(axis=1)
    ladder = unit[:, None] * LADDER
    values = objective.values_around(points, ladder[:, :, None] * directions[:, None])
    # NaN is no change: a stretch that cannot be computed may lie between a limit and the rest.
    changed = np.abs(values - value[:, None]) > threshold[:, None]
    high = ladder[np.arange(len(points)), changed.argmax(axis=1)]
    count = len(points)
    unset = np.zeros(count, bool)
    result = Walk(
        np.full(count, np.inf), unset, unset.copy(), np.zeros(count), points.copy(), run.stiffness
    )

    items = np.flatnonzero(changed.any(axis=1))
    if not items.size:
        return result
    objective, points, directions = objective.take(items), points[items], directions[items]
    value, threshold, high, low = value[items], threshold[items], high[items], high[items] / _RUNG
    for _ in range(_EXACT_HALVINGS if exactly else _HALVINGS):
        middle = (low + high) / 2
        same = ~(np.abs(objective.value(points + middle[:, None] * directions) - value) > threshold)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    edge = points + high[:, None] * directions
    change = objective.value(edge) - value
    # Rounding builds up as a sawtooth on the way, while a real change is approached steadily.
    approach = (low[:, None] * _APPROACH)[:, :, None] * directions[:, None]
    moves = np.diff(objective.values_around(points, approach), axis=1)
    sawtooth = np.nan_to_num(np.minimum(moves.max(axis=1), -moves.min(axis=1))).clip(0)
    edge_noise = _EDGE_NOISE * sawtooth
    real = np.isfinite(change) & (edge_noise < np.abs(change))
    # Overflow also gives -inf, but only the end of the support has a way back across it.
    at_support_end = (change == -np.inf) & (edge_noise < threshold)
    if (ends := np.flatnonzero(at_support_end)).size:
        at_support_end[ends] = objective.take(ends).value_and_grad(edge[ends])[1].any(axis=1)

    refitted = newton(objective, edge, identified[items], max_steps=_REFIT_STEPS)
    change = refitted.value - value
    slack = np.maximum(noise[items], edge_noise)
    result.distance[items] = np.where(real | at_support_end, high, np.inf)
    result.closed[items] = at_support_end | real & (change < -np.maximum(slack, _LEAST_DROP))
    result.higher[items] = real & (change > np.maximum(slack, tol.SAME_HEIGHT))
    result.drop[items], result.point[items] = -change, refitted.point
    result.stiffness[items] = refitted.stiffness
    return result
