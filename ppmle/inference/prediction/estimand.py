"""Gives functions of the parameters to a solution, so that they get its limits and intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ppmle.arguments import critical_z
from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.inference.information.covariance import FitCovariance
from ppmle.inference.solution.derived import with_quantities
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.differences import STENCIL, central_slope
from ppmle.numerics.objective import Flags, Floats, Indices

_STEP = 1e-2  # standard errors
_LONGEST_STEP = 1e-2  # relative to a coordinate, for one whose standard error is vast


@dataclass(frozen=True)
class _Differenced(Quantities):
    """Slopes are differences along the `frame`, whose columns are each one step."""

    function: Callable[[Floats], Floats]
    name: str
    size: int
    frame: Floats
    numbers: Sequence[int]  # by which messages call the entries

    @cached_property
    def labels(self) -> Labels:
        dim = f"{self.name} entry"
        return Labels({self.name: (self.size,)}, {self.name: (dim,)}, {dim: self.numbers})

    def values(self, points: Floats) -> Floats:
        if not len(points):
            return np.empty((0, self.size))
        with np.errstate(all="ignore"):
            return self.function(points)

    @np.errstate(all="ignore")
    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        batch, size = points.shape
        moves = np.vstack([np.zeros(size), *(k * self.frame.T for k in STENCIL)])
        values = self.values((points[:, None] + moves).reshape(-1, size))
        values = values.reshape(batch, len(moves), self.size)
        # Less the centre, so that a quantity which does not move has a slope of exactly zero.
        parts = dict(zip(STENCIL, np.split(values[:, 1:], len(STENCIL), axis=1), strict=True))
        slopes = central_slope(parts.__getitem__).mT @ np.linalg.inv(self.frame)
        return values[:, 0], slopes if basis is None else slopes @ basis


def with_function(
    solution: Solution,
    name: str,
    function: Callable[[Floats], Floats],
    size: int,
    numbers: Indices | None = None,
) -> tuple[Solution, Indices]:
    """The solution with `size` more quantities, and their entries."""
    own = solution.quantities
    more = _Differenced(
        own.readout,
        own.covariates,
        function,
        name,
        size,
        _frame(solution),
        range(size) if numbers is None else numbers.tolist(),
    )
    return with_quantities(solution, more), own.labels.size + np.arange(size)


def with_predictors(solution: Solution, predicted: Predicted) -> tuple[Solution, Indices]:
    """Likewise, for each linear predictor of each cell."""

    def flat(points: Floats) -> Floats:
        return predicted.predictors(points).reshape(len(points), -1)

    return with_function(solution, "linear predictor", flat, predicted.centre.size)


def _frame(solution: Solution) -> Floats:
    """Steps of a fixed share of a standard error keep the digits of an ill-conditioned design.

    Elsewhere than at a regular maximum they follow the axes, to show which parameters matter.
    """
    room, maxima = _LONGEST_STEP * (1 + np.abs(solution.point)), solution.maxima
    if maxima.regular[0] and solution.cov_factor.any(axis=0).all():
        frame = _STEP * solution.cov_factor
        return frame / np.maximum((np.abs(frame) / room[:, None]).max(axis=0), 1)
    # The sd of each coordinate with the others held. Any without one gets a short step.
    precision = np.square(np.linalg.pinv(solution.cov_factor)).sum(axis=0)
    known = (precision > 0) & solution.cov_factor.any(axis=1)
    steps = np.where(known, _STEP / np.sqrt(np.where(known, precision, 1.0)), room / 100)
    return np.diag(np.minimum(steps, room / 10))


class Delta(NamedTuple):
    """For each of some quantities, what the delta method gives."""

    estimate: Floats
    se: Floats
    spread: Floats  # the standard error for an interval or a test, which clusters enlarge
    df: Floats
    state: np.ndarray

    @classmethod
    def of(
        cls,
        solution: Solution,
        entries: Indices,
        covariance: FitCovariance,
        variances: Floats | float,
    ) -> "Delta":
        """`variances` are those that the random effects add."""
        spread, df = (x[entries] for x in covariance.student(solution))
        se, more = covariance.errors(solution)[entries], np.sqrt(variances)
        estimate, state = solution.estimate[entries], solution.state[entries]
        return cls(estimate, np.hypot(se, more), np.hypot(spread, more), df, state)

    def withholding(self, unsettled: Flags) -> "Delta":
        """With these quantities marked as not identified."""
        if not unsettled.any():
            return self
        estimate, se, spread = (np.where(unsettled, np.nan, x) for x in self[:3])
        return Delta(
            estimate, se, spread, self.df, np.where(unsettled, State.UNDETERMINED, self.state)
        )

    def reach(self, ci_prob: float) -> Floats:
        """Half the width of each Wald interval."""
        if np.isinf(self.df).all():
            return critical_z(ci_prob) * self.spread
        return stdtrit(self.df, (1 + ci_prob) / 2) * self.spread
