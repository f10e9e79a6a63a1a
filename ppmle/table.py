"""The table that a model receives: forgiving about names, and exact about faults."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ppmle.errors import DataError
from ppmle.formatting import listed, listing


class MissingColumnError(DataError, KeyError, AttributeError):
    """A column is absent. It is also what pandas raises, so `get` and `hasattr` still work."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a table came from, and what reading it found."""

    name: str = "the data"
    rows: np.ndarray | tuple[()] = ()  # the file's row number for each row of the table
    notes: tuple[str, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)  # column -> why it cannot be used
    withheld: tuple[str, ...] = ()  # columns taken out, to learn whether a model asks for them


class DataTable(pd.DataFrame):
    """A DataFrame whose columns are found whatever their letter case and spacing.

    A column of numbers with a stray word in it raises when it is asked for, and not before, so
    that a fault in a column that the model never uses does not stand in the way.
    """

    _metadata: ClassVar[list[str]] = ["_origin"]
    _origin = Origin()

    @property
    def _constructor(self) -> type["DataTable"]:
        return DataTable

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            key = self._usable(key)
        elif isinstance(key, list) and all(isinstance(name, str) for name in key):
            key = [self._usable(name) for name in key]
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattr__(name)
        return self[name]

    def __contains__(self, key: Any) -> bool:
        # A model that uses a column only if it is there must still ask for a withheld one.
        known = [*self.columns, *self._origin.withheld]
        return super().__contains__(key) or (isinstance(key, str) and bool(_matches(key, known)))

    def _usable(self, name: str) -> str:
        if isinstance(self.columns, pd.MultiIndex):
            return name
        found = find_column(name, self.columns, source=self._origin.name)
        fault = self._origin.faults.get(found)
        if fault and not pd.api.types.is_numeric_dtype(self.dtypes[found]):
            raise DataError(fault)
        return found


def as_table(frame: pd.DataFrame, *, origin: Origin | None = None) -> DataTable:
    """A copy of `frame` as a `DataTable`, which the receiver is free to change."""
    table = DataTable(frame.copy())
    table._origin = origin or origin_of(frame)
    return table


def withholding(frame: pd.DataFrame, columns: Iterable[str]) -> DataTable:
    """`frame` without `columns`. A model that names one of them fails on it."""
    origin = replace(origin_of(frame), withheld=tuple(columns))
    return as_table(frame.drop(columns=list(origin.withheld)), origin=origin)


def origin_of(frame: pd.DataFrame) -> Origin:
    """The file behind a table; its `.notes` say what was left out in reading."""
    return frame._origin if isinstance(frame, DataTable) else Origin()


def locate(frame: pd.DataFrame, position: int | np.integer) -> str:
    """Say where a row is, for an error message.

    Parameters
    ----------
    frame : DataFrame
    position : int
        The row's position in `frame`, from 0.

    Returns
    -------
    str
        For a table from a file, the number that a spreadsheet shows: "row 7 of shares.csv".

    Examples
    --------
    >>> import pandas as pd
    >>> from ppmle.table import locate
    >>> locate(pd.DataFrame({"x": [1, 2]}, index=["a", "b"]), 1)
    'the row with index b'
    """
    origin, label = origin_of(frame), frame.index[position]
    in_file = isinstance(label, int | np.integer) and 0 <= label < len(origin.rows)
    renumbered = len(frame) != len(origin.rows) and frame.index.equals(pd.RangeIndex(len(frame)))
    if in_file and not renumbered:
        return f"row {origin.rows[label]} of {origin.name}"
    return f"the row with index {label}"


def option(name: str, value: object, *, flag: str | None = None, typed: str | None = None) -> str:
    """An option of `read_table`, spelled for both Python and the command line."""
    flag = flag or name.replace("_", "-")
    argument = "" if value is True else " " + shlex.quote(typed or str(value))
    return f"{name}={value!r} (--{flag}{argument})"


def gap_counts(frame: pd.DataFrame) -> str:
    """The columns that have missing values, each with their number. Empty if none has."""
    counts = [f"{name!r} ({count:,})" for name, count in frame.isna().sum().items() if count]
    return listed(counts, most=30) if counts else ""


def _key(name: object) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def _matches(name: str, columns: Iterable[str]) -> list[str]:
    return [column for column in columns if _key(column) == _key(name)]


