"""A polynomial that stands in for a costly log-density, where the points so far show that it can.

With many effects or rows the posterior of the parameters is smooth and nearly Gaussian, so a few
dozen points settle it (Martins, Simpson, Lindgren and Rue 2013 interpolate for the same reason).
The polynomial is judged by leave-one-out cross-validation, on the scale of probability.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, softmax

from ppmle.numerics.objective import Floats
from ppmle.posterior.approximations.importance import Weighted
from ppmle.posterior.approximations.proposal import SkewT

_HIGHEST_DEGREE = 4
_POINTS_FOR_A_TERM = 2
_MOST_TERMS = 400  # beyond which the least squares cost more than they save
_BEYOND = 1e-4  # the share of a Gaussian outside the ball, where the polynomial is held level

type Monomial = tuple[int, ...]  # the coordinates that are multiplied


@dataclass(frozen=True, eq=False)
class Surface:
    """In the standard coordinates of `fit`, a standard Gaussian times exp(polynomial)."""

    fit: SkewT
    monomials: list[Monomial]
    coefficients: Floats
    error: float = np.inf  # estimated, in total variation

    @classmethod
    def through(cls, found: Weighted, fit: SkewT) -> "Surface | None":
        """The best polynomial for these points. None if the support ends where there is mass."""
        usable = np.isfinite(found.values)
        if not (usable | (np.linalg.norm(fit.standard(found.points), axis=1) > _radius(fit))).all():
            return None
        points, weights = found.points[usable], softmax(found.log_ratios[usable])
        targets = found.values[usable] - fit.normal_log_density(points)
        most = min(len(points) // _POINTS_FOR_A_TERM, _MOST_TERMS)
        surfaces = [
            cls(fit, monomials, np.empty(0))._fitted(points, targets, weights)
            for monomials in _nested_models(fit.centre.size, most)
        ]
        return min(surfaces, key=lambda surface: surface.error)

    def log_density(self, points: Floats) -> Floats:
        return self.fit.normal_log_density(points) + self._design(points) @ self.coefficients

    def _design(self, points: Floats) -> Floats:
        standard = self.fit.standard(points)
        lengths = np.linalg.norm(standard, axis=1, keepdims=True)
        standard = standard / np.maximum(lengths / _radius(self.fit), 1)
        return np.column_stack([standard[:, list(term)].prod(axis=1) for term in self.monomials])

    def _fitted(self, points: Floats, targets: Floats, weights: Floats) -> "Surface":
        # Tempered weights let the tails hold the polynomial down without ruling it.
        roots = weights**0.25
        left, singular, right = np.linalg.svd(self._design(points) * roots[:, None], False)
        coefficients = right.T @ (left.T @ (targets * roots) / singular)
        residuals = targets - self._design(points) @ coefficients
        left_out = residuals / (1 - (left**2).sum(axis=1))
        error = total_variation(weights, left_out)
        return replace(self, coefficients=coefficients, error=np.nan_to_num(error, nan=np.inf))


def total_variation(weights: Floats, residuals: Floats) -> float:
    """From a law to an estimate whose log falls short of its own by `residuals`, at its points."""
    return float(np.abs(weights - softmax(np.log(weights) - residuals)).sum() / 2)


def _radius(fit: SkewT) -> float:
    return float(np.sqrt(chdtri(fit.centre.size, _BEYOND)))


def _nested_models(size: int, most: int) -> Iterator[list[Monomial]]:
    """A constant; powers of each coordinate alone; and then their products, degree by degree."""
    terms: list[Monomial] = [()]
    yield terms
    terms = terms + [(j,) * k for k in range(1, _HIGHEST_DEGREE + 1) for j in range(size)]
    for degree in range(2, _HIGHEST_DEGREE + 2):
        if len(terms) > most:
            return
        yield terms
        products = itertools.combinations_with_replacement(range(size), degree)
        mixed = (term for term in products if term[0] != term[-1])
        if size == 1:
            return
        terms = terms + list(itertools.islice(mixed, most))
