"""What a formula model knows of its table: the fitted rows, and how to read new ones."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.errors import DataError, ModelError
from ppmle.table import as_table, locate, numbers

ROWS = "__obs__"  # Bambi's name for the dim of the observations

type Reader = Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Array:
    """One `pm.Data` of the model. Its `parts` read the terms that lie side by side in it."""

    parts: Mapping[str, Reader]
    fitted: np.ndarray
    columns: frozenset[str]
    is_group: bool = False
    summed: bool = False  # its parts are offsets, which add up


@dataclass(kw_only=True, eq=False)
class Formula:
    """The formula behind a model.

    Attributes
    ----------
    text : str
    frame : DataFrame
        The fitted rows, in the columns that the formula names.
    weights : ndarray or None
        Those of `weighted(y, w)`.
    ledger : list of str
        How the formula was read, where a reader might expect otherwise.
    """

    text: str
    frame: pd.DataFrame
    weights: np.ndarray | None = None
    ledger: list[str] = field(default_factory=list)
    arrays: dict[str, Array] = field(default_factory=dict)
    # For each intercept, the means of the columns of the terms beside it.
    means: dict[str, dict[str, xr.DataArray]] = field(default_factory=dict)

    @property
    def predictors(self) -> list[str]:
        """The columns that a prediction needs."""
        used = {name for array in self.arrays.values() for name in array.columns}
        return [name for name in self.frame.columns if name in used]

    @property
    def grouping(self) -> list[str]:
        """Those of the `predictors` that only say which group a row is in."""
        others = {name for x in self.arrays.values() if not x.is_group for name in x.columns}
        return [name for name in self.predictors if name not in others]

    def data(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """The values of the model's `pm.Data` for these rows."""
        table, needed = as_table(frame), self.predictors
        new = pd.DataFrame({name: self._column(table, name) for name in needed}, range(len(frame)))
        both = pd.concat([pd.DataFrame(self.frame[needed]), new], ignore_index=True)
        return {name: self._new_rows(array, both, table) for name, array in self.arrays.items()}

    def completed(self, draws: xr.Dataset, free: Collection[str]) -> xr.Dataset:
        """Bambi's draws, with any centred intercept that is among these free variables."""
        for name, means in self.means.items():
            if f"{name}_centered" in free and {name, *means} <= set(draws):
                shift = sum((draws[term] * x).sum(x.dims) for term, x in means.items())
                draws = draws.assign({f"{name}_centered": draws[name] + shift})
        return draws

    def _column(self, table: pd.DataFrame, name: str) -> np.ndarray:
        if pd.api.types.is_numeric_dtype(self.frame[name]) and name not in self.grouping:
            values = numbers(table, name)
            return values.astype(bool) if self.frame[name].dtype == bool else values
        if (gaps := table[name].isna()).any():
            raise DataError(f"Column {name!r} has no value in {locate(table, gaps.argmax())}.")
        return table[name].to_numpy()

    def _new_rows(self, array: Array, both: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
        """They are read below the fitted rows, whose values show whether they were read alike."""
        count, parts = len(self.frame), {name: read(both) for name, read in array.parts.items()}
        for name, values in parts.items():
            require_finite(name, values[count:], table)
        values = np.column_stack(list(parts.values()))
        values = values.sum(axis=1) if array.summed else values
        values = np.reshape(values, (len(both), *array.fitted.shape[1:]))
        slack = 1e-10 * np.abs(array.fitted).max(axis=0)
        if (moved := (np.abs(values[:count] - array.fitted) > slack).any(axis=0)).any():
            owners = [name for name, x in parts.items() for _ in range(x.size // len(both))]
            name = owners[np.argmax(moved)]
            raise ModelError(
                f"A row's value of {name} depends on the other rows, so new rows would change what "
                "its coefficient means. Use center() or scale(), which keep the fit's statistics, "
                "or compute the column before the fit."
            )
        return values[count:].astype(array.fitted.dtype)


class FormulaModel(pm.Model):
    """A PyMC model that was declared from a formula."""

    formula: Formula


def formula_of(model: pm.Model) -> Formula | None:
    """The formula that a model was declared from, if there was one."""
    return model.formula if isinstance(model, FormulaModel) else None


def is_bambi_model(model: object) -> bool:
    """Bambi is optional and slow to import, and whoever holds its model has imported it."""
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(model, bambi.Model)


def require_finite(name: str, values: np.ndarray, frame: pd.DataFrame) -> None:
    """Refuse a term such as `log(x)` where x is zero, and name the row."""
    cells = np.reshape(values, (len(frame), -1))
    if (bad := ~np.isfinite(cells)).any():
        row, column = np.argwhere(bad)[0]
        raise DataError(f"The term {name} is {cells[row, column]} in {locate(frame, row)}.")
