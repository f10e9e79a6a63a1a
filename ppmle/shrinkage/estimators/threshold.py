"""Soft and hard thresholding, the named thresholds, and their exact risks."""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ppmle.arguments import Seed, check_choice
from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.estimators.rules import hard_rule, soft_rule
from ppmle.shrinkage.estimators.sure_shrink import sure_shrink, universal_threshold
from ppmle.shrinkage.problem import Loss, Noise, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

_NO_SURE = (
    "Hard thresholding jumps at the threshold, so Stein's identity does not hold and SURE "
    "would be too low. shrinkage.risk gives its exact risk at any true mean."
)


def soft_threshold(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    threshold: Any = "sure",
    loss: Loss = "squared",
    random_seed: Seed = 0,
) -> Shrinkage:
    """Move each estimate towards zero by a threshold, stopping at zero.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    threshold : float, array_like, "sure", "universal" or "minimax"
        A number in the units of `y`, or a way to choose a multiple of each standard error:
        "universal" is sqrt(2 log p), and "minimax" is Donoho and Johnstone's. "sure" minimises
        SURE, unless 1,000 or more entries look very sparse.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.
    random_seed : int or Generator, optional
        For the bootstrap that corrects `.sure` when the threshold is "sure". The estimate does not
        depend on it.

    Returns
    -------
    Shrinkage

    References
    ----------
    Donoho, D. L. and Johnstone, I. M. (1994). Ideal spatial adaptation by wavelet shrinkage.
        Biometrika, 81.
    Donoho, D. L. and Johnstone, I. M. (1995). Adapting to unknown smoothness via wavelet shrinkage.
        Journal of the American Statistical Association, 90.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.soft_threshold([3.0, -0.5, -2.0], 1.0, threshold=1.0).estimate
    array([ 2.,  0., -1.])
    """
    check_loss(loss)
    problem = read_problem(y, se, cov)
    noise, findings = problem.noise, []
    tuning: dict[str, Any] = {}
    if tuned := isinstance(threshold, str) and threshold == "sure":
        _require_several(problem.y.size, "sure")
        chosen, sparse, tuning["optimism"] = sure_shrink(problem, loss, random_seed)
        multiple: float | None = chosen
        cut = _in_units(chosen, noise)
        if sparse:
            findings.append("The data look too sparse for SURE, so the threshold is universal.")
    else:
        cut, multiple = _fixed(problem, threshold, soft=True)
    values = soft_rule(problem.y, threshold=cut)
    sure = noise.sure(values - problem.y, -1.0 * (np.abs(problem.y) <= cut), loss)
    return Shrinkage(
        problem=problem,
        values=values,
        method="Soft threshold",
        loss=loss,
        sure=sure + tuning.get("optimism", 0.0),
        tuning=_describe(problem, cut, multiple) | tuning,
        guarantee=None if tuned else _oracle_guarantee(problem, multiple, loss),
        findings=tuple(findings),
        rule=None if np.ndim(cut) else partial(soft_rule, threshold=cut),
    )


def hard_threshold(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    threshold: Any = "universal",
    loss: Loss = "squared",
) -> Shrinkage:
    """Set to zero each estimate that is no larger than a threshold.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    threshold : float, array_like, "universal" or "minimax"
        A number in the units of `y`, or a way to choose a multiple of each standard error:
        "universal" is sqrt(2 log p), and "minimax" is Donoho and Johnstone's.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.

    Returns
    -------
    Shrinkage
        Its SURE is withheld, because the rule jumps.

    References
    ----------
    Donoho, D. L. and Johnstone, I. M. (1994). Ideal spatial adaptation by wavelet shrinkage.
        Biometrika, 81.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.hard_threshold([3.0, -0.5, -2.0], 1.0, threshold=1.0).estimate
    array([ 3.,  0., -2.])
    """
    check_loss(loss)
    problem = read_problem(y, se, cov)
    cut, multiple = _fixed(problem, threshold, soft=False)
    return Shrinkage(
        problem=problem,
        values=hard_rule(problem.y, threshold=cut),
        method="Hard threshold",
        loss=loss,
        sure=np.nan,
        sure_withheld=_NO_SURE,
        tuning=_describe(problem, cut, multiple),
        rule=None if np.ndim(cut) else partial(hard_rule, threshold=cut),
    )


