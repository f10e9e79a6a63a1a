"""The three covariance estimators on the same data."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppmle.errors import DataError
from ppmle.formatting import format_number, format_percent
from ppmle.progress import methods_show_progress, progress
from ppmle.shrinkage.covariances import Covariance, covariance, covariance_loss, read_rows
from ppmle.shrinkage.labels import is_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

LABELS = {"mle": "MLE", "linear": "Linear Ledoit-Wolf", "nonlinear": "Non-linear Ledoit-Wolf"}


@methods_show_progress
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CovarianceComparison:
    """Three covariance estimates, as `compare_covariances` returns them.

    Attributes
    ----------
    estimates : mapping
        Each method's matrix, in the data's units.
    results : mapping of str to Covariance
        Each method's result for the columns as they were shrunk: in units of `scale`.
    scale : ndarray or None
        Each column's sd, where they were standardised.
    omitted : mapping of str to str
        The reason of each method that refused.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> x = np.random.default_rng(0).normal(size=(40, 5))
    >>> shrinkage.compare_covariances(x).estimates["linear"].shape
    (5, 5)
    """

    estimates: Mapping[str, Any]
    results: Mapping[str, Covariance]
    scale: np.ndarray | None
    truth: np.ndarray | None  # in the data's units and order
    omitted: Mapping[str, str]

    @property
    def true_eigenvalues(self) -> np.ndarray | None:
        """Ascending, in the units of `results`."""
        if self.truth is None:
            return None
        scale = np.ones(len(self.truth)) if self.scale is None else self.scale
        return np.linalg.eigvalsh(self.truth / np.outer(scale, scale))

    def summary(self) -> "pd.DataFrame":
        """Tabulate each method's extreme eigenvalues, and its losses if the truth is known.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import numpy as np
        >>> from ppmle import shrinkage
        >>> x = np.random.default_rng(0).normal(size=(40, 5))
        >>> shrinkage.compare_covariances(x).summary().columns.tolist()
        ['least', 'largest', 'condition']
        """
        import pandas as pd

        rows = {}
        for key, result in self.results.items():
            low, high = result.eigenvalues.min(), result.eigenvalues.max()
            rows[key] = {"least": low, "largest": high, "condition": high / low if low else np.inf}
            for loss in ("frobenius", "stein") if self.truth is not None else ():
                rows[key][loss] = covariance_loss(self.estimates[key], self.truth, loss=loss)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    @property
    def verdict(self) -> str:
        """How much shrinkage these data call for, and what it gained if the truth is known."""
        linear, table = self.results["linear"], self.summary()
        what = "zero correlations" if self.scale is not None else "a multiple of the identity"
        said = (
            f"With {len(linear.eigenvalues):,} columns and {linear.n:,} rows, linear Ledoit-Wolf "
            f"moves the MLE {format_percent(linear.intensity or 0.0, decimals=0)} of the way to "
            f"{what}."
        )
        if self.results["mle"].findings:
            said += " The MLE itself is singular."
        if "stein" in table:
            losses = (
                f"{format_number(x, digits=3)} ({LABELS[k]})" for k, x in table["stein"].items()
            )
            said += f" Against the true matrix, Stein's loss is {', '.join(losses)}."
        return said

    def plot(self) -> "Figure":
        """Draw each method's eigenvalues against the Marchenko-Pastur law.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import numpy as np
        >>> from ppmle import shrinkage
        >>> x = np.random.default_rng(0).normal(size=(40, 5))
        >>> figure = shrinkage.compare_covariances(x).plot()
        """
        from ppmle.report.shrinkage.covariance import eigenvalues

        return eigenvalues(self).figure

    def save(self, path: str | PathLike, *, title: str | None = None) -> Path:
        """Write one self-contained page.

        Parameters
        ----------
        path : str or Path
            Ending in .html.
        title : str, optional
            The page's title.

        Returns
        -------
        Path

        Examples
        --------
        >>> import numpy as np
        >>> from ppmle import shrinkage
        >>> x = np.random.default_rng(0).normal(size=(40, 5))
        >>> path = shrinkage.compare_covariances(x).save("covariance.html")
        """
        from ppmle.report.shrinkage.page import save_covariances

        return save_covariances(self, Path(path), title)

    def __repr__(self) -> str:
        from ppmle.report.shrinkage.tables import covariance_text

        return covariance_text(self)


@progress("Shrinking")
def compare_covariances(
    x: Any,
    *,
    truth: Any = None,
    standardise: bool = True,
    assume_centred: bool = False,
) -> CovarianceComparison:
    """Set the MLE of a covariance matrix beside both of Ledoit and Wolf's estimates.

    Parameters
    ----------
    x : array_like or DataFrame
        The data, of shape (n, p).
    truth : array_like or DataFrame, optional
        The true matrix, for each method's loss.
    standardise : bool
        Shrink the correlations, so that the columns' units do not matter. With False, the variances
        are shrunk towards each other too.
    assume_centred : bool
        The mean is known to be zero.

    Returns
    -------
    CovarianceComparison

    References
    ----------
    Ledoit, O. and Wolf, M. (2004). A well-conditioned estimator for large-dimensional covariance
        matrices. Journal of Multivariate Analysis, 88.
    Ledoit, O. and Wolf, M. (2020). Analytical nonlinear shrinkage of large-dimensional covariance
        matrices. Annals of Statistics, 48.

    Examples
    --------
    >>> import numpy as np
    >>> from ppmle import shrinkage
    >>> x = np.random.default_rng(0).normal(size=(40, 5))
    >>> list(shrinkage.compare_covariances(x).estimates)
    ['mle', 'linear', 'nonlinear']
    """
    data, scale = read_rows(x), None
    if standardise:
        scale = np.sqrt(np.mean((data - (0 if assume_centred else data.mean(axis=0))) ** 2, axis=0))
        if (flat := scale <= 1e-14 * np.abs(data).max(axis=0)).any():
            column = x.columns[flat.argmax()] if is_frame(x) else int(flat.argmax())
            raise DataError(f"Column {column!r} is constant, so it has no correlations. Drop it.")
    unit = np.ones(data.shape[1]) if scale is None else scale
    scaled = type(x)(data / unit, columns=x.columns) if is_frame(x) else data / unit
    results, omitted = {}, {}
    for key, label in LABELS.items():
        try:
            results[key] = covariance(scaled, method=key, assume_centred=assume_centred)
        except DataError as error:
            if key != "nonlinear":
                raise
            omitted[label] = str(error)
    if truth is not None:
        covariance_loss(results["linear"], truth)  # checks its shape, labels and definiteness
        truth = np.array(truth.loc[x.columns, x.columns] if is_frame(truth) else truth, float)
    return CovarianceComparison(
        estimates={key: x.estimate * np.outer(unit, unit) for key, x in results.items()},
        results=results,
        scale=scale,
        truth=truth,
        omitted=omitted,
    )
