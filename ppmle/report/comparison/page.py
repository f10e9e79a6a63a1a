"""The report. Each section gives blocks from a `Report`; to add one, list it in `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from ppmle.bridge.arviz_groups import model_text
from ppmle.comparison.omissions import Part, Rung, Topic
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_number, listed
from ppmle.progress import progress
from ppmle.report.comparison import tables
from ppmle.report.comparison.ladder_section import ladder_section
from ppmle.report.comparison.likelihood_section import tests_section
from ppmle.report.comparison.methods_section import methods_section
from ppmle.report.comparison.normality import signed_roots
from ppmle.report.comparison.shrinkage_section import loss_table, shrinkage_section
from ppmle.report.comparison.subject import MOST_BARS, MOST_PANELS, Report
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


def verdict_section(report: Report) -> Iterator[Block]:
    comparison, verdict = report.comparison, report.comparison.judgement
    tone: Literal["good", "warning"] = "good" if verdict.sound else "warning"
    yield Callout(" ".join(verdict.likelihood), title=verdict.headline, tone=tone)
    if verdict.posterior and comparison.findings:
        yield Callout(" ".join(verdict.posterior), title="The posterior", tone="warning")
    elif verdict.posterior:
        yield Paragraph(" ".join(verdict.posterior))
    yield from (Paragraph(f"For {name}, {x.verdict}") for name, x in comparison.shrinkage.items())
    if len(fitted := comparison.lineup.fitted_rows):
        rows = comparison.least_normal(MOST_BARS)
        if len(rows) < len(report.rows(len(fitted))):
            yield Paragraph(
                f"The table shows {len(rows)} of the {len(fitted):,} estimates: the least normal, "
                "then those furthest from zero. The last section has them all."
            )
        yield tables.quote_table(comparison, rows)


def model_section(report: Report) -> Iterator[Block]:
    comparison, fit = report.comparison, report.comparison.mle
    if (source := comparison.source) is not None:
        passages = (" ".join(x.split()) for x in source.file.description.split("\n\n"))
        yield from (Paragraph(x) for x in passages if x)
    if fit is not None:
        figures = {"Log-likelihood": fit.loglik}
        if comparison.covariance_type.clusters is None:  # their penalties assume independence
            figures |= {"AIC": fit.aic, "BIC": fit.bic}
        counts = {"Observations": fit.n_obs, "Parameters": fit.n_params}
        shown = {name: f"{x:z,.3f}" for name, x in figures.items() if not np.isnan(x)}
        yield Facts({name: format_number(x) for name, x in counts.items()} | shown)
    yield Code(model_text(comparison.prepared.model))
    if source is not None and (notes := origin_of(source.data).notes):
        yield from (Paragraph("In reading the data:"), Bullets(notes))
    if fit is not None:
        said = f"The MLE has status {fit.status!r}. This is what was done to the model to find it:"
        yield from (Paragraph(said), Bullets(fit.ledger))


def estimates_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    yield from report.selection(_MOST_ROWS, "The table shows")
    yield tables.estimates_table(comparison, tables.tabled_rows(comparison.lineup, _MOST_ROWS))
    if len(known := comparison.details.known_answers):
        yield tables.known_answers_table(known)
    if losses := loss_table(comparison):
        yield losses
    mle, mode = comparison.mle, comparison.map
    if mode and mode.findings and not (mle and mle.findings and mle.status == mode.status):
        yield Paragraph(f"On the MAP: {' '.join(mode.findings)}")
    if (diagnostics := comparison.diagnostics) is not None:
        facts = {
            "Posterior draws": f"{diagnostics.chains} x {diagnostics.draws:,}",
            "Largest R-hat": f"{diagnostics.table['r_hat'].max():.3f}",
            "Least bulk ESS": f"{diagnostics.table['ess_bulk'].min():,.0f}",
            "Least tail ESS": f"{diagnostics.table['ess_tail'].min():,.0f}",
        }
        if diagnostics.divergences is not None:
            facts["Divergences"] = f"{diagnostics.divergences:,}"
        yield Facts(facts)
    for part, reason in comparison.omissions.on(Topic.ESTIMATES).items():
        yield Omitted(f"the {part}", reason)


def overlays_section(report: Report) -> Iterator[Block]:
    yield from report.selection(MOST_PANELS, "The panels show")
    yield report.figure("densities", "the densities")
    yield from report.selection(MOST_BARS, "The next figure shows", briefly=True)
    yield report.figure("forest", "the forest")
    if len(report.rows(MOST_PANELS)) > 1 and isinstance(pairs := report.figure("pairs", ""), Plot):
        yield pairs


def normality_section(report: Report) -> Iterator[Block]:
    comparison, profiles = report.comparison, report.comparison.details.profiles
    yield from report.selection(MOST_PANELS, "The panels show", briefly=True)
    yield from [signed_roots(comparison, profiles)] if profiles else report.omitted(Topic.PROFILES)
    yield report.figure("qq", "the Q-Q plots")
    rows = np.union1d(report.rows(MOST_BARS), comparison.least_normal(MOST_PANELS))
    if len((table := tables.normality_table(comparison, rows)).frame):
        yield table


def gap_section(report: Report) -> list[Block]:
    if report.comparison.mle is None or report.comparison.posterior is None:
        return []
    if isinstance(figure := report.figure("gaps", "the split of the gap"), Omitted):
        return [figure]
    some = report.selection(MOST_BARS, "This section shows", briefly=True)
    return [*some, figure, tables.gaps_table(report.comparison, report.rows(MOST_BARS))]


def effects_section(report: Report) -> list[Block]:
    return pooling_blocks(report.comparison.details.pooling) + report.omitted(Topic.EFFECTS)


def discrete_section(report: Report) -> list[Block]:
    return discrete_blocks(report.comparison.details.latents)


def simulation_section(report: Report) -> list[Block]:
    study = report.comparison.details.study
    return report.omitted(Topic.STUDY) if study is None else short_study_blocks(study)


def appendix_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    rows = np.arange(len(comparison.lineup.index))
    if len(comparison.lineup.fitted_rows) > MOST_BARS:
        yield tables.quote_table(comparison, rows, "What to quote, for every estimate")
    if len(rows) > len(tables.tabled_rows(comparison.lineup, _MOST_ROWS)):
        yield tables.estimates_table(comparison, rows, "Every estimate")


SECTIONS: dict[str, Callable[[Report], Iterable[Block]]] = {
    "Verdict": verdict_section,
    "What was fitted": model_section,
    "Estimates": estimates_section,
    "The methods overlaid": overlays_section,
    "Is it normal?": normality_section,
    "Which approximation is enough?": ladder_section,
    "Why the posterior differs": gap_section,
    "Tests and other standard errors": tests_section,
    "Group effects": effects_section,
    "Discrete latent variables": discrete_section,
    "Shrinkage": shrinkage_section,
    "Does the normal theory hold at this n?": simulation_section,
    "How to reproduce this": methods_section,
    "Full tables": appendix_section,
}


def comparison_page(report: Report) -> Page:
    """Every section, in order. One that has no blocks does not appear."""
    _ = report.comparison.details  # which shows a bar of its own
    sections, shown = [], report.comparison.monte_carlo.progressbar
    with progress("Writing the report", len(SECTIONS), shown) as advance:
        for heading, blocks in SECTIONS.items():
            sections.append(Section(heading, list(blocks(report))))
            advance(1)
    source = report.comparison.source
    title = report.title or (source.file.title if source else "Likelihood and posterior compared")
    return Page(title, sections, subtitle=_subtitle(report.comparison))


def _subtitle(comparison: Comparison) -> str:
    sampled = comparison.posterior if comparison.lineup.top == Rung.POSTERIOR else None
    held = comparison.mle, comparison.map, comparison.laplace, comparison.nested, sampled
    parts = listed(f"the {x}" for x, part in zip(Part, held, strict=True) if part is not None)
    if (source := comparison.source) is None:
        return f"This page shows {parts}."
    data = source.data_name or "its example data"
    return f"The model {source.file.name}, on {data}: {parts}."


def save_page(comparison: Comparison, path: Path, title: str | None) -> Path:
    return save_html(comparison_page(Report(comparison, title)), path)
