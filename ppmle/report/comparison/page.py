"""The report. Each section gives blocks from a `Report`; to add one, list it in `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from ppmle.bridge.model.description import model_text, model_title
from ppmle.comparison.interval_choice import Quote
from ppmle.comparison.omissions import Topic
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_number, listed
from ppmle.inference.solution.status import Status
from ppmle.progress import progress
from ppmle.report.comparison import tables
from ppmle.report.comparison.data_section import checks_section, data_section
from ppmle.report.comparison.first_screen import summary_section
from ppmle.report.comparison.ladder_section import ladder_section
from ppmle.report.comparison.likelihood_section import marginal_effects_section, tests_section
from ppmle.report.comparison.methods_section import methods_section
from ppmle.report.comparison.normality import signed_roots
from ppmle.report.comparison.posterior_sections import (
    convergence_section,
    predictive_section,
    priors_section,
    scores_section,
)
from ppmle.report.comparison.shrinkage_section import loss_table, shrinkage_section
from ppmle.report.comparison.subject import Report
from ppmle.report.drawing.theme import style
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
    described,
)
from ppmle.report.page.html import save_html
from ppmle.report.study.page import short_study_blocks
from ppmle.table import origin_of

type Writer = Callable[[Report], Iterable[Block]]


def verdict_section(report: Report) -> Iterator[Block]:
    comparison, verdict = report.comparison, report.comparison.judgement
    tone: Literal["good", "warning"] = "good" if verdict.sound else "warning"
    yield Callout(" ".join(verdict.likelihood), title=verdict.headline, tone=tone)
    if verdict.posterior and comparison.findings:
        yield Callout(" ".join(verdict.posterior), title="The posterior", tone="warning")
    elif verdict.posterior:
        yield Paragraph(" ".join(verdict.posterior))

    if comparison.mle is not None and not verdict.approved:
        title = "The intervals, and why"
        yield tables.quote_table(comparison, comparison.tabled_rows, title, cut=report.cut)


def model_section(report: Report) -> Iterator[Block]:
    comparison, fit = report.comparison, report.comparison.mle
    if (source := comparison.source) is not None:
        yield from described(source.file.description)
    flat = " The priors are replaced by flat ones." * (comparison.prior == "flat")
    yield Paragraph(
        'In the model, "~" reads "is distributed as", and f(…) "a function of". The lines for the '
        f"parameters are their priors.{flat}"
    )
    yield Code(model_text(comparison.prepared.model))
    if fit is not None:
        counts = {"Observations": fit.n_obs, "Parameters": fit.n_params}
        facts = {name: format_number(x) for name, x in counts.items() if not np.isnan(x)}
        yield Facts(
            facts | ({} if np.isnan(fit.loglik) else {"Log-likelihood": f"{fit.loglik:z,.3f}"})
        )
    if source is not None and (notes := origin_of(source.data).notes):
        yield from (Paragraph("In reading the data:"), Bullets(notes))
    if fit is not None:
        said = f"The MLE has status {fit.status!r}. This is what was done to the model to find it:"
        yield from (Paragraph(said), Bullets(fit.ledger))


def estimates_section(report: Report) -> Iterator[Block]:
    comparison, rows = report.comparison, report.comparison.tabled_rows
    yield tables.estimates_table(comparison, rows, cut=report.cut)
    known = comparison.details.known_answers
    if len(known := known[known.index.isin(report.tabled)]):
        absent = report.absent(known.index, "the model file gives no value")
        yield tables.known_answers_table(known, absent, tables.why_no_error(comparison, rows))
    if losses := loss_table(comparison):
        yield losses
    mle, mode = comparison.mle, comparison.map
    if mode and mode.findings and not (mle and mle.findings and mle.status == mode.status):
        yield Paragraph(f"On the MAP: {' '.join(mode.findings)}")
    for part, reason in comparison.omissions.on(Topic.ESTIMATES).items():
        yield Omitted(f"the {part}", reason)


def overlays_section(report: Report) -> Iterator[Block]:
    yield from report.selection()
    yield report.figure("densities", "the densities")
    yield report.figure("forest", "the forest")
    if len(report.tabled) > 1 and isinstance(pairs := report.figure("pairs", ""), Plot):
        yield pairs


def normality_section(report: Report) -> Iterator[Block]:
    comparison, profiles = report.comparison, report.comparison.details.profiles
    yield from report.selection()
    yield from [signed_roots(comparison, profiles)] if profiles else []
    yield from report.omitted(Topic.PROFILES)
    yield report.figure("qq", "the Q-Q plots")
    if not (
        table := tables.normality_table(comparison, comparison.tabled_rows, report.cut)
    ).frame.empty:
        yield table


def gap_section(report: Report) -> list[Block]:
    comparison = report.comparison
    if comparison.mle is None or comparison.posterior is None:
        return []
    if isinstance(figure := report.figure("gaps", "the split of the gap"), Omitted):
        return [figure]
    return [figure, tables.gaps_table(comparison, comparison.tabled_rows, report.cut)]


def effects_section(report: Report) -> list[Block]:
    return pooling_blocks(report.comparison.details.pooling) + report.omitted(Topic.EFFECTS)


def discrete_section(report: Report) -> list[Block]:
    return discrete_blocks(report.comparison.details.latents)


def simulation_section(report: Report) -> Iterator[Block]:
    comparison = report.comparison
    if comparison.mle is None or (study := comparison.details.study) is None:
        yield from report.omitted(Topic.STUDY)
        return
    finding, *rest = short_study_blocks(study)
    table = comparison.intervals()
    if comparison.mle.status == Status.NONREGULAR and (table["quote"] == Quote.PROFILE).any():
        yield Paragraph(
            "The intervals here are those of the usual theory, which fails at a jump. They are not "
            "the profile interval in the summary, whose cutoff is simulated for that reason."
        )
    doubted = table.index[~table["quote"].isin((Quote.WALD, Quote.NONE))]
    if isinstance(finding, Callout) and finding.tone == "good" and len(doubted):
        finding = Callout(
            "This short study finds no fault with the normal theory. It takes the model as true "
            "and is less exact than the verdict, which stands: quote no Wald interval for "
            f"{listed(doubted, most=3)}."
        )
    yield from (finding, *rest)


def appendix_section(report: Report) -> Iterator[Block]:
    comparison, lineup = report.comparison, report.comparison.lineup
    if report.cut and comparison.mle is not None:
        yield tables.quote_table(comparison, lineup.main_rows, "What to quote, for every estimate")
    if report.cut:
        yield tables.estimates_table(comparison, lineup.main_rows, "Every estimate")
    effects = np.setdiff1d(lineup.distinct_rows, lineup.main_rows)
    if lineup.summary["posterior_mean"].iloc[effects].notna().any():
        why = " The MLE and the MAP integrate these out, so only the posterior has them."
        yield tables.estimates_table(comparison, effects, "What is integrated out", cut=why)


# The sections that any reader needs. The first is the first screen.
SECTIONS: dict[str, Writer] = {
    "Summary": summary_section,
    "Average effects": marginal_effects_section,
    "The data and the fit": data_section,
    "Does the model fit?": checks_section,
    "What was fitted": model_section,
}
# The detail, each with the line that shows while it is folded.
FOLDED: dict[str, tuple[Writer, str]] = {
    "Verdict": (verdict_section, "Why these intervals, in a statistician's words."),
    "Estimates": (estimates_section, "Every method's answer, side by side."),
    "Group effects": (effects_section, "Each group's own value, and how far groups are pooled."),
    "Discrete latent variables": (
        discrete_section,
        "The probable values of what was not observed.",
    ),
    "Shrinkage": (shrinkage_section, "Whether pulling the estimates together lowers their error."),
    "Simulated data beside the real": (
        predictive_section,
        "Can the model produce data like these?",
    ),
    "Do the priors matter?": (priors_section, "How far the Bayesian answer rests on assumptions."),
    "Scores for choosing a model": (scores_section, "How well it should predict new data."),
    "The methods overlaid": (overlays_section, "Each method's uncertainty, drawn together."),
    "Is it normal?": (normality_section, "Whether a bell curve describes the uncertainty."),
    "Which approximation is enough?": (ladder_section, "Quicker ways to the Bayesian answer."),
    "Why the posterior differs": (gap_section, "The gap between the two kinds of estimate."),
    "Did the sampler converge?": (convergence_section, "Whether its independent runs agree."),
    "Tests and other standard errors": (
        tests_section,
        "Tests of zero, of the model, and any asked for.",
    ),
    "Does the normal theory hold at this n?": (
        simulation_section,
        "The fit, repeated on simulated data.",
    ),
    "How to reproduce this": (
        methods_section,
        "A methods paragraph, the command and the references.",
    ),
    "Full tables": (appendix_section, "Every estimate."),
}


def comparison_page(report: Report) -> Page:
    """Every section, in order. One that has no blocks does not appear."""
    comparison = report.comparison
    _ = comparison.details  # which shows a bar of its own
    writers = {heading: (write, "") for heading, write in SECTIONS.items()} | FOLDED
    sections: list[Section] = []
    shown = comparison.monte_carlo.progressbar
    with progress("Writing the report", len(writers), shown) as advance:
        for heading, (write, about) in writers.items():
            blocks, folded = list(write(report)), heading in FOLDED
            sections.append(
                Section(heading, blocks, folded=folded, about=about, beside=not sections)
            )
            advance(1)
    title, subtitle = _titles(comparison)
    if report.title:
        title, subtitle = report.title, subtitle or title
    return Page(title, sections, subtitle=subtitle)


def _titles(comparison: Comparison) -> tuple[str, str]:
    """The title and the subtitle. One of the two names the model."""
    fit, name = comparison.mle, model_title(comparison.prepared.model)
    if fit is not None and comparison.prepared.roles.random:
        name += ", with random effects"
    source, formula = comparison.source, comparison.prepared.formula
    if source is None:
        return (formula.text, f"{name}.") if formula else (name, "")
    file = source.file
    data = source.data_name or f"the example data of {file.name}"
    if file.title == file.name and not formula:  # a file with no docstring
        return name, f"Fitted to {data}."
    return file.title.replace("`", ""), f"{name}, fitted to {data}."


@style()
def save_page(comparison: Comparison, path: Path, title: str | None) -> Path:
    return save_html(comparison_page(Report(comparison, title)), path)
