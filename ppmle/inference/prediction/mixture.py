"""Each cell's distribution, mixed over the values that its linear predictors may take."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmle.bridge.prediction.graphs import MOST_AT_ONCE
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.numerics import univariate
from ppmle.numerics.normal_rules import Rule
from ppmle.numerics.objective import Floats
from ppmle.numerics.quadrature import LogDensity

# Normal predictors can stray outside what the distribution allows, as a rate below zero. Those
# members are left out, so long as they have less than this share of the weight.
_MOST_LOST = 0.01
_QUADRATURE_NODES = 100  # about as many as a rule for one distribution has


@dataclass(frozen=True)
class Mixture:
    """A mixture for each of a batch of points. Results have the shape (points, *cells, ...).

    `members` takes a slice of the members, and gives predictors of shape (members, points, cells,
    columns). `weights` broadcasts against (members, points, *cells).
    """

    predicted: Predicted
    points: int
    members: Callable[[slice], Floats]
    weights: Floats

    @classmethod
    def single(cls, predicted: Predicted, predictors: Floats) -> "Mixture":
        """With nothing to mix over."""
        return cls(predicted, len(predictors), lambda _: predictors[None], np.ones(1))

    @classmethod
    def normal(cls, predicted: Predicted, means: Floats, roots: Floats, rule: Rule) -> "Mixture":
        """Over normal predictors, with these means and these factors of their covariances."""

        def members(part: slice) -> Floats:
            return means + np.moveaxis(roots @ rule.nodes[part].T, -1, 0)

        return cls(predicted, len(means), members, rule.weights)

    def mean(self) -> Floats:
        """By PyMC's formula where it has one, and else by quadrature."""
        predicted = self.predicted
        if predicted.law.graph("mean") is not None:
            return self._average(lambda h: predicted.call("mean", h))
        return self._average(lambda h: self._moments(h)[0], _QUADRATURE_NODES)

    def sd(self) -> Floats:
        """NaN where the variance is infinite."""
        centre = self._moments(
            self.members(slice(middle := len(self.weights) // 2, middle + 1))[0]
        )[0]

        def powers(predictors: Floats) -> Floats:
            mean, variance = self._moments(predictors)
            offset = mean - np.tile(centre, (len(mean) // self.points, *(1,) * (mean.ndim - 1)))
            return np.stack([offset, variance + offset**2], axis=-1)

        first, second = np.moveaxis(self._average(powers, _QUADRATURE_NODES), -1, 0)
        return np.sqrt(second - first**2)

    def cdf(self, at: Floats) -> Floats:
        """`at` broadcasts against (points, *cells)."""
        predicted = self.predicted
        at = np.broadcast_to(at, self._shape)
        at = np.floor(at).clip(-(2.0**62), 2.0**62) if predicted.law.is_discrete else at
        if predicted.law.graph("logcdf") is not None:
            return self._average(lambda h: np.exp(predicted.call("logcdf", h, self._tiled(at, h))))
        functions = iter(self._integrated)
        return self._average(
            lambda h: next(functions)(self._tiled(at, h).ravel()).reshape(len(h), *predicted.cells),
            _QUADRATURE_NODES,
        )

    def quantile(self, probability: Floats) -> Floats:
        """Likewise."""
        predicted = self.predicted
        if len(self.weights) == 1 and predicted.law.graph("icdf") is not None:
            found = predicted.call("icdf", self.members(slice(1))[0], probability)
            if not np.isnan(found).any():
                return found
        start, width = self._start(int(np.prod(self._shape)))
        found = univariate.quantiles(
            lambda x: self.cdf(x.reshape(self._shape)).ravel(),
            np.broadcast_to(probability, self._shape).ravel(),
            start,
            width,
        )
        return found.reshape(self._shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.points, *self.predicted.cells

    def _tiled(self, at: Floats, predictors: Floats) -> Floats:
        return np.tile(at, (len(predictors) // self.points, *(1,) * (at.ndim - 1)))

    def _blocks(self, work: int) -> Iterator[tuple[slice, Floats]]:
        width = max(1, MOST_AT_ONCE // (work * self.points * self.predicted.count))
        for first in range(0, len(self.weights), width):
            members = self.members(part := slice(first, min(first + width, len(self.weights))))
            yield part, members.reshape(len(members) * self.points, *members.shape[2:])

    @np.errstate(all="ignore")
    def _average(self, function: Callable[[Floats], Floats], work: int = 1) -> Floats:
        if len(self.weights) == 1:
            return function(self.members(slice(1))[0])
        total = kept = np.zeros(())
        for part, predictors in self._blocks(work):
            values = function(predictors)
            values, weights = values.reshape(-1, self.points, *values.shape[1:]), self.weights[part]
            weights = weights.reshape(*weights.shape, *(1,) * (values.ndim - weights.ndim))
            usable = ~np.isnan(values) & (weights > 0)
            total = total + np.where(usable, weights * values, 0.0).sum(axis=0)
            kept = kept + (weights * usable).sum(axis=0)
        return np.where(kept > 1 - _MOST_LOST, total / kept, np.nan)

    @cached_property
    def _integrated(self) -> list[Callable[[Floats], Floats]]:
        blocks = (predictors for _, predictors in self._blocks(_QUADRATURE_NODES))
        return [univariate.integrated_cdf(*self._density(predictors)) for predictors in blocks]

    def _moments(self, predictors: Floats) -> tuple[Floats, Floats]:
        if self.predicted.law.graph("sd") is not None:
            mean, sd = (self.predicted.call(x, predictors) for x in ("mean", "sd"))
            return mean, sd**2
        mean, variance = univariate.moments(*self._density(predictors))
        shape = len(predictors), *self.predicted.cells
        return mean.reshape(shape), variance.reshape(shape)

    def _density(self, predictors: Floats) -> tuple[LogDensity, np.ndarray]:
        predicted, size = self.predicted, len(predictors) * self.predicted.count

        def logp(values: np.ndarray) -> Floats:
            return np.vstack(
                [some(x) for x in np.array_split(values, -(-values.size // MOST_AT_ONCE)) if len(x)]
            )

        def some(values: np.ndarray) -> Floats:
            repeated = np.tile(predictors, (len(values), 1, 1))
            at = values.reshape(len(repeated), *predicted.cells)
            return predicted.call("logp", repeated, at).reshape(len(values), size)

        return logp, self._start(size)[0]

    def _start(self, size: int) -> tuple[np.ndarray, float]:
        """A typical fitted response, off any atom at zero, and how far such responses spread."""
        seen = self.predicted.design.subject.observations.ravel()
        typical = np.quantile(seen[seen != 0] if seen.any() else seen, 0.5, method="lower")
        dtype = np.int64 if self.predicted.law.is_discrete else float
        return np.full(size, typical, dtype), float(seen.std() or abs(typical) or 1.0)
