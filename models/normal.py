"""The mean and spread of a normal sample.

x ~ N(mu, sigma^2). The MLE is the sample mean and the variance with divisor n, which is too small
by a factor of (n-1)/n on average. It equals the moment estimator.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers

TRUTH = {"mu": 5.0, "sigma": 2.0, "variance": 4.0}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: x."""
    x = numbers(data, "x")
    spread = x.std() or 1.0  # priors follow the data's units, so that they stay weak in any
    with pm.Model(coords={"obs": range(len(x))}) as m:
        mu = pm.Normal("mu", 0, 10 * np.hypot(x.mean(), spread))
        sigma = pm.HalfNormal("sigma", 5 * spread)
        pm.Deterministic("variance", sigma**2)
        pm.Normal("x", mu, sigma, observed=x, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"x": np.random.default_rng(2).normal(TRUTH["mu"], TRUTH["sigma"], 40)})


def known_answer(data: pd.DataFrame) -> dict:
    x = numbers(data, "x")
    return {"mu": x.mean(), "sigma": x.std(), "variance": x.var()}


def known_se(data: pd.DataFrame) -> dict:
    sigma, n = known_answer(data)["sigma"], len(data)
    return {
        "mu": sigma / np.sqrt(n),
        "sigma": sigma / np.sqrt(2 * n),
        "variance": sigma**2 * np.sqrt(2 / n),
    }
