"""Wald limits that are formed on the unconstrained scale, and so lie in the support."""

import numpy as np

from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats, Indices

_OUTWARD = np.r_[np.arange(1, 65) / 64, np.geomspace(1.1, 64, 24)]  # in half-widths
_STEPS = np.r_[-_OUTWARD[::-1], 0.0, _OUTWARD]


@np.errstate(all="ignore")
def limits_in_support(solution: Solution, entries: Indices, wald: Floats) -> Floats:
    """Each quantity one half-width each way, along the straight line on which it moves fastest.

    For a scale this is the usual interval on the log scale, and for a probability on the logit. A
    quantity that turns on that line, as a ratio does, keeps its Wald limits as far as it goes.
    """
    factor, se = solution.cov_factor, solution.se[entries, None]
    paths = np.nan_to_num(solution.slopes[entries] @ factor @ factor.T * np.diff(wald) / 2 / se**2)
    points = (solution.point + _STEPS[:, None] * paths[:, None]).reshape(-1, solution.point.size)
    own = np.arange(len(points)), np.repeat(entries, _STEPS.size)
    values = solution.quantities.values(points)[own].reshape(len(entries), -1)
    turns = (np.diff(values) < 0).any(axis=1, keepdims=True)
    reach = (
        np.fmin.reduce(values, axis=1, keepdims=True),
        np.fmax.reduce(values, axis=1, keepdims=True),
    )
    limits = np.where(turns, np.clip(wald, *reach), values[:, np.abs(_STEPS) == 1])
    return np.where((se > 0) & ~np.isnan(wald), limits, wald)
