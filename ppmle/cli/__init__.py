"""The command line. Nothing heavy is imported until a command runs, so that help is quick."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ppmle.cli.inputs import printing
from ppmle.cli.options import Exports, Inference, Reading, Running, Source, TableExports, grouped
from ppmle.errors import ModelError, PpmleError

app = typer.Typer(
    name="ppmle",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ppmle {version('ppmle')}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Maximum likelihood for PyMC models, lined up against the posterior.

    Try: ppmle report challenger
    """


@app.command()
@grouped
def report(
    context: typer.Context,
    source: Source,
    exports: Exports,
    asked: Inference,
    running: Running,
    prior: Annotated[Literal["declared", "flat"], Option(help="The posterior's.")] = "declared",
    posterior: Annotated[Path | None, Option(help="A .nc file of draws to use.")] = None,
    sample: Annotated[bool, Option(help="Sample the posterior.")] = True,
    draws: Annotated[int, Option(min=1, help="Draws in each chain.")] = 1000,
    chains: Annotated[int, Option(min=1, help="Chains to run.")] = 4,
    tune: Annotated[int | None, Option(min=0, help="Warm-up draws in each chain.")] = None,
    target_accept: Annotated[float | None, Option(help="NUTS's target acceptance rate.")] = None,
    study: Annotated[bool, Option(help="Include a short simulation study.")] = True,
    shrink: Annotated[list[str] | None, Option(help="An array or entry to shrink.")] = None,
    no_shrink: Annotated[bool, Option("--no-shrink", help="Shrink nothing.")] = False,
    truth: Annotated[list[str] | None, Option(help="A true value, as 'mu=[0, 1]'.")] = None,
) -> None:
    """Compare the MLE, the MAP, Laplace and the posterior, on one HTML page."""
    from ppmle.cli import commands

    sampling = commands.Sampling(
        prior, posterior or (None if sample else False), draws, chains, tune, target_accept
    )
    if shrink and no_shrink:
        raise ModelError("Give either --shrink or --no-shrink, not both.")
    shrunk = False if no_shrink else shrink or None
    with printing(running) as printed:
        commands.report(
            printed, source, exports, asked, running, sampling, study, shrunk, truth, context.obj
        )


@app.command()
@grouped
def fit(
    source: Source,
    asked: Inference,
    running: Running,
    map: Annotated[bool, Option("--map", help="The posterior mode in place of the MLE.")] = False,
    fixed: Annotated[list[str] | None, Option(help="Hold a value, as sigma=1.")] = None,
    derive: Annotated[list[str] | None, Option(help="Add a quantity, as 'ratio=a/b'.")] = None,
    se: Annotated[
        Literal["observed", "expected", "opg", "sandwich"] | None,
        Option(help="The kind of standard error. By default, observed."),
    ] = None,
    interval: Annotated[
        Literal["wald", "profile", "bootstrap"] | None,
        Option(help="The kind of interval. By default, Wald."),
    ] = None,
    check_model: Annotated[
        bool, Option("--check-model", help="Run the information-matrix test.")
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the table as .csv, .md or .tex.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Save the profiles, or the --region, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Print estimates, standard errors, intervals and tests."""
    from ppmle.cli import commands

    fitting = commands.Fitting(map, fixed, derive, se, interval, check_model, output, plot)
    with printing(running) as printed:
        commands.fit(printed, source, asked, running, fitting)


@app.command()
@grouped
def simulate(
    source: Source,
    exports: Exports,
    running: Running,
    n: Annotated[str, Option("--n", "-n", help="Sample sizes, as 25,100,400.")] = "auto",
    reps: Annotated[int | None, Option(min=2, help="Data sets of each size: 1000.")] = None,
    truth: Annotated[list[str] | None, Option(help="A true value, as sigma=2.")] = None,
    fixed: Annotated[list[str] | None, Option(help="Hold a value in each fit.")] = None,
    var: Annotated[list[str] | None, Option(help="Record only this variable or entry.")] = None,
    data_from: Annotated[str | None, Option(help="Another model that draws the data.")] = None,
    ratio: Annotated[float | None, Option(help="p/n, for high_dimensional: 0.2.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
) -> None:
    """Refit data drawn from the model: is the MLE normal yet?

    MODEL may also be high_dimensional, where the parameters grow in number with n.
    """
    from ppmle.cli import commands

    design = commands.Design(n, reps, truth, fixed, var, data_from, ratio, scheduler)
    with printing(running) as printed:
        interrupted = commands.simulate(printed, source, exports, running, design)
    if interrupted:
        raise typer.Exit(130)


@app.command()
@grouped
def shrink(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A CSV, TSV, Excel, Parquet or Stata file.")],
    reading: Reading,
    exports: TableExports,
    se: Annotated[float | None, Option(help="One standard error for every row.")] = None,
    method: Annotated[
        list[str] | None,
        Option(
            help="james_stein, empirical_bayes, point_normal, npmle, soft_threshold, "
            "hard_threshold or ridge. Repeat it for more."
        ),
    ] = None,
    target: Annotated[str | None, Option(help="A number to shrink towards, or mean.")] = None,
    covariate: Annotated[
        list[str] | None, Option(help="Shrink towards a regression on this column.")
    ] = None,
    threshold: Annotated[str | None, Option(help="A number, sure, universal or minimax.")] = None,
    ci_prob: Annotated[float, Option(help="The intervals' probability.")] = 0.95,
    json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Shrink a table of estimates, and set each method's risk beside the MLE's.

    The columns are estimate and se, and optionally name and truth.
    """
    from ppmle.cli import shrink_command

    how = shrink_command.Shrinking(se, method, target, covariate, threshold, ci_prob, json)
    with printing(Running(json=json)) as printed:
        shrink_command.shrink(printed, file, reading, exports, how, context.obj)


@app.command()
def models(json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """List the built-in models."""
    from json import dumps

    from ppmle.model_file import list_models

    titles = list_models()
    width = max(map(len, titles))
    lines = "\n".join(f"{name:{width}}  {title}" for name, title in titles.items())
    typer.echo(dumps(titles, indent=2) if json else lines)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 if it worked, 1 on an error, 2 on bad usage, 130 on Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    logging.getLogger("jax").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="ppmle", obj=arguments)
        except Exception as error:
            if os.environ.get("PPMLE_DEBUG"):
                raise
            typer.echo(f"Error: {_explained(error)}", err=True)
            raise SystemExit(1) from None


def _explained(error: Exception) -> str:
    if isinstance(error, PpmleError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Try fewer draws, replicates or rows."
    said = next(iter(str(error).strip().splitlines()), "")
    return (
        f"{type(error).__name__}: {said} (ppmle did not expect this. Set PPMLE_DEBUG=1 to see "
        "where it arose.)"
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)


if __name__ == "__main__":
    main()
