"""How often each limit of a Wald interval misses, from the signed roots there."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.intervals.wald_rules import LEAST_ROOT, MOST_ROOT
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Batch, Flags, Floats, Indices

SIDES = np.array([-1.0, 1.0])


@dataclass
class WaldRoots(Batch):
    """For each entry, the roots at its lower and upper Wald limit, with the lower's sign turned.

    If Wald's interval were exact, all would be the normal quantile z.
    """

    plain: Floats
    modified: Floats  # r*, or r where that is all there is

    @property
    def misses(self) -> Floats:
        """Each limit's one-sided p-value, which estimates how often it misses."""
        return ndtr(-self.modified)

    def bend(self, z: float) -> Floats:
        """The larger gap between the profile's signed root and the Wald line."""
        return np.abs(self.plain - z).max(axis=1)

    def holds(self, z: float) -> Flags:
        """Whether both tails are near enough to what they claim."""
        return _within(self.modified, z)

    def is_quadratic(self, z: float) -> Flags:
        """The same by r, which does not see the bias that the other parameters bring."""
        return _within(self.plain, z)


def _within(roots: Floats, z: float) -> Flags:
    return ((roots >= LEAST_ROOT * z) & (roots <= MOST_ROOT * z)).all(axis=1)


def wald_roots(
    roots: SignedRoots, entries: Indices, z: float, sets: Indices | None = None
) -> WaldRoots:
    """Of `entries[i]` in data set `sets[i]`."""
    sets = np.zeros(len(entries), int) if sets is None else sets
    estimate, se = (x[sets, entries, None] for x in (roots.estimates.estimate, roots.estimates.se))
    found = roots.at(np.repeat(entries, 2), (estimate + SIDES * z * se).ravel(), np.repeat(sets, 2))
    return WaldRoots(*(x.reshape(-1, 2) * SIDES for x in (found.plain, found.best)))


@np.errstate(all="ignore")
def screened_roots(solution: Solution, entries: Indices, z: float) -> WaldRoots:
    """A quick stand-in from values alone, with the other parameters moved along straight lines."""
    factor, se = solution.cov_factor, solution.se[entries, None]
    paths = (solution.slopes[entries] @ factor / se) @ factor.T
    points = (solution.point + z * SIDES[:, None] * paths[:, None]).reshape(2 * len(entries), -1)
    drops = 2 * (solution.value - solution.density.objective().value(points))
    reached = solution.quantities.values(points)[np.arange(len(points)), np.repeat(entries, 2)]
    short = z * SIDES * se / (reached.reshape(-1, 2) - solution.estimate[entries, None])
    roots = np.sqrt(drops).reshape(-1, 2) * short
    return WaldRoots(roots, roots.copy())
