"""The pages of array shrinkage and of covariance estimators, whose parts the report shares."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ppmle.files import check_writable
from ppmle.report.exports import TABLE_SUFFIXES, save_table
from ppmle.report.page.blocks import (
    Block,
    Bullets,
    Callout,
    Code,
    Omitted,
    Page,
    Paragraph,
    Section,
)
from ppmle.report.shrinkage import tables
from ppmle.shrinkage import EmpiricalBayes, Shrinkage
from ppmle.shrinkage.comparison import ShrinkageComparison
from ppmle.shrinkage.covariance_comparison import CovarianceComparison, compare_covariances

SUFFIXES = (".html", *TABLE_SUFFIXES)
_MOST_MEANS = 1000  # in the figures of theory, which hardly change beyond it
_COLUMNS_SIMULATED = 40
ABOUT = (
    "The estimates are taken to be normal, with known errors. James-Stein and empirical Bayes pull "
    "them towards a common centre. The thresholds and the point-normal prior pull them towards "
    "zero, which pays only if most are near it. Any gain is in the total: a single entry, above "
    "all an unusual one, can come out worse."
)


def shrinkage_page(
    found: ShrinkageComparison,
    *,
    title: str | None = None,
    source: str = "",
    notes: Sequence[str] = (),
    command: str = "",
) -> Page:
    """`notes` are those of reading the file `source`."""
    from ppmle.report.page.html import MAX_TABLE_ROWS
    from ppmle.report.shrinkage.figures import lines

    versions = ", ".join(f"{name} {version(name)}" for name in ("ppmle", "numpy", "scipy"))
    read: list[Block] = [Paragraph("In reading the data:"), Bullets(notes)] if notes else []
    verdict: list[Block] = [
        Callout(found.verdict),
        Paragraph(ABOUT),
        tables.risk_table(found),
        *remarks(found),
    ]
    sections = [
        Section("Verdict", [*verdict, *read]),
        Section("Estimates", [lines(found), tables.shrunken_table(found, tables.MOST_SHOWN)]),
        Section("The rules", rule_blocks(found)),
        Section("Stein's phenomenon", theory_blocks(found)),
        Section("How to reproduce this", [*[Code(command)] * bool(command), Paragraph(versions)]),
    ]
    if found.problem.y.size > tables.MOST_SHOWN:
        longer = tables.shrunken_table(found, MAX_TABLE_ROWS, "More estimates")
        sections.append(Section("Longer table", [longer]))
    subtitle = f"{found.problem.y.size:,} estimates{f' from {source}' * bool(source)}."
    return Page(title or "Shrinkage beside the MLE", sections, subtitle=subtitle)


def alone(result: Shrinkage, truth: ArrayLike | None) -> ShrinkageComparison:
    """One result beside the MLE, for its figures and its page."""
    key = "empirical_bayes" if isinstance(result, EmpiricalBayes) else result.method
    key = "james_stein" if "James-Stein" in key else key
    known = result.problem.true_values(truth)
    return ShrinkageComparison(results={key: result}, truth=known, omitted={})


def remarks(found: ShrinkageComparison) -> list[Block]:
    said = tables.findings(found)
    return [*[Bullets(said)] * bool(said), *(Omitted(k, x) for k, x in found.omitted.items())]


def rule_blocks(found: ShrinkageComparison) -> list[Block]:
    from ppmle.report.shrinkage.figures import rules, sure_curve

    soft = [x for x in found.results.values() if x.method == "Soft threshold"]
    return [rules(found), *(sure_curve(x, found.truth) for x in soft)]


def theory_blocks(found: ShrinkageComparison) -> list[Block]:
    """Exact risks for as many means as there are here."""
    from ppmle.report.shrinkage.risk import risk_by_dimension, risk_by_length

    p = min(found.problem.y.size, _MOST_MEANS)
    return [risk_by_length(p), risk_by_dimension(max(p, 100))] if p >= 3 else []


def covariance_blocks(found: CovarianceComparison, name: str = "") -> list[Block]:
    """Few columns cannot show the law, so a simulation with more follows their own figure."""
    from ppmle.report.shrinkage.covariance import eigenvalues, loss_curve

    said = [x for key, result in found.results.items() if key != "mle" for x in result.findings]
    blocks: list[Block] = [
        Paragraph(found.verdict),
        tables.covariance_table(found, name),
        *[Bullets(said)] * bool(said),
        *(Omitted(k, x) for k, x in found.omitted.items()),
        eigenvalues(found),
    ]
    spectrum, p = found.results["linear"].eigenvalues, _COLUMNS_SIMULATED
    if len(spectrum) < p / 2:
        x = np.random.default_rng(0).standard_normal((4 * p + 1, 2 * p))
        simulated = compare_covariances(x, truth=np.eye(2 * p), standardise=False)
        about = (
            f"So few columns cannot show the law, so the next figure is simulated: {2 * p} "
            "independent columns, whose true eigenvalues are all 1."
        )
        blocks += [Paragraph(about), eigenvalues(simulated, "Simulated eigenvalues")]
    if spectrum.all():
        truth = np.diag(np.quantile(spectrum, (np.arange(p) + 0.5) / p, method="inverted_cdf"))
        about = (
            f"The loss is simulated in {p} columns, whose true eigenvalues are spread as those of "
            "these data's linear estimate."
        )
        blocks += [Paragraph(about), loss_curve(truth)]
    return blocks


def save(found: ShrinkageComparison, path: Path, title: str | None) -> Path:
    path = check_writable(path, suffixes=SUFFIXES)
    if path.suffix.lower() == ".html":
        from ppmle.report.page.html import save_html  # a table needs no matplotlib

        return save_html(shrinkage_page(found, title=title), path)
    if path.suffix.lower() == ".csv":
        return save_table(found.summary().rename_axis(_index_names(found)), path)
    return save_table(tables.shrunken_table(found, found.problem.y.size).shown, path)


def _index_names(found: ShrinkageComparison) -> list[str]:
    """An unnamed index of whole numbers would not be written, and here it may be labels."""
    return [name or "entry" for name in found.problem.labels.index().names]


def save_covariances(found: CovarianceComparison, path: Path, title: str | None) -> Path:
    from ppmle.report.page.html import save_html

    path = check_writable(path, suffixes=(".html",))
    section = Section("Covariance estimators", covariance_blocks(found))
    return save_html(Page(title or "Covariance shrinkage beside the MLE", [section]), path)
