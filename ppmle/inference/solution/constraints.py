"""Holds declared quantities at given values while the rest are maximised."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.restricted import Restricted, choose_pivots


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
) -> ConstrainedProblems:
    """Restrict problem i of `objective` to where `entries[i]` take `values[i]`.

    One row of `entries` and `values` may serve the whole batch. `scales` are rough standard
    errors of the coordinates, which help to choose those that the restrictions solve for.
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

    problems = np.arange(len(entries))
    own = own_coordinates(density)[entries]
    if (own >= 0).all():
        pivots = own
    else:
        jacobians = restrictions(starts[: len(entries)], problems)[1]
        pivots = _pivots(density, entries, jacobians, np.ones(size) if scales is None else scales)
    restricted = Restricted(objective, restrictions, values, pivots, problems)
    shared = len(entries) == 1 and (own >= 0).all()
    solved = restricted.project(starts[:1] if shared else starts)
    reached = restrictions(solved, np.broadcast_to(problems, len(solved)))[0]
    close = (np.abs(reached - values) <= 1e-9 * np.abs(values) + 1e-13).all(axis=1)
    free = np.broadcast_to(restricted.free(size), starts.shape)
    # A variable's own coordinate has to be solved for only once.
    objective = objective if (own >= 0).all() else restricted
    return ConstrainedProblems(
        objective, np.where(free, starts, solved), free, np.broadcast_to(close, batch)
    )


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


def _pivots(density: Density, entries: Indices, jacobians: Floats, scales: Floats) -> Indices:
    chosen = [choose_pivots(jacobian, scales) for jacobian in jacobians]
    for row, pivots in zip(entries, chosen, strict=True):
        if (pivots < 0).any():
            names = listed(density.quantities.labels.entries[entry] for entry in row)
            raise ModelError(
                f"{names} cannot be held: one is constant, or follows from the others. For a "
                "simplex or a zero-sum array, leave one entry out."
            )
    return np.array(chosen)
