"""Many means, each measured once: the setting of Stein's phenomenon.

y ~ N(mu, sigma^2 I) in p dimensions, with sigma known. The MLE is y itself, with risk p sigma^2.
James-Stein has a lower risk for every mu once p is 3 or more; thresholding does only when mu is
sparse. There is dense example data, the default, and sparse.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import numbers, row_labels

TRUTH = {"mu": np.linspace(-1.5, 1.5, 30)}
SPARSE_TRUTH = {"mu": np.concatenate([[6.0, -5.0, 4.0], np.zeros(27)])}


def noise(data: pd.DataFrame) -> np.ndarray:
    return numbers(data, "sigma", above=0) if "sigma" in data else np.ones(len(data))


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: y; optionally sigma (1 if absent) and name."""
    y, known_sd = numbers(data, "y"), noise(data)
    with pm.Model(coords={"unit": row_labels(data, "name")}) as m:
        sigma = pm.Data("sigma", known_sd, dims="unit")
        mu = pm.Normal("mu", 0, 5 * np.sqrt(np.mean(y**2 + known_sd**2)), dims="unit")
        pm.Normal("y", mu, sigma, observed=y, dims="unit")
    return m


def example_data(truth: dict = TRUTH) -> pd.DataFrame:
    return pd.DataFrame({"y": np.random.default_rng(9).normal(truth["mu"]), "sigma": 1.0})


EXAMPLES = {
    "dense": (example_data, TRUTH),
    "sparse": (partial(example_data, SPARSE_TRUTH), SPARSE_TRUTH),
}


def known_answer(data: pd.DataFrame) -> dict:
    return {"mu": numbers(data, "y")}


def known_se(data: pd.DataFrame) -> dict:
    return {"mu": noise(data)}
