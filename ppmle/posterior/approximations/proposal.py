"""A skewed, heavy-tailed fit to one mode of a posterior, from which importance points are drawn.

It is a multivariate t that is skewed along each axis, like Geweke's (1989) split t, but smoothly,
by Jones and Pewsey's (2009) sinh-arcsinh map.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtr, ndtri

from ppmle.numerics.objective import Floats, Indices, Objective

REACH = 2.0  # standard units: where the skew is matched, and where other things are probed
_DISTANCES = np.array([1.0, 2.0, 4.0, 10.0])  # standard errors, at which an axis is surveyed
_LEAST_DF = 4  # one more for each coordinate, which keeps the price of the tails level
_MOST_SKEW = 0.85  # the tanh of a skew: one tail is then 12 times as long as the other
_EDGE = 1e-12  # keeps quasi-random numbers off 0 and 1


@dataclass(frozen=True, eq=False)
class SkewT:
    """The law of `centre + axes @ bend(t)`, where t is a standard multivariate t."""

    centre: Floats
    axes: Floats
    skews: Floats

    @classmethod
    def at_mode(cls, objective: Objective, mode: Floats, axes: Floats) -> "SkewT":
        """Reaches along each axis, on each side, as far as the log-density takes to fall by 2."""
        offsets = np.multiply.outer(np.r_[_DISTANCES, -_DISTANCES], axes.T).reshape(-1, mode.size)
        values = objective.value(np.vstack([mode, mode + offsets]))
        falls = np.nan_to_num(values[0] - values[1:], nan=np.inf).clip(0, 50)
        roots = np.maximum.accumulate(np.sqrt(2 * falls).reshape(2, len(_DISTANCES), -1), axis=1)
        above, below = (
            np.array([np.interp(REACH, np.r_[0, x], np.r_[0, _DISTANCES]) for x in side.T])
            for side in roots
        )
        scales, skews = _matching(above, below, REACH)
        return cls(mode, axes * scales, skews)

    @property
    def df(self) -> int:
        return _LEAST_DF + self.centre.size

    def place(self, standard: Floats) -> Floats:
        """The points with these standard coordinates."""
        bent = np.sinh(np.arcsinh(standard / REACH) + self.skews) - np.sinh(self.skews)
        return self.centre + (REACH * bent / np.cosh(self.skews)) @ self.axes.T

    def standard(self, points: Floats) -> Floats:
        """The inverse of `place`."""
        return REACH * np.sinh(self._angles(points) - self.skews)

    @property
    def probes(self) -> Floats:
        """The points at `REACH` along each axis, and then those as far the other way."""
        steps = REACH * np.eye(self.centre.size)
        return self.place(np.vstack([steps, -steps]))

    def draw(self, uniforms: Floats) -> Floats:
        """From rows of uniform numbers, with one more column than there are coordinates."""
        uniforms = uniforms.clip(_EDGE, 1 - _EDGE)
        precisions = 2 * gammaincinv(self.df / 2, uniforms[:, -1:]) / self.df
        return self.place(ndtri(uniforms[:, :-1]) / np.sqrt(precisions))

    def log_density(self, points: Floats) -> Floats:
        df, size, (squares, stretch) = self.df, self.centre.size, self._unbent(points)
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        return constant - (df + size) / 2 * np.log1p(squares / df) - stretch

    def normal_log_density(self, points: Floats) -> Floats:
        """That of the same map of a standard Gaussian."""
        squares, stretch = self._unbent(points)
        return -(squares + self.centre.size * np.log(2 * np.pi)) / 2 - stretch

    def refitted(self, points: Floats, weights: Floats) -> "SkewT":
        """Moved towards the weighted points, as far as their effective number can be trusted."""
        weights, size = weights / weights.sum(), self.centre.size
        effective, offsets = 1 / (weights @ weights), self._offsets(points)
        # A covariance has many more numbers to estimate than a centre has.
        trust, trust_in_shape = (effective / (effective + n) for n in (2 * size, 4 + size**2))
        offsets = offsets - (shift := weights @ offsets)
        covariance = trust_in_shape * (offsets.T * weights) @ offsets
        root = np.linalg.cholesky(covariance + (1 - trust_in_shape) * np.eye(size))
        reach = 1.5  # nearer than REACH, for quantiles that few points can estimate
        low, middle, high = np.quantile(
            np.linalg.solve(root, offsets.T).T,
            ndtr([-reach, 0, reach]),
            axis=0,
            weights=weights,
            method="inverted_cdf",
        )
        above, below = (
            trust_in_shape * x + (1 - trust_in_shape) * reach for x in (high - middle, middle - low)
        )
        scales, skews = _matching(above, below, reach)
        return replace(
            self,
            centre=self.centre + trust * self.axes @ (shift + trust_in_shape * root @ middle),
            axes=self.axes @ root * scales,
            skews=skews + (1 - trust_in_shape) * self.skews,
        )

    def _unbent(self, points: Floats) -> tuple[Floats, Floats]:
        """The squared length of the standard coordinates, and the log of `place`'s Jacobian."""
        angles = self._angles(points)
        slopes = np.cosh(angles) / np.cosh(angles - self.skews) / np.cosh(self.skews)
        stretch = np.linalg.slogdet(self.axes)[1] + np.log(slopes).sum(axis=1)
        return ((REACH * np.sinh(angles - self.skews)) ** 2).sum(axis=1), stretch

    def _offsets(self, points: Floats) -> Floats:
        return (points - self.centre) @ self._inverse.T

    def _angles(self, points: Floats) -> Floats:
        return np.arcsinh(self._offsets(points) * np.cosh(self.skews) / REACH + np.sinh(self.skews))

    @cached_property
    def _inverse(self) -> Floats:
        return np.linalg.inv(self.axes)


def triangular_axes(cov_factor: Floats, order: Indices) -> Floats:
    """A factor of the same covariance, whose first axis alone moves the coordinate `order[0]`."""
    axes = np.empty_like(cov_factor)
    axes[order] = np.linalg.qr(cov_factor[order].T, mode="r").T
    return axes


def _matching(above: Floats, below: Floats, reach: float) -> tuple[Floats, Floats]:
    """The scales and skews that take `reach` standard units so far to either side."""
    scales = (above + below) / (2 * reach)
    lean = (above - below) / (2 * scales * (np.hypot(REACH, reach) - REACH))
    return scales, np.arctanh(lean.clip(-_MOST_SKEW, _MOST_SKEW))
