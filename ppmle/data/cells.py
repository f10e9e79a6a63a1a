"""Decide what the cells of a table are: numbers, missing values or text."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppmle.errors import DataError
from ppmle.table import option

MISSING = ("", ".", "na", "n/a", "#n/a", "nan", "null", "<na>")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_EXACT_INTEGERS = 2**53
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]} ']\d{{3}})+"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[-+]?(?:{digits}(?:e[-+]?\d+)?|inf|infinity)"


def tidy(cells: pd.Series) -> pd.Series:
    """Text cells in the one spelling that the patterns here expect."""
    if cells.str.contains(r"[^\x00-\x7f]").any():
        cells = cells.str.replace(r"[²³¹]", "^", regex=True)  # or NFKC would read 10² as 102
        cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
        cells = cells.str.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return cells.str.strip().str.lower()


def looks_numeric(tidied: pd.Series) -> pd.Series:
    """Which cells are numbers under either decimal mark."""
    return tidied.str.fullmatch(f"(?:{_pattern('.')}|{_pattern(',')})")


def typed_columns(
    frame: pd.DataFrame,
    *,
    name: str,
    decimal: str | None,
    point_is_usual: bool,
    text: Collection[str],
) -> tuple[pd.DataFrame, dict[str, str]]:
    """`frame`, indexed by row number, with its columns of numbers converted.

    Also returns, for each column that is mostly numbers but not all, what is wrong with it.
    """
    open_columns = [
        column
        for column, dtype in frame.dtypes.items()
        if column not in text and pd.api.types.is_string_dtype(dtype)
    ]
    plain = {}
    if point_is_usual and decimal != ",":
        tried = {column: _plain_numbers(frame[column]) for column in open_columns}
        plain = {column: values for column, values in tried.items() if values is not None}
    numeric = _numeric_cells(frame, [column for column in open_columns if column not in plain])
    if any(cells.str.contains(",").any() for cells in numeric.values()):
        # The decimal mark is in question, so every column must be heard.
        plain, numeric = {}, numeric | _numeric_cells(frame, plain)
    decimal = decimal or _decimal_mark(numeric, name=name, point_is_usual=point_is_usual)
    columns, faults = {}, {}
    for column in frame.columns:
        if column in plain:
            columns[column] = plain[column]
            continue
        cells = frame[column]
        if column in numeric:
            stray = _stray_rows(cells, numeric[column], decimal)
            if not len(stray):
                columns[column] = _as_numbers(cells, numeric[column], decimal)
                continue
            faults[column] = _fault(cells, stray, name=name, decimal=decimal)
        columns[column] = _as_text(cells) if column in text else _as_stored(cells)
    return pd.DataFrame(columns, index=frame.index), faults


def stored_columns(frame: pd.DataFrame, *, text: Collection[str]) -> pd.DataFrame:
    """`frame` from a format that declares each column's type, so that strings stay labels."""
    columns = {name: (_as_text if name in text else _as_stored)(x) for name, x in frame.items()}
    return pd.DataFrame(columns, index=frame.index)


def _plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """The quick way, for a column of nothing but numbers as a program writes them."""
    if cells.dtype == object:
        return None
    written = pa.array(cells)
    if pc.any(empty := pc.equal(written, "")).as_py():
        written = pc.if_else(empty, None, written)
    try:
        values = written.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = values.to_numpy(zero_copy_only=False)
    if (np.abs(values) >= _EXACT_INTEGERS).any():
        return None
    whole = values == np.round(values)
    if (whole | np.isnan(values)).all() and cells.str.contains(r"^0\d").any():
        return None
    return values.astype("int64") if whole.all() else values


def _numeric_cells(frame: pd.DataFrame, columns: Collection[str]) -> dict[str, pd.Series]:
    """The text cells of those `columns` that are at least half numbers."""
    written = {column: _written_cells(frame[column]) for column in columns}
    return {name: cells for name, cells in written.items() if _mostly_numbers(frame[name], cells)}


def _written_cells(cells: pd.Series) -> pd.Series:
    """The cells that are text, tidied. A spreadsheet's own numbers and dates are not."""
    if cells.dtype == object:
        cells = cells[[isinstance(cell, str) for cell in cells]].astype("string")
    tidied = tidy(cells.dropna())
    if tidied.isin([*_TRUTH_VALUES, *MISSING]).all():
        return tidied.replace(_TRUTH_VALUES)
    return tidied


def _stored_numbers(cells: pd.Series, written: pd.Series) -> pd.Series:
    """The cells that are not text, with NaN for those that are no numbers either."""
    stored = cells[~cells.index.isin(written.index)].dropna().astype(object)
    return pd.to_numeric(stored, errors="coerce").astype(float)


def _mostly_numbers(cells: pd.Series, written: pd.Series) -> bool:
    present, stored = written[~written.isin(MISSING)], _stored_numbers(cells, written)
    return 2 * (looks_numeric(present).sum() + stored.count()) >= len(present) + len(stored)


