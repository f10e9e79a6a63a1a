"""Maxima on the declared scale: estimates, limits, and what must be withheld."""

from dataclasses import dataclass

import numpy as np

from ppmle.bridge.density.quantities import Quantities
from ppmle.inference.solution.status import State, Status
from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Batch, Flags, Floats, apply
from ppmle.numerics.optimise.maxima import Maxima


@dataclass
class Estimates(Batch):
    """For each problem, a row of quantities."""

    estimate: Floats
    slopes: Floats  # along each unconstrained axis; NaN for quantities that have no standard error
    se: Floats  # from the observed information
    state: np.ndarray


@np.errstate(all="ignore")
def estimates_at(quantities: Quantities, maxima: Maxima) -> Estimates:
    """Estimates and standard errors. A search that failed gives NaN throughout."""
    estimate, slopes = quantities.slopes(maxima.point)
    estimate, se = np.array(estimate), np.linalg.norm(slopes @ maxima.cov_factor, axis=2)
    state = np.full(estimate.shape, State.REGULAR)
    state[((slopes != 0) & maxima.nonregular_se[:, None]).any(axis=2)] = State.NONREGULAR_SE
    state[((slopes != 0) & maxima.nonsmooth[:, None]).any(axis=2)] = State.NONSMOOTH
    if (items := np.flatnonzero(maxima.recession.any(axis=1))).size:
        running = maxima[items]
        moves = _moves(quantities, running, estimate[items], slopes[items], se[items])
        limit = np.where(moves, _limits(quantities, running, estimate[items]), estimate[items])
        estimate[items] = limit
        moves |= _held_by_others(quantities, running, moves)
        where = np.where(np.isinf(limit), State.INFINITE, State.BOUNDARY)
        state[items] = np.where(moves, where, state[items])
    on_ridge = _changes_along(slopes, maxima.null_directions, tol.CANCELS_ON_RIDGE)
    on_ridge |= ~maxima.found[:, None]
    state[on_ridge | np.isnan(estimate) & (state == State.BOUNDARY)] = State.UNDETERMINED
    estimate[state == State.UNDETERMINED] = np.nan
    withheld = state != State.REGULAR
    slopes = np.where(withheld[:, :, None], np.nan, slopes)
    return Estimates(estimate, slopes, np.where(withheld, np.nan, se), state)


def statuses(maxima: Maxima, estimates: Estimates, parameters: Flags) -> np.ndarray:
    """Each problem's `Fit.status`, or "not_converged". `parameters` marks the free variables."""
    infinite = (estimates.state[:, parameters] == State.INFINITE).any(axis=1)
    cases = {
        Status.NOT_CONVERGED: ~maxima.found,
        Status.NO_FINITE_MAXIMUM: maxima.unbounded | infinite,
        Status.BOUNDARY: maxima.recession.any(axis=1),
        Status.NOT_IDENTIFIED: maxima.on_ridge,
        Status.NONREGULAR: maxima.nonsmooth.any(axis=1),
    }
    return np.select(list(cases.values()), list(cases), Status.OK)


def _changes_along(slopes: Floats, directions: Floats, tolerance: float) -> Flags:
    """Whether a quantity's terms fail to cancel along any of the columns of `directions`."""
    if not directions.any():
        return np.zeros(slopes.shape[:2], bool)
    sizes = np.abs(slopes) @ np.abs(directions)
    return (np.abs(slopes @ directions) > tolerance * sizes).any(axis=2)


def _moves(
    quantities: Quantities, maxima: Maxima, estimate: Floats, slopes: Floats, se: Floats
) -> Flags:
    """Whether a quantity takes part in the run, and is not just brought to its limit by it."""
    recession = maxima.recession
    cancels = ~_changes_along(slopes, recession[:, :, None], tol.CANCELS_ON_RUN)
    # Short of the limit the terms cancel less well, but what is left of them is still slight.
    slight = np.abs(apply(slopes, recession)) < tol.SLIGHT_MOVE * se
    cancels |= slight & ~_changes_along(slopes, recession[:, :, None], tol.NEARLY_CANCELS)
    cancels &= apply(np.abs(slopes), np.abs(recession)) > 0
    ahead, behind = (quantities.values(maxima.point + k * recession) - estimate for k in (1, -1))
    # Far out, rounding can hide the last of a move. But then the standard error has vanished too.
    settled = (np.abs(ahead) <= tol.SETTLED_MOVE * se) & ~(np.abs(behind) > 100 * se)
    return ~(cancels | settled)


def _held_by_others(quantities: Quantities, maxima: Maxima, moves: Flags) -> Flags:
    """The parameters that have reached a bound which other parameters set.

    A gap between ordered entries, say, can close with no entry moving. The first entry that
    depends on the gap then stands for it.
    """
    speeds = maxima.recession * np.sign(maxima.point)
    running = (speeds > tol.NEGLIGIBLE * speeds.max(axis=1, keepdims=True)) & (speeds > 0)
    running &= np.abs(maxima.point) > tol.FAR_OUT
    parameters = np.isin(quantities.labels.owners, list(quantities.readout.space.labels.shapes))
    # Taken nearer in, since far out a slope rounds to zero.
    slopes = quantities.slopes(np.where(running, 1.0, maxima.point))[1]
    involved = (slopes != 0) & parameters[:, None] & running[:, None]
    unexplained = ~(involved & moves[:, :, None]).any(axis=1, keepdims=True)
    return (involved & (involved.cumsum(axis=1) == 1) & unexplained).any(axis=2)


def _limits(quantities: Quantities, maxima: Maxima, here: Floats) -> Floats:
    """The limit along the run: from three far points, the farthest at which all are defined."""
    speeds = np.abs(maxima.recession)
    fastest = speeds.max(axis=1)
    slowest = np.where(speeds > 0, speeds, np.inf).min(axis=1)
    limit = np.full((len(maxima), quantities.labels.size), np.nan)
    # A logarithm under- or overflows within 800, and a power law needs many times its own size.
    doubling = np.where(speeds > 0, np.abs(maxima.point) / speeds, 0.0).max(axis=1)
    for distance in (np.maximum(800 / slowest, 30 * doubling), 70 / fastest, 8 / fastest):
        near, far, farther = (
            quantities.values(maxima.point + k * distance[:, None] * maxima.recession)
            for k in (1, 2, 4)
        )
        last, ratio = farther - far, (farther - far) / (far - near)
        still = np.isinf(farther) | (np.abs(last) <= tol.AT_REST * np.abs(farther))
        converges = np.abs(ratio) < tol.UNDIMINISHED
        # A last step that is tiny beside the way come is rounding, whatever its ratio.
        endless = (ratio > 0) & ~converges & (np.abs(last) > tol.NEGLIGIBLE * np.abs(near - here))
        summed = farther + np.where(converges, last * ratio / (1 - ratio), 0.0 * near)
        vanishes = np.abs(summed) < tol.NEGLIGIBLE * np.fmax(np.abs(farther), np.abs(here))
        summed = np.where(vanishes, 0.0, summed)
        guess = np.where(still, farther, np.where(endless, last * np.inf, summed))
        limit = np.where(np.isnan(limit), guess, limit)
        if not np.isnan(limit).any():
            break
    return limit
