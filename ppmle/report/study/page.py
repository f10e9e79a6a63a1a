"""The page of a study, and the short study that a comparison's page includes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.inference.solution.names import VarNames
from ppmle.report.drawing.theme import style
from ppmle.report.page.blocks import (
    Block,
    Bullets,
    Callout,
    Code,
    Facts,
    Omitted,
    Page,
    Paragraph,
    Plot,
    Section,
    described,
)
from ppmle.report.study import shapes, tables, theory, trends
from ppmle.report.study.convergence import convergence_slider
from ppmle.report.study.layout import captioned, chosen_columns
from ppmle.study.result import Study
from ppmle.study.summaries.tables import estimators
from ppmle.study.summaries.verdict import departures

_MOST_IN_TABLES, _MOST_FACTS = 12, 5


class _Kind(NamedTuple):
    draw: Callable[[Study, Sequence[int]], Plot]
    what: str
    most: int  # parameters to show unless they are named


_KINDS = {
    "normality": _Kind(shapes.normality, "the histograms", 3),
    "qq": _Kind(shapes.qq, "the Q-Q plots", 2),
    "joint": _Kind(shapes.joint, "the joint cloud", 2),
    "coverage": _Kind(trends.coverage, "coverage against n", 3),
    "rate": _Kind(trends.rate, "the rate of convergence", 3),
    "efficiency": _Kind(trends.efficiency, "efficiency", 3),
    "rivals": _Kind(trends.rivals, "the rivals' distributions", 3),
    "consistency": _Kind(theory.consistency, "consistency", 2),
    "score": _Kind(theory.score, "the score identity", 2),
    "information": _Kind(theory.information, "Fisher's information", 1),
    "posterior": _Kind(theory.posterior, "the posterior", 1),
}


def captioned_figure(study: Study, kind: str, var_names: VarNames) -> Figure:
    return captioned(study_plot(study, kind, var_names))


def study_plot(study: Study, kind: str, var_names: VarNames = None) -> Plot:
    """One of a study's figures. Its caption is of the first parameter shown."""
    columns = chosen_columns(study, var_names, study.replicates.sizes["parameter"])
    if var_names is None and kind == "rivals":
        columns = [i for i in columns if len(estimators(study.replicates, i)) > 1]
    with style():
        return _KINDS[kind].draw(study, columns[: _KINDS[kind].most if var_names is None else None])


def study_page(study: Study, title: str | None = None) -> Page:
    attrs, names = study.replicates.attrs, _tabled(study, _MOST_IN_TABLES)
    sizes_vary = study.replicates.sizes["n"] > 1
    several = study.replicates["free"].values @ study.replicates["varying"].values.astype(int) > 1
    normality = _plots(study, "normality", "qq", *["joint"] * bool(several))
    intervals = [tables.coverage_table(study, names), *_plots(study, "coverage")]
    accuracy: list[Block] = [tables.accuracy_table(study, names)]
    bounded = bool(study.summary()["cramer_rao_sd"].notna().any())
    accuracy += _plots(study, "rate", *["efficiency"] * bounded) if sizes_vary else []
    information = ["information"] * (bounded and _is_cheap(study))
    reasons = ["consistency", "score", *information]
    sections = [
        Section("Verdict", _opening(study)),
        Section("What was simulated", _setting(study, names)),
        Section("Is the MLE normal yet?", normality),
        Section("Do the intervals cover?", intervals),
        Section("How accurate is it?", accuracy),
        Section("Rival estimators", _rivals(study, names)),
        Section("Why the theory works", _plots(study, *reasons)),
        Section("Method", [Paragraph(_method(study))]),
    ]
    return Page(
        title or attrs["title"] or "Monte Carlo study",
        sections,
        subtitle="The MLE of simulated data, against large-sample theory",
        footer=attrs["versions"],
    )


