"""The report. Each section is a function of its `Subject`; to add one, list it in `SECTIONS`."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from ppmle.bridge.arviz_groups import model_text
from ppmle.comparison.result import MOST_BARS, MOST_PANELS, MOST_ROWS, PARTS, Comparison
from ppmle.comparison.verdict import MOST_PARETO_K
from ppmle.formatting import format_number, format_percent
from ppmle.inference.resampling.cost import affordable_refits
from ppmle.naming import listed
from ppmle.progress import progress
from ppmle.report.comparison import normality as normality_figures
from ppmle.report.comparison import overlays as overlay_figures
from ppmle.report.comparison import tables
from ppmle.report.comparison.known_answers import known_table
from ppmle.report.comparison.likelihood_section import tests_section
from ppmle.report.comparison.methods_section import methods_section
from ppmle.report.comparison.shrinkage_section import shrinkage_section
from ppmle.report.comparison.shrinkage_tables import loss_table
from ppmle.report.comparison.subject import Subject, or_omitted
from ppmle.report.fit.pooling import pooling_section
from ppmle.report.page.blocks import (
    Block,
    Bullets,
    Callout,
    Code,
    Facts,
    Omitted,
    Page,
    Paragraph,
    Section,
)
from ppmle.report.page.html import save_html
from ppmle.report.study.page import study_section
from ppmle.table import origin_of


def verdict_section(subject: Subject) -> Section:
    comparison, verdict = subject.comparison, subject.comparison.judgement
    tone: Literal["good", "warning"] = "good" if verdict.approved else "warning"
    blocks: list[Block] = [Callout(" ".join(verdict.likelihood), title=verdict.headline, tone=tone)]
    if verdict.posterior and comparison.mixing is not None and comparison.mixing.findings:
        blocks.append(Callout(" ".join(verdict.posterior), title="The posterior", tone="warning"))
    elif verdict.posterior:
        blocks.append(Paragraph(" ".join(verdict.posterior)))
    blocks += [Paragraph(f"For {name}, {x.verdict}") for name, x in comparison.shrinkage.items()]
    if len(fitted := comparison.lineup.fitted_rows):
        rows = comparison.quoted_rows(MOST_BARS)
        if len(rows) < len(subject.rows(len(fitted))):
            said = (
                f"The table shows {len(rows)} of the {len(fitted):,} estimates: the least normal, "
                "then those furthest from zero. The last section has them all."
            )
            blocks.append(Paragraph(said))
        blocks.append(tables.quote_table(comparison, rows))
    return Section("Verdict", blocks)


def model_section(subject: Subject) -> Section:
    comparison, fit = subject.comparison, subject.comparison.mle
    blocks: list[Block] = []
    if subject.file is not None:
        passages = (" ".join(x.split()) for x in subject.file.description.split("\n\n"))
        blocks += [Paragraph(x) for x in passages if x]
    if fit is not None:
        figures = {"Log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
        facts = {
            "Observations": format_number(fit.n_obs),
            "Parameters": format_number(fit.n_params),
        }
        facts |= {name: f"{x:z,.3f}" for name, x in figures.items() if not np.isnan(x)}
        blocks.append(Facts(facts))
    blocks.append(Code(model_text(comparison.prepared.model)))
    notes = () if subject.data is None else origin_of(subject.data).notes
    blocks += [Paragraph("In reading the data:"), Bullets(notes)] if notes else []
    if fit is not None:
        said = f"The MLE has status {fit.status!r}. This is what was done to the model to find it:"
        blocks += [Paragraph(said), Bullets(fit.ledger)]
    return Section("What was fitted", blocks)


def estimates_section(subject: Subject) -> Section:
    comparison = subject.comparison
    rows = comparison.lineup.tabled(MOST_ROWS)
    blocks = [
        *subject.selection(MOST_ROWS, "The table shows"),
        tables.estimates_table(comparison, rows),
    ]
    if comparison.mle and subject.file and subject.data is not None:
        known = known_table(
            comparison.mle, subject.file, subject.data, example=not subject.data_name
        )
        blocks += [known] if known else []
    blocks += [losses] if (losses := loss_table(comparison)) else []
    mle, mode = comparison.mle, comparison.map
    if mode and mode.findings and not (mle and mle.findings and mle.status == mode.status):
        blocks.append(Paragraph(f"On the MAP: {' '.join(mode.findings)}"))
    if (mixing := comparison.mixing) is not None:
        facts = {
            "Posterior draws": f"{mixing.chains} x {mixing.draws:,}",
            "Largest R-hat": f"{mixing.table['r_hat'].max():.3f}",
            "Least bulk ESS": f"{mixing.table['ess_bulk'].min():,.0f}",
            "Least tail ESS": f"{mixing.table['ess_tail'].min():,.0f}",
        } | ({} if mixing.divergences is None else {"Divergences": f"{mixing.divergences:,}"})
        blocks.append(Facts(facts))
    blocks += [Omitted(f"the {x}", comparison.omitted[x]) for x in PARTS if x in comparison.omitted]
    return Section("Estimates", blocks)


def overlays_section(subject: Subject) -> Section:
    lineup, few = subject.comparison.lineup, subject.rows(MOST_PANELS)
    blocks = [
        *subject.selection(MOST_PANELS, "The panels show"),
        or_omitted("the densities", lambda: overlay_figures.densities(lineup, few)),
        *subject.selection(MOST_BARS, "The next figure shows", briefly=True),
        or_omitted("the forest", lambda: overlay_figures.forest(lineup, subject.rows(MOST_BARS))),
    ]
    if len(few) > 1 and not isinstance(
        pairs := or_omitted("", lambda: overlay_figures.pairs(lineup, few)), Omitted
    ):
        blocks.append(pairs)
    return Section("The methods overlaid", blocks)


def normality_section(subject: Subject) -> Section:
    comparison, few = subject.comparison, subject.rows(MOST_PANELS)
    cheap = comparison.mle is None or affordable_refits(comparison.mle.density) > 50
    profiled = comparison.quoted_rows(MOST_PANELS if cheap else 2)
    blocks = [
        *subject.selection(MOST_PANELS, "The panels show", briefly=True),
        or_omitted(
            "the profiles",
            lambda: normality_figures.signed_roots(comparison, profiled),
        ),
        or_omitted(
            "the Q-Q plots", lambda: normality_figures.quantile_plots(comparison.lineup, few)
        ),
    ]
    rows = np.union1d(subject.rows(MOST_BARS), comparison.quoted_rows(MOST_PANELS))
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


def gap_section(subject: Subject) -> Section:
    comparison, rows = subject.comparison, subject.rows(MOST_BARS)
    if comparison.mle is None or comparison.posterior is None:
        return Section("Why the posterior differs", [])
    figure = or_omitted(
        "the split of the gap", lambda: normality_figures.gap_bars(comparison.lineup, rows)
    )
    if isinstance(figure, Omitted):
        return Section("Why the posterior differs", [figure])
    some = subject.selection(MOST_BARS, "This section shows", briefly=True)
    return Section(
        "Why the posterior differs", [*some, figure, tables.gaps_table(comparison, rows)]
    )


def effects_section(subject: Subject) -> Section:
    fit = subject.comparison.mle
    return pooling_section(fit, subject.comparison.posterior) if fit else Section("Effects", [])


def simulation_section(subject: Subject) -> Section:
    comparison, fit = subject.comparison, subject.comparison.mle
    if fit is None or not subject.study:
        return Section("Simulation", [])
    rivals = subject.file.rivals if subject.file else None
    return study_section(fit, rivals=rivals or None, random_seed=comparison.random_seed)


def appendix_section(subject: Subject) -> Section:
    comparison = subject.comparison
    rows, blocks = np.arange(len(comparison.lineup.index)), []
    if len(comparison.lineup.fitted_rows) > MOST_BARS:
        blocks.append(tables.quote_table(comparison, rows, "What to quote, for every estimate"))
    if len(rows) > len(comparison.lineup.tabled(MOST_ROWS)):
        blocks.append(tables.estimates_table(comparison, rows, "Every estimate"))
    return Section("Full tables", blocks)


SECTIONS: tuple[Callable[[Subject], Section], ...] = (
    verdict_section,
    model_section,
    estimates_section,
    overlays_section,
    normality_section,
    gap_section,
    tests_section,
    effects_section,
    shrinkage_section,
    simulation_section,
    methods_section,
    appendix_section,
)


def comparison_page(subject: Subject) -> Page:
    """Every section, in order. One that has no blocks does not appear."""
    sections = [SECTIONS[0](subject)]  # the verdict's checks show a bar of their own
    with progress(
        "Writing the report", len(SECTIONS) - 1, subject.comparison.progressbar
    ) as advance:
        for section in SECTIONS[1:]:
            sections.append(section(subject))
            advance(1)
    file = subject.file
    title = subject.title or (file.title if file else "Likelihood and posterior compared")
    return Page(title, sections, subtitle=_subtitle(subject))


def _subtitle(subject: Subject) -> str:
    comparison = subject.comparison
    held = comparison.mle, comparison.map, comparison.lineup.reference, comparison.posterior
    parts = listed(f"the {x}" for x, part in zip(PARTS, held, strict=True) if part is not None)
    if subject.file is None:
        return f"This page shows {parts}."
    data = subject.data_name or "its example data"
    return f"The model {subject.file.name}, on {data}: {parts}."


def save_page(comparison: Comparison, path: Path, title: str | None) -> Path:
    return save_html(comparison_page(Subject(comparison=comparison, title=title)), path)
