"""The columns of data that enter an observed variable's distribution, named or not."""

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.basic import Variable

from ppmle.bridge.checking.tails import Entrywise, Law
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.graphs import seen_entries
from ppmle.bridge.prediction.graphs import arguments, is_distribution, sources
from ppmle.bridge.prediction.rows.tables import ModelTable

_COMPARED = 1000  # rows, to recognise a column of a table


def predictor_columns(density: Density, law: Law, y: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each column's name, which is empty for a plain array, and its value for each entry of `y`.

    Censoring limits are not among them.
    """
    base = law.base if isinstance(law, Entrywise) else law.rv
    observed, seen = law.graphs.responses, seen_entries(law.graphs, law.rv.name)
    used = sources(arguments(base) if is_distribution(base) else [base], observed)
    columns = []
    for variable in used:
        array = density.shared.get(variable)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not y.ndim:
            continue
        if seen is not None and array.shape[: seen.ndim] == seen.shape:
            array = array[seen]
        if array.ndim == 2 and len(y) == array.shape[1] != len(array):
            array = array.T
        lead = y.shape if array.shape[: y.ndim] == y.shape else y.shape[:1]
        if array.shape[: len(lead)] != lead or np.array_equal(array, y):
            continue
        table = array.reshape(int(np.prod(lead)), -1)
        for j, column in enumerate(table.T):
            if np.ptp(column.astype(float)) > 0:
                name = _name(law.graphs.model, variable, j if table.shape[1] > 1 else None, column)
                columns.append((name, column.repeat(y.size // len(table))))
    return columns


def _name(model: pm.Model, variable: Variable, place: int | None, column: np.ndarray) -> str:
    """A column of the model's table that it rises or falls with, or else its own name, if any."""
    table = ModelTable.of(model)
    if table is not None and len(table.data) == len(column):
        own = pd.Series(column[:_COMPARED], dtype=float).rank(method="dense")
        ranks = table.data[:_COMPARED].select_dtypes("number").rank(method="dense")
        for name, other in ranks.items():
            if own.max() > 2 and 0 in (np.ptp(own - other.values), np.ptp(own + other.values)):
                return str(name)
    if not variable.name or place is None:
        return variable.name or ""
    coords = model.coords.get((model.named_vars_to_dims.get(variable.name) or [None])[-1])
    labelled = coords is not None and len(coords) != len(column)
    return f"{variable.name}[{coords[place] if labelled else place}]"
