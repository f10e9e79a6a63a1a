"""Recognises the cutpoints of an ordinal response, which are parameters whatever their prior."""

from collections.abc import Iterator

from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import Subtensor

from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs

_CUMULATIVE_LINKS = (scalar.Sigmoid, scalar.Erf, scalar.Erfc)


def cutpoints(graphs: Graphs) -> set[Variable]:
    """Ordered vectors, and the variables that make up an ordinal response's thresholds.

    Such a vector is one point, not a sample from a population. An array with an ordered row for
    each group is a sample, and is left to the other rules.
    """
    model = graphs.model
    found = {rv for rv in model.free_RVs if families.is_ordered(graphs.transforms[rv])}
    for rv in model.observed_RVs:
        if (probabilities := families.category_probabilities(rv)) is None:
            continue
        for vector in _thresholds(graphs, probabilities):
            found |= set(ancestors([vector], blockers=model.basic_RVs)) & set(model.free_RVs)
    return {rv for rv in found if rv.ndim <= 1}


def _thresholds(graphs: Graphs, probabilities: Variable) -> list[Variable]:
    """What enters a cumulative link alike in all rows, with an entry fewer than the categories."""
    inside = ancestors([probabilities], blockers=graphs.model.basic_RVs)
    links = [x for x in inside if isinstance(scalar_op(x), _CUMULATIVE_LINKS)]
    operands = [x for link in links for x in _operands(link) if x.ndim > 1]
    rows = [x for x in operands if all(x.type.broadcastable[:-1])]
    if not rows:
        return []
    whole, *values = graphs.at_start(graphs.declared([probabilities, *rows], on_data=True))
    return [x for x, value in zip(rows, values, strict=True) if value.size == whole.shape[-1] - 1]


def _operands(variable: Variable) -> Iterator[Variable]:
    if variable.owner is not None and isinstance(variable.owner.op, Subtensor):
        yield from _operands(variable.owner.inputs[0])  # the probit takes its margins in slices
    elif scalar_op(variable) is None:
        yield variable
    else:
        for operand in variable.owner.inputs:
            yield from _operands(operand)
