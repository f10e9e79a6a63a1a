"""The columns of data that enter an observed variable's distribution, named or not."""

import numpy as np

from ppmle.bridge.checking.tails import Entrywise, Law
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.graphs import seen_entries
from ppmle.bridge.prediction.graphs import arguments, is_distribution, sources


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
            name = f"{variable.name}[{j}]" if table.shape[1] > 1 else variable.name
            if np.ptp(column.astype(float)) > 0:
                columns.append((name if variable.name else "", column.repeat(y.size // len(table))))
    return columns
