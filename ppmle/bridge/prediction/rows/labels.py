"""Columns that only name a table's rows, such as a year or a school."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from ppmle.errors import DataError
from ppmle.table import DataTable, locate


def row_labels_in(fitted: pd.DataFrame, given: DataTable) -> dict[str, pd.Series]:
    """The new values of each such column that the user gave."""
    names = (str(name) for name, cells in fitted.items() if _is_label(cells))
    return {name: given[name] for name in names if name in given}


def relabelled(fitted: pd.DataFrame, rows: pd.DataFrame, kept: Collection[str]) -> pd.DataFrame:
    """The new rows with labels of their own, since a model may insist that no two share one."""
    rows = pd.DataFrame(rows).copy()
    for name, cells in fitted.items():
        if name not in kept and _is_label(cells):
            rows[name] = _later(cells, len(rows))
    return rows


def refuse_unless_later(
    rows: pd.DataFrame, fitted: pd.Series, given: pd.Series, in_time: bool
) -> None:
    """Rows that are placed by position follow the fitted ones, whatever their labels say."""
    if (repeated := given.astype(str).isin(fitted.astype(str))).any():
        row = int(repeated.argmax())
        raise DataError(
            f"Column {fitted.name!r} holds {str(given.iloc[row])!r} in {locate(rows, row)}, which "
            "names a fitted row. This model has an effect for each row, so new rows are further "
            "ones. For the fitted rows, leave the new data out."
        )
    if in_time and fitted.dtype.kind in "iuf" and given.dtype.kind in "iuf":
        steps, wanted = np.diff(fitted), _later(fitted, len(given))
        if np.allclose(steps, steps[-1]) and (off := np.abs(given - wanted) > steps[-1] / 2).any():
            row = int(off.argmax())
            raise DataError(
                f"Column {fitted.name!r} holds {given.iloc[row]} in {locate(rows, row)}, where the "
                f"series goes on with {wanted[row]}. Give every step from the end of the data."
            )


def _is_label(cells: pd.Series) -> bool:
    rising = cells.dtype.kind in "iufmM" and cells.is_monotonic_increasing
    return len(cells) > 1 and (rising or cells.dtype.kind == "O") and cells.is_unique


def _later(fitted: pd.Series, count: int) -> np.ndarray:
    later = np.arange(1, count + 1)
    if fitted.dtype.kind == "O":
        return np.array([f"{fitted.astype(str).max()} +{k:09}" for k in later], object)
    return np.asarray(fitted.iloc[-1] + later * (fitted.iloc[-1] - fitted.iloc[-2]))
