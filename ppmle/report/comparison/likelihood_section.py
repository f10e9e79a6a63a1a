"""The report's section on tests, and on the other kinds of standard error and interval."""

from collections.abc import Iterator

from ppmle.comparison.details import MOST_TESTED
from ppmle.comparison.omissions import Topic
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_frame, format_interval
from ppmle.report.comparison import tables
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Plot, Table

_KINDS = {
    "observed": "Observed",
    "expected": "Expected",
    "opg": "Outer product",
    "sandwich": "Sandwich",
    "clustered": "Clustered",
}


def tests_section(report: Report) -> list[Block]:
    comparison = report.comparison
    blocks = [*_tests(comparison), *_standard_errors(comparison), *_requested(report)]
    if blocks and len(comparison.lineup.fitted_rows) > MOST_TESTED:
        blocks = [*report.selection(MOST_TESTED, "These tables show", briefly=True), *blocks]
    return blocks + report.omitted(Topic.TESTS)


def _tests(comparison: Comparison) -> Iterator[Block]:
    clusters = comparison.covariance_type.clusters
    if len(zeros := comparison.details.zero_tests):
        names = {"z": "Wald z", "p_wald": "Wald p", "lr": "LR statistic", "p_lr": "LR p"}
        note = "The Wald and likelihood-ratio (LR) tests both assume a right model and a large n."
        if clusters is not None:
            names["z"] = "Wald t"
            note = "From the bias-reduced clustered sandwich (CR2), with Satterthwaite's df."
        shown = format_frame(zeros, p_values=["p_wald", "p_lr"]).rename(columns=names)
        yield Table(zeros, title="Is each parameter zero?", note=note, shown=shown)
    if tests := [*comparison.extras.tests, *filter(None, [comparison.model_test])]:
        yield tables.test_results(tests)
    if comparison.extras.criteria is not None:
        yield tables.criteria_table(comparison.extras.criteria)


def _standard_errors(comparison: Comparison) -> Iterator[Block]:
    frame = comparison.details.standard_errors
    if frame.shape[1] < 2:
        return
    notes = ["They agree in large samples if the model is right; the sandwich holds if it is not."]
    if comparison.covariance_type.clusters is not None:
        notes = ['Only "Clustered" allows for the clusters. The others are here to compare with.']
    refused = comparison.details.omissions.on(Topic.STANDARD_ERRORS)
    notes += [f'"{_KINDS[kind]}" is left out. {why}' for kind, why in refused.items()]
    shown = format_frame(frame, se=frame.iloc[:, 0]).rename(columns=_KINDS)
    title = "Standard errors by kind of information"
    yield Table(frame, title=title, note=" ".join(notes), shown=shown)


def _requested(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    extras, ci_prob = comparison.extras, comparison.ci_prob
    clustered = comparison.covariance_type.clusters is not None
    drawn, summary = extras.bootstrap, extras.bootstrap_summary
    if drawn is not None and summary is not None:
        kind = "Cluster" if clustered else drawn.kind.capitalize()
        title = f"{kind} bootstrap, {len(drawn.values):,} replicates"
        shown = summary.index.isin(comparison.lineup.index[report.rows(MOST_TESTED)])
        yield tables.interval_table(summary[shown], title, ci_prob, " ".join(drawn.findings))
    if extras.firth is not None and len(summary := comparison.details.firth):
        source = "clustered sandwich" if clustered else "profile of the penalised likelihood"
        said = " ".join([f"The intervals are from the {source}.", *extras.firth.findings])
        yield tables.interval_table(summary, "Firth's estimates", ci_prob, said)
    if (region := extras.region) is not None:
        inside = region.statistic <= region.cutoff
        spans = [region.x[inside], region.y[inside]]
        reach = " and ".join(
            f"about {format_interval(x.min(), x.max())} in {name}"
            for name, x in zip(region.names, spans, strict=True)
            if x.size
        )
        caption = f"The {report.level} region spans {reach or 'less than the grid resolves'}."
        yield Plot(region.plot(), title="A joint profile region", caption=caption)
