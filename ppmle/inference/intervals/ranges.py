"""The ends of a quantity's range, which no interval passes."""

import numpy as np

from ppmle.inference.solution.constraints import own_coordinates
from ppmle.inference.solution.solve import Solution, generic_point
from ppmle.numerics.objective import Flags, Floats, Indices

_MOST_COORDINATES = 12  # of a quantity whose coordinates are moved one at a time
_MOVES = 4


@np.errstate(all="ignore")
def range_ends(
    solution: Solution, entries: Indices, signs: Floats, slopes: Floats, units: Floats
) -> Floats:
    """The end on each of these sides, or NaN if there is none.

    `slopes` are each entry's at the estimate, and `units` about its standard error.
    """
    quantities, rows = solution.quantities, np.arange(len(entries))
    push = np.nan_to_num(slopes / np.abs(slopes).max(axis=1, keepdims=True) * signs[:, None])
    values = quantities.values(solution.maxima.point)[0, entries]
    ends = _settled(
        *(quantities.values(solution.point + k * push)[rows, entries] for k in (200, 1600))
    )
    ends[signs * (ends - values) < 0] = np.nan

    def confirm(doubtful: Flags) -> None:
        if (items := np.flatnonzero(doubtful & ~np.isnan(ends))).size:
            beyond = ends + signs * 1e-3 * (np.abs(ends - values) + units)
            starts = np.tile(generic_point(solution), (items.size, 1))
            held = solution.restricted(starts, entries[items, None], beyond[items, None])
            ends[items[held.reached]] = np.nan

    # The gradient's line need not lead to the true end of a function of several coordinates.
    curved = own_coordinates(solution.density)[entries] < 0
    confirm(curved | ~push.any(axis=1))
    if not curved.any():
        return ends
    moving = quantities.slopes(generic_point(solution)[None])[1][0, entries] != 0
    few = curved & np.isnan(ends) & np.isin(moving.sum(axis=1), range(2, _MOST_COORDINATES + 1))
    if few.any():
        sides = entries[few], signs[few], moving[few]
        ends[few] = _settled(*(_extremes(solution, *sides, far) for far in (100, 150)))
        confirm(few)
    return ends


def _settled(far: Floats, farther: Floats) -> Floats:
    """The second value, where going further has made no difference."""
    same = np.isfinite(farther) & (np.abs(far - farther) < 1e-12 * (1 + np.abs(farther)))
    vanishes = np.abs(farther) < 1e-6 * np.abs(far)
    return np.where(same, np.where(vanishes, 0.0, farther), np.nan)


def _extremes(
    solution: Solution, entries: Indices, signs: Floats, moving: Flags, far: float
) -> Floats:
    """How far each entry gets, by a greedy search that sends one coordinate to 0 or far away.

    That finds the ends of the correlations and sds that are made of a Cholesky factor.
    """
    side, coordinate = np.repeat(np.nonzero(moving), 3, axis=1)
    moves, rows = np.arange(side.size), np.arange(len(entries))
    points = np.tile(generic_point(solution), (len(entries), 1))
    for _ in range(_MOVES):
        trials = points[side]
        trials[moves, coordinate] = np.resize([-far, 0.0, far], moves.size)
        values = solution.quantities.values(trials)[moves, entries[side]]
        order = np.lexsort((-signs[side] * values, side))  # NaN comes last
        best = order[np.searchsorted(side, rows)]
        points = trials[best]
    return values[best]
