"""Small experiments that tell what a function is like around a point."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics.batch import Batch
from ppmle.numerics.newton import Climb, collapsed, newton
from ppmle.numerics.objective import Flags, Floats, Objective, apply, diagonal

_LADDER = 4.0 ** np.arange(-14, 6)


def is_regular(objective: Objective, climb: Climb) -> Flags:
    """Whether each climb ended on a maximum whose curvature holds a short way off.

    On a ridge or a run to infinity the standard error is so large that even a sliver of it
    leads to a very different curvature.
    """
    regular = climb.concave & climb.settled & ~collapsed(climb)
    items = np.flatnonzero(regular)
    if items.size:
        near = climb[items]
        size = near.point.shape[1]
        sliver = np.maximum(3e-4, 3 * np.sqrt(near.decrement))[:, None]
        generic = 1 + 0.5 * np.cos(2.4 * np.arange(size))
        probe = near.point + apply(near.root, sliver * generic)
        hessian = objective.take(items).derivatives(probe, near.root)[2]
        change = np.abs(hessian + diagonal(near.root.any(axis=1))).max(axis=(1, 2))
        regular[items] = change < 0.3
    return regular


def rounding_noise(objective: Objective, points: Floats) -> Floats:
    """How much rounding alone moves the value near each point."""
    wobble = np.cos(1 + 2.4 * np.arange(points.shape[1])) * (np.abs(points) + 1e-3)
    offsets = np.arange(-3, 4)[:, None] * 3e-13 * wobble[:, None, :]
    values = objective.values_around(points, offsets)
    # Third differences cancel the function's own shape; a kink spoils only some of them.
    noise = np.median(np.abs(np.diff(values, 3, axis=1)), axis=1)
    return np.where(np.isfinite(noise), noise, 0.0) + 4e-16 * np.abs(values[:, 3])


@dataclass
class Walk(Batch):
    """What lies along a direction in which the function is flat at first."""

    distance: Floats  # to where the value first changes, or inf
    closed: Flags  # the value falls there, even once the firm coordinates have adjusted
    higher: Flags  # the value rises there
    point: Floats


def walk(
    objective: Objective, climb: Climb, directions: Floats, firm: Flags, *, halvings: int = 8
) -> Walk:
    """Follow each direction to the first real change in value, and refit `firm` there."""
    points, value = climb.point, climb.value
    noise = 30 * rounding_noise(objective, points)
    threshold = np.maximum(1e-3, noise)
    unit = 1 / (np.abs(directions) / (1 + np.abs(points))).max(axis=1)
    ladder = unit[:, None] * _LADDER
    values = objective.values_around(points, ladder[:, :, None] * directions[:, None])
    changed = ~(np.abs(values - value[:, None]) <= threshold[:, None])
    high = ladder[np.arange(len(points)), changed.argmax(axis=1)]
    result = Walk(np.full(len(points), np.inf), *np.zeros((2, len(points)), bool), points.copy())

    items = np.flatnonzero(changed.any(axis=1))
    if not items.size:
        return result
    objective, points, directions = objective.take(items), points[items], directions[items]
    value, threshold, high, low = value[items], threshold[items], high[items], high[items] / 4
    for _ in range(halvings):
        middle = (low + high) / 2
        same = np.abs(objective.value(points + middle[:, None] * directions) - value) <= threshold
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    edge = points + high[:, None] * directions
    change = objective.value(edge) - value
    edge_noise = 30 * rounding_noise(objective, edge)
    real = np.isfinite(change) & (edge_noise < np.abs(change))
    # Overflow also gives -inf, but only a real wall has a way back across it.
    wall = change == -np.inf
    if wall.any():
        wall[wall] = objective.take(np.flatnonzero(wall)).ascent(edge[wall])[1].any(axis=1)

    refitted = newton(objective, edge, firm[items], max_steps=40)
    change = refitted.value - value
    slack = np.maximum(noise[items], edge_noise)
    result.distance[items] = np.where(real | wall, high, np.inf)
    result.closed[items] = wall | real & (change < -np.maximum(slack, 1e-11))
    result.higher[items] = real & (change > np.maximum(slack, 1e-6))
    result.point[items] = refitted.point
    return result
