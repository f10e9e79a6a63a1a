"""Each file format's library call, and the limits on size. Rows are numbered from 1."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ppmle.data.cells import looks_numeric, tidy
from ppmle.data.header import ROWS_SEARCHED
from ppmle.errors import DataError
from ppmle.table import listing, option

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 5_000
MAX_EXCEL_BYTES = 200_000_000  # unzipped; cells are read one at a time, in Python
_SEPARATORS = "\t;,|"


def check_size(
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
) -> tuple[pd.DataFrame, list[int], str]:
    """A grid of text, the number of fields in each of its first rows, and the separator."""
    text = _decode(path, encoding)
    separator = separator or _separator(text, decimal)
    widths = [len(row) for row in _first_rows(text, separator)]
    raw, lines = text.encode(), text.count("\n") + (not text.endswith("\n"))
    check_size(path, rows=lines, columns=max(widths))
    grid = _rectangle(raw, separator, max(widths), lines)
    if grid is None:
        grid = pd.read_csv(
            io.BytesIO(raw),
            sep=separator,
            header=None,
            names=range(max(widths)),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    return _numbered(grid), widths, separator


def _rectangle(raw: bytes, separator: str, width: int, lines: int) -> pd.DataFrame | None:
    """The same grid without a Python string for each cell, if every line is one full row."""
    spaced = b" " in raw
    # Arrow would not see a quote after a space, and would accept one that the file never closes.
    unclosed = raw[raw.rfind(b"\n", 0, -1) + 1 :].count(b'"') % 2
    if unclosed or separator == " " or not separator.isascii() or (spaced and b' "' in raw):
        return None
    names = [str(column) for column in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(raw),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != lines:
        return None
    if spaced:
        table = pa.table([pc.utf8_ltrim(cells, " ") for cells in table.columns], names)
    return table.to_pandas().set_axis(range(width), axis=1)


def _decode(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except LookupError:
        raise DataError(f"{encoding!r} is not an encoding that Python knows.") from None
    except UnicodeError as error:
        raise DataError(_not_text(path, encoding, str(error))) from None
    if "\0" in text:
        raise DataError(_not_text(path, encoding, "it has NUL characters"))
    if not text.strip():
        raise DataError(f"{path.name} is empty.")
    return text


def _not_text(path: Path, encoding: str, reason: str) -> str:
    return (
        f"{path.name} is not {encoding} text ({reason}). Save it as UTF-8, or give its encoding, "
        f"such as {option('encoding', 'cp1252')} for Western Windows or 'utf-16' for Excel's "
        "Unicode text."
    )


def _first_rows(text: str, separator: str) -> list[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # lazily: the text may be huge
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(islice(reader, ROWS_SEARCHED))


def _separator(text: str, decimal: str | None) -> str:
    """The separator that cuts the most rows to one width. csv.Sniffer is misled by titles."""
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


def read_excel(path: Path, *, sheet: str | None) -> tuple[pd.DataFrame, list[str]]:
    """A sheet's grid, and notes. Not pandas' reader, which makes #DIV/0! a missing value."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        unzipped = sum(member.file_size for member in archive.infolist())
    check_size(path, size=unzipped, limit=MAX_EXCEL_BYTES)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, never about values
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            chosen, notes = _choose_sheet(path, book.worksheets, sheet)
            rows = list(book[chosen].values)
    width = max(map(len, rows))
    check_size(path, rows=len(rows), columns=width)
    padded = [[*row, *[None] * (width - len(row))] for row in rows]
    return _numbered(pd.DataFrame(padded, dtype=object)), notes


def _choose_sheet(path: Path, sheets: list[Any], sheet: str | None) -> tuple[str, list[str]]:
    tops = {}
    for one in sheets:
        one.reset_dimensions()  # some programs record them wrongly
        cells = [cell for row in islice(one.values, ROWS_SEARCHED) for cell in row]
        tops[one.title] = pd.Series(cells, dtype=object).dropna().astype(str)
    used = [title for title, cells in tops.items() if len(cells)]
    if not used:
        raise DataError(f"{path.name} is empty.")
    # A sheet of words alone is a read-me, which no model could be fitted to.
    tables = [title for title in used if looks_numeric(tidy(tops[title])).any()] or used
    if sheet is None and len(tables) == 1:
        note = f"Read the sheet {tables[0]!r}, the only one with numbers."
        return tables[0], [note] if len(used) > 1 else []
    if sheet is None or sheet not in used:
        wrong = "" if sheet is None else f"{sheet!r} is not one of them. "
        raise DataError(
            f"{path.name} has data on the sheets {listing(used)}. {wrong}Choose one, as in "
            f"{option('sheet', tables[0])}."
        )
    return sheet, []


def read_parquet(path: Path) -> pd.DataFrame:
    """A Parquet file's columns, with any named index among them."""
    from pyarrow import parquet

    about = parquet.read_metadata(path)
    check_size(path, rows=about.num_rows, columns=about.num_columns)
    frame = pd.read_parquet(path)
    return _numbered(frame.reset_index() if any(frame.index.names) else frame)


def read_stata(path: Path) -> pd.DataFrame:
    """A .dta file's columns. A labelled variable is read as its codes, as Stata computes with."""
    frame = pd.read_stata(path, convert_categoricals=False)
    check_size(path, rows=len(frame), columns=frame.shape[1])
    return _numbered(frame)


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
