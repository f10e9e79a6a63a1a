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
    """Total squared-error risk for each estimator, dimension `p` and length `norm` of the mean.

    `p` and `norm` are each a number or a list. The mean has `nonzero` equal entries and zeros
    elsewhere; by default it is dense. Columns: `estimator`, `p`, `norm`, the fields of `Risk`, and
    the bounds for James-Stein towards zero (NaN below p = 3) and for universal soft thresholding.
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
    """An upper bound on James-Stein's risk: Mahalanobis if the errors differ, else squared error.

    Towards zero with unit errors it is 2 + (p-2)|mu|^2 / (p-2 + |mu|^2).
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
    """An upper bound on the squared-error risk of soft thresholding at the universal threshold.

    With unit errors it is 1 + (2 log p + 1) sum(min(mu^2, 1)).
    """
    truth = read_problem(mean, se, cov, name="mean")
    variance = truth.noise.se**2
    oracle = np.minimum(truth.y**2, variance).sum()
    return float(variance.mean() + (2 * np.log(truth.y.size) + 1) * oracle)
