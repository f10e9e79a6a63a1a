"""Risk along a family of true means, and the bounds that theory puts on it."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import Seed, check_count, stream
from ppmle.errors import ModelError
from ppmle.shrinkage.estimators.target import read_target
from ppmle.shrinkage.problem import read_problem
from ppmle.shrinkage.risks import Estimator, risk

if TYPE_CHECKING:
    import pandas as pd


def risk_curve(
    estimators: Mapping[str, Estimator],
    *,
    p: Any,
    norm: Any,
    nonzero: int | None = None,
    se: float = 1.0,
    reps: int = 500,
    random_seed: Seed = None,
) -> "pd.DataFrame":
    """Total squared-error risk along a family of true means.

    Parameters
    ----------
    estimators : mapping of str to callable
        Each as in `risk`, by label.
    p : int or list of int
        The number of means.
    norm : float or list of float
        The length of the vector of means.
    nonzero : int, optional
        How many equal entries share that length. By default, all.
    se : float
        Every entry's standard error.
    reps : int
        The number of simulations, where no closed form exists.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    DataFrame
        With `estimator`, `p`, `norm`, the fields of `Risk`, and the bounds for James-Stein towards
        zero (NaN below p = 3) and for universal soft thresholding.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> curve = shrinkage.risk_curve({"JS": shrinkage.james_stein}, p=10, norm=[0, 5], nonzero=1)
    >>> curve["value"].round(2).tolist()
    [2.27, 8.24]
    """
    import pandas as pd

    # Every point reuses the same noise, which makes simulated curves smooth.
    seed, rows = int(stream(random_seed).integers(2**63)), []
    for size, length in product(np.atleast_1d(p).tolist(), np.atleast_1d(norm).tolist()):
        check_count("p", size, 1)
        check_count("nonzero", count := size if nonzero is None else nonzero, 1)
        if count > size:
            raise ModelError(f"nonzero is {count}, which is more than p = {size}.")
        mean = np.r_[np.full(count, length / np.sqrt(count)), np.zeros(size - count)]
        bounds = {
            "james_stein_bound": james_stein_bound(mean, se, target=0.0) if size > 2 else np.nan,
            "soft_threshold_bound": soft_threshold_bound(mean, se),
        }
        for name, estimator in estimators.items():
            found = asdict(risk(estimator, mean, se, reps=reps, random_seed=seed))
            rows.append({"estimator": name, "p": size, "norm": length} | found | bounds)
    return pd.DataFrame(rows)


def james_stein_bound(
    mean: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    target: Any = "mean",
) -> float:
    """An upper bound on James-Stein's risk.

    Towards zero with unit errors it is 2 + (p-2)|mu|^2 / (p-2 + |mu|^2).

    Parameters
    ----------
    mean : array_like
        The true means.
    se : float or array_like, optional
        The estimates' standard errors.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    target : "mean", float or array_like
        What to shrink towards: the mean, a point, or a (p, k) matrix of covariates.

    Returns
    -------
    float
        In the Mahalanobis loss if the errors differ, and otherwise in squared error.

    References
    ----------
    James, W. and Stein, C. (1961). Estimation with quadratic loss. Proceedings of the Fourth
        Berkeley Symposium, 1.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.james_stein_bound(np.zeros(10), 1.0, target=0.0)
    2.0
    """
    truth = read_problem(mean, se, cov, name="mean")
    aim, noise = read_target(target, truth), truth.noise
    aim.require(3, "James-Stein")
    distance = noise.size(truth.y - aim.centre(truth.y, noise), "mahalanobis")
    bound = truth.y.size - (aim.free - 2) ** 2 / (aim.free - 2 + distance)
    return float(bound * noise.se[0] ** 2 if noise.equal else bound)


def soft_threshold_bound(
    mean: ArrayLike, se: ArrayLike | None = None, *, cov: ArrayLike | None = None
) -> float:
    """An upper bound on the risk of soft thresholding at the universal threshold.

    With unit errors it is 1 + (2 log p + 1) sum(min(mu^2, 1)).

    Parameters
    ----------
    mean : array_like
        The true means.
    se : float or array_like, optional
        The estimates' standard errors.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.

    Returns
    -------
    float
        In total squared error.

    References
    ----------
    Donoho, D. L. and Johnstone, I. M. (1994). Ideal spatial adaptation by wavelet shrinkage.
        Biometrika, 81.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.soft_threshold_bound(np.zeros(100), 1.0)
    1.0
    """
    truth = read_problem(mean, se, cov, name="mean")
    variance = truth.noise.se**2
    oracle = np.minimum(truth.y**2, variance).sum()
    return float(variance.mean() + (2 * np.log(truth.y.size) + 1) * oracle)
