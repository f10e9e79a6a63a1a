"""Diagnosis of a run towards a limit that Newton's method cannot finish.

The path may curve, so that no straight line stays on it, or rounding may drown the gains before
they end. The profile of one coordinate follows any path. Where it rises by geometrically
shrinking gains, Aitken's delta-squared process sums those that are still to come.
"""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Batch, Flags, Floats, Indices, Objective, diagonal
from ppmle.numerics.optimise.diagnose_flat import diagnose_flat
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import newton
from ppmle.numerics.optimise.probes import held_directions, rounding_noise

_BACK, _AHEAD = 18, 14  # the most strides each way. A stride multiplies the parameter by e
_LEADERS = 3  # how many coordinates are tried, the least well determined first


def is_unfinished(objective: Objective, maxima: Maxima) -> Flags:
    """Whether each run or ridge lies far out, with signs that the search stopped short."""
    far_out = maxima.unidentified & (np.abs(maxima.point) > tol.FAR_OUT)
    doubtful = ~maxima.unbounded & far_out.any(axis=1)
    # A recession reaches back to the first real fall. A finished run is level for most of it.
    if (items := np.flatnonzero(doubtful & maxima.recession.any(axis=1))).size:
        halfway = objective.take(items).value((maxima.point - maxima.recession / 2)[items])
        doubtful[items] = np.abs(maxima.value[items] - halfway) > tol.REAL_CHANGE / 20
    return doubtful & maxima.found


def diagnose_limit(objective: Objective, points: Floats, free: Flags) -> Maxima:
    """The limits that searches stopped at `points` were heading for, where there are any."""
    maxima = Maxima.unfound(points)
    run = newton(objective, points, free, max_steps=1, tolerance=np.inf)
    spread = np.nan_to_num(run.se)
    spread *= np.abs(points) > tol.FAR_OUT
    for leaders in np.argsort(-spread, axis=1).T[:_LEADERS]:
        hopeful = ~maxima.found & (spread[np.arange(len(points)), leaders] > 0)
        if (items := np.flatnonzero(hopeful)).size:
            leading = np.eye(points.shape[1], dtype=bool)[leaders[items]]
            maxima[items] = _follow(objective.take(items), points[items], free[items], leading)
    return maxima


@dataclass
class _Profile(Batch):
    """Maxima with the leader held at stations a stride apart, along the second axis, outwards."""

    point: Floats
    value: Floats  # NaN where the station was not reached, or has no maximum
    noise: Floats
    velocity: Floats  # each coordinate's move per stride
    stiffness: Floats


def _follow(objective: Objective, points: Floats, free: Flags, leading: Flags) -> Maxima:
    maxima, others = Maxima.unfound(points), free & ~leading
    profile = _trace(objective, points, others, leading)
    limit, clearest = _extrapolate(profile.value, profile.noise)
    # The last station that rounding has spared gives the other coordinates, and their errors.
    clear = np.isfinite(profile.value) & (profile.noise < tol.REAL_CHANGE / 10)
    # It needs a neighbour on each side, since the outermost may be against the end of the domain.
    reached = np.pad(np.isfinite(profile.value), ((0, 0), (1, 1)))
    clear &= reached[:, :-2] & reached[:, 2:]
    items = np.flatnonzero(np.isfinite(limit) & clear.any(axis=1))
    if not items.size:
        return maxima
    last, local = _BACK + _AHEAD - clear[items, ::-1].argmax(axis=1), objective.take(items)
    run = newton(local, profile.point[items, last], others[items])
    found = diagnose_flat(local, run, others[items])
    moves, unsettled = _lasting_moves(profile[items], last)
    # Derivatives can be rounding where values are not, so the clearest stretch is asked too.
    earlier = _lasting_moves(profile[items], clearest[items])[0]
    moves = np.where(moves != 0, moves, earlier)
    found.null_directions += diagonal(unsettled & (moves == 0))
    found.recession += np.where(leading[items], profile.velocity[items, last], moves)
    found.value = limit[items]
    maxima[items] = found
    return maxima


