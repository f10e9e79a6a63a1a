"""The parametric bootstrap of the signed root under the constraint, for one tail of one entry.

Data are drawn at the restricted maximum, and the law of r there replaces the standard normal
(DiCiccio, Martin and Stern 2001). It is exact where r is a pivot, however many the other
parameters are.

A tail quantile needs tens of thousands of data sets, which are cheap to draw and dear to refit. So
they are sampled in two phases (Neyman 1938). All are ranked by a guess of r that takes two
gradients, and cut into strata, which are finest where the tail begins. One of each is refitted, and
stands for its stratum. A poor guess costs precision and brings no bias.
"""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import norm, rankdata

from ppmle.arguments import DEFAULT_SEED, stream
from ppmle.bridge.simulation.endogenous import refuse_endogenous_data
from ppmle.bridge.simulation.responses import simulate_data
from ppmle.errors import NotApplicable
from ppmle.inference.information.covariance import regular_basis
from ppmle.inference.resampling.refit import Truth, lr_at_truth, worst_case
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats, Indices

REFITS = 400  # for each tail, unless the user gives `reps`
_PILOTS = 48  # further refits, which show how to guess r
_LEAST_FITTED = 0.9  # of the pilots. With fewer, failed refits would fill the tail
_MOST_DRAWS, _MOST_VALUES = 2**15, 2**22
_INTEGRATION = 4  # times fewer are drawn where each gradient integrates random effects out
_EVEN_SHARE = 0.15  # of the strata are spread over all the data sets, in case the guess is poor
_LEAST_SPREAD = 0.15  # of the other strata about the tail's start, in standard deviations of r
_TIE = 5  # decimals to which the roots of discrete data count as equal


@dataclass(frozen=True)
class RootLaw:
    """The simulated law of r, with its sign turned so that the tail in question is the upper."""

    roots: Floats  # in the order of their strata
    weights: Floats
    draws: int

    def beyond(self, root: float) -> float:
        """The tail's probability. Half of a tie counts, as r* has it for discrete data."""
        return float(np.interp(root, *self._survival()))

    def quantile(self, tail: float) -> float:
        """The root with this probability beyond it. Infinite if failed refits fill the tail."""
        roots, survival = self._survival()
        return float(np.interp(-tail, -survival, roots, right=np.inf))

    def error(self, root: float) -> float:
        """The Monte Carlo error of `beyond`. Neighbouring strata show that within each."""
        tail, changes = self.beyond(root), np.diff(self.roots > root)
        within = np.sum(changes * self.weights[1:] * self.weights[:-1]) / 2
        return float(np.sqrt(within + tail * (1 - tail) / self.draws))

    def _survival(self) -> tuple[Floats, Floats]:
        roots, places = np.unique(self.roots.round(_TIE), return_inverse=True)
        masses = np.bincount(places, self.weights)
        finite = np.isfinite(roots)
        return roots[finite], (1 - masses.cumsum() + masses / 2)[finite]


@np.errstate(all="ignore")
def root_law(
    solution: Solution, entry: int, truth: Truth, side: float, tail: float, refits: int = REFITS
) -> RootLaw:
    """Of `side` times the entry's signed root at `truth`, in data that are drawn there.

    The seed is always the same, so that a quoted limit does not depend on the user's.
    """
    density, rng = solution.density, stream(DEFAULT_SEED, "signed root")
    refuse_endogenous_data(density)
    values = max(density.observations.count or 0, sum(map(np.size, density.data.responses)))
    draws = min(_MOST_DRAWS // (_INTEGRATION if density.is_marginal else 1), _MOST_VALUES // values)
    draws = max(int(draws), 4 * refits)
    batch = Replicates(density, draws, *simulate_data(density, truth.point, draws, rng))

    def roots(items: Indices) -> Floats:
        data = jax.tree.map(lambda x, own: x[items] if own else x, batch.data, batch.batched)
        some = Replicates(density, len(items), data, batch.batched)
        _, estimates, lr = lr_at_truth(some, truth, solution.fixed, np.array([[entry]]))
        errors = truth.values[entry] - estimates.estimate[:, entry]
        return worst_case(np.copysign(np.sqrt(lr[:, 0]), side * errors))

    scores = _efficient_scores(solution, entry, truth, batch)
    if np.isfinite(pilots := roots(np.arange(_PILOTS))).mean() < _LEAST_FITTED:
        raise NotApplicable("Too many of the simulated data sets could not be fitted.")
    guesses, spread = _guessed_roots(scores, pilots)
    edges = _strata(draws, refits, tail, spread)
    chosen = np.argsort(guesses, kind="stable")[rng.integers(edges[:-1], edges[1:])]
    return RootLaw(roots(chosen), np.diff(edges) / draws, draws)


def _efficient_scores(solution: Solution, entry: int, truth: Truth, batch: Replicates) -> Floats:
    """The entry's efficient score at the truth, and after a scoring step in the other parameters.

    Each is given as normal scores of its ranks.
    """
    basis, points = regular_basis(solution), np.tile(truth.point, (batch.count, 1))
    scores = batch.objective.value_and_grad(points)[1] @ basis
    inverse = np.linalg.pinv(scores.T @ scores / batch.count, hermitian=True)
    slope = solution.quantities.slopes(truth.point[None])[1][0, entry] @ basis
    efficient = inverse @ slope
    steps = scores @ (inverse - np.outer(efficient, efficient) / (slope @ efficient)) @ basis.T
    stepped = batch.objective.value_and_grad(points + np.nan_to_num(steps))[1] @ basis
    both = np.nan_to_num(np.column_stack([scores @ efficient, stepped @ efficient]))
    return ndtri((rankdata(both, axis=0) - 0.5) / batch.count)


def _guessed_roots(scores: Floats, pilots: Floats) -> tuple[Floats, float]:
    """The regression of the pilots' roots on their scores, and the share of r's sd that is left."""
    design, known = np.column_stack([np.ones(len(scores)), scores]), np.isfinite(pilots)
    guesses = design @ np.linalg.lstsq(design[:_PILOTS][known], pilots[known])[0]
    left = np.std((pilots - guesses[:_PILOTS])[known]) / np.std(pilots[known])
    return guesses, float(np.nan_to_num(left, nan=1.0))


def _strata(draws: int, count: int, tail: float, spread: float) -> Indices:
    """The ranks at which strata begin, dense where it is in doubt whether r is in the tail."""
    ranks = np.arange(draws + 1)
    start = norm.isf(tail) * np.sqrt(1 - min(spread, 1.0) ** 2)
    focused = ndtr((ndtri(ranks / draws) - start) / (_LEAST_SPREAD + 1.4 * spread))
    shares = _EVEN_SHARE * ranks / draws + (1 - _EVEN_SHARE) * focused
    return np.unique(np.interp(np.linspace(0, 1, count + 1), shares, ranks).round().astype(int))
