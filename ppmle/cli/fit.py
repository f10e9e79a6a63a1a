"""`ppmle fit`: estimates, standard errors, intervals and tests, with no sampling."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from ppmle.cli.inputs import Loaded, fitted, load
from ppmle.cli.options import (
    Estimation,
    Inference,
    Running,
    Source,
    assignments,
    names,
)
from ppmle.cli.outputs import Printed, checked, printing
from ppmle.cli.predictions import Averages
from ppmle.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

    from ppmle.arguments import MonteCarlo
    from ppmle.inference.fit import Fit

_MOST_PROFILES = 12  # panels that one figure shows legibly


@dataclass(frozen=True, kw_only=True)
class Fitting(Estimation):
    derive: Annotated[list[str] | None, Option(help="Add a quantity, as 'ratio=a/b'.")] = None
    interval: Annotated[
        Literal["wald", "profile", "rstar", "bootstrap"] | None,
        Option(help="The kind of interval. By default, Wald."),
    ] = None
    check_model: Annotated[
        bool, Option("--check-model", help="Print every check of fit, and the model test.")
    ] = False
    output: Annotated[
        list[Path] | None,
        Option("--output", "-o", help="Save the table as .csv, .md or .tex, or the fit as .nc."),
    ] = None
    plot: Annotated[
        Path | None, Option(help="Save the profiles, or the --region, as .png, .svg or .pdf.")
    ] = None
    plot_data: Annotated[
        Path | None, Option(help="Save the data with the fit, as .png, .svg or .pdf.")
    ] = None
    residuals: Annotated[Path | None, Option(help="Save the quantile residuals as a table.")] = None
    influence: Annotated[Path | None, Option(help="Save each row's influence as a table.")] = None


def run(
    source: Source, how: Fitting, asked: Inference, averages: Averages, running: Running
) -> None:
    """Print estimates, standard errors, intervals and tests."""
    method = how.interval or ("bootstrap" if asked.bootstrap else "wald")
    _check_options(method, source, how, asked)
    derived = assignments("--derive", how.derive, "ratio=a/b")
    effects = averages.asked(method="wald" if method == "bootstrap" else method, kind=how.se)
    from ppmle.arguments import DEFAULT_SEED, MonteCarlo

    seed = DEFAULT_SEED if running.seed is None else running.seed
    monte_carlo = MonteCarlo.of(asked.reps, seed, not running.quiet)
    with printing(running.json) as printed:
        loaded = load(source, asked)
        fit = fitted(loaded, how, asked)
        fit = fit.derive(derived) if derived else fit
        summary = fit.summary(
            method,
            ci_prob=asked.ci_prob,
            var_names=asked.var or None,
            kind=asked.bootstrap if method == "bootstrap" else how.se,
            cluster=loaded.cluster,
            **monte_carlo.keywords,
        )
        fit = summary.attrs.get("fit", fit)  # profiling may have found a higher maximum
        shown = _exponentiated(fit, summary) if asked.exponentiate else summary
        _print_estimates(printed, fit, shown, how, asked)
        _print_effects(printed, fit, loaded, asked, effects)
        _print_checks(printed, fit, loaded, how, monte_carlo)
        _print_tests(printed, fit, loaded, how, asked, monte_carlo)
        printed.values["random_seed"] = seed
        if method == "bootstrap" or printed.values["tests"]:
            printed.passages.append(f"Any simulated figure is from --seed {seed}.")
        printed.finish(
            chain(
                _write(fit, summary, shown, how, asked),
                _write_checks(fit, loaded, how, asked, seed),
            )
        )


def _check_options(method: str, source: Source, how: Fitting, asked: Inference) -> None:
    """Refuse options that contradict each other, and files that cannot be written."""
    how.check(asked)
    if asked.bootstrap and method != "bootstrap":
        raise ModelError("--bootstrap gives its own intervals: leave --interval out.")
    if how.se and method == "bootstrap":
        raise ModelError("The bootstrap gives its own standard errors: leave --se out.")
    if asked.cluster and (how.plot or how.check_model):
        raise ModelError(
            "--plot and --check-model treat the observations as independent, so they take no "
            "--cluster."
        )
    if asked.region and not how.plot:
        raise ModelError("--region is drawn as a figure: name its file with --plot.")
    from ppmle.report.exports import FIGURE_SUFFIXES, TABLE_SUFFIXES

    for path in how.output or ():
        checked(path, (*TABLE_SUFFIXES, ".nc"), [source.data])
    for path in filter(None, (how.residuals, how.influence)):
        checked(path, TABLE_SUFFIXES, [source.data])
    for path in filter(None, (how.plot, how.plot_data)):
        checked(path, FIGURE_SUFFIXES, [source.data])


def _exponentiated(fit: "Fit", summary: "pd.DataFrame") -> "pd.DataFrame":
    from ppmle.inference.zero_tests import exponentiated, is_unbounded

    labels = zip(fit.solution.labels.entries, is_unbounded(fit.solution), strict=True)
    return exponentiated(summary, summary.index.isin([x for x, unbounded in labels if unbounded]))


def _print_estimates(
    printed: Printed, fit: "Fit", summary: "pd.DataFrame", how: Fitting, asked: Inference
) -> None:
    from ppmle.inference.summaries import INTERVAL_NAMES
    from ppmle.report.fit.text import fit_blocks
    from ppmle.report.page.text import as_text

    method = summary.attrs["method"]
    name = None if method == "wald" and not how.interval else INTERVAL_NAMES[method]
    printed.passages.append(as_text(fit_blocks(fit, summary, name, asked.ci_prob)))
    if method == "bootstrap":
        kind, reps = summary.attrs["kind"], summary.attrs["reps"]
        printed.passages.append(f"From a {kind} bootstrap of {reps:,} replicates.")
    elif how.se or asked.cluster:
        printed.passages.append(f"Standard errors: {summary.attrs.get('information', how.se)}.")
        if asked.cluster:
            printed.passages.append("The limits use the bias-reduced CR2 SE and Student's t on df.")
    printed.values |= fit.to_dict(ci_prob=asked.ci_prob) | {
        "intervals": {k: x for k, x in summary.attrs.items() if k != "fit"},
        "parameters": summary.to_dict("index"),
    }


def _print_effects(
    printed: Printed, fit: "Fit", loaded: Loaded, asked: Inference, effects: dict[str, Any]
) -> None:
    from ppmle.arguments import MonteCarlo
    from ppmle.comparison.extras import Inquiry
    from ppmle.comparison.omissions import Omissions
    from ppmle.comparison.options import questions
    from ppmle.inference.information.covariance import CovarianceType
    from ppmle.report.comparison.tables import marginal_effects_table
    from ppmle.report.page.blocks import Omitted
    from ppmle.report.page.text import as_text

    omissions, wanted = Omissions(), CovarianceType.of(fit.solution.density, None, loaded.cluster)
    inquiry = Inquiry(fit, wanted, MonteCarlo(), omissions)
    table = inquiry.marginal_effects(questions(**effects), asked.ci_prob)
    printed.passages += (
        [as_text([marginal_effects_table(table, asked.ci_prob)])] if len(table) else []
    )
    printed.passages += [as_text(Omitted(*pair) for pair in omissions.reasons.items())]
    printed.values |= {"marginal_effects": table.to_dict("index"), "omitted": omissions.reasons}


def _print_checks(
    printed: Printed, fit: "Fit", loaded: Loaded, how: Fitting, monte_carlo: "MonteCarlo"
) -> None:
    """A failure is always printed, and the whole table if it is asked for."""
    from ppmle.comparison.extras import Inquiry
    from ppmle.comparison.omissions import Omissions, Topic
    from ppmle.inference.checking.checks import failure_sentence
    from ppmle.inference.information.covariance import CovarianceType
    from ppmle.report.fit.checks import checks_table
    from ppmle.report.page.blocks import Callout, Omitted
    from ppmle.report.page.text import as_text

    omissions, wanted = Omissions(), CovarianceType.of(fit.solution.density, None, loaded.cluster)
    inquiry = Inquiry(fit, wanted, monte_carlo, omissions)
    checks = omissions.attempt(Topic.CHECKS, "the checks of fit", inquiry.residual_checks)
    printed.values["checks"] = {} if checks is None else checks.to_dict("index")
    if checks is not None and (failure := failure_sentence(checks)):
        printed.passages.append(as_text([Callout(failure, title="The model does not fit.")]))
    if how.check_model:
        blocks = [] if checks is None else [checks_table(checks, questions=False)]
        refused = (Omitted(*reason) for reason in omissions.reasons.items())
        printed.passages.append(as_text([*blocks, *refused]))


def _print_tests(
    printed: Printed,
    fit: "Fit",
    loaded: Loaded,
    how: Fitting,
    asked: Inference,
    monte_carlo: "MonteCarlo",
) -> None:
    from ppmle.comparison.extras import Inquiry
    from ppmle.comparison.omissions import Omissions, Topic
    from ppmle.inference.information.covariance import CovarianceType
    from ppmle.report.comparison.tables import criteria_table, test_results
    from ppmle.report.page.blocks import Omitted
    from ppmle.report.page.text import as_text

    omissions = Omissions()
    covariance_type = CovarianceType.of(fit.solution.density, how.se, loaded.cluster)
    inquiry = Inquiry(fit, covariance_type, monte_carlo, omissions)
    tests = [test for hypothesis in asked.test or () for test in inquiry.tests(hypothesis)]
    if how.check_model:  # with nothing else to show, its refusal is the command's
        test = partial(fit.information_matrix_test, **monte_carlo.keywords)
        attempt = partial(omissions.attempt, Topic.TESTS, "the information-matrix test", test)
        tests += filter(None, [attempt() if printed.values["checks"] else test()])
    criteria, ratios = inquiry.against(loaded.others)
    tests, refused = tests + ratios, omissions.reasons
    if criteria is not None:
        printed.passages.append(as_text([criteria_table(criteria)]))
        printed.values["criteria"] = criteria.to_dict("index")
    printed.passages += [as_text([test_results(tests)])] if tests else []
    printed.passages += [as_text(Omitted(what, reason) for what, reason in refused.items())]
    printed.values["tests"] = [test.to_dict() for test in tests]
    printed.values["omitted"] |= refused


def _write(
    fit: "Fit", summary: "pd.DataFrame", shown: "pd.DataFrame", how: Fitting, asked: Inference
) -> Iterator[Path]:
    from ppmle.inference.summaries import in_support
    from ppmle.report.exports import save_figure, save_table

    for path in how.output or ():
        if path.suffix.lower() != ".nc":
            yield save_table(shown, path)
        else:  # with the limits that were printed
            plain = how.interval or asked.bootstrap
            yield fit.save(path, summary=summary if plain else in_support(fit, summary))
    if how.plot and asked.region:
        yield save_figure(fit.profile(names(asked.region), ci_prob=asked.ci_prob).plot(), how.plot)
    elif how.plot:
        from ppmle.report.fit.profiles import plot_profiles

        varying = list(fit.summary().query("se != 0 and estimate == estimate").index)
        if not asked.var and len(varying) > _MOST_PROFILES:
            raise ModelError(f"There are {len(varying)} profiles to draw. Choose some with --var.")
        profiles = fit.profiles(asked.var or varying, ci_prob=asked.ci_prob)
        yield save_figure(plot_profiles(profiles.values()), how.plot)


def _write_checks(
    fit: "Fit", loaded: Loaded, how: Fitting, asked: Inference, seed: int
) -> Iterator[Path]:
    import pandas as pd

    from ppmle.inference.checking.views.choice import Band, Viewer
    from ppmle.report.exports import save_figure, save_table

    if how.plot_data:
        from ppmle.report.fit.views import views_figure

        method = how.interval if how.interval in ("profile", "rstar") else "wald"
        band = Band(method, how.se if method == "wald" else None, loaded.cluster)
        viewer = Viewer.of(fit, None, asked.ci_prob, band)
        yield save_figure(views_figure(viewer.suitable(loaded.file.predict_at)), how.plot_data)
    if how.residuals:
        residuals = fit.residuals(random_seed=seed)
        columns = {name: pd.Series(x.to_numpy().ravel()) for name, x in residuals.items()}
        yield save_table(pd.DataFrame(columns).rename_axis("row"), how.residuals)
    if how.influence:
        yield save_table(fit.influence(), how.influence)
