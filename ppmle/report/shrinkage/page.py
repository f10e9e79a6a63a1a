"""The pages of array shrinkage and of covariance estimators, whose parts the report shares."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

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
from ppmle.shrinkage.covariance_comparison import CovarianceComparison
from ppmle.shrinkage.theory import COLUMNS_SIMULATED, CovarianceTheory, SteinTheory

SUFFIXES = (".html", *TABLE_SUFFIXES)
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
    from ppmle.report.shrinkage.figures import lines, rules

    versions = ", ".join(f"{name} {version(name)}" for name in ("ppmle", "numpy", "scipy"))
    read: list[Block] = [Paragraph("In reading the data:"), Bullets(notes)] if notes else []
    verdict: list[Block] = [Callout(found.verdict), tables.risk_table(found), *remarks(found)]
    sliders = [slider(found, family) for family in found.paths]
    theory = theory_blocks(SteinTheory.of(found.problem.y.size))
    sections = [
        Section("Verdict", [*verdict, Paragraph(ABOUT), *read]),
        Section("How much to shrink?", [*sliders, *_with_a_known_truth(found)]),
        Section("Estimates", [lines(found), tables.shrunken_table(found, tables.MOST_SHOWN)]),
        Section("The rules", [rules(found)]),
        Section("Stein's phenomenon", theory),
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
    target = result.tuning["centre"] if result.tuning.get("target") == "a point" else "mean"
    return ShrinkageComparison(results={key: result}, truth=known, omitted={}, target=target)


def remarks(found: ShrinkageComparison) -> list[Block]:
    said = tables.findings(found)
    return [*[Bullets(said)] * bool(said), *(Omitted(k, x) for k, x in found.omitted.items())]


def slider(found: ShrinkageComparison, family: str) -> Block:
    """For one of the `paths`. It marks the choice of any estimator here that lies on it."""
    from ppmle.report.shrinkage.amount import amount_slider

    path, choices = found.paths[family], {}
    for key, result in found.results.items():
        if (amount := path.amount_of(result)) is not None:
            choices[found.label(key)] = amount
    return amount_slider(path, next(iter(choices.items()), None))


def _with_a_known_truth(found: ShrinkageComparison) -> list[Block]:
    """Real estimates have no true risk to set beside SURE, so simulated ones stand in."""
    from ppmle.report.shrinkage.amount import amount_slider

    if found.truth is not None:
        return []
    path = next(iter(found.paths.values())).simulated_at(found.results[found.best_rule].values)
    about = (
        f"To show how well SURE follows the true risk, the next figure takes the estimates of "
        f"{found.label(found.best_rule)} for the truth, and draws new estimates around them with "
        "the same errors. It is an illustration, and says nothing of these data's own risk."
    )
    return [Paragraph(about), amount_slider(path, None, title="Simulated, with the truth known")]


def rule_blocks(found: ShrinkageComparison) -> list[Block]:
    from ppmle.report.shrinkage.figures import rules

    return [slider(found, next(iter(found.paths))), rules(found)]


def theory_blocks(theory: SteinTheory | None) -> list[Block]:
    from ppmle.report.shrinkage.risk import risk_by_dimension, risk_by_length

    if theory is None:
        return []
    return [risk_by_length(theory.by_length), risk_by_dimension(theory.by_dimension)]


def covariance_blocks(
    found: CovarianceComparison, theory: CovarianceTheory, name: str = ""
) -> list[Block]:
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
    if theory.simulated is not None:
        about = (
            "So few columns cannot show the law, so the next figure is simulated: "
            f"{2 * COLUMNS_SIMULATED} independent columns, whose true eigenvalues are all 1."
        )
        blocks += [Paragraph(about), eigenvalues(theory.simulated, "Simulated eigenvalues")]
    if theory.losses is not None:
        about = (
            f"The loss is simulated in {COLUMNS_SIMULATED} columns, whose true eigenvalues are "
            "spread as those of these data's linear estimate."
        )
        blocks += [Paragraph(about), loss_curve(theory.losses)]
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
    section = Section("Covariance estimators", covariance_blocks(found, CovarianceTheory.of(found)))
    return save_html(Page(title or "Covariance shrinkage beside the MLE", [section]), path)
