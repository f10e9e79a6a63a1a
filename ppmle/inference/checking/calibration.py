"""The p-values of the checks, which allow for the parameters having been estimated.

Residuals at the estimates fit too well, so that tests on them seldom reject. Where refits are
cheap, each check is ranked among those of refitted data sets from the model. Elsewhere residuals
are taken at one draw of the parameters about their estimates. That gives back what the fit took,
and leaves them independent standard normals (Durbin 1973; Johnson 2007).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtr, softmax

from ppmle.bridge.checking.latent_values import Given, with_latents
from ppmle.bridge.checking.tails import Entrywise, Tails
from ppmle.bridge.density.density import Density
from ppmle.bridge.simulation.censoring import UnseenLimits, unseen_limits
from ppmle.inference.checking.residuals import randomised
from ppmle.inference.checking.statistics import Layout
from ppmle.inference.resampling.refit import refit, worst_case
from ppmle.inference.resampling.replicates import Replicates, map_replicates, simulated_batches
from ppmle.inference.solution.budget import affordable_refits
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.linalg import standard_draws
from ppmle.numerics.objective import Floats

_MATCHED = 1e-5  # the sd of a sum that the fit sets by itself, beside its nominal 1
_SCALED = 0.2  # likewise of a dispersion that a scale parameter sets: what is left is shape
_RIDGE = 0.03  # of the largest variance: a sum that the fit all but sets is not magnified
_MOST_AT_ONCE, _MOST_SETS = 500_000, 399  # residuals in a batch, and data sets: more would compile
_MOST_CANDIDATES = 32
_VALUES_A_REFIT = 4  # evaluations of the likelihood that cost as much


class Outcome(NamedTuple):
    """Of one check of one variable."""

    statistic: float  # a chi-square, or the largest residual
    p_value: float
    components: Floats  # the largest shows where the misfit lies


class Outcomes(NamedTuple):
    """For each variable its checks by name, and a p-value that allows for their number."""

    checks: list[dict[str, Outcome]]
    overall: float


def by_refits(
    solution: Solution, layouts: Sequence[Layout], reps: int, rng: np.random.Generator
) -> Outcomes:
    """By the parametric bootstrap. The overall p-value is Westfall and Young's (1993)."""
    density = solution.density
    unseen = {limits.position: limits for limits in unseen_limits(density)}

    def replicated(batch: Replicates) -> list[dict[str, Floats]]:
        maxima = refit(solution, batch)
        points = np.where(maxima.found[:, None], maxima.point, np.nan)
        return _components(density, layouts, points, batch.data.responses, unseen)

    data = [y[None] for y in density.data.responses]
    observed = _components(density, layouts, solution.maxima.point, data, {})
    most = max(_MOST_AT_ONCE // sum(map(np.size, data)), 1)
    batches = simulated_batches(density, solution.point, reps, rng, most=min(most, _MOST_SETS))
    drawn = map_replicates(replicated, batches)
    checks: list[dict[str, Outcome]] = [{} for _ in layouts]
    ranked, nominal = [], []
    for layout, own, others, outcomes in zip(layouts, observed, drawn, checks, strict=True):
        for check in own:
            pooled = np.vstack([own[check], others[check]])
            if (whitened := pooled if check == "outliers" else _whitened(pooled)) is None:
                continue
            if (
                check == "dispersion"
                and not layout.law.discrete
                and np.nanstd(pooled[1:]) < _SCALED
            ):
                continue
            sizes = worst_case(_size(check, whitened))
            ranked.append(stats.rankdata(-sizes, "max") / sizes.size)
            nominal.append(_nominal_p(check, sizes, pooled.shape[1], layout.entries.size))
            outcomes[check] = Outcome(sizes[0], ranked[-1][0], pooled[0] - np.nanmean(pooled, 0))
    if not ranked:
        return Outcomes(checks, np.nan)
    # Each check ranks some data set first, and the nominal p-values break those ties.
    least = np.min(ranked, axis=0) + stats.rankdata(np.min(nominal, axis=0)) / (reps + 2) ** 2
    return Outcomes(checks, float(np.mean(least <= least[0])))


@np.errstate(all="ignore")
def _components(
    density: Density,
    layouts: Sequence[Layout],
    points: Floats,
    responses: Sequence[np.ndarray],
    unseen: Mapping[int, UnseenLimits],
) -> list[dict[str, Floats]]:
    """For each variable, each check's sums in a batch of data sets. NaN where a refit failed.

    `unseen` has the limits that were drawn with them. Real data have their own, and may have ties.
    """
    failed = np.where(np.isnan(points).any(axis=1, keepdims=True), np.nan, 0.0)
    given = density.bindings(np.nan_to_num(points))
    given |= {layout.law.value: y for layout, y in zip(layouts, responses, strict=True)}
    found = []
    for position, layout in enumerate(layouts):
        law, reached = layout.law, None
        assert isinstance(law, Entrywise)
        if limits := unseen.get(position):
            (low, high), own = law.reached(given), limits.censored_in(responses[position])
            reached = (low, own) if limits.sign > 0 else (own, high)
        sums = layout.components(layout.tails(law.tails(given, reached)), given)
        found.append({check: x + failed for check, x in sums.items()})
    return found


def drawn_state(solution: Solution, rng: np.random.Generator) -> Given:
    """The model's inputs at one draw of its parameters, and then of its latent variables.

    It is picked from a few Gaussian ones by their importance weights, so that a skewed or flat
    likelihood cannot give one that the data rule out.
    """
    density = solution.density
    count = int(np.clip(_VALUES_A_REFIT * affordable_refits(density), 2, _MOST_CANDIDATES))
    standard = standard_draws(solution.cov_factor, count, rng)
    points = solution.restricted(solution.point + standard @ solution.cov_factor.T).starts
    with np.errstate(all="ignore"):
        logs = density.objective().value(points) + (standard**2).sum(axis=1) / 2
    if not np.isfinite(logs).any():
        return with_latents(density, solution.point, rng)
    chosen = rng.choice(count, p=softmax(np.where(np.isfinite(logs), logs, -np.inf)))
    return with_latents(density, points[chosen], rng)


def by_one_draw(
    layout: Layout, tails: Tails, given: Given, rng: np.random.Generator
) -> dict[str, Outcome]:
    """From the laws of independent residuals. `tails` and `given` are those of `drawn_state`."""
    z = randomised(layout.tails(tails), rng)
    outcomes = {}
    for check, x in layout.components(Tails(ndtr(z), 0 * z, ndtr(-z)), given).items():
        size = _size(check, x[None])[0]
        if check == "dispersion":
            p = 2 * min(stats.chi2.cdf(z @ z, z.size), stats.chi2.sf(z @ z, z.size))
        elif check == "zeros":
            p = _zeros_p(*layout.zeros(given))
        else:
            p = _nominal_p(check, size, x.size, z.size)
        outcomes[check] = Outcome(size, float(p), x)
    return outcomes


def any_of(least: float | Floats, count: int) -> Floats:
    """The chance that the least of so many independent p-values is as small (Sidak 1967)."""
    with np.errstate(divide="ignore"):
        return -np.expm1(count * np.log1p(-least))


def _size(check: str, components: Floats) -> Floats:
    return components[:, 0] if check == "outliers" else (components**2).sum(axis=1)


def _nominal_p(check: str, size: Floats, df: int, entries: int) -> Floats:
    return any_of(2 * ndtr(-size), entries) if check == "outliers" else stats.chi2.sf(size, df)


def _whitened(pooled: Floats) -> Floats | None:
    """The data's sums and the replicates', treated alike. None if the fit sets them all."""
    usable = pooled[np.isfinite(pooled).all(axis=1)]
    centre = usable.mean(axis=0)
    values, vectors = np.linalg.eigh((usable - centre).T @ (usable - centre) / len(usable))
    if values.max() < _MATCHED**2:
        return None
    floor = np.maximum(values, _RIDGE * values.max())
    return (pooled - centre) @ (vectors / np.sqrt(floor)) @ vectors.T


def _zeros_p(seen: np.ndarray, chances: Floats) -> float:
    """Two-sided and mid, from the binomial with the count's own mean and variance."""
    mean = max(float(chances.sum()), 1e-300)
    trials = max(round(mean**2 / max(float(chances @ chances), 1e-300)), int(np.ceil(mean)), 1)
    law = stats.binom(trials, mean / trials)
    return float(2 * min(law.cdf(seen - 1), law.sf(seen)) + law.pmf(seen))
