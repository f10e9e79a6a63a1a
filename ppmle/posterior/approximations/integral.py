"""The points of the parameters at which a posterior is drawn, and how often each is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppmle.numerics.objective import Floats, Indices
from ppmle.posterior.approximations import checks
from ppmle.posterior.approximations.herding import Herd, herd
from ppmle.posterior.approximations.importance import Weighted, integrate, systematic_counts
from ppmle.posterior.approximations.proposal import SkewT
from ppmle.posterior.approximations.surface import Surface, total_variation

_LEAST_HERDED, _MOST_HERDED = 256, 1024  # points
_FOR_EACH_COORDINATE = 128  # points
_DRAWS_AT_EACH = 16
_POOL = 4096  # draws, from which those points are picked
_CHEAP_POINTS = 2**14  # planned, where each is only a polynomial
_TEST_POINTS = 64  # of a surface whose own draws are used
# Errors of a surface, in total variation, which bounds the error in every probability. One that is
# only a proposal may be rougher, since weights correct it wherever it has mass.
MOST_IF_FINAL, MOST_IF_PROPOSAL = 0.006, 0.02
_MOST_SURPRISE = 1.5  # the error at new points, over those limits


class Integral(NamedTuple):
    """With what is known of its quality."""

    points: Floats
    counts: Indices
    pareto_k: float
    effective: float
    error: float
    log_value: float
    log_value_error: float
    findings: list[str]

    @classmethod
    def of(cls, found: Weighted, count: int, rng: np.random.Generator) -> "Integral":
        quality = found.pareto_k, found.effective, found.error, *found.log_integral
        return cls(found.points, found.counts(count, rng), *quality, checks.of_weights(found))

    def with_error(self, error: float) -> "Integral":
        log_value_error = float(np.hypot(self.log_value_error, error))
        return self._replace(error=self.error + error, log_value_error=log_value_error)


def herded_size(count: int, planned: int, coordinates: int) -> int:
    """How many points `count` draws share, where `planned` points are affordable."""
    wanted = max(count // _DRAWS_AT_EACH, planned // 2, _FOR_EACH_COORDINATE * coordinates)
    return int(min(np.clip(wanted, _LEAST_HERDED, _MOST_HERDED), count))


def on_few_points(
    found: Weighted, fit: SkewT, size: int, count: int, rng: np.random.Generator
) -> Integral:
    """The same points, of which only `size` herded ones are drawn."""
    few = _herded(found, fit, size, rng)
    shares = np.bincount(few.rows, minlength=len(found.points)) / size
    return Integral.of(found, count, rng)._replace(
        counts=systematic_counts(found.points, shares, count, rng),
        effective=min(few.effective, found.effective),
        error=float(np.hypot(found.error, few.error)),
    )


def from_surface(
    surface: Surface, log_density: Callable[[Floats], Floats], count: int, rng: np.random.Generator
) -> Integral | None:
    """The surface's own draws. None if it fails at points that did not shape it."""
    cheap = _weighted(surface, count, rng)
    points = cheap.points[_herded(cheap, surface.fit, _TEST_POINTS, rng).rows]
    error = _tested_error(surface, log_density(points) - surface.log_density(points))
    passes = error <= _MOST_SURPRISE * MOST_IF_FINAL
    return Integral.of(cheap, count, rng).with_error(error) if passes else None


def proposed_by_surface(
    surface: Surface,
    log_density: Callable[[Floats], Floats],
    size: int,
    count: int,
    rng: np.random.Generator,
) -> Integral | None:
    """`size` herded points of the surface, weighted by the density, which sees them in order."""
    cheap = _weighted(surface, count, rng)
    few = _herded(cheap, surface.fit, size, rng)
    points = cheap.points[few.rows]
    residuals = log_density(points) - surface.log_density(points)
    if not (error := _tested_error(surface, residuals)) <= _MOST_SURPRISE * MOST_IF_PROPOSAL:
        return None
    total, found = logsumexp(residuals), Integral.of(cheap, count, rng).with_error(error)
    shares = np.exp(residuals - total)
    unevenness = shares @ shares - 1 / len(points)  # the variance that the weights add
    return found._replace(
        points=points,
        counts=systematic_counts(points, shares, count, rng),
        effective=min(1 / (1 / few.effective + unevenness), found.effective),
        error=float(np.hypot(found.error, few.error)),
        log_value=found.log_value + float(total - np.log(len(points))),
    )


def _weighted(surface: Surface, count: int, rng: np.random.Generator) -> Weighted:
    sizes = {"planned": _CHEAP_POINTS, "wanted": max(count, 2 * _POOL)}
    *_, last = integrate(surface.log_density, [surface.fit], **sizes, rng=rng)
    return last


def _herded(found: Weighted, fit: SkewT, size: int, rng: np.random.Generator) -> Herd:
    pool = np.arange(len(found.points)).repeat(found.counts(_POOL, rng))
    few = herd(found.points[pool], fit.standard(found.points[pool]), size, rng)
    return few._replace(rows=pool[few.rows])


def _tested_error(surface: Surface, residuals: Floats) -> float:
    """Its own draws show where a surface is too high, and cross-validation where it is too low."""
    if not np.isfinite(residuals).all():
        return np.inf
    even = np.full(len(residuals), 1 / len(residuals))
    return max(total_variation(even, -residuals), surface.error)
