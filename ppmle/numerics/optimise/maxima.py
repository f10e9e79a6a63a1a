"""The outcome of a batch of searches, on the unconstrained scale."""

from dataclasses import dataclass

import numpy as np

from ppmle.numerics.objective import Batch, Flags, Floats


@dataclass
class Maxima(Batch):
    """A maximum for each problem, with every way in which it fails to be a regular one."""

    point: Floats  # always finite: a run to infinity stops once nothing is left to gain
    value: Floats  # at `point`, or extrapolated to the end of a run that had to stop short
    found: Flags  # false where the search ended with neither a maximum nor a diagnosis
    cov_factor: Floats  # times its transpose, the covariance along the directions that are regular
    recession: Floats  # direction in which the value rises for ever, or zero
    null_directions: Floats  # columns are directions that the function does not determine, or zero
    nonsmooth: Flags  # coordinates that sit at a jump, a kink or a flat top
    nonregular_se: Flags  # coordinates whose spread depends on a non-smooth or undetermined one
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
        return self.found & ~self.unbounded & ~(self.unidentified | self.nonsmooth).any(axis=1)

    @property
    def se(self) -> Floats:
        """Each coordinate's standard error along the regular directions."""
        return np.linalg.norm(self.cov_factor, axis=2)

    @property
    def on_ridge(self) -> Flags:
        """Whether each has a null direction."""
        return self.null_directions.any(axis=(1, 2))

    @property
    def unidentified(self) -> Flags:
        """The coordinates that move along a direction of recession or a null direction."""
        return (self.recession != 0) | self.null_directions.any(axis=2)

    @property
    def supremum(self) -> Floats:
        """The least upper bound of the function, or NaN where the search failed."""
        return np.where(self.unbounded, np.inf, np.where(self.found, self.value, np.nan))
