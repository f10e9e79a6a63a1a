"""The graphs of a prediction, for new data of one shape."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import Alloc, AllocDiag, Eye
from pytensor.tensor.shape import SpecifyShape

from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.model import families
from ppmle.bridge.prediction.continuation import continued, drawn
from ppmle.bridge.prediction.cut import Cut, Link
from ppmle.bridge.prediction.graphs import (
    Batched,
    arguments,
    exact_complements,
    is_distribution,
    rebuilt,
    sources,
)
from ppmle.bridge.prediction.growth import Plan
from ppmle.bridge.prediction.joint import Stretch, row_moments
from ppmle.bridge.prediction.law import Function, Law, is_joint
from ppmle.bridge.prediction.subject import Subject
from ppmle.errors import DataError, NotApplicable


def is_alike_by_row(subject: Subject, variable: Variable) -> bool:
    """Whether a plain array has the same in every row, as a column of ones or an identity has."""
    if not isinstance(variable, Constant):
        return False
    array = np.moveaxis(subject.value(variable), subject.row_axes[variable], 0)
    return _is_scaled_identity(array) or bool((array == array[:1]).all())


def _is_scaled_identity(array: np.ndarray) -> bool:
    square = array.shape == (len(array),) * 2
    return square and np.array_equal(array, array[0, 0] * np.eye(len(array)))


class Design:
    """From the parameters and the effects to the linear predictors, and from those to the law.

    The fitted effects, the parameters' bounds and the statistics of the data keep the fitted data
    as their inputs. All else has the `placeholders`.

    Attributes
    ----------
    parameters, known : list of Variable
        The inputs of the fit's own point, and of its effects in the coordinates of their mode.
    standard : list of Variable
        Standard normals, from which the effects that were not fitted are made.
    latents : dict
        For each discrete variable that was summed out, an input for its value.
    predictors : dict
        As `Cut.predictors` gives them.
    """

    def __init__(self, subject: Subject, law: Law, plan: Plan, effects: str) -> None:
        self.subject, self.law, self.effects = subject, law, effects
        self.first, self.total, self.growth = plan.first, plan.total, plan.growth
        self.placeholders = {v: _placeholder(v, x) for v, x in plan.values.items()}
        self.standard: list[Variable] = []
        self._tails: dict[Function, Batched] = {}
        self._heads: dict[tuple[Variable, ...], Batched] = {}
        self._settle_inputs()
        self.latents = {rv: subject.slots[rv] for rv in subject.density.target.graphs.latents}
        self._new = self._fitted | {v: v for v in subject.statistics} | self.placeholders
        if plan.total != subject.rows:
            alike = (v for v in subject.row_axes if v not in self._new)
            self._new |= {v: self._repeated(v) for v in alike if is_alike_by_row(subject, v)}
        for rv, distribution in subject.effects.items():
            self._new[subject.slots[rv]] = self._effect(rv, distribution)
        graphs = self._arguments()
        used = set(sources(graphs))
        self.standard = [x for x in self.standard if x in used]
        self.uses_known = not used.isdisjoint(self.known)
        self.latents = {rv: x for rv, x in self.latents.items() if x in used}
        cut = self._cut()
        self.arguments = cut.indexed_first(graphs)
        self.predictors = cut.predictors(self.arguments, law.cores)

    @property
    def rows(self) -> int:
        """How many are predicted."""
        return self.total - self.first

    def graph(self, function: Function) -> Variable | None:
        """One of the law's functions on these rows, or None if PyMC has no formula for it."""
        if (formula := self.law.graph(function)) is None:
            return None
        given = dict(zip(self.law.inputs, self.arguments, strict=True))
        given[self.law.rows] = pt.constant(self.rows, dtype="int64")
        return rebuilt([formula], given, exact_complements)[0]

    def tail(self, function: Function) -> Batched:
        """The function, for many values of the predictors and of its own argument."""
        if function not in self._tails:
            own = self.law.probability if function == "icdf" else self.law.value
            self._tails[function] = Batched([self.graph(function)], [*self.predictors, own])
        return self._tails[function]

    @cached_property
    def link(self) -> Link | None:
        """That of the mean, if it has one that starts from the predictors."""
        graph = self.graph("mean")
        link = None if graph is None else self._cut().link(graph)
        inputs = {*self.parameters, *self.known, *self.standard}
        return (
            link
            if link
            and inputs.isdisjoint(
                set(sources([link.inner], self.predictors)) - set(self.predictors)
            )
            else None
        )

    @cached_property
    def inner(self) -> Batched:
        """The mean on the scale of its link, for many values of the predictors."""
        assert self.link is not None
        return Batched([self.link.inner], list(self.predictors))

    def head(self, varying: Sequence[Variable]) -> Batched:
        """The predictors, for many values of these inputs."""
        if (key := tuple(varying)) not in self._heads:
            self._heads[key] = Batched(list(self.predictors), varying)
        return self._heads[key]

    def _cut(self) -> Cut:
        return Cut([*self.parameters, *self.latents.values()], [*self.known, *self.standard])

    def _settle_inputs(self) -> None:
        subject, density = self.subject, self.subject.density
        graphs, variables = subject.graphs, list(density.space.variables)
        self.parameters, self.known, coordinates = list(density.space.inputs), [], {}
        if isinstance(density, MarginalDensity):
            target = density.target.joint
            variables += target.effects
            self.known = [graphs.inputs[rv] for rv in target.effects]
            coordinates = {graphs.inputs[rv]: x for rv, x in target.declared_inputs.items()}
        declared = rebuilt(graphs.declared(variables, on_data=True), coordinates)
        self._fitted = {subject.slots[rv]: x for rv, x in zip(variables, declared, strict=True)}

    def _arguments(self) -> list[Variable]:
        subject, law = self.subject, self.law
        if is_joint(subject):
            stretch = Stretch(self.first, self.total, self._renewed, self._as_fitted, self._normals)
            return row_moments(subject, stretch, self.effects)
        graphs = rebuilt(law.arguments, self._new, self._resized)
        for k, (argument, core) in enumerate(zip(law.arguments, law.cores, strict=True)):
            by_row = argument.ndim == law.ndim + core and subject.has_rows
            if self.first and by_row and subject.shapes[argument][0] == subject.rows:
                graphs[k] = graphs[k][self.first :]
        return graphs

    def _renewed(self, graph: Variable) -> Variable:
        return rebuilt([graph], self._new, self._resized)[0]

    def _as_fitted(self, graph: Variable) -> Variable:
        return rebuilt([graph], self._fitted)[0]

    def _resized(self, node: Apply, inputs: list[Variable]) -> Variable | None:
        """A rule for arrays that were given the number of fitted rows as their size."""
        subject, op = self.subject, node.op
        if isinstance(op, SpecifyShape) and (self.growth or self.total != subject.rows):
            ones = [k for k, one in enumerate(node.out.type.broadcastable) if one]
            return pt.specify_broadcastable(inputs[0], *ones)
        if not isinstance(op, Alloc | AllocDiag | Eye) or self.total == subject.rows:
            return None
        shape = subject.shapes.get(node.out, ())
        if isinstance(op, Eye) and shape == (subject.rows,) * 2:
            return pt.eye(self.total, self.total, inputs[2], dtype=op.dtype)
        if isinstance(op, AllocDiag) and shape == (subject.rows,) * 2:  # its inner graph is sized
            return pt.diag(inputs[0], op.offset)
        if isinstance(op, Alloc) and shape[:1] == (subject.rows,):
            return pt.alloc(inputs[0], self.total, *inputs[2:])
        return None

    def _repeated(self, variable: Variable) -> Variable:
        array, axis = self.subject.value(variable), self.subject.row_axes[variable]
        if _is_scaled_identity(array):
            return array[0, 0] * pt.eye(self.total)
        return pt.repeat(array.take([0], axis), self.total, axis)

    def _normals(self, shape: tuple[int, ...]) -> Variable:
        self.standard.append(pt.tensor(dtype="float64", shape=shape))
        return self.standard[-1]

    def _effect(self, rv: Variable, distribution: Variable) -> Variable:
        """The value that this effect has on the new rows."""
        slot = self.subject.slots[rv]
        shape = list(np.shape(self.subject.example[slot]))
        axis, more = self.growth.get(rv, (0, 0))
        fitted = self._fitted.get(slot) if self.effects == "fitted" else None
        if fitted is not None and not more:
            return self._shifted(rv, distribution, fitted)
        if more:
            shape[axis] += more
        # Of no fixed length, since the distribution's own arrays still have the fitted ones.
        standard = pt.tensor(dtype="float64", shape=[1 if n == 1 else None for n in shape])
        stand_in = {
            standard: pt.zeros(shape) if self.effects == "zero" else self._normals(tuple(shape))
        }
        try:
            if fitted is None:
                value = drawn(distribution, standard)
            else:
                stand_in[old := slot.type()] = fitted
                value = continued(distribution, old, standard, axis, shape[axis] - more)
        except NotImplementedError:
            if self.effects != "zero" or more:
                raise NotApplicable(
                    f"{rv.name} has a {families.prior_name(rv)} distribution, from which new "
                    "values cannot be worked out. Predict for the groups that were fitted."
                ) from None
            (centre,) = rebuilt([support_point(distribution)], {distribution: pt.zeros(shape)})
            return self._renewed(centre)
        try:
            return rebuilt([value], self._new | stand_in, self._resized)[0]
        except ValueError as error:
            raise DataError(
                f"The distribution of {rv.name} depends on an array that has no entries for the "
                "new groups or steps. Make it a pm.Data, and give it an entry for each new one too."
            ) from error

    def _shifted(self, rv: Variable, distribution: Variable, fitted: Variable) -> Variable:
        """Where new data move an effect's distribution, it keeps its place within that."""
        renewed = [self._renewed(x) for x in arguments(distribution)]
        if set(self.placeholders.values()).isdisjoint(sources(renewed)):
            return fitted
        family = families.location_scale(distribution)
        if families.multivariate_normal(distribution):
            location = families.parameters(distribution)[0]
            return fitted + self._renewed(location) - self._as_fitted(location)
        if family is None or family.transform or any(map(is_distribution, renewed)):
            raise NotApplicable(
                f"The new data change the distribution of {rv.name}, and its fitted values "
                "cannot follow. Pass effects='average' or effects='zero'."
            )
        location, scale = families.parameters(distribution)[-2:]
        deviation = fitted - self._as_fitted(location)
        if not self.placeholders.keys().isdisjoint(sources([scale])):
            deviation *= self._renewed(scale) / self._as_fitted(scale)
        return self._renewed(location) + deviation


def _placeholder(variable: Variable, value: np.ndarray) -> Variable:
    """An input like this array, of any length along the axes that are not there to broadcast."""
    shape = tuple(
        1 if n == 1 == m else None for n, m in zip(variable.type.shape, value.shape, strict=True)
    )
    return variable.type.clone(dtype=value.dtype.name, shape=shape)(variable.name)
