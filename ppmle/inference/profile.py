"""Profile likelihood: intervals, curves and two-parameter regions, each as one batch."""

from dataclasses import dataclass

import numpy as np

from ppmle.inference.holding import own_coordinates
from ppmle.inference.solution import Solution
from ppmle.numerics.local import maximise
from ppmle.numerics.objective import Floats, Indices

_FAR = 1e9  # in units of the first step: a profile that has not fallen by then never will


class HigherMaximum(Exception):
    """A profile rose above the fit, at this unconstrained point."""

    def __init__(self, point: Floats) -> None:
        self.point = point


def profile_drops(
    solution: Solution, entries: Indices, values: Floats, guesses: list[Floats], watch: bool = True
) -> tuple[Floats, Floats]:
    """Twice the loss in log-likelihood with `entries[i]` held at `values[i]`, and the maximisers.

    Each search starts from the best of its `guesses`. An impossible value loses infinitely much,
    and a search that fails gives NaN. With `watch`, a gain raises `HigherMaximum`.
    """
    objective = solution.density.objective()
    held = solution.hold(objective, guesses[0], entries, values)
    starts, heights = (
        held.starts.copy(),
        np.nan_to_num(held.objective.value(held.starts), nan=-np.inf),
    )
    for guess in guesses[1:]:
        other = np.where(held.free, guess, held.starts)
        better = (height := held.objective.value(other)) > heights
        starts[better], heights[better] = other[better], height[better]
    maxima = maximise(
        held.objective, starts, held.free, root=solution.warm_root, tolerance=1e-9, value_only=True
    )
    drops = 2 * (solution.maxima.value[0] - maxima.value)
    possible = held.reached & np.isfinite(maxima.value)
    rises = possible & maxima.found & ~maxima.unbounded & (drops < -1e-3)
    if watch and rises.any():
        raise HigherMaximum(maxima.point[np.where(rises, drops, 0).argmin()])
    drops = np.where(maxima.found & ~maxima.unbounded, np.maximum(drops, 0), np.nan)
    return np.where(possible, drops, np.inf), maxima.point


@dataclass(frozen=True)
class _Sides:
    """Each entry's two directions, with a step variable that never leaves the support."""

    entries: Indices
    signs: Floats
    origin: Floats
    bound: Floats  # the end of the support that way, or infinite
    unit: Floats  # a step of one is about a standard error
    path: Floats  # how the point moves with the quantity, to first order

    def value(self, steps: Floats, items: Indices) -> Floats:
        origin, move = self.origin[items], steps * self.unit[items]
        room = np.abs(self.bound[items] - origin)
        curbed = np.where(np.isfinite(room), -room * np.expm1(-move / room), move)
        return origin + self.signs[items] * curbed


def _sides(solution: Solution, entries: Indices) -> _Sides:
    quantities = solution.density.quantities
    entries, signs = np.repeat(entries, 2), np.tile([-1.0, 1.0], len(entries))
    values, slopes = (x[0, entries] for x in quantities.slopes(solution.maxima.point))
    se = solution.reading.se[0, entries]
    regular = se > 0
    column = slopes @ solution.root @ solution.root.T
    path = np.where(regular[:, None], column / se[:, None] ** 2, 0.0)

    # Pushing the coordinates far along the gradient finds the end of the support, if it has one.
    push = slopes / np.abs(slopes).max(axis=1, keepdims=True) * signs[:, None]
    rows = np.arange(len(entries))
    far, farther = (
        quantities.values(solution.point + k * np.nan_to_num(push))[rows, entries]
        for k in (200, 1600)
    )
    bounded = np.isfinite(farther) & (np.abs(far - farther) < 1e-12 * (1 + np.abs(farther)))
    bounded &= signs * (farther - values) >= 0
    if (
        doubtful := np.flatnonzero(
            bounded & (own_coordinates(solution.density)[entries] < 0) & regular
        )
    ).size:
        beyond = farther + signs * 1e-3 * (np.abs(farther - values) + se)
        starts = np.tile(solution.point, (doubtful.size, 1))
        held = solution.hold(
            solution.density.objective(), starts, entries[doubtful, None], beyond[doubtful, None]
        )
        bounded[doubtful] = ~held.reached
    bound = np.where(bounded, farther, signs * np.inf)
    unit = np.where(regular, se, 0.1 * np.maximum(np.abs(values), 0.1))
    return _Sides(entries, signs, values, bound, unit, path)


def profile_limits(
    solution: Solution,
    entries: Indices,
    cutoffs: Floats | float,
    *,
    tolerance: float = 1e-6,
    watch: bool = True,
) -> Floats:
    """For each entry, the two values at which the likelihood-ratio statistic reaches its cutoff.

    A side on which it never does ends at the edge of the support, or at infinity.
    """
    with np.errstate(all="ignore"):
        sides = _sides(solution, entries)
        goal = np.sqrt(np.repeat(np.broadcast_to(cutoffs, len(entries)), 2))
        estimate, se = (
            x[0, sides.entries] for x in (solution.reading.estimate, solution.reading.se)
        )
        limits = np.where(se == 0, estimate, np.where(estimate == sides.bound, estimate, np.nan))
        items = np.flatnonzero(np.isnan(limits) & ~solution.maxima.unbounded[0] & (goal > 0))
        limits[items] = _cross(solution, sides, items, goal[items], tolerance, watch)
    return limits.reshape(-1, 2)


