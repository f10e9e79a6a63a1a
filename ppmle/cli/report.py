"""`ppmle report`: from a model to the page that compares its MLE with its posterior."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Context, Option

from ppmle.cli.inputs import Loaded, load
from ppmle.cli.options import Exports, Inference, Running, Source, Truth, names, values
from ppmle.cli.outputs import destinations, printing, write
from ppmle.cli.predictions import Averages
from ppmle.errors import ModelError

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison


@dataclass(frozen=True, kw_only=True)
class Comparing:
    prior: Annotated[Literal["declared", "flat"], Option(help="The posterior's.")] = "declared"
    posterior: Annotated[Path | None, Option(help="A .nc file of draws to use.")] = None
    sample: Annotated[bool, Option(help="Sample the posterior.")] = True
    approximate: Annotated[
        bool, Option("--approximate", help="Approximate the posterior, with no MCMC.")
    ] = False
    draws: Annotated[int, Option(min=1, help="Draws in each chain.")] = 1000
    chains: Annotated[int, Option(min=1, help="Chains to run.")] = 4
    tune: Annotated[int | None, Option(min=0, help="Warm-up draws in each chain.")] = None
    target_accept: Annotated[float | None, Option(help="NUTS's target acceptance rate.")] = None
    study: Annotated[bool, Option(help="Include a short simulation study.")] = True
    shrink: Annotated[list[str] | None, Option(help="An array or entry to shrink.")] = None
    no_shrink: Annotated[bool, Option("--no-shrink", help="Shrink nothing.")] = False
    truth: Truth = None


def run(
    context: Context,
    source: Source,
    exports: Exports,
    how: Comparing,
    asked: Inference,
    averages: Averages,
    running: Running,
) -> None:
    """Compare the MLE, the MAP, the posterior and its approximations, on one HTML page."""
    if how.shrink and how.no_shrink:
        raise ModelError("Give either --shrink or --no-shrink, not both.")
    if how.approximate and (how.posterior or not how.sample):
        raise ModelError("--approximate takes neither --posterior nor --no-sample.")
    default = f"{source.stem}-report.html"
    paths = destinations(exports, default, [source.data, how.posterior])
    effects = averages.asked()
    with printing(running.json) as printed:
        loaded = load(source, asked)
        comparison = _compared(loaded, source, how, asked, running, effects)
        from ppmle.report.comparison.page import comparison_page
        from ppmle.report.comparison.subject import Report

        seed = ["--seed", str(comparison.random_seed)] * (running.seed is None)
        command = shlex.join(["ppmle", *context.obj, *seed])
        report = Report(comparison, exports.title, command)
        printed.passages.append(repr(comparison))
        printed.values |= comparison.to_dict() if running.json else {}
        printed.finish(write(paths, exports, comparison.save, lambda: comparison_page(report)))


def _compared(
    loaded: Loaded,
    source: Source,
    how: Comparing,
    asked: Inference,
    running: Running,
    effects: dict[str, Any],
) -> "Comparison":
    from ppmle.comparison.deferred.details import ModelSource
    from ppmle.comparison.run import compare

    own_truth = None if source.data else loaded.file.truth_in(loaded.prepared.model)
    comparison = compare(
        loaded.prepared,
        prior=how.prior,
        posterior="approximate"
        if how.approximate
        else how.posterior or (None if how.sample else False),
        draws=how.draws,
        chains=how.chains,
        tune=how.tune,
        target_accept=how.target_accept,
        var_names=asked.var or None,
        shrink=False if how.no_shrink else how.shrink or None,
        truth=values("--truth", how.truth) or own_truth,
        ci_prob=asked.ci_prob,
        initvals=values("--init", asked.init),
        cluster=loaded.cluster,
        tests=asked.test or (),
        bootstrap=asked.bootstrap,
        penalty=asked.penalty,
        region=names(asked.region) or None,
        against=loaded.others,
        **effects,
        exponentiate=asked.exponentiate,
        reps=asked.reps,
        random_seed=running.seed,
        progressbar=not running.quiet,
    )
    origin = ModelSource(loaded.file, loaded.data, source.data.name if source.data else None)
    return replace(comparison, source=origin, short_study=how.study)
