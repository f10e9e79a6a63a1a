"""What each command does. Cheap checks come first, and PyMC is imported only once they pass."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ppmle.cli.inputs import Printed, checked, destinations, load, write
from ppmle.cli.options import (
    Exports,
    Inference,
    Running,
    Source,
    assignments,
    names,
    values,
    whole_numbers,
)
from ppmle.errors import ModelError
from ppmle.files import check_writable

if TYPE_CHECKING:
    from ppmle.bridge.prepared import Prepared
    from ppmle.inference.fit import Fit

_DEMONSTRATION = "high_dimensional"


class Sampling(NamedTuple):
    prior: str
    posterior: Path | bool | None
    draws: int
    chains: int
    tune: int | None
    target_accept: float | None


class Fitting(NamedTuple):
    map: bool
    fixed: list[str] | None
    derive: list[str] | None
    se: str | None
    interval: str | None
    check_model: bool
    output: Path | None
    plot: Path | None


class Design(NamedTuple):
    n: str
    reps: int | None
    truth: list[str] | None
    fixed: list[str] | None
    var: list[str] | None
    data_from: str | None
    ratio: float | None
    scheduler: str | None


def report(
    printed: Printed,
    source: Source,
    exports: Exports,
    asked: Inference,
    running: Running,
    sampling: Sampling,
    study: bool,
    shrink: list[str] | bool | None,
    truth: list[str] | None,
    arguments: Sequence[str],
) -> None:
    paths = destinations(exports, f"{Path(source.model).stem}-report.html", source.data)
    given = values("--truth", truth)
    loaded = load(source, asked)
    from ppmle.comparison.run import compare
    from ppmle.report.comparison.page import comparison_page
    from ppmle.report.comparison.subject import Subject

    comparison = compare(
        loaded.prepared,
        **sampling._asdict(),
        var_names=asked.var or None,
        shrink=shrink,
        truth=given or (None if source.data else loaded.file.truth_in(loaded.prepared.model)),
        ci_prob=asked.ci_prob,
        initvals=values("--init", asked.init),
        cluster=loaded.cluster,
        tests=asked.test or (),
        bootstrap=asked.bootstrap,
        penalty=asked.penalty,
        region=names(asked.region) or None,
        against=loaded.others,
        reps=asked.reps,
        random_seed=running.seed,
        progressbar=not running.quiet,
    )
    seed = ["--seed", str(comparison.random_seed)] * (running.seed is None)
    subject = Subject(
        comparison=comparison,
        title=exports.title,
        file=loaded.file,
        data=loaded.data,
        data_name=source.data.name if source.data else None,
        command=shlex.join(["ppmle", *arguments, *seed]),
        study=study,
    )
    printed.passages.append(repr(comparison))
    printed.values |= comparison.to_dict() if running.json else {}
    printed.wrote(write(paths, exports, comparison.save, lambda: comparison_page(subject)))


def fit(printed: Printed, source: Source, asked: Inference, running: Running, how: Fitting) -> None:
    method = _check_fitting(source, asked, how)
    loaded = load(source, asked)
    from ppmle.arguments import DEFAULT_SEED, MonteCarlo
    from ppmle.comparison import extras
    from ppmle.progress import progress
    from ppmle.report import exports
    from ppmle.report.comparison import tables as comparison_tables
    from ppmle.report.fit.text import fit_text, wrapped
    from ppmle.report.page.text import table_text

    with progress("Fitting", None, not running.quiet):
        result = _fitted(loaded.prepared, asked, how)
    seed = DEFAULT_SEED if running.seed is None else running.seed
    monte_carlo = MonteCarlo.of(asked.reps, seed, not running.quiet)
    kind = asked.bootstrap if method == "bootstrap" else how.se
    summary = result.summary(
        method,
        ci_prob=asked.ci_prob,
        var_names=asked.var or None,
        kind=kind,
        cluster=loaded.cluster,
        **monte_carlo.keywords,
    )
    result, refused = summary.attrs.get("fit", result), dict[str, str]()
    tests = [
        test
        for hypothesis in asked.test or ()
        for test in extras.hypothesis_tests(
            result, hypothesis, monte_carlo, refused, kind=how.se, cluster=loaded.cluster
        )
    ]
    tests += [result.information_matrix_test(**monte_carlo.keywords)] if how.check_model else []
    printed.passages.append(fit_text(result, summary, method.capitalize(), asked.ci_prob))
    if method == "bootstrap":
        printed.passages.append(
            f"From a {summary.attrs['kind']} bootstrap of {monte_carlo.count():,} replicates."
        )
    elif how.se or asked.cluster:
        printed.passages.append(f"Standard errors: {summary.attrs.get('information', how.se)}.")
    printed.values |= result.to_dict(ci_prob=asked.ci_prob) | {
        "intervals": {k: x for k, x in summary.attrs.items() if k != "fit"},
        "parameters": summary.to_dict("index"),
    }
    if loaded.others:
        criteria, ratios = extras.against_others(result, loaded.others, monte_carlo, refused)
        tests += ratios
        printed.passages.append(table_text(comparison_tables.criteria_table(criteria)))
        printed.values["criteria"] = criteria.to_dict("index")
    printed.passages += [table_text(comparison_tables.test_results(tests))] if tests else []
    printed.passages += [wrapped(f"Left out: {what}. {reason}" for what, reason in refused.items())]
    printed.values |= {"tests": [test.to_dict() for test in tests], "omitted": refused}
    written = [exports.save_table(summary, how.output)] if how.output else []
    written += [exports.save_figure(_profile_figure(result, asked), how.plot)] if how.plot else []
    printed.wrote(written)


def simulate(
    printed: Printed, source: Source, exports: Exports, running: Running, design: Design
) -> bool:
    """Returns whether the study was interrupted."""
    paths = destinations(exports, f"{Path(source.model).stem}-study.html", source.data)
    sizes = None if design.n == "auto" else whole_numbers("--n", design.n)
    how: dict[str, Any] = {
        "executor": design.scheduler,
        "random_seed": running.seed,
        "progressbar": not running.quiet,
    }
    how |= {"reps": design.reps} if design.reps else {}
    if source.model == _DEMONSTRATION:
        return _demonstrate(
            printed, source, exports, paths, design, how | ({"n": sizes} if sizes else {})
        )
    if design.ratio is not None:
        raise ModelError(f"--ratio is for {_DEMONSTRATION} alone.")
    data, truth, fixed = (
        source.table(),
        values("--truth", design.truth),
        values("--fixed", design.fixed),
    )
    file = source.file()
    from ppmle.report.fit.text import wrapped
    from ppmle.report.page.text import table_text
    from ppmle.report.study.page import study_page, summary_table
    from ppmle.study.run import simulate as run

    study = run(
        file,
        data=data,
        n=sizes or "auto",
        truth=truth,
        fixed=fixed,
        var_names=design.var or None,
        data_from=design.data_from,
        **how,
    )
    printed.passages += [
        wrapped([study.verdict, *study.findings]),
        table_text(summary_table(study)),
    ]
    printed.values |= {
        "verdict": study.verdict,
        "findings": study.findings,
        "random_seed": study.random_seed,
        "interrupted": study.interrupted,
        **{
            k: getattr(study, k)().reset_index().to_dict("records")
            for k in ("summary", "failures", "rivals")
        },
    }
    printed.wrote(write(paths, exports, study.save, lambda: study_page(study, exports.title)))
    return study.interrupted


def _demonstrate(
    printed: Printed,
    source: Source,
    exports: Exports,
    paths: list[Path],
    design: Design,
    how: dict[str, Any],
) -> bool:
    if source.table() is not None or design.truth or design.fixed or design.var or design.data_from:
        raise ModelError(
            f"{_DEMONSTRATION} makes its own model and data. It takes --n and --ratio."
        )
    for path in paths:
        check_writable(path, suffixes=[".html"])
    from ppmle.report.fit.text import wrapped
    from ppmle.report.page.text import table_text
    from ppmle.report.study.dimension import dimension_page, dimension_table
    from ppmle.study.dimension import high_dimensional

    how |= {} if design.ratio is None else {"ratio": design.ratio}
    demo = high_dimensional(**how)
    printed.passages += [wrapped([demo.verdict]), table_text(dimension_table(demo))]
    printed.values |= {
        "verdict": demo.verdict,
        "summary": demo.summary().reset_index().to_dict("records"),
    }
    printed.wrote(write(paths, exports, demo.save, lambda: dimension_page(demo)))
    return False


def _check_fitting(source: Source, asked: Inference, how: Fitting) -> str:
    """Refuse options that contradict each other, and return the method of the intervals."""
    method = how.interval or ("bootstrap" if asked.bootstrap else "wald")
    clashes = {
        "--map takes neither --fixed nor --penalty.": how.map and (how.fixed or asked.penalty),
        "--bootstrap gives its own intervals: leave --interval out.": asked.bootstrap
        and method != "bootstrap",
        "The bootstrap gives its own standard errors: leave --se out.": how.se
        and method == "bootstrap",
        "--region is drawn as a figure: name its file with --plot.": asked.region and not how.plot,
    }
    if clash := next((message for message, found in clashes.items() if found), None):
        raise ModelError(clash)
    if how.output or how.plot:
        from ppmle.report.exports import FIGURE_SUFFIXES, TABLE_SUFFIXES

        for path, suffixes in ((how.output, TABLE_SUFFIXES), (how.plot, FIGURE_SUFFIXES)):
            if path is not None:
                checked(path, suffixes, source.data)
    return method


def _fitted(prepared: "Prepared", asked: Inference, how: Fitting) -> "Fit":
    from ppmle.inference.fitting import fit_map, fit_mle

    initvals, fixed = values("--init", asked.init), values("--fixed", how.fixed)
    derived = assignments("--derive", how.derive, "ratio=a/b")
    if how.map:
        result = fit_map(prepared, initvals=initvals)
    else:
        result = fit_mle(prepared, initvals=initvals, fixed=fixed, penalty=asked.penalty)
    return result.derive(derived) if derived else result


def _profile_figure(result: "Fit", asked: Inference) -> Any:
    from ppmle.report.fit.profiles import plot_profiles

    if asked.region:
        return result.profile(names(asked.region), ci_prob=asked.ci_prob).plot()
    varying = result.summary().query("se != 0 and estimate == estimate").index
    if not asked.var and len(varying) > 12:
        raise ModelError(f"There are {len(varying)} profiles to draw. Choose some with --var.")
    return plot_profiles(
        result.profiles(asked.var or list(varying), ci_prob=asked.ci_prob).values()
    )