def find_column(name: str, columns: pd.Index, *, source: str, hint: bool = True) -> str:
    """The column that `name` means: itself, or the only one that differs in case or spacing."""
    if name in columns:
        return name
    matches = _matches(name, columns)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise DataError(f"{name!r} could mean any of {listing(matches)} in {source}. Spell it out.")
    message = f"There is no column {name!r} in {source}. Its columns are {listing(columns)}."
    if hint and len(columns):
        names = [str(column) for column in columns]
        guess = names[0] if len(names) == 1 else [*get_close_matches(name, names), "NAME"][0]
        choice = option("columns", {name: guess}, flag="column", typed=f"{name}={guess}")
        message += f" Say which one is {name!r}, as in {choice}."
    raise MissingColumnError(message)


def numbers(
    data: pd.DataFrame,
    name: str,
    *,
    above: float | None = None,
    below: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    whole: bool = False,
) -> np.ndarray:
    """Read a column as finite floats that keep to some rules.

    Parameters
    ----------
    data : DataFrame
    name : str
        The column, whatever its letter case and spacing.
    above, below, at_least, at_most : float, optional
        Limits on every value.
    whole : bool
        Require whole numbers. PyMC would cut an observed count of 0.5 down to 0 without a word.

    Returns
    -------
    ndarray

    Raises
    ------
    DataError
        Naming the first row that is empty or breaks a rule.

    Examples
    --------
    >>> import pandas as pd
    >>> from ppmle.table import numbers
    >>> numbers(pd.DataFrame({"Visits": [0, 3]}), "visits", at_least=0, whole=True)
    array([0., 3.])
    """
    cells = (data if isinstance(data, DataTable) else DataTable(data))[name]
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if cells.dtype.kind in "mM":
        values = np.full(len(cells), np.nan)
    if not len(values):
        raise DataError(f"There are no rows in {origin_of(data).name}.")
    if cells.isna().any():
        raise DataError(
            f"Column {cells.name!r} has no value in {locate(data, cells.isna().argmax())}. Fill "
            f"it in, or leave such rows out with {option('drop_missing', True)}."
        )
    rules = {"a number": ~np.isnan(values), "finite": np.isfinite(values)}
    for words, holds, limit in [
        ("above", np.greater, above),
        ("below", np.less, below),
        ("at least", np.greater_equal, at_least),
        ("at most", np.less_equal, at_most),
    ]:
        if limit is not None:
            rules[f"{words} {limit:g}"] = holds(values, limit)
    if whole:
        rules["a whole number"] = values == np.round(values)
    for words, met in rules.items():
        if not met.all():
            row = int(met.argmin())
            raise DataError(
                f"Column {cells.name!r} holds {str(cells.iloc[row])!r} in {locate(data, row)}, "
                f"but each value must be {words}."
            )
    return values


def number_columns(data: pd.DataFrame, *, besides: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """Read every other column as `numbers` does, for a model that takes any number of them.

    Parameters
    ----------
    data : DataFrame
    besides : iterable of str
        The columns to leave out, such as the response.

    Returns
    -------
    dict of str to ndarray

    Examples
    --------
    >>> import pandas as pd
    >>> from ppmle.table import number_columns
    >>> number_columns(pd.DataFrame({"y": [1, 2], "age": [30, 40]}), besides=["y"])
    {'age': array([30., 40.])}
    """
    source = origin_of(data).name
    taken = {find_column(name, data.columns, source=source) for name in besides}
    try:
        return {str(name): numbers(data, name) for name in data.columns if name not in taken}
    except DataError as error:
        choice = option("keep", ["a", "b"], typed="a,b")
        raise DataError(f"{error} This model uses every column; choose with {choice}.") from None


def row_labels(data: pd.DataFrame, name: str) -> list[str] | list[int]:
    """Read a column as the labels of a dim, each of which must differ.

    Parameters
    ----------
    data : DataFrame
    name : str
        The column, which need not be there.

    Returns
    -------
    list
        The labels as text, or 1, 2, 3, ... if there is no such column.

    Examples
    --------
    >>> import pandas as pd
    >>> from ppmle.table import row_labels
    >>> row_labels(pd.DataFrame({"School": ["A", "B"]}), "school")
    ['A', 'B']
    """
    table = as_table(data)
    if name not in table:
        return list(range(1, len(table) + 1))
    labels = table.loc[:, find_column(name, table.columns, source=origin_of(data).name)]
    labels = labels.astype(str).fillna("")
    if labels.duplicated().any():
        row = labels.duplicated().argmax()
        raise DataError(
            f"Column {labels.name!r} repeats {labels.iloc[row]!r} in {locate(data, row)}, but "
            "each row needs a label of its own."
        )
    return labels.tolist()
