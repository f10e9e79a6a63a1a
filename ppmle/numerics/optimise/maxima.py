"""The outcome of a batch of searches, on the unconstrained scale."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics.batch import Batch
from ppmle.numerics.objective import Flags, Floats


@dataclass
class Maxima(Batch):
    """A maximum for each problem, with every way in which it fails to be a regular one."""

    point: Floats  # always finite: a run to infinity stops once nothing is left to gain
    value: Floats  # the value at `point`
    found: Flags  # false where the search ended with neither a maximum nor a diagnosis
    cov_factor: Floats  # root @ root.T is the covariance along the directions that are regular
    recession: Floats  # direction in which the value rises for ever, or zero
    null_directions: Floats  # columns are directions that the function does not determine, or zero
    nonsmooth: Flags  # coordinates that sit on a wall, a kink or a flat top
    nonregular_se: Flags  # smooth coordinates whose spread depends on a pinned or undetermined one
    unbounded: Flags  # whether the value grows without limit

    @classmethod
    def unfound(cls, points: Floats) -> "Maxima":
        """Searches that stand at `points` and have found nothing yet."""
        batch, size = points.shape
        return cls(
            point=np.array(points, float),
            value=np.full(batch, -np.inf),
            found=np.zeros(batch, bool),
            cov_factor=np.zeros((batch, size, size)),
            recession=np.zeros((batch, size)),
            null_directions=np.zeros((batch, size, size)),
            nonsmooth=np.zeros((batch, size), bool),
            nonregular_se=np.zeros((batch, size), bool),
            unbounded=np.zeros(batch, bool),
        )

    @property
    def regular(self) -> Flags:
        """Whether each is an interior maximum with positive-definite curvature."""
        weak = (
            self.recession.any(axis=1)
            | self.null_directions.any(axis=(1, 2))
            | self.nonsmooth.any(axis=1)
        )
        return self.found & ~weak & ~self.unbounded

    @property
    def unidentified(self) -> Flags:
        """The coordinates that move along a direction of recession or a null direction."""
        return (self.recession != 0) | self.null_directions.any(axis=2)

    @property
    def supremum(self) -> Floats:
        """The least upper bound of the function, or NaN where the search failed."""
        return np.where(self.unbounded, np.inf, np.where(self.found, self.value, np.nan))
