"""A linear regression of y on every other column.

y given x ~ N(x'beta, sigma^2), with an intercept. The MLE is least squares, with sigma^2 = RSS/n,
and its covariance is sigma^2 (X'X)^-1.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle.table import number_columns, numbers

TRUTH: dict = {"beta": np.array([1.0, 2.0, -1.0, 0.0]), "sigma": 1.5}


def design(data: pd.DataFrame) -> pd.DataFrame:
    predictors = number_columns(data, besides=["y"])
    # A column called "intercept" is a predictor like any other, unless it is the constant itself.
    constant = "intercept"
    while constant in predictors and (predictors[constant] != 1).any():
        constant = f"({constant})"
    return pd.DataFrame({constant: np.ones(len(data))} | predictors)


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: y, and any number of numeric predictors."""
    y, predictors = numbers(data, "y"), design(data)
    # Priors follow each column's units and distance from zero, so that they stay weak in any.
    spread = y.std() or 1.0
    scales = spread / predictors.std(ddof=0).replace(0, 1).to_numpy()
    scales[0] = abs(y.mean()) + scales @ predictors.mean().abs().to_numpy()
    with pm.Model(coords={"obs": range(len(y)), "term": list(predictors)}) as m:
        X = pm.Data("X", predictors.to_numpy(), dims=("obs", "term"))
        beta = pm.Normal("beta", 0, 5 * scales, dims="term")
        sigma = pm.HalfNormal("sigma", 2.5 * spread)
        pm.Normal("y", X @ beta, sigma, observed=y, dims="obs")
    return m


def example_data() -> pd.DataFrame:
    rng = np.random.default_rng(7)
    x = rng.normal(size=(60, 3))
    x[:, 1] += 0.6 * x[:, 0]
    y = rng.normal(TRUTH["beta"][0] + x @ TRUTH["beta"][1:], TRUTH["sigma"])
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(y=y)


def known_answer(data: pd.DataFrame) -> dict:
    X, y = design(data).to_numpy(), numbers(data, "y")
    lengths = np.linalg.norm(X, axis=0).clip(np.finfo(float).tiny)  # rank must not hang on units
    beta, rss, *_ = np.linalg.lstsq(X / lengths, y)
    # NumPy gives no RSS when the columns are collinear or the rows too few.
    return {"beta": beta / lengths, "sigma": np.sqrt(rss[0] / len(y))} if rss.size else {}


def known_se(data: pd.DataFrame) -> dict:
    answer = known_answer(data)
    if not answer:
        return {}
    root = np.linalg.inv(np.linalg.qr(design(data).to_numpy(), mode="r"))
    return {
        "beta": answer["sigma"] * np.linalg.norm(root, axis=1),
        "sigma": answer["sigma"] / np.sqrt(2 * len(data)),
    }
