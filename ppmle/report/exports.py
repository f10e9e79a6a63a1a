"""Tables as CSV, Markdown and LaTeX, and figures as PNG, SVG and PDF. Labels stay text."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from ppmle.errors import OutputError
from ppmle.files import atomic_write, check_writable, write_text
from ppmle.formatting import MISSING, format_cell, format_frame, format_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_SUFFIXES = (".csv", ".md", ".tex")
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")

_NUMBER = r"[-+]?(?:[\d,]*\.?\d+(?:e[-+]?\d+)?%?|inf)"
_NUMERIC_CELL = re.compile(rf"[<>]?{_NUMBER}|\[{_NUMBER}, .*\]|{MISSING}|")
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?%?")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # or \\ takes them as options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# What pylatexenc writes without the help of a package: Latin, Greek, indices and common signs.
_PORTABLE = re.compile(
    r"[\xa0-\u0148\u014a-\u017f\u0386-\u038f\u0391-\u03ce\u2012-\u2015\u2070-\u209c\u03d1\u03d5\u03f5]"
    r"|[\u2018-\u2022\u2026\u2212\u2113\u223c€™←↑→↓↔∂∇∈∑√∞≈≠≡≤≥]"
)
_NEEDS_T1 = re.compile(
    r"\\(k|dh|th|dj|ng|guil\w+|quote\w+base)\b|[\u01eb\u02db\u2039\u203a]", re.IGNORECASE
)
_MATH_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0305": "bar"}
_OTHER_SCRIPTS = (
    "% Other scripts need XeLaTeX, LuaLaTeX or their font encoding. Without, they show as [U+...].",
    r"\providecommand{\unicodechar}[2]{\ifdefined\Umathcode#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[}U+#2{]}\fi\fi}%",
)


@dataclass(frozen=True, kw_only=True)
class TextTable:
    """A DataFrame as rows of text, with its index as the first `label_columns` columns."""

    header: list[str]
    rows: list[list[str]]
    label_columns: int
    numeric: list[bool]


def text_table(frame: pd.DataFrame) -> TextTable:
    """Lay `frame` out as text. Cells that `format_frame` has made text already are kept."""
    header, labels = _header_and_labels(frame)
    cells = format_frame(frame).to_numpy().tolist()
    depth = len(header) - frame.shape[1]
    # A model table has a few words below its numbers.
    numeric = [
        all(_NUMERIC_CELL.fullmatch(row[column]) for row in cells)
        or (frame.columns.nlevels == 2 and frame.columns[column][1] == "Estimate")
        for column in range(frame.shape[1])
    ]
    return TextTable(
        header=header,
        rows=[[*map(str, label), *row] for label, row in zip(labels, cells, strict=True)],
        label_columns=depth,
        numeric=[False] * depth + numeric,
    )


def to_csv(frame: pd.DataFrame, *, separator: str = ",") -> str:
    """Every digit, with an apostrophe before a label that a spreadsheet would run as a formula."""
    header, labels = _header_and_labels(frame)
    values = frame.astype(object).to_numpy()
    rows = [header, *([*label, *row] for label, row in zip(labels, values, strict=True))]
    guarded = pd.DataFrame([[_inert(cell) for cell in row] for row in rows], dtype=object)
    return guarded.to_csv(sep=separator, header=False, index=False, lineterminator="\n")


def without_separators(cells: pd.DataFrame) -> pd.DataFrame:
    """Text cells with no commas between thousands, which many spreadsheets take for decimals."""
    return cells.map(lambda cell: cell.replace(",", "") if _THOUSANDS.fullmatch(cell) else cell)


def to_markdown(frame: pd.DataFrame) -> str:
    """A GitHub-style table."""
    table = text_table(frame)
    header, *rows = [[escape_markdown(cell) for cell in row] for row in [table.header, *table.rows]]
    rule = ["---:" if numeric else ":---" for numeric in table.numeric]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def escape_markdown(text: str) -> str:
    """`text` on one line, safe from Markdown's, HTML's and math markup."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))


def to_latex(frame: pd.DataFrame) -> str:
    """A `tabular` that needs the booktabs package, and compiles whatever its labels hold."""
    table = text_table(frame)
    header, *rows = [
        " & ".join(map(_latex_cell, row)) + r" \\" for row in [table.header, *table.rows]
    ]
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    header = _spanning_header(frame, table) if frame.columns.nlevels == 2 else header
    top = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
    lines = [*top, *rows, r"\bottomrule", r"\end{tabular}", ""]
    preamble = _OTHER_SCRIPTS if any(r"\unicodechar" in line for line in lines) else ()
    return "\n".join([*preamble, *lines])


