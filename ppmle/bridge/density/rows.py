"""Which rows of a likelihood are independent, from the dependencies in its graph.

This one answer serves chunks, subsamples, the sandwich, the case bootstrap and studies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.variable import TensorConstant

from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.target import LIKELIHOOD_KINDS, Target
from ppmle.bridge.graph.rows import RowDependence, row_dependence
from ppmle.bridge.model.graphs import seen_entries


@dataclass(frozen=True, kw_only=True)
class Rows:
    """By default, rows that cannot be chosen or cut, though nothing is known to combine them."""

    count: int | None = None  # given only if each row's terms need that row of the data alone
    terms: tuple[bool, ...] = ()  # with a count: whether each term runs over the rows
    coupling: str | None = None  # why one row's term depends on other rows, if it does


def find_rows(target: Target, data: Data, shapes: Sequence[tuple[int, ...]]) -> Rows:
    """`shapes` are those of the terms."""
    program, count = target.program, target.graphs.rows or 0
    variables = [*program.inputs[len(target.space.inputs) :], *program.covariates]
    arrays = dict(zip(variables, map(np.shape, data.responses + data.covariates), strict=True))

    def read(outputs: Sequence[Variable], length: int) -> RowDependence:
        axes = {v: shape.index(length) for v, shape in arrays.items() if length in shape}
        return row_dependence(outputs, axes, length)

    likelihood = [i for i, term in enumerate(target.terms) if term.kind in LIKELIHOOD_KINDS]
    rows = Rows()
    leading = all(count not in y.shape[1:] or len(y) == count for y in data.responses)
    if count > 1 and leading and not program.interpreted:
        found = read(program.outputs, count)
        by_row = set(np.flatnonzero(found.by_row))
        if found.separable and by_row and by_row <= set(likelihood):
            rows = Rows(count=count, terms=found.by_row)

    # Small arrays are built into the program, and may have rows too.
    built_in = (v for v in graph_inputs(program.outputs) if isinstance(v, TensorConstant))
    arrays |= {v: v.data.shape for v in built_in if v.dtype.startswith("float")}
    for i in likelihood:
        # The sum over a latent's values ties rows too, but `Observations` has those groups.
        if (rows.count and rows.terms[i]) or target.terms[i].name in target.graphs.latent_groups:
            continue
        # Data with gaps have two lengths: all of their rows, and the observed ones.
        seen = seen_entries(target.graphs, target.terms[i].name)
        lengths = {*shapes[i][:1], *(() if seen is None else seen.shape[:1])} - {0, 1}
        for length in lengths:
            if step := read([program.outputs[i]], length).coupling:
                name = target.terms[i].name.removesuffix("_observed")
                return replace(rows, coupling=f"the rows of {name} are tied together by {step}")
    return rows
