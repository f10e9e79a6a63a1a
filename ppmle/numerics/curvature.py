"""A Hessian that was costly to find, kept for use at nearby points and along other bases."""

from typing import NamedTuple

import numpy as np

from ppmle.numerics.objective import Floats

_SPANNED = 1e-6  # the share of a vector that may lie outside a basis


class Curvature(NamedTuple):
    """The gradient and the Hessian at one point, along the columns of a basis."""

    point: Floats
    basis: Floats
    gradient: Floats
    hessian: Floats

    def coordinates(self, vectors: Floats) -> Floats:
        """Of each column, in this basis. NaN if the basis does not span them all."""
        scales = np.abs(self.basis).max(axis=1, keepdims=True)
        scales = np.where(scales > 0, scales, 1.0)
        basis, vectors = self.basis / scales, vectors / scales
        if np.isfinite(basis.sum() + vectors.sum()):
            found = np.linalg.lstsq(basis, vectors)[0]
            if (np.abs(basis @ found - vectors) <= _SPANNED * np.abs(vectors).max(axis=0)).all():
                return found
        return np.full((basis.shape[1], vectors.shape[1]), np.nan)

    def along(self, basis: Floats) -> "Curvature":
        """The same derivatives, along another basis."""
        change = self.coordinates(basis)
        return Curvature(
            self.point, basis, self.gradient @ change, change.T @ self.hessian @ change
        )

    def step_to(self, point: Floats) -> Floats:
        """The coordinates of the way to another point."""
        return self.coordinates((point - self.point)[:, None])[:, 0]
