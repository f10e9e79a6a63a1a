"""Observed variables that PyMC has split at their missing values."""

import numpy as np

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.graphs import Graphs


def seen_entries(graphs: Graphs, name: str) -> np.ndarray | None:
    """True where the user's array had a value. None for a variable with no gaps."""
    model, stem = graphs.model, name.removesuffix("_observed")
    if f"{stem}_unobserved" not in model.named_vars:
        return None
    parts = {model[name]: np.array(1), model[f"{stem}_unobserved"]: np.array(0)}
    return np.asarray(evaluate([model[stem]], parts)[0]) == 1
