"""Newton's method over a batch, in coordinates that it re-whitens at every step.

Each problem carries a basis in which its last Hessian was minus the identity. New derivatives
are taken along that basis, so neither units nor conditioning enter the steps, and the Newton
decrement measures the distance to the maximum in standard errors.
"""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Batch, Flags, Floats, Indices, Objective, apply, diagonal

_SHRINKAGE = (4.0, 4.0, 4.0, 4.0, 8.0, 8.0, 16.0, 16.0, 64.0, 256.0, 1e3, 1e4, 1e6, 1e8, 1e12)


@dataclass
class NewtonRun(Batch):
    """Where each search stands."""

    point: Floats
    value: Floats
    cov_factor: Floats  # of the inverse curvature. Held coordinates leave leading zero columns
    precision_factor: Floats  # its inverse, on the free coordinates
    decrement: Floats  # squared: twice the gain that the quadratic model still expects
    concave: Flags  # whether every free direction curved down by a measurable amount
    steady: Flags  # whether the last step, a measurable one, went just as the model foretold
    rising: Flags  # whether it was still gaining when its steps ran out
    radius: Floats  # the longest whitened step to try
    reach: Floats  # the longest step to try, relative to the size of a coordinate

    @property
    def se(self) -> Floats:
        """Each coordinate's standard error, if this is a maximum."""
        return np.linalg.norm(self.cov_factor, axis=2)

    @property
    def stiffness(self) -> Floats:
        """For each coordinate, one over its standard error with all the others held."""
        return np.linalg.norm(self.precision_factor, axis=1)

    @property
    def settled(self) -> Flags:
        """Whether nothing is left to gain nearby. It need not be a regular maximum."""
        return self.decrement < np.maximum(tol.CLOSE, 1e-8 * np.abs(self.value))


@dataclass
class _Model(Batch):
    """The quadratic model at a point, along its principal axes."""

    axes: Floats
    coaxes: Floats
    slope: Floats
    curvature: Floats  # absolute, so that a step leaves a saddle or a minimum
    room: Floats  # length along each axis that doubles some coordinate

    def damped(self, radius: Floats, reach: Floats) -> Floats:
        """Curvatures raised just enough to keep the step along each axis within both limits."""
        longest = np.minimum(radius[:, None], reach[:, None] * self.room)
        return np.maximum(self.curvature, np.abs(self.slope) / longest)


@np.errstate(all="ignore")
def newton(
    objective: Objective,
    starts: Floats,
    free: Flags,
    *,
    cov_factor: Floats | None = None,
    tolerance: float = tol.EXACT,
    max_steps: int = 200,
    trail: list[tuple[Floats, Floats]] | None = None,
) -> NewtonRun:
    """Newton's method from each start, moving only its `free` coordinates.

    `cov_factor` is a factor of the covariance near the starts, with all coordinates free, if one is
    known. `trail` collects the whole batch's points and stiffnesses after each step.
    """
    run = _begin(starts, free, cov_factor)
    held_slots = np.sort(free, axis=1) == 0
    idle = np.zeros(len(run), int)
    active = np.arange(len(run))
    for count in range(max_steps):
        if not active.size:
            break
        state, unscaled = run[active], count == 0 and cov_factor is None
        before = state.decrement.copy()
        gain = _step(objective.take(active), state, held_slots[active], unscaled, tolerance)
        creeping = (state.decrement < tol.CREEPING) & (state.decrement > 0.05 * before)
        stuck = (gain < 1e-9 + 1e-13 * np.abs(state.value)) & (state.decrement > 0.5 * before)
        idle[active] = np.where(creeping | stuck, idle[active] + 1, 0)
        slow = (state.decrement < tol.CLOSE) & (state.decrement > 0.05 * before)
        idle[active[slow & (np.abs(gain - state.decrement / 2) > state.decrement / 2)]] += 2
        state.rising = (count == max_steps - 1) & (gain > tol.SAME_HEIGHT)
        run[active] = state
        if trail is not None:
            trail.append((run.point.copy(), run.stiffness))
        going = (state.decrement > tolerance) & np.isfinite(gain) & ~collapsed(state)
        active = active[going & (idle[active] < 3)]
    return run


