"""`ppmle table`: saved fits, alone or side by side, with no model or data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ppmle.cli.options import Exponentiate, Json, names
from ppmle.cli.outputs import checked, printing
from ppmle.errors import ModelError


def run(
    fits: Annotated[list[Path], Argument(help="Files from `ppmle fit -o NAME.nc`.")],
    labels: Annotated[str | None, Option(help="As a,b. By default, the files' names.")] = None,
    var: Annotated[list[str] | None, Option(help="Show only this variable or entry.")] = None,
    exponentiate: Exponentiate = False,
    show: Annotated[str, Option(help="Any of se, interval and p_value.")] = "interval,p_value",
    decimals: Annotated[int | None, Option(help="By default, by the standard errors.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the table as .csv, .md or .tex.")
    ] = None,
    json: Json = False,
) -> None:
    """Set saved fits side by side, as a table for a paper."""
    from ppmle.report.exports import TABLE_SUFFIXES, save_table

    headings = names(labels) or [path.stem for path in fits]
    if not len(fits) == len(headings) == len(set(headings)):
        raise ModelError(f"Each of the {len(fits)} files needs a label of its own: give --labels.")
    paths = [checked(output, TABLE_SUFFIXES, fits)] if output else []
    from ppmle import Fit, model_table
    from ppmle.report.page.blocks import Bullets, Table
    from ppmle.report.page.text import as_text

    with printing(json) as printed:
        loaded = dict(zip(headings, map(Fit.load, fits), strict=True))
        table = model_table(
            loaded, exponentiate=exponentiate, show=names(show), var_names=var, decimals=decimals
        )
        findings = [f"{label}: {x}" for label, fit in loaded.items() for x in fit.findings]
        printed.passages += [as_text([Table(table, title="")]), as_text([Bullets(findings)])]
        printed.values["fits"] = {label: fit.to_dict() for label, fit in loaded.items()}
        printed.finish(save_table(table, path) for path in paths)
