"""The report. Each section is a function of its `Report`; to add one, list it in `SECTIONS`."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from ppmle.bridge.arviz_groups import model_text
from ppmle.comparison.omissions import Part, Topic
from ppmle.comparison.result import Comparison
from ppmle.comparison.verdict import MOST_PARETO_K
from ppmle.formatting import format_number, format_percent
from ppmle.naming import listed
from ppmle.progress import progress
from ppmle.report.comparison import tables
from ppmle.report.comparison.figures import MOST_BARS, MOST_PANELS
from ppmle.report.comparison.likelihood_section import tests_section
from ppmle.report.comparison.methods_section import methods_section
from ppmle.report.comparison.normality import signed_roots
from ppmle.report.comparison.shrinkage_section import shrinkage_section
from ppmle.report.comparison.shrinkage_tables import loss_table
from ppmle.report.comparison.subject import Report
from ppmle.report.fit.discrete import discrete_blocks
from ppmle.report.fit.pooling import pooling_blocks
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
)
from ppmle.report.page.html import save_html
from ppmle.report.study.page import short_study_blocks
from ppmle.table import origin_of

_MOST_ROWS = 30


def verdict_section(report: Report) -> Section:
    comparison, verdict = report.comparison, report.comparison.judgement
    tone: Literal["good", "warning"] = "good" if verdict.approved else "warning"
    blocks: list[Block] = [Callout(" ".join(verdict.likelihood), title=verdict.headline, tone=tone)]
    if verdict.posterior and comparison.diagnostics is not None and comparison.diagnostics.findings:
        blocks.append(Callout(" ".join(verdict.posterior), title="The posterior", tone="warning"))
    elif verdict.posterior:
        blocks.append(Paragraph(" ".join(verdict.posterior)))
    blocks += [Paragraph(f"For {name}, {x.verdict}") for name, x in comparison.shrinkage.items()]
    if len(fitted := comparison.lineup.fitted_rows):
        rows = comparison.least_normal(MOST_BARS)
        if len(rows) < len(report.rows(len(fitted))):
            said = (
                f"The table shows {len(rows)} of the {len(fitted):,} estimates: the least normal, "
                "then those furthest from zero. The last section has them all."
            )
            blocks.append(Paragraph(said))
        blocks.append(tables.quote_table(comparison, rows))
    return Section("Verdict", blocks)


def model_section(report: Report) -> Section:
    comparison, fit = report.comparison, report.comparison.mle
    blocks: list[Block] = []
    if (source := comparison.source) is not None:
        passages = (" ".join(x.split()) for x in source.file.description.split("\n\n"))
        blocks += [Paragraph(x) for x in passages if x]
    if fit is not None:
        figures = {"Log-likelihood": fit.loglik}
        if comparison.covariance_type.clusters is None:  # their penalties assume independence
            figures |= {"AIC": fit.aic, "BIC": fit.bic}
        facts = {
            "Observations": format_number(fit.n_obs),
            "Parameters": format_number(fit.n_params),
        }
        facts |= {name: f"{x:z,.3f}" for name, x in figures.items() if not np.isnan(x)}
        blocks.append(Facts(facts))
    blocks.append(Code(model_text(comparison.prepared.model)))
    notes = () if source is None else origin_of(source.data).notes
    blocks += [Paragraph("In reading the data:"), Bullets(notes)] if notes else []
    if fit is not None:
        said = f"The MLE has status {fit.status!r}. This is what was done to the model to find it:"
        blocks += [Paragraph(said), Bullets(fit.ledger)]
    return Section("What was fitted", blocks)


def estimates_section(report: Report) -> Section:
    comparison = report.comparison
    rows = tables.tabled_rows(comparison.lineup, _MOST_ROWS)
    blocks = [
        *report.selection(_MOST_ROWS, "The table shows"),
        tables.estimates_table(comparison, rows),
    ]
    if len(known := comparison.details.known_answers):
        blocks.append(tables.known_answers_table(known))
    blocks += [losses] if (losses := loss_table(comparison)) else []
    mle, mode = comparison.mle, comparison.map
    if mode and mode.findings and not (mle and mle.findings and mle.status == mode.status):
        blocks.append(Paragraph(f"On the MAP: {' '.join(mode.findings)}"))
    if (diagnostics := comparison.diagnostics) is not None:
        facts = {
            "Posterior draws": f"{diagnostics.chains} x {diagnostics.draws:,}",
            "Largest R-hat": f"{diagnostics.table['r_hat'].max():.3f}",
            "Least bulk ESS": f"{diagnostics.table['ess_bulk'].min():,.0f}",
            "Least tail ESS": f"{diagnostics.table['ess_tail'].min():,.0f}",
        } | (
            {}
            if diagnostics.divergences is None
            else {"Divergences": f"{diagnostics.divergences:,}"}
        )
        blocks.append(Facts(facts))
    blocks += [
        Omitted(f"the {x}", why) for x, why in comparison.omissions.on(Topic.ESTIMATES).items()
    ]
    return Section("Estimates", blocks)


def overlays_section(report: Report) -> Section:
    blocks = [
        *report.selection(MOST_PANELS, "The panels show"),
        report.figure("densities", "the densities"),
        *report.selection(MOST_BARS, "The next figure shows", briefly=True),
        report.figure("forest", "the forest"),
    ]
    if len(report.rows(MOST_PANELS)) > 1 and isinstance(pairs := report.figure("pairs", ""), Plot):
        blocks.append(pairs)
    return Section("The methods overlaid", blocks)


def normality_section(report: Report) -> Section:
    comparison, profiles = report.comparison, report.comparison.details.profiles
    blocks = [
        *report.selection(MOST_PANELS, "The panels show", briefly=True),
        *([signed_roots(comparison, profiles)] if profiles else report.omitted(Topic.PROFILES)),
        report.figure("qq", "the Q-Q plots"),
    ]
    rows = np.union1d(report.rows(MOST_BARS), comparison.least_normal(MOST_PANELS))
    if len((table := tables.normality_table(comparison, rows)).frame):
        blocks.append(table)
    if (importance := comparison.importance) is not None:
        k = f"a Pareto k of {importance.pareto_k:.2f} (above {MOST_PARETO_K} is poor)"
        blocks.append(
            Paragraph(
                f"Jointly, as a proposal for the posterior, the Laplace approximation has {k}, and "
                f"{format_percent(importance.efficiency, decimals=0)} of its draws are effective."
                if np.isfinite(importance.pareto_k) or importance.pareto_k > 0
                else "Jointly, the Laplace approximation is exactly the posterior."
            )
        )
    return Section("Is it normal?", blocks)


def gap_section(report: Report) -> Section:
    comparison, rows = report.comparison, report.rows(MOST_BARS)
    if comparison.mle is None or comparison.posterior is None:
        return Section("Why the posterior differs", [])
    figure = report.figure("gaps", "the split of the gap")
    if isinstance(figure, Omitted):
        return Section("Why the posterior differs", [figure])
    some = report.selection(MOST_BARS, "This section shows", briefly=True)
    return Section(
        "Why the posterior differs", [*some, figure, tables.gaps_table(comparison, rows)]
    )


def effects_section(report: Report) -> Section:
    blocks = pooling_blocks(report.comparison.details.pooling)
    return Section("Group effects", blocks + report.omitted(Topic.EFFECTS))


def discrete_section(report: Report) -> Section:
    return Section("Discrete latent variables", discrete_blocks(report.comparison.details.latents))


def simulation_section(report: Report) -> Section:
    study = report.comparison.details.study
    blocks = report.omitted(Topic.STUDY) if study is None else short_study_blocks(study)
    return Section("Does the normal theory hold at this n?", blocks)


def appendix_section(report: Report) -> Section:
    comparison = report.comparison
    rows, blocks = np.arange(len(comparison.lineup.index)), []
    if len(comparison.lineup.fitted_rows) > MOST_BARS:
        blocks.append(tables.quote_table(comparison, rows, "What to quote, for every estimate"))
    if len(rows) > len(tables.tabled_rows(comparison.lineup, _MOST_ROWS)):
        blocks.append(tables.estimates_table(comparison, rows, "Every estimate"))
    return Section("Full tables", blocks)


SECTIONS: tuple[Callable[[Report], Section], ...] = (
    verdict_section,
    model_section,
    estimates_section,
    overlays_section,
    normality_section,
    gap_section,
    tests_section,
    effects_section,
    discrete_section,
    shrinkage_section,
    simulation_section,
    methods_section,
    appendix_section,
)


def comparison_page(report: Report) -> Page:
    """Every section, in order. One that has no blocks does not appear."""
    _ = report.comparison.details  # which shows a bar of its own
    sections, shown = [], report.comparison.monte_carlo.progressbar
    with progress("Writing the report", len(SECTIONS), shown) as advance:
        for section in SECTIONS:
            sections.append(section(report))
            advance(1)
    source = report.comparison.source
    title = report.title or (source.file.title if source else "Likelihood and posterior compared")
    return Page(title, sections, subtitle=_subtitle(report))


def _subtitle(report: Report) -> str:
    comparison = report.comparison
    held = (
        comparison.mle,
        comparison.map,
        comparison.laplace or comparison.lineup.mle_laplace,
        comparison.posterior,
    )
    parts = listed(f"the {x}" for x, part in zip(Part, held, strict=True) if part is not None)
    if (source := comparison.source) is None:
        return f"This page shows {parts}."
    data = source.data_name or "its example data"
    return f"The model {source.file.name}, on {data}: {parts}."


def save_page(comparison: Comparison, path: Path, title: str | None) -> Path:
    return save_html(comparison_page(Report(comparison, title)), path)
