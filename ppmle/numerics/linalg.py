"""The inverse of an information or covariance matrix, with one rule for when it has none."""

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
