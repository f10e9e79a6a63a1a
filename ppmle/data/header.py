"""Find the table in a grid of cells: its header, and the rows that are not data."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from ppmle.data.cells import MISSING, looks_numeric, tidy
from ppmle.errors import DataError
from ppmle.formatting import listing
from ppmle.table import option

ROWS_SEARCHED = 200


def filled_cells(grid: pd.DataFrame) -> pd.DataFrame:
    """Which cells hold more than spaces."""
    # Stacked into one column, so that the cost does not grow with the number of columns.
    cells = pd.concat([cells for _, cells in grid.items()], ignore_index=True)
    text = cells.astype(str)
    filled = (cells.notna() & (text != "") & ~text.str.isspace()).to_numpy(bool)
    return pd.DataFrame(filled.reshape(grid.shape[::-1]).T, index=grid.index, columns=grid.columns)


def find_header(grid: pd.DataFrame, *, name: str) -> int:
    """The number of the row that names the columns: as wide as the data, and above it."""
    top = grid.iloc[:ROWS_SEARCHED]
    filled = filled_cells(top).to_numpy(bool)
    if not filled.any():
        raise DataError(f"{name} is empty." if len(top) == len(grid) else _no_header(name))
    cells = tidy(pd.Series(top.to_numpy(object).ravel()).astype(str))
    number = looks_numeric(cells).to_numpy(bool).reshape(top.shape) & filled
    word = filled & ~number & ~cells.isin(MISSING).to_numpy(bool).reshape(top.shape)
    reach = (filled * np.arange(1, top.shape[1] + 1)).max(axis=1)
    usual = max(Counter(reach[reach > 0]).items(), key=lambda item: item[::-1])[0]
    wide = np.flatnonzero(reach >= usual)
    # The data starts with two rows of numbers; one alone may be a "Year, 2024" above the header.
    numbered = number[wide].any(axis=1)
    starts = wide[numbered & np.append(numbered[1:], True)]
    start = starts[0] if len(starts) else wide[0] + 1
    rows = [row for row in wide if row < start and word[row].any() and not number[row].any()]
    if not rows:  # names may be numbers, such as years, if a word stands over a column of numbers
        if not (word[wide[0]] & number[wide[0] + 1 :].any(axis=0)).any():
            raise DataError(_no_header(name))
        rows = [wide[0]]
    # A gap sets a title block apart. Within a block, later rows are units or faulty data.
    gap = max(np.flatnonzero(reach[: rows[-1]] == 0), default=-1)
    rows = [row for row in rows if row > gap]
    if filled.any(axis=0).sum() == 1:  # a title is then as wide as the header, but wordier
        wording = cells.to_numpy().reshape(top.shape)[:, usual - 1]
        rows = [row for row in rows if not re.search(r"[\s=#`]", wording[row])] or rows[-1:]
    return int(top.index[rows[0]])


def _no_header(name: str) -> str:
    return (
        f"No row at the top of {name} has a name for every column. Add one, or say which it is, "
        f"as in {option('header_row', 1)}. If commas in it are decimal marks, give "
        f"{option('decimal', ',')}."
    )


def below_header(
    grid: pd.DataFrame, header_row: int, *, name: str
) -> tuple[pd.DataFrame, list[str]]:
    """The rows under the header, with its names, and a note on each kind of row left out."""
    if header_row not in grid.index:
        raise DataError(f"header_row is {header_row}, but {name} has no such row.")
    filled = filled_cells(grid)
    used = filled.any(axis=1)
    notes = []
    if len(above := grid.index[used & (grid.index < header_row)]):
        notes.append(f"Row {header_row} is the header; left out above it: {rows_named(above)}.")
    under = grid.index > header_row
    last = grid.index[used].to_numpy().max(initial=0)
    if len(empty := grid.index[under & ~used & (grid.index < last)]):
        notes.append(f"Left out as empty: {rows_named(empty)}.")
    rows = np.flatnonzero(under & used)
    # A slice copies nothing.
    run = slice(rows[0], rows[-1] + 1) if len(rows) and not len(empty) else rows
    body = grid.iloc[run].loc[:, filled[grid.index >= header_row].any(axis=0)]
    names = [
        " ".join(str(grid.at[header_row, column]).split())
        if filled.at[header_row, column]
        else f"column {column + 1}"
        for column in body.columns
    ]
    # pandas and R write their row numbers under an empty name; as a predictor they would mislead.
    if len(body) > 1 and names[0] == "column 1" and _counts_rows(body.iloc[:, 0]):
        notes.append("Left out the unnamed first column, which only numbers the rows.")
        body, names = body.iloc[:, 1:], names[1:]
    return body.set_axis(names, axis=1), notes


def _counts_rows(cells: pd.Series) -> bool:
    """Rows that were filtered or sorted keep their old numbers, so any order and gaps will do."""
    return cells.is_unique and bool(cells.astype(str).str.fullmatch(r"\s*(0|[1-9]\d*)\s*").all())


def without_footnotes(body: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Leave out closing rows, such as "Source: ...", that have words in the first cell only."""
    if body.shape[1] < 2:
        return body, []
    tail = body.iloc[-ROWS_SEARCHED:]
    worded = ~looks_numeric(tidy(tail.iloc[:, 0].astype(str)))
    is_note = worded & ~filled_cells(tail.iloc[:, 1:]).any(axis=1)
    closing = tail.index[is_note[::-1].cummin()[::-1].to_numpy(bool)]
    if len(closing) in (0, len(tail)):
        return body, []
    return body.drop(closing), [f"Left out as a note under the table: {rows_named(closing)}."]


def rows_named(rows: pd.Index) -> str:
    """Row numbers for a note."""
    return f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows ({listing(rows)})"
