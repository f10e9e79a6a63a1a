"""Integrates over the parameters by adaptive importance sampling on Sobol' points.

All the rounds are weighted together, as one mixture (Cornuet, Marin, Mira and Robert 2012). With
random effects each point's value is itself an integral (Berild, Martino, Gomez-Rubio and Rue 2022).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logsumexp, softmax
from scipy.stats import qmc, rankdata

from ppmle.inference.solution.laplace import smoothed_log_weights
from ppmle.numerics.objective import Flags, Floats, Indices
from ppmle.posterior.approximations.proposal import SkewT

_LEAST_TO_ADAPT = 128  # points, to refit on or to stop at
_GOOD_EFFICIENCY = 0.65  # a share of effective points that a refit could do little to raise
_ENOUGH_ERROR = 0.02  # in probability; above it, work goes on past the plan
_ALWAYS_ALLOWED = 2048  # points; a larger plan may be overrun to twice its size
_MOST_CHECKED = 50  # coordinates


@dataclass(frozen=True, eq=False)
class Weighted:
    """Points, with the ratio of the posterior's density to that from which they were drawn."""

    points: Floats
    values: Floats  # of the posterior's log-density
    log_ratios: Floats
    first_half: Flags  # of its own round; each half is a balanced set of Sobol' points
    fits: int  # that shared each round

    @property
    def efficiency(self) -> float:
        """The effective points, as a share of those that one fit drew."""
        return self.effective * self.fits / len(self.points)

    @cached_property
    def _smoothed(self) -> tuple[Floats, float]:
        return smoothed_log_weights(self.log_ratios)

    @cached_property
    def weights(self) -> Floats:
        """Pareto-smoothed, and summing to one."""
        return softmax(self._smoothed[0])

    @property
    def pareto_k(self) -> float:
        return self._smoothed[1]

    @property
    def effective(self) -> float:
        """The number of independent draws that would be as good, were these not quasi-random."""
        return float(1 / (softmax(self.log_ratios) ** 2).sum())

    @property
    def log_integral(self) -> tuple[float, float]:
        """With the standard error of independent points, which Sobol' points usually beat."""
        count = len(self.points)
        error = np.sqrt(max(1 / self.effective - 1 / count, 0.0))
        return float(logsumexp(self.log_ratios) - np.log(count)), float(error)

    @cached_property
    def error(self) -> float:
        """In the probabilities of the worst coordinate: half the gap between the two halves."""
        weights = softmax(self.log_ratios)
        if not 0 < (share := weights[self.first_half].sum()) < 1 - 1e-12:
            return 1.0
        return self.largest_gap(weights * np.where(self.first_half, 1 / share, 1 / (share - 1))) / 2

    def largest_gap(self, differences: Floats) -> float:
        """Between the distribution functions of two sets of weights, over the coordinates."""
        columns = self.points.T[:: 1 + self.points.shape[1] // _MOST_CHECKED]
        return float(np.abs(differences[np.argsort(columns)].cumsum(axis=1)).max())

    def counts(self, total: int, rng: np.random.Generator) -> Indices:
        """How often each point is to be drawn."""
        return systematic_counts(self.points, self.weights, total, rng)


def systematic_counts(
    points: Floats, weights: Floats, total: int, rng: np.random.Generator
) -> Indices:
    """Systematic resampling, neighbours in turn: what one loses by rounding, the next gains."""
    order = KDTree(rankdata(points, axis=0), leafsize=1).indices
    order, counts = order[weights[order] > 0], np.zeros(len(points), int)
    ends = np.floor(total * weights[order].cumsum() + rng.random()).clip(max=total)
    counts[order] = np.diff(np.r_[0, ends[:-1], total])
    return counts


def integrate(
    log_density: Callable[[Floats], Floats],
    fits: Sequence[SkewT],
    *,
    planned: int,
    wanted: int,
    rng: np.random.Generator,
    first: int | None = None,
) -> Iterator[Weighted]:
    """Rounds of points from a fit at each mode, until `wanted` are effective or the plan is spent.

    Yields all the points so far after each round, which `log_density` has seen once, in order.
    `first` is the size of the first round, a power of two.
    """
    size = fits[0].centre.size
    engines = [qmc.Sobol(size + 1, rng=rng) for _ in fits]
    used: dict[SkewT, int] = {}
    points, values, halves = np.empty((0, size)), np.empty(0), np.empty(0, bool)
    each = first or 2 ** int(np.log2(max(_LEAST_TO_ADAPT, min(planned, wanted) / 8 / len(fits))))
    while True:
        fresh = np.vstack([fit.draw(x.random(each)) for fit, x in zip(fits, engines, strict=True)])
        used |= {fit: used.get(fit, 0) + each for fit in fits}
        points, values = np.vstack([points, fresh]), np.r_[values, log_density(fresh)]
        halves = np.r_[halves, np.tile(np.arange(each) < each // 2, len(fits))]
        parts = [np.log(n / len(points)) + fit.log_density(points) for fit, n in used.items()]
        found = Weighted(points, values, values - logsumexp(parts, axis=0), halves, len(fits))
        yield found
        if len(points) >= _LEAST_TO_ADAPT:
            if _is_enough(found, planned, wanted):
                return
            if found.efficiency < _GOOD_EFFICIENCY:
                fits = _refitted(fits, found)
        each = engines[0].num_generated  # doubling keeps Sobol' points balanced


def _is_enough(found: Weighted, planned: int, wanted: int) -> bool:
    count = len(found.points)
    if count >= max(2 * planned, _ALWAYS_ALLOWED):
        return True
    return (found.effective >= wanted or count >= planned) and found.error <= _ENOUGH_ERROR


def _refitted(fits: Sequence[SkewT], found: Weighted) -> list[SkewT]:
    """Each fit takes the points that it explains best. Clipping keeps one from deciding all."""
    ratios = found.log_ratios
    finite = np.sort(ratios[np.isfinite(ratios)])
    weights = softmax(np.minimum(ratios, finite[-int(np.sqrt(finite.size) / 2 + 1)]))
    shares = softmax([fit.log_density(found.points) for fit in fits], axis=0) * weights
    return [
        fit.refitted(found.points, own) if own.sum() > 0 else fit
        for fit, own in zip(fits, shares, strict=True)
    ]