def _cross(
    solution: Solution, sides: _Sides, items: Indices, goal: Floats, tolerance: float, watch: bool
) -> Floats:
    """Secant steps on the signed root, which is nearly straight, kept inside a bracket."""
    count = len(items)
    limits, steps = np.full(count, np.nan), goal.copy()
    low, high = np.zeros(count), np.full(count, np.inf)
    last_step, last_root = np.zeros(count), np.zeros(count)
    inner, path = np.tile(solution.point, (count, 1)), sides.path[items].copy()
    last_point, last_value = inner.copy(), sides.origin[items].copy()
    on = np.arange(count)
    for attempt in range(80):
        if not on.size:
            break
        step, value = steps[on], sides.value(steps[on], items[on])
        guesses = [last_point[on] + path[on] * (value - last_value[on])[:, None], inner[on]]
        drops, points = profile_drops(
            solution, sides.entries[items[on], None], value[:, None], guesses, watch
        )
        root, solved = np.sqrt(drops), np.isfinite(drops)
        inside = root < goal[on]
        low[on], high[on] = np.where(inside, step, low[on]), np.where(inside, high[on], step)
        inner[on[inside]] = points[inside]

        secant = step + (goal[on] - root) * (step - last_step[on]) / (root - last_root[on])
        wide = high[on] > 8 * low[on]
        split = np.where(
            wide, np.maximum(np.sqrt(low[on] * high[on]), high[on] / 32), (low[on] + high[on]) / 2
        )
        trusted = (
            (secant > low[on]) & (secant < np.minimum(high[on], 16 * step)) & (attempt % 8 < 7)
        )
        steps[on] = np.where(trusted, secant, np.where(np.isinf(high[on]), 16 * step, split))
        moved = solved & (value != last_value[on])
        path[on[moved]] = ((points - last_point[on]) / (value - last_value[on])[:, None])[moved]
        for last, new in (
            (last_step, step),
            (last_root, root),
            (last_value, value),
            (last_point, points),
        ):
            last[on[solved]] = new[solved]

        # The secant's own error is about the square of the present one.
        crossed = trusted & (np.abs(root - goal[on]) < np.sqrt(tolerance) / 10)
        pinched = high[on] - low[on] < 1e-11 * (
            high[on] + np.abs(value) / sides.unit[items[on]] / 100
        )
        endless = inside & (
            (step > _FAR)
            | (
                np.abs(value - sides.bound[items[on]])
                < 1e-13 * (np.abs(value) + sides.unit[items[on]])
            )
        )
        limits[on[crossed]] = sides.value(steps[on], items[on])[crossed]
        limits[on[pinched & ~np.isnan(drops)]] = sides.value(low[on], items[on])[
            pinched & ~np.isnan(drops)
        ]
        limits[on[endless]] = sides.bound[items[on[endless]]]
        on = on[~(crossed | pinched | endless)]
    return limits


def profile_grid(
    solution: Solution, entries: Indices, points: int, reach: Floats, watch: bool = True
) -> Floats:
    """For each entry, values that span its profile out to a signed root of `reach`."""
    with np.errstate(all="ignore"):
        sides = _sides(solution, entries)
    ends = profile_limits(solution, entries, reach**2, tolerance=1e-2, watch=watch)
    centre = solution.reading.estimate[0, entries, None]
    origin, unit = sides.origin[::2, None], sides.unit[::2, None]
    if not np.isfinite(ends).all():
        # A side with no end is drawn a few times as far as the curve takes to level off.
        near = profile_limits(solution, entries, 0.25, tolerance=1e-2, watch=watch)
        spans = np.abs(np.where(np.isfinite(centre), origin, near) - ends)[:, ::-1]
        anchor = np.where(np.isfinite(centre) | ~np.isfinite(near[:, ::-1]), origin, near[:, ::-1])
        ends = np.where(
            np.isfinite(ends), ends, anchor + [-3, 3] * np.where(np.isfinite(spans), spans, unit)
        )
    middle = np.where(
        (origin > ends[:, :1]) & (origin < ends[:, 1:]), origin, ends.mean(axis=1, keepdims=True)
    )
    shares = np.linspace(-1, 1, points)
    return middle + np.abs(shares) * (np.where(shares < 0, ends[:, :1], ends[:, 1:]) - middle)


def profile_at(solution: Solution, entries: Indices, values: Floats, watch: bool = True) -> Floats:
    """The likelihood-ratio statistic with `entries[i]` held at `values[i]`, for any such rows."""
    origin, slopes = (
        x[0, entries] for x in solution.density.quantities.slopes(solution.maxima.point)
    )
    with np.errstate(all="ignore"):
        moves = (
            np.linalg.pinv(np.nan_to_num(slopes @ solution.root)) @ (values - origin)[:, :, None]
        )
        at_fit = np.tile(solution.point, (len(entries), 1))
        return profile_drops(
            solution, entries, values, [at_fit, at_fit + (solution.root @ moves)[:, :, 0]], watch
        )[0]
