"""Rules that scale the distance from a target by one factor: James-Stein and ridge."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ppmle.arguments import check_choice
from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.estimators.rules import linear_rule
from ppmle.shrinkage.estimators.target import ShrinkageTarget, read_target
from ppmle.shrinkage.problem import Loss, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

_DOMINATES = "lower risk than the MLE in this loss, whatever the true means"


def james_stein(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    target: Any = "mean",
    positive_part: bool = True,
    loss: Loss | None = None,
) -> Shrinkage:
    """Shrink estimates towards a target by the James-Stein factor.

    It has lower risk than the MLE at every true mean. It needs three more entries than the target
    has coefficients.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    target : "mean", float or array_like
        What to shrink towards: the mean, a point, or a (p, k) matrix of covariates.
    positive_part : bool
        Never shrink past the target.
    loss : {"squared", "mahalanobis"}, optional
        The loss in which to beat the MLE. Unequal or correlated errors are whitened by default,
        which makes it "mahalanobis"; "squared" then gives Berger's rule.

    Returns
    -------
    Shrinkage

    References
    ----------
    James, W. and Stein, C. (1961). Estimation with quadratic loss. Proceedings of the Fourth
        Berkeley Symposium, 1.
    Berger, J. O. (1976). Admissible minimax estimation of a multivariate normal mean with arbitrary
        quadratic loss. Annals of Statistics, 4.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.james_stein([2.0, -1.0, 2.0, 1.0], 1.0, target=0.0).estimate
    array([ 1.6, -0.8,  1.6,  0.8])
    """
    problem = read_problem(y, se, cov)
    aim, loss = read_target(target, problem), _stein_loss(problem, loss)
    aim.require(3, "James-Stein")
    noise, centre = problem.noise, aim.centre(problem.y, problem.noise)
    residual, numerator = problem.y - centre, aim.free - 2
    # Either way the step is -numerator * direction / size, and the divergence has the same form.
    berger = loss == "squared" and not noise.equal
    direction = noise.solve(residual) if berger else residual
    size = float(noise.size(direction, "squared" if berger else "mahalanobis"))
    cap = _least_variance(problem) if berger else 1.0
    if positive_part and size * cap <= numerator:
        pull, gain = cap, 2 * cap * aim.free - cap**2 * size
    elif size > 0:
        pull, gain = numerator / size, numerator**2 / size
    else:
        raise DataError(
            "y lies exactly on the target, where the classical James-Stein factor is infinite. "
            "Use positive_part=True."
        )
    unit = noise.weights(loss)[0] if noise.equal else 1.0
    factor = 1 - pull
    rescored = np.nan
    if loss == "mahalanobis" and not noise.equal:
        # The pull falls as 1/size until it is capped, and that adds to the divergence.
        from_pull = 0.0 if pull == cap else 4 * pull / size
        rescored = noise.mle_risk("squared") - 2 * pull * aim.residual_risk(noise, "squared")
        rescored += (pull**2 + from_pull) * float(residual @ residual)
    return Shrinkage(
        problem=problem,
        values=problem.y - pull * direction if berger else centre + factor * residual,
        method=("Positive-part " if positive_part else "") + "James-Stein" + " (Berger)" * berger,
        loss=loss,
        sure=float(noise.mle_risk(loss) - unit * gain),
        rescored=rescored,
        tuning={"target": aim.name, "centre": problem.labels.wrap(centre)}
        | ({"pull": pull} if berger else {"factor": factor}),
        guarantee=_DOMINATES,
        rule=None if berger or centre.ndim else partial(linear_rule, factor=factor, centre=centre),
    )


def ridge(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    penalty: float | str = "sure",
    target: Any = 0.0,
    loss: Loss = "squared",
) -> Shrinkage:
    """Divide each estimate's distance from a target by 1 + `penalty`.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    penalty : float or "sure"
        At least 0, or "sure" for the one that minimises SURE.
    target : "mean", float or array_like
        What to shrink towards: the mean, a point, or a (p, k) matrix of covariates.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.

    Returns
    -------
    Shrinkage

    References
    ----------
    Hoerl, A. E. and Kennard, R. W. (1970). Ridge regression: biased estimation for nonorthogonal
        problems. Technometrics, 12.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.ridge([2.0, -1.0, 4.0], 1.0, penalty=1.0).estimate
    array([ 1. , -0.5,  2. ])
    """
    check_loss(loss)
    problem = read_problem(y, se, cov)
    aim, noise = read_target(target, problem), problem.noise
    aim.require(1, "Ridge")
    centre = aim.centre(problem.y, noise)
    residual = problem.y - centre
    size, movable = float(noise.size(residual, loss)), aim.residual_risk(noise, loss)
    tuned, optimism = _is_tuned(penalty), 0.0
    pull = movable / max(size, movable) if tuned else 1 - 1 / (1 + float(penalty))
    if tuned and pull < 1:
        # The chosen factor is a smooth function of y, so its derivative joins the divergence.
        spread = size
        if loss == "squared":
            spread = residual @ noise.times(residual) - np.sum((aim.basis @ residual) ** 2)
        optimism = 4 * pull * spread / size
    factor = 1 - pull
    chosen = (pull / factor if factor else np.inf) if tuned else float(penalty)
    return Shrinkage(
        problem=problem,
        values=centre + factor * residual,
        method="Ridge",
        loss=loss,
        sure=float(noise.mle_risk(loss) - 2 * pull * movable + pull**2 * size + optimism),
        tuning={"target": aim.name, "centre": problem.labels.wrap(centre)}
        | {"penalty": chosen, "factor": factor},
        rule=None if centre.ndim else partial(linear_rule, factor=factor, centre=centre),
    )


def james_stein_risk(
    truth: Problem, scored: Loss, *, target: Any, positive_part: bool, loss: Loss | None
) -> tuple[float, float] | None:
    """Squared bias and variance in the loss `scored`; None where there is no closed form."""
    aim = read_target(target, truth)
    aim.require(3, "James-Stein")
    if _stein_loss(truth, loss) == "squared" and not truth.noise.equal:
        return None
    return _radial_risk(truth, aim, scored, aim.free - 2, positive_part)


def ridge_risk(
    truth: Problem, scored: Loss, *, penalty: float | str, target: Any, loss: Loss
) -> tuple[float, float] | None:
    """Squared bias and variance in the loss `scored`; None where there is no closed form."""
    aim, noise = read_target(target, truth), truth.noise
    aim.require(1, "Ridge")
    if _is_tuned(penalty):
        radial = aim.free > 2 and (noise.equal or loss == "mahalanobis")
        return _radial_risk(truth, aim, scored, aim.free, True) if radial else None
    factor = 1 / (1 + float(penalty))
    distance = noise.size(truth.y - aim.centre(truth.y, noise), scored)
    saved = (1 - factor**2) * aim.residual_risk(noise, scored)
    return (1 - factor) ** 2 * distance, noise.mle_risk(scored) - saved


def _radial_risk(
    truth: Problem, aim: ShrinkageTarget, loss: Loss, c: float, positive_part: bool
) -> tuple[float, float] | None:
    """The risk of the factor 1 - c/S. S is a Poisson mixture of central chi-squares."""
    noise, d = truth.noise, aim.free
    if loss == "squared" and not noise.equal:
        return None
    distance = float(noise.size(truth.y - aim.centre(truth.y, noise), "mahalanobis"))
    counts, weights = _poisson(distance / 2)
    df, cut = d + 2 * counts, c if positive_part else 0.0

    def below(df: np.ndarray) -> np.ndarray:
        return special.chdtr(df, cut)

    def inverse_above(df: np.ndarray) -> np.ndarray:
        return special.chdtrc(df - 2, cut) / (df - 2)

    change = df * below(df + 2) - 2 * d * below(df) + c * (c - 2 * (d - 2)) * inverse_above(df)
    # E[h(S) z] = mu E[h(S')], where S' has two more degrees of freedom.
    bias_squared = distance * (weights @ (below(df + 2) + c * inverse_above(df + 2))) ** 2
    unit = noise.weights(loss)[0]
    return unit * bias_squared, unit * (truth.y.size + weights @ change - bias_squared)


def _poisson(rate: float) -> tuple[np.ndarray, np.ndarray]:
    """At most a few hundred counts, and weights that average a smooth function over a Poisson."""
    sd = np.sqrt(rate)
    if rate > 1e8:  # the log pmf has lost its digits, and the law is normal
        z = np.linspace(-8, 8, 33)
        counts, log_weights = rate + sd * z, -(z**2) / 2
    else:
        counts = np.arange(max(0, int(rate - 12 * sd)), rate + 12 * sd + 30, max(1, int(sd / 8)))
        log_weights = special.xlogy(counts, rate) - special.gammaln(counts + 1)
    return counts, special.softmax(log_weights)


def _stein_loss(problem: Problem, loss: Loss | None) -> Loss:
    if loss is None:
        return "squared" if problem.noise.equal else "mahalanobis"
    check_loss(loss)
    return loss


def _least_variance(problem: Problem) -> float:
    """The largest pull along Sigma^-1 (y - target) that takes no direction past the target."""
    noise = problem.noise
    return float(noise.se.min() ** 2 if noise.cov is None else np.linalg.eigvalsh(noise.cov)[0])


def _is_tuned(penalty: Any) -> bool:
    if isinstance(penalty, str):
        check_choice("penalty", penalty, ("sure",), "a number or ")
        return True
    if not (isinstance(penalty, Real) and float(penalty) >= 0):
        raise ModelError(f"penalty must be a number of at least 0, or 'sure', not {penalty!r}.")
    return False
