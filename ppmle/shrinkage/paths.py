"""SURE and the true risk at every amount of shrinkage, for the linear and the soft rule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ppmle.arguments import stream
from ppmle.shrinkage.estimators.rules import soft_rule
from ppmle.shrinkage.estimators.stein import ridge_risk
from ppmle.shrinkage.estimators.sure_shrink import universal_threshold
from ppmle.shrinkage.estimators.target import ShrinkageTarget, read_target
from ppmle.shrinkage.estimators.threshold import threshold_risk
from ppmle.shrinkage.problem import Problem
from ppmle.shrinkage.result import Shrinkage

if TYPE_CHECKING:
    import pandas as pd

_SHARES = np.arange(21) / 20
_MOST_THRESHOLDS = 40  # each a whole number of tenths of a standard error


@dataclass(frozen=True, eq=False)
class ShrinkagePath(ABC):
    """One family of rules on these estimates. Every amount is fixed in advance, not tuned."""

    problem: Problem
    truth: np.ndarray | None

    @property
    @abstractmethod
    def amounts(self) -> np.ndarray:
        """Those that are tabulated, from none upwards."""

    @abstractmethod
    def values(self, amount: float) -> np.ndarray:
        """The estimates, shrunk by this amount."""

    @abstractmethod
    def sure(self, amount: float) -> float:
        """In total squared error."""

    @abstractmethod
    def risk(self, means: Problem, amount: float) -> tuple[float, float] | None:
        """Squared bias and variance, if these are the true means."""

    @abstractmethod
    def _tuned_amount(self, result: Shrinkage) -> Any:
        """The amount that a result's tuning speaks of, or NaN."""

    def amount_of(self, result: Shrinkage) -> float | None:
        """The amount that gives this result's estimates, if it is of this family."""
        if np.ndim(amount := self._tuned_amount(result)):
            return None
        same = np.abs(self.values(amount) - result.values) <= 1e-6 * self.problem.noise.se
        return float(amount) if same.all() else None

    def simulated_at(self, truth: np.ndarray) -> Self:
        """The same family on other estimates, drawn around `truth` with these errors."""
        y = truth + self.problem.noise.colour(stream(0).standard_normal(truth.size))
        return replace(self, problem=replace(self.problem, y=y), truth=truth)

    @cached_property
    def table(self) -> "pd.DataFrame":
        """In total squared error, by amount: `sure` and, given the truth, `risk` and `loss`."""
        import pandas as pd

        columns = {"sure": [self.sure(x) for x in self.amounts]}
        if self.truth is not None:
            means = replace(self.problem, y=self.truth)
            columns["risk"] = [sum(self.risk(means, x) or [np.nan]) for x in self.amounts]
            columns["loss"] = [np.sum((self.values(x) - self.truth) ** 2) for x in self.amounts]
        return pd.DataFrame(columns, pd.Index(self.amounts, name="amount"))


@dataclass(frozen=True, eq=False)
class LinearPath(ShrinkagePath):
    """The amount is the share of the way to `target`, which James-Stein and ridge choose."""

    target: Any

    @property
    def amounts(self) -> np.ndarray:
        return _SHARES

    @cached_property
    def aim(self) -> ShrinkageTarget:
        return read_target(self.target, self.problem)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.aim.centre(self.problem.y, self.problem.noise)

    def values(self, amount: float) -> np.ndarray:
        return self.problem.y + amount * (self.centre - self.problem.y)

    def sure(self, amount: float) -> float:
        noise, step = self.problem.noise, self.values(amount) - self.problem.y
        saved = 2 * amount * self.aim.residual_risk(noise, "squared")
        return noise.mle_risk("squared") - saved + float(step @ step)

    def risk(self, means: Problem, amount: float) -> tuple[float, float] | None:
        penalty = amount / (1 - amount) if amount < 1 else np.inf
        return ridge_risk(means, "squared", penalty=penalty, target=self.target, loss="squared")

    def _tuned_amount(self, result: Shrinkage) -> Any:
        return 1 - result.tuning.get("factor", np.nan)


@dataclass(frozen=True, eq=False)
class ThresholdPath(ShrinkagePath):
    """The amount is the soft threshold, in each entry's standard errors."""

    @property
    def amounts(self) -> np.ndarray:
        most = 1.25 * max(universal_threshold(self.problem.y.size), 1)
        step = np.ceil(10 * most / _MOST_THRESHOLDS) / 10
        return np.round(np.arange(0, most + step, step), 1)

    def values(self, amount: float) -> np.ndarray:
        return soft_rule(self.problem.y, threshold=amount * self.problem.noise.se)

    def sure(self, amount: float) -> float:
        y, noise = self.problem.y, self.problem.noise
        zeroed = np.abs(y) <= amount * noise.se if amount else 0.0
        return noise.sure(self.values(amount) - y, -1.0 * zeroed, "squared")

    def risk(self, means: Problem, amount: float) -> tuple[float, float] | None:
        cut = amount * means.noise.se.reshape(means.labels.shape)
        return threshold_risk(means, "squared", soft=True, threshold=cut, loss="squared")

    def _tuned_amount(self, result: Shrinkage) -> Any:
        return result.tuning.get("threshold_in_se", np.nan)
