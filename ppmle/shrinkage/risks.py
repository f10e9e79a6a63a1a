"""An estimator's risk at a known mean and along a family of means, and the bounds on it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import Seed, check_count, stream
from ppmle.errors import ModelError
from ppmle.progress import progress
from ppmle.shrinkage.bayes.estimator import empirical_bayes
from ppmle.shrinkage.estimators import linear_rules, stein, threshold
from ppmle.shrinkage.estimators.target import read_target
from ppmle.shrinkage.labels import as_floats
from ppmle.shrinkage.problem import Loss, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    import pandas as pd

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


@progress("Simulating the risk")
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
        bias_squared, variance, mcse = _simulate(estimator, truth, loss, reps, stream(random_seed))
    else:
        (bias_squared, variance), mcse, reps = map(float, parts), 0.0, 0
    return Risk(
        value=bias_squared + variance,
        mcse=mcse,
        bias_squared=bias_squared,
        variance=variance,
        mle_risk=truth.noise.mle_risk(loss),
        loss=loss,
        reps=reps,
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
    estimator: Estimator, truth: Problem, loss: Loss, reps: int, rng: np.random.Generator
) -> tuple[float, float, float]:
    """The squared bias, the variance, and the Monte Carlo error of their sum."""
    estimate, noise = bind(estimator, truth), truth.noise
    losses, total_error = np.empty(reps), np.zeros_like(truth.y)
    for rep in range(reps):
        error = estimate(truth.y + noise.colour(rng.standard_normal(truth.y.size))) - truth.y
        losses[rep] = noise.size(error, loss)
        total_error += error
    value = float(losses.mean())
    # The square of the average error holds variance / reps as well as the squared bias.
    bias_squared = float(reps * noise.size(total_error / reps, loss) - value) / (reps - 1)
    bias_squared = max(bias_squared, 0.0)
    return bias_squared, value - bias_squared, float(losses.std(ddof=1) / np.sqrt(reps))


@progress("Simulating the risks")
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
    """Total squared-error risk along a family of true means.

    Parameters
    ----------
    estimators : mapping of str to callable
        Each as in `risk`, by label.
    p : int or list of int
        The number of means.
    norm : float or list of float
        The length of the vector of means.
    nonzero : int, optional
        How many equal entries share that length. By default, all.
    se : float
        Every entry's standard error.
    reps : int
        The number of simulations, where no closed form exists.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    DataFrame
        With `estimator`, `p`, `norm`, the fields of `Risk`, and the bounds for James-Stein towards
        zero (NaN below p = 3) and for universal soft thresholding.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> curve = shrinkage.risk_curve({"JS": shrinkage.james_stein}, p=10, norm=[0, 5], nonzero=1)
    >>> curve["value"].round(2).tolist()
    [2.27, 8.24]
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
    """An upper bound on James-Stein's risk.

    Towards zero with unit errors it is `2 + (p-2)|mu|^2 / (p-2 + |mu|^2)`.

    Parameters
    ----------
    mean : array_like
        The true means.
    se : float or array_like, optional
        The estimates' standard errors.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    target : "mean", float or array_like
        What to shrink towards: the mean, a point, or a (p, k) matrix of covariates.

    Returns
    -------
    float
        In the Mahalanobis loss if the errors differ, and otherwise in squared error.

    References
    ----------
    James, W. and Stein, C. (1961). Estimation with quadratic loss. Proceedings of the Fourth
        Berkeley Symposium, 1.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.james_stein_bound(np.zeros(10), 1.0, target=0.0)
    2.0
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
    """An upper bound on the risk of soft thresholding at the universal threshold.

    With unit errors it is 1 + (2 log p + 1) sum(min(mu^2, 1)).

    Parameters
    ----------
    mean : array_like
        The true means.
    se : float or array_like, optional
        The estimates' standard errors.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.

    Returns
    -------
    float
        In total squared error.

    References
    ----------
    Donoho, D. L. and Johnstone, I. M. (1994). Ideal spatial adaptation by wavelet shrinkage.
        Biometrika, 81.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.soft_threshold_bound(np.zeros(100), 1.0)
    1.0
    """
    truth = read_problem(mean, se, cov, name="mean")
    variance = truth.noise.se**2
    oracle = np.minimum(truth.y**2, variance).sum()
    return float(variance.mean() + (2 * np.log(truth.y.size) + 1) * oracle)
