"""A common mean measured with two known precisions.

d ~ Bernoulli(p), and x given d ~ N(mu, variance 1 + d). The joint and the conditional likelihood
give the same mu: the mean weighted by 1/(1+d). At p = 0.5 its variance is 4/(3n), where that of
the plain mean is 3/(2n).
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers

TRUTH = {"p": 0.5, "mu": 1.0}
RIVALS = {"plain mean": lambda sample: {"mu": np.mean(sample["x"])}}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: d (0 or 1), x."""
    noisy = numbers(data, "d", at_least=0, at_most=1, whole=True)
    x = numbers(data, "x")
    with pm.Model(coords={"obs": range(len(x))}) as m:
        p = pm.Beta("p", 2, 2)
        mu = pm.Normal("mu", 0, 10 * np.hypot(x.mean(), 1))
        d = pm.Bernoulli("d", p, observed=noisy.astype(int), dims="obs")
        pm.Normal("x", mu, pm.math.sqrt(1.0 + d), observed=x, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    rng = np.random.default_rng(6)
    d = rng.binomial(1, TRUTH["p"], 100)
    return pd.DataFrame({"d": d, "x": rng.normal(TRUTH["mu"], np.sqrt(1 + d))})


def known_answer(data: pd.DataFrame) -> dict:
    d = numbers(data, "d")
    return {"p": d.mean(), "mu": np.average(numbers(data, "x"), weights=1 / (1 + d))}


def known_se(data: pd.DataFrame) -> dict:
    d = numbers(data, "d")
    p = d.mean()
    se = {"mu": np.sum(1 / (1 + d)) ** -0.5}
    return se | {"p": np.sqrt(p * (1 - p) / len(d))} if 0 < p < 1 else se
