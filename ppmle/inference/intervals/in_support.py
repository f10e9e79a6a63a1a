"""Wald limits that are formed on the unconstrained scale, and so lie in the support."""

import numpy as np

from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats, Indices

_OUTWARD = np.r_[np.linspace(0.125, 1, 8), 1.5, 2.0 ** np.arange(1, 7)]  # in half-widths
_STEPS = np.r_[-_OUTWARD[::-1], 0.0, _OUTWARD]


@np.errstate(all="ignore")
def limits_in_support(solution: Solution, entries: Indices, wald: Floats) -> Floats:
    """Each quantity's range along the line on which it moves fastest, over its Wald half-width.

    For a scale this is the usual interval on the log scale, and for a probability on the logit. A
    quantity that turns on that line, as a ratio does, keeps its Wald limits if it reaches them.
    """
    factor, se = solution.cov_factor, solution.se[entries, None]
    paths = np.nan_to_num(solution.slopes[entries] @ factor @ factor.T * np.diff(wald) / 2 / se**2)
    points = (solution.point + _STEPS[:, None] * paths[:, None]).reshape(-1, solution.point.size)
    own = np.arange(len(points)), np.repeat(entries, _STEPS.size)
    values = solution.quantities.values(points)[own].reshape(len(entries), -1)
    near = values[:, np.abs(_STEPS) <= 1]
    limits = np.column_stack([near.min(axis=1), near.max(axis=1)])
    turns = (np.diff(values) < 0).any(axis=1)
    reached = (values <= wald[:, :1]).any(axis=1) & (values >= wald[:, 1:]).any(axis=1)
    keep = (turns & reached) | ~(se[:, 0] > 0) | np.isnan(wald).any(axis=1)
    return np.where(keep[:, None], wald, limits)
