"""A function with its large coordinates on a log scale, which straightens power-law valleys."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics.objective import Flags, Floats, Indices, Objective, diagonal
from ppmle.numerics.optimise.maxima import Maxima


@dataclass(frozen=True)
class Stretched(Objective):
    """`objective` at sinh(w) for the marked coordinates of each problem, and at w for the rest."""

    objective: Objective
    marked: Flags

    def take(self, items: Indices) -> "Stretched":
        return Stretched(self.objective.take(items), self.marked[items])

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
