"""The values at which profile curves and regions are drawn, and the profile at any values."""

import numpy as np

from ppmle.inference.intervals.limits import profile_drops, profile_limits
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats, Indices


def profile_grid(solution: Solution, entries: Indices, points: int, reach: Floats) -> Floats:
    """For each entry, values that span its profile out to a signed root of `reach`."""
    estimates = solution.estimate[entries]
    ends = profile_limits(solution, entries, reach**2, tolerance=1e-2)
    if (unended := np.flatnonzero(~np.isfinite(ends).all(axis=1))).size:
        near = np.hstack(
            [
                profile_limits(solution, entries[unended], cutoff, tolerance=1e-2)
                for cutoff in (0.25, reach[unended] ** 2 / 2)
            ]
        )
        here = solution.quantities.values(solution.maxima.point)[0, entries[unended]]
        for i, inner, value in zip(unended, near, here, strict=True):
            ends[i] = _finite_ends(ends[i], inner, estimates[i], value)
    return np.array([_spaced(*pair, points) for pair in zip(ends, estimates, strict=True)])


def _finite_ends(ends: Floats, near: Floats, estimate: float, value: float) -> Floats:
    """A side with no end is drawn a few times as far as the curve takes to level off."""
    known = np.array([x for x in (*ends, *near, estimate) if np.isfinite(x)] or [value])
    span = np.ptp(known) * (0.5 if np.isfinite(estimate) else 1) or max(abs(known[0]), 1.0)
    return np.where(np.isfinite(ends), ends, [known.min() - span, known.max() + span])


def _spaced(ends: Floats, estimate: float, points: int) -> Floats:
    """Half of the points on each side of the estimate, if it has two sides."""
    margin = 1e-6 * (ends[1] - ends[0])
    if not ends[0] + margin < estimate < ends[1] - margin:
        return np.linspace(ends[0], ends[1], points)
    return np.interp(np.arange(points), [0, points // 2, points - 1], [ends[0], estimate, ends[1]])


def region_grid(
    solution: Solution, entries: Indices, points: int, reach: float
) -> tuple[Floats, Floats]:
    """Values of two entries that cover their region: a column of the second for each of the first.

    Each column lies across the ridge, which a rectangular grid would step over if it is narrow.
    """
    x, y = profile_grid(solution, entries, points, np.full(2, reach))
    low, high = np.full(points, y[0]), np.full(points, y[-1])
    a, b = solution.slopes[entries] @ solution.cov_factor
    with np.errstate(all="ignore"):
        across = reach * np.linalg.norm(b - a * (a @ b) / (a @ a))
    if 0 < across < (y[-1] - y[0]) / 4:
        ridge = profile_at(solution, np.full((points, 1), entries[0]), x[:, None])[1]
        centre = np.clip(solution.quantities.values(ridge)[:, entries[1]], y[0], y[-1])
        while True:
            low, high = np.maximum(centre - across, y[0]), np.minimum(centre + across, y[-1])
            rim = np.column_stack([np.tile(x, 2), np.r_[low, high]])
            rim = rim[(rim[:, 1] > y[0]) & (rim[:, 1] < y[-1])]
            held, across = np.tile(entries, (len(rim), 1)), 1.5 * across
            if not len(rim) or not (profile_at(solution, held, rim)[0] < 0.8 * reach**2).any():
                break
    return np.tile(x, (points, 1)), np.linspace(low, high, points)


def profile_at(solution: Solution, entries: Indices, values: Floats) -> tuple[Floats, Floats]:
    """The likelihood-ratio statistic with `entries[i]` held at `values[i]`, and the maximisers."""
    quantities = solution.quantities
    origin, slopes = (x[0, entries] for x in quantities.slopes(solution.maxima.point))
    at_fit = np.tile(solution.point, (len(entries), 1))
    with np.errstate(all="ignore"):
        gaps = (values - origin)[:, :, None]
        moves = np.linalg.pinv(np.nan_to_num(slopes @ solution.cov_factor)) @ gaps
        # A step of very many standard errors shows only that the line is no guide there.
        moves *= np.minimum(1, 6 / np.linalg.norm(moves, axis=1, keepdims=True))
        guesses = [at_fit + np.nan_to_num(solution.cov_factor @ moves)[:, :, 0], at_fit]
        drops, points = profile_drops(solution, entries, values, guesses)
    drops[(values == solution.estimate[entries]).all(axis=1)] = 0.0
    return drops, points
