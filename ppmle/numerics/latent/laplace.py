"""Laplace's approximation of an integral over latent variables, with its exact gradient.

The gradient of the log-determinant comes from the selected inverse, and the mode's dependence on
the parameters from the implicit function theorem (Skaug and Fournier 2006; Kristensen et al. 2016).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppmle.numerics.latent.mode import Expansion, Mode, Newton
from ppmle.numerics.latent.programs import Bound
from ppmle.numerics.latent.sparsity import Segments
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Flags, Floats

_NEGLIGIBLE = 1e-24  # squared length, in sds, of a gradient in `z` that is only rounding


@dataclass(frozen=True)
class Groups:
    """Sets of whole parts, whose integrals are reported. A label of `count` is in none."""

    entries: Segments
    parts: Segments
    count: int

    def totals(self, entries: Floats, parts: Floats) -> Floats:
        """Each group's sum of the values of its entries and of its parts."""
        return self.entries.sum(entries)[:, : self.count] + self.parts.sum(parts)[:, : self.count]


class Integrals(NamedTuple):
    """For each problem of a batch. A group's value is NaN where its mode was not found."""

    groups: Floats
    gradient: Floats | None  # of the weighted sum of the groups, in the parameters
    mode: Mode


class Sensitivity(NamedTuple):
    """The partial derivatives of a weighted sum of integrals, with the mode's expansion held."""

    entries: Floats
    information: Floats
    z: Floats | float = 0.0
    point: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class Laplace:
    """The log of each group's integral of the exponential of the sum of its entries."""

    structure: Structure
    groups: Groups
    origin: Floats  # latent values at which the integrand is likely to be finite

    def integrate(
        self,
        bound: Bound,
        newton: Newton,
        start: Floats,
        weights: Floats | None,
        near: bool = False,
    ) -> Integrals:
        """Given `weights` for the groups, the gradient too. `near` is that of `find_mode`."""
        mode = newton.find_mode(bound.expand, start, near=near)
        gains, sensitivity = self._volumes(bound, newton, mode, weights)
        values = self.groups.totals(mode.expansion.entries, np.where(mode.found, gains, np.nan))
        values[(mode.expansion.entries == -np.inf).any(axis=1)] = -np.inf
        if sensitivity is None:
            return Integrals(values, None, mode)
        return Integrals(values, _gradient(bound, newton, mode, sensitivity), mode)

    @cached_property
    def cold_start(self) -> Floats:
        """Near the origin, which itself may be a saddle."""
        return self.origin + 0.01 * np.cos(np.arange(self.structure.pattern.size))

    def log_volumes(self, newton: Newton) -> Floats:
        """For each part, the log of the integral of the Gaussian whose peak is one."""
        logs = np.log(2 * np.pi) * self.structure.integrated - newton.factor.log_pivots
        return self.structure.variables.sum(logs) / 2

    def _volumes(
        self, bound: Bound, newton: Newton, mode: Mode, weights: Floats | None
    ) -> tuple[Floats, Sensitivity | None]:
        """What each part's integral adds to its value at the mode."""
        if weights is None or not mode.found.any():
            return self.log_volumes(newton), None
        by_entry, by_part = self._spread(weights)
        inverse = newton.inverse() * self._cell_shares
        sensitivity = Sensitivity(by_entry, -self.structure.cells.spread(by_part) * inverse)
        return self.log_volumes(newton), sensitivity

    def _spread(self, weights: Floats) -> tuple[Floats, Floats]:
        """The groups' weights, for each entry and for each part."""
        padded = np.column_stack([weights, np.zeros(len(weights))])
        return padded.take(self.groups.entries.labels, 1), padded.take(self.groups.parts.labels, 1)

    @cached_property
    def _cell_shares(self) -> Floats:
        """Half a trace counts a cell off the diagonal once, and one on it by half."""
        pattern = self.structure.pattern
        return np.where(pattern.rows == pattern.columns, 0.5, 1.0)


@dataclass(frozen=True, eq=False)
class RestrictedLaplace(Laplace):
    """The restricted likelihood (REML), less what it costs to hold the coefficients where they are.

    The latent variables marked `shifts` are added to the coefficients among the parameters, and are
    integrated under a flat density. Maximising over the coefficients leaves the restricted
    likelihood itself, with them at their generalised least-squares estimates.
    """

    shifts: Flags

    def integrate(
        self,
        bound: Bound,
        newton: Newton,
        start: Floats,
        weights: Floats | None,
        near: bool = False,
    ) -> Integrals:
        values, gradient, free = super().integrate(bound, newton, start, weights, near)
        pattern = self.structure.pattern
        touched = self.shifts[pattern.rows] | self.shifts[pattern.columns]

        def expand(z: Floats) -> Expansion:
            entries, slope, information = bound.expand(z)
            information = np.where(touched, pattern.rows == pattern.columns, information)
            return Expansion(entries, slope * ~self.shifts, information)

        held = newton.find_mode(expand, np.nan_to_num(free.z) * ~self.shifts)
        change = held.expansion.entries - free.expansion.entries
        loss = self.groups.totals(change, np.where(held.found, 0.0, np.nan))
        values = np.where(values == -np.inf, values, values + loss)
        # At a maximum, only the direct slope counts.
        if gradient is not None and weights is not None:
            by_entry = self._spread(weights)[0]
            gradient = gradient + bound.pull_entries(held.z + held.step, by_entry)[0]
            gradient -= bound.pull_entries(free.z + free.step, by_entry)[0]
        return Integrals(values, gradient, free)


def _gradient(bound: Bound, newton: Newton, mode: Mode, sensitivity: Sensitivity) -> Floats:
    """The total derivative: the mode moves so as to keep the gradient in `z` at zero."""
    pull = bound.pullback(mode.z + mode.step, sensitivity.entries, sensitivity.information)
    in_point, in_z = pull(np.zeros(mode.z.shape))
    in_z = in_z + sensitivity.z
    adjoint = newton.factor.solve(in_z)
    if np.nanmax((adjoint * in_z).sum(axis=1), initial=0) > _NEGLIGIBLE * mode.z.shape[1]:
        in_point = pull(adjoint)[0]
    return in_point + sensitivity.point
