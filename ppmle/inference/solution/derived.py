"""Further quantities, appended to a density's own so that they can be held, profiled and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.model.labels import Labels
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.differences import differenced_slopes
from ppmle.numerics.objective import Floats

# From a density's quantities along the last axis to new ones along the last axis.
type Formula = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Joined(Quantities):
    """The entries of `first`, then those of `second`."""

    first: Quantities
    second: Quantities

    @cached_property
    def labels(self) -> Labels:
        return _merged(self.first.labels, self.second.labels)

    def values(self, points: Floats) -> Floats:
        return np.hstack([self.first.values(points), self.second.values(points)])

    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        (a, da), (b, db) = self.first.slopes(points, basis), self.second.slopes(points, basis)
        return np.hstack([a, b]), np.hstack([da, db])


@dataclass(frozen=True)
class _Computed(Quantities):
    """The entries of `source`, then functions of them."""

    source: Quantities
    formula: Formula
    names: tuple[str, ...]
    analytic: bool  # the formula takes complex numbers, whose imaginary part carries a derivative

    @cached_property
    def labels(self) -> Labels:
        scalars = dict.fromkeys(self.names, ())
        return _merged(self.source.labels, Labels(scalars, scalars, {}))

    def values(self, points: Floats) -> Floats:
        values = self.source.values(points)
        with np.errstate(all="ignore"):
            return np.hstack([values, self.formula(values)])

    def slopes(self, points: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        values, slopes = self.source.slopes(points, basis)
        at, along = values[:, None], np.nan_to_num(slopes).transpose(0, 2, 1)
        with np.errstate(all="ignore"):
            if self.analytic:
                changes = self.formula(at + 1e-100j * along).imag * 1e100
            else:
                changes = differenced_slopes(self.formula, at, along)
            values = np.hstack([values, self.formula(values)])
        return values, np.hstack([slopes, changes.transpose(0, 2, 1)])


def with_bulk(solution: Solution) -> Solution:
    """The solution, with its bulky Deterministics among its quantities."""
    own, bulk = solution.quantities, solution.density.bulk
    if set(bulk.labels.shapes) <= set(own.labels.shapes):
        return solution
    return _reporting(solution, _Joined(own.readout, own.leaves, own, bulk))


def with_formula(solution: Solution, names: Sequence[str], formula: Formula) -> Solution:
    """The solution, with a scalar quantity for each name, after those that it has."""
    own, point = solution.quantities, solution.maxima.point
    exact, differenced = (
        _Computed(own.readout, own.leaves, own, formula, tuple(names), analytic)
        for analytic in (True, False)
    )
    try:
        a, b = (x.slopes(point)[1][0, -len(names) :] for x in (exact, differenced))
    except (TypeError, np.exceptions.ComplexWarning):
        return _reporting(solution, differenced)
    agree = ~(np.abs(a - b) > 1e-3 * np.abs(b).max(axis=1, keepdims=True)).any()
    return _reporting(solution, exact if agree else differenced)


def _reporting(solution: Solution, quantities: Quantities) -> Solution:
    return replace(solution, density=replace(solution.density, extended_quantities=quantities))


def _merged(a: Labels, b: Labels) -> Labels:
    return Labels({**a.shapes, **b.shapes}, {**a.dims, **b.dims}, {**a.coords, **b.coords})
