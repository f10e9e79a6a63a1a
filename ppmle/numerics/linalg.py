"""Factors of covariance matrices, with one rule for when an information has no inverse."""

import numpy as np

from ppmle.numerics.objective import Floats

# The least eigenvalue over the greatest, at unit diagonal. Rounding leaves about 1e-16.
_SINGULAR = 1e-13


@np.errstate(all="ignore")
def inverse_factor(matrices: Floats) -> Floats:
    """F with F @ F.T the inverse of each matrix, or NaN if that is not positive definite."""
    scale = np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1))[..., None]
    scaled = matrices / scale / scale.swapaxes(-2, -1)
    values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))
    definite = values[..., :1] > _SINGULAR * values[..., -1:]
    return vectors / np.sqrt(np.where(definite, values, np.nan))[..., None, :] / scale


def standard_draws(cov_factor: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Standard normals in rows, for which `draws @ cov_factor.T` depends on the covariance alone.

    A factor's signs and axes turn with rounding, and a seeded draw must not. They are zero along
    directions that the factor ignores.
    """
    se = np.linalg.norm(cov_factor, axis=1, keepdims=True)
    left, lengths, right = np.linalg.svd(cov_factor / np.where(se > 0, se, 1.0))
    turn = (left * (lengths > _SINGULAR * lengths.max(initial=0.0))) @ right
    return rng.standard_normal((count, len(turn))) @ turn
