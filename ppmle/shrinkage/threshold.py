"""Soft and hard thresholding, the choice of threshold, and their exact risks."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize, special

from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.noise import Loss, Noise, Problem, check_loss, choose, read
from ppmle.shrinkage.result import Shrinkage
from ppmle.shrinkage.rules import hard_rule, soft_rule

if TYPE_CHECKING:
    import pandas as pd

_NO_SURE = (
    "Hard thresholding jumps at the threshold, so Stein's identity does not hold and SURE "
    "would be too low. shrinkage.risk gives its exact risk at any true mean."
)


def soft_threshold(
    y: Any,
    se: Any = None,
    *,
    cov: Any = None,
    threshold: Any = "sure",
    loss: Loss = "squared",
    random_seed: Any = 0,
) -> Shrinkage:
    """Move each entry towards zero by the threshold, stopping at zero.

    Args:
        threshold: a number (or one for each entry) in the units of `y`, or a way to choose a
            multiple of each entry's standard error: "universal" is sqrt(2 log p), "minimax" is
            Donoho and Johnstone's, and "sure" minimises SURE unless the data look very sparse.
        random_seed: for the bootstrap that corrects `.sure` when the threshold is "sure".
            The estimate does not depend on it.
    """
    check_loss(loss)
    problem = read(y, se, cov)
    noise, findings = problem.noise, []
    tuning: dict[str, Any] = {}
    if tuned := isinstance(threshold, str) and threshold == "sure":
        weights = _separable_weights(noise, loss)
        chosen, sparse = _tune(problem.y[None] / noise.se, weights, noise.equal)
        multiple: float | None = float(chosen[0])
        cut = _in_units(float(chosen[0]), noise)
        if sparse[0]:
            findings.append("The data look too sparse for SURE, so the threshold is universal.")
    else:
        cut, multiple = _fixed(problem, threshold, soft=True)
    values = soft_rule(problem.y, threshold=cut)
    sure = noise.sure(values - problem.y, -1.0 * (np.abs(problem.y) <= cut), loss)
    if tuned:
        tuning["optimism"] = _optimism(values / noise.se, chosen[0], noise, loss, random_seed)
        sure += tuning["optimism"]
    return Shrinkage(
        problem=problem,
        values=values,
        method="Soft threshold",
        loss=loss,
        sure=sure,
        tuning=_describe(problem, cut, multiple) | tuning,
        guarantee=None if tuned else _oracle_guarantee(problem, multiple, loss),
        findings=tuple(findings),
        rule=None if np.ndim(cut) else partial(soft_rule, threshold=cut),
    )


def hard_threshold(
    y: Any,
    se: Any = None,
    *,
    cov: Any = None,
    threshold: Any = "universal",
    loss: Loss = "squared",
) -> Shrinkage:
    """Set to zero each entry that is no larger than the threshold. SURE is withheld.

    `threshold` is as in `soft_threshold`, without "sure".
    """
    check_loss(loss)
    problem = read(y, se, cov)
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


def sure_path(y: Any, se: Any = None, *, cov: Any = None, loss: Loss = "squared") -> "pd.DataFrame":
    """SURE of soft thresholding at 0 and at every |y|/se, where its local minima lie.

    Columns: `threshold_in_se`, `sure` and `kept`. Each value is for a threshold fixed in
    advance, so the least of them understates the risk of choosing it.
    """
    import pandas as pd

    check_loss(loss)
    problem = read(y, se, cov)
    noise, p = problem.noise, problem.y.size
    knots, sure = _path(problem.y[None] / noise.se, _separable_weights(noise, loss), noise.equal)
    columns = {
        "threshold_in_se": np.r_[0.0, knots[0]],
        "sure": np.r_[noise.mle_risk(loss), sure[0]],
        "kept": np.arange(p, -1, -1),
    }
    return pd.DataFrame(columns).drop_duplicates("threshold_in_se", keep="last", ignore_index=True)


def universal_threshold(p: int) -> float:
    return float(np.sqrt(2 * np.log(p)))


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
    truth: Problem, scored: Loss, *, soft: bool, threshold: Any, loss: Loss, random_seed: Any = 0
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
    choose("threshold", threshold, ("universal", "minimax") + ("sure",) * soft, "a number or ")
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
    tuning = {"threshold": problem.labels.wrap(cut) if np.ndim(cut) else cut}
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


def _tune(z: np.ndarray, weights: np.ndarray, equal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Donoho and Johnstone's (1995) SureShrink threshold for each row, and if it is sparse."""
    p = z.shape[1]
    _require_several(p, "sure")
    universal = universal_threshold(p)
    sparse = np.vecdot(z, z) / p - 1 <= np.log2(p) ** 1.5 / np.sqrt(p)
    if sparse.all():
        return np.full(len(z), universal), sparse
    knots, sure = _path(z, weights, equal)
    sure[knots > universal] = np.inf
    best = np.arange(len(z)), sure.argmin(1)
    # Just above the knot, so that rounding cannot leave its entry a hair from zero.
    chosen = np.where(sure[best] < weights.sum(), knots[best] * (1 + 1e-14), 0.0)
    return np.where(sparse, universal, chosen), sparse


def _optimism(centre: np.ndarray, chosen: float, noise: Noise, loss: Loss, seed: Any) -> float:
    """How far SURE at its own minimum falls short of the loss, by a parametric bootstrap.

    The tuned rule jumps, so no derivative gives this. The same shortfall at the fixed threshold
    has mean zero, and taking it off removes most of the noise. What remains grows more slowly
    than the risk, so large problems need few replicates.
    """
    p, weights = len(centre), noise.weights(loss)
    rng, shortfalls = np.random.default_rng(seed), []
    reps = int(np.clip(50_000 // p, 2, 200))
    batch = reps if p < 25_000 else 1
    for _ in range(reps // batch):
        z = rng.standard_normal((batch, p))
        if noise.cov is not None:
            z = noise.colour(z) / noise.se
        z += centre
        again = _tune(z, weights, noise.equal)[0][:, None]
        gap = _stein_gap(z, centre, again, weights) - _stein_gap(z, centre, chosen, weights)
        shortfalls.append(2 * gap.mean())
    return max(0.0, float(np.mean(shortfalls)))


def _stein_gap(z: np.ndarray, mean: np.ndarray, t: Any, weights: np.ndarray) -> np.ndarray:
    """The step's covariance with the noise, less its divergence: zero on average at a fixed t."""
    gap = np.clip(z, -t, t)
    gap *= mean - z
    gap += np.abs(z) <= t
    return np.vecdot(gap, weights)
