"""The upper end of a uniform sample, where the usual theory fails.

x ~ U(0, beta). The MLE is the largest value. It solves no first-order condition and has no normal
approximation: n(beta - MLE)/beta tends to Exponential(1), so its error falls as 1/n. The moment
estimator, twice the mean, is asymptotically normal and far worse.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers

TRUTH = {"beta": 10.0}
RIVALS = {"moments": lambda sample: {"beta": 2 * np.mean(sample["x"])}}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: x (0 or more)."""
    x = numbers(data, "x", at_least=0)
    with pm.Model(coords={"obs": range(len(x))}) as m:
        beta = pm.HalfNormal("beta", 3 * (x.max() or 1.0))
        pm.Uniform("x", 0, beta, observed=x, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"x": np.random.default_rng(3).uniform(0, TRUTH["beta"], 30)})


def known_answer(data: pd.DataFrame) -> dict:
    return {"beta": numbers(data, "x").max()}
