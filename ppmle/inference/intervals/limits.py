"""Profile likelihood: the loss in log-likelihood at held values, and where it reaches a cutoff."""

from dataclasses import dataclass

import numpy as np

from ppmle.errors import ModelError
from ppmle.inference.intervals.venzon_moolgavkar import contour_limits
from ppmle.inference.solution.constraints import is_angle, own_coordinates
from ppmle.inference.solution.neighbourhood import constant, generic_point, interior_point
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.batch import Batch
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.tolerances import LR_NOISE

_FAR = 1e9  # in units of the first step: a profile that has not fallen by then never will


class HigherMaximum(Exception):
    """A profile rose above the fit, at this unconstrained point."""

    def __init__(self, point: Floats) -> None:
        self.point = point


def profile_drops(
    solution: Solution,
    entries: Indices,
    values: Floats,
    guesses: list[Floats],
    raise_if_higher: bool = True,
) -> tuple[Floats, Floats]:
    """Twice the loss in log-likelihood with `entries[i]` held at `values[i]`, and the maximisers.

    A search starts from the first of its `guesses` that serves. An impossible value loses
    infinitely much, and a search that fails gives NaN. With `watch`, a gain raises `HigherMaximum`.
    """
    top, count = solution.value, len(entries)
    heights, points = np.full(count, -np.inf), np.array(guesses[0])
    found, pending = np.zeros(count, bool), np.arange(count)
    # Holding a function of several coordinates, such as a ratio, can cut the space in two.
    bent = (own_coordinates(solution.density)[entries] < 0).any(axis=1)
    guesses = [*guesses, np.tile(generic_point(solution), (count, 1))]
    for attempt, starts in enumerate(guesses):
        if attempt and solution.maxima.recession.any() and attempt == len(guesses) - 1:
            pending = np.arange(count)  # a search that starts at a limit may not find its way back
        if not pending.size:
            continue
        height, point, done = _climb(solution, entries[pending], values[pending], starts[pending])
        gain = np.nan_to_num(height - heights[pending], nan=-np.inf)
        better = (gain > 1e-7) | (done & ~found[pending] & (gain > -1e-6))
        items = pending[better]
        heights[items], points[items], found[items] = height[better], point[better], done[better]
        pending = pending[~found[pending] | (bent[pending] & (attempt == 0))]
    drops = 2 * (top - heights)
    if raise_if_higher and (rises := found & (drops < -LR_NOISE)).any():
        raise HigherMaximum(points[np.where(rises, drops, 0).argmin()])
    return np.where(found | (drops == np.inf), np.maximum(drops, 0), np.nan), points


def _climb(
    solution: Solution, entries: Indices, values: Floats, starts: Floats
) -> tuple[Floats, Floats, Flags]:
    """Each restricted maximum's height and place, and whether it is a proper one."""
    try:
        held = solution.constrain(solution.density.objective(), starts, entries, values)
    except ModelError:  # a quantity is stationary at its start, unless it cannot be held at all
        starts = starts + generic_point(solution) - interior_point(solution)
        held = solution.constrain(solution.density.objective(), starts, entries, values)
    heights, points = np.full(len(starts), -np.inf), np.array(starts)
    found = np.zeros(len(starts), bool)
    if (items := np.flatnonzero(held.reached)).size:
        maxima = maximise(
            held.objective.take(items),
            held.starts[items],
            held.free[items],
            cov_factor=solution.warm_cov_factor,
            tolerance=1e-6,  # the last step is taken without being checked, and leaves far less
            value_only=True,
        )
        heights[items] = np.where(np.isnan(maxima.value), -np.inf, maxima.value)
        points[items] = maxima.point
        found[items] = maxima.found & ~maxima.unbounded & np.isfinite(maxima.value)
    return heights, points, found


