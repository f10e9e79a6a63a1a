"""Where searches begin: a point at which the function is finite, and scattered ones."""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.shor import axis_scales

_DECADES = (0.5, 1.0, 2.0, 4.0, 8.0)  # the widest move of each round of guesses, as a power of ten
_GUESSES = 96  # in a round
_LEAST_MOVING = 0.2  # the share of the coordinates that a guess moves, at the least
_WIDTHS = np.array([0.5, 1.0, 2.0, 4.0, 8.0, 16.0])  # in the scales of a single observation
_WEAK_WIDTH = 0.25  # of a coordinate's size: its unit of width, if it has no standard error
_NEAR_THE_START = (0.02, -0.02, 0.08, -0.08)  # shares of each coordinate
_ZERO = 1e-9  # a coordinate of the start that rescaling could not move
_WAY_BACK = np.linspace(0, 1, 5)  # shares of the way from a start to the best point
_SCANNED, _SCAN_POINTS = 10, 601  # the most coordinates to scan, and the points along each
_SCAN_REACH = 10  # times the observations, in a coordinate's scales: past the ends of the data
_LEVEL = 1e-9  # heights on a scan that differ by less belong to one step of a staircase
_PEAKS, _LEAST_PEAKS = 24, 4  # to keep from all the scans, and from each


def possible_start(
    objective: Objective, start: Floats, free: Flags, rng: np.random.Generator
) -> Floats:
    """`start`, or where the function is not finite there, the best of ever wider guesses."""
    if np.isfinite(objective.value(start[None])[0]):
        return start
    for widest in _DECADES:
        shape = (_GUESSES, start.size)
        moves = rng.choice([-1.0, 1.0], shape) * 10 ** rng.uniform(-1, widest, shape)
        moving = rng.random(shape) < rng.random((_GUESSES, 1)) + _LEAST_MOVING
        guesses = start + moves * free * moving
        values = objective.value(guesses)
        if np.isfinite(values).any():
            return guesses[np.where(np.isfinite(values), values, -np.inf).argmax()]
    return start


def scatter(
    objective: Objective,
    best: Maxima,
    start: Floats,
    observations: float,
    repeats: int,
    rng: np.random.Generator,
) -> Floats:
    """Starts around the best point at several widths, and rescaled copies of it and the start."""
    centre, size = best.point[0], start.size
    widths = np.tile(_WIDTHS, repeats)[:, None]
    draws = rng.standard_normal((len(widths), size))
    shifts = widths * np.sqrt(observations / size) * (draws @ best.cov_factor[0].T)
    if not best.regular[0]:
        weak = best.unidentified[0] | (best.se[0] == 0) | ~best.found[0]
        centre = np.where(weak & ~best.nonsmooth[0], start, centre)
        shifts = np.where(weak, widths * draws * (1 + np.abs(centre)) * _WEAK_WIDTH, shifts)
    factors = np.exp(rng.standard_normal((4 * repeats, size)))
    jitter = rng.standard_normal((2 * repeats, size))
    starts = [
        centre + shifts,
        centre - shifts[2::2],
        centre * factors[::2] * rng.choice([1.0, 1.0, -1.0], jitter.shape),
        start * factors[1::2] + jitter * (np.abs(start) < _ZERO),
    ]
    if best.recession.any():  # one long step may have taken the climb past a narrow peak
        starts += [start * (1 + share * jitter) for share in _NEAR_THE_START]
    if best.found[0] and (best.nonsmooth.any() or repeats > 1):
        starts.append(_peaks_along_axes(objective, best, observations))
    return np.concatenate(starts)


def most_promising(objective: Objective, starts: Floats, best: Maxima, count: int) -> Floats:
    """So many of the starts: those beyond a valley from the best point, and then an even spread.

    This hill-valley test takes a few values, where a climb takes hundreds of gradients.
    """
    values = objective.values_around(starts, _WAY_BACK[:, None] * (best.point - starts)[:, None])
    valley = (np.diff(values, axis=1) < -tol.REAL_CHANGE).any(axis=1)
    beyond = np.flatnonzero(valley)[np.argsort(-values[valley, 0])][:count]
    others, left = np.flatnonzero(~valley), count - beyond.size
    return starts[np.r_[beyond, others[(2 * np.arange(left) + 1) * others.size // (2 * left or 1)]]]


def _peaks_along_axes(objective: Objective, best: Maxima, observations: float) -> Floats:
    """The highest other peaks on a fine scan of each non-smooth coordinate, or of all if few."""
    point, size = best.point[0], best.point.shape[1]
    scales = axis_scales(objective, best.point, best.value)[0]
    grid = np.sinh(np.linspace(-1, 1, _SCAN_POINTS) * np.arcsinh(_SCAN_REACH * observations)) / 2
    scanned = np.flatnonzero(
        best.nonsmooth[0] if best.nonsmooth.any() else np.full(size, size <= _SCANNED)
    )
    peaks = [np.empty((0, size))]
    for coordinate in scanned[:_SCANNED]:
        line = point + np.outer(grid * scales[coordinate], np.eye(size)[coordinate])
        values = np.nan_to_num(objective.value(line), nan=-np.inf, posinf=-np.inf)
        changes = np.flatnonzero(np.r_[True, np.abs(np.diff(values)) > _LEVEL])
        rises = np.diff(values[changes]) > 0
        tops = changes[1:-1][rises[:-1] & ~rises[1:]]
        tops = tops[np.abs(values[tops] - best.value[0]) > _LEVEL]
        kept = max(_LEAST_PEAKS, _PEAKS // len(scanned))
        peaks.append(line[tops[np.argsort(-values[tops])[:kept]]])
    return np.concatenate(peaks)
