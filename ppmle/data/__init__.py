"""Read a data file into the table that a model receives."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from ppmle.data import formats, header
from ppmle.data.cells import typed_columns
from ppmle.errors import DataError
from ppmle.table import Origin, Table, as_table, find_column, gap_counts, listing, option

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ""), "CSV"),
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    ".dta": "Stata",
}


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
) -> Table:
    """Read a CSV, TSV, Excel, Parquet or Stata file. Whatever is left out gives a `DataWarning`.

    `columns={"x": "share"}` gives the file's column "share" to the model as "x". `keep` names the
    only other columns to read, and `text` those that hold labels. `drop_missing` leaves out rows
    with an empty cell. `skip_rows` and `header_row` count rows from 1, as a spreadsheet does.
    `decimal`, `separator` and `sheet` are needed only where the file leaves them in doubt.
    """
    path = Path(path).expanduser()
    separator = "\t" if separator in ("tab", r"\t") else separator
    kind = _checked_format(path, decimal=decimal, separator=separator, sheet=sheet)
    notes: list[str] = []
    with _reading(path, kind):
        if kind == "CSV":
            grid, widths, separator = formats.read_delimited(
                path, encoding=encoding, separator=separator, decimal=decimal
            )
        elif kind == "Excel":
            (grid, notes), widths = formats.read_excel(path, sheet=sheet), []
        else:
            grid = formats.read_parquet(path) if kind == "Parquet" else formats.read_stata(path)
    body, more = _without_rows(grid, skip_rows, path.name)
    notes += more
    if kind in ("CSV", "Excel"):
        body, more = _table_in_grid(body, header_row, widths, path.name)
        notes += more
    body, labels = _chosen_columns(body, columns or {}, keep, text, path.name)
    # Semicolons and tabs are what spreadsheets write where the comma is the decimal mark.
    point_is_usual = separator not in (";", "\t") or grid.shape[1] == 1
    body, faults = typed_columns(
        body, name=path.name, decimal=decimal, point_is_usual=point_is_usual, text=labels
    )
    if drop_missing and len(gaps := body.index[body.isna().any(axis=1)]):
        notes.append(
            f"Left out for a missing value in {gap_counts(body)}: {header.rows_named(gaps)}."
        )
        if body.isna().any().sum() > 1:
            choice = option("keep", ["a", "b"], typed="a,b")
            notes[-1] += f" To count only the columns that the model uses, name them with {choice}."
        body = body.drop(gaps)
    if body.empty:
        raise DataError(" ".join([f"{path.name} has no rows of data.", *notes]))
    for note in notes:
        warnings.warn(f"{path.name}: {note}", DataWarning, stacklevel=2)
    origin = Origin(name=path.name, rows=body.index.to_numpy(), notes=tuple(notes), faults=faults)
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
    if sheet is not None and kind != "Excel":
        raise DataError(f"{path.name} is not an Excel file, so it has no sheet {sheet!r}.")
    formats.check_size(path, size=path.stat().st_size)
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
    grid: pd.DataFrame, header_row: int | None, widths: list[int], name: str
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
    header.refuse_total_row(body, name=name)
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
