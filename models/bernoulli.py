"""The chance of success in independent trials.

x ~ Bernoulli(p). The MLE is the share of ones. The information in one trial, 1/(p(1-p)), is least
at p = 0.5, so the log-likelihood sharpens as p nears 0 or 1.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers

TRUTH = {"p": 0.3}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: x (0 or 1)."""
    x = numbers(data, "x", at_least=0, at_most=1, whole=True)
    with pm.Model(coords={"obs": range(len(x))}) as m:
        p = pm.Beta("p", 2, 2)
        pm.Bernoulli("x", p, observed=x.astype(int), dims="obs")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"x": np.random.default_rng(1).binomial(1, TRUTH["p"], 60)})


def known_answer(data: pd.DataFrame) -> dict:
    return {"p": numbers(data, "x").mean()}


def known_se(data: pd.DataFrame) -> dict:
    p = known_answer(data)["p"]
    return {"p": np.sqrt(p * (1 - p) / len(data))} if 0 < p < 1 else {}
