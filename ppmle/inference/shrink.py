"""Hands a fit's estimates, with their covariance, to a shrinkage estimator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle import shrinkage
from ppmle.arguments import check_choice
from ppmle.errors import ModelError, NotApplicable
from ppmle.formatting import listed
from ppmle.inference.information.covariance import FitCovariance
from ppmle.inference.solution.names import entry_index, find_entries
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats

METHODS = (
    "james_stein",
    "empirical_bayes",
    "ridge",
    "soft_threshold",
    "hard_threshold",
    "linear",
    "minimax_linear",
)
_ROUNDING = 1e-7  # a correlation, or a relative difference between errors, that is none


def shrink(
    solution: Solution,
    names: list[str] | None,
    method: str | Callable[..., shrinkage.Shrinkage],
    covariance: FitCovariance,
    tuning: Mapping[str, Any],
) -> shrinkage.Shrinkage:
    if not callable(method):
        check_choice("method", method, METHODS)
    estimator = method if callable(method) else getattr(shrinkage, method)
    if names is None:
        raise ModelError("name is None. Name the array to shrink, or list its entries.")
    y, se, cov = shrinkage_input(solution, names, covariance)
    return estimator(y, se, **tuning) if cov is None else estimator(y, cov=cov, **tuning)


def shrinkage_input(
    solution: Solution, names: list[str], covariance: FitCovariance
) -> tuple[xr.DataArray | pd.Series, Floats | np.float64 | None, Floats | None]:
    """The estimates, and either their standard errors or, if they are correlated, their covariance.

    One whole variable keeps its dims and coords. Any other choice is labelled by entry.
    """
    labels, entries = solution.labels, find_entries(solution, names, "name")
    factor, index = covariance.factor(solution)[entries], entry_index(solution, entries)
    se = covariance.usable_errors(solution)[entries]
    if not (se > 0).all():
        raise NotApplicable(
            f"{listed(index[~(se > 0)])} cannot be shrunk without a standard error: see "
            "fit.summary() for why there is none. List the other entries in place of the name."
        )
    if covariance.clusters is not None and covariance.clusters.df < len(entries):
        raise NotApplicable(
            f"{covariance.clusters.count} clusters are too few to estimate the covariance of the "
            f"{len(entries)} entries of {listed(names)}."
        )
    unit = factor / se[:, None]
    if unit.shape[1] < len(unit) or np.linalg.svd(unit, compute_uv=False)[-1] < _ROUNDING:
        raise NotApplicable(
            f"Some entries of {listed(names)} follow from the others, as in a simplex or a "
            "zero-sum array, so their covariance is singular. List all but those."
        )
    if len(names) == 1 and names[0] in labels.shapes:
        y = labels.dataset(solution.estimate.copy())[names[0]]
    else:
        y = pd.Series(solution.estimate[entries], index)
    if are_correlated(factor):
        return y, None, factor @ factor.T
    # Rounding must not hide that errors are equal, since the classical guarantees need that.
    return y, se.mean() if np.ptp(se) < _ROUNDING * se[0] else se.reshape(y.shape), None


def are_correlated(factor: Floats) -> bool:
    """Whether estimates with the covariance `factor @ factor.T` are, beyond rounding."""
    unit = factor / np.linalg.norm(factor, axis=1, keepdims=True)
    return bool(np.abs(unit @ unit.T - np.eye(len(unit))).max() > _ROUNDING)
