"""The report's section on shrinkage, and its table of realised losses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppmle.comparison.omissions import Topic
from ppmle.comparison.result import Comparison
from ppmle.formatting import listed
from ppmle.report.comparison.subject import Report
from ppmle.report.page.blocks import Block, Callout, Paragraph, Table
from ppmle.report.shrinkage import page as shrinkage_page
from ppmle.report.shrinkage.figures import lines
from ppmle.report.shrinkage.tables import MOST_SHOWN, risk_table, shrunken_table
from ppmle.shrinkage.comparison import LABELS
from ppmle.shrinkage.verdict import loss_text

_MOST_ARRAYS = 3
_FITTED = (
    "Here the errors are the fit's own, so the risks are exact only as far as its normal "
    "approximation is."
)
_OTHERS = {"map": "MAP", "laplace_mean": "Gaussian at the mode", "posterior_mean": "Posterior mean"}


def shrinkage_section(report: Report) -> Iterator[Block]:
    """It has no blocks where the model has no array to shrink."""
    comparison, shrunk = report.comparison, report.comparison.lineup.shrunk
    names, theory = list(shrunk.arrays), comparison.details.shrinkage
    for name in names[:_MOST_ARRAYS]:
        yield from _array_blocks(report, name, first=name == names[0])
    if rest := names[_MOST_ARRAYS:]:
        yield Paragraph(f"The comparison's .shrinkage has the same for {listed(rest)}.")
    yield from shrinkage_page.theory_blocks(theory.stein)
    for name, found in shrunk.covariances.items():
        yield from shrinkage_page.covariance_blocks(found, theory.covariances[name], name)
    for name, reason in shrunk.unlike.items():
        if comparison.mle and comparison.mle.solution.density.space.is_entrywise(name):
            how = f"--shrink {name}" if report.command else f"shrink={name!r}"
            said = f"The entries of {name} were not shrunk together, because {reason}."
            yield Paragraph(f"{said} If they are comparable, give {how}.")
    yield from report.omitted(Topic.SHRINKAGE)


def _array_blocks(report: Report, name: str, *, first: bool) -> Iterator[Block]:
    """The first array's come with the explanation, the slider and the figure of the rules."""
    comparison, lineup = report.comparison, report.comparison.lineup
    found, losses = comparison.shrinkage[name], lineup.shrinkage_losses(name)
    yield Callout(found.verdict, title=f"Shrinking {name}")
    if first:
        yield Paragraph(f"{shrinkage_page.ABOUT} {_FITTED}")
    others = {_OTHERS[column]: loss for column, loss in losses.items()}
    yield risk_table(found, others, f"Risk in estimating {name}")
    yield from shrinkage_page.remarks(found)
    yield lines(found)
    yield _estimates(report, name)
    if first:
        yield from shrinkage_page.rule_blocks(found)


def _estimates(report: Report, name: str) -> Table:
    """For the rows that the other tables have, unless they have none of this array."""
    comparison, title = report.comparison, f"Shrunken estimates of {name}"
    lineup, found = comparison.lineup, comparison.shrinkage[name]
    tabled = np.isin(lineup.shrunk.entries[name], lineup.entries[comparison.tabled_rows])
    if not tabled.any():
        return shrunken_table(found, MOST_SHOWN, title)
    whole = shrunken_table(found, len(tabled), title)
    frame, shown = whole.frame[tabled], whole.cells[tabled]
    return replace(whole, frame=frame, shown=shown, note=(whole.note + report.cut).strip())


def loss_table(comparison: Comparison) -> Table | None:
    """For the variables with true values that have no risk table of their own."""
    scored = [name for name, found in comparison.shrinkage.items() if found.truth is not None]
    frame = comparison.losses().drop(index=scored, errors="ignore").dropna(how="all", axis=1)
    if frame.empty:
        return None
    names = {"mle": "MLE", "laplace": "Gaussian at the mode", "posterior": "Posterior mean"}
    shown = frame.map(loss_text).rename(columns=_OTHERS | names | LABELS)
    note = "Squared error against the true values, summed over each variable's entries."
    missing = "That method does not estimate this variable."
    return Table(frame, title="Realised loss", note=note, shown=shown, missing=missing)