def _decimal_mark(columns: Mapping[str, pd.Series], *, name: str, point_is_usual: bool) -> str:
    """The mark that the file's own numbers prove; 1.234 and 1,234 prove nothing."""
    proofs, doubtful = {".": 0, ",": 0}, []
    for column, cells in columns.items():
        marked = cells[cells.str.contains("[.,]")]
        point, comma = (marked.str.fullmatch(_pattern(mark)) for mark in ".,")
        proofs["."] += (point & ~comma).sum()
        proofs[","] += (comma & ~point).sum()
        either = marked[point & comma]
        if point_is_usual:
            either = either[either.str.contains(",")]
        if len(either):
            doubtful.append((column, either.index[0], either.iloc[0]))
    # With proofs of both marks, it is a guess which of them the doubtful numbers follow.
    if doubtful and bool(proofs["."]) == bool(proofs[","]):
        column, row, cell = doubtful[0]
        raise DataError(
            f"{cell!r} in column {column!r}, row {row} of {name}, is ambiguous: its mark could be "
            "a decimal mark or a thousands separator, and the other numbers do not settle it. "
            f"Give the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}."
        )
    return "," if proofs[","] > proofs["."] else "."


def _stray_rows(cells: pd.Series, written: pd.Series, decimal: str) -> pd.Index:
    readable = written.isin(MISSING) | written.str.fullmatch(_pattern(decimal))
    stored = _stored_numbers(cells, written)
    return written.index[~readable].union(stored.index[stored.isna()])


def _fault(cells: pd.Series, stray: pd.Index, *, name: str, decimal: str) -> str:
    cell = str(cells[stray[0]]).strip()
    others = f" ({len(stray) - 1:,} more like it)" if len(stray) > 1 else ""
    seen = f"Column {cells.name!r} holds numbers, but row {stray[0]} of {name} has {cell!r}{others}"
    if looks_numeric(tidy(pd.Series([cell]))).all():
        return (
            f"{seen}, and the decimal mark is {decimal!r}. Correct the file, or give the mark: "
            f"{option('decimal', _OTHER_MARK[decimal])}."
        )
    return (
        f"{seen}. Correct it, leave the row out with "
        f"{option('skip_rows', [int(stray[0])], typed=str(stray[0]))}, or, if the column holds "
        f"labels, say so with {option('text', [cells.name], typed=str(cells.name))}."
    )


def _as_numbers(cells: pd.Series, written: pd.Series, decimal: str) -> pd.Series:
    plain = written[~written.isin(MISSING)].str.replace(
        f"[{_OTHER_MARK[decimal]} ']", "", regex=True
    )
    # Arrow rounds correctly, which pandas' own quick conversion does not always do.
    parsed = plain.str.replace(",", ".").astype("string[pyarrow]").astype("float64[pyarrow]")
    values = pd.concat([parsed.astype(float), _stored_numbers(cells, written)]).reindex(cells.index)
    digits = len(plain) == values.count() and plain.str.fullmatch(r"-?\d+").all()
    if digits and _EXACT_INTEGERS <= values.abs().max() < 2**63:
        values = plain.astype("int64").astype("Int64").reindex(cells.index)
    # Codes such as 038 and 38, or identifiers too long for an integer, would run together.
    if digits and values.nunique() < plain.replace("-0", "0").nunique():
        return _as_text(cells).where(values.notna())
    whole = ((values == np.round(values)) & (values.abs() < _EXACT_INTEGERS)).all()
    return _as_stored(values.astype("Int64") if whole else values)


def _as_text(cells: pd.Series) -> pd.Series:
    # An accent can be typed in two ways, which must not make two groups of one label.
    stripped = cells.astype(str).str.strip().str.normalize("NFC")
    return stripped.where(cells.notna() & (stripped != ""))


def _as_stored(cells: pd.Series) -> pd.Series:
    """Text stripped, and numbers widened: an age stored in one byte overflows when squared."""
    cells = cells.infer_objects()
    kind = pd.api.types.infer_dtype(cells)
    if kind == "decimal":
        whole = all(cell == cell.to_integral() and abs(cell) < 2**63 for cell in cells.dropna())
        exact = [None if pd.isna(cell) else int(cell) if whole else float(cell) for cell in cells]
        cells = pd.Series(exact, cells.index, "Int64" if whole else float)
    if cells.dtype.kind == "f":
        return cells.astype("float64")
    if cells.dtype.kind in "biu":
        if cells.notna().all() and (cells.dtype.kind != "u" or (cells < 2**63).all()):
            return cells.astype("int64")
        # Floats hold a gap as NaN, which models expect, but long identifiers would run together.
        floats = cells.astype("float64")
        return cells if (floats.abs() >= _EXACT_INTEGERS).any() else floats
    # A spreadsheet's column may mix words with numbers. Parquet's bytes and lists are no labels.
    worded = cells.dtype == object and any(isinstance(cell, str) for cell in cells)
    return _as_text(cells) if kind == "string" or worded else cells
