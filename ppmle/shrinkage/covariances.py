"""Covariance matrices when p/n is not small: the MLE, and Ledoit and Wolf's shrinkage of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg

from ppmle.arguments import Seed, check_choice, check_count, stream
from ppmle.errors import DataError, ModelError
from ppmle.shrinkage.labels import EstimateLabels, as_floats, is_frame
from ppmle.shrinkage.problem import read_problem

if TYPE_CHECKING:
    import pandas as pd

_METHODS = ("mle", "linear", "nonlinear")
_LOSSES = ("frobenius", "stein", "minimum_variance")
_ROOT5 = np.sqrt(5)
_LEAST_FOR_KERNEL = 12  # below this the kernel reaches negative eigenvalues
_LIFTED = (
    "p is so close to n that the analytical formula fails for the smallest eigenvalues, so they "
    "were raised to the level of their neighbours."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Covariance:
    """An estimated covariance matrix. Every method keeps the sample eigenvectors.

    Attributes
    ----------
    estimate : ndarray or DataFrame
        The matrix; a DataFrame if the data were one.
    sample_eigenvalues : ndarray
        The MLE's eigenvalues, ascending.
    eigenvalues : ndarray
        What each of those became.
    ratio : float
        p over the degrees of freedom, which is the Marchenko-Pastur law's parameter.
    intensity : float or None
        The weight on the scaled identity, for "linear".
    findings : tuple of str
        Sentences that a reader of the numbers needs.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> x = np.random.default_rng(0).normal(size=(40, 5))
    >>> shrinkage.covariance(x).estimate.shape
    (5, 5)
    """

    method: str
    n: int
    ratio: float
    intensity: float | None
    findings: tuple[str, ...]
    estimate: Any = field(repr=False)
    eigenvalues: np.ndarray = field(repr=False)
    sample_eigenvalues: np.ndarray = field(repr=False)


def covariance(x: Any, *, method: str = "linear", assume_centred: bool = False) -> Covariance:
    """Estimate a covariance matrix, with or without shrinkage.

    Parameters
    ----------
    x : array_like or DataFrame
        The data, of shape (n, p).
    method : {"linear", "nonlinear", "mle"}
        Ledoit and Wolf's two estimators shrink towards equal variances, so the columns should be in
        comparable units. The MLE has divisor n.
    assume_centred : bool
        The mean is known to be zero.

    Returns
    -------
    Covariance

    References
    ----------
    Ledoit, O. and Wolf, M. (2004). A well-conditioned estimator for large-dimensional covariance
        matrices. Journal of Multivariate Analysis, 88.
    Ledoit, O. and Wolf, M. (2020). Analytical nonlinear shrinkage of large-dimensional covariance
        matrices. Annals of Statistics, 48.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.covariance([[1, 0], [-1, 0], [0, 2], [0, -2]], method="mle").eigenvalues
    array([0.5, 2. ])
    """
    check_choice("method", method, _METHODS)
    data = read_rows(x)
    (n, p), dof = data.shape, len(data) - (not assume_centred)
    data = data if assume_centred else data - data.mean(axis=0)
    if not data.any():
        raise DataError("Every column of x is constant, so there is no covariance to estimate.")
    mle = data.T @ data / n
    sample, vectors = linalg.eigh(mle)
    sample[sample < p * np.finfo(float).eps * sample[-1]] = 0
    values, intensity, findings = sample, None, []
    if method == "linear":
        intensity = _linear_intensity(data, sample)
        values = (1 - intensity) * sample + intensity * sample.mean()
    elif method == "nonlinear":
        values = _nonlinear(sample * n / dof, dof)
        if abs(p - dof) <= 2 * dof ** (1 / 3):
            values = _lift_smallest(values, dof)
            findings.append(_LIFTED)
    if not values.all() and (rank := _rank(mle)) < p:
        findings.append(
            f"The estimate is singular, with rank {rank} of {p}. The normal "
            "likelihood has no finite maximum there."
        )
    # The MLE is formed directly: eigenvalues lose the small variances of badly scaled columns.
    estimate = mle if method == "mle" else (vectors * values) @ vectors.T
    estimate = (estimate + estimate.T) / 2
    return Covariance(
        method=method,
        n=n,
        ratio=p / dof,
        intensity=intensity,
        findings=tuple(findings),
        estimate=type(x)(estimate, index=x.columns, columns=x.columns) if is_frame(x) else estimate,
        eigenvalues=values,
        sample_eigenvalues=sample,
    )


def read_rows(x: Any) -> np.ndarray:
    """Checked (n, p) data."""
    data = as_floats(x, "x")
    if data.ndim != 2 or len(data) < 2 or not data.size:
        raise DataError(f"x must have shape (n, p) with n at least 2, not {data.shape}.")
    EstimateLabels.of(x, data.shape, "x").require(np.isfinite(data), data, "x", "it must be finite")
    return data


def _rank(matrix: np.ndarray) -> int:
    """The rank of the correlations, which does not depend on the columns' units."""
    sd = np.sqrt(np.diag(matrix))
    sd[sd == 0] = 1
    return int(np.linalg.matrix_rank(matrix / np.outer(sd, sd), hermitian=True))