def save_table(frame: pd.DataFrame, path: str | Path) -> Path:
    r"""Write a table as CSV, Markdown or LaTeX. Its labels stay text in each.

    Parameters
    ----------
    frame : DataFrame
        Such as a result's `summary()`, or a `model_table`.
    path : str or Path
        Ending in .csv, which keeps every digit, or .md or .tex, which round. A .tex file is a
        `tabular` that needs the booktabs package.

    Returns
    -------
    Path

    Examples
    --------
    >>> import pandas as pd
    >>> from ppmle.report.exports import save_table
    >>> path = save_table(pd.DataFrame({"estimate": [0.25]}, index=["β"]), "fit.tex")
    >>> print(path.read_text().splitlines()[4])
    \ensuremath{\beta} & 0.2500 \\
    """
    path = check_writable(path, suffixes=TABLE_SUFFIXES)
    if path.suffix.lower() == ".csv":
        # Without the byte-order mark, Excel garbles every label that is not ASCII.
        text = to_csv(frame)
        return write_text(path, text, encoding="utf-8" if text.isascii() else "utf-8-sig")
    if "estimate" in frame.columns and pd.api.types.is_float_dtype(frame.get("se")):
        unused = ["note"] if "note" in frame and not frame["note"].any() else []
        frame = format_summary(frame.drop(columns=unused))
    return write_text(path, (to_markdown if path.suffix.lower() == ".md" else to_latex)(frame))


def save_figure(figure: "Figure", path: str | Path, *, dpi: int = 200) -> Path:
    """Write a figure, in fonts that can draw its labels.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    path : str or Path
        Ending in .png, .svg or .pdf.
    dpi : int
        Dots per inch, for .png.

    Returns
    -------
    Path

    Examples
    --------
    >>> from ppmle import shrinkage
    >>> from ppmle.report.exports import save_figure
    >>> save_figure(shrinkage.plot_rules(), "rules.svg").name
    'rules.svg'
    """
    from ppmle.report.drawing.fonts import settle_text
    from ppmle.report.drawing.theme import style

    path = check_writable(path, suffixes=FIGURE_SUFFIXES)
    kind = path.suffix.lower()[1:]
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with style():
        missing = settle_text(figure)
        if missing and kind != "svg":
            raise OutputError(
                f"Cannot write {path}: no installed font can draw {missing[:20]!r}. Install one "
                "that can (Noto has most scripts; for Chinese on Debian, fonts-noto-cjk), or save "
                "as .svg, which uses the fonts of whoever opens it."
            )
        with atomic_write(path) as temporary:
            figure.savefig(temporary, format=kind, dpi=dpi, metadata=undated)
    return path


def _spanning_header(frame: pd.DataFrame, table: TextTable) -> str:
    """Two rows, in which each label of the columns' first level stands once over its columns."""
    spans, rules, end = [""] * table.label_columns, [], table.label_columns
    for label, run in groupby(frame.columns.get_level_values(0)):
        start, end = end + 1, end + len(list(run))
        spans.append(
            rf"\multicolumn{{{end - start + 1}}}{{c}}{{{_latex_cell(format_cell(label))}}}"
        )
        rules.append(rf"\cmidrule(lr){{{start}-{end}}}")
    below = [*table.header[: table.label_columns], *frame.columns.get_level_values(1)]
    names = " & ".join(_latex_cell(format_cell(name)) for name in below)
    return f"{' & '.join(spans)} \\\\\n{' '.join(rules)}\n{names} \\\\"


def _header_and_labels(frame: pd.DataFrame) -> tuple[list[str], list[tuple[Any, ...]]]:
    header = [
        " ".join(map(format_cell, name)).strip() if isinstance(name, tuple) else str(name)
        for name in frame.columns
    ]
    index = frame.index
    if index.names == [None] and pd.api.types.is_integer_dtype(index):  # only a row count
        return header, [()] * len(frame)
    names = ["" if name is None else str(name) for name in index.names]
    return names + header, list(index) if index.nlevels > 1 else [(label,) for label in index]


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str) or re.fullmatch(_NUMBER, cell):
        return cell
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _latex_cell(cell: str) -> str:
    escaped = unicodedata.normalize("NFC", " ".join(cell.split())).translate(_LATEX)
    if _NUMERIC_CELL.fullmatch(cell):
        return escaped.replace("-", "$-$")
    escaped = re.sub(
        rf"(\w)([{''.join(_MATH_ACCENTS)}])",
        lambda found: rf"\ensuremath{{\{_MATH_ACCENTS[found[2]]}{{\mbox{{{found[1]}}}}}}}",
        escaped,
    )
    return re.sub(r"[^ -~]", lambda found: _latex_character(found[0]), escaped)


def _latex_character(character: str) -> str:
    """A character that is not printable ASCII, in a form that pdfLaTeX accepts."""
    if unicodedata.category(character) in ("Cc", "Cf"):
        return ""
    written = unicode_to_latex(character, unknown_char_warning=False)
    if not (_PORTABLE.fullmatch(character) and written.isascii()):
        written = rf"\unicodechar{{{character}}}{{{ord(character):04X}}}"
    # LaTeX's default font encoding lacks the ogonek, eth, thorn and some quotation marks.
    return rf"{{\fontencoding{{T1}}\selectfont{written}}}" if _NEEDS_T1.search(written) else written
