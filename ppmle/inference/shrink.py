"""Hands a fit's estimates, with their covariance, to a shrinkage estimator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppmle import shrinkage
from ppmle.arguments import check_choice
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.information.covariance import Covariance
from ppmle.inference.solution.names import entry_index, find_entries
from ppmle.naming import listed

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit

METHODS = (
    "james_stein",
    "empirical_bayes",
    "ridge",
    "soft_threshold",
    "hard_threshold",
    "linear",
    "minimax_linear",
)


def shrink(
    fit: "Fit", names: list[str] | None, method: Any, found: Covariance, tuning: Mapping[str, Any]
) -> shrinkage.Shrinkage:
    """One whole variable keeps its dims and coords. Any other choice is labelled by entry."""
    if not callable(method):
        check_choice("method", method, METHODS)
        method = getattr(shrinkage, method)
    if names is None:
        raise ModelError("name is None. Name the array to shrink, or list its entries.")
    solution = fit.cache.covering(names)
    labels, entries = solution.labels, find_entries(solution, names, "name")
    factor, index = found.factor(solution)[entries], entry_index(solution, entries)
    se = np.linalg.norm(factor, axis=1)
    if not (se > 0).all():
        raise NotApplicable(
            f"{listed(index[~(se > 0)])} cannot be shrunk without a standard error: see "
            "fit.summary() for why there is none. List the other entries in place of the name."
        )
    unit = factor / se[:, None]
    if unit.shape[1] < len(unit) or np.linalg.svd(unit, compute_uv=False)[-1] < 1e-7:
        raise NotApplicable(
            f"Some entries of {listed(names)} follow from the others, as in a simplex or a "
            "zero-sum array, so their covariance is singular. List all but those."
        )
    estimate = solution.estimate
    whole = len(names) == 1 and names[0] in labels.shapes
    y = labels.dataset(estimate.copy())[names[0]] if whole else pd.Series(estimate[entries], index)
    if np.abs(unit @ unit.T - np.eye(len(unit))).max() > 1e-7:
        return method(y, cov=factor @ factor.T, **tuning)
    # Rounding must not hide that errors are equal, since the classical guarantees need that.
    return method(y, se.mean() if np.ptp(se) < 1e-7 * se[0] else se.reshape(y.shape), **tuning)
