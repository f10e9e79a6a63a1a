"""The risk of an estimator at a known mean: exact where a closed form exists, else simulated."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import Seed, check_count, stream
from ppmle.errors import ModelError
from ppmle.shrinkage.bayes.estimator import empirical_bayes
from ppmle.shrinkage.estimators import linear_rules, stein, threshold
from ppmle.shrinkage.labels import as_floats
from ppmle.shrinkage.problem import Loss, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

Estimator = Callable[..., Any]

_CLOSED_FORMS: dict[Estimator, Callable[..., tuple[float, float] | None] | None] = {
    stein.james_stein: stein.james_stein_risk,
    stein.ridge: stein.ridge_risk,
    linear_rules.linear: linear_rules.linear_risk,
    linear_rules.minimax_linear: linear_rules.minimax_linear_risk,
    threshold.soft_threshold: partial(threshold.threshold_risk, soft=True),
    threshold.hard_threshold: partial(threshold.threshold_risk, soft=False),
    empirical_bayes: None,
}


@dataclass(frozen=True, kw_only=True)
class Risk:
    """An expected loss, as `risk` returns it.

    Attributes
    ----------
    value : float
        The sum of `bias_squared` and `variance`.
    mcse : float
        Its Monte Carlo standard error.
    mle_risk : float
        The exact risk of the raw estimates, in the same `loss`.
    reps : int
        The number of simulations; 0 where the value is exact.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> found = shrinkage.risk(shrinkage.james_stein, np.zeros(10), 1.0)
    >>> found.value < found.mle_risk, found.mcse
    (True, 0.0)
    """

    value: float
    mcse: float
    bias_squared: float
    variance: float
    mle_risk: float
    loss: Loss
    reps: int  # 0 where the value is exact


def risk(
    estimator: Estimator,
    mean: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    loss: Loss = "squared",
    reps: int = 2000,
    random_seed: Seed = None,
) -> Risk:
    """An estimator's expected loss at a known mean: exact if it can be, else simulated.

    Parameters
    ----------
    estimator : callable
        One of this package's, a `functools.partial` of one, or any `f(y, se)`.
    mean : array_like
        The true means.
    se : float or array_like, optional
        The estimates' standard errors.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.
    reps : int
        The number of simulations, where no closed form exists.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    Risk

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> from functools import partial
    >>> classical = partial(shrinkage.james_stein, target=0.0, positive_part=False)
    >>> round(shrinkage.risk(classical, np.zeros(10), 1.0).value, 6)
    2.0
    """
    check_loss(loss)
    check_count("reps", reps, 2)
    truth = read_problem(mean, se, cov, name="mean")
    function, options = unwrap(estimator)
    closed_form = _CLOSED_FORMS[function] if function else None
    parts = closed_form(truth, loss, **options) if closed_form else None
    if parts is None:
        return _simulate(bind(estimator, truth), truth, loss, reps, random_seed)
    bias_squared, variance = map(float, parts)
    return Risk(
        value=bias_squared + variance,
        mcse=0.0,
        bias_squared=bias_squared,
        variance=variance,
        mle_risk=truth.noise.mle_risk(loss),
        loss=loss,
        reps=0,
    )


def unwrap(estimator: Estimator) -> tuple[Estimator | None, dict[str, Any]]:
    """The built-in behind `estimator` and all its options; None for the user's own function."""
    if not callable(estimator):
        raise ModelError(
            f"estimator must be a function, such as shrinkage.james_stein, not {estimator!r}."
        )
    function, given = estimator, {}
    if isinstance(estimator, partial) and not estimator.args:
        function, given = estimator.func, estimator.keywords
    if not any(function is known for known in _CLOSED_FORMS):
        return None, {}
    if "se" in given or "cov" in given:
        raise ModelError("Give se or cov= to this call, not to the estimator's partial.")
    try:
        call = inspect.signature(function).bind(None, **given)
    except TypeError as error:
        raise ModelError(f"{function.__name__}: {error}. Set options with partial.") from error
    call.apply_defaults()
    if call.arguments.get("loss") is not None:
        check_loss(call.arguments["loss"])
    return function, {k: v for k, v in call.arguments.items() if k not in ("y", "se", "cov")}


def plain_se(problem: Problem) -> Any:
    """The `se` that a user's function is given: a float if all are equal, else an array."""
    noise = problem.noise
    return float(noise.se[0]) if noise.equal else noise.se.reshape(problem.labels.shape).copy()


def bind(estimator: Estimator, problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    """`estimator` as a checked function from a flat y to a flat estimate."""
    labels, se, cov = problem.labels, plain_se(problem), problem.noise.cov
    if unwrap(estimator)[0]:
        errors = {"se": se} if cov is None else {"cov": cov}
        return lambda y: estimator(labels.wrap(y), **errors).values

    def call(y: np.ndarray) -> np.ndarray:
        result = estimator(y.reshape(labels.shape).copy(), se)
        result = result.estimate if isinstance(result, Shrinkage) else result
        values = as_floats(result, "The estimator's result")
        if values.shape != labels.shape:
            raise ModelError(
                f"The estimator returned shape {values.shape} for a y of shape {labels.shape}. "
                "It must return one estimate for each entry."
            )
        values = values.ravel()
        labels.require(np.isfinite(values), values, "The estimator's result", "it must be finite")
        return values

    return call


def _simulate(
    estimate: Callable[[np.ndarray], np.ndarray], truth: Problem, loss: Loss, reps: int, seed: Seed
) -> Risk:
    rng, noise = stream(seed), truth.noise
    losses, total_error = np.empty(reps), np.zeros_like(truth.y)
    for rep in range(reps):
        error = estimate(truth.y + noise.colour(rng.standard_normal(truth.y.size))) - truth.y
        losses[rep] = noise.size(error, loss)
        total_error += error
    value = float(losses.mean())
    # The square of the average error holds variance / reps as well as the squared bias.
    bias_squared = float(reps * noise.size(total_error / reps, loss) - value) / (reps - 1)
    bias_squared = max(bias_squared, 0.0)
    return Risk(
        value=value,
        mcse=float(losses.std(ddof=1) / np.sqrt(reps)),
        bias_squared=bias_squared,
        variance=value - bias_squared,
        mle_risk=noise.mle_risk(loss),
        loss=loss,
        reps=reps,
    )
