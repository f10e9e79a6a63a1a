"""What is predicted for each row, as a function of the parameters."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from ppmle.bridge.prediction.graphs import MOST_AT_ONCE
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.bridge.prediction.spread import Spread
from ppmle.inference.prediction.mixture import Mixture
from ppmle.numerics.differences import central_slope
from ppmle.numerics.normal_rules import (
    Rule,
    coarse_rule,
    settled_rule,
    sobol_rule,
    triangular_root,
)
from ppmle.numerics.objective import Flags, Floats, Indices

_TOLERANCE = 1e-7  # relative, on an average over new groups
_STEP = 1e-2  # in a predictor, as a share of its sd or, if that is less, of its size
_LEAST_STEP = 1e-6  # as a share of its size: an effect may have no spread left


class RowWise:
    """A mean, a probability or a quantile, of shape (values of `at`, *cells, ...) and laid flat.

    Effects that were not fitted are at their centre, unless they are averaged over. If it
    `has_link`, its values and their variances are on the scale of that link.
    """

    def __init__(self, predicted: Predicted, of: str, at: Floats, *, linked: bool = False) -> None:
        """`at` has a first axis of its own, and then broadcasts against the cells."""
        self.predicted, self.of, self.at = predicted, of, at
        design = predicted.design
        self.shape = len(at), *predicted.cells, *(predicted.trailing if of == "mean" else ())
        self.size = math.prod(self.shape)
        self.is_averaged = design.effects == "average" and bool(design.standard)
        self.is_mixed = self.is_averaged or bool(design.latents)
        self.has_link = linked and of == "mean" and not self.is_mixed and design.link is not None
        # Whether random effects add to its variance, beside the parameters.
        self.is_uncertain = design.uses_known or (
            design.effects == "fitted" and bool(design.standard)
        )

    @cached_property
    def spread(self) -> Spread:
        return Spread(self.predicted)

    @property
    def is_stepped(self) -> bool:
        """Whether it moves in whole steps, and so has no slope."""
        return self.of == "quantile" and self.predicted.law.is_discrete

    @cached_property
    def estimate(self) -> Floats:
        """The values at the fit's own point."""
        return self._at(self.predicted.point[None], self.predicted.centre)[0]

    def values(self, points: Floats) -> Floats:
        """A row for each point."""
        width = max(1, MOST_AT_ONCE // max(self.predicted.centre.size, self.size))
        width = 1 if self.is_averaged and not self.spread.is_linear else width
        blocks = (points[first : first + width] for first in range(0, len(points), width))
        return np.vstack([self._at(block, self.predicted.predictors(block)) for block in blocks])

    def mixture(self, points: Floats, predictors: Floats, rule: Rule | None = None) -> Mixture:
        """Over any effects that are averaged, or over the values of any discrete latents."""
        predicted = self.predicted
        if predicted.design.latents:
            members, chances = predicted.configurations(points)
            return Mixture(predicted, len(points), members.__getitem__, chances)
        if not self.is_averaged:
            return Mixture.single(predicted, predictors)
        rule = rule or self._rule[0]
        if not self.spread.is_linear:
            drawn = np.stack([self.spread.drawn(point, rule.nodes) for point in points], axis=1)
            return Mixture(predicted, len(points), drawn.__getitem__, rule.weights)
        covariances = np.stack([self.spread.new_covariance(point) for point in points])
        roots = triangular_root(covariances)[0][..., self._axes]
        return Mixture.normal(predicted, predictors, roots, rule)

    def of_mixture(self, mixture: Mixture) -> Floats:
        """Of shape (points, *shape)."""
        if self.of == "mean":
            return mixture.mean()[:, None]
        function = mixture.cdf if self.of == "cdf" else mixture.quantile
        return np.stack([function(at) for at in self.at], axis=1)

    def effect_variances(self) -> Floats:
        """What the effects add to the variance of each value, with the parameters known."""
        predicted = self.predicted
        if predicted.design.latents:
            members, chances = predicted.configurations(predicted.point[None])
            each = self.of_mixture(Mixture.single(predicted, members[:, 0])).reshape(
                len(members), -1
            )
            chances = chances.reshape(len(members), -1)[:, self.cells]
            each = np.where(chances > 0, each, 0.0)
            return (chances * (each - (chances * each).sum(axis=0)) ** 2).sum(axis=0)
        if not self.is_uncertain:
            return np.zeros(self.size)
        slopes, covariance = self._slopes, self._covariance[self.cells]
        return np.einsum("ia,iab,ib->i", slopes, covariance, slopes).clip(0)

    def gradient(self) -> sparse.csr_array:
        """Of the values at the estimate, in those predictors of all the cells that effects move."""
        width = self._slopes.shape[1]
        columns = self.cells[:, None] * width + np.arange(width)
        cells = self._slopes.ravel(), columns.ravel(), np.arange(self.size + 1) * width
        return sparse.csr_array(cells, (self.size, self.predicted.centre.size))

    def settle(
        self, axes: int, mixed: Callable[[Rule], Mixture], tolerance: float
    ) -> tuple[Rule, Flags]:
        """As `settled_rule`, for these values. A quantile is judged by its probability."""
        if self.of != "quantile":

            def allowed(values: Floats) -> Floats:
                return tolerance * (np.abs(values) + 1e-3 * np.abs(np.nan_to_num(values)).max())

            return settled_rule(axes, lambda rule: self.of_mixture(mixed(rule)), allowed)
        rough = np.nan_to_num(self.of_mixture(mixed(coarse_rule(axes)))).swapaxes(0, 1)

        def probabilities(rule: Rule) -> Floats:
            return np.stack(list(map(mixed(rule).cdf, rough)), axis=1)

        return settled_rule(axes, probabilities, lambda _: tolerance)

    @property
    def _covariance(self) -> Floats:
        return self.spread.known_covariance if self.is_averaged else self.spread.covariance

    @cached_property
    def _slopes(self) -> Floats:
        """Of each value, in the predictors of its own cell."""
        centre, points = self.predicted.centre, self.predicted.point[None]
        sd = np.sqrt(np.nan_to_num(np.diagonal(self._covariance, axis1=1, axis2=2)).max(axis=0))
        sizes = np.abs(np.nan_to_num(centre[0])).max(axis=0)
        steps = np.maximum(_STEP * np.minimum(sd, 1 + sizes), _LEAST_STEP * sizes)
        slopes = np.zeros((self.size, sd.size))
        for column in np.flatnonzero(sd > 0):
            move = steps * (np.arange(sd.size) == column)
            values = {k: self._at(points, centre + k * move)[0] for k in (-2, -1, 1, 2)}
            slopes[:, column] = central_slope(values.__getitem__, steps[column])
        return slopes

    @cached_property
    def cells(self) -> Indices:
        """The cell that each value belongs to."""
        numbers = np.arange(self.predicted.count).repeat(
            self.size // len(self.at) // self.predicted.count
        )
        return np.tile(numbers, len(self.at))

    def _at(self, points: Floats, predictors: Floats) -> Floats:
        if self.has_link:
            return self.predicted.linear(predictors).reshape(len(points), -1)
        values = self.of_mixture(self.mixture(points, predictors)).reshape(len(points), -1)
        return np.where(self._rule[1].ravel(), np.nan, values) if self.is_averaged else values

    @cached_property
    def _axes(self) -> Flags:
        return triangular_root(self.spread.new_covariance(self.predicted.point))[1]

    @cached_property
    def _rule(self) -> tuple[Rule, Flags]:
        """For the average over new groups, and the values for which none is fine enough."""
        predicted = self.predicted
        if not self.spread.is_linear:
            return sobol_rule(self.spread.new_size), np.zeros(1, bool)

        def mixed(rule: Rule) -> Mixture:
            return self.mixture(predicted.point[None], predicted.centre, rule)

        return self.settle(int(self._axes.sum()), mixed, _TOLERANCE)