def _lasting_moves(profile: _Profile, station: Indices) -> tuple[Floats, Flags]:
    """The moves per stride of the coordinates that run off, and which others never settle.

    The latter converge no faster than their standard errors shrink, to a limit that no line shows.
    """
    rows = np.arange(len(profile))
    (speed, was), (stiffness, stiffness_was) = (
        (np.abs(x[rows, station]), np.abs(x[rows, station - 1]))
        for x in (profile.velocity, profile.stiffness)
    )
    # Any move is slight for a coordinate whose own information vanishes on the way.
    fading = stiffness < tol.UNDIMINISHED * stiffness_was
    running = speed > tol.UNDIMINISHED * was
    running &= speed * np.where(fading, 1.0, stiffness) > tol.SLIGHT_MOVE
    lasting = np.maximum(tol.SLIGHT_MOVE, tol.UNDIMINISHED * was * stiffness_was)
    return profile.velocity[rows, station] * running, speed * stiffness > lasting


def _trace(objective: Objective, points: Floats, others: Flags, leading: Flags) -> _Profile:
    """Stride outwards until nothing is left to gain, and back until the fall is plain."""
    shape = len(points), _BACK + _AHEAD + 1
    profile = _Profile(
        point=np.zeros((*shape, points.shape[1])),
        value=np.full(shape, np.nan),
        noise=np.zeros(shape),
        velocity=np.zeros((*shape, points.shape[1])),
        stiffness=np.zeros((*shape, points.shape[1])),
    )
    large = np.abs(points) > tol.POWER_LAW_FROM

    def visit(station: int, items: Indices, starts: Floats) -> Floats:
        local = objective.take(items)
        run = newton(local, starts, others[items], tolerance=1e-9, max_steps=30)
        directions = held_directions(local, run, others[items])[0]
        outward = leading[items] * np.where(large[items], run.point, np.sign(run.point))
        profile.velocity[items, station] = np.einsum("bij,bj->bi", directions, outward)
        profile.noise[items, station] = noise = rounding_noise(local, run.point, run.stiffness)
        solved = run.settled | (run.decrement < 10 * noise)
        profile.point[items, station], profile.stiffness[items, station] = run.point, run.stiffness
        profile.value[items, station] = np.where(solved, run.value, np.nan)
        return run.value

    middle = visit(_BACK, np.arange(len(points)), points)
    for way, end in ((1, shape[1]), (-1, -1)):
        items = np.flatnonzero(np.isfinite(middle))
        for station in range(_BACK + way, end, way):
            if not items.size:
                break
            point = profile.point[items, station - way]
            move = profile.velocity[items, station - way]
            starts = np.where(large[items], point * np.exp(way * move / point), point + way * move)
            value = visit(station, items, starts)
            if way > 0:
                gain = value - profile.value[items, station - 1]
                going = gain > tol.NO_GAIN + 10 * profile.noise[items, station]
            else:
                # Three strides show a ridge for what it is, unless rounding hides the fall.
                drop, noise = middle[items] - value, profile.noise[items, _BACK]
                level = np.abs(drop) + 10 * noise < tol.NO_GAIN
                unclear = (drop < 1) | (profile.noise[items, station] > tol.TOLERABLE_NOISE)
                going = np.isfinite(value) & ((station > _BACK - 3) | unclear & ~level)
            items = items[going]
    return profile


def _extrapolate(values: Floats, noise: Floats) -> tuple[Floats, Indices]:
    """Each row's limit, or NaN unless it rises to one geometrically, and where that is clearest."""
    gains, slack = np.diff(values, axis=1), 10 * (noise[:, 1:] + noise[:, :-1])
    ratio = gains[:, 1:] / gains[:, :-1]
    geometric = (gains[:, 1:] > slack[:, 1:] + tol.NO_GAIN) & (ratio > 0)
    geometric &= ratio < tol.UNDIMINISHED
    sums = np.where(geometric, values[:, 2:] + gains[:, 1:] * ratio / (1 - ratio), np.nan)
    # Two sums in a row differ by about the error of the first.
    error = np.nan_to_num(np.abs(np.diff(sums, axis=1)) + slack[:, 2:], nan=np.inf)
    rows, best = np.arange(len(values)), error.argmin(axis=1)
    limit, error = sums[rows, best + 1], error[rows, best]
    later = np.arange(gains.shape[1]) >= best[:, None]
    falls = later & (gains < -slack - tol.NO_GAIN)
    overshoots = values[:, 1:] > (limit + 2 * error)[:, None] + slack + tol.SAME_HEIGHT
    sure = (error < tol.LIMIT_ERROR) & ~(falls | overshoots).any(axis=1)
    return np.where(sure, limit, np.nan), best + 2
