"""SURE for the user's own estimator, by automatic differentiation where JAX can trace it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arguments import Seed, check_count, stream
from ppmle.shrinkage.problem import Loss, Problem, check_loss, read_problem
from ppmle.shrinkage.result import Shrinkage
from ppmle.shrinkage.risks import Estimator, bind, plain_se, unwrap

Map = Callable[[np.ndarray], np.ndarray]

_EXACT_UP_TO = 2000
_BATCH_ENTRIES = 2**20


def sure(
    estimator: Estimator,
    y: ArrayLike,
    se: ArrayLike | None = None,
    *,
    cov: ArrayLike | None = None,
    loss: Loss = "squared",
    probes: int = 64,
    random_seed: Seed = 0,
) -> Shrinkage:
    """Apply your own estimator, and estimate its risk by Stein's unbiased formula.

    Any tuning inside the estimator is differentiated too. If it is seen to jump within a few
    standard errors of `y`, SURE is withheld.

    Parameters
    ----------
    estimator : callable
        `f(y, se)`, which gets plain float64 arrays. One written with `jax.numpy` is differentiated
        exactly; one that JAX cannot trace, by central differences, and `findings` says so. One of
        this package's estimators returns its own result, if that is in `loss`.
    y : array_like, Series, DataFrame or DataArray
        The estimates. Labelled arguments are matched to them by label.
    se : float or array_like, optional
        Their standard errors: one for all, or one for each entry.
    cov : array_like, optional
        Their covariance matrix, in place of `se`.
    loss : {"squared", "mahalanobis"}
        The loss that the risk is measured in.
    probes : int
        Beyond 2,000 entries, the divergence is averaged over this many random directions.
    random_seed : int or Generator, optional
        For those directions, and the search for jumps.

    Returns
    -------
    Shrinkage

    References
    ----------
    Stein, C. (1981). Estimation of the mean of a multivariate normal distribution. Annals of
        Statistics, 9.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.sure(lambda y, se: y / 2, [2.0, 4.0], 1.0).sure
    5.0
    """
    check_loss(loss)
    check_count("probes", probes, 2)
    if unwrap(estimator)[0]:
        own: Shrinkage = estimator(y, se, cov=cov)
        if own.loss == loss:
            return own
    import jax

    problem, rng = read_problem(y, se, cov), stream(random_seed)
    with jax.enable_x64(True):
        evaluate, derive, findings = _differentiable(estimator, problem)
        values = evaluate(problem.y)
        withheld = _find_jump(evaluate, problem, rng)
        terms = [np.array([np.nan])]
        if withheld is None:
            batches = _directions(problem, probes, rng)
            terms = [problem.noise.inner(derive(batch), batch, loss) for batch in batches]
    each = np.concatenate(terms)
    if withheld is None and not np.isfinite(each).all():
        withheld = "The estimator's derivative is not finite at y."
    covariance = each.sum() if values.size <= _EXACT_UP_TO else each.mean()
    if withheld is None and values.size > _EXACT_UP_TO:
        error = 2 * each.std(ddof=1) / np.sqrt(probes)
        findings += (f"SURE used {probes} random directions, with standard error {error:.3g}.",)
    apparent = problem.noise.size(values - problem.y, loss) - problem.noise.mle_risk(loss)
    return Shrinkage(
        problem=problem,
        values=values,
        method=getattr(getattr(estimator, "func", estimator), "__name__", "Own estimator"),
        loss=loss,
        sure=np.nan if withheld else float(apparent + 2 * covariance),
        sure_withheld=withheld,
        findings=findings,
    )


def _differentiable(estimator: Estimator, problem: Problem) -> tuple[Map, Map, tuple[str, ...]]:
    """The estimator, its derivative at y along each row of a matrix, and what to tell the user."""
    import jax
    import jax.numpy as jnp

    y, se, shape = problem.y, plain_se(problem), problem.labels.shape

    def traced(flat: Any) -> Any:
        return jnp.ravel(estimator(flat.reshape(shape), se))

    try:
        _, tangent = jax.linearize(traced, jnp.asarray(y))
    except Exception as error:
        # NumPy, SciPy and pandas each fail on a tracer in their own way. A fault in the
        # function itself is raised again when it is called on a plain array.
        cause = type(error).__name__
    else:
        evaluate = bind(lambda values, se: estimator(jnp.asarray(values), se), problem)
        return evaluate, lambda rows: np.asarray(jax.vmap(tangent)(rows)), ()
    evaluate = bind(estimator, problem)
    # In standard errors; larger where y is so many of them from zero that rounding would show.
    step = 1e-6 * np.sqrt(max(1.0, np.abs(y / problem.noise.se).max()))

    def differences(rows: np.ndarray) -> np.ndarray:
        return np.array([evaluate(y + r) - evaluate(y - r) for r in step * rows]) / (2 * step)

    note = f"JAX could not trace the estimator ({cause}), so SURE used central differences."
    return evaluate, differences, (note,)


def _directions(problem: Problem, probes: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of rows whose outer products sum (or, for large p, average) to the covariance."""
    p = problem.y.size
    count, batch = p if p <= _EXACT_UP_TO else probes, max(1, _BATCH_ENTRIES // p)
    for start in range(0, count, batch):
        rows = min(batch, count - start)
        unit = np.eye(rows, p, start) if p <= _EXACT_UP_TO else rng.choice([-1.0, 1.0], (rows, p))
        yield problem.noise.colour(unit)


def _find_jump(evaluate: Map, problem: Problem, rng: np.random.Generator) -> str | None:
    """Why SURE is invalid, if the estimator jumps on a line through y.

    A derivative cannot see a jump. So each line is cut into pieces, and the piece whose change
    stands out is cut again: the change across a slope or a kink dies away, and a jump's stays.
    """
    y, se = problem.y, problem.noise.se
    floor = 1e-4 + 1e-13 * np.abs(y / se).max()
    signs = rng.choice([-1.0, 1.0], y.size)
    for pattern in (np.where(y < 0, -1.0, 1.0), signs, rng.permutation(signs)):
        direction = 4 * se * pattern * rng.uniform(0.5, 1, y.size)
        low, high = -1.0, 1.0
        for _ in range(12):
            knots = np.linspace(low, high, 9)
            change = np.diff([evaluate(y + t * direction) for t in knots], axis=0) / se
            excess = np.abs(change - np.median(change, axis=0))
            piece, entry = divmod(int(excess.argmax()), y.size)
            if excess[piece, entry] < floor:
                break
            low, high = knots[piece : piece + 2]
        else:
            return (
                f"The estimate of entry {problem.labels.entry(entry)} jumps by "
                f"{excess[piece, entry] * se[entry]:.3g} near y (or the estimator is random), so "
                "Stein's identity does not hold. shrinkage.risk can simulate its risk."
            )
    return None
