"""The limits to quote where Wald's do not hold: r*'s, or the bootstrap's where those miss."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import norm

from ppmle.errors import ModelError
from ppmle.inference.intervals.confidence_set import span_likely_values
from ppmle.inference.intervals.modified_root import SignedRoots, rstar_crossings
from ppmle.inference.intervals.root_bootstrap import REFITS, RootLaw, root_law
from ppmle.inference.intervals.wald_check import SIDES
from ppmle.inference.resampling.refit import Truth
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Batch, Flags, Floats, Indices

# In the root. In normal and exponential models, where r*'s own error is known, a correction
# r* - r of this size leaves an error of about 0.03, and a smaller one is not worth simulating.
LEAST_DOUBTFUL = 0.45
_LEAST_ERROR = 0.04  # of r*, to count as a miss: a tail of 2.5% is then outside 2.3% to 2.7%
_BEYOND_CHANCE = 2  # Monte Carlo errors


@dataclass
class SmallSampleLimits(Batch):
    """For each entry. The limits are the profile's where neither flag is set."""

    limits: Floats
    modified: Flags  # r* exists at both of its limits
    bootstrapped: Flags
    misses: Floats  # how often each of r*'s limits missed in simulation; NaN without one
    draws: Indices  # the data sets that were drawn for each limit


def small_sample_limits(
    solution: Solution, roots: SignedRoots, entries: Indices, z: float, simulated: int, refits: int
) -> SmallSampleLimits:
    """At most `simulated` entries, those whose r* corrects most, are checked by the bootstrap."""
    count = len(entries)
    limits, exists = rstar_crossings(solution, roots, entries, SIDES * z)
    held = np.where(np.isfinite(limits), limits, solution.estimate[entries, None])
    there = roots.at(np.repeat(entries, 2), held.ravel())
    plain, points = there.plain.reshape(-1, 2), there.points.reshape(count, 2, -1)
    modified = (exists & ~np.isnan(limits)).all(axis=1)
    # A limit at the end of the support cannot miss.
    reached = np.abs(there.modified.reshape(-1, 2) - SIDES * z) < _LEAST_ERROR
    inside = np.isfinite(limits + plain) & (reached | ~exists)
    corrections = np.where(inside, np.abs(plain - SIDES * z), 0.0).max(axis=1)
    doubt = np.where(modified | (roots.covariances is None), corrections, np.inf)
    found = SmallSampleLimits(
        limits, modified, np.zeros(count, bool), np.full((count, 2), np.nan), np.zeros(count, int)
    )
    critical = np.tile(SIDES * z, (count, 1))
    for row in np.argsort(-doubt, kind="stable")[: min(simulated, sum(doubt > LEAST_DOUBTFUL))]:
        # Where data cannot be drawn or refitted, or the entry cannot be held in them, r* stays.
        with suppress(ModelError):
            laws = {
                k: law_at(
                    solution, entries[row], points[row, k], exists[row, k], SIDES[k], z, refits
                )
                for k in np.flatnonzero(inside[row])
            }
            quantiles, missed = critical[row].copy(), not modified[row]
            for k, law in laws.items():
                quantiles[k] = SIDES[k] * law.quantile(ndtr(-z))
                found.draws[row], root = law.draws, SIDES[k] * plain[row, k]
                found.misses[row, k] = law.beyond(root) if exists[row, k] else np.nan
                missed |= rstar_misses(law, root, z)
            if laws and missed and np.isfinite(quantiles).all():
                found.bootstrapped[row], critical[row] = True, quantiles
    if (rows := np.flatnonzero(found.bootstrapped | ~modified)).size:
        unmodified = SignedRoots.of(solution, modified=False)
        again = rstar_crossings(solution, unmodified, entries[rows], critical[rows]).values
        at_edge = found.bootstrapped[rows, None] & ~inside[rows] & ~np.isnan(limits[rows])
        limits[rows] = np.where(at_edge, limits[rows], again)
    span_likely_values(solution, entries, np.full(count, z**2), limits)
    return found


def law_at(
    solution: Solution,
    entry: int,
    point: Floats,
    regular: bool,
    side: float,
    z: float,
    refits: int = REFITS,
) -> RootLaw:
    """The law of r at a restricted maximum. One on a boundary is no start for the refits."""
    values = solution.quantities.values(point[None])[0]
    truth = Truth(point, values, point if regular else solution.point)
    return root_law(solution, entry, truth, side, float(ndtr(-z)), refits)


def rstar_misses(law: RootLaw, root: float, z: float) -> bool:
    """Whether the tail beyond this root is not the nominal one, by a margin that matters."""
    gap = abs(ndtri(law.beyond(root)) + z)
    return bool(gap > max(_LEAST_ERROR, _BEYOND_CHANCE * law.error(root) / norm.pdf(z)))
