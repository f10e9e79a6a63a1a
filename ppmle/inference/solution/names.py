"""From the names that users give to entries of a solution's quantities, and back."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.bridge.model.labels import Labels
from ppmle.errors import ModelError
from ppmle.inference.solution.solve import Solution
from ppmle.numerics.objective import Floats, Indices

type VarNames = str | Iterable[str] | None


def name_list(var_names: VarNames, argument: str = "var_names") -> list[str] | None:
    """Names as a list. A PyMC variable stands for its name."""
    if var_names is None:
        return None
    single = isinstance(var_names, str) or hasattr(var_names, "owner")
    given = [var_names] if single or not isinstance(var_names, Iterable) else list(var_names)
    if not given:
        raise ModelError(f"{argument} is empty. Name a variable or an entry, such as 'beta[0]'.")
    return [str(getattr(name, "name", name)) for name in given]


def find_entries(solution: Solution, var_names: VarNames, argument: str = "var_names") -> Indices:
    """The entries of these variables, each once, or all."""
    labels, names = solution.labels, name_list(var_names, argument)
    if names is None:
        return np.arange(labels.size)
    return pd.unique(labels.find(names, argument=argument))


def entry_index(solution: Solution, entries: Indices) -> pd.Index:
    names = solution.labels.entries
    return pd.Index([names[entry] for entry in entries], name="parameter")


def limits_dataset(labels: Labels, entries: Indices, limits: Floats) -> xr.Dataset:
    """The variables that have any of these entries, with NaN for their other entries."""
    everything = np.full((2, labels.size), np.nan)
    everything[:, entries] = limits.T
    dataset = labels.dataset(everything, ["ci_bound"]).assign_coords(ci_bound=["lower", "upper"])
    owners = list(dict.fromkeys(labels.owners[entry] for entry in np.sort(entries)))
    return dataset[owners].transpose(..., "ci_bound")
