"""The means and covariances of several columns.

x ~ N(mu, cov). The MLE is the sample mean and the sample covariance with divisor n. There is no
finite maximum unless there are more rows than columns.
"""

import numpy as np
import pandas as pd
import pymc as pm

from ppmle import DataError
from ppmle.table import number_columns

TRUTH = {
    "mu": np.array([1.0, -1.0, 0.5]),
    "cov": np.array([[1.0, 0.6, 0.2], [0.6, 2.0, -0.5], [0.2, -0.5, 1.5]]),
}
# The free parameter, as PyMC packs it.
TRUTH["chol"] = np.linalg.cholesky(TRUTH["cov"])[np.tril_indices(3)]


def model(data: pd.DataFrame) -> pm.Model:
    """Columns: two or more, all numeric."""
    columns = pd.DataFrame(number_columns(data))
    x, names = columns.to_numpy(), list(columns)
    if len(names) < 2:
        raise DataError(f"This model needs two or more columns, not {names}. For one, use normal.")
    spread = columns.std(ddof=0).replace(0, 1).to_numpy()
    with pm.Model(coords={"obs": range(len(x)), "column": names, "column_2": names}) as m:
        mu = pm.Normal("mu", 0, 10 * np.hypot(x.mean(axis=0), spread), dims="column")
        chol, _, _ = pm.LKJCholeskyCov(
            "chol",
            n=len(names),
            eta=2,
            sd_dist=pm.HalfNormal.dist(5 * spread),
            store_in_trace=False,
        )
        pm.Deterministic("cov", chol @ chol.T, dims=("column", "column_2"))
        pm.MvNormal("x", mu, chol=chol, observed=x, dims=("obs", "column"))
    return m


def example_data() -> pd.DataFrame:
    rng = np.random.default_rng(8)
    x = rng.multivariate_normal(TRUTH["mu"], TRUTH["cov"], 80, method="cholesky")
    return pd.DataFrame(x, columns=["x1", "x2", "x3"])


def known_answer(data: pd.DataFrame) -> dict:
    x = pd.DataFrame(number_columns(data)).to_numpy()
    if len(x) <= x.shape[1]:
        return {}
    return {"mu": x.mean(axis=0), "cov": np.cov(x, rowvar=False, ddof=0)}


def known_se(data: pd.DataFrame) -> dict:
    answer = known_answer(data)
    if not answer:
        return {}
    cov, variances, n = answer["cov"], np.diag(answer["cov"]), len(data)
    return {
        "mu": np.sqrt(variances / n),
        "cov": np.sqrt((cov**2 + np.outer(variances, variances)) / n),
    }
