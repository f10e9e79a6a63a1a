"""The highest maximum of one function, from a start that may be poor or impossible."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective
from ppmle.numerics.optimise.elimination import LEAST_LEVELS, approach_by_elimination
from ppmle.numerics.optimise.local import find_nonregular_se, maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, newton
from ppmle.numerics.optimise.probes import rounding_noise
from ppmle.numerics.optimise.starts import most_promising, possible_start, scatter
from ppmle.progress import stage

_MANY = 40  # parameters, beyond which Hessians are what a search costs
_ROUNDS, _MOST_REPEATS = 6, 3  # of scattered starts, and of the first round's size in a later one
_LEAST = 3  # scattered starts, whatever they cost
_PAYING = 4  # times the budget, once a second maximum has shown that the starts are needed
_MOST_FINISHED = 4  # of the promising runs of one round, each of which may need a long diagnosis
_NEAR_A_KINK = 3.0  # a run this little below a non-smooth maximum may end on a higher one
# A trial runs to a third of a standard error, which shows where it is heading, and then settles.
_TRIAL, _TRIAL_STEPS, _SETTLING_STEPS = 0.1, 40, 20
_SAME_PEAK = 0.25  # squared standard errors: a trial this near a regular maximum will end on it
_TRIAL_GRADIENTS, _REFINING_GRADIENTS = 150, 25  # the most for L-BFGS, from far off and from near
_LEAST_SLOPE = 3e-6  # in standard errors: one Newton step from here has all the digits
_REFINED = 1e-8  # decrement. The last step is taken without being checked, and leaves far less
# On a log scale, the end of a coordinate lies far below the top unless its standard error is
# considerable. With a very wide one, the scattered starts have been there already.
_SE_NEAR_AN_END = (0.1, 5.0)
_ENDS = (9.0, 13.0)  # distances at which a scale is as good as zero, and not yet lost in rounding
_RELATIVE_ROUNDING = 1e-6  # of a height, far out along a run
_LOST = 1e-2  # rounding in a height, beyond which the height means nothing


@dataclass(frozen=True)
class Search:
    """The best maximum, as a batch of one, and the other places where a Newton run ended."""

    best: Maxima
    other_maxima: tuple[Maxima, ...]
    cut_short_at: int | None = None  # the number of scattered starts, if the budget ended them

    @classmethod
    def among(cls, best: Maxima, others: Iterable[Maxima]) -> "Search":
        """With each of the other maxima once."""
        known = [best]
        for other in others:
            if not any(_same_place(other.point[0], other.value[0], m) for m in known):
                known.append(other)
        return cls(best, tuple(known[1:]))

    @property
    def peaks(self) -> list[Maxima]:
        """The other maxima that are smooth, inside or on a boundary, from the highest down."""
        smooth = (m for m in self.other_maxima if not (m.unbounded[0] or m.nonsmooth.any()))
        return sorted((m for m in smooth if not m.null_directions.any()), key=lambda m: -m.value[0])


@dataclass(frozen=True, kw_only=True)
class Exploration:
    """How to look for other maxima."""

    # A standard error times its square root is the scale of a single observation, which is the
    # scale on which other maxima lie.
    observations: float
    concave: bool  # whether the function is known to be, so that a smooth maximum is the highest
    affordable: Callable[[], int]  # the number of climbs from scattered starts


@np.errstate(all="ignore")
def search(
    objective: Objective, start: Floats, free: Flags, exploration: Exploration | None
) -> Search:
    """Maximise from `start`, then from scattered starts for as long as they find something new."""
    rng = np.random.default_rng(0)
    objective.get_ready(start)
    start = possible_start(objective, start, free, rng)
    near = approach_by_elimination(objective, start, free) if free.sum() > LEAST_LEVELS else start
    first = maximise(objective, near[None], free)
    smooth = first.found[0] and not (first.nonsmooth.any() or first.unbounded[0])
    if exploration is None or not free.any() or (exploration.concave and smooth):
        return _conclude(objective, [first], free)

    known, affordable, climbs, cut_short = [first], max(exploration.affordable(), _LEAST), 0, False
    for count in range(_ROUNDS):
        best = _best(known)
        # Until there is an answer the starts are not optional, and where they pay they get more.
        left = (affordable * _PAYING if len(known) > 1 else affordable) - climbs
        if cut_short := bool(best.found[0] and left <= 0):
            break
        repeats = min(1 + count, _MOST_REPEATS)
        starts = scatter(objective, best, start, exploration.observations, repeats, rng)
        starts = np.where(free, starts, start)
        starts = starts[np.isfinite(objective.value(starts))]
        if cut_short := bool(best.found[0] and len(starts) > left):
            starts = most_promising(objective, starts, best, left)
        climbs += len(starts)
        with stage("Trying other starts"):
            fresh = _new_maxima(objective, starts, free, known, by_gradients=cut_short)
        known += fresh
        improved = _best(known) is not best
        # Several maxima hint at more, so the first that turn up earn another round.
        if best.found[0] and not improved and not (fresh and count == 0):
            break
    if not cut_short and (best := _best(known)).regular[0]:
        known += _maxima_at_ends(objective, best, free)
    return replace(_conclude(objective, known, free), cut_short_at=climbs if cut_short else None)


def _maxima_at_ends(objective: Objective, best: Maxima, free: Flags) -> list[Maxima]:
    """Maxima at the far end of a coordinate, as where a variance is zero.

    Scattered starts seldom come near one, since it may be high only in a narrow stretch.
    """
    se, (least, most) = best.se[0], _SE_NEAR_AN_END
    axes = np.eye(len(se))[free & (se > least) & (se < most)]
    axes = np.vstack([axes, -axes])
    both = best.point + np.vstack([distance * axes for distance in _ENDS])
    near, far = np.split(objective.value(both), 2)
    axes = axes[np.abs(far - near) < tol.NEGLIGIBLE * (best.value - near)][:_MANY]
    if not len(axes):
        return []
    starts, others = best.point + _ENDS[0] * axes, free & (axes == 0)
    ends = newton(objective, starts, others, tolerance=tol.SAME_HEIGHT, max_steps=_SETTLING_STEPS)
    rising = objective.value(ends.point + axes) > ends.value
    starts = ends.point[rising & (ends.value > best.value - tol.TOO_LOW)]
    found = (maximise(objective, start[None], free) for start in starts[:_MOST_FINISHED])
    return list(Search.among(best, (m for m in found if m.found[0])).other_maxima)


@np.errstate(all="ignore")
def refine(objective: Objective, approximate: Search, start: Floats, free: Flags) -> Search:
    """Finish on the whole data what a search on a part of it found."""
    known: list[Maxima] = []
    others = [m for m in approximate.other_maxima if m.regular[0]]
    for guess in (approximate.best, *others[:_MOST_FINISHED]):
        # What the part could not determine, the whole may: that begins afresh.
        weak = guess.unidentified[0] | ~np.isfinite(guess.value)
        point = np.where(weak, start, guess.point[0])
        if guess.regular[0] and free.sum() > _MANY:
            factor = guess.cov_factor[0] * free[:, None]
            point = _approach(objective, point, factor, _REFINING_GRADIENTS, _LEAST_SLOPE)
        result = maximise(objective, point[None], free, tolerance=_REFINED)
        if not any(_same_place(result.point[0], result.value[0], m) for m in known):
            known.append(result)
    return replace(_conclude(objective, known, free), cut_short_at=approximate.cut_short_at)


def _approach(
    objective: Objective, point: Floats, cov_factor: Floats, calls: int, slope: float
) -> Floats:
    """Get close on gradients alone, which cost far less than Hessians when there are many."""

    def loss(offset: Floats) -> tuple[float, Floats]:
        value, gradient = objective.value_and_grad((point + cov_factor @ offset)[None])
        return -np.nan_to_num(value[0], nan=-1e300), -gradient[0] @ cov_factor

    options = {"maxfun": calls, "gtol": slope, "ftol": tol.EXACT}
    found = minimize(loss, np.zeros(len(point)), jac=True, method="L-BFGS-B", options=options)
    return point + cov_factor @ found.x


def _conclude(objective: Objective, known: list[Maxima], free: Flags) -> Search:
    best = _best(known)
    if best.found[0] and not best.regular[0] and not best.unbounded[0]:
        # A run that was lost in rounding has no height of its own, yet may be plainly higher.
        height = best.value[0] + 1 + _margin(best)
        lost = (m for m in known if not m.found[0] and objective.value(m.point)[0] > height)
        best = next((m for m in lost if _noise(objective, m.point) < _LOST), best)
    best.nonregular_se = find_nonregular_se(objective, best, free)
    others = (m for m in known if m is not best and m.found[0])
    return Search(best, tuple(m for m in others if not _is_a_low_plateau(m, best)))


def _is_a_low_plateau(other: Maxima, best: Maxima) -> bool:
    """A first climb can end where a curve has become a constant. That is no sign of more peaks."""
    flat = other.null_directions.any() and not (other.unbounded[0] or other.nonsmooth.any())
    return bool(flat and best.regular[0] and other.value[0] < best.value[0] - tol.TOO_LOW)


def _noise(objective: Objective, point: Floats) -> float:
    return float(rounding_noise(objective, point, 1 / (1 + np.abs(point)))[0])


def _best(known: list[Maxima]) -> Maxima:
    """The highest, where a degenerate maximum gives way to any other and ties go to the first."""
    found = [m for m in known if m.found[0]]
    degenerate = [m for m in found if m.unbounded[0]]
    bounded = [m for m in found if not m.unbounded[0]]
    if degenerate:
        bounded = [m for m in bounded if not m.unidentified.any()]
    unfinished = max(known, key=lambda m: -np.inf if m.found[0] else m.value[0])
    if not bounded:
        return degenerate[0] if degenerate else unfinished
    top = max(m.value[0] for m in bounded)
    higher = unfinished.value[0] > top + 10 * tol.REAL_CHANGE + _RELATIVE_ROUNDING * abs(top)
    if higher and not degenerate and not unfinished.found[0]:
        return unfinished
    level = [m for m in bounded if m.value[0] > top - _margin(m)]
    return next((m for m in level if m.regular[0]), level[0])


def _margin(maxima: Maxima) -> float:
    """By how much another height must differ. Far out along a run, rounding is considerable."""
    rounding = 2 * tol.REAL_CHANGE + _RELATIVE_ROUNDING * abs(maxima.value[0])
    return rounding if maxima.recession.any() else tol.SAME_HEIGHT


def _new_maxima(
    objective: Objective, starts: Floats, free: Flags, known: list[Maxima], *, by_gradients: bool
) -> list[Maxima]:
    """Run briefly from all starts, and finish only those that lead somewhere new."""
    if not len(starts):
        return []
    best = _best(known)
    starts, trials = _trial_runs(objective, starts, free, best, by_gradients)
    bar = _height_to_beat(objective, best)
    fresh: list[Maxima] = []
    finished = 0
    for item in np.argsort(-trials.value):
        trial = trials[np.array([item])]
        peak = trial.concave[0] and trial.settled[0]
        close = best.nonsmooth.any() and finished < 2 and trial.value[0] > bar - _NEAR_A_KINK
        if any(_same_place(trial.point[0], trial.value[0], m) for m in known + fresh):
            continue
        any_degenerate = any(m.unbounded[0] for m in known + fresh)  # one tells all that they can
        higher = trial.value[0] > bar + _margin(best) and not any_degenerate
        if finished >= _MOST_FINISHED or not (peak or close or higher):
            continue
        if trial.value[0] < bar - tol.TOO_LOW:
            break
        finished += 1
        # From its start again, if it may be unbounded: that diagnosis needs the whole path.
        result = maximise(objective, trial.point if trial.settled[0] else starts[[item]], free)
        if not result.found[0] and not trial.settled[0] and result.value[0] < trial.value[0]:
            result = maximise(objective, trial.point, free)
        worth_telling = (
            result.regular[0] or result.unbounded[0] or result.value[0] > bar + _margin(best)
        )
        alike = [m for m in known + fresh if m.regular[0] or not result.regular[0]]
        seen = any(_same_place(result.point[0], result.value[0], m) for m in alike)
        if worth_telling and not (seen and result.value[0] < bar + tol.SAME_HEIGHT):
            fresh.append(result)
            if result.regular[0] and result.value[0] > best.value[0] + tol.TOO_LOW:
                best, bar = result, result.value[0]  # as if the first climb had found it
    return fresh


def _height_to_beat(objective: Objective, best: Maxima) -> float:
    # A valley that leads off to infinity is slow to leave, and so are its neighbours: their
    # heights after a few steps say nothing against them.
    valley = (np.abs(best.point[best.recession != 0]) > tol.POWER_LAW_FROM).any()
    valley = valley and objective.value(best.point)[0] < best.value[0] - tol.SAME_HEIGHT
    return best.value[0] if best.found[0] and not best.unbounded[0] and not valley else -np.inf


def _trial_runs(
    objective: Objective, starts: Floats, free: Flags, best: Maxima, by_gradients: bool
) -> tuple[Floats, NewtonRun]:
    """Brief Newton runs with their starts, less those that come so near `best` as to end on it."""
    begins = starts
    if best.regular[0] and (by_gradients or free.sum() > _MANY):
        factor = best.cov_factor[0]
        slope = _TRIAL / np.sqrt(free.sum())
        ends = np.array([_approach(objective, x, factor, _TRIAL_GRADIENTS, slope) for x in starts])
        heights = objective.value(ends)
        away = ~_is_close(ends, heights, best)
        if by_gradients:  # Newton's method is spent only on what may matter
            away &= heights > best.value - tol.TOO_LOW
        starts, begins = starts[away], (ends if by_gradients else starts)[away]
    everywhere = np.broadcast_to(free, starts.shape)
    trials = newton(objective, begins, everywhere, tolerance=_TRIAL, max_steps=_TRIAL_STEPS)
    if best.regular[0]:
        away = ~(trials.concave & _is_close(trials.point, trials.value, best))
        starts, trials, everywhere = starts[away], trials[away], everywhere[away]
    if (near := trials.decrement <= _TRIAL).any():
        points, moving = trials.point[near], everywhere[near]
        trials[near] = newton(
            objective, points, moving, tolerance=tol.CLOSE, max_steps=_SETTLING_STEPS
        )
    return starts, trials


def _is_close(points: Floats, values: Floats, best: Maxima) -> Flags:
    """Whether each point is below `best`, and within half a standard error of it."""
    offsets = (points - best.point) @ np.linalg.pinv(best.cov_factor[0], rcond=1e-15).T
    return (values < best.value + tol.SAME_HEIGHT) & ((offsets**2).sum(axis=1) < _SAME_PEAK)


def _same_place(point: Floats, value: float, other: Maxima) -> bool:
    if not other.found[0] or abs(value - other.value[0]) > tol.REAL_CHANGE + _margin(other):
        return False
    if not other.regular[0]:
        return value < other.value[0] + _margin(other)
    return bool((np.abs(point - other.point[0]) <= tol.SAME_PLACE * other.se[0]).all())
