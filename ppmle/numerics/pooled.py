"""Several problems added up, as one function of any number of points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppmle.numerics.objective import Floats, Objective


@dataclass(frozen=True)
class Pooled(Objective):
    """The sum of the first `count` problems of a batch."""

    batch: Objective
    count: int

    def value(self, points: Floats) -> Floats:
        return self._each(lambda f, x: (f.value(x),), points)[0].sum(axis=1)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient, hessian = self._each(type(self.batch).derivatives, points, basis)
        return value.sum(axis=1), gradient.sum(axis=1), hessian.sum(axis=1)

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = self._each(type(self.batch).value_and_grad, points)
        # Beyond a support boundary, only the data sets that put it there know the way back.
        outside = ~np.isfinite(values)
        counted = outside | ~outside.any(axis=1, keepdims=True)
        return values.sum(axis=1), (gradients * counted[:, :, None]).sum(axis=1)

    def _each(self, run: Callable[..., tuple[Floats, ...]], *arguments: Floats) -> list[Floats]:
        points = len(arguments[0])
        spread = self.batch.take(np.tile(np.arange(self.count), points))
        results = run(spread, *(np.repeat(x, self.count, axis=0) for x in arguments))
        return [x.reshape(points, self.count, *x.shape[1:]) for x in results]