def _linear_intensity(data: np.ndarray, sample: np.ndarray) -> float:
    """The sample covariance's sampling error, as a share of its distance from the target."""
    n = len(data)
    distance = np.sum((sample - sample.mean()) ** 2)
    error = (np.sum(np.vecdot(data, data) ** 2) / n - sample @ sample) / n
    return 1.0 if error >= distance else float(max(error, 0) / distance)


def _nonlinear(sample: np.ndarray, n: int) -> np.ndarray:
    """Shrink each eigenvalue by a kernel estimate of their density and its Hilbert transform."""
    p = len(sample)
    if n < _LEAST_FOR_KERNEL:
        raise DataError(
            f"Non-linear shrinkage needs at least {_LEAST_FOR_KERNEL} degrees of freedom, and x "
            f"has {n}. Use method='linear'."
        )
    values = sample[max(0, p - n) :]
    if not values.all():
        raise DataError(
            f"x has rank {np.count_nonzero(values)} where {len(values)} is expected. Drop constant "
            "or collinear columns and repeated rows, rescale the columns, or use method='linear'."
        )
    width = values * n ** (-1 / 3)
    u = (values[:, None] - values) / width
    density = np.mean(3 / (4 * _ROOT5) * np.maximum(1 - u**2 / 5, 0) / width, axis=1)
    hilbert = np.mean(_kernel_hilbert(u) / width, axis=1)
    if p <= n:
        scale = np.pi * p / n * values
        return values / ((scale * density) ** 2 + (1 - p / n - scale * hilbert) ** 2)
    at_zero = np.mean(_kernel_hilbert(-values / width) / width)
    null = np.full(p - n, n / (np.pi * (p - n) * at_zero))
    return np.r_[null, 1 / (np.pi**2 * values * (density**2 + hilbert**2))]


def _lift_smallest(values: np.ndarray, n: int) -> np.ndarray:
    """Floor the bottom of the spectrum, where each eigenvalue's kernel holds only itself.

    Near p = n the formula leaves those close to zero, which ruins the inverse. Their true
    variances level off instead, so the next ones up stand in for them.
    """
    count = int(np.ceil(n ** (1 / 3)))
    end = max(0, len(values) - n) + count
    floor = np.median(values[end : end + 2 * count])
    return np.r_[np.maximum(values[:end], floor), values[end:]]


