"""Derivatives by central differences, for functions that cannot be differentiated exactly."""

from collections.abc import Callable

import numpy as np

from ppmle.numerics.objective import Floats, Objective

STENCIL = (-2, -1, 1, 2)  # the steps at which a central difference takes values
_SECOND_DIFFERENCE = 4e-4  # to aim for: a step of 0.02 standard errors


@np.errstate(all="ignore")
def differenced_derivatives(
    objective: Objective, points: Floats, basis: Floats
) -> tuple[Floats, Floats, Floats]:
    """Value, gradient and Hessian along `basis`, with Richardson's extrapolation."""
    value = objective.value(points)
    lengths = _step_lengths(objective, points, basis, value)
    steps = basis.transpose(0, 2, 1) * lengths[:, :, None]
    size = steps.shape[1]
    first, second = np.triu_indices(size, 1)
    lines = np.concatenate([steps, steps[:, first] + steps[:, second]], axis=1)
    slope, curve = _along(objective, points, value, lines)
    hessian = curve[:, :size, None] * np.eye(size)
    cross = (curve[:, size:] - curve[:, first] - curve[:, second]) / 2
    hessian[:, first, second] = hessian[:, second, first] = cross
    moves = steps.any(axis=2)
    hessian = np.where(moves[:, None] & moves[:, :, None], hessian, 0.0)
    return value, slope[:, :size] / lengths, hessian / lengths[:, None] / lengths[:, :, None]


@np.errstate(all="ignore")
def differenced_gradient(objective: Objective, points: Floats) -> Floats:
    """The gradient from steps short enough to stay on one side of a kink."""
    lengths = 1e-7 * (1e-3 + np.abs(points))
    steps = lengths[:, :, None] * np.eye(points.shape[1])
    value = objective.value(points)[:, None]
    ahead = objective.values_around(points, steps) - value
    behind = value - objective.values_around(points, -steps)
    one_sided = np.where(np.isfinite(ahead), ahead, behind)
    return np.where(np.isfinite(ahead + behind), (ahead + behind) / 2, one_sided) / lengths


def central_slope(at: Callable[[int], Floats], step: Floats | float = 1.0) -> Floats:
    """The slope at zero, exact for a quartic. `at(k)` is the value `k` steps along."""
    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def differenced_slopes(
    function: Callable[[Floats], Floats], points: Floats, directions: Floats
) -> Floats:
    """Slopes of a smooth function of the last axis, along `directions`, which broadcast."""
    relative = (np.abs(directions) / (np.abs(points) + 1e-3)).max(axis=-1, keepdims=True)
    step = 1e-3 / np.where(relative > 0, relative, 1.0)
    return central_slope(lambda k: function(points + k * step * directions), step)


def _step_lengths(objective: Objective, points: Floats, basis: Floats, value: Floats) -> Floats:
    """Steps over which the function curves well above rounding and is still nearly quadratic."""
    directions = basis.transpose(0, 2, 1)
    relative = (np.abs(directions) / (1 + np.abs(points))[:, None]).max(axis=2)
    longest = np.where(relative > 0, 0.01 / relative, 1.0)
    target = np.maximum(_SECOND_DIFFERENCE, 1e-9 * np.abs(value))[:, None]
    lengths = np.minimum(np.sqrt(target), longest)
    for _ in range(12):
        steps = directions * lengths[:, :, None]
        ahead, behind = (objective.values_around(points, k * steps) for k in (2, -2))
        second = np.abs(ahead + behind - 2 * value[:, None]) / 4
        factor = np.where(np.isfinite(second), np.clip(np.sqrt(target / second), 1e-2, 1e2), 0.1)
        proposed = np.minimum(lengths * np.where(np.isfinite(value)[:, None], factor, 1), longest)
        if ((proposed > lengths / 3) & (proposed < lengths * 3)).all():
            break
        lengths = proposed
    return lengths


def _along(
    objective: Objective, points: Floats, value: Floats, lines: Floats
) -> tuple[Floats, Floats]:
    """First and second derivatives along each line, exact for a quartic."""
    at = {k: objective.values_around(points, k * lines) - value[:, None] for k in STENCIL}
    return central_slope(at.__getitem__), (16 * (at[1] + at[-1]) - (at[2] + at[-2])) / 12
