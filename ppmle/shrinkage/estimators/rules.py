"""Each shrinkage rule as a plain function of the raw values and its constants."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def linear_rule(y: ArrayLike, *, factor: Any, centre: Any = 0.0) -> np.ndarray:
    """Keep a share of each value's distance from a centre.

    Parameters
    ----------
    y : array_like
        The raw values.
    factor : float or ndarray
        The share that is kept.
    centre : float or ndarray

    Returns
    -------
    ndarray

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.linear_rule([0.0, 4.0], factor=0.5, centre=2.0)
    array([1., 3.])
    """
    return centre + factor * (np.asarray(y) - centre)


def soft_rule(y: ArrayLike, *, threshold: Any) -> np.ndarray:
    """Move each value towards zero by a threshold, stopping there.

    Parameters
    ----------
    y : array_like
        The raw values.
    threshold : float or ndarray

    Returns
    -------
    ndarray

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.soft_rule([0.5, 3.0], threshold=1.0)
    array([0., 2.])
    """
    return np.asarray(y) - np.clip(y, -threshold, threshold)


def hard_rule(y: ArrayLike, *, threshold: Any) -> np.ndarray:
    """Set to zero each value that is no larger than a threshold, and keep the rest.

    Parameters
    ----------
    y : array_like
        The raw values.
    threshold : float or ndarray

    Returns
    -------
    ndarray

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.hard_rule([0.5, 3.0], threshold=1.0)
    array([0., 3.])
    """
    return np.where(np.abs(y) > threshold, y, 0.0)
