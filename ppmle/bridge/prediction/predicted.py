"""A design on its data: the linear predictors at any point, and the law's functions of them."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy.special import softmax

from ppmle.bridge.discrete.summation import SummedGraphs
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.prediction.design import Design
from ppmle.bridge.prediction.graphs import Values
from ppmle.bridge.prediction.growth import Plan
from ppmle.bridge.prediction.law import Function
from ppmle.bridge.prediction.modes import Modes
from ppmle.errors import DataError, NotApplicable, PpmleError
from ppmle.formatting import listed
from ppmle.numerics.objective import Floats


class Predicted:
    """The predictors are laid out as (points, cells, columns), those that all cells share first.

    Attributes
    ----------
    given : dict
        Every input of the design's graphs, at the estimate.
    values : dict
        The new data, on all the rows that the model is run on.
    """

    def __init__(self, design: Design, plan: Plan, point: Floats, modes: Modes | None) -> None:
        self.design, self.law, self.point = design, design.law, point
        self.values = plan.values
        self.modes = modes if design.uses_known else None
        subject = design.subject
        self.given: dict[Variable, Any] = subject.example | subject.density.bindings(point)
        self.given |= {design.placeholders[v]: x for v, x in plan.values.items()}
        self.given |= {x: np.zeros(x.type.shape) for x in design.standard}
        if modes is not None:  # their shapes may matter, even where their values do not
            own = modes.at(point[None])[0] if self.modes else modes.origin
            self.given |= zip(design.known, modes.split(own), strict=True)

    @cached_property
    def cells(self) -> tuple[int, ...]:
        """The shape along which each cell has a distribution of its own."""
        subject = self.design.subject
        shape = (
            (self.design.rows, *subject.shape[1:])
            if subject.is_response
            else self._evaluated[-1].shape
        )
        return shape[: self.law.ndim]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the predictors."""
        return [x.shape for x in self._evaluated[: len(self.design.predictors)]]

    @property
    def count(self) -> int:
        """The number of cells."""
        return math.prod(self.cells)

    @cached_property
    def centre(self) -> Floats:
        """The predictors at the estimate, as a batch of one."""
        return self.packed(self._evaluated, 1)

    @cached_property
    def trailing(self) -> tuple[int, ...]:
        """The axes of one cell's mean, as for the chances of several categories."""
        law = self.law
        if law.is_categorical:
            return np.shape(evaluate([self.design.graph("mean")], self.given)[0])[-1:]
        shape = (
            self.design.subject.shape if law.distribution is not None else self._evaluated[-1].shape
        )
        return shape[law.ndim :]

    def predictors(self, points: Floats, others: Values | None = None) -> Floats:
        """With the known effects at their modes. `others` has further inputs, for each point."""
        design, _ = self.design, self._evaluated  # which names any array that does not fit
        varying = self.parameters(points)
        if self.modes is not None:
            varying |= zip(design.known, self.modes.split(self.modes.at(points)), strict=True)
        varying |= others or {}
        head = design.head(list(varying))
        return self.packed(head(len(points), list(varying.values()), self.given), len(points))

    def scattered(self, count: int, reach: float) -> Iterator[Floats]:
        """The predictors with each input moved at random, by `reach` and by a few times itself."""
        design, rng = self.design, np.random.default_rng(0)
        inputs = [*design.parameters, *design.known, *design.standard]
        for _ in range(count):
            moved = {
                x: own + rng.standard_normal(np.shape(own)) * (reach + 3 * np.abs(own))
                for x, own in ((x, self.given[x]) for x in inputs)
            }
            try:
                values = evaluate(list(design.predictors), self.given | moved)
            except np.linalg.LinAlgError:
                continue
            yield self.packed(values, 1)

    def parameters(self, points: Floats) -> dict[Variable, Floats]:
        """The parameters' inputs, at one point or at each of many."""
        space = self.design.subject.density.space
        return dict(zip(self.design.parameters, space.split(points), strict=True))

    def call(self, function: Function, predictors: Floats, at: Any = 0) -> Floats:
        """A function of the law, for each of a batch of predictors. `at` is its argument."""
        count, dtype = len(predictors), float if function == "icdf" else self.law.value.dtype
        at = np.broadcast_to(np.asarray(at, dtype), (count, *self.cells))
        (values,) = self.design.tail(function)(count, [*self._unpacked(predictors), at], self.given)
        return self._spread(values, self.trailing if function == "mean" else ())

    def linear(self, predictors: Floats) -> Floats:
        """The mean on the scale of the design's `link`."""
        (values,) = self.design.inner(len(predictors), self._unpacked(predictors), self.given)
        return self._spread(values, self.trailing)

    def through_link(self, linear: Floats) -> Floats:
        """The mean, from flat values on the scale of the link."""
        link = self.design.link
        assert link is not None
        given = {link.stand_in: linear.reshape((*self.cells, *self.trailing))}
        return np.ravel(evaluate([link.function], self.given | given)[0])

    def configurations(self, points: Floats) -> tuple[Floats, Floats]:
        """For each value of the discrete latents: the predictors, and its chance given the data."""
        subject = self.design.subject
        graphs = subject.density.target.graphs
        assert isinstance(graphs, SummedGraphs)
        values, groups = graphs.enumeration.values, graphs.enumeration.term_groups
        count, parts = graphs.enumeration.exists.shape
        own = groups.get(subject.model[subject.name]) if parts > 1 else np.zeros(self.cells, int)
        if subject.density.is_marginal or own is None or own.shape != self.cells:
            raise NotApplicable(
                f"{subject.name} depends on the discrete {listed(rv.name for rv in values)} in a "
                "way that cannot be predicted here. Write the mixture as pm.Mixture."
            )
        joints = [evaluate([graphs.joint], subject.density.bindings(x))[0] for x in points]
        chances = softmax(np.stack(joints, axis=1), axis=0)[:, :, own]
        latents = self.design.latents.items()
        others = {x: values[rv].astype(x.dtype).repeat(len(points), axis=0) for rv, x in latents}
        predictors = self.predictors(np.tile(points, (count, 1)), others)
        return predictors.reshape(count, len(points), *predictors.shape[1:]), chances

    def packed(self, arrays: Sequence[np.ndarray], count: int) -> Floats:
        """From a batch of each predictor."""
        packed = np.empty((count, *self.cells, sum(width for *_, width in self._layout)))
        first = 0
        for k, shape, width in self._layout:
            packed[..., first : first + width] = arrays[k].reshape(count, *shape, width)
            first += width
        return packed.reshape(count, self.count, first)

    def _unpacked(self, packed: Floats) -> list[Floats]:
        """A predictor that cells share is read from the first of them."""
        arrays, first, count = {}, 0, len(packed)
        packed = packed.reshape(count, *self.cells, packed.shape[-1])
        for k, shape, width in self._layout:
            part = packed[(slice(None), *map(slice, shape), slice(first, first + width))]
            arrays[k], first = part.reshape(count, *self.shapes[k]), first + width
        return [arrays[k].astype(v.dtype, copy=False) for k, v in enumerate(self.design.predictors)]

    @cached_property
    def _layout(self) -> list[tuple[int, tuple[int, ...], int]]:
        """In the order of the columns: each predictor, its shape over the cells, and its width."""
        found = []
        for k, core in enumerate(self.design.predictors.values()):
            leading = len(self.shapes[k]) - core
            over_cells = (1,) * (len(self.cells) - leading) + self.shapes[k][:leading]
            found.append((k, over_cells, math.prod(self.shapes[k][leading:])))
        return sorted(found, key=lambda item: math.prod(item[1]))

    def _spread(self, values: np.ndarray, trailing: tuple[int, ...]) -> Floats:
        """A batch of values, for every cell, from those that some cells may share."""
        shape = len(values), *self.cells, *trailing
        padded = values.reshape(len(values), *(1,) * (len(shape) - values.ndim), *values.shape[1:])
        return np.broadcast_to(padded.astype(float, copy=False), shape)

    @cached_property
    def _evaluated(self) -> list[np.ndarray]:
        """The predictors and then the law's arguments, at the estimate."""
        design, law = self.design, self.law
        try:
            values = list(
                map(np.asarray, evaluate([*design.predictors, *design.arguments], self.given))
            )
            if design.subject.is_response:
                for x, core in zip(values[len(design.predictors) :], law.cores, strict=True):
                    np.broadcast_to(np.empty(x.shape[: x.ndim - core], bool), self.cells)
        except (AssertionError, IndexError, ValueError) as error:
            if isinstance(error, PpmleError):
                raise
            given = [f"{v.name} has shape {x.shape}" for v, x in self.values.items() if v.name]
            raise DataError(
                f"The new data do not fit the model's other arrays{': ' * bool(given)}"
                f"{listed(given)}. An array that describes groups or steps needs an entry for "
                "each new one too."
            ) from error
        return values
