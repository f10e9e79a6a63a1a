"""The report's sections that hold the model against its data."""

from collections.abc import Iterator

import pandas as pd

from ppmle.comparison.omissions import Topic
from ppmle.formatting import format_percent
from ppmle.inference.checking.checks import FAILED_P, NOTABLE_P, OVERALL, failure_sentence
from ppmle.inference.checking.influence import COOK
from ppmle.inference.checking.views.view import View
from ppmle.report.comparison.subject import Report
from ppmle.report.fit.checks import checks_table
from ppmle.report.fit.views import caption, views_figure
from ppmle.report.page.blocks import Block, Callout, Paragraph, Plot, Table


def data_section(report: Report) -> Iterator[Block]:
    for name, views in report.comparison.details.views.data.items():
        yield _plot(views, f"The data and the fit: {name}")
    yield from report.omitted(Topic.DATA)


def checks_section(report: Report) -> Iterator[Block]:
    checks, views = report.comparison.checks(), report.comparison.details.views
    if failure := failure_sentence(checks):
        yield Callout(failure, title="No: the data differ from what it expects.", tone="warning")
    elif len(checks):
        yield Paragraph(_on_passing(checks))
    for name, own in views.residuals.items():
        yield _plot(own, f"Residuals: {name}")
    yield from [checks_table(checks)] if OVERALL in checks.index else ()
    yield from [_influence_table(views.influence)] if len(views.influence) else ()
    yield from report.omitted(Topic.CHECKS)


def _on_passing(checks: pd.DataFrame) -> str:
    p_values = checks["p_value"].drop(OVERALL)
    if p_values.min() > NOTABLE_P:
        return (
            "The checks of the residuals find no fault. That does not prove the model right, least "
            "of all with few data."
        )
    chance = format_percent(checks["p_value"].iloc[-1])
    return (
        f"There is a hint of a fault in the check of {p_values.idxmin()}, which is worth a look. "
        f"Over all the checks, a right model gives one as strong {chance} of the time, and this "
        f"report calls a model wrong only at {FAILED_P:.0%} or less."
    )


def _plot(views: list[View], title: str) -> Plot:
    return Plot(views_figure(views), title=title, caption=caption(views))


def _influence_table(table: pd.DataFrame) -> Table:
    table = table.set_index("unit").rename_axis("Observation")
    names = {COOK: "Cook's distance", "parameter": "Moves most", "change": "By (SEs)"}
    forms = {COOK: "{:.2g}", "change": "{:+.2f}"}
    shown = table.assign(**{name: table[name].map(form.format) for name, form in forms.items()})
    note = (
        "How far each pulls the estimates, to first order, which understates the largest pulls. "
        "Rows count from 0. fit.influence() leaves each one out and refits."
    )
    return Table(
        table,
        title="The most influential observations",
        note=note,
        shown=shown.rename(columns=names),
    )
