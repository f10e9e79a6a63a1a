"""From each start to the nearest maximum, or to the reason why there is none."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Indices, Objective, diagonal
from ppmle.numerics.optimise.diagnose_flat import diagnose_flat
from ppmle.numerics.optimise.diagnose_kinks import diagnose_kinks
from ppmle.numerics.optimise.diagnose_limit import diagnose_limit, is_unfinished
from ppmle.numerics.optimise.diagnose_together import diagnose_together
from ppmle.numerics.optimise.diagnose_unbounded import (
    diagnose_unbounded,
    overflowing,
    rises_until_overflow,
)
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, collapsed, newton
from ppmle.numerics.optimise.probes import is_regular, rounding_noise, tolerable_noise
from ppmle.numerics.optimise.shor import r_algorithm

_ROUNDS = 8  # each of which restarts from a higher point that the last one's diagnosis turned up
_FIRST_SCALE = 0.1  # of a coordinate's size, for the way back into the support
_SAFETY = 10.0  # rounding is measured only to within about this factor
# Standard errors in a coordinate's size, or in the least size, beyond which its derivatives have
# lost half their digits.
_RESOLVED_PEAK, _LEAST_SIZE = 1e7, 1e-3
_PROFILE_REACH = 1.5  # standard errors: far enough for a kink to move, and still near the top


@np.errstate(all="ignore")
def maximise(
    objective: Objective,
    starts: Floats,
    free: Flags | None = None,
    *,
    cov_factor: Floats | None = None,
    tolerance: float = tol.EXACT,
    rounds: int = _ROUNDS,
    value_only: bool = False,
) -> Maxima:
    """Maximise each problem of the batch from its start, and diagnose what is found.

    `free` marks the coordinates that may move, for all problems or for each. `cov_factor` is a
    factor of the covariance near the starts, likewise. `tolerance` bounds the squared Newton
    decrement. `value_only` accepts any point that leaves nothing to gain, which is quicker.
    """
    free = np.broadcast_to(True if free is None else free, starts.shape)
    if cov_factor is not None:
        cov_factor = np.broadcast_to(cov_factor, (*starts.shape, starts.shape[1]))
    maxima, pending = Maxima.unfound(starts), np.arange(len(starts))
    one_round = partial(_attempt, tolerance=tolerance, value_only=value_only)
    for count in range(rounds):
        before = maxima.point[pending]
        local, moving = objective.take(pending), free[pending]
        # A search that is unfinished and far from zero may be following a power law.
        large = (np.abs(before) > tol.POWER_LAW_FROM) & moving
        if count % 2 and large.any():
            wide = _Stretched(local, large)
            attempt = wide.leave(one_round(wide, wide.enter(before), moving, None))
            # Stretching curves a straight run, which can pass for a ridge. Another round tells.
            moved = (attempt.point != before).any(axis=1) & (count < rounds - 1)
            attempt.found &= ~(attempt.on_ridge & ~attempt.unbounded & moved)
        else:
            attempt = one_round(local, before, moving, cov_factor)
        stuck = (attempt.point == before).all(axis=1) | (count in (1, rounds - 1))
        _finish_limits(local, attempt, moving, stuck)
        maxima[pending], cov_factor = attempt, None
        pending = pending[~attempt.found & (attempt.point != before).any(axis=1)]
        if not pending.size:
            break
    maxima.point = objective.project(maxima.point)
    maxima.cov_factor = objective.tangent(maxima.point, maxima.cov_factor)
    maxima.null_directions = objective.tangent(maxima.point, maxima.null_directions)
    maxima.recession = objective.tangent(maxima.point, maxima.recession[:, :, None])[:, :, 0]
    return maxima


def _finish_limits(objective: Objective, maxima: Maxima, free: Flags, stuck: Flags) -> None:
    """Replace by its limit any search that stopped short of one, or is `stuck` on the way."""
    far = (np.abs(maxima.point * free) > tol.FAR_OUT).any(axis=1) & ~maxima.unbounded
    lost = far & stuck & ~maxima.found
    if (items := np.flatnonzero(far & maxima.unidentified.any(axis=1) & maxima.found)).size:
        # What was diagnosed amid rounding is worth nothing, unless the profile bears it out.
        points, local = maxima.point[items], objective.take(items)
        smooth = (free & ~maxima.nonsmooth)[items]
        noise = rounding_noise(local, points, smooth / (1 + np.abs(points)))
        noisy = items[noise > _SAFETY * tolerable_noise(maxima.value[items])]
        maxima.found[noisy], lost[noisy] = False, True
    if (items := np.flatnonzero(lost | is_unfinished(objective, maxima))).size:
        limits = diagnose_limit(objective.take(items), maxima.point[items], free[items])
        maxima[items[limits.found]] = limits[limits.found]


def _attempt(
    objective: Objective,
    starts: Floats,
    free: Flags,
    cov_factor: Floats | None,
    tolerance: float,
    value_only: bool,
) -> Maxima:
    trail: list[tuple[Floats, Floats]] = []
    run = newton(objective, starts, free, cov_factor=cov_factor, tolerance=tolerance, trail=trail)
    maxima = Maxima.unfound(run.point)
    maxima.value, maxima.cov_factor = run.value.copy(), run.cov_factor.copy()
    level = run.concave & run.settled & ~collapsed(run)
    maxima.found = level if value_only else is_regular(objective, run)

    if (outside := np.flatnonzero(~np.isfinite(run.value))).size:
        scales = _FIRST_SCALE * (1 + np.abs(starts[outside])) * free[outside]
        maxima.point[outside], _ = r_algorithm(
            objective.take(outside), starts[outside], scales, until_finite=True
        )
    pending = ~maxima.found & np.isfinite(run.value)
    if (items := np.flatnonzero(pending)).size:
        together = diagnose_together(objective.take(items), run[items], starts[items], free[items])
        maxima[items[together.found]] = together[together.found]
    if (items := np.flatnonzero(pending & ~maxima.found)).size:
        paths, stiffnesses = np.stack([np.stack(step)[:, items] for step in trail], axis=2)
        rest = objective.take(items)
        maxima[items] = _diagnose(rest, run[items], paths, stiffnesses, free[items])
    return maxima


def _diagnose(
    objective: Objective, run: NewtonRun, paths: Floats, stiffnesses: Floats, free: Flags
) -> Maxima:
    """Sort Newton runs that did not end on a regular maximum by how they ended."""
    maxima = Maxima.unfound(run.point)
    stalled = ~run.settled | collapsed(run)
    tolerable = tolerable_noise(run.value)
    noisy = rounding_noise(objective, run.point, run.stiffness) > tolerable
    travelled = (np.abs(run.point - paths[:, 0]) > 2 * tol.FAR_OUT).any(axis=1)
    decided = run.rising & ~noisy  # a long valley, which only needs more steps
    cut_short = (stalled | overflowing(run.point).any(axis=1)) & travelled
    for item in np.flatnonzero((noisy | cut_short) & ~decided):
        one, path, stiffness = np.array([item]), paths[item], stiffnesses[item]
        local = objective.take(one)
        noise = rounding_noise(local.take(np.zeros(len(path), int)), path, stiffness)
        resolved = (stiffness * np.maximum(np.abs(path), _LEAST_SIZE) < _RESOLVED_PEAK).all(axis=1)
        sound = path[(noise < tolerable[item] / _SAFETY) & (resolved | ~resolved.any())]
        if len(earlier := sound[np.abs(sound - path[-1]).max(axis=1) > tol.FAR_OUT]):
            maxima[one] = diagnose_unbounded(local, earlier[-1], run[one], free[item])
        decided[item] = maxima.found[item] or (noisy[item] and not len(sound))
        if noisy[item] and not decided[item]:
            # Rounding can fake any height, so the Newton run is taken back to where it was sound.
            run[one] = newton(local, sound[-1:], free[one], max_steps=1, tolerance=np.inf)
            stalled[item] = False
    maxima.value[run.rising & ~noisy] = run.value[run.rising & ~noisy]
    if (weak := np.flatnonzero(~decided & ~stalled)).size:
        maxima[weak] = diagnose_flat(objective.take(weak), run[weak], free[weak])
    if (kinked := np.flatnonzero(~decided & stalled)).size:
        maxima[kinked] = diagnose_kinks(objective.take(kinked), run[kinked], free[kinked])
    maxima.unbounded |= maxima.found & rises_until_overflow(objective, maxima)
    return maxima


def find_nonregular_se(objective: Objective, maxima: Maxima, free: Flags) -> Flags:
    """Smooth coordinates whose profile is wider than it looks with the non-smooth ones held.

    Their curvature would give a standard error that is plausible and too small.
    """
    se = maxima.se
    suspect = maxima.found & ~maxima.unbounded & maxima.nonsmooth.any(axis=1)
    item, coordinate = np.nonzero(suspect[:, None] & (se > 0))
    nonregular_se = maxima.nonregular_se.copy()
    if not item.size:
        return nonregular_se
    rows, reach = np.arange(item.size), _PROFILE_REACH
    column = np.einsum("bik,bk->bi", maxima.cov_factor[item], maxima.cov_factor[item, coordinate])
    others = np.broadcast_to(free, maxima.point.shape)[item]
    others[rows, coordinate] = False
    local, recovered = objective.take(item), np.zeros(item.size)
    for side in (reach, -reach):
        starts = maxima.point[item] + side * column / se[item, coordinate, None]
        held = newton(local, starts, others & ~maxima.nonsmooth[item]).value
        recovered += np.nan_to_num(maximise(local, starts, others, rounds=2).value - held)
    nonregular_se[item, coordinate] |= recovered > tol.RECOVERED * reach**2
    return nonregular_se


@dataclass(frozen=True)
class _Stretched(Objective):
    """`objective` at sinh(w) for the marked coordinates of each problem, and at w for the rest.

    Large coordinates are then on a log scale, which straightens power-law valleys.
    """

    objective: Objective
    marked: Flags

    def take(self, items: Indices) -> "_Stretched":
        return _Stretched(self.objective.take(items), self.marked[items])

    def enter(self, points: Floats) -> Floats:
        """The stretched coordinates of ordinary points."""
        return np.where(self.marked, np.arcsinh(points), points)

    def leave(self, maxima: Maxima) -> Maxima:
        """Stretched maxima in ordinary coordinates."""
        point, rate = self._ordinary(maxima.point)
        maxima.point, maxima.recession = point, rate * maxima.recession
        maxima.cov_factor = rate[:, :, None] * maxima.cov_factor
        maxima.null_directions = rate[:, :, None] * maxima.null_directions
        return maxima

    def value(self, points: Floats) -> Floats:
        return self.objective.value(self._ordinary(points)[0])

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        points, rate = self._ordinary(points)
        value, gradient = self.objective.value_and_grad(points)
        return value, rate * gradient

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        points, rate = self._ordinary(points)
        value, gradient, hessian = self.objective.derivatives(points, rate[:, :, None] * basis)
        curvature = self.objective.derivatives(points, diagonal(points * self.marked))[1]
        return value, gradient, hessian + basis.transpose(0, 2, 1) @ (curvature[:, :, None] * basis)

    def _ordinary(self, points: Floats) -> tuple[Floats, Floats]:
        inner = np.where(self.marked, points, 0.0)
        return np.where(self.marked, np.sinh(inner), points), np.cosh(inner)