@np.errstate(all="ignore")
def collapsed(run: NewtonRun) -> Flags:
    """Whether a peak has become narrower than floating point can describe."""
    narrow = (run.stiffness * (np.abs(run.point) + 1e-100) > tol.COLLAPSED).any(axis=1)
    return narrow & (run.decrement < 1e6)  # a far start is steep without being a peak


def _begin(starts: Floats, free: Flags, cov_factor: Floats | None) -> NewtonRun:
    batch = len(starts)
    held_first = np.argsort(free, axis=1, kind="stable")
    basis = np.take_along_axis(diagonal(free), held_first[:, None, :], axis=2)
    cobasis = basis.transpose(0, 2, 1).copy()
    if cov_factor is not None:
        # A QR of the inverse factor, held columns last, whitens the free coordinates alone.
        columns = np.take_along_axis(np.linalg.inv(cov_factor), held_first[:, None, ::-1], axis=2)
        triangle = np.linalg.qr(columns, mode="r")[:, ::-1, ::-1]
        basis, cobasis = basis @ np.linalg.inv(triangle), triangle @ cobasis
        slots = np.sort(free, axis=1)
        basis, cobasis = basis * slots[:, None, :], cobasis * slots[:, :, None]
    return NewtonRun(
        point=np.array(starts, float),
        value=np.full(batch, -np.inf),
        cov_factor=basis,
        precision_factor=cobasis,
        decrement=np.full(batch, np.inf),
        concave=np.zeros(batch, bool),
        steady=np.zeros(batch, bool),
        rising=np.zeros(batch, bool),
        radius=np.full(batch, np.inf),
        reach=np.full(batch, 2.0),
    )


def _step(
    objective: Objective, state: NewtonRun, held_slots: Flags, unscaled: bool, tolerance: float
) -> Floats:
    """Advance `state` in place. Returns each gain in value, or NaN where no step can be made."""
    value, gradient, hessian = objective.derivatives(state.point, state.cov_factor)
    usable = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
    gradient = np.where(usable[:, None], gradient, 0.0)
    information = np.where(usable[:, None, None], -hessian, 0.0)
    state.value = np.where(np.isnan(value), -np.inf, value)
    if unscaled:
        scale = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
        scale = np.where(scale > 1e-100, scale, 1.0)
        state.cov_factor = state.cov_factor / scale[:, None]
        state.precision_factor = state.precision_factor * scale[:, :, None]
        gradient, information = gradient / scale, information / scale[:, None] / scale[:, :, None]

    model = _quadratic_model(state, gradient, information, held_slots)
    before = state.decrement
    state.decrement = np.where(usable, (model.slope**2 / model.curvature).sum(axis=1), np.inf)
    state.concave &= usable
    foretold = np.abs(model.curvature - 1).max(axis=1) < tol.STEADY_CURVATURE
    state.steady = foretold & (before > 1e-12)
    state.steady &= (state.decrement < np.minimum(1e-9, 1e-4 * before)) & np.isfinite(before)
    gain = np.where(usable, 0.0, np.nan)
    curvature = model.damped(state.radius, state.reach)
    finished = (state.decrement <= min(tolerance, tol.CLOSE)) & state.concave
    # This step goes unchecked, so it is not taken along an axis so flat that it would go far.
    last = np.where(np.abs(model.slope) < curvature * model.room, model.slope / curvature, 0.0)
    state.point[finished] += apply(model.axes, last)[finished]
    moving = np.flatnonzero(usable & (state.decrement > tolerance))
    if moving.size:
        gain[moving], curvature[moving] = _line_search(objective, state, model, moving)
    curvature = np.where(state.decrement[:, None] < tol.CLOSE, model.curvature, curvature)
    state.cov_factor = model.axes / np.sqrt(curvature)[:, None, :]
    state.precision_factor = model.coaxes * np.sqrt(curvature)[:, :, None]
    return gain


