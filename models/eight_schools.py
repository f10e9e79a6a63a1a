"""Coaching effects in eight schools, partly pooled.

y ~ N(theta, sigma^2) with sigma known, and theta ~ N(mu, tau^2). With the schools' effects
integrated out, y ~ N(mu, sigma^2 + tau^2); the known answer maximises that. For the eight schools
the maximum is on the boundary, at tau = 0, while the posterior keeps weight on larger values.

Data: Rubin (1981), "Estimation in parallel randomized experiments", Journal of Educational
Statistics 6, 377-401, rounded as in Gelman et al., Bayesian Data Analysis.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import minimize_scalar

from ppmle.table import numbers, row_labels


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: y, sigma; optionally school."""
    y, known_sd = numbers(data, "y"), numbers(data, "sigma", above=0)
    spread = np.sqrt(np.mean(y**2 + known_sd**2))  # priors follow the data's units
    with pm.Model(coords={"school": row_labels(data, "school")}) as m:
        sigma = pm.Data("sigma", known_sd, dims="school")
        mu = pm.Normal("mu", 0, 2 * spread)
        tau = pm.HalfNormal("tau", spread / 2)
        z = pm.Normal("z", 0, 1, dims="school")
        theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("y", theta, sigma, observed=y, dims="school")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "school": list("ABCDEFGH"),
            "y": [28, 8, -3, 7, -1, 1, 18, 12],
            "sigma": [15, 10, 16, 11, 9, 11, 10, 18],
        }
    )


def known_answer(data: pd.DataFrame) -> dict:
    y, sigma = numbers(data, "y"), numbers(data, "sigma", above=0)

    def mean(tau: float) -> float:
        return np.average(y, weights=1 / (sigma**2 + tau**2))

    def deviance(tau: float) -> float:
        variance = sigma**2 + tau**2
        return np.sum(np.log(variance) + (y - mean(tau)) ** 2 / variance)

    # The profile can have two maxima, so a grid picks the stretch to search.
    grid = np.linspace(0, np.ptp(y), 200)
    best = int(np.argmin([deviance(tau) for tau in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    tau = minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-10 * sigma.min()}).x
    if deviance(0) <= deviance(tau) + 1e-10:
        tau = 0.0
    return {"mu": mean(tau), "tau": tau}
