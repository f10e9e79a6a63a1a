"""Recognises arrays with an entry for each of many units, which may be latent traits.

Maximising over N such entries, each with T observations, biases the other estimates by about
sqrt(N / T) standard errors (Neyman and Scott 1948; Hahn and Newey 2004). That matters where the
response is a choice, as in item-response models, or where free loadings multiply the array, as in
factor models. Fixed effects in a linear or a Poisson model leave the coefficients consistent.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.graph.sparsity import TooDenseError, incidence, unsummed
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.noncentred import distribution_arrays, multipliers
from ppmle.numerics.latent.sparsity import components

_LEAST_UNITS = 15  # fewer are the levels of a factor, not a sample of persons
_WIDEST_TRAIT = 2.0  # a larger sd is a vague prior, which nobody means as a population
_LINKS = (scalar.Sigmoid, scalar.Softplus, scalar.Erf, scalar.Erfc)


class Incidental(NamedTuple):
    """An array with an entry, or a few, for each of many units."""

    units: int
    trait: bool  # its distribution is narrow enough to describe a population


def incidental_parameters(
    graphs: Graphs, candidates: Sequence[Variable], data_terms: Sequence[Variable]
) -> dict[Variable, Incidental]:
    """Those of the `candidates` over which a maximum would bias the other estimates."""
    model = graphs.model
    start = graphs.initial_point({}) if len(model.free_RVs) > 1 else {}
    arrays = [rv for rv in candidates if rv in start and start[rv].size >= _LEAST_UNITS]
    found = {}
    for rv in arrays:
        scale = families.spread(rv)
        own = [term for term in data_terms if rv in ancestors([term], _others(graphs, term))]
        shared = set(ancestors(own)).intersection(model.free_RVs) - {rv}
        if scale is None or not shared or set(ancestors([scale])) & set(model.basic_RVs):
            continue
        roots = graphs.declared([x for term in own for x in distribution_arrays(model, term)])
        if not (any(_is_choice(graphs, x) for x in own) or _has_loadings(graphs, rv, roots)):
            continue
        units, observations = _units(graphs, rv, own, start)
        if units >= max(_LEAST_UNITS, observations / max(units, 1)):
            widest = np.max(graphs.at_start(graphs.declared([scale]))[0])
            found[rv] = Incidental(units, bool(widest <= _WIDEST_TRAIT))
    return found


def _others(graphs: Graphs, term: Variable) -> list[Variable]:
    return [rv for rv in graphs.model.basic_RVs if rv is not term]


def _is_choice(graphs: Graphs, term: Variable) -> bool:
    if term in graphs.responses:
        return families.is_bounded_count(term)
    inside = toposort([term], blockers=graphs.model.basic_RVs)
    return any(isinstance(scalar_op(node.outputs[0]), _LINKS) for node in inside)


def _has_loadings(graphs: Graphs, rv: Variable, roots: list[Variable]) -> bool:
    """Whether something free multiplies the array, and is not a curve such as `exp(-k * x)`."""
    free = set(graphs.inputs.values())
    for factor in multipliers(graphs.inputs[rv], roots):
        if not free.intersection(ancestors([factor])) - {graphs.inputs[rv]}:
            continue
        nodes = [node for node in toposort([factor]) if isinstance(node.op, Elemwise)]
        fixed = [x for n in nodes for x in n.inputs if free.isdisjoint(ancestors([x]))]
        fixed = [x for x in fixed if set(graphs.responses.values()).isdisjoint(ancestors([x]))]
        if all(np.size(x) == 1 or np.isin(x, (0, 1)).all() for x in evaluate(fixed)):  # masks
            return True
    return False


def _units(
    graphs: Graphs, rv: Variable, terms: list[Variable], start: Mapping[Variable, np.ndarray]
) -> tuple[int, int]:
    """How many sets of its entries share no observation, and the observations of them all."""
    observed = [graphs.log_densities[x] for x in terms if x in graphs.responses]
    potentials = graphs.declared([x for x in terms if x not in graphs.responses])
    values = {graphs.inputs[x]: value + 0.1 for x, value in start.items()}
    values |= zip(graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True)
    tracked = {graphs.inputs[rv]: values.pop(graphs.inputs[rv])}
    try:
        ties = sparse.vstack(
            incidence([*observed, *map(unsummed, potentials)], tracked, values, {})
        )
    except TooDenseError:
        return 1, 0
    ties = sparse.csr_array(ties)
    observations = int(np.count_nonzero(np.diff(ties.indptr)))
    return np.unique(components(ties)[ties.indices]).size, observations
