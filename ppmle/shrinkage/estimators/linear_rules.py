"""Linear rules C y: any matrix, and the diagonal one that is minimax over a box."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ppmle.shrinkage.estimators.rules import linear_rule
from ppmle.shrinkage.problem import Loss, Noise, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

_ROUNDING = 1e-8


def linear(
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    matrix: ArrayLike,
    cov: ArrayLike | None = None,
    loss: Loss = "squared",
) -> Shrinkage:
    """Apply a fixed matrix to the estimates, and check whether that is admissible.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    matrix : array_like
        Of shape (p, p). It must not have been chosen from `y`; for one that was, pass the whole
        procedure to `sure`.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.

    Returns
    -------
    Shrinkage
        `tuning["admissible"]` holds the verdict, and `findings` the reasons against.

    References
    ----------
    Cohen, A. (1966). All admissible linear estimates of the mean vector. Annals of Mathematical
        Statistics, 37.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.linear([1.0, 2.0, 3.0], 1.0, matrix=np.eye(3)).tuning["admissible"]
    False
    """
    check_loss(loss)
    problem = read_problem(y, se, cov)
    noise, matrix = problem.noise, problem.labels.matrix(matrix, "matrix", square=True)
    values = matrix @ problem.y
    shocks = noise.colour(np.eye(len(matrix)))
    responses = shocks @ matrix.T
    covariance = noise.inner(responses, shocks, loss).sum()
    faults = _faults(noise.whiten(responses))
    return Shrinkage(
        problem=problem,
        values=values,
        method="Linear",
        loss=loss,
        sure=float(noise.size(values - problem.y, loss) + 2 * covariance - noise.mle_risk(loss)),
        tuning={"degrees_of_freedom": float(np.trace(matrix)), "admissible": not faults},
        guarantee=None if faults else "admissible: no estimator has lower risk at every mean",
        findings=tuple(f"The rule is inadmissible: {fault}." for fault in faults),
    )


def _faults(whitened: np.ndarray) -> list[str]:
    """Which of Cohen's (1966) conditions for admissibility the whitened matrix breaks."""
    if np.abs(whitened - whitened.T).max() > _ROUNDING:
        return ["the matrix times the errors' covariance is not symmetric"]
    eigenvalues, faults = linalg.eigvalsh(whitened), []
    low, high = eigenvalues[0], eigenvalues[-1]
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        faults.append(f"its eigenvalues run from {low:.4g} to {high:.4g}, outside [0, 1]")
    if (ones := int(np.sum(np.abs(eigenvalues - 1) <= _ROUNDING))) > 2:
        faults.append(f"{ones} eigenvalues equal 1, and James-Stein improves on 3 or more")
    return faults


def minimax_linear(
    y: ArrayLike, se: ArrayLike | None = None, *, bound: ArrayLike, cov: ArrayLike | None = None
) -> Shrinkage:
    """The linear rule with the least worst-case squared error, for bounded means.

    With correlated errors it is minimax among the linear rules that act entry by entry.

    Parameters
    ----------
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    bound : float or array_like
        The largest that each true mean can be, in absolute value.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.

    Returns
    -------
    Shrinkage

    References
    ----------
    Donoho, D. L., Liu, R. C. and MacGibbon, B. (1990). Minimax risk over hyperrectangles, and
        implications. Annals of Statistics, 18.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.minimax_linear([1.0, -2.0], 1.0, bound=2.0).estimate
    array([ 0.8, -1.6])
    """
    problem = read_problem(y, se, cov)
    noise, factor = problem.noise, _minimax_factor(problem, bound)
    values = factor * problem.y
    worst = float(factor @ noise.se**2)
    shared = np.ptp(factor) == 0
    return Shrinkage(
        problem=problem,
        values=values,
        method="Minimax linear",
        loss="squared",
        sure=noise.sure(values - problem.y, factor - 1, "squared"),
        tuning={
            "factor": float(factor[0]) if shared else problem.labels.wrap(factor),
            "worst_case_risk": worst,
        },
        guarantee=f"risk at most {worst:.4g} if every true mean is within its bound",
        rule=partial(linear_rule, factor=factor[0]) if shared else None,
    )


def _minimax_factor(problem: Problem, bound: ArrayLike) -> np.ndarray:
    bound = problem.labels.entries(bound, "bound")
    problem.labels.require(bound >= 0, bound, "bound", "a bound on |mu| must be at least 0")
    with np.errstate(divide="ignore"):
        return 1 / (1 + (problem.noise.se / bound) ** 2)


def linear_risk(
    truth: Problem, scored: Loss, *, matrix: ArrayLike, loss: Loss
) -> tuple[float, float]:
    """Squared bias and variance in the loss `scored`."""
    matrix = truth.labels.matrix(matrix, "matrix", square=True)
    return _matrix_risk(matrix, truth.y, truth.noise, scored)


def minimax_linear_risk(truth: Problem, scored: Loss, *, bound: ArrayLike) -> tuple[float, float]:
    """Squared bias and variance in the loss `scored`."""
    noise, factor = truth.noise, _minimax_factor(truth, bound)
    if noise.cov is not None:
        return _matrix_risk(np.diag(factor), truth.y, noise, scored)
    return noise.size((1 - factor) * truth.y, scored), factor**2 @ noise.weights(scored)


def _matrix_risk(
    matrix: np.ndarray, mean: np.ndarray, noise: Noise, loss: Loss
) -> tuple[float, float]:
    responses = noise.colour(np.eye(len(matrix))) @ matrix.T
    return noise.size(matrix @ mean - mean, loss), noise.size(responses, loss).sum()
