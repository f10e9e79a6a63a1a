"""Maxima at kinks and at the end of the support, where Newton's method has nothing to work with."""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective, apply, diagonal

_DILATION = 3.0


@np.errstate(all="ignore")
def axis_scales(objective: Objective, points: Floats, value: Floats) -> Floats:
    """For each coordinate, roughly the distance over which the value changes by a half."""
    size = 1 + np.abs(points)
    low, high = np.full(points.shape, -52.0), np.full(points.shape, 20.0)
    for _ in range(6):
        middle = (low + high) / 2
        steps = diagonal(size * 2**middle)
        sides = np.stack([objective.values_around(points, k * steps) for k in (1, -1)])
        # The end of the support says nothing of scale, unless both sides meet it.
        change = np.where(np.isfinite(sides), np.abs(sides - value[:, None]), np.inf)
        far = change.min(axis=0) > 0.5
        low, high = np.where(far, low, middle), np.where(far, middle, high)
    # Bounds on both sides hide the scale, and the slope is then the only measure of it.
    slope = np.abs(objective.value_and_grad(points)[1])
    return np.maximum(size * 2**high, np.fmin(0.1 / slope, 1e-6 * size))


def r_algorithm(
    objective: Objective, starts: Floats, scales: Floats, *, until_finite: bool = False
) -> tuple[Floats, Floats]:
    """The best point and value found by Shor's r-algorithm. A zero scale holds a coordinate.

    Each time the direction of ascent turns, space is squeezed along the change. Bounds and kinks
    are where it keeps turning, so steps across them die out while steps along them do not.

    References
    ----------
    Shor (1985), Minimization Methods for Non-Differentiable Functions, chapter 3.
    """
    batch, size = starts.shape
    point, space = starts.copy(), diagonal(scales)
    value, gradient = objective.value_and_grad(point)
    best, best_value = starts.copy(), np.where(np.isnan(value), -np.inf, value)
    heading = _unit(scales * gradient)
    length, (run, barren) = np.ones(batch), np.zeros((2, batch), int)
    active = np.flatnonzero(heading.any(axis=1) & ~(until_finite & np.isfinite(value)))
    for _ in range(400 * size + 400):
        if not active.size:
            break
        shift = length[active, None] * apply(space[active], heading[active])
        point[active] += shift
        value, gradient = objective.take(active).value_and_grad(point[active])
        better = (value >= best_value[active]) & np.isfinite(value)
        fruitful = value > best_value[active] + 1e-15 * np.abs(value)
        barren[active] = np.where(fruitful, 0, barren[active] + 1)
        best[active[better]], best_value[active[better]] = point[active[better]], value[better]

        seen = _unit(apply(space[active].transpose(0, 2, 1), gradient))
        lost = ~seen.any(axis=1)
        seen[lost] = -heading[active[lost]]
        onward = (seen * heading[active]).sum(axis=1) > 0
        run[active] = np.where(onward, run[active] + 1, 0)
        length[active] *= np.where(run[active] > 5, 2.0, np.where(run[active] > 2, 1.2, 1.0))
        turned, seen = active[~onward], seen[~onward]
        across = _unit(seen - heading[turned])
        squeeze = (1 / _DILATION - 1) * across
        space[turned] += apply(space[turned], across)[:, :, None] * squeeze[:, None, :]
        heading[turned] = _unit(seen + squeeze * (across * seen).sum(axis=1, keepdims=True))

        resolution = 4e-16 * np.abs(point[active]) + 1e-14 * scales[active]
        going = (np.abs(shift) > resolution).any(axis=1) & (run[active] < 80)
        going &= barren[active] < 30 * size + 30
        finite = np.isfinite(value)
        active = active[going & ~(finite & (lost | until_finite))]
    return best, best_value


@np.errstate(all="ignore")
def broken_coordinates(objective: Objective, points: Floats, scales: Floats) -> tuple[Flags, Flags]:
    """Whether the value or the gradient jumps when each coordinate alone moves by a hair.

    Also whether each problem is in doubt: it ended where the function cannot be computed, or on
    a bound that gave no way back and so could not be followed.
    """
    batch, size = points.shape
    hair = diagonal(np.maximum(1e-7 * scales, 1e-14 * np.abs(points)) * (scales > 0))
    spread = objective.take(np.repeat(np.arange(batch), size))
    (ahead, slope_ahead), (behind, slope_behind) = (
        spread.value_and_grad((points[:, None] + k * hair).reshape(-1, size)) for k in (1, -1)
    )
    turn = np.diagonal((slope_ahead - slope_behind).reshape(batch, size, size), 0, 1, 2)
    smooth_turn = 100 * np.diagonal(hair, 0, 1, 2) / scales
    continuous = np.abs(ahead - behind).reshape(batch, size) < tol.REAL_CHANGE
    broken = ~(continuous & (np.abs(turn) * scales < tol.KINK + smooth_turn)) & (scales > 0)
    blind = ~np.isfinite(ahead) & ~slope_ahead.any(1) | ~np.isfinite(behind) & ~slope_behind.any(1)
    undefined = np.isnan(ahead + behind).reshape(batch, size).any(axis=1)
    broken &= undefined[:, None] | ~_level_until_undefined(objective, points)
    return broken, undefined | blind.reshape(batch, size).any(axis=1) & (broken.sum(axis=1) > 1)


def _level_until_undefined(objective: Objective, points: Floats) -> Flags:
    """Coordinates along which NaN comes before any real fall: their kinks are only rounding."""
    value, level = objective.value(points)[:, None], np.zeros(points.shape, bool)
    for sign in (1, -1):
        going = np.ones(points.shape, bool)
        for share in (1e-3, 1e-2, 1e-1):
            there = objective.values_around(points, diagonal(sign * share * (1 + np.abs(points))))
            level |= going & np.isnan(there)
            going &= np.abs(there - value) < 1e-2
            if not going.any():
                break
    return level


@np.errstate(all="ignore")
def _unit(vectors: Floats) -> Floats:
    vectors = vectors / np.abs(vectors).max(axis=1, keepdims=True)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(np.isfinite(vectors), vectors, 0.0)