def _kernel_hilbert(u: np.ndarray) -> np.ndarray:
    """The Hilbert transform of the Epanechnikov kernel with variance 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log = np.log(np.abs((_ROOT5 - u) / (_ROOT5 + u)))
        near = -0.3 * u + 3 / (4 * _ROOT5) * (1 - u**2 / 5) * np.where(np.isfinite(log), log, 0)
        # Far out those two terms cancel to rounding error; the moments' series does not.
        far = -(1 + (1 + 15 / 7 / u**2) / u**2) / u
    return np.where(np.abs(u) > 100, far, near) / np.pi


def marchenko_pastur_edges(ratio: float, *, variance: float = 1.0) -> tuple[float, float]:
    """The limits of the non-zero sample eigenvalues of independent columns.

    Parameters
    ----------
    ratio : float
        The number of columns over the number of rows, p/n.
    variance : float
        The true variance of every column.

    Returns
    -------
    tuple of float

    References
    ----------
    Marchenko, V. A. and Pastur, L. A. (1967). Distribution of eigenvalues for some sets of random
        matrices. Mathematics of the USSR-Sbornik, 1.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.marchenko_pastur_edges(0.25)
    (0.25, 2.25)
    """
    for name, value in (("ratio", ratio), ("variance", variance)):
        if not 0 < value < np.inf:
            raise ModelError(f"{name} must be positive and finite, not {value!r}.")
    return variance * (1 - ratio**0.5) ** 2, variance * (1 + ratio**0.5) ** 2


def marchenko_pastur(x: Any, ratio: float, *, variance: float = 1.0) -> np.ndarray:
    """The limiting density of the sample eigenvalues of independent columns.

    Parameters
    ----------
    x : array_like
        The eigenvalues at which to evaluate it.
    ratio : float
        The number of columns over the number of rows, p/n.
    variance : float
        The true variance of every column.

    Returns
    -------
    ndarray
        Above a ratio of 1 it integrates to 1/ratio: the remaining eigenvalues are exactly zero.

    References
    ----------
    Marchenko, V. A. and Pastur, L. A. (1967). Distribution of eigenvalues for some sets of random
        matrices. Mathematics of the USSR-Sbornik, 1.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> shrinkage.marchenko_pastur([1.0, 3.0], 0.25).round(3)
    array([0.616, 0.   ])
    """
    low, high = marchenko_pastur_edges(ratio, variance=variance)
    x = as_floats(x, "x")
    height = np.sqrt(np.maximum((high - x) * (x - low), 0))
    return height / (2 * np.pi * variance * ratio * np.where(x > 0, x, 1))


def covariance_loss(estimate: Any, truth: Any, *, loss: str = "frobenius") -> float:
    """The loss per dimension of an estimated covariance matrix.

    Parameters
    ----------
    estimate : Covariance, array_like or DataFrame
    truth : array_like or DataFrame
        The true covariance matrix.
    loss : {"frobenius", "stein", "minimum_variance"}
        Squared error, twice the Kullback-Leibler divergence, or the excess variance of the
        portfolio that the estimate would choose. The last two are infinite for a singular estimate.

    Returns
    -------
    float
        0 at the truth.

    References
    ----------
    James, W. and Stein, C. (1961). Estimation with quadratic loss. Proceedings of the Fourth
        Berkeley Symposium, 1.
    Ledoit, O. and Wolf, M. (2020). Analytical nonlinear shrinkage of large-dimensional covariance
        matrices. Annals of Statistics, 48.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.covariance_loss(3 * np.eye(2), np.eye(2))
    4.0
    """
    check_choice("loss", loss, _LOSSES)
    estimate = estimate.estimate if isinstance(estimate, Covariance) else estimate
    truth, labels = _read_truth(truth)
    if labels.template is None:
        estimate = as_floats(estimate, "estimate")
    estimate, p = labels.matrix(estimate, "estimate", square=True), len(truth)
    if loss == "frobenius":
        return float(np.sum((estimate - truth) ** 2) / p)
    relative = linalg.eigvalsh(estimate, truth)
    if relative[0] <= 1e-12 * relative[-1]:
        return np.inf
    if loss == "stein":
        return float(np.mean(relative - np.log(relative) - 1))
    inverse = linalg.inv(estimate)
    achieved = p * np.sum(inverse @ truth * inverse) / np.trace(inverse) ** 2
    return float(achieved - p / np.trace(linalg.inv(truth)))


def _read_truth(truth: Any) -> tuple[np.ndarray, EstimateLabels]:
    """A checked covariance matrix, and its labels."""
    values = as_floats(truth, "truth")
    if values.ndim != 2:
        raise DataError(f"truth must be a covariance matrix, but has shape {values.shape}.")
    zeros = np.zeros(len(values))
    if is_frame(truth):
        problem = read_problem(type(truth)(zeros, index=truth.index)[0], None, truth, name="truth")
    else:
        problem = read_problem(zeros, None, truth := values, name="truth")
    return problem.labels.matrix(truth, "truth", square=True), problem.labels


def covariance_loss_curve(
    truth: Any,
    ratios: Sequence[float],
    *,
    loss: str = "frobenius",
    reps: int = 20,
    random_seed: Seed = None,
) -> "pd.DataFrame":
    """Each covariance estimator's mean loss on normal samples, against p/n.

    Parameters
    ----------
    truth : array_like or DataFrame
        The true covariance matrix.
    ratios : sequence of float
        The values of p/n.
    loss : {"frobenius", "stein", "minimum_variance"}
        As in `covariance_loss`.
    reps : int
        The number of samples at each ratio.
    random_seed : int or Generator, optional
        Makes the simulation repeatable.

    Returns
    -------
    DataFrame
        With `ratio` (the p/n that was used), `n`, `method`, `loss` and `mcse`. The non-linear
        method has no row where n is too small for it.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> shrinkage.covariance_loss_curve(np.eye(10), [0.5], reps=2)["method"].tolist()
    ['mle', 'linear', 'nonlinear']
    """
    import pandas as pd

    check_count("reps", reps, 2)
    truth, rng, rows = _read_truth(truth)[0], stream(random_seed), []
    p, factor = len(truth), linalg.cholesky(truth)
    for ratio in ratios:
        if not 0 < ratio <= p / 2:
            raise ModelError(f"Each ratio must lie in (0, {p / 2:g}] for p = {p}, not {ratio!r}.")
        n = round(p / ratio)
        methods = _METHODS if n > _LEAST_FOR_KERNEL else _METHODS[:2]
        losses = np.empty((len(methods), reps))
        for rep in range(reps):
            x = rng.standard_normal((n, p)) @ factor
            fits = (covariance(x, method=method) for method in methods)
            losses[:, rep] = [covariance_loss(fit, truth, loss=loss) for fit in fits]
        for method, each in zip(methods, losses, strict=True):
            mcse = each.std(ddof=1) / np.sqrt(reps) if np.isfinite(each).all() else np.nan
            rows.append((p / n, n, method, each.mean(), mcse))
    return pd.DataFrame(rows, columns=["ratio", "n", "method", "loss", "mcse"])
