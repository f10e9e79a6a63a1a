"""Choosing a soft threshold by SURE (Donoho and Johnstone, 1995), and what the choice costs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import Seed, stream
from ppmle.errors import ModelError
from ppmle.shrinkage.estimators.rules import soft_rule
from ppmle.shrinkage.problem import Loss, Noise, Problem, check_loss, read_problem

if TYPE_CHECKING:
    import pandas as pd

# The guard takes means with mean(z^2) - 1 <= log2(p)^1.5 / sqrt(p) for sparse, and zeroes most of
# them at a risk of up to that many times the MLE's. From here on, that figure is below 1.
_FEWEST_FOR_GUARD = 1000


def universal_threshold(p: int) -> float:
    return float(np.sqrt(2 * np.log(p)))


def sure_shrink(problem: Problem, loss: Loss, seed: Seed) -> tuple[float, bool, float]:
    """The threshold in SEs, whether the guard for sparse data set it, and SURE's optimism there.

    The rule jumps in two ways that a divergence cannot see: between minima of SURE, and to the
    universal threshold where |z|^2 crosses the guard. Each adds to the optimism.
    """
    noise, p = problem.noise, problem.y.size
    z, weights = problem.y / noise.se, _separable_weights(noise, loss)
    guard, universal = p + np.sqrt(p) * np.log2(p) ** 1.5, universal_threshold(p)
    # A kernel stands in for the density of |z|^2 at the guard, at a third of its sd there.
    width = np.sqrt(4 * guard - 2 * p) / 3
    distance = (z @ z - guard) / width if p >= _FEWEST_FOR_GUARD else np.inf
    if distance < -6:
        return universal, True, 0.0
    best, optimism = float(_least_sure(z[None], weights, noise.equal)[0]), 0.0
    estimate = soft_rule(z, threshold=best)
    if distance < 6:
        # Stein's identity across a surface gains the density on it times the outward jump.
        outward = 2 * noise.times(z / noise.se) / noise.se
        jump = (weights * outward) @ (estimate - soft_rule(z, threshold=universal))
        optimism = float(2 * jump * np.exp(-(distance**2) / 2) / (np.sqrt(2 * np.pi) * width))
    if distance <= 0:
        return universal, True, optimism
    return best, False, optimism + _bootstrap_optimism(estimate, best, noise, loss, seed)


def sure_path(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    loss: Loss = "squared",
) -> "pd.DataFrame":
    """SURE of soft thresholding at 0 and at every `|y|/se`, where its local minima lie.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.

    Returns
    -------
    DataFrame
        With `threshold_in_se`, `sure` and `kept`. Each value is for a threshold fixed in advance,
        so the least of them understates the risk of choosing it.

    References
    ----------
    Donoho, D. L. and Johnstone, I. M. (1995). Adapting to unknown smoothness via wavelet shrinkage.
        Journal of the American Statistical Association, 90.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.sure_path([0.5, 3.0], 1.0)["sure"].tolist()
    [2.0, 0.5, 7.25]
    """
    import pandas as pd

    check_loss(loss)
    problem = read_problem(y, se, cov)
    noise, p = problem.noise, problem.y.size
    knots, sure = _path(problem.y[None] / noise.se, _separable_weights(noise, loss), noise.equal)
    columns = {
        "threshold_in_se": np.r_[0.0, knots[0]],
        "sure": np.r_[noise.mle_risk(loss), sure[0]],
        "kept": np.arange(p, -1, -1),
    }
    return pd.DataFrame(columns).drop_duplicates("threshold_in_se", keep="last", ignore_index=True)


def _separable_weights(noise: Noise, loss: Loss) -> np.ndarray:
    if loss == "mahalanobis" and noise.cov is not None:
        raise ModelError(
            "With correlated errors a threshold can be tuned only for loss='squared', because "
            "the Mahalanobis loss is not a sum over entries."
        )
    return noise.weights(loss)


def _path(z: np.ndarray, weights: np.ndarray, equal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The sorted |z| of each row and SURE at each, from one sort and running sums."""
    knots = np.abs(z)
    if equal:
        knots.sort()
        passed = np.arange(1.0, z.shape[1] + 1)
        passed *= weights[0]
    else:
        order = knots.argsort()
        knots, weights = np.take_along_axis(knots, order, 1), weights[order]
        passed = weights.cumsum(1)
    # In place from here: these arrays can hold tens of millions of entries.
    squares = knots**2
    sure = squares * weights
    sure.cumsum(1, out=sure)
    total = passed[..., -1:].copy()
    left = np.subtract(total, passed, out=passed)
    squares += 2
    squares *= left
    sure += squares
    sure -= total
    return knots, sure


def _least_sure(z: np.ndarray, weights: np.ndarray, equal: bool) -> np.ndarray:
    """For each row, the threshold with the least SURE between 0 and the universal one."""
    knots, sure = _path(z, weights, equal)
    sure[knots > universal_threshold(z.shape[1])] = np.inf
    best = np.arange(len(z)), sure.argmin(1)
    # Just above the knot, so that rounding cannot leave its entry a hair from zero.
    return np.where(sure[best] < weights.sum(), knots[best] * (1 + 1e-14), 0.0)


def _bootstrap_optimism(
    centre: np.ndarray, chosen: float, noise: Noise, loss: Loss, seed: Seed
) -> float:
    """How far SURE at its own minimum falls short of the loss, by a parametric bootstrap.

    The same shortfall at the fixed threshold has mean zero, and taking it off removes most of the
    noise. What remains grows more slowly than the risk, so large problems need few replicates.
    """
    p, weights = len(centre), noise.weights(loss)
    rng, shortfalls = stream(seed), []
    reps = int(np.clip(50_000 // p, 2, 200))
    batch = reps if p < 25_000 else 1
    for _ in range(reps // batch):
        z = rng.standard_normal((batch, p))
        if noise.cov is not None:
            z = noise.colour(z) / noise.se
        z += centre
        again = _least_sure(z, weights, noise.equal)[:, None]
        gap = _stein_gap(z, centre, again, weights) - _stein_gap(z, centre, chosen, weights)
        shortfalls.append(2 * gap.mean())
    return max(0.0, float(np.mean(shortfalls)))


def _stein_gap(z: np.ndarray, mean: np.ndarray, t: Any, weights: np.ndarray) -> np.ndarray:
    """The step's covariance with the noise, less its divergence: zero on average at a fixed t."""
    gap = np.clip(z, -t, t)
    gap *= mean - z
    gap += np.abs(z) <= t
    return np.vecdot(gap, weights)
