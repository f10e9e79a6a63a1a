"""Each shrinkage rule as a plain function of the raw values and its constants."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def linear_rule(y: ArrayLike, *, factor: Any, centre: Any = 0.0) -> np.ndarray:
    """Keep `factor` of the distance from `centre`."""
    return centre + factor * (np.asarray(y) - centre)


def soft_rule(y: ArrayLike, *, threshold: Any) -> np.ndarray:
    """Move towards zero by `threshold`, stopping there."""
    return np.asarray(y) - np.clip(y, -threshold, threshold)


def hard_rule(y: ArrayLike, *, threshold: Any) -> np.ndarray:
    """Set to zero what is no larger than `threshold`, and keep the rest."""
    return np.where(np.abs(y) > threshold, y, 0.0)