@dataclass
class _Sides(Batch):
    """A direction for each entry, with a step variable that never leaves the support."""

    entries: Indices
    signs: Floats
    origin: Floats
    bound: Floats  # the end of the support that way, or infinite
    unit: Floats  # a step of one is about a standard error
    path: Floats  # how the point moves with the quantity, to first order

    def value(self, steps: Floats) -> Floats:
        move, room = steps * self.unit, np.abs(self.bound - self.origin)
        curbed = np.where(np.isfinite(room), -room * np.expm1(-move / room), move)
        return self.origin + self.signs * curbed


def _sides(solution: Solution, entries: Indices, signs: Floats) -> _Sides:
    quantities = solution.quantities
    values, slopes = (x[0, entries] for x in quantities.slopes(solution.maxima.point))
    se = solution.se[entries]
    regular = se > 0
    column = slopes @ solution.cov_factor @ solution.cov_factor.T
    path = np.where(regular[:, None], column / se[:, None] ** 2, 0.0)

    # Pushing the coordinates far along the gradient finds the end of the support, if it has one.
    push = np.nan_to_num(slopes / np.abs(slopes).max(axis=1, keepdims=True) * signs[:, None])
    rows = np.arange(len(entries))
    far, farther = (
        quantities.values(solution.point + k * push)[rows, entries] for k in (200, 1600)
    )
    bounded = np.isfinite(farther) & (np.abs(far - farther) < 1e-12 * (1 + np.abs(farther)))
    bounded &= signs * (farther - values) >= 0
    unit = np.where(regular, se, 0.1 * np.maximum(np.abs(values), 0.1))

    # That line need not lead to the true end of a function of several coordinates.
    unsure = (own_coordinates(solution.density)[entries] < 0) | ~push.any(axis=1)
    if (doubtful := np.flatnonzero(bounded & unsure)).size:
        beyond = farther + signs * 1e-3 * (np.abs(farther - values) + unit)
        starts = np.tile(generic_point(solution), (doubtful.size, 1))
        held = solution.constrain(
            solution.density.objective(), starts, entries[doubtful, None], beyond[doubtful, None]
        )
        bounded[doubtful] = ~held.reached
    room = np.where(is_angle(solution.density)[entries], np.pi, np.inf)
    bound = np.where(bounded, farther, np.nan_to_num(values) + signs * room)
    return _Sides(entries, signs, values, bound, unit, path)


def profile_limits(
    solution: Solution,
    entries: Indices,
    cutoffs: Floats | float,
    *,
    tolerance: float = 1e-6,
    raise_if_higher: bool = True,
) -> Floats:
    """For each entry, the two values at which the likelihood-ratio statistic reaches its cutoff.

    A side on which it never does ends at the edge of the support, or at infinity.
    """
    with np.errstate(all="ignore"):
        goal = np.sqrt(np.repeat(np.broadcast_to(cutoffs, len(entries)), 2))
        entries, signs = np.repeat(entries, 2), np.tile([-1.0, 1.0], len(entries))
        estimate, still = solution.estimate[entries], constant(solution)[entries]
        limits = np.where(still, estimate, np.nan)
        items = np.flatnonzero(~still & (goal > 0) & ~solution.maxima.unbounded[0])
        limits[items] = contour_limits(
            solution, entries[items], signs[items], goal[items], tolerance
        )
        if (items := items[np.isnan(limits[items])]).size:
            sides = _sides(solution, entries[items], signs[items])
            at_end = estimate[items] == sides.bound
            limits[items[at_end]], items = sides.bound[at_end], items[~at_end]
            limits[items] = _cross(
                solution, sides[~at_end], goal[items], tolerance, raise_if_higher
            )
    return limits.reshape(-1, 2)


