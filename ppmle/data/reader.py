"""`read_table`: the steps from a file to a table, in order."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ppmle.data import formats, header, summary_rows
from ppmle.data.cells import stored_columns, typed_columns
from ppmle.errors import DataError
from ppmle.formatting import listing
from ppmle.table import DataTable, Origin, as_table, find_column, gap_counts, option, origin_of

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ""), "CSV"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls"), "Excel"),
    ".ods": "OpenDocument",
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    ".dta": "Stata",
}
_WORKBOOKS = ("Excel", "OpenDocument")


class DataWarning(UserWarning):
    """Part of a data file was left out."""


def read_table(
    path: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    keep: Collection[str] | None = None,
    text: Collection[str] = (),
    drop_missing: bool = False,
    skip_rows: Collection[int] = (),
    header_row: int | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> DataTable:
    r"""Read a text, workbook, Parquet or Stata file.

    Parameters
    ----------
    path : str or Path
        Its ending gives the format: .csv, .tsv, .txt, .xlsx, .xls, .ods, .parquet, .dta and more.
    columns : mapping of str to str, optional
        ``{"x": "share"}`` gives the file's column "share" to the model as "x".
    keep : collection of str, optional
        The only other columns to read.
    text : collection of str
        Columns that hold labels, however much they look like numbers.
    drop_missing : bool
        Leave out the rows that lack a value in any column read.
    skip_rows : collection of int
        Rows to leave out, counted from 1 as a spreadsheet shows them.
    header_row : int, optional
        The row of the column names. By default it is found.
    decimal : {".", ","}, optional
        Needed only where the numbers leave the decimal mark in doubt.
    separator : str, optional
        One character, or "tab". By default a comma, semicolon, tab or bar is found.
    encoding : str
        The encoding of a text file that has no byte-order mark.
    sheet : str, optional
        Needed only where several sheets hold numbers.

    Returns
    -------
    DataFrame
        Its columns are found whatever their letter case and spacing.

    Raises
    ------
    DataError
        If the file is damaged, too large or ambiguous. The message names the remedy.

    Warns
    -----
    DataWarning
        For each part of the file that is left out, such as a title.

    Examples
    --------
    >>> from pathlib import Path
    >>> from ppmle.data import read_table
    >>> _ = Path("shares.csv").write_text("Town;Share\nAyr;0,25\nEly;0,5\n")
    >>> read_table("shares.csv", columns={"x": "share"})["x"].tolist()
    [0.25, 0.5]
    """
    path = Path(path).expanduser()
    name, separator = path.name, "\t" if separator in ("tab", r"\t") else separator
    kind = _checked_format(path, decimal=decimal, separator=separator, sheet=sheet)
    with _reading(path, kind):
        if kind == "CSV":
            grid = formats.read_delimited(
                path, encoding=encoding, separator=separator, decimal=decimal
            )
        elif kind in _WORKBOOKS:
            grid = formats.read_workbook(path, sheet=sheet)
        else:
            grid = formats.read_parquet(path) if kind == "Parquet" else formats.read_stata(path)
    body, skipped = _without_rows(grid.cells, skip_rows, name)
    if kind in ("Parquet", "Stata"):
        body, labels = _chosen_columns(body, columns or {}, keep, text, name)
        body, around, faults = stored_columns(body, text=labels), list[str](), dict[str, str]()
    else:
        body, around = _table_in_grid(body, header_row, grid.widths, name)
        body, labels = _chosen_columns(body, columns or {}, keep, text, name)
        # Semicolons and tabs are what spreadsheets write where the comma is the decimal mark.
        point_is_usual = grid.separator not in (";", "\t") or grid.cells.shape[1] == 1
        body, faults = typed_columns(
            body, name=name, decimal=decimal, point_is_usual=point_is_usual, text=labels
        )
        summary_rows.refuse_computed_summary(body, name=name)
    origin = Origin(name=name, rows=body.index.to_numpy(), faults=faults)
    table = _noted(body, origin, [*grid.notes, *skipped, *around])
    return complete_rows(table, table.columns) if drop_missing else table


def complete_rows(table: DataTable, columns: Collection[str]) -> DataTable:
    """The rows of a table just read that have a value in each of `columns`."""
    origin, counted = origin_of(table), table.loc[:, table.columns.isin(columns)]
    gaps = counted.isna().any(axis=1).to_numpy()
    if not gaps.any():
        return table
    rows = pd.Index(origin.rows)
    note = (
        f"Left out for a missing value in {gap_counts(counted)}: {header.rows_named(rows[gaps])}."
    )
    return _noted(table[~gaps], replace(origin, rows=rows[~gaps].to_numpy()), [note])


def _noted(body: pd.DataFrame, origin: Origin, notes: list[str]) -> DataTable:
    """`body` as a table that records, and warns of, what was left out."""
    if body.empty:
        raise DataError(" ".join([f"{origin.name} has no rows of data.", *origin.notes, *notes]))
    package = (str(Path(__file__).parent),)
    for note in notes:
        warnings.warn(f"{origin.name}: {note}", DataWarning, skip_file_prefixes=package)
    origin = replace(origin, notes=(*origin.notes, *notes))
    return as_table(body.reset_index(drop=True), origin=origin)


def _checked_format(
    path: Path, *, decimal: str | None, separator: str | None, sheet: str | None
) -> str:
    if not path.is_file():
        raise DataError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    kind = _FORMATS.get(path.suffix.lower())
    if kind is None:
        raise DataError(
            f"ppmle does not read {path.suffix} files. Save {path.name} as one of "
            f"{', '.join(filter(None, _FORMATS))}."
        )
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator is not None and len(separator) != 1:
        raise DataError(f"separator must be one character or 'tab', not {separator!r}.")
    if sheet is not None and kind not in _WORKBOOKS:
        raise DataError(f"{path.name} is not a workbook, so it has no sheet {sheet!r}.")
    formats.check_limits(path, size=path.stat().st_size)
    return kind


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        reason = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise DataError(f"{path.name} cannot be read as {kind}: {reason}") from error


def _without_rows(
    grid: pd.DataFrame, rows: Collection[int], name: str
) -> tuple[pd.DataFrame, list[str]]:
    skipped = pd.Index(sorted(set(rows)))
    if len(absent := skipped.difference(grid.index)):
        raise DataError(f"skip_rows has {listing(absent)}, but {name} has rows 1 to {len(grid)}.")
    notes = [f"Left out as asked: {header.rows_named(skipped)}."] if len(skipped) else []
    return grid.drop(skipped) if len(skipped) else grid, notes


def _table_in_grid(
    grid: pd.DataFrame, header_row: int | None, widths: tuple[int, ...], name: str
) -> tuple[pd.DataFrame, list[str]]:
    """`widths` counts the fields in a text file's first rows."""
    if header_row is None:
        header_row = header.find_header(grid, name=name)
    body, notes = header.below_header(grid, header_row, name=name)
    if header_row <= len(widths):
        beyond = grid.iloc[:, widths[header_row - 1] :].loc[body.index]
        if not beyond.empty and (long := header.filled_cells(beyond).any(axis=1)).any():
            raise DataError(
                f"Row {long.idxmax()} of {name} has more cells than the header in row "
                f"{header_row} has names. A cell that holds the separator needs quotes around it."
            )
    if body.empty:
        return body, notes
    body, more = header.without_footnotes(body)
    summary_rows.refuse_labelled_summary(body, name=name)
    return body, notes + more


