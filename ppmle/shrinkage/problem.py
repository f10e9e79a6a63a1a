"""The problem y ~ N(mu, Sigma) with Sigma known: its checked inputs, whitening and losses."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ppmle.arguments import check_choice
from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.labels import EstimateLabels, as_floats

Loss = Literal["squared", "mahalanobis"]


@dataclass(frozen=True, eq=False)
class Noise:
    """The errors' covariance. Methods act on the last axis, so they take batches."""

    se: np.ndarray  # flat; a view of one number where all are equal
    equal: bool  # Sigma is a multiple of the identity
    cov: np.ndarray | None = None  # None where the errors are independent
    factor: np.ndarray | None = None  # its lower Cholesky factor

    def whiten(self, x: np.ndarray) -> np.ndarray:
        if self.factor is None:
            return x / self.se
        return linalg.solve_triangular(self.factor, x.T, lower=True, check_finite=False).T

    def colour(self, z: np.ndarray) -> np.ndarray:
        return z * self.se if self.factor is None else z @ self.factor.T

    def times(self, x: np.ndarray) -> np.ndarray:
        """Sigma x."""
        return x * self.se**2 if self.cov is None else x @ self.cov

    def solve(self, x: np.ndarray) -> np.ndarray:
        """Sigma^-1 x."""
        if self.factor is None:
            return x / self.se**2
        return linalg.cho_solve((self.factor, True), x.T).T

    def inner(self, a: np.ndarray, b: np.ndarray, loss: Loss) -> Any:
        """The inner product whose square norm is the loss."""
        return np.vecdot(a, b if loss == "squared" else self.solve(b))

    def size(self, error: np.ndarray, loss: Loss) -> Any:
        return self.inner(error, error, loss)

    def weights(self, loss: Loss) -> np.ndarray:
        """Each entry's share of the MLE's risk."""
        share = self.se[:1] ** 2 if self.equal else self.se**2
        return np.broadcast_to(share if loss == "squared" else 1.0, self.se.shape)

    def mle_risk(self, loss: Loss) -> float:
        return float(self.weights(loss).sum())

    def sure(self, step: np.ndarray, slope: Any, loss: Loss) -> float:
        """SURE of y + step(y), from the diagonal `slope` of the step's Jacobian.

        Off-diagonal terms drop out if the errors are independent or the rule is entry by entry.
        """
        divergence = np.sum(self.weights(loss) * slope)
        return float(self.mle_risk(loss) + 2 * divergence + self.size(step, loss))


@dataclass(frozen=True, eq=False)
class Problem:
    y: np.ndarray  # flat
    noise: Noise
    labels: EstimateLabels

    def true_values(self, truth: Any) -> np.ndarray | None:
        """A finite true value for each entry, flat. None if `truth` is."""
        if truth is None:
            return None
        return np.broadcast_to(self.labels.finite_entries(truth, "truth"), self.y.shape).copy()


def check_loss(loss: Any) -> None:
    check_choice("loss", loss, ("squared", "mahalanobis"))


def read_problem(
    y: ArrayLike, se: ArrayLike | None, cov: ArrayLike | None, *, name: str = "y"
) -> Problem:
    """Check and flatten the estimates and their errors."""
    values = as_floats(y, name)
    if values.size == 0:
        raise DataError(f"{name} is empty, so there is nothing to shrink.")
    labels = EstimateLabels.of(y, values.shape or (1,), name)
    flat = values.flatten()
    labels.require(np.isfinite(flat), flat, name, "it must be finite. Drop or replace that entry")
    if (se is None) == (cov is None):
        raise ModelError("Give exactly one of se (standard errors) and cov= (their covariance).")
    if cov is None:
        return Problem(flat, _independent(labels.entries(se, "se"), labels, flat.size), labels)
    return Problem(flat, _correlated(labels.matrix(cov, "cov", square=True), labels), labels)


def _independent(se: np.ndarray, labels: EstimateLabels, p: int) -> Noise:
    good = np.isfinite(se) & (se > 0)
    labels.require(good, se, "se", "a standard error must be positive and finite")
    low, high = se.min(), se.max()
    # Standard errors that were computed, as a fit's are, differ by rounding when they are equal.
    if high - low <= 1e-10 * high:
        return Noise(np.broadcast_to(high, (p,)), equal=True)
    return Noise(se.copy(), equal=False)


def _correlated(cov: np.ndarray, labels: EstimateLabels) -> Noise:
    variance = np.diag(cov)
    labels.require(variance > 0, variance, "The variance cov", "it must be positive")
    se = np.sqrt(variance)
    correlation = cov / np.outer(se, se)
    skew = np.abs(correlation - correlation.T)
    if skew.max() > 1e-6:
        i, j = divmod(int(skew.argmax()), len(se))
        raise DataError(
            f"cov is not symmetric: between {labels.entry(i)} and {labels.entry(j)} "
            f"it has both {cov[i, j]:g} and {cov[j, i]:g}."
        )
    if np.abs(correlation - np.eye(len(se))).max() <= 1e-10:
        return _independent(se, labels, len(se))
    cov = (cov + cov.T) / 2
    factor, failed_at = linalg.lapack.dpotrf(cov, lower=True)
    left = np.diag(factor) / se
    if failed_at or left.min() < 1e-6:
        entry = labels.entry(failed_at - 1 if failed_at else int(left.argmin()))
        raise DataError(
            f"cov is not positive definite: entry {entry} has no variance left given those before "
            "it. If a constraint such as a zero sum fixes that entry, leave it out."
        )
    return Noise(se, equal=False, cov=cov, factor=factor)