@dataclass
class _Bracket(Batch):
    """Where the search for one limit stands, in steps from the estimate."""

    step: Floats  # the next to try
    low: Floats  # the farthest that is known to be inside
    high: Floats  # the nearest that is not
    sure: Flags  # whether the search at `high` ended properly
    inner: Floats  # the maximiser at `low`
    last_step: Floats
    last_root: Floats
    last_value: Floats
    last_point: Floats
    path: Floats

    def advance(self, goal: Floats, root: Floats, bisect: bool) -> Flags:
        """Narrow the bracket and choose the next step. True where that is the secant's."""
        step, inside = self.step, root < goal
        self.low, self.high = np.where(inside, step, self.low), np.where(inside, self.high, step)
        self.sure = np.where(inside, self.sure, ~np.isnan(root))
        low, high = self.low, self.high
        secant = step + (goal - root) * (step - self.last_step) / (root - self.last_root)
        trusted = (secant > low) & (secant < np.minimum(high, 16 * step)) & (not bisect)
        split = np.where(
            high > 8 * low, np.maximum(np.sqrt(low * high), high / 32), (low + high) / 2
        )
        self.step = np.where(trusted, secant, np.where(np.isinf(high), 16 * step, split))
        return trusted

    def remember(
        self, solved: Flags, step: Floats, root: Floats, value: Floats, at: Floats
    ) -> None:
        moved = solved & (value != self.last_value)
        self.path[moved] = ((at - self.last_point) / (value - self.last_value)[:, None])[moved]
        self.last_step[solved], self.last_root[solved] = step[solved], root[solved]
        self.last_value[solved], self.last_point[solved] = value[solved], at[solved]


def _cross(
    solution: Solution, sides: _Sides, goal: Floats, tolerance: float, raise_if_higher: bool
) -> Floats:
    """Secant steps on the signed root, which is nearly straight, kept inside a bracket."""
    count = len(sides)
    limits, on, at_fit = (
        np.full(count, np.nan),
        np.arange(count),
        np.tile(solution.point, (count, 1)),
    )
    state = _Bracket(
        step=goal.copy(),
        low=np.zeros(count),
        high=np.full(count, np.inf),
        sure=np.ones(count, bool),
        inner=at_fit,
        last_step=np.zeros(count),
        last_root=np.zeros(count),
        last_value=sides.origin.copy(),
        last_point=at_fit.copy(),
        path=sides.path.copy(),
    )
    for attempt in range(100):
        if not on.size:
            break
        step, value = state.step, sides.value(state.step)
        ahead = state.last_point + state.path * (value - state.last_value)[:, None]
        guesses = [np.where(np.isfinite(ahead), ahead, state.inner), state.inner]
        if attempt > 3:  # by now the path is a poor guide, and could lead to another peak
            guesses.reverse()
        drops, points = profile_drops(
            solution, sides.entries[:, None], value[:, None], guesses, raise_if_higher
        )
        root, before = np.sqrt(drops), np.abs(state.last_root - goal)
        inside = root < goal
        state.inner[inside] = points[inside]
        trusted = state.advance(goal, root, bisect=attempt % 8 == 7)
        state.remember(np.isfinite(drops), step, root, value, points)

        # The secant's error is about the product of the two before it.
        crossed = trusted & (np.abs(root - goal) * before < tolerance * 2)
        pinched = state.high - state.low < 1e-11 * (
            state.high + 1e-2 + np.abs(value) / sides.unit / 100
        )
        at_end = np.abs(value - sides.bound) < 1e-13 * (np.abs(value) + sides.unit)
        endless = inside & ((step > _FAR) | at_end)
        wall = sides.value(state.low)
        wall = np.where(np.abs(wall) < 1e-10 * np.abs(sides.origin), 0.0, wall)
        ends = [sides.bound, sides.value(state.step), wall]
        limits[on] = np.select([endless, crossed, pinched & state.sure], ends, np.nan)
        going = ~(crossed | pinched | endless)
        on, state, sides, goal = on[going], state[going], sides[going], goal[going]
    return limits


def beyond_a_pole(solution: Solution, entries: Indices, limits: Floats, cutoffs: Floats) -> Flags:
    """Whether likely values also lie past the finite limit of an entry whose other is infinite.

    They do for a ratio whose denominator may have either sign.
    """
    result = np.zeros(len(entries), bool)
    regular = solution.se[entries] > 0
    for i in np.flatnonzero((np.isinf(limits).sum(axis=1) == 1) & regular):
        along = solution.slopes[entries[i]] @ solution.cov_factor
        steps = np.linspace(-2, 2, 161)[:, None] * np.sqrt(cutoffs[i])
        points = solution.point + steps * (solution.cov_factor @ along) / np.linalg.norm(along)
        held = solution.constrain(solution.density.objective(), points)
        likely = 2 * (solution.value - held.objective.value(held.starts)) < 0.999 * cutoffs[i]
        values = solution.quantities.values(held.starts)[:, entries[i]]
        result[i] = (likely & ((values < limits[i, 0]) | (values > limits[i, 1]))).any()
    return result


