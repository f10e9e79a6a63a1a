"""How far the posterior moves when the priors, or the likelihood, are raised to a power.

References
----------
Kallioinen, Paananen, Bürkner and Vehtari (2024), Statistics and Computing 34, 57.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppmle.numerics.objective import Floats

SENSITIVE = 0.05  # the paper's threshold, and ArviZ's
CONFLICT, PRIOR_DOMINATES = "possible conflict", "strong prior, weak data"
_POWERS = (0.99, 1.01)  # for the derivative at 1
_CONSTANT = 1e-9  # the range of a log-density that varies by rounding alone


def sensitivity_table(
    draws: Floats, names: pd.Index, log_prior: Floats, log_likelihood: Floats
) -> pd.DataFrame:
    """As `az.psense_summary`, for draws of shape (draws, names) and each one's log-densities."""
    totals = {"prior": log_prior, "likelihood": log_likelihood}
    table = pd.DataFrame({name: _sensitivity(draws, x) for name, x in totals.items()}, names)
    diagnoses = np.where(table["likelihood"] >= SENSITIVE, CONFLICT, PRIOR_DOMINATES)
    return table.assign(diagnosis=np.where(table["prior"] >= SENSITIVE, diagnoses, ""))


def _sensitivity(draws: Floats, log_density: Floats) -> Floats:
    from arviz_stats.base import array_stats

    weights = [power_weights(log_density, power)[None] for power in _POWERS]
    return np.array([array_stats.power_scale_sense(x[None], *weights, *_POWERS) for x in draws.T])


def power_weights(log_density: Floats, power: float) -> Floats:
    """The Pareto-smoothed weights that turn the draws into those under the density's power."""
    from arviz_stats.base import array_stats

    if np.ptp(log_density) < _CONSTANT:
        return np.full(len(log_density), 1 / len(log_density))
    try:
        return softmax(array_stats.power_scale_lw(log_density, alpha=power))
    except ValueError:  # a tail of equal values cannot be smoothed
        return softmax((power - 1) * log_density)
