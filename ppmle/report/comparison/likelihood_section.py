"""The report's section on tests, and on the other kinds of standard error and interval."""

from collections.abc import Iterator

import numpy as np

from ppmle.comparison.extras import standard_errors, zero_tests
from ppmle.comparison.result import PARTS
from ppmle.formatting import format_frame, format_interval
from ppmle.inference.fit import Fit
from ppmle.inference.resampling.cost import affordable_refits
from ppmle.numerics.objective import Indices
from ppmle.report.comparison import tables
from ppmle.report.comparison.subject import Subject, or_omitted
from ppmle.report.page.blocks import Block, Omitted, Plot, Section, Table

_MOST_ROWS = 15
_KINDS = {
    "observed": "Observed",
    "expected": "Expected",
    "opg": "Outer product",
    "sandwich": "Sandwich",
}


def tests_section(subject: Subject) -> Section:
    comparison, fit = subject.comparison, subject.comparison.mle
    if fit is None:
        return Section("Tests", [])
    entries = comparison.lineup.positions(fit.solution)[subject.rows(_MOST_ROWS)]
    entries = entries[entries >= 0]
    refused = [Omitted(k, x) for k, x in comparison.omitted.items() if k not in PARTS]
    blocks = [
        *_tests(subject, fit, entries),
        *_standard_errors(subject, fit, entries),
        *_requested(subject, fit, entries),
        *refused,
    ]
    if (
        any(isinstance(block, Table) for block in blocks)
        and len(comparison.lineup.fitted_rows) > _MOST_ROWS
    ):
        blocks = [*subject.selection(_MOST_ROWS, "These tables show", briefly=True), *blocks]
    return Section("Tests and other standard errors", blocks)


def _tests(subject: Subject, fit: Fit, entries: Indices) -> Iterator[Block]:
    comparison = subject.comparison
    zeros = zero_tests(fit, entries[: max(affordable_refits(fit.density), 6)])
    if len(zeros):
        shown = format_frame(zeros, p_values=["p_wald", "p_lr"])
        shown = shown.set_axis(["Wald z", "Wald p", "LR statistic", "LR p"], axis=1)
        note = "The Wald and likelihood-ratio (LR) tests both assume a right model and a large n."
        yield Table(zeros, title="Is each parameter zero?", note=note, shown=shown)
    if tests := [*comparison.supplements.tests, *filter(None, [comparison.model_test])]:
        yield tables.test_results(tests)
    if comparison.advice is not None and comparison.advice.untested:
        yield Omitted("the information-matrix test", comparison.advice.untested)
    if comparison.supplements.criteria is not None:
        yield tables.criteria_table(comparison.supplements.criteria)


def _standard_errors(subject: Subject, fit: Fit, entries: Indices) -> Iterator[Block]:
    kinds = [kind for kind in _KINDS if kind != "expected" or affordable_refits(fit.density) > 100]
    frame, refused = standard_errors(fit, kinds, subject.comparison.request.cluster)
    labels = np.array(fit.density.quantities.labels.entries)
    frame = frame.set_axis(labels).rename_axis("parameter").iloc[entries]
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    if frame.shape[1] > 1:
        note = [
            "They agree in large samples if the model is right; the sandwich holds if it is not."
        ]
        note += [f'"{_KINDS.get(kind, kind)}" is left out. {why}' for kind, why in refused.items()]
        shown = format_frame(frame, se=frame.iloc[:, 0]).rename(
            columns=_KINDS | {"clustered": "Clustered"}
        )
        yield Table(
            frame, title="Standard errors by kind of information", note=" ".join(note), shown=shown
        )


def _requested(subject: Subject, fit: Fit, entries: Indices) -> Iterator[Block]:
    extra, ci_prob = subject.comparison.supplements, subject.comparison.ci_prob
    names = [fit.density.quantities.labels.entries[i] for i in entries]
    if (drawn := extra.bootstrap) is not None:
        title = f"{drawn.kind.capitalize()} bootstrap, {len(drawn.values):,} replicates"
        note = " ".join(drawn.findings)
        yield or_omitted(
            "the bootstrap",
            lambda: tables.interval_table(
                drawn.summary(ci_prob=ci_prob, var_names=names), title, ci_prob, note
            ),
        )
    if (firth := extra.firth) is not None:
        said = " ".join(
            ["The intervals are from the profile of the penalised likelihood.", *firth.findings]
        )
        yield or_omitted(
            "Firth's estimates",
            lambda: tables.interval_table(
                firth.summary("profile", ci_prob=ci_prob, var_names=names),
                "Firth's estimates",
                ci_prob,
                said,
            ),
        )
    if (region := extra.region) is not None:
        inside = region.statistic <= region.cutoff
        spans = [region.x[inside], region.y[inside]]
        reach = " and ".join(
            f"about {format_interval(x.min(), x.max())} in {name}"
            for name, x in zip(region.names, spans, strict=True)
            if x.size
        )
        reading = f"The {subject.level} region spans {reach or 'less than the grid resolves'}."
        yield Plot(region.plot(), title="A joint profile region", reading=reading)
