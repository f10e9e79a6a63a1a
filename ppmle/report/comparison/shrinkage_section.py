"""The report's section on shrinkage."""

from typing import TYPE_CHECKING

from ppmle.comparison.omissions import Topic
from ppmle.naming import listed
from ppmle.report.comparison.shrinkage_tables import risk_table
from ppmle.report.page.blocks import Block, Callout, Paragraph, Section
from ppmle.report.shrinkage import page as shrinkage_page
from ppmle.report.shrinkage import tables as shrinkage_tables
from ppmle.report.shrinkage.figures import lines

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison
    from ppmle.report.comparison.subject import Report

_MOST_ARRAYS = 3
_FITTED = (
    "Here the errors are the fit's own, so the risks are exact only as far as its normal "
    "approximation is."
)


def shrinkage_section(report: "Report") -> Section:
    """It has no blocks where the model has no array to shrink."""
    comparison = report.comparison
    shrunk, blocks = comparison.lineup.shrunk, []
    names = list(shrunk.arrays)
    for name in names[:_MOST_ARRAYS]:
        blocks += _array_blocks(comparison, name, first=name == names[0])
    if rest := names[_MOST_ARRAYS:]:
        blocks.append(Paragraph(f"The comparison's .shrinkage has the same for {listed(rest)}."))
    if names:
        blocks += shrinkage_page.theory_blocks(shrunk.arrays[names[0]])
    for name, found in shrunk.covariances.items():
        blocks += shrinkage_page.covariance_blocks(found, name)
    for name, reason in shrunk.unlike.items():
        if comparison.mle and comparison.mle.solution.density.space.is_entrywise(name):
            how = f"--shrink {name}" if report.command else f"shrink={name!r}"
            said = f"The entries of {name} were not shrunk together, because {reason}."
            blocks.append(Paragraph(f"{said} If they are comparable, give {how}."))
    blocks += report.omitted(Topic.SHRINKAGE)
    return Section("Shrinkage", blocks)


def _array_blocks(comparison: "Comparison", name: str, *, first: bool) -> list[Block]:
    found = comparison.shrinkage[name]
    return [
        Callout(found.verdict, title=f"Shrinking {name}"),
        *[Paragraph(f"{shrinkage_page.ABOUT} {_FITTED}")] * first,
        risk_table(comparison, name),
        *shrinkage_page.remarks(found),
        lines(found),
        shrinkage_tables.estimates_table(
            found, shrinkage_tables.MOST_SHOWN, f"Shrunken estimates of {name}"
        ),
        *(shrinkage_page.rule_blocks(found) if first else []),
    ]
