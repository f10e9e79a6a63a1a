"""A model's graphs with its discrete latents summed out, so that the rest of ppmle sees none."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise

from ppmle.bridge.discrete.enumeration import enumerate_latents
from ppmle.bridge.graph.indexing import READS, UPDATES, is_mask
from ppmle.bridge.graph.support import elementwise_conditions
from ppmle.bridge.model.families import finite_support
from ppmle.bridge.model.graphs import Graphs, as_it_stands
from ppmle.bridge.model.roles import detached_variables
from ppmle.errors import NotApplicable


def read_model(model: pm.Model) -> Graphs:
    """The model's graphs, with its discrete latents summed out where they can be."""
    graphs = Graphs(model)
    detached = detached_variables(graphs.model)
    free = [rv for rv in graphs.model.free_RVs if rv not in detached]
    latents = [rv for rv in free if not rv.dtype.startswith("float")]
    if not latents:
        return graphs
    try:
        _refuse_continuous_children(graphs.model, latents, free)
        return SummedGraphs(graphs, latents)
    except NotApplicable as reason:
        graphs.why_not_summed = str(reason)
        return graphs


class SummedGraphs(Graphs):
    """In its `model`, a latent is an unnamed part of the observed distributions, as in a mixture.

    Each term keeps its shape. A group's log-likelihood stands in the first of its entries, and
    zeros in the others.
    """

    def __init__(self, whole: Graphs, latents: Sequence[Variable]) -> None:
        model = as_it_stands(whole.model)
        model.free_RVs[:] = [rv for rv in model.free_RVs if rv not in latents]
        super().__init__(model)
        self.whole, self.latents = whole, tuple(latents)
        self.responses = whole.responses
        self.inputs = {rv: whole.inputs[rv] for rv in model.free_RVs}
        tracked = {whole.inputs[rv] for rv in latents}
        terms = {
            rv: _for_batching(whole.log_densities[rv], tracked)
            for rv in [*whole.responses, *latents]
            if tracked.intersection(ancestors([whole.log_densities[rv]]))
        }
        self.enumeration = enumerate_latents(whole, latents, terms)
        self.latent_groups = {
            rv.name: x for rv, x in self.enumeration.term_groups.items() if rv in self.responses
        }
        self.joint = self._joint(terms)  # by configuration and group
        self.log_densities = {rv: whole.log_densities[rv] for rv in model.basic_RVs} | self._sums()
        # The groups and the supports were read from these.
        used = set(ancestors(list(terms.values())))
        limits = set(ancestors([x for rv in latents for x in finite_support(rv) or ()]))
        structural = [v for v in self.shared if v in limits or not v.dtype.startswith("float")]
        self._read = {v: v.get_value() for v in structural if v in used}

    def was_edited(self) -> bool:
        same = all(np.array_equal(v.get_value(borrow=True), x) for v, x in self._read.items())
        return super().was_edited() or not same

    def _joint(self, terms: Mapping[Variable, Variable]) -> Variable:
        values, _, groups, exists = self.enumeration
        tables = {self.whole.inputs[rv]: pt.constant(x, dtype=rv.dtype) for rv, x in values.items()}
        total = pt.zeros(())
        for rv, term in zip(terms, vectorize_graph(list(terms.values()), tables), strict=True):
            if self._is_by_row:
                total += term.sum(axis=tuple(range(2, term.ndim)))
            elif exists.shape[1] == 1:
                total += term.sum(axis=tuple(range(1, term.ndim)))[:, None]
            else:
                total += pt.zeros(exists.shape)[:, groups[rv].ravel()].inc(
                    term.reshape((len(exists), -1))
                )
        return total if exists.all() else pt.where(exists, total, -np.inf)

    def _sums(self) -> dict[Variable, Variable]:
        summed, placed, sums = pt.logsumexp(self.joint, axis=0), np.empty(0, int), {}
        for rv, groups in self.enumeration.term_groups.items():
            if rv not in self.responses:
                continue
            first = np.zeros(groups.size, bool)
            first[np.unique(groups, return_index=True)[1]] = True
            first = first.reshape(groups.shape) & ~np.isin(groups, placed)
            placed = np.union1d(placed, groups)
            spread = (
                pt.shape_padright(summed, groups.ndim - 1) if self._is_by_row else summed[groups]
            )
            sums[rv] = spread if first.all() and groups.ndim < 2 else pt.where(first, spread, 0.0)
        return sums

    @property
    def _is_by_row(self) -> bool:
        """Whether each row is a group. No scatter is then needed, so the rows stay separable."""
        rows = np.arange(self.enumeration.exists.shape[1])
        return all(
            x.shape[:1] == rows.shape and (rows == x.T).all()
            for x in self.enumeration.term_groups.values()
        )


def _for_batching(term: Variable, latents: set[Variable]) -> Variable:
    """The same term, in a form that can be evaluated for many configurations at once.

    A value that one row's distribution does not allow is ruled out for that row alone. A mask,
    as of missing values, becomes the positions that it picks.
    """
    changed: dict[Variable, Variable] = {}
    for node in toposort([term]):
        inputs = [changed.get(v, v) for v in node.inputs]
        if isinstance(node.op, CheckAndRaise) and latents.intersection(ancestors(node.inputs[1:])):
            value, conditions = (
                inputs[0],
                [c for x in inputs[1:] for c in elementwise_conditions(x)],
            )
            if getattr(node.op, "can_be_replaced_by_ninf", False):
                holds = (pt.as_tensor(c).all(tuple(range(value.ndim, c.ndim))) for c in conditions)
                value = pt.switch(reduce(pt.and_, holds), value, -np.inf)
            changed[node.out] = value
        elif isinstance(node.op, READS | UPDATES) and _has_fixed_mask(node, latents):
            changed[node.out] = node.op(*inputs[:-1], pt.flatnonzero(inputs[-1]))
        elif any(v in changed for v in node.inputs):
            rebuilt = node.clone_with_new_inputs(inputs, strict=False)
            changed |= zip(node.outputs, rebuilt.outputs, strict=True)
    return changed.get(term, term)


def _has_fixed_mask(node: Apply, latents: set[Variable]) -> bool:
    index = node.inputs[-1]
    return is_mask(index) and index.ndim == 1 and latents.isdisjoint(ancestors([index]))


def _refuse_continuous_children(
    model: pm.Model, latents: Sequence[Variable], free: Sequence[Variable]
) -> None:
    if len(latents) == len(free):
        raise NotApplicable("no continuous parameter would be left")
    for child in [*(rv for rv in free if rv not in latents), *model.potentials]:
        if not set(latents).isdisjoint(ancestors([child])):
            kind = "Potential" if child in model.potentials else "continuous unobserved variable"
            raise NotApplicable(
                f"the {kind} {child.name!r} depends on it. Only observed and discrete variables "
                "may; pm.Mixture can stand for the two together"
            )
