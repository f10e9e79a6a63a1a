"""Each file format's library call, and the limits on size. Rows are numbered from 1."""

import codecs
import csv
import datetime
import io
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import webencodings
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from ppmle.data.cells import looks_numeric, tidy
from ppmle.data.header import ROWS_SEARCHED
from ppmle.errors import DataError
from ppmle.formatting import listing
from ppmle.table import option

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 5_000
MAX_EXCEL_BYTES = 200_000_000  # unzipped; cells are read one at a time, in Python
_SEPARATORS = "\t;,|"


class Grid(NamedTuple):
    """Every cell of a file, titles and all."""

    cells: pd.DataFrame
    notes: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()  # the number of fields in each of a text file's first rows
    separator: str | None = None


def check_limits(
    path: Path, *, size: int = 0, limit: int = 0, rows: int = 0, columns: int = 0
) -> None:
    """Refuse a file that is past a limit, from figures known before it is parsed."""
    for found, most, unit in [
        (size, limit or MAX_BYTES, "bytes"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ]:
        if found > most:
            raise DataError(
                f"{path.name} holds {found:,} {unit}; the limit is {most:,}. Save only the rows "
                "and columns that the model needs, or load it in Python and pass the DataFrame."
            )


def read_delimited(
    path: Path, *, encoding: str, separator: str | None, decimal: str | None
) -> Grid:
    """A grid of text."""
    text = _decode(path, encoding)
    separator = separator or _separator(text, decimal)
    widths = tuple(len(row) for row in _first_rows(text, separator))
    check_limits(path, rows=text.count("\n") + (not text.endswith("\n")), columns=max(widths))
    cells = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        header=None,
        names=range(max(widths)),
        dtype=pd.ArrowDtype(pa.string()),  # for which pandas makes no Python string of each cell
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    grid = Grid(_numbered(cells.astype(str)), (), widths, separator)
    if not _has_row_names(grid, quoted=text.startswith('"')):
        return grid
    grid.cells.iloc[0] = ["", *grid.cells.iloc[0, :-1]]
    return grid._replace(widths=())


def _has_row_names(grid: Grid, *, quoted: bool) -> bool:
    """R's write.table begins each row with its name, and has no cell above those in the header."""
    header, *rows = filter(None, grid.widths)
    if set(rows) != {header + 1}:
        return False
    body = grid.cells.iloc[1:].fillna("")
    body = body[(body != "").any(axis=1)]
    if body.empty or not body.iloc[:, 0].is_unique or (body.iloc[:, -1] == "").all():
        return False
    # A title is short too, but the row under it is then of words alone.
    first = tidy(body.iloc[0])
    if not (looks_numeric(first) | first.eq("na")).any():
        return False
    # Without quotes, the extra cell may be from a decimal comma, or the header's names be years.
    names = body.iloc[:, 0]
    named = names.str.fullmatch(r"\d+").all() or (
        header > 1 and not looks_numeric(tidy(names)).any()
    )
    return quoted or (grid.separator != "," and bool(named))


def _decode(path: Path, encoding: str) -> str:
    """The file's text. A byte-order mark overrules `encoding`."""
    try:
        given = webencodings.Encoding(encoding, codecs.lookup(encoding))
        text, _ = webencodings.decode(path.read_bytes(), given, errors="strict")
    except LookupError:
        raise DataError(f"{encoding!r} is not an encoding that Python knows.") from None
    except UnicodeError as error:
        raise DataError(_not_text(path, encoding, str(error))) from None
    if "\0" in text:
        raise DataError(_not_text(path, encoding, "it has NUL characters"))
    if not text or text.isspace():
        raise DataError(f"{path.name} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _not_text(path: Path, encoding: str, reason: str) -> str:
    return (
        f"{path.name} is not {encoding} text ({reason}). Save it as UTF-8, or give its encoding, "
        f"such as {option('encoding', 'cp1252')} for Western Windows."
    )


def _first_rows(text: str, separator: str) -> list[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # lazily: the text may be huge
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(islice(reader, ROWS_SEARCHED))


def _separator(text: str, decimal: str | None) -> str:
    """The separator that cuts the most rows to one width. csv.Sniffer is misled by titles."""
    if re.match(r'"[^"\n]*"(( "[^"\n]*")+\n|\n"[^"\n]*" \S)', text):
        return " "  # R's write.table: quoted names, or a quoted row name, and then a space
    agreeing = {}
    for separator in _SEPARATORS:
        rows = [row for row in _first_rows(text, separator) if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        # One column of decimal commas also splits evenly, but its header does not.
        named = any(len(row) >= width and any(map(_is_word, row)) for row in rows)
        if 2 * count >= len(rows) > 0 and named:
            agreeing[separator] = count
    if agreeing:
        return max(agreeing, key=agreeing.__getitem__)
    lines = [line for line in text[:100_000].splitlines()[:ROWS_SEARCHED] if line.strip()]
    commas = max((line.count(",") for line in lines if not _is_word(line)), default=0)
    return ";" if decimal == "," or commas == 1 else ","


def _is_word(cell: str) -> bool:
    """Whether a cell has a letter, other than the one in 1e-3."""
    return bool(re.search(r"[^\W\d_]", re.sub(r"\d[eE][-+]?\d", "", cell)))


def read_workbook(path: Path, *, sheet: str | None) -> Grid:
    """A sheet's grid. Not pandas' reader, which makes #DIV/0! a missing value."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unzipped = sum(member.file_size for member in archive.infolist())
        check_limits(path, size=unzipped, limit=MAX_EXCEL_BYTES)
    with CalamineWorkbook.from_path(path) as book:
        sheets = {
            one.name: book.get_sheet_by_name(one.name, load_merged_cells=False)
            for one in book.sheets_metadata
            if one.typ == SheetTypeEnum.WorkSheet
        }
    chosen, notes = _choose_sheet(path, sheets, sheet)
    check_limits(path, rows=sheets[chosen].total_height + 1, columns=sheets[chosen].total_width + 1)
    rows = sheets[chosen].to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    cells = pd.DataFrame([[_as_shown(cell) for cell in row] for row in rows], dtype=object)
    return Grid(_numbered(cells), notes)


def _as_shown(cell: object) -> object:
    """A workbook stores 2024 as a float, which must not become the label "2024.0"."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    if isinstance(cell, datetime.date):
        return pd.Timestamp(cell)
    return cell.value if isinstance(cell, CellError) else cell


def _choose_sheet(
    path: Path, sheets: dict[str, CalamineSheet], sheet: str | None
) -> tuple[str, tuple[str, ...]]:
    tops = {}
    for title, one in sheets.items():
        cells = [cell for row in one.to_python(nrows=ROWS_SEARCHED) for cell in row if cell != ""]
        tops[title] = pd.Series(cells, dtype=object).astype(str)
    used = [title for title, cells in tops.items() if len(cells)]
    if not used:
        raise DataError(f"{path.name} is empty.")
    # A sheet of words alone is a read-me, which no model could be fitted to.
    tables = [title for title in used if looks_numeric(tidy(tops[title])).any()] or used
    if sheet is None and len(tables) == 1:
        note = f"Read the sheet {tables[0]!r}, the only one with numbers."
        return tables[0], (note,) if len(used) > 1 else ()
    if sheet is None or sheet not in used:
        wrong = "" if sheet is None else f"{sheet!r} is not one of them. "
        raise DataError(
            f"{path.name} has data on the sheets {listing(used)}. {wrong}Choose one, as in "
            f"{option('sheet', tables[0])}."
        )
    return sheet, ()


def read_parquet(path: Path) -> Grid:
    """A Parquet file's columns, with any named index among them."""
    from pyarrow import parquet

    about = parquet.read_metadata(path)
    check_limits(path, rows=about.num_rows, columns=about.num_columns)
    # With NumPy's types, a gap would turn whole numbers into floats and round the long ones.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return Grid(_numbered(frame.reset_index(levels) if levels else frame))


def read_stata(path: Path) -> Grid:
    """A .dta file's columns. Labelled values and dates are the numbers that Stata computes with."""
    frame = pd.read_stata(path, convert_categoricals=False, convert_dates=False)
    check_limits(path, rows=len(frame), columns=frame.shape[1])
    return Grid(_numbered(frame))


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
