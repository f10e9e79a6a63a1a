"""The risks and simulations that put a result in the light of theory, for figures to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arguments import Seed, check_count
from ppmle.errors import ModelError
from ppmle.shrinkage.covariance_comparison import CovarianceComparison, compare_covariances
from ppmle.shrinkage.covariances import covariance_loss_curve
from ppmle.shrinkage.estimators.stein import james_stein
from ppmle.shrinkage.estimators.threshold import hard_threshold, soft_threshold
from ppmle.shrinkage.risks import Estimator, risk_curve

STEIN, SOFT, HARD = "James-Stein", "Soft threshold", "Hard threshold"
ESTIMATORS: dict[str, Estimator] = {
    STEIN: partial(james_stein, target=0.0),
    SOFT: partial(soft_threshold, threshold="universal"),
    HARD: hard_threshold,
}
COLUMNS_SIMULATED = 40
_MOST_MEANS = 1000  # the curves hardly change beyond it
_REPS = 200  # for an estimator whose risk has no closed form
_RATIOS = (0.1, 0.2, 0.35, 0.5, 0.75, 1.25, 2.0)


@dataclass(frozen=True, eq=False)
class SteinTheory:
    """Exact risks for about as many means as a result has."""

    by_length: pd.DataFrame
    by_dimension: pd.DataFrame

    @classmethod
    def of(cls, means: int) -> "SteinTheory | None":
        """None for fewer than three, where there is no Stein phenomenon."""
        p = min(means, _MOST_MEANS)
        return cls(risks_by_length(p), risks_by_dimension(max(p, 100))) if p >= 3 else None


@dataclass(frozen=True, eq=False)
class CovarianceTheory:
    """What a covariance of few columns cannot show by itself."""

    simulated: CovarianceComparison | None  # of many independent columns, if the data have few
    losses: pd.DataFrame | None  # against p/n, at eigenvalues spread as the data's are

    @classmethod
    def of(cls, found: CovarianceComparison) -> "CovarianceTheory":
        spectrum, p = found.results["linear"].eigenvalues, COLUMNS_SIMULATED
        simulated, losses = None, None
        if len(spectrum) < p / 2:
            x = np.random.default_rng(0).standard_normal((4 * p + 1, 2 * p))
            simulated = compare_covariances(x, truth=np.eye(2 * p), standardise=False)
        if spectrum.all():
            shares = (np.arange(p) + 0.5) / p
            losses = losses_by_ratio(np.diag(np.quantile(spectrum, shares, method="inverted_cdf")))
        return cls(simulated, losses)


def risks_by_length(
    p: int,
    *,
    nonzero: int | None = None,
    estimators: Mapping[str, Estimator] | None = None,
    seed: Seed = 0,
) -> pd.DataFrame:
    """`risk_curve` for dense and for sparse means of the same lengths."""
    check_count("p", p, 3)
    nonzero = max(1, round(p / 20)) if nonzero is None else nonzero
    norms = np.linspace(0, 1, 25) ** 1.5 * 4 * np.sqrt(p)
    return _dense_and_sparse([(p, norms)], nonzero, estimators, seed)


def risks_by_dimension(
    most: int,
    *,
    signal: float = 1.0,
    estimators: Mapping[str, Estimator] | None = None,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Every mean is `signal` standard errors from zero, or one of them holds all that length."""
    check_count("most", most, 4)
    if not 0 <= signal < np.inf:
        raise ModelError(f"signal must be a finite number of at least 0, not {signal!r}.")
    sizes = np.unique(np.geomspace(3, most, 20).round().astype(int))
    return _dense_and_sparse([(p, signal * np.sqrt(p)) for p in sizes], 1, estimators, seed)


def _dense_and_sparse(
    points: Sequence[tuple[int, Any]],
    nonzero: int,
    estimators: Mapping[str, Estimator] | None,
    seed: Seed,
) -> pd.DataFrame:
    curve = partial(risk_curve, estimators or ESTIMATORS, reps=_REPS, random_seed=seed)
    tables = [
        curve(p=p, norm=norm, nonzero=count).assign(means=kind, nonzero=count or p)
        for kind, count in (("dense", None), ("sparse", nonzero))
        for p, norm in points
    ]
    return pd.concat(tables, ignore_index=True)


def losses_by_ratio(
    truth: Any,
    ratios: Sequence[float] | None = None,
    *,
    loss: str = "frobenius",
    reps: int = 10,
    seed: Seed = 0,
) -> pd.DataFrame:
    """`covariance_loss_curve`, with the settings that a figure of it has to state."""
    p = len(truth)
    ratios = [x for x in _RATIOS if x <= p / 3] if ratios is None else sorted(ratios)
    table = covariance_loss_curve(truth, ratios, loss=loss, reps=reps, random_seed=seed)
    return table.assign(p=p, reps=reps, kind=loss)
