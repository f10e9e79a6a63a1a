"""The result of shrinking."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ppmle.shrinkage.problem import Loss, Problem, check_loss

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from ppmle.shrinkage.comparison import ShrinkageComparison

_LOSS_NAMES = {"squared": "total squared error", "mahalanobis": "Mahalanobis loss"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Shrinkage:
    """Shrunken estimates, and an estimate of their risk.

    Attributes
    ----------
    method : str
        The estimator's name.
    loss : str
        The loss that `sure`, `mle_risk` and `guarantee` refer to.
    tuning : mapping
        The constants that were given or chosen.
    sure : float
        Stein's unbiased estimate of the risk, allowing for any tuning that was chosen from the
        data. Being unbiased, it can be negative. NaN where it is withheld.
    rescored : float
        SURE in total squared error, where `loss` is another and the rule gives both.
    sure_withheld : str or None
        Why `sure` is NaN.
    guarantee : str or None
        What theory promises of this rule.
    findings : tuple of str
        Sentences that a reader of the numbers needs.
    rule : callable or None
        The fitted map from raw to shrunken values with its tuning held, where every entry shares
        one.

    References
    ----------
    Stein, C. (1981). Estimation of the mean of a multivariate normal distribution. Annals of
        Statistics, 9.

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
    >>> round(result.sure, 2), result.mle_risk
    (4.77, 5.0)
    """

    problem: Problem
    values: np.ndarray
    method: str
    loss: Loss
    sure: float
    tuning: Mapping[str, Any] = field(default_factory=dict)
    rescored: float = np.nan
    sure_withheld: str | None = None
    guarantee: str | None = None
    findings: tuple[str, ...] = ()
    rule: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def estimate(self) -> Any:
        """The shrunken estimates, shaped and labelled like `y`."""
        return self._labelled(self.values)

    @property
    def y(self) -> Any:
        """The raw estimates."""
        return self._labelled(self.problem.y)

    @property
    def se(self) -> Any:
        """The standard error of each raw estimate."""
        return self._labelled(self.problem.noise.se)

    @property
    def mle_risk(self) -> float:
        """The exact risk of the raw estimates, to set beside `sure`."""
        return self.problem.noise.mle_risk(self.loss)

    @property
    def squared_sure(self) -> float:
        """SURE in total squared error, whatever `loss` is. NaN where it is not known."""
        if self.loss == "squared":
            return self.sure
        noise = self.problem.noise
        return self.sure * float(noise.se[0]) ** 2 if noise.equal else self.rescored

    def realised_loss(self, truth: Any, *, loss: Loss | None = None) -> float:
        """The loss against known true values.

        Parameters
        ----------
        truth : array_like
            The true means.
        loss : {"squared", "mahalanobis"}, optional
            By default, this result's own.

        Returns
        -------
        float

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> round(result.realised_loss([2.0, 0.0, 2.0, 3.0, 1.0]), 2)
        2.37
        """
        check_loss(loss := loss or self.loss)
        truth = self.problem.labels.finite_entries(truth, "truth")
        return float(self.problem.noise.size(self.values - truth, loss))

    def summary(self) -> "pd.DataFrame":
        """Tabulate each entry before and after shrinking.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> result.summary().columns.tolist()
        ['y', 'se', 'estimate']
        """
        import pandas as pd

        columns = {"y": self.problem.y, "se": self.problem.noise.se, "estimate": self.values}
        return pd.DataFrame(columns, index=self.problem.labels.index())

    def plot(self, *, truth: ArrayLike | None = None) -> "Figure":
        """Draw a line from each raw estimate to its shrunken value.

        Parameters
        ----------
        truth : array_like, optional
            The true means, where they are known.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> figure = result.plot()
        """
        return self._alone(truth).plot()

    def plot_rule(self) -> "Figure":
        """Draw the shrunken estimates against the raw ones.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> figure = result.plot_rule()
        """
        return self._alone(None).plot_rules()

    def save(
        self, path: str | PathLike, *, truth: ArrayLike | None = None, title: str | None = None
    ) -> Path:
        """Write a page, or a table of the estimates.

        Parameters
        ----------
        path : str or Path
            Ending in .html for one self-contained page, or .csv, .md or .tex for the estimates.
        truth : array_like, optional
            The true means, where they are known.
        title : str, optional
            The page's title.

        Returns
        -------
        Path

        Examples
        --------
        >>> from ppmle import shrinkage
        >>> result = shrinkage.james_stein([3.0, -1.0, 2.0, 4.0, 0.0], 1.0)
        >>> path = result.save("estimates.csv")
        """
        return self._alone(truth).save(path, title=title)

    def _alone(self, truth: Any) -> "ShrinkageComparison":
        from ppmle.report.shrinkage.page import alone

        return alone(self, truth)

    def _labelled(self, flat: np.ndarray) -> Any:
        # A copy, so that the caller can edit it without changing this result.
        return self.problem.labels.wrap(flat.copy())

    def __repr__(self) -> str:
        sure = f"withheld. {self.sure_withheld}" if self.sure_withheld else f"{self.sure:.4g}"
        tuning = ", ".join(f"{name}={_brief(value)}" for name, value in self.tuning.items())
        lines = [
            f"{self.method}: {self.values.size} estimates",
            tuning and f"tuning: {tuning}",
            f"risk in {_LOSS_NAMES[self.loss]}: MLE {self.mle_risk:.4g}, SURE {sure}",
            self.guarantee and f"guarantee: {self.guarantee}",
            *(f"note: {finding}" for finding in self.findings),
            f"estimate: {np.array2string(self.values, precision=4, threshold=6)}",
        ]
        return "\n  ".join(line for line in lines if line)


def _brief(value: Any) -> str:
    if np.ndim(value):
        return f"<{np.size(value)} values>"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
