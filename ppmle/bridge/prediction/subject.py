"""What is to be predicted, and the part that each array of the fitted data plays in it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.indexing import is_mask
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs, plain, seen_entries
from ppmle.bridge.prediction.graphs import (
    arguments,
    is_distribution,
    rebuilt,
    sources,
    varying_with,
)
from ppmle.errors import NotApplicable


def response_names(graphs: Graphs) -> list[str]:
    """The observed variables as the user named them, before PyMC split any at its gaps."""
    names = (rv.name for rv in graphs.model.observed_RVs)
    return [x if seen_entries(graphs, x) is None else x.removesuffix("_observed") for x in names]


class Subject:
    """An observed variable or a Deterministic, with a plain array in place of each free variable.

    Attributes
    ----------
    graph : Variable
        The distribution, with no censoring and no gaps, or else the expression.
    shape : tuple of int
        On the fitted data.
    slots : dict
        For each free variable, the array that stands for its declared value.
    effects : dict
        For each random effect that the graph depends on, its own distribution, parents first.
    """

    def __init__(self, density: Density, name: str) -> None:
        self.name, self.density = name, density
        self.graphs = graphs = density.target.graphs.whole
        model = self.model = graphs.model
        self.slots = {rv: plain(rv).type(rv.name) for rv in model.free_RVs}
        start = graphs.at_start(graphs.declared(model.free_RVs, on_data=True), density.shared)
        self.example = {**density.shared, **dict(zip(self.slots.values(), start, strict=True))}
        self.is_response = name in response_names(graphs)
        if self.is_response:
            self.graph, self.shape = self._response()
        else:
            self.graph = self._cut(model[name], itself=True)
            self.shape = np.shape(evaluate([self.graph], self.example)[0])
        self.effects = self._effects_upstream()
        own = arguments(self.graph) if self.is_response else [self.graph]
        self.roots = [*own, *(x for rv in self.effects.values() for x in arguments(rv))]
        if any(map(is_distribution, sources(self.roots))):
            raise NotApplicable(f"{name} holds a random draw that is no variable of the model.")

    @cached_property
    def shapes(self) -> dict[Variable, tuple[int, ...]]:
        """Of every step of the graphs, on the fitted data."""
        steps = [v for v in ancestors(self.roots) if hasattr(v.type, "ndim")]
        return dict(zip(steps, map(np.shape, evaluate(steps, self.example)), strict=True))

    @cached_property
    def rows(self) -> int:
        """The number of fitted rows."""
        count = self.graphs.rows
        follows = any(count in self.shapes[v] for v in sources(self.roots) if _is_data(v))
        if count and follows and not self.is_response:
            return count
        return self.shape[0] if self.shape else 1

    @property
    def has_rows(self) -> bool:
        """Whether its first axis runs over the rows."""
        return self.shape[:1] == (self.rows,)

    @cached_property
    def data(self) -> list[Variable]:
        """The `pm.Data` and the plain arrays that it depends on, but for their statistics."""
        return [v for v in sources(self.roots, self.statistics) if _is_data(v)]

    @cached_property
    def row_axes(self) -> dict[Variable, int]:
        """Those of `data` that have an entry for each row, and the axis along which they do."""
        return self._with_rows(self.data)

    @cached_property
    def points(self) -> set[Variable]:
        """Those of `data` that enter a covariance, as a Gaussian process's inputs do."""
        own = [self.graph, *self.effects.values()] if self.is_response else self.effects.values()
        matrices = [moments[1] for rv in own if (moments := families.multivariate_normal(rv))]
        ops = ((v, v.owner.op) for v in ancestors(self.roots) if v.owner)
        matrices += [v for v, op in ops if isinstance(getattr(op, "core_op", op), Cholesky)]
        return set(sources(matrices, self.statistics)).intersection(self.data)

    def value(self, variable: Variable) -> np.ndarray:
        """A graph of the data alone, as it was fitted."""
        return np.asarray(evaluate([variable], self.example)[0])

    @cached_property
    def observations(self) -> np.ndarray:
        """The fitted responses, less any gaps."""
        model = self.model
        rv = model.named_vars.get(f"{self.name}_observed", model[self.name])
        return self.value(self.graphs.observations[rv])

    @cached_property
    def statistics(self) -> set[Variable]:
        """Summaries of the rows, such as a centring mean, which stay as they were fitted.

        They are the steps whose shapes stay the same when the data are given one more row.
        """
        by_row = self._with_rows([v for v in sources(self.roots) if _is_data(v)])
        moving = varying_with(self.slots.values(), self.roots)
        of_rows = varying_with(by_row, self.roots) - moving
        if all(isinstance(v.owner.op, Elemwise | DimShuffle) for v in of_rows if v.owner):
            return set()
        longer: dict[Variable, Any] = dict(self.example)
        for variable, axis in by_row.items():
            longer[variable] = self.value(variable).take(np.r_[: self.rows, 0], axis)
        found = set()
        for variable in (v for n in toposort(self.roots) for v in n.outputs if v in of_rows):
            try:
                longer[variable] = evaluate([variable], longer)[0]
            except (IndexError, ValueError):  # it meets an array of a fixed length
                continue
            if np.shape(longer[variable]) == self.shapes.get(variable):
                found.add(variable)
        return found

    def _with_rows(self, arrays: Sequence[Variable]) -> dict[Variable, int]:
        shapes = {v: self.shapes[v] for v in arrays if self.rows > 1 or v.name}
        return {v: shape.index(self.rows) for v, shape in shapes.items() if self.rows in shape}

    def _cut(self, variable: Variable, *, itself: bool = False) -> Variable:
        """An observed parent is its data. A variable's own distribution stays, unless `itself`."""
        arrays = self.slots | self.graphs.observations
        own = [] if itself else variable.owner.outputs
        parents = {rv: x for rv, x in arrays.items() if rv not in own}
        labelled = {
            rv: x if isinstance(rv.type, pt.TensorType) else rv.type.filter_variable(x)
            for rv, x in parents.items()
        }
        return plain(rebuilt([variable], labelled)[0])

    def _response(self) -> tuple[Variable, tuple[int, ...]]:
        seen = seen_entries(self.graphs, f"{self.name}_observed")
        rv = self._cut(self.model[self.name if seen is None else f"{self.name}_observed"])
        shape = self.observations.shape if seen is None else seen.shape
        rv = rv if seen is None else _without_gaps(rv)
        while isinstance(rv.owner.op, CensoredRV):
            rv = rv.owner.inputs[0]
        if not is_distribution(rv):
            raise NotApplicable(f"{self.name} is not declared as one distribution.")
        if families.multivariate_normal(rv) and len(shape) > 1:  # each entry is asked of alone
            rv = pm.Normal.dist(families.location(rv), families.spread(rv))
        return rv, shape

    def _effects_upstream(self) -> dict[Variable, Variable]:
        """Variables that the likelihood leaves out, such as `gp.conditional`, are effects too."""
        density, found = self.density, dict[Variable, Variable]()
        known = {*density.space.variables, *density.target.graphs.latents}
        if isinstance(density, MarginalDensity):
            known |= set(density.target.joint.missing)
        variables = {slot: rv for rv, slot in self.slots.items() if rv not in known}

        def visit(graph: Variable) -> None:
            for rv in (variables[v] for v in ancestors([graph]) if v in variables):
                if rv not in found:
                    visit(own := self._cut(rv))
                    found[rv] = own

        visit(self.graph)
        return found


def _is_data(variable: Variable) -> bool:
    if not isinstance(variable, SharedVariable | Constant):
        return False
    named = isinstance(variable, SharedVariable)
    return hasattr(variable.type, "ndim") and (named or variable.type.ndim > 0)


def _without_gaps(rv: Variable) -> Variable:
    """The distribution of all the rows, from that which PyMC made of the observed ones."""
    node = rv.owner
    if isinstance(node.op, PartialObservedRV):
        return node.inputs[0]
    assert isinstance(node.op, RandomVariable)

    def whole(part: Variable) -> Variable:
        picked = part.owner and isinstance(part.owner.op, AdvancedSubtensor)
        return part.owner.inputs[0] if picked and is_mask(part.owner.inputs[-1]) else part

    return node.op.make_node(node.inputs[0], None, *map(whole, node.inputs[2:])).outputs[1]
