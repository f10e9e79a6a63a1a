"""The report's sections on average effects, tests, and other standard errors and intervals."""

from collections.abc import Iterator

from ppmle.comparison.omissions import Topic
from ppmle.formatting import format_frame, format_interval
from ppmle.report.comparison import tables
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Omitted, Plot, Table

_KINDS = {
    "observed": "Observed",
    "expected": "Expected",
    "opg": "Outer product",
    "sandwich": "Sandwich",
    "clustered": "Clustered",
}


def marginal_effects_section(report: Report) -> list[Block]:
    comparison = report.comparison
    table = comparison.marginal_effects()
    blocks: list[Block] = (
        [tables.marginal_effects_table(table, comparison.ci_prob)] if len(table) else []
    )
    return blocks + report.omitted(Topic.MARGINAL_EFFECTS)


def tests_section(report: Report) -> list[Block]:
    blocks = [*_tests(report), *_standard_errors(report), *_requested(report)]
    return blocks + report.omitted(Topic.TESTS)


def _tests(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    clusters = comparison.covariance_type.clusters
    if len(zeros := comparison.details.zero_tests):
        names = {"z": "Wald z", "p_wald": "Wald p", "lr": "LR statistic", "p_lr": "LR p"}
        note = "The Wald and likelihood-ratio (LR) tests both assume a right model and a large n."
        if clusters is not None:
            names["z"] = "Wald t"
            note = "From the bias-reduced clustered sandwich (CR2), with Satterthwaite's df."
        shown = format_frame(zeros, p_values=["p_wald", "p_lr"]).rename(columns=names)
        note += report.absent(zeros.index, "only free parameters with no bounds are tested")
        slow = "The refit would have been slow, or found no maximum; fit.test runs one test."
        yield Table(zeros, title="Is each parameter zero?", note=note, shown=shown, missing=slow)
    if tests := [*comparison.extras.tests, *filter(None, [comparison.model_test])]:
        yield tables.test_results(tests)
    if comparison.extras.criteria is not None:
        yield tables.criteria_table(comparison.extras.criteria)


def _standard_errors(report: Report) -> Iterator[Block]:
    comparison, title = report.comparison, "Standard errors by kind of information"
    frame = comparison.details.standard_errors.reindex(report.tabled)
    no_error = tables.why_no_error(comparison, comparison.tabled_rows)
    refused = comparison.details.omissions.on(Topic.STANDARD_ERRORS)
    if frame.shape[1] < 2:
        if reason := (no_error if frame.empty else " ".join(dict.fromkeys(refused.values()))):
            yield Omitted("other kinds of standard error", reason)
        return
    notes = ["They agree in large samples if the model is right; the sandwich holds if it is not."]
    if comparison.covariance_type.clusters is not None:
        notes = ['Only "Clustered" allows for the clusters. The others are here to compare with.']
    notes += [f'"{_KINDS[kind]}" is left out. {why}' for kind, why in refused.items()]
    shown = format_frame(frame, se=frame.iloc[:, 0]).rename(columns=_KINDS)
    note, missing = " ".join(notes) + report.cut, no_error or "That information is singular."
    yield Table(frame, title=title, note=note, shown=shown, missing=missing)


def _requested(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    extras, ci_prob = comparison.extras, comparison.ci_prob
    clustered = comparison.covariance_type.clusters is not None
    drawn, summary = extras.bootstrap, extras.bootstrap_summary
    if drawn is not None and summary is not None:
        kind = "Cluster" if clustered else drawn.kind.capitalize()
        title = f"{kind} bootstrap, {len(drawn.values):,} replicates"
        shown, note = summary[summary.index.isin(report.tabled)], " ".join(drawn.findings)
        yield tables.interval_table(shown, title, ci_prob, note + report.cut)
    if extras.firth is not None and len(summary := comparison.details.firth):
        source = "clustered sandwich" if clustered else "profile of the penalised likelihood"
        said = " ".join([f"The intervals are from the {source}.", *extras.firth.findings])
        yield tables.interval_table(summary, "Firth's estimates", ci_prob, said + report.cut)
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
