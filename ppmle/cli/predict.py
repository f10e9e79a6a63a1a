"""`ppmle predict`: fit a model, and predict its own rows or those of another file."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ppmle.cli.inputs import Loaded, fitted, load
from ppmle.cli.options import (
    CiProb,
    Cluster,
    Estimation,
    Inference,
    Init,
    Json,
    Penalty,
    Quiet,
    Source,
    Weights,
    assignments,
)
from ppmle.cli.outputs import Printed, checked, printing
from ppmle.cli.predictions import Predicting
from ppmle.errors import ModelError
from ppmle.progress import progress

if TYPE_CHECKING:
    import pandas as pd

    from ppmle.inference.fit import Fit

_MOST_PRINTED = 20  # rows


@dataclass(frozen=True, kw_only=True)
class Forecasting(Estimation):
    new: Annotated[
        Path | None, Option(help="A file of the rows to predict. By default, the fitted ones.")
    ] = None
    steps: Annotated[int | None, Option(min=1, help="Forecast so many rows of a series.")] = None
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the table as .csv, .md or .tex.")
    ] = None
    interval: Annotated[Literal["wald", "profile", "rstar"], Option(help="Its kind.")] = "wald"
    ci_prob: CiProb = 0.95
    init: Init = None
    weights: Weights = None
    cluster: Cluster = None
    penalty: Penalty = None
    json: Json = False
    quiet: Quiet = False


def run(source: Source, how: Forecasting, what: Predicting) -> None:
    """Predict the fitted rows or new ones, with standard errors and intervals."""
    asked = Inference(init=how.init, weights=how.weights, cluster=how.cluster, penalty=how.penalty)
    keywords = what.keywords()
    how.check(asked)
    if how.new and how.steps:
        raise ModelError("Give either --new or --steps, not both.")
    from ppmle.report.exports import TABLE_SUFFIXES, save_table

    output = how.output and checked(how.output, TABLE_SUFFIXES, [source.data, how.new])
    with printing(how.json) as printed, progress("Predicting", None, not how.quiet):
        loaded = load(source, asked)
        new = None if how.new is None else _new_rows(source, how.new, loaded)
        fit = fitted(loaded, how, asked)
        table = fit.predict(
            new,
            steps=how.steps,
            method=how.interval,
            ci_prob=how.ci_prob,
            kind=how.se,
            cluster=loaded.cluster,
            **keywords,
        )
        rows = None if how.steps or what.by else loaded.data if new is None else new
        whole = _beside(rows, table)
        _print(printed, fit, whole, table, how)
        printed.finish(save_table(whole, path) for path in filter(None, [output]))


def _new_rows(source: Source, path: Path, loaded: Loaded) -> "pd.DataFrame":
    """Read as the fitted file was, but for the options that describe that file's own layout."""
    from ppmle.data import read_table

    read = partial(read_table, path)
    if source.data is not None and source.data.suffix.lower() == path.suffix.lower():
        encoding = source.encoding or "utf-8"
        read = partial(read, decimal=source.decimal, separator=source.separator, encoding=encoding)
    table = read()
    renamed = assignments("--column", source.column, "x=share", str.partition)
    renamed = {name: own for name, own in renamed.items() if own in table}
    labels = [str(name) for name, kind in loaded.data.dtypes.items() if kind.kind == "O"]
    labels = [name for name in labels if name in table or name in renamed]
    # A level such as "01" would have been read as a number.
    return read(columns=renamed, text=labels) if renamed or labels else table


def _beside(rows: "pd.DataFrame | None", table: "pd.DataFrame") -> "pd.DataFrame":
    """The predictions, each after the columns of its own row."""
    import numpy as np
    import pandas as pd

    places = table.index.to_frame(index=False)
    own = next((name for name in places if name != "at"), None)
    codes = pd.factorize(places[own])[0] if own else np.empty(0, int)
    if rows is None or len(rows) != codes.max(initial=-1) + 1:
        return table
    before = pd.DataFrame(rows).iloc[codes].reset_index(drop=True)
    parts = [before, places.drop(columns=own), table.reset_index(drop=True)]
    added = {*parts[1], *parts[2]}
    parts[0] = before.rename(columns=lambda name: f"{name} (given)" if name in added else name)
    return pd.concat(parts, axis="columns").set_axis(pd.Index(codes + 1, name="row"))


def _print(
    printed: Printed, fit: "Fit", whole: "pd.DataFrame", table: "pd.DataFrame", how: Forecasting
) -> None:
    from ppmle.formatting import format_level, format_summary
    from ppmle.inference.summaries import INTERVAL_NAMES
    from ppmle.report.page.blocks import Table
    from ppmle.report.page.text import as_text

    first, attrs = whole.head(_MOST_PRINTED), table.attrs
    shown = first.astype(str).assign(**format_summary(first[table.columns]))
    kind = "prediction" if attrs["of"] == "observation" else INTERVAL_NAMES[how.interval]
    title = f"Predictions of {attrs['quantity']}, with {format_level(how.ci_prob)} {kind} intervals"
    rest = len(whole) - len(first)
    note = (
        f"{rest:,} more rows are not shown.{' Save them with -o.' * (how.output is None)}"
        * bool(rest)
    )
    printed.passages += [
        as_text([Table(first, title=title, note=note, shown=shown)]),
        *fit.findings,
    ]
    if how.json:
        printed.values |= {k: x for k, x in attrs.items() if k != "fit"}
        printed.values |= {"status": fit.status, "findings": fit.findings}
        printed.values["predictions"] = table.reset_index().to_dict("records")
