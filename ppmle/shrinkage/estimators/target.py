"""What the estimates are shrunk towards: a point, their mean or a regression on covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmle.arguments import check_choice
from ppmle.errors import DataError
from ppmle.shrinkage.problem import Loss, Noise, Problem


@dataclass(frozen=True, eq=False)
class ShrinkageTarget:
    """The affine space `point + span(basis)`."""

    name: str
    point: np.ndarray
    basis: np.ndarray  # (k, p), orthonormal in the Mahalanobis inner product

    @property
    def free(self) -> int:
        """The number of dimensions that are shrunk."""
        return self.basis.shape[1] - len(self.basis)

    def require(self, least: int, method: str) -> None:
        k, p = self.basis.shape
        if self.free < least:
            raise DataError(
                f"{method} towards {self.name} needs at least {least + k} entries, and there "
                f"are {p}." + (f" A fixed point, as in target=0.0, needs {least}." if k else "")
            )

    def coefficients(self, y: np.ndarray, noise: Noise) -> np.ndarray:
        return self.basis @ noise.solve(y - self.point) if len(self.basis) else np.empty(0)

    def centre(self, y: np.ndarray, noise: Noise) -> np.ndarray:
        """The generalised least-squares fit; 0-d where it is the same for every entry."""
        if not len(self.basis):
            return self.point
        basis = self.basis[:, 0] if self.name == "the mean" else self.basis
        return np.asarray(self.point + self.coefficients(y, noise) @ basis)

    def residual_risk(self, noise: Noise, loss: Loss) -> float:
        """The part of the MLE's risk that lies off the target."""
        return noise.mle_risk(loss) - float(noise.size(self.basis, loss).sum())


def read_target(target: Any, problem: Problem) -> ShrinkageTarget:
    noise, labels, p = problem.noise, problem.labels, problem.y.size
    if isinstance(target, str):
        check_choice("target", target, ("mean",), "a point, a matrix of covariates or ")
        ones = np.broadcast_to(1.0, (1, p))
        height = 1 / np.sqrt(noise.size(ones[0], "mahalanobis"))
        return ShrinkageTarget("the mean", np.zeros(()), np.broadcast_to(height, (1, p)))
    if np.ndim(target) == 2 and np.shape(target) != labels.shape:
        design = noise.whiten(labels.matrix(target, "target", square=False).T)
        # Rows of unit length, so that the rank does not depend on the covariates' units.
        length = np.linalg.norm(design, axis=1, keepdims=True)
        _, singular, rows = np.linalg.svd(design / np.where(length, length, 1), full_matrices=False)
        return ShrinkageTarget("a regression", np.zeros(()), noise.colour(rows[singular > 1e-12]))
    return ShrinkageTarget("a point", labels.finite_entries(target, "target"), np.empty((0, p)))
