"""What an approximation can tell of its own faults, as sentences. No sentence means none."""

import numpy as np
from scipy.stats import ks_2samp

from ppmle.bridge.density.density import Density
from ppmle.inference.solution.laplace import MOST_PARETO_K
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats
from ppmle.posterior.approximations.effects import GaussianEffects, SkewedEffects
from ppmle.posterior.approximations.importance import Weighted
from ppmle.posterior.approximations.proposal import SkewT

MOST_DISTANCE = 0.05  # in probability, between distribution functions that count as the same
_MOST_ERROR = 0.03  # estimated, which leaves room for the estimate's own error
_LEAST_EFFECTIVE = 100  # points, below which that estimate means nothing
_UNEVEN = 0.5  # a share of effective points; above it no weight is large, whatever their tail
_MOST_FAILED = 0.02  # a share of the points; fewer are those far out in the t's tails
_RIVAL_HEIGHT, _RIVAL_DISTANCE = -5.0, 4.0  # in log-density, and in standard units
# Posterior sds. What an expansion leaves out is a fraction of its last term, and an error of an
# eighth of an sd is one of MOST_DISTANCE.
_MOST_CORRECTION = 0.4


def of_weights(found: Weighted) -> list[str]:
    """Whether the points cover the posterior of the parameters."""
    count = len(found.points)
    if found.pareto_k > MOST_PARETO_K and found.efficiency < _UNEVEN:
        return [
            "The posterior has a tail or a ridge that the approximation does not reach: Pareto k "
            f"is {found.pareto_k:.2f}, and above {MOST_PARETO_K} is poor."
        ]
    if found.effective < _LEAST_EFFECTIVE:
        return [
            f"Only {found.effective:,.0f} of the approximation's {count:,} points are effective."
        ]
    if found.error > _MOST_ERROR:
        return [
            f"Two halves of the approximation's {count:,} points disagree, so its probabilities "
            f"may be out by {found.error:.2f} or more."
        ]
    return []


def of_modes(centre: Solution, fits: list[SkewT], failed: float) -> list[str]:
    """`failed` is the share of the points at which the effects had no mode."""
    found, modes = [], len(fits)
    # A peak at a kink or a bound has no curvature from which to tell its mass.
    if modes > 1 or any(
        not (rival.regular[0] and centre.maxima.regular[0])
        and rival.value[0] > centre.value + _RIVAL_HEIGHT
        and np.abs(fits[0].standard(rival.point)).max() > _RIVAL_DISTANCE
        for rival in centre.search.other_maxima
    ):
        found.append(
            f"The posterior has several modes. The approximation is built on {modes} of them, and "
            "may miss others. Order or bound the parameters to single one out."
        )
    if failed > _MOST_FAILED:
        found.append(
            f"The random effects have no mode at {failed:.0%} of the parameters' values, which "
            "the approximation leaves out."
        )
    return found


def of_effects(effects: GaussianEffects, centre: Solution, fit: SkewT) -> list[str]:
    """For effects that are not exactly Gaussian given the parameters."""
    found = []
    if effects.has_other_modes():
        found.append(
            "Given the parameters, the random effects have several modes, and the approximation "
            "is built around one."
        )
    if isinstance(effects, SkewedEffects):
        shifts = np.abs(fit.axes @ effects.slopes) / np.linalg.norm(fit.axes, axis=1)
        if not (np.isfinite(effects.level) and shifts.max() <= _MOST_CORRECTION):
            name = centre.density.space.labels.owners[int(shifts.argmax())]
            found.append(
                "The random effects are far from Gaussian, as they are when each has little data: "
                f"the correction to Laplace's method moves {name} by {shifts.max():.1f} posterior "
                "sds, and is itself approximate."
            )
    return found


def of_gaussian(
    gap: float, name: str, count: int, effective: float, doubts: list[str]
) -> list[str]:
    """`gap` is the largest distance from as many draws of the nested approximation.

    Those are worth `effective` independent ones, and `doubts` are the findings on their weights.
    """
    if gap > max(MOST_DISTANCE, 2.5 * np.sqrt(1 / count + 1 / min(count, effective))):
        return [
            f"The Gaussian at the mode misses the posterior of {name}: its probabilities differ "
            f"from the nested approximation's by up to {gap:.2f}."
        ]
    return [f"The Gaussian at the mode could not be checked. {x}" for x in doubts]


def largest_distance(density: Density, first: Floats, second: Floats) -> tuple[float, str]:
    """Between two sets of a density's points, and the variable in which it is."""
    gaps = ks_2samp(first, second, method="asymp").statistic
    return float(gaps.max()), density.space.labels.owners[int(gaps.argmax())]
