"""How far the likelihood is from the parabola that a Wald interval assumes.

The signed root r of the profile is adjusted for the nuisance parameters: by half the change, from
the maximum to the limit, in the log-determinant of their observed information, divided by r. That
is the nuisance term of Barndorff-Nielsen's (1986) r*, in Pierce and Peters's (1992) split of it,
without the sample-space derivatives. It is akin to the adjusted profile likelihood of Cox and Reid
(1987), and like theirs assumes that the nuisance parameters are nearly orthogonal to the one held.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ppmle.inference.intervals.wald_rules import MOST_BEND, MOST_MISSES
from ppmle.inference.solution.estimates import estimates_at
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Batch, Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima


@dataclass
class Shape(Batch):
    """For each problem and entry, the likelihood at the two Wald limits.

    `bend` is the larger gap between the signed root of the profile and the Wald line. `coverage`
    is what the interval would cover if the signed root were normal, once that is adjusted for the
    nuisance parameters (Cox-Reid): this sees the bias that many of them bring.
    """

    bend: Floats
    coverage: Floats
    shift: Floats  # the adjustment moves the signed root's centre by this,
    stretch: Floats  # and its critical value by this

    @property
    def only(self) -> "Shape":
        """The entries of a batch of one."""
        return Shape(self.bend[0], self.coverage[0], self.shift[0], self.stretch[0])

    def holds(self, ci_prob: float) -> Flags:
        """Whether the Wald interval can be quoted."""
        return (self.bend <= MOST_BEND) & (1 - self.coverage <= MOST_MISSES * (1 - ci_prob))


def profiled_shape(
    solution: Solution, objective: Objective, maxima: Maxima, entries: Indices, z: float
) -> Shape:
    """For regular `maxima` of a batch of data sets. The solution lends its model."""
    with np.errstate(all="ignore"):
        limits, starts, volume = _wald_limits(solution, maxima, entries, z)
        problems, which, _ = np.indices(limits.shape).reshape(3, -1)
        held = solution.constrain(
            objective.take(problems),
            starts.reshape(len(problems), -1),
            entries[which, None],
            limits.reshape(-1, 1),
        )
        factor = maxima.cov_factor[problems] if solution.warm_cov_factor is not None else None
        ends = maximise(
            held.objective,
            held.starts,
            held.free,
            cov_factor=factor,
            tolerance=1e-7,
            value_only=True,
        )
        drops = np.maximum(2 * (maxima.value[problems] - ends.value), 0)
        roots = np.where(held.reached, np.sqrt(drops), np.inf)
        roots = np.where(ends.found | np.isinf(roots), roots, np.nan).reshape(limits.shape)
        rank = int(solution.cov_factor.any(axis=0).sum()) - 1
        growth = _log_volume(ends.cov_factor, rank).reshape(limits.shape) - volume[:, :, None]
        # Along a run to infinity their variance is boundless, and its growth means nothing.
        measured = np.isfinite(growth) & ~maxima.recession.any(axis=1)[:, None, None]
        return _shape(roots, np.where(measured, growth, 0.0), z)


def screened_shape(solution: Solution, entries: Indices, z: float) -> Shape:
    """A quick stand-in from values alone, with the other parameters moved along straight lines."""
    maxima, quantities = solution.maxima, solution.quantities
    with np.errstate(all="ignore"):
        limits, starts, _ = _wald_limits(solution, maxima, entries, z, volumes=False)
        points = starts.reshape(2 * len(entries), -1)
        drops = 2 * (maxima.value[0] - solution.density.objective().value(points))
        reached = quantities.values(points)[np.arange(len(points)), np.repeat(entries, 2)]
        centre = limits.mean(axis=2, keepdims=True)
        stretch = (limits - centre) / (reached.reshape(limits.shape) - centre)
        return _shape(np.sqrt(drops).reshape(limits.shape) * stretch, np.zeros(limits.shape), z)


def _wald_limits(
    solution: Solution, maxima: Maxima, entries: Indices, z: float, *, volumes: bool = True
) -> tuple[Floats, Floats, Floats]:
    """The limits, points near their maximisers, and the others' log-volume at the maximum."""
    estimates = estimates_at(solution.quantities, maxima)
    se, sides = estimates.se[:, entries, None], np.array([-z, z])
    directions = estimates.slopes[:, entries] @ maxima.cov_factor / se
    paths = directions @ maxima.cov_factor.transpose(0, 2, 1)
    starts = maxima.point[:, None, None] + sides[:, None] * paths[:, :, None]
    volume = np.zeros(se.shape[:2])
    if volumes:
        others = maxima.cov_factor[:, None] - paths[..., None] * directions[:, :, None]
        volume = _log_volume(others, int(solution.cov_factor.any(axis=0).sum()) - 1)
    return estimates.estimate[:, entries, None] + se * sides, starts, volume


def _log_volume(factors: Floats, rank: int) -> Floats:
    singular_values = np.linalg.svd(np.nan_to_num(factors), compute_uv=False)
    return np.log(singular_values[..., :rank]).sum(axis=-1)


def _shape(roots: Floats, growth: Floats, z: float) -> Shape:
    adjusted = roots - growth / np.maximum(roots, 1e-3)
    return Shape(
        bend=np.abs(roots - z).max(axis=2),
        coverage=1 - ndtr(-adjusted).sum(axis=2),
        shift=(growth[..., 1] - growth[..., 0]) / (2 * z),
        stretch=growth.mean(axis=2) / z,
    )