@cache
def minimax_threshold(p: int, *, soft: bool = True) -> float:
    """The multiple of the SE that minimises the worst ratio of the risk to 1/p + min(mu^2, 1)."""
    if soft:
        # The ratio peaks at mu = 0 and at infinity; the best threshold makes the two equal.
        def gap(t: float) -> float:
            return (p + 1) * float(_entry_risk(np.zeros(1), t, soft)[1][0]) - 1 - t**2

        return float(optimize.brentq(gap, 0, universal_threshold(p) + 1, xtol=1e-12))
    mean = np.linspace(0, 12, 2401)
    oracle = 1 / p + np.minimum(mean**2, 1)

    def worst(t: float) -> float:
        return float(np.max(_entry_risk(mean, t, soft)[1] / oracle))

    bounds = (0, universal_threshold(p) + 2)
    return float(optimize.minimize_scalar(worst, bounds=bounds, options={"xatol": 1e-8}).x)


def threshold_risk(
    truth: Problem, scored: Loss, *, soft: bool, threshold: Any, loss: Loss, random_seed: Seed = 0
) -> tuple[float, float] | None:
    """Squared bias and variance in the loss `scored`; None where there is no closed form."""
    noise = truth.noise
    tuned = soft and isinstance(threshold, str) and threshold == "sure"
    if tuned or (scored == "mahalanobis" and noise.cov is not None):
        return None
    cut, _ = _fixed(truth, threshold, soft=soft)
    bias, risk = _entry_risk(truth.y / noise.se, cut / noise.se, soft)
    return noise.weights(scored) @ bias**2, noise.weights(scored) @ (risk - bias**2)


def _entry_risk(mean: np.ndarray, t: Any, soft: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bias (up to its sign) and risk of thresholding N(mean, 1) at t."""
    mean = np.abs(mean)
    t = np.minimum(t, mean + 40)  # nothing survives beyond this, and infinity would give NaN
    offset = t if soft else 0.0
    upper, lower = t - mean, t + mean
    above, below = special.ndtr(-upper), special.ndtr(-lower)
    at_upper, at_lower = (np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) for edge in (upper, lower))
    inside = special.ndtr(upper) - below
    bias = at_upper - at_lower - offset * (above - below) - mean * inside
    edges = (upper - 2 * offset) * at_upper + (lower - 2 * offset) * at_lower
    return bias, (1 + offset**2) * (above + below) + edges + mean**2 * inside


def _fixed(problem: Problem, threshold: Any, *, soft: bool) -> tuple[Any, float | None]:
    """A threshold that does not depend on y: in its units, and as a multiple of the SE if any."""
    noise, p = problem.noise, problem.y.size
    if not isinstance(threshold, str):
        cut = problem.labels.entries(threshold, "threshold")
        problem.labels.require(cut >= 0, cut, "threshold", "it must be at least 0")
        if cut.ndim:
            return cut, None
        return float(cut), float(cut / noise.se[0]) if noise.equal else None
    if threshold == "sure":
        raise ModelError(f"threshold='sure' is for soft thresholding only. {_NO_SURE}")
    check_choice(
        "threshold", threshold, ("universal", "minimax") + ("sure",) * soft, "a number or "
    )
    _require_several(p, threshold)
    universal = threshold == "universal"
    multiple = universal_threshold(p) if universal else minimax_threshold(p, soft=soft)
    return _in_units(multiple, noise), multiple


def _require_several(p: int, threshold: str) -> None:
    if p < 2:
        raise DataError(f"threshold={threshold!r} needs at least 2 entries. Give a number instead.")


def _in_units(multiple: float, noise: Noise) -> Any:
    return multiple * (float(noise.se[0]) if noise.equal else noise.se)


def _describe(problem: Problem, cut: Any, multiple: float | None) -> dict[str, Any]:
    tuning = {"threshold": problem.labels.wrap(cut)}
    return tuning if multiple is None else tuning | {"threshold_in_se": multiple}


def _oracle_guarantee(problem: Problem, multiple: float | None, loss: Loss) -> str | None:
    p, noise = problem.y.size, problem.noise
    named = multiple in (universal_threshold(p), minimax_threshold(p))
    if not named or (loss == "mahalanobis" and noise.cov is not None):
        return None
    ratio = 1 + multiple**2 if multiple else 1
    return (
        f"risk within a factor {ratio:.3g} of an oracle that knows which means to set to zero, "
        "plus one average entry's risk. It beats the MLE only if the means are sparse"
    )