def _chosen_columns(
    body: pd.DataFrame,
    columns: Mapping[str, str],
    keep: Collection[str] | None,
    text: Collection[str],
    name: str,
) -> tuple[pd.DataFrame, set[str]]:
    """The columns under the model's names, and which of them hold labels."""
    body = body.rename(columns=lambda column: str(column).strip())
    renamed: dict[str, str] = {}
    for wanted, present in columns.items():
        found = find_column(present, body.columns, source=name, hint=False)
        if found in renamed:
            raise DataError(f"Column {found!r} is given as both {renamed[found]!r} and {wanted!r}.")
        renamed[found] = wanted

    def resolve(names: Collection[str]) -> set[str]:
        return {
            one if one in columns else find_column(one, body.columns, source=name, hint=False)
            for one in ([names] if isinstance(names, str) else names)
        }

    labels = {renamed.get(one, one) for one in resolve(text)}
    kept = set(body.columns) if keep is None else resolve(keep)
    # The file's own "x" gives way when another column is chosen as "x".
    body = body.loc[:, body.columns.isin(kept - set(columns) | set(renamed))].rename(
        columns=renamed
    )
    if repeated := [column for column, count in Counter(body.columns).items() if count > 1]:
        raise DataError(
            f"{name} has more than one column named {listing(repeated)}. Rename them, or read "
            f"only the others with {option('keep', ['a', 'b'], typed='a,b')}."
        )
    return body, labels
