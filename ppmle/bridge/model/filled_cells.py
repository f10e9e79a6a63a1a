"""Recognises a free array that fills in the missing cells of data, as in `data[gaps].set(free)`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.nodes import COMPARISONS, downstream, is_float, scalar_op, users_in
from ppmle.bridge.graph.sparsity import REARRANGING, UNCHANGING
from ppmle.bridge.model.graphs import Graphs

# With fewer distinct values, an array may be a pattern of fixed coefficients and not data.
_LEAST_DISTINCT = 8


class Filling(NamedTuple):
    """How one free variable completes an array of data."""

    marked: bool  # the cells that it replaces hold NaN, so they are surely missing
    scored: bool  # a Potential gives the completed array a density, its own cells included


def fillings(graphs: Graphs, data_terms: Sequence[Variable]) -> dict[Variable, Filling]:
    """The free variables that reach the data terms only by being put among data."""
    model = graphs.model
    users, live = users_in(data_terms), downstream(model.basic_RVs, data_terms)
    in_potentials = set(
        ancestors([x for x in data_terms if x in model.potentials], model.basic_RVs)
    )
    found = {}
    for rv in model.free_RVs:
        uses = list(_first_uses(rv, users, until_filled=True))
        if not uses or not all(_is_fill(node) for node, _ in uses):
            continue
        bases = [x for node, _ in uses for x in _data_in(node, live, set(model.basic_RVs))]
        values = [np.asarray(x, float) for x in evaluate(bases)]
        marked = any(np.isnan(x).any() for x in values)
        if marked or any(np.unique(x).size >= _LEAST_DISTINCT for x in values):
            filled = [node.outputs[0] for node, _ in uses if node.outputs[0] in in_potentials]
            later = [use for x in filled for use in _first_uses(x, users, until_filled=False)]
            found[rv] = Filling(marked, any(_is_scored(*use, live) for use in later))
    return found


def filled_from(data: Sequence[Variable], graph: Variable) -> list[Variable]:
    """The arrays in a graph that are these data with some of their cells replaced, in order."""
    made: list[Variable] = []
    for node in toposort([graph]):
        if _is_fill(node) and not {*data, *made}.isdisjoint(_sources(node)):
            made.append(node.outputs[0])
    return made


def _sources(fill: Apply) -> list[Variable]:
    return fill.inputs[1:] if isinstance(scalar_op(fill.outputs[0]), scalar.Switch) else fill.inputs


def _is_fill(node: Apply) -> bool:
    """Whether each entry of the result is taken whole from one of several arrays."""
    if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor):
        return bool(node.op.set_instead_of_inc)
    return isinstance(node.op, Join) or isinstance(scalar_op(node.outputs[0]), scalar.Switch)


def _first_uses(
    variable: Variable, users: dict[Variable, list[Apply]], *, until_filled: bool
) -> Iterator[tuple[Apply, Variable]]:
    """The first nodes that do more than move its entries, each with the operand that it takes."""
    for node in users[variable]:
        moved = (
            not until_filled if _is_fill(node) else isinstance(node.op, REARRANGING + UNCHANGING)
        )
        if moved:
            for output in node.outputs:
                yield from _first_uses(output, users, until_filled=until_filled)
        elif not str(getattr(node.outputs[0].type, "dtype", "")).startswith("int"):  # a shape
            yield node, variable


def _data_in(node: Apply, live: set[Variable], variables: set[Variable]) -> Iterator[Variable]:
    """The data that a fill draws on, through any earlier fills of the same array."""
    for x in _sources(node):
        if x not in live and is_float(x) and x.ndim:
            yield x
        elif x in live - variables and _is_fill(x.owner):
            yield from _data_in(x.owner, live, variables)


def _is_scored(node: Apply, operand: Variable, live: set[Variable]) -> bool:
    """A density takes its location off a value, or checks its support. A predictor gets neither."""
    op = scalar_op(node.outputs[0])
    centred = isinstance(op, scalar.Sub) and node.inputs[0] is operand and node.inputs[1] in live
    return centred or isinstance(op, COMPARISONS)
