"""Holds declared quantities at given values while the rest are maximised."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import newton
from ppmle.numerics.restricted import Restricted, choose_pivots

_PIVOTINGS, _STEPS_A_PIVOT = 3, 4
_REACH = 2  # of its own size, that a failed pivot moves: further out it would have no slope left


@dataclass(frozen=True)
class Fixed:
    """Entries of `Density.quantities`, and the values at which `fixed=` holds them."""

    entries: Indices
    values: Floats

    @classmethod
    def parse(
        cls, density: Density, fixed: Mapping[str, Any] | None, argument: str = "fixed"
    ) -> "Fixed":
        """From names of variables or of entries, as in `{"sigma": 1.0, "beta[1]": 0.0}`."""
        values = density.quantities.labels.flatten(fixed, argument)
        entries = np.flatnonzero(~np.isnan(values))
        return cls(entries, values[entries])

    def beside(self, entries: Indices, values: Floats) -> tuple[Indices, Floats]:
        """These, followed by further entries and values that differ from problem to problem."""
        batch = (len(entries), 1)
        return (
            np.hstack([np.tile(self.entries, batch), entries]),
            np.hstack([np.tile(self.values, batch), values]),
        )

    def constrain(
        self, density: Density, objective: Objective, starts: Floats
    ) -> "ConstrainedProblems":
        """A batch of problems with these values held."""
        return constrain(density, objective, starts, self.entries[None], self.values[None])


@dataclass(frozen=True)
class ConstrainedProblems:
    """A batch of problems, ready for `maximise(objective, starts, free)`."""

    objective: Objective
    starts: Floats
    free: Flags
    reached: Flags  # false where no point gives the quantities those values


def constrain(
    density: Density,
    objective: Objective,
    starts: Floats,
    entries: Indices,
    values: Floats,
    *,
    scales: Floats | None = None,
    spares: Floats | None = None,
) -> ConstrainedProblems:
    """Restrict problem i of `objective` to where `entries[i]` take `values[i]`.

    One row of `entries` and `values` may serve the whole batch. `scales` are rough standard
    errors of the coordinates, which help to choose those that the restrictions solve for.
    `spares` replace the starts at which a quantity is stationary, as a correlation is at 1.
    """
    batch, size = starts.shape
    if not entries.shape[1]:
        return ConstrainedProblems(
            objective, starts, np.ones((batch, size), bool), np.ones(batch, bool)
        )
    quantities = density.quantities

    def restrictions(points: Floats, problems: Indices) -> tuple[Floats, Floats]:
        everything, slopes = quantities.slopes(points)
        picked = np.arange(len(points))[:, None], entries[problems]
        return everything[picked], slopes[picked]

    def pivots_at(points: Floats, barred: Indices | None = None) -> Indices:
        jacobians = restrictions(points[: len(entries)], problems)[1]
        if barred is not None:
            jacobians[problems, :, barred] = 0.0
        return np.array([choose_pivots(x, 1.0 if scales is None else scales) for x in jacobians])

    problems = np.arange(len(entries))
    own = own_coordinates(density)[entries]
    pivots = own if (own >= 0).all() else pivots_at(starts)
    if spares is not None and (stuck := (pivots < 0).any(axis=1, keepdims=True)).any():
        starts = np.where(stuck, spares, starts)
        pivots = pivots_at(starts)
    _refuse_unheld(density, entries, pivots)
    shared = len(entries) == 1 and (own >= 0).all()
    restricted = Restricted(objective, restrictions, values, pivots, problems)
    solved = restricted.project(starts[:1] if shared else starts)
    if (own < 0).any() and len(entries) == batch:
        restricted, starts, solved = _by_other_pivots(restricted, starts, solved, pivots_at)
    close = restricted.holds_at(solved)
    free = np.broadcast_to(restricted.free(size), starts.shape)
    # A variable's own coordinate has to be solved for only once.
    objective = objective if (own >= 0).all() else restricted
    return ConstrainedProblems(
        objective, np.where(free, starts, solved), free, np.broadcast_to(close, batch)
    )


def _by_other_pivots(
    restricted: Restricted, starts: Floats, solved: Floats, pivots_at: Callable[..., Indices]
) -> tuple[Restricted, Floats, Floats]:
    """Where the last restriction's pivot fell short, another tries: afresh, and then from there.

    A scale cannot change the sign of a correlation, and no one pivot takes sqrt(a^2 + b^2) to zero.
    """
    starts = np.array(starts)
    for attempt in range(_PIVOTINGS):
        if (close := restricted.holds_at(solved)).all():
            break
        reach = _REACH * (1 + np.abs(starts)) * (attempt > 0)
        moved = np.clip(solved, starts - reach, starts + reach)
        others = pivots_at(moved, barred=restricted.pivots[:, -1])
        if not (lost := ~close & (others >= 0).all(axis=1)).any():
            break
        restricted = replace(restricted, pivots=np.where(lost[:, None], others, restricted.pivots))
        starts[lost] = moved[lost]
        solved[lost] = restricted.take(np.flatnonzero(lost)).project(moved[lost])
    return restricted, starts, solved


def constrained_maxima(
    pose: Callable[[Floats], ConstrainedProblems],
    starts: Floats,
    cov_factor: Floats | None,
    tolerance: float,
) -> Maxima:
    """The maxima of the problems that `pose` makes of these starts. An impossible one is -inf.

    A pivot can lose its hold on a quantity as the search moves, so it is chosen again on the way.
    """
    held, size = pose(starts), starts.shape[1]
    factors = None if cov_factor is None else np.broadcast_to(cov_factor, (len(starts), size, size))

    def climb[T](method: Callable[..., T], items: Indices, **options: Any) -> T:
        problems = held.objective.take(items), held.starts[items], held.free[items]
        warm = None if factors is None else factors[items]
        return method(*problems, cov_factor=warm, tolerance=tolerance, **options)

    items = np.flatnonzero(held.reached)
    for _ in range(_PIVOTINGS if isinstance(held.objective, Restricted) else 0):
        if not items.size:
            break
        run, points = climb(newton, items, max_steps=_STEPS_A_PIVOT), held.starts.copy()
        points[items] = held.objective.take(items).project(run.point)
        held = pose(points)
        items = items[~run.settled & held.reached[items]]
    tops = Maxima.unfound(held.starts)
    if (items := np.flatnonzero(held.reached)).size:
        tops[items] = climb(maximise, items, value_only=True)
    tops.value[np.isnan(tops.value)] = -np.inf
    return tops


def own_coordinates(density: Density) -> Indices:
    """For each quantity, the one coordinate that it is a function of, or -1."""
    labels, space = density.quantities.labels, density.space
    own = np.full(labels.size, -1)
    for name, place in space.labels.slices.items():
        if space.is_entrywise(name):
            own[labels.slices[name]] = np.arange(place.start, place.stop)
    return own


def is_angle(density: Density) -> Flags:
    """For each quantity, whether it is an entry of a circular variable."""
    return np.isin(density.quantities.labels.owners, density.space.angle_names)


def _refuse_unheld(density: Density, entries: Indices, chosen: Indices) -> None:
    for row, pivots in zip(entries, chosen, strict=True):
        if (pivots < 0).any():
            names = listed(density.quantities.labels.entries[entry] for entry in row)
            raise ModelError(
                f"{names} cannot be held: one is constant, or follows from the others. For a "
                "simplex or a zero-sum array, leave one entry out."
            )
