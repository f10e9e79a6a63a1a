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

    Attributes:
        method: the estimator's name.
        loss: the loss that `sure`, `mle_risk` and `guarantee` refer to.
        tuning: the constants that were given or chosen.
        sure: Stein's unbiased estimate of the risk, allowing for any tuning that was chosen from
            the data. Being unbiased, it can be negative. NaN where it is withheld.
        rescored: SURE in total squared error, where `loss` is another and the rule gives both.
        sure_withheld: why `sure` is NaN; otherwise None.
        guarantee: what theory promises of this rule; None if nothing.
        findings: sentences that a reader of the numbers needs.
        rule: the fitted map from raw to shrunken values with its tuning held, where every entry
            shares one; otherwise None.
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
        """The loss against known true values; in this result's own loss unless one is given."""
        check_loss(loss := loss or self.loss)
        labels = self.problem.labels
        truth = labels.entries(truth, "truth")
        labels.require(np.isfinite(truth), truth, "truth", "it must be finite")
        return float(self.problem.noise.size(self.values - truth, loss))

    def summary(self) -> "pd.DataFrame":
        """A row for each entry: `y`, `se` and `estimate`."""
        import pandas as pd

        columns = {"y": self.problem.y, "se": self.problem.noise.se, "estimate": self.values}
        return pd.DataFrame(columns, index=self.problem.labels.index())

    def plot(self, *, truth: ArrayLike | None = None) -> "Figure":
        """A line from each raw estimate to its shrunken value."""
        return self._alone(truth).plot()

    def plot_rule(self) -> "Figure":
        """The shrunken estimates against the raw ones."""
        return self._alone(None).plot_rules()

    def save(
        self, path: str | PathLike, *, truth: ArrayLike | None = None, title: str | None = None
    ) -> Path:
        """Write one self-contained .html page, or the estimates as .csv, .md or .tex."""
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
