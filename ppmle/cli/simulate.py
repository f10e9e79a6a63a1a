"""`ppmle simulate`: studies of how the MLE behaves on data drawn from a model."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from typer import Exit, Option

from ppmle.cli.inputs import read_inputs
from ppmle.cli.options import Exports, Fixed, Running, Source, Truth, values, whole_numbers
from ppmle.cli.outputs import destinations, printing, write
from ppmle.formatting import wrapped

_INTERRUPTED = 130  # the shell's exit code for Ctrl-C


@dataclass(frozen=True, kw_only=True)
class Replication(Running):
    n: Annotated[str, Option("--n", "-n", help="Sample sizes, as 25,100,400.")] = "auto"
    reps: Annotated[int | None, Option(min=2, help="Data sets of each size.")] = None
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None

    def keywords(self) -> dict[str, Any]:
        """What is not given is left to each study's own default."""
        given = {
            "n": None if self.n == "auto" else whole_numbers("--n", self.n) or None,
            "reps": self.reps,
            "executor": self.scheduler,
            "random_seed": self.seed,
            "progressbar": not self.quiet,
        }
        return {name: value for name, value in given.items() if value is not None}


def run(
    source: Source,
    exports: Exports,
    running: Replication,
    truth: Truth = None,
    fixed: Fixed = None,
    init: Annotated[list[str] | None, Option(help="A starting value, as sigma=2.")] = None,
    var: Annotated[list[str] | None, Option(help="Record only this variable or entry.")] = None,
    data_from: Annotated[str | None, Option(help="Another model that draws the data.")] = None,
    rstar: Annotated[
        bool, Option("--rstar", help="Add the coverage of r*, which is slower.")
    ] = False,
) -> None:
    """Refit data drawn from the model: is the MLE normal yet?"""
    paths = destinations(exports, f"{source.stem}-study.html", [source.data])
    how: dict[str, Any] = running.keywords() | {
        "truth": values("--truth", truth),
        "fixed": values("--fixed", fixed),
        "initvals": values("--init", init),
        "rstar": rstar,
    }
    with printing(running.json) as printed:
        data, (file, *others) = read_inputs(source, [data_from] if data_from else [])
        from ppmle.report.study.page import study_page
        from ppmle.study.run import simulate

        how["data_from"] = others[0] if others else None
        study = simulate(file, data=data, var_names=var or None, **how)
        tables = {
            "summary": study.summary(),
            "failures": study.failures(),
            "rivals": study.rivals(),
        }
        printed.passages.append(repr(study))
        printed.values |= {
            "verdict": study.verdict,
            "tolerance": study.tolerance,
            "findings": study.findings,
            "random_seed": study.random_seed,
            "interrupted": study.interrupted,
        } | {name: table.reset_index().to_dict("records") for name, table in tables.items()}
        printed.finish(write(paths, exports, study.save, partial(study_page, study, exports.title)))
    if study.interrupted:
        raise Exit(_INTERRUPTED)


def run_high_dimensional(
    exports: Exports,
    running: Replication,
    ratio: Annotated[float, Option(help="The number of predictors over n.")] = 0.2,
) -> None:
    """Watch the theory fail in logistic regressions whose parameters grow in number with n."""
    paths = destinations(exports, "high_dimensional-study.html", [], [".html"])
    how = running.keywords()
    from ppmle.report.page.text import as_text
    from ppmle.report.study.dimension import dimension_page, dimension_table
    from ppmle.study.dimension import high_dimensional

    with printing(running.json) as printed:
        study = high_dimensional(ratio=ratio, **how)
        printed.passages += [wrapped([study.verdict]), as_text([dimension_table(study)])]
        printed.values |= {
            "verdict": study.verdict,
            "interrupted": study.interrupted,
            "summary": study.summary().reset_index().to_dict("records"),
        }
        printed.finish(write(paths, exports, study.save, partial(dimension_page, study)))
    if study.interrupted:
        raise Exit(_INTERRUPTED)
