"""The command line. Nothing heavy is imported until a command runs, so that help is quick."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperGroup, TyperOption

from ppmle.cli import fit, predict, report, shrink, simulate, table
from ppmle.cli.options import Json, grouped
from ppmle.cli.outputs import printing
from ppmle.errors import FitWarning, PpmleError, SamplingWarning
from ppmle.model_file import list_models
from ppmle.runtime import fewer_collections

_INTERRUPTED = 130


def _without_flag_types(parameters: list[Any]) -> list[Any]:
    """Typer would print `<bool>` beside a flag, as if it took a value."""
    for one in parameters:
        if isinstance(one, TyperOption) and one.is_flag:
            one.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


class _Commands(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """A command's name may be two words."""
        name = " ".join(args[:2])
        return super().resolve_command(ctx, [name, *args[2:]] if name in self.commands else args)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ppmle {version('ppmle')}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Maximum likelihood for PyMC models, lined up against the posterior.

    Try: ppmle report challenger
    """


def _models(json: Json = False) -> None:
    """List the built-in models."""
    with printing(json) as printed:
        printed.values = titles = list_models()
        width = max(map(len, titles))
        printed.passages.append("\n".join(f"{k:{width}}  {title}" for k, title in titles.items()))


app = typer.Typer(
    name="ppmle",
    cls=_Commands,
    callback=_overview,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("report", cls=_Command)(grouped(report.run))
app.command("fit", cls=_Command)(grouped(fit.run))
app.command("table", cls=_Command)(table.run)
app.command("predict", cls=_Command)(grouped(predict.run))
app.command("simulate", cls=_Command)(grouped(simulate.run))
app.command("simulate high_dimensional", cls=_Command)(grouped(simulate.run_high_dimensional))
app.command("shrink", cls=_Command)(grouped(shrink.run))
app.command("models", cls=_Command)(_models)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 if it worked, 1 on an error, 2 on bad usage, 130 on Ctrl-C.

    This is the program's entry point, so it sets the process's logging and warnings.
    """
    is_the_program = arguments is None
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # Figures only go to files, and a notebook's kernel names a backend that only it has.
    os.environ.pop("MPLBACKEND", None)
    logging.getLogger("jax").setLevel(logging.ERROR)
    warnings.showwarning = _show_warning
    # The printed result says all this.
    warnings.filterwarnings("ignore", "The (MLE|MAP) has status", FitWarning)
    warnings.filterwarnings("ignore", category=SamplingWarning)
    try:
        with fewer_collections():
            app(arguments, prog_name="ppmle", obj=arguments)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED and is_the_program:
            sys.stdout.flush()
            os._exit(_INTERRUPTED)  # Python would first wait for a compiler that cannot be stopped
        raise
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


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    typer.echo(f"Warning: {message}", err=True)