def short_study_blocks(study: Study) -> list[Block]:
    """For a comparison's page: a small study at the fit's own n and estimates."""
    names, table = _tabled(study, _MOST_IN_TABLES // 2), tables.summary_table(study)
    kept = table.frame.index.isin(names, level="parameter")
    frame, shown = (x[kept].droplevel("n") for x in (table.frame, tables.shown_summary(study)))
    counts = study.failures().sum(axis=1)
    said = (
        f"{counts.iloc[0]:,} data sets of n = {counts.index[0]:,} were drawn from the fitted model "
        "and refitted."
    )
    scope = (
        "This check is of the estimates' whole distribution, where the verdict judges intervals, "
        'so the two can differ. The command "ppmle simulate" runs more data sets, and other sizes.'
    )
    blocks: list[Block] = [_callout(study), Paragraph(" ".join([said, *study.findings, scope]))]
    blocks.append(Paragraph(study.tolerance))
    blocks += _plots(study, "normality")
    doubt = (
        "A coverage near 95% has a Monte Carlo error of "
        f"{100 * (0.95 * 0.05 / counts.iloc[0]) ** 0.5:.1f} points."
    )
    note = " ".join([table.note, doubt, *_selection(study, names)])
    blocks.append(
        replace(table, frame=frame, title="The MLE of simulated data", note=note, shown=shown)
    )
    if study.replicates.sizes["estimator"]:
        blocks.append(tables.rival_risk_table(study))
    return blocks


def _plots(study: Study, *kinds: str) -> list[Block]:
    blocks: list[Block] = []
    for kind in kinds:
        try:
            blocks.append(study_plot(study, kind))
        except NotApplicable as error:
            blocks.append(Omitted(_KINDS[kind].what, str(error)))
    return blocks


def _tabled(study: Study, most: int) -> list[str]:
    return study.replicates["parameter"].values[chosen_columns(study, None, most)].tolist()


def _selection(study: Study, names: list[str]) -> list[str]:
    total = int(study.replicates["varying"].values.sum())
    said = f"Of {total:,} parameters, the {len(names)} furthest from normal are listed."
    return [said] * (len(names) < total)


def _is_cheap(study: Study) -> bool:
    """With random effects, each point of the information's curve is a simulation of its own."""
    return study.plan is None or not study.plan.designs[0].fitted.prepared.roles.random


def _callout(study: Study) -> Callout:
    holds = not list(departures(study.summary(), study.judged_interval).values())[-1]
    return Callout(study.verdict, tone="good" if holds else "warning")


def _opening(study: Study) -> list[Block]:
    return [_callout(study), convergence_slider(study), Paragraph(study.tolerance)]


def _setting(study: Study, names: list[str]) -> list[Block]:
    """The model, the values that the data were drawn at, and how many data sets there are."""
    counts, attrs = study.failures().sum(axis=1), study.replicates.attrs
    kind = "Pseudo-true" if study.misspecified else "True"
    facts: dict[str, str | float] = {f"{kind} {x}": study.truth.loc[x] for x in names[:_MOST_FACTS]}
    facts |= {
        "Sample sizes": "; ".join(f"{n:,}" for n in counts.index),
        "Replicates at each": listed(f"{count:,}" for count in counts.unique()),
        "Seed": attrs["random_seed"],
    }
    said = [*study.findings, *_selection(study, names)]
    if study.misspecified:
        said.insert(
            0,
            f"The data come from {attrs['data_from']}. Below, the truth means the pseudo-true "
            "value: that which brings the fitted model nearest to it in KL divergence.",
        )
    # Files of the first release do not hold the model's description or its text.
    model: list[Block] = [*described(attrs.get("description", ""))]
    model += [Code(attrs["model"])] if "model" in attrs else []
    return [*model, Facts(facts), *[Bullets(said)] * bool(said)]


def _rivals(study: Study, names: list[str]) -> list[Block]:
    if not study.replicates.sizes["estimator"]:
        return []
    variables = study.replicates["variable"].values
    arrays = np.unique(variables).size < variables.size
    table = tables.rival_risk_table(study) if arrays else tables.rival_table(study, names)
    return [table, *_plots(study, "rivals")]


def _method(study: Study) -> str:
    source = "another model" if study.misspecified else "the declared model at the true values"
    rstar = " r* is Skovgaard's modified signed root." * ("rstar" in study.replicates)
    return (
        f"Each data set was drawn from {source}, with any random effects drawn afresh and any "
        "predictors taken from the rows of the data, and refitted by maximum likelihood from a "
        "start at the truth, and from others if the findings say so. "
        "Wald intervals use the observed information, and profile "
        f"(likelihood-ratio) intervals the chi-square cutoff.{rstar} Bars and ± show two Monte "
        f"Carlo errors. random_seed={study.random_seed} gives the same study again."
    )