def _quadratic_model(
    state: NewtonRun, gradient: Floats, information: Floats, held_slots: Flags
) -> _Model:
    if held_slots.any():
        # Below every real eigenvalue, so that held slots stay first and mix with nothing.
        apart = 2 * np.abs(information).sum(axis=2).max(axis=1, keepdims=True) + 1e-300
        information = information - diagonal(held_slots * apart)
    eigenvalues, rotation = np.linalg.eigh(information)
    rotation = rotation * ~held_slots[:, None, :]
    eigenvalues = np.where(held_slots, 0.0, eigenvalues)
    axes, turned = state.cov_factor @ rotation, rotation.transpose(0, 2, 1)
    coaxes, slope = turned @ state.precision_factor, apply(turned, gradient)
    curvature = np.abs(eigenvalues)

    room = 1 / (np.abs(axes) / (1 + np.abs(state.point))[:, :, None]).max(axis=1)
    visible = tol.RESOLVED * np.maximum(curvature.max(axis=1, keepdims=True), 1e-3)
    # An unseen curvature is looked for along a longer axis next time, up to a vast length.
    seen = np.where(curvature < visible, np.maximum(visible, (1e9 * room) ** -2), curvature)
    stiffness = np.einsum("bk,bkj->bj", seen, coaxes**2)
    rounding = np.einsum("bj,bjk->bk", stiffness, axes**2) / tol.CANCELLATION**2
    noisy_slope = np.sqrt(rounding) * (1e-2 + 1e-3 * np.abs(slope).max(axis=1, keepdims=True))
    flat = (curvature < rounding) & (np.abs(slope) < noisy_slope)
    state.concave = ((eigenvalues > np.maximum(visible, rounding)) | held_slots).all(axis=1)
    # A flat axis is kept just long enough to show as flat: a longer one leaks into the others.
    curvature = np.where(held_slots, 1.0, np.maximum(seen, rounding * np.where(flat, 1e10, 1.0)))
    return _Model(axes, coaxes, np.where(flat, 0.0, slope), curvature, room)


def _line_search(
    objective: Objective, state: NewtonRun, model: _Model, moving: Indices
) -> tuple[Floats, Floats]:
    """Shorten each step until it gains a fair part of what the model promised."""
    gain, used = np.full(len(state), np.nan), model.curvature.copy()
    pending = moving
    for attempt, shrinkage in enumerate(_SHRINKAGE):
        local = model[pending]
        curvature = local.damped(state.radius[pending], state.reach[pending])
        step = local.slope / curvature
        promised = (step * (local.slope - 0.5 * step * local.curvature)).sum(axis=1)
        shift = apply(local.axes, step)
        reached = objective.take(pending).value(state.point[pending] + shift)
        won = reached - state.value[pending]
        close = (
            (state.decrement[pending] < tol.CLOSE) & (won > -tol.TOLERABLE_NOISE) & (attempt == 0)
        )
        accepted = ((won > 0.1 * promised) | close) & (reached < np.inf)

        kept = pending[accepted]
        state.point[kept] += shift[accepted]
        state.value[kept], gain[kept] = reached[accepted], won[accepted]
        used[kept] = curvature[accepted]
        faithful = (won > 0.7 * promised) | close
        length = np.sqrt((local.slope * step).sum(axis=1))
        undamped = (curvature == local.curvature).all(axis=1)
        wider = np.where(undamped & faithful, np.inf, np.where(faithful, 4.0, 1.0) * length)
        limited = (np.abs(step) >= 0.99 * state.reach[pending, None] * local.room).any(axis=1)
        exact = np.abs(won - promised) < 0.1 * promised
        state.reach[pending] = np.where(
            accepted, state.reach[pending] * np.where(limited & exact, 8.0, 1.0), 1.0
        )
        state.radius[pending] = np.where(accepted, wider, np.abs(step).max(axis=1) / shrinkage)
        eager = accepted & (won > 1.2 * promised) & (promised > 1)
        _extend(objective, state, pending[eager], shift[eager])
        pending = pending[~accepted]
        if not pending.size:
            break
    return gain[moving], used[moving]


def _extend(objective: Objective, state: NewtonRun, items: Indices, shift: Floats) -> None:
    """Keep doubling a step that beat its promise: Newton crawls down an exponential."""
    for _ in range(5):
        if not items.size:
            return
        reached = objective.take(items).value(state.point[items] + shift)
        better = (reached > state.value[items] + 1) & (reached < np.inf)
        items, shift = items[better], shift[better]
        state.point[items] += shift
        state.value[items] = reached[better]
        shift = 2 * shift
