"""`ppmle shrink`: from a table of estimates and standard errors to a report. It needs no PyMC."""

import math
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from ppmle.cli.options import DATA_FILE, CiProb, Exports, FileOptions, Json
from ppmle.cli.outputs import destinations, printing, write
from ppmle.errors import DataError, ModelError
from ppmle.formatting import listing, wrapped

if TYPE_CHECKING:
    import pandas as pd

    from ppmle.shrinkage import ShrinkageComparison

# Each role's column is found under its own name, or else under what other programs call it.
_ALIASES = {
    "estimate": ("y", "est", "coef", "coefficient", "effect", "beta", "betahat", "mle", "mean"),
    "se": ("sigma", "std_error", "std.error", "std. error", "std_err", "standard_error", "s.e."),
    "name": ("label", "parameter", "term"),
    "truth": (),
}
_METHODS = (
    "james_stein, empirical_bayes, point_normal, scale_mixture, npmle, soft_threshold, "
    "hard_threshold or ridge"
)


@dataclass(frozen=True, kw_only=True)
class Shrinking:
    se: Annotated[float | None, Option(help="One standard error for every row.")] = None
    method: Annotated[list[str] | None, Option(help=f"{_METHODS}. Repeat it for more.")] = None
    target: Annotated[str | None, Option(help="A number to shrink towards, or mean.")] = None
    covariate: Annotated[
        list[str] | None, Option(help="Shrink towards a regression on this column.")
    ] = None
    threshold: Annotated[str | None, Option(help="A number, sure, universal or minimax.")] = None
    ci_prob: CiProb = 0.95


@dataclass(frozen=True, kw_only=True)
class TableExports(Exports):
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="A .html, .csv, .md or .tex file. Repeat it for more."),
    ] = None


def run(
    context: Context,
    file: Annotated[Path, Argument(help=DATA_FILE)],
    file_options: FileOptions,
    exports: TableExports,
    how: Shrinking,
    json: Json = False,
) -> None:
    """Shrink a table of estimates, and set each method's risk beside the MLE's.

    The columns are estimate and se, and optionally name and truth.
    """
    from ppmle.report.shrinkage.page import SUFFIXES, shrinkage_page
    from ppmle.table import origin_of

    with printing(json) as printed:
        paths = destinations(exports, f"{file.stem}-shrinkage.html", [file], SUFFIXES)
        table, columns = _read(file, file_options, how)
        found = _compared(table, columns, how)
        used = ", ".join(f"{column!r} as {role}" for role, column in columns.items())
        notes = [*origin_of(table).notes, f"Read {used}."]
        printed.passages += [wrapped(notes), repr(found)]
        printed.values |= found.to_dict() | {"columns": columns, "notes": notes} if json else {}
        command = shlex.join(["ppmle", *context.obj])
        page = partial(
            shrinkage_page,
            found,
            title=exports.title,
            source=file.name,
            notes=notes,
            command=command,
        )
        printed.finish(write(paths, exports, found.save, page))


def _read(
    path: Path, file_options: FileOptions, how: Shrinking
) -> tuple["pd.DataFrame", dict[str, str]]:
    """The table, and the column that plays each role."""
    from ppmle.data.reader import DataWarning, complete_rows

    warnings.filterwarnings("ignore", category=DataWarning)  # the result repeats them as notes
    covariates = how.covariate or []
    table = file_options.read(path, also=covariates)
    columns = {role: name for role in _ALIASES if (name := _column(table, role))}
    if "name" in columns and table.dtypes[columns["name"]].kind in "iuf":
        table = file_options.read(path, also=covariates, labels=[columns["name"]])
    if file_options.drop_missing:
        used = table[[*columns.values(), *covariates]] if file_options.keep is None else table
        table = complete_rows(table, used.columns)
    if how.se is not None and "se" in columns:
        raise ModelError(f"--se is for a file with no errors, and this has {columns['se']!r}.")
    if "name" not in columns and (name := _labelling_column(table)):
        columns["name"] = name
    return table, columns


def _column(table: "pd.DataFrame", role: str) -> str | None:
    from ppmle.table import find_column, origin_of

    source = origin_of(table).name
    present = [role] if role in table else [x for x in _ALIASES[role] if x in table]
    found = list(dict.fromkeys(find_column(x, table.columns, source=source) for x in present))
    if len(found) > 1:
        raise DataError(
            f"Any of {listing(found)} in {source} could be the {role}. Say which, as in "
            f"--column {shlex.quote(f'{role}={found[0]}')}."
        )
    return found[0] if found else None


def _labelling_column(table: "pd.DataFrame") -> str | None:
    """The first column of words that differ in every row."""
    from ppmle.table import origin_of

    for name, cells in table.items():
        words = cells.dtype.kind == "O" and name not in origin_of(table).faults
        if words and cells.notna().all() and cells.is_unique:
            return str(name)
    return None


def _compared(
    table: "pd.DataFrame", columns: dict[str, str], how: Shrinking
) -> "ShrinkageComparison":
    import numpy as np
    import pandas as pd

    from ppmle import shrinkage
    from ppmle.table import numbers, origin_of, row_labels

    index = pd.Index(origin_of(table).rows, name="row")
    if "name" in columns:
        index = pd.Index(row_labels(table, columns["name"]), name=columns["name"])
    y = pd.Series(numbers(table, columns.get("estimate", "estimate")), index)
    if how.se is None and "se" not in columns:
        try:
            table["se"]
        except DataError as error:
            raise DataError(f"{error} If all share one error, give it, as in --se 1.") from None
    target: Any = _number_or_word("--target", how.target, ("mean",))
    if how.covariate:
        if target is not None:
            raise ModelError("--covariate makes a regression the target: leave --target out.")
        target = np.column_stack([np.ones(len(y)), *(numbers(table, x) for x in how.covariate)])
    return shrinkage.compare(
        y,
        numbers(table, columns["se"], above=0) if how.se is None else how.se,
        methods=how.method or None,
        target=target,
        threshold=_number_or_word("--threshold", how.threshold, ("sure", "universal", "minimax")),
        truth=numbers(table, columns["truth"]) if "truth" in columns else None,
        ci_prob=how.ci_prob,
    )


def _number_or_word(flag: str, text: str | None, words: Sequence[str]) -> float | str | None:
    if text is None or text in words:
        return text
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ModelError(f"{flag} takes a number or {', '.join(words)}, not {text!r}.")
