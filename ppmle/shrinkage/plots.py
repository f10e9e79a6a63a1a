"""Figures that belong to no one result."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ppmle.arguments import Seed
from ppmle.report.shrinkage.amount import risks_plot
from ppmle.report.shrinkage.covariance import loss_curve
from ppmle.report.shrinkage.risk import plain_rules, risk_by_dimension, risk_by_length
from ppmle.shrinkage.estimators.threshold import soft_threshold
from ppmle.shrinkage.paths import ThresholdPath
from ppmle.shrinkage.risks import Estimator
from ppmle.shrinkage.theory import losses_by_ratio, risks_by_dimension, risks_by_length


def plot_risk(
    p: int = 20,
    *,
    nonzero: int | None = None,
    estimators: Mapping[str, Estimator] | None = None,
    random_seed: Seed = 0,
) -> Figure:
    """Draw risk against the length of the mean, with the MLE's line and the bounds.

    Parameters
    ----------
    p : int
        The number of means.
    nonzero : int, optional
        The mean is dense in one panel, and has this many entries in the other: by default, a
        twentieth.
    estimators : mapping of str to callable, optional
        Estimators by label, in place of James-Stein and the universal thresholds.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> figure = shrinkage.plot_risk(10)
    """
    table = risks_by_length(p, nonzero=nonzero, estimators=estimators, seed=random_seed)
    return risk_by_length(table, built_in=not estimators).figure


def plot_risk_by_dimension(
    most: int = 100,
    *,
    signal: float = 1.0,
    estimators: Mapping[str, Estimator] | None = None,
    random_seed: Seed = 0,
) -> Figure:
    """Draw risk against the number of means.

    Parameters
    ----------
    most : int
        The largest number.
    signal : float
        The means' root mean square, in standard errors.
    estimators : mapping of str to callable, optional
        Estimators by label, in place of James-Stein and the universal thresholds.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> figure = shrinkage.plot_risk_by_dimension(20)
    """
    table = risks_by_dimension(most, signal=signal, estimators=estimators, seed=random_seed)
    return risk_by_dimension(table, built_in=not estimators).figure


def plot_rules(threshold: float = 2.0, *, factor: float = 0.6) -> Figure:
    """Draw the linear, soft and hard rules beside the MLE's.

    Parameters
    ----------
    threshold : float
        Of the soft and hard rules.
    factor : float
        The linear rule's slope.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> figure = shrinkage.plot_rules(1.5)
    """
    return plain_rules(threshold, factor).figure


def plot_sure(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    truth: ArrayLike | None = None,
) -> Figure:
    """Draw SURE against the soft threshold.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    truth : array_like, optional
        The true means, to draw the true risk and the realised loss too.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> figure = shrinkage.plot_sure([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
    """
    result = soft_threshold(y, se, cov=cov)
    path = ThresholdPath(result.problem, result.problem.true_values(truth))
    return risks_plot(path, (result.method, result.tuning["threshold_in_se"])).figure


def plot_covariance_loss(
    truth: Any,
    ratios: Sequence[float] | None = None,
    *,
    loss: str = "frobenius",
    reps: int = 10,
    random_seed: Seed = 0,
) -> Figure:
    """Draw each covariance estimator's mean loss on normal samples against p/n.

    Parameters
    ----------
    truth : array_like or DataFrame
        The true covariance matrix.
    ratios : sequence of float, optional
        The values of p/n.
    loss : {"frobenius", "stein", "minimum_variance"}
        As in `covariance_loss`.
    reps : int
        The number of samples at each ratio.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> figure = shrinkage.plot_covariance_loss(np.diag(range(1, 11)), [0.2, 0.5], reps=2)
    """
    return loss_curve(losses_by_ratio(truth, ratios, loss=loss, reps=reps, seed=random_seed)).figure