def profile_grid(
    solution: Solution, entries: Indices, points: int, reach: Floats, raise_if_higher: bool = True
) -> Floats:
    """For each entry, values that span its profile out to a signed root of `reach`."""
    estimates = solution.estimate[entries]
    ends = profile_limits(
        solution, entries, reach**2, tolerance=1e-2, raise_if_higher=raise_if_higher
    )
    if (unended := np.flatnonzero(~np.isfinite(ends).all(axis=1))).size:
        near = np.hstack(
            [
                profile_limits(
                    solution,
                    entries[unended],
                    cutoff,
                    tolerance=1e-2,
                    raise_if_higher=raise_if_higher,
                )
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


def profile_at(
    solution: Solution, entries: Indices, values: Floats, raise_if_higher: bool = True
) -> Floats:
    """The likelihood-ratio statistic with `entries[i]` held at `values[i]`, for any such rows."""
    return _profile_from_fit(solution, entries, values, raise_if_higher)[0]


def region_grid(
    solution: Solution, entries: Indices, points: int, reach: float, raise_if_higher: bool = True
) -> tuple[Floats, Floats]:
    """Values of two entries that cover their region: a column of the second for each of the first.

    Each column lies across the ridge, which a rectangular grid would step over if it is narrow.
    """
    x, y = profile_grid(solution, entries, points, np.full(2, reach), raise_if_higher)
    low, high = np.full(points, y[0]), np.full(points, y[-1])
    a, b = solution.slopes[entries] @ solution.cov_factor
    with np.errstate(all="ignore"):
        across = reach * np.linalg.norm(b - a * (a @ b) / (a @ a))
    if 0 < across < (y[-1] - y[0]) / 4:
        ridge = _profile_from_fit(
            solution, np.full((points, 1), entries[0]), x[:, None], raise_if_higher
        )[1]
        centre = np.clip(solution.quantities.values(ridge)[:, entries[1]], y[0], y[-1])
        while True:
            low, high = np.maximum(centre - across, y[0]), np.minimum(centre + across, y[-1])
            rim = np.column_stack([np.tile(x, 2), np.r_[low, high]])
            rim = rim[(rim[:, 1] > y[0]) & (rim[:, 1] < y[-1])]
            held, across = np.tile(entries, (len(rim), 1)), 1.5 * across
            if (
                not len(rim)
                or not (profile_at(solution, held, rim, raise_if_higher) < 0.8 * reach**2).any()
            ):
                break
    return np.tile(x, (points, 1)), np.linspace(low, high, points)


def _profile_from_fit(
    solution: Solution, entries: Indices, values: Floats, raise_if_higher: bool
) -> tuple[Floats, Floats]:
    quantities = solution.quantities
    origin, slopes = (x[0, entries] for x in quantities.slopes(solution.maxima.point))
    at_fit = np.tile(solution.point, (len(entries), 1))
    with np.errstate(all="ignore"):
        gaps = (values - origin)[:, :, None]
        moves = np.linalg.pinv(np.nan_to_num(slopes @ solution.cov_factor)) @ gaps
        # A step of very many standard errors shows only that the line is no guide there.
        moves *= np.minimum(1, 6 / np.linalg.norm(moves, axis=1, keepdims=True))
        guesses = [at_fit + np.nan_to_num(solution.cov_factor @ moves)[:, :, 0], at_fit]
        drops, points = profile_drops(solution, entries, values, guesses, raise_if_higher)
    drops[(values == solution.estimate[entries]).all(axis=1)] = 0.0
    return drops, points
