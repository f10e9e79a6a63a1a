"""The two shapes of a sample of shares.

x ~ Beta(a, b). The MLE has no closed form: the known answer is the root of the score equations,
found by SciPy. The MLE is more efficient than the moment estimator.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import root
from scipy.special import digamma, polygamma

from ppmle.table import numbers

TRUTH = {"a": 0.8, "b": 2.5}


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: x (strictly between 0 and 1)."""
    x = numbers(data, "x", above=0, below=1)
    with pm.Model(coords={"obs": range(len(x))}) as m:
        a = pm.LogNormal("a", 0, 2)
        b = pm.LogNormal("b", 0, 2)
        pm.Beta("x", a, b, observed=x, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    return pd.DataFrame({"x": np.random.default_rng(4).beta(TRUTH["a"], TRUTH["b"], 80)})


def moments(sample: dict) -> dict:
    mean, variance = np.mean(sample["x"]), np.var(sample["x"])
    total = mean * (1 - mean) / variance - 1
    return {"a": mean * total, "b": (1 - mean) * total}


RIVALS = {"moments": moments}


def known_answer(data: pd.DataFrame) -> dict:
    x = numbers(data, "x", above=0, below=1)
    if np.ptp(x) == 0:
        return {}
    mean_logs = np.array([np.log(x).mean(), np.log1p(-x).mean()])

    def score(log_shapes: np.ndarray) -> np.ndarray:
        shapes = np.exp(log_shapes)
        return digamma(shapes.sum()) - digamma(shapes) + mean_logs

    found = root(score, np.log(list(moments({"x": x}).values())), tol=1e-12)
    solved = np.abs(found.fun).max() < 1e-10
    return dict(zip("ab", np.exp(found.x), strict=True)) if solved else {}


def known_se(data: pd.DataFrame) -> dict:
    shapes = np.array(list(known_answer(data).values()))
    if not shapes.size:
        return {}
    information = np.diag(polygamma(1, shapes)) - polygamma(1, shapes.sum())
    return dict(zip("ab", np.sqrt(np.diag(np.linalg.inv(information)) / len(data)), strict=True))
