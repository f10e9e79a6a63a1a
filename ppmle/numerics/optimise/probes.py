"""Small experiments that tell what a function is like around a point."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Batch, Flags, Floats, Objective, apply, diagonal
from ppmle.numerics.optimise.newton import NewtonRun, collapsed, newton

LADDER = 4.0 ** np.arange(-14, 6)


def is_regular(objective: Objective, run: NewtonRun) -> Flags:
    """Whether each Newton run ended on a maximum whose curvature holds a short way off.

    On a ridge or a run to infinity the standard error is so large that even a sliver of it
    leads to a very different curvature.
    """
    regular = run.concave & run.settled & ~collapsed(run)
    generic = 1 + 0.5 * np.cos(2.4 * np.arange(run.point.shape[1]))
    if (items := np.flatnonzero(regular & ~run.steady)).size:
        near = run[items]
        sliver = np.clip(30 * np.sqrt(near.decrement), 1e-6, 0.1)[:, None]
        probe = near.point + apply(near.cov_factor, sliver * generic)
        _, gradient, hessian = objective.take(items).derivatives(probe, near.cov_factor)
        moving = near.cov_factor.any(axis=1)
        curves_alike = np.abs(hessian + diagonal(moving)).max(axis=(1, 2)) < tol.LIKE_CURVATURE
        slopes_alike = (np.abs(gradient / sliver + generic * moving) < tol.LIKE_SLOPE).all(1)
        regular[items] = curves_alike & slopes_alike

    # Rounding can imitate a maximum in the derivatives, but not in the values a little way off.
    if (items := np.flatnonzero(regular & ~run.steady & (run.decrement > 1e-12))).size:
        near = run[items]
        size = np.sqrt(np.maximum(4e-4, 1e-8 * np.abs(near.value)))[:, None]
        step = apply(near.cov_factor, size * generic)
        sides = objective.take(items).values_around(near.point, np.stack([step, -step], axis=1))
        moves = size * generic * near.cov_factor.any(axis=1)
        expected = (moves**2).sum(axis=1, keepdims=True) / 2
        regular[items] = (near.value[:, None] - sides <= 20 * expected + 1e-9).all(axis=1)
    return regular


def rounding_noise(objective: Objective, points: Floats, stiffness: Floats) -> Floats:
    """How much rounding alone moves the value near each point.

    `stiffness` is roughly one over each coordinate's scale, or zero for one that must not move.
    """
    size = 1 + np.abs(points)
    step = np.clip(1e-5 / stiffness, 1e-15 * np.abs(points), 1e-5 * size) * (stiffness > 0)
    step = step * np.cos(1 + 2.4 * np.arange(points.shape[1]))
    values = objective.values_around(points, np.arange(8)[:, None] * step[:, None, :])
    # Third differences cancel the function's own shape, and leave about four times the noise.
    noise = np.abs(np.diff(values, 3, axis=1)).mean(axis=1) / 4
    return np.where(np.isfinite(noise), noise, 0.0) + 4e-16 * np.abs(values[:, 0])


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
    noise = 10 * rounding_noise(objective, points, run.stiffness * identified)
    threshold = np.maximum(1e-10 if exactly else tol.REAL_CHANGE + 3e-7 * np.abs(value), 3 * noise)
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
    value, threshold, high, low = value[items], threshold[items], high[items], high[items] / 4
    for _ in range(45 if exactly else 8):
        middle = (low + high) / 2
        same = ~(np.abs(objective.value(points + middle[:, None] * directions) - value) > threshold)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    edge = points + high[:, None] * directions
    change = objective.value(edge) - value
    # Rounding builds up as a sawtooth on the way, while a real change is approached steadily.
    approach = (low[:, None] * np.linspace(0.75, 1, 12))[:, :, None] * directions[:, None]
    moves = np.diff(objective.values_around(points, approach), axis=1)
    edge_noise = 100 * np.nan_to_num(np.minimum(moves.max(axis=1), -moves.min(axis=1))).clip(0)
    real = np.isfinite(change) & (edge_noise < np.abs(change))
    # Overflow also gives -inf, but only the end of the support has a way back across it.
    at_support_end = (change == -np.inf) & (edge_noise < threshold)
    if (ends := np.flatnonzero(at_support_end)).size:
        at_support_end[ends] = objective.take(ends).value_and_grad(edge[ends])[1].any(axis=1)

    refitted = newton(objective, edge, identified[items], max_steps=40)
    change = refitted.value - value
    slack = np.maximum(noise[items], edge_noise)
    result.distance[items] = np.where(real | at_support_end, high, np.inf)
    result.closed[items] = at_support_end | real & (change < -np.maximum(slack, 1e-11))
    result.higher[items] = real & (change > np.maximum(slack, tol.SAME_HEIGHT))
    result.drop[items], result.point[items] = -change, refitted.point
    result.stiffness[items] = refitted.stiffness
    return result
