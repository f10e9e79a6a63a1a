"""Draws many whole data sets at once, one variable of the model after another."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import downstream
from ppmle.bridge.graph.vectorise import has_loop, vectorised, with_batch_axis
from ppmle.bridge.model.families import censoring
from ppmle.bridge.model.graphs import plain
from ppmle.errors import NotApplicable

type Bindings = Mapping[Variable, Any]


class ForwardSampler:
    """The model's observed variables given its `parameters`.

    Any other free variable that they depend on, such as a random effect, is drawn afresh for each
    data set. The variables in `uncensored` are drawn as if their limit on one side were infinite:
    each comes with 1 for the upper one, or -1 for the lower.
    """

    def __init__(
        self,
        model: pm.Model,
        parameters: Sequence[Variable],
        uncensored: Sequence[tuple[str, int]] = (),
        *,
        each: bool = False,
    ) -> None:
        """With `each`, every data set has values of the parameters of its own."""
        self._each, common = each, [] if each else list(parameters)
        self._observed, self._parameters = list(model.observed_RVs), list(parameters)
        self._slots = {rv: pt.tensor(dtype=rv.dtype, shape=rv.type.shape) for rv in model.basic_RVs}
        self._steps = [
            _Step(drawn, self._slots, common, dict(uncensored).get(drawn[0].name), each)
            for node in toposort(self._observed, blockers=self._parameters)
            if (drawn := [rv for rv in node.outputs if rv in self._slots])
        ]

    def draw(
        self, shared: Bindings, values: Sequence[Any], count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """For each observed variable, `count` draws along a new first axis."""
        known = {self._slots[rv]: x for rv, x in zip(self._parameters, values, strict=True)}
        given, drawn = (shared, known) if self._each else ({**shared, **known}, {})
        for step in self._steps:
            drawn |= zip(step.slots, step.draw(given, drawn, count, rng), strict=True)
        return [drawn[self._slots[rv]] for rv in self._observed]


class _Step:
    """The variables of one node, as a function of plain arrays that stand for their parents."""

    def __init__(
        self,
        rvs: list[Variable],
        slots: Mapping[Variable, Variable],
        parameters: list[Variable],
        open_side: int | None,
        only_loops: bool,
    ) -> None:
        """`only_loops` batches nothing else: each set may need a large matrix of its own."""
        self.name, self.slots = rvs[0].name, [slots[rv] for rv in rvs]
        if open_side and (parts := censoring(rvs[0])):
            limits = (parts.lower, None) if open_side > 0 else (None, parts.upper)
            rvs = [pm.Censored.rv_op(parts.base, *limits)]
        parents = [v for v in ancestors(rvs[0].owner.inputs, blockers=list(slots)) if v in slots]
        replacements = {rv: rv.type.filter_variable(slots[rv]) for rv in parents}
        self.graphs = [plain(graph) for graph in clone_replace(rvs, replacements)]
        self.feeders = [slots[rv] for rv in parents if rv not in parameters]
        self.count = pt.lscalar("count")
        self._batches = {slot: with_batch_axis(slot) for slot in self.feeders}
        self._is_batched = len(self.graphs) == 1 and (not only_loops or has_loop(self.graphs))

    def draw(
        self, given: Bindings, drawn: Bindings, count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        def one(index: int) -> list[np.ndarray]:
            own = {slot: drawn[slot][index] for slot in self.feeders}
            return evaluate(self.graphs, {**given, **own}, rng=rng)

        try:
            first = one(0)
            if count == 1:
                return [np.asarray(x)[None] for x in first]
            many = self._at_once({**given, **drawn}, (count, *np.shape(first[0])), rng)
            if many is not None:
                return [many]
            sets = [first, *map(one, range(1, count))]
        except NotImplementedError as error:
            raise NotApplicable(
                f"The distribution of {self.name} has a density but no sampler, so data cannot be "
                "simulated. If it is a pm.CustomDist, give it a `dist` or a `random` function."
            ) from error
        except ValueError as error:
            raise NotApplicable(
                f"{self.name} cannot be drawn at these values of the parameters ({error}). Choose "
                "values that its distribution allows."
            ) from error
        return [np.stack(draws) for draws in zip(*sets, strict=True)]

    def _at_once(
        self, given: Bindings, shape: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray | None:
        """All the draws in one call, or None where the distribution cannot take a batch."""
        if not self._is_batched:
            return None
        node = self.graphs[0].owner
        given = {**given, **{batch: given[slot] for slot, batch in self._batches.items()}}
        try:
            if isinstance(node.op, RandomVariable):
                values = evaluate(self._arguments, given)
                size = np.array(shape[: len(shape) - node.op.ndim_supp])
                inputs = dict(zip(self._detached.owner.inputs[1:], [size, *values], strict=True))
                many = evaluate([self._detached], inputs, rng=rng)[0]
            elif self._expanded is None:
                return None
            else:
                many = evaluate([self._expanded], {**given, self.count: shape[0]}, rng=rng)[0]
        except (AssertionError, LookupError, TypeError, ValueError):
            return None  # a user's `random` function, for one, need not broadcast
        return many if np.shape(many) == shape else None

    @cached_property
    def _arguments(self) -> list[Variable]:
        """The distribution's arguments, with a leading axis wherever a feeder reaches them."""
        node = self.graphs[0].owner
        arguments = list(node.op.dist_params(node))
        return vectorised(arguments, self._batches) or vectorize_graph(arguments, self._batches)

    @cached_property
    def _detached(self) -> Variable:
        """The node with inputs of its own, which may be given values with one more axis."""
        node = self.graphs[0].owner
        inputs = [node.inputs[0], *(variable.type() for variable in node.inputs[1:])]
        return node.clone_with_new_inputs(inputs).outputs[1]

    @cached_property
    def _expanded(self) -> Variable | None:
        # Resized, such a one goes back to its first arguments, and so draws them from the prior.
        if _holds_custom_dist(self.graphs):
            return None
        try:
            if self.feeders:
                return self._series_side_by_side()
            return change_dist_size(self.graphs[0], self.count, expand=True)
        except (NotImplementedError, TypeError, ValueError):
            return None

    def _series_side_by_side(self) -> Variable | None:
        """One of PyMC's recursions, with a series for each data set and arguments to match."""
        series, node = self.graphs[0], self.graphs[0].owner
        if not isinstance(node.op, AutoRegressiveRV | GARCH11RV) or series.ndim > 1:
            return None
        inputs = vectorised(node.inputs, self._batches)
        start = -3  # then come the number of steps and the generator, and none may vary
        if inputs is None or downstream(self.feeders, node.inputs) & set(node.inputs[start:]):
            return None
        # Resizing builds the series anew from its node's inputs, whose types it does not check.
        unchecked = Apply(node.op, inputs, [x.type() for x in node.outputs]).outputs[series.index]
        return change_dist_size(unchecked, (self.count,))


def _holds_custom_dist(graphs: Sequence[Variable]) -> bool:
    """Whether a `CustomDist` with a `dist` function takes part, even inside another."""
    ops = (node.op for node in toposort(graphs))
    return any(
        isinstance(op, CustomSymbolicDistRV)
        or isinstance(getattr(op, "base_rv_op", None), CustomSymbolicDistRV)
        or _holds_custom_dist(getattr(op, "inner_outputs", ()))
        for op in ops
    )
