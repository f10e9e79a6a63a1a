"""Figures that belong to no one result. Each imports matplotlib only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ppmle.arguments import Seed
from ppmle.shrinkage.estimators.threshold import soft_threshold
from ppmle.shrinkage.risks import Estimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_risk(
    p: int = 20,
    *,
    nonzero: int | None = None,
    estimators: Mapping[str, Estimator] | None = None,
    random_seed: Seed = 0,
) -> "Figure":
    """Risk against the length of the mean, with the MLE's line and the bounds.

    The mean is dense in one panel, and has `nonzero` entries (a twentieth) in the other.
    `estimators`, by label, replace James-Stein and the universal thresholds.
    """
    from ppmle.report.shrinkage.risk import risk_by_length

    return risk_by_length(p, nonzero=nonzero, estimators=estimators, seed=random_seed).figure


def plot_risk_by_dimension(
    most: int = 100,
    *,
    signal: float = 1.0,
    estimators: Mapping[str, Estimator] | None = None,
    random_seed: Seed = 0,
) -> "Figure":
    """Risk against p, up to `most`, where the means' root mean square is `signal` SEs."""
    from ppmle.report.shrinkage.risk import risk_by_dimension

    return risk_by_dimension(most, signal=signal, estimators=estimators, seed=random_seed).figure


def plot_rules(threshold: float = 2.0, *, factor: float = 0.6) -> "Figure":
    """The linear, soft and hard rules at these constants, beside the MLE's."""
    from ppmle.report.shrinkage.risk import plain_rules

    return plain_rules(threshold, factor).figure


def plot_sure(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    truth: ArrayLike | None = None,
) -> "Figure":
    """SURE against the soft threshold, with the realised loss if the `truth` is given."""
    from ppmle.report.shrinkage.figures import sure_curve

    result = soft_threshold(y, se, cov=cov)
    return sure_curve(result, result.problem.true_values(truth)).figure


def plot_covariance_loss(
    truth: Any,
    ratios: Sequence[float] | None = None,
    *,
    loss: str = "frobenius",
    reps: int = 10,
    random_seed: Seed = 0,
) -> "Figure":
    """Each covariance estimator's mean loss against p/n, on normal samples from `truth`."""
    from ppmle.report.shrinkage.covariance import loss_curve

    return loss_curve(truth, ratios, loss=loss, reps=reps, seed=random_seed).figure
