"""Profile likelihood: the loss in log-likelihood at held values, and where it reaches a cutoff."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppmle.inference.intervals.ranges import range_ends
from ppmle.inference.intervals.venzon_moolgavkar import contour_limits
from ppmle.inference.solution.constraints import constrained_maxima, is_angle, own_coordinates
from ppmle.inference.solution.solve import Solution, constant, generic_point
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Batch, Flags, Floats, Indices
from ppmle.numerics.tolerances import LR_NOISE

_TOLERANCE = 1e-6  # the last Newton step is taken without being checked, and leaves far less
_FAR = 1e9  # in units of the first step: a profile that has not fallen by then never will
_NARROW, _JUMP = 0.02, 0.2  # of the steps so far; in the root
# At an edge the likelihood is flat, and slow to diagnose. So a search starts up to this far back
# from the fit's own coordinate, but at least this far out from the default start.
_OFF_THE_EDGE, _NEAR_EDGE = 12, 6
_APPROACH = 1e-3  # one step leaves at least this share of the way to an end of the range
_NEAR_END = 1e-4  # of that way: a profile that has levelled off so near the end reaches it

# From which searches are meant, the values that they hold and guesses of their maximisers, to a
# root that is 0 at the estimate and rises away from it, and the maximisers.
type Root = Callable[[Indices, Floats, list[Floats]], tuple[Floats, Floats]]


class HigherMaximum(Exception):
    """A profile rose above the fit, at this unconstrained point."""

    def __init__(self, point: Floats) -> None:
        self.point = point


def profile_drops(
    solution: Solution, entries: Indices, values: Floats, guesses: list[Floats]
) -> tuple[Floats, Floats]:
    """Twice the loss in log-likelihood with `entries[i]` held at `values[i]`, and the maximisers.

    A search starts from the first of its `guesses` that serves. An impossible value loses
    infinitely much, and a search that fails gives NaN. A gain over a provisional solution raises
    `HigherMaximum`.
    """
    top, count = solution.value, len(entries)
    heights, points = np.full(count, -np.inf), np.array(guesses[0])
    found, pending = np.zeros(count, bool), np.arange(count)
    # Holding a function of several coordinates, such as a ratio, can cut the space in two.
    curved = (own_coordinates(solution.density)[entries] < 0).any(axis=1)
    spare = generic_point(solution)
    if solution.status == Status.BOUNDARY:
        reach = np.maximum(np.abs(solution.point - spare) - _OFF_THE_EDGE, _NEAR_EDGE)
        reach = np.where(solution.maxima.recession[0] != 0, reach, np.inf)
        guesses = [np.clip(guess, spare - reach, spare + reach) for guess in guesses]
    guesses = [*guesses, np.tile(spare, (count, 1))]
    for attempt, starts in enumerate(guesses):
        if attempt and solution.maxima.recession.any() and attempt == len(guesses) - 1:
            pending = np.arange(count)  # a search that starts at a limit may not find its way back
        if not pending.size:
            continue
        pose = partial(
            solution.restricted, entries=entries[pending], values=values[pending], spares=spare
        )
        tops = constrained_maxima(pose, starts[pending], solution.warm_cov_factor, _TOLERANCE)
        height, point = tops.value, tops.point
        done = tops.found & ~tops.unbounded & np.isfinite(height)
        gain = np.nan_to_num(height - heights[pending], nan=-np.inf)
        better = (gain > 1e-7) | (done & ~found[pending] & (gain > -1e-6))
        items = pending[better]
        heights[items], points[items], found[items] = height[better], point[better], done[better]
        pending = pending[~found[pending] | (curved[pending] & (attempt == 0))]
    drops = 2 * (top - heights)
    if solution.provisional and (rises := found & (drops < -LR_NOISE)).any():
        raise HigherMaximum(points[np.where(rises, drops, 0).argmin()])
    return np.where(found | (drops == np.inf), np.maximum(drops, 0), np.nan), points


@dataclass
class _Sides(Batch):
    """A direction for each entry, with a step variable that never leaves the support."""

    entries: Indices
    signs: Floats
    origin: Floats
    bound: Floats  # the end of the support that way, or infinite
    unit: Floats  # a step of one is about a standard error
    path: Floats  # how the point moves with the quantity, to first order

    @property
    def room(self) -> Floats:
        return np.abs(self.bound - self.origin)

    def value(self, steps: Floats) -> Floats:
        move, room = steps * self.unit, self.room
        curbed = np.where(np.isfinite(room), -room * np.expm1(-move / room), move)
        return self.origin + self.signs * curbed


def _sides(solution: Solution, entries: Indices, signs: Floats) -> _Sides:
    quantities = solution.quantities
    values, slopes = (x[0, entries] for x in quantities.slopes(solution.maxima.point))
    se = solution.se[entries]
    regular = se > 0
    column = slopes @ solution.cov_factor @ solution.cov_factor.T
    path = np.where(regular[:, None], column / se[:, None] ** 2, 0.0)
    unit = np.where(regular, se, 0.1 * np.maximum(np.abs(values), 0.1))
    ends = range_ends(solution, entries, signs, slopes, unit)
    room = np.where(is_angle(solution.density)[entries], np.pi, np.inf)
    bound = np.where(np.isnan(ends), np.nan_to_num(values) + signs * room, ends)
    return _Sides(entries, signs, values, bound, unit, path)


@np.errstate(all="ignore")
def profile_limits(
    solution: Solution, entries: Indices, cutoffs: Floats | float, *, tolerance: float = 1e-6
) -> Floats:
    """For each entry, the two values at which the likelihood-ratio statistic reaches its cutoff.

    A side on which it never does ends at the edge of the support, or at infinity.
    """
    goal = np.sqrt(np.repeat(np.broadcast_to(cutoffs, len(entries)), 2))
    entries, signs = np.repeat(entries, 2), np.tile([-1.0, 1.0], len(entries))
    estimate, still = solution.estimate[entries], constant(solution)[entries]
    limits = np.where(still, estimate, np.nan)
    items = np.flatnonzero(~still & (goal > 0) & ~solution.maxima.unbounded[0])
    limits[items] = contour_limits(solution, entries[items], signs[items], goal[items], tolerance)
    if (items := items[np.isnan(limits[items])]).size:
        sides = _sides(solution, entries[items], signs[items])
        at_end = estimate[items] == sides.bound
        limits[items[at_end]], items = sides.bound[at_end], items[~at_end]

        def root(on: Indices, values: Floats, guesses: list[Floats]) -> tuple[Floats, Floats]:
            held = entries[items[on], None]
            drops, points = profile_drops(solution, held, values[:, None], guesses)
            return np.sqrt(drops), points

        limits[items] = _cross(solution, sides[~at_end], goal[items], root, tolerance)
    return limits.reshape(-1, 2)


@np.errstate(all="ignore")
def root_crossings(
    solution: Solution, entries: Indices, signs: Floats, goals: Floats, root: Root, tolerance: float
) -> tuple[Floats, Flags]:
    """Where `root` reaches each goal on that side, and whether the support ended first."""
    if not len(entries):
        return np.empty(0), np.empty(0, bool)
    sides = _sides(solution, entries, signs)
    values = _cross(solution, sides, goals, root, tolerance)
    return values, values == sides.bound


@dataclass
class _Bracket(Batch):
    """Where the search for one limit stands, in steps from the estimate."""

    step: Floats  # the next to try
    low: Floats  # the farthest that is known to be inside
    high: Floats  # the nearest that is not
    sure: Flags  # whether the search at `high` ended properly
    inner: Floats  # the maximiser at `low`
    low_root: Floats
    reopened: Flags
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
        self.low_root = np.where(inside, root, self.low_root)
        low, high = self.low, self.high
        secant = step + (goal - root) * (step - self.last_step) / (root - self.last_root)
        trusted = (secant > low) & (secant < np.minimum(high, 16 * step)) & (not bisect)
        split = np.where(
            high > 8 * low, np.maximum(np.sqrt(low * high), high / 32), (low + high) / 2
        )
        self.step = np.where(trusted, secant, np.where(np.isinf(high), 16 * step, split))
        # What looks like a jump is more often a search that found a lower peak. From nearer, it
        # is tried once more.
        again = ~self.reopened & (high - low < _NARROW * low) & (goal - self.low_root > _JUMP)
        self.step, self.high = np.where(again, high, self.step), np.where(again, np.inf, high)
        self.reopened |= again
        return trusted & ~again

    def remember(
        self, solved: Flags, step: Floats, root: Floats, value: Floats, at: Floats
    ) -> None:
        moved = solved & (value != self.last_value)
        self.path[moved] = ((at - self.last_point) / (value - self.last_value)[:, None])[moved]
        self.last_step[solved], self.last_root[solved] = step[solved], root[solved]
        self.last_value[solved], self.last_point[solved] = value[solved], at[solved]


def _levels_off(state: _Bracket, sides: _Sides, goal: Floats, root: Floats) -> Flags:
    """Whether a step most of the way to a nearby end has hardly raised the root."""
    left, before = (np.abs(x - sides.bound) for x in (sides.value(state.step), state.last_value))
    near = left < np.minimum(_NEAR_END * sides.room, before / 2)
    return near & (state.last_root < goal) & (root - state.last_root < 1e-2 * (goal - root))


def _cross(
    solution: Solution, sides: _Sides, goal: Floats, root_at: Root, tolerance: float
) -> Floats:
    """Secant steps on the signed root, which is nearly straight, kept inside a bracket."""
    count = len(sides)
    limits, on = np.full(count, np.nan), np.arange(count)
    at_fit = np.tile(solution.point, (count, 1))
    state = _Bracket(
        step=goal.copy(),
        low=np.zeros(count),
        high=np.full(count, np.inf),
        sure=np.ones(count, bool),
        inner=at_fit,
        low_root=np.zeros(count),
        reopened=np.zeros(count, bool),
        last_step=np.zeros(count),
        last_root=np.zeros(count),
        last_value=sides.origin.copy(),
        last_point=at_fit.copy(),
        path=sides.path.copy(),
    )
    for attempt in range(100):
        if not on.size:
            break
        # At the very end, rounding leaves a search no slope.
        state.step = np.fmin(state.step, state.low - np.log(_APPROACH) * sides.room / sides.unit)
        step, value = state.step, sides.value(state.step)
        ahead = state.last_point + state.path * (value - state.last_value)[:, None]
        guesses = [np.where(np.isfinite(ahead), ahead, state.inner), state.inner]
        if attempt > 3:  # by now the path is a poor guide, and could lead to another peak
            guesses.reverse()
        (root, points), before = root_at(on, value, guesses), np.abs(state.last_root - goal)
        inside = root < goal
        level = _levels_off(state, sides, goal, root)
        state.inner[inside] = points[inside]
        trusted = state.advance(goal, root, bisect=attempt % 8 == 7)
        state.remember(np.isfinite(root), step, root, value, points)

        # The secant's error is about the product of the two before it.
        crossed = trusted & (np.abs(root - goal) * before < tolerance * 2)
        # Where a search failed there is no limit to find, and so no need of digits.
        pinched = state.high - state.low < np.where(state.sure, 1e-11, 1e-4) * (
            state.high + 1e-2 + state.sure * np.abs(value) / sides.unit / 100
        )
        at_end = np.abs(value - sides.bound) < 1e-13 * (np.abs(value) + sides.unit)
        endless = inside & ((step > _FAR) | at_end | level)
        end = sides.value(state.low)
        end = np.where(np.abs(end) < 1e-10 * np.abs(sides.origin), 0.0, end)
        ends = [sides.bound, sides.value(state.step), end]
        limits[on] = np.select([endless, crossed, pinched & state.sure], ends, np.nan)
        going = ~(crossed | pinched | endless)
        on, state, sides, goal = on[going], state[going], sides[going], goal[going]
    return limits
