"""The highest maximum of one function, from a start that may be poor or impossible."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Objective
from ppmle.numerics.optimise.local import find_nonregular_se, maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, newton
from ppmle.numerics.optimise.probes import rounding_noise
from ppmle.numerics.optimise.shor import axis_scales

_MANY = 40  # parameters, beyond which Hessians are what a search costs
_WIDTHS = np.array([0.5, 1.0, 2.0, 4.0, 8.0, 16.0])


@dataclass(frozen=True)
class Search:
    """The best maximum, as a batch of one, and the other places where a Newton run ended."""

    best: Maxima
    other_maxima: tuple[Maxima, ...]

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


@np.errstate(all="ignore")
def search(
    objective: Objective,
    start: Floats,
    free: Flags,
    *,
    observations: float,
    explore: bool = True,
    costly: bool = False,
) -> Search:
    """Maximise from `start`, then from scattered starts for as long as they find something new.

    `observations` sets how far they scatter: a standard error times its square root is the
    scale of a single observation, which is the scale on which other maxima lie. A `costly`
    function gets a third as many.
    """
    rng = np.random.default_rng(0)
    start = _possible_start(objective, start, free, rng)
    known = [maximise(objective, start[None], free)]
    for count in range(6 if explore and free.any() else 0):
        best = _best(known)
        starts = _scatter(objective, best, start, observations, 1 + min(count, 2), rng)
        starts = np.where(free, starts, start)[:: 3 if costly else 1]
        fresh = _new_maxima(objective, starts, free, known)
        known += fresh
        improved = _best(known) is not best
        # Several maxima hint at more, so the first that turn up earn another round.
        if best.found[0] and not improved and not (fresh and count == 0):
            break
    if explore and not costly and (best := _best(known)).regular[0]:
        known += _maxima_at_ends(objective, best, free)
    return _conclude(objective, known, free)


def _maxima_at_ends(objective: Objective, best: Maxima, free: Flags) -> list[Maxima]:
    """Maxima at the far end of a coordinate, as where a variance is zero.

    Scattered starts seldom come near one, since it may be high only in a narrow stretch.
    """
    # On a log scale, the end lies far below the top unless the standard error is considerable.
    se = best.se[0]
    axes = np.eye(len(se))[free & (se > 0.1) & (se < 5)]
    axes = np.vstack([axes, -axes])
    near, far = (objective.value(best.point + k * axes) for k in (9, 13))
    axes = axes[np.abs(far - near) < 0.01 * (best.value - near)][:_MANY]
    if not len(axes):
        return []
    starts = best.point + 9 * axes
    ends = newton(objective, starts, free & (axes == 0), tolerance=1e-6, max_steps=20)
    rising = objective.value(ends.point + axes) > ends.value
    starts = ends.point[rising & (ends.value > best.value - tol.TOO_LOW)]
    found = (maximise(objective, start[None], free) for start in starts[:4])
    return list(Search.among(best, (m for m in found if m.found[0])).other_maxima)


@np.errstate(all="ignore")
def refine(objective: Objective, approximate: Search, start: Floats, free: Flags) -> Search:
    """Finish on the whole data what a search on a part of it found."""
    known: list[Maxima] = []
    for guess in (approximate.best, *[m for m in approximate.other_maxima if m.regular[0]][:4]):
        # What the part could not determine, the whole may: that begins afresh.
        weak = guess.unidentified[0] | ~np.isfinite(guess.value)
        point = np.where(weak, start, guess.point[0])
        if guess.regular[0] and free.sum() > _MANY:
            point = _approach(objective, point, guess.cov_factor[0] * free[:, None])
        # The last step is taken without being checked, and leaves far less than this.
        result = maximise(objective, point[None], free, tolerance=1e-8)
        if not any(_same_place(result.point[0], result.value[0], m) for m in known):
            known.append(result)
    return _conclude(objective, known, free)


def _approach(objective: Objective, point: Floats, cov_factor: Floats, calls: int = 25) -> Floats:
    """Get close on gradients alone, which cost far less than Hessians when there are many."""

    def loss(offset: Floats) -> tuple[float, Floats]:
        value, gradient = objective.value_and_grad((point + cov_factor @ offset)[None])
        return -np.nan_to_num(value[0], nan=-1e300), -gradient[0] @ cov_factor

    options = {"maxfun": calls, "gtol": 3e-6, "ftol": 1e-15}
    found = minimize(loss, np.zeros(len(point)), jac=True, method="L-BFGS-B", options=options)
    return point + cov_factor @ found.x


def _conclude(objective: Objective, known: list[Maxima], free: Flags) -> Search:
    best = _best(known)
    if best.found[0] and not best.regular[0] and not best.unbounded[0]:
        # A run that was lost in rounding has no height of its own, yet may be plainly higher.
        height = best.value[0] + 1 + _margin(best)
        lost = (m for m in known if not m.found[0] and objective.value(m.point)[0] > height)
        best = next((m for m in lost if _noise(objective, m.point) < 1e-2), best)
    best.nonregular_se = find_nonregular_se(objective, best, free)
    return Search(best, tuple(m for m in known if m is not best and m.found[0]))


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
    higher = unfinished.value[0] > top + 10 * tol.REAL_CHANGE + 1e-6 * abs(top)
    if higher and not degenerate and not unfinished.found[0]:
        return unfinished
    level = [m for m in bounded if m.value[0] > top - _margin(m)]
    return next((m for m in level if m.regular[0]), level[0])


def _margin(maxima: Maxima) -> float:
    """By how much another height must differ. Far out along a run, rounding is considerable."""
    rounding = 2 * tol.REAL_CHANGE + 1e-6 * abs(maxima.value[0])
    return rounding if maxima.recession.any() else tol.SAME_HEIGHT


def _new_maxima(
    objective: Objective, starts: Floats, free: Flags, known: list[Maxima]
) -> list[Maxima]:
    """Run briefly from all starts, and finish only those that lead somewhere new."""
    starts, best = starts[np.isfinite(objective.value(starts))], _best(known)
    alone = len(known) == 1 and best.regular[0]
    if not len(starts) or (alone and _looks_concave(objective, starts, best)):
        return []
    starts, trials = _trial_runs(objective, starts, free, best)
    # A valley that leads off to infinity is slow to leave, and so are its neighbours: their
    # heights after a few steps say nothing against them.
    valley = (np.abs(best.point[best.recession != 0]) > tol.POWER_LAW_FROM).any()
    valley = valley and objective.value(best.point)[0] < best.value[0] - tol.SAME_HEIGHT
    bar = best.value[0] if best.found[0] and not best.unbounded[0] and not valley else -np.inf
    fresh: list[Maxima] = []
    finished = 0
    for item in np.argsort(-trials.value):
        trial = trials[np.array([item])]
        peak = trial.concave[0] and trial.settled[0]
        close = best.nonsmooth.any() and finished < 2 and trial.value[0] > bar - 3
        if any(_same_place(trial.point[0], trial.value[0], m) for m in known + fresh):
            continue
        any_degenerate = any(m.unbounded[0] for m in known + fresh)  # one tells all that they can
        higher = trial.value[0] > bar + _margin(best) and not any_degenerate
        if finished >= 4 or not (peak or close or higher):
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
    return fresh


def _trial_runs(
    objective: Objective, starts: Floats, free: Flags, best: Maxima
) -> tuple[Floats, NewtonRun]:
    """Brief Newton runs with their starts, less those that come so near `best` as to end on it."""
    if best.regular[0] and free.sum() > _MANY:
        ends = np.array([_approach(objective, x, best.cov_factor[0], calls=150) for x in starts])
        away = ~_is_close(ends, objective.value(ends), best)
        starts = starts[away]
    everywhere = np.broadcast_to(free, starts.shape)
    trials = newton(objective, starts, everywhere, tolerance=0.1, max_steps=40)
    if best.regular[0]:
        away = ~(trials.concave & _is_close(trials.point, trials.value, best))
        starts, trials, everywhere = starts[away], trials[away], everywhere[away]
    if (near := trials.decrement <= 0.1).any():
        points = trials.point[near]
        trials[near] = newton(objective, points, everywhere[near], tolerance=1e-4, max_steps=20)
    return starts, trials


def _is_close(points: Floats, values: Floats, best: Maxima) -> Flags:
    """Whether each point is below `best`, and within half a standard error of it."""
    offsets = (points - best.point) @ np.linalg.pinv(best.cov_factor[0], rcond=1e-15).T
    return (values < best.value + tol.SAME_HEIGHT) & ((offsets**2).sum(axis=1) < 0.25)


def _looks_concave(objective: Objective, points: Floats, best: Maxima) -> bool:
    """Whether the function curves down at all these far-flung points, leaving one maximum."""
    points = points[:: 4 if points.shape[1] > _MANY else 1]
    basis = np.broadcast_to(best.cov_factor, (*points.shape, points.shape[1]))
    value, _, hessian = objective.derivatives(points, basis)
    if not np.isfinite(hessian).all() or (value > best.value).any():
        return False
    curvature = np.linalg.eigvalsh(hessian)
    return bool((curvature[:, -1] <= 1e-12 * np.abs(curvature[:, 0])).all())


def _same_place(point: Floats, value: float, other: Maxima) -> bool:
    if not other.found[0] or abs(value - other.value[0]) > tol.REAL_CHANGE + _margin(other):
        return False
    if not other.regular[0]:
        return value < other.value[0] + _margin(other)
    return bool((np.abs(point - other.point[0]) <= tol.SAME_PLACE * other.se[0]).all())


def _possible_start(
    objective: Objective, start: Floats, free: Flags, rng: np.random.Generator
) -> Floats:
    """`start`, or where the function is not finite there, the best of ever wider guesses."""
    if np.isfinite(objective.value(start[None])[0]):
        return start
    for widest in (0.5, 1.0, 2.0, 4.0, 8.0):
        shape = (96, start.size)
        moves = rng.choice([-1.0, 1.0], shape) * 10 ** rng.uniform(-1, widest, shape)
        guesses = start + moves * free * (rng.random(shape) < rng.random((shape[0], 1)) + 0.2)
        values = objective.value(guesses)
        if np.isfinite(values).any():
            return guesses[np.where(np.isfinite(values), values, -np.inf).argmax()]
    return start


def _scatter(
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
        shifts = np.where(weak, widths * draws * (1 + np.abs(centre)) / 4, shifts)
    factors = np.exp(rng.standard_normal((4 * repeats, size)))
    jitter = rng.standard_normal((2 * repeats, size))
    starts = [
        centre + shifts,
        centre - shifts[2::2],
        centre * factors[::2] * rng.choice([1.0, 1.0, -1.0], jitter.shape),
        start * factors[1::2] + jitter * (np.abs(start) < 1e-9),
    ]
    if best.found[0] and (best.nonsmooth.any() or repeats > 1):
        starts.append(_peaks_along_axes(objective, best, observations))
    return np.concatenate(starts)


def _peaks_along_axes(objective: Objective, best: Maxima, observations: float) -> Floats:
    """The highest other peaks on a fine scan of each non-smooth coordinate, or of all if few."""
    point, size = best.point[0], best.point.shape[1]
    scales = axis_scales(objective, best.point, best.value)[0]
    grid = np.sinh(np.linspace(-1, 1, 601) * np.arcsinh(10 * observations)) / 2
    scanned = np.flatnonzero(
        best.nonsmooth[0] if best.nonsmooth.any() else np.full(size, size <= 10)
    )
    peaks = [np.empty((0, size))]
    for coordinate in scanned[:10]:
        line = point + np.outer(grid * scales[coordinate], np.eye(size)[coordinate])
        values = np.nan_to_num(objective.value(line), nan=-np.inf, posinf=-np.inf)
        changes = np.flatnonzero(np.r_[True, np.abs(np.diff(values)) > 1e-9])
        rises = np.diff(values[changes]) > 0
        tops = changes[1:-1][rises[:-1] & ~rises[1:]]
        tops = tops[np.abs(values[tops] - best.value[0]) > 1e-9]
        peaks.append(line[tops[np.argsort(-values[tops])[: max(4, 24 // len(scanned))]]])
    return np.concatenate(peaks)
