"""Incomes recorded only between 1,000 and 10,000.

log10(income) ~ N(mu, sigma^2), recorded as 3 at or below 1,000 and as 4 at or above 10,000. The
likelihood mixes two probabilities and a density. The plain mean and sd of the recorded values are
inconsistent. There is no closed form: the known answer is SciPy's fit to censored data.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize, stats

from ppmle.table import numbers

LOWER, UPPER = 3.0, 4.0
TRUTH = {"mu": 3.7, "sigma": 0.5}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: log_income (from 3 to 4)."""
    recorded = numbers(data, "log_income", at_least=LOWER, at_most=UPPER)
    with pm.Model(coords={"obs": range(len(recorded))}) as m:
        mu = pm.Normal("mu", 3.5, 2)
        sigma = pm.HalfNormal("sigma", 2)
        latent = pm.Normal.dist(mu, sigma)
        pm.Censored("log_income", latent, lower=LOWER, upper=UPPER, observed=recorded, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    latent = np.random.default_rng(1).normal(TRUTH["mu"], TRUTH["sigma"], 200)
    return pd.DataFrame({"log_income": latent.clip(LOWER, UPPER)})


def plain(sample: dict) -> dict:
    return {"mu": np.mean(sample["log_income"]), "sigma": np.std(sample["log_income"])}


RIVALS = {"plain mean and sd": plain}


def known_answer(data: pd.DataFrame) -> dict:
    x = numbers(data, "log_income")
    inside = x[(x > LOWER) & (x < UPPER)]
    if len(np.unique(inside)) < 2:  # a maximum is then not assured
        return {}
    censored = stats.CensoredData(inside, left=x[x <= LOWER], right=x[x >= UPPER])
    mu, sigma = stats.norm.fit(censored, optimizer=partial(optimize.fmin, xtol=1e-9))
    return {"mu": mu, "sigma": sigma}
