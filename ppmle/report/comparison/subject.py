"""What a report is about, and which of its rows each figure has room for."""

from dataclasses import dataclass

import pandas as pd

from ppmle.comparison.omissions import Topic
from ppmle.comparison.result import Comparison
from ppmle.errors import NotApplicable
from ppmle.formatting import format_level, listed
from ppmle.inference.solution.names import VarNames
from ppmle.report.comparison import normality, overlays
from ppmle.report.page.blocks import Block, Omitted, Paragraph, Plot

MOST_PANELS = 6

_IN_PANELS = {
    "densities": overlays.densities,
    "pairs": overlays.pairs,
    "qq": normality.quantile_plots,
}
_IN_ROWS = {"forest": overlays.forest, "gaps": normality.gap_bars}


def comparison_plot(comparison: Comparison, kind: str, var_names: VarNames = None) -> Plot:
    """Of the rows with these names, or else of those that matter most."""
    lineup = comparison.lineup
    if (rows := lineup.rows_named(var_names)) is None:
        rows = lineup.focus(MOST_PANELS) if kind in _IN_PANELS else comparison.tabled_rows
    return (_IN_PANELS | _IN_ROWS)[kind](lineup, rows)


@dataclass(frozen=True, eq=False)
class Report:
    """A comparison, and the title and the command line that its page shows."""

    comparison: Comparison
    title: str | None = None
    command: str = ""

    @property
    def level(self) -> str:
        return format_level(self.comparison.ci_prob)

    @property
    def tabled(self) -> pd.Index:
        """The names of the rows that every table shows."""
        return self.comparison.lineup.index[self.comparison.tabled_rows]

    @property
    def cut(self) -> str:
        """A table's note that its rows are not all, if they are not."""
        total = len(self.comparison.lineup.main_rows)
        said = (
            f" Like every table, this shows {len(self.tabled)} of the {total:,} estimates: those "
            'on which the methods differ most, then those that stand out. "Full tables" has all.'
        )
        return said * (total > len(self.tabled))

    def absent(self, present: pd.Index, reason: str) -> str:
        """A table's note on the rows that it lacks, followed by the one on the cut."""
        names = listed(self.tabled.difference(present, sort=False), most=4)
        return f" There is no row for {names}: {reason}." * bool(names) + self.cut

    def selection(self) -> list[Block]:
        """A sentence that says so, if there is not a panel for every row."""
        total = len(self.comparison.lineup.main_rows)
        text = (
            f"A figure has panels for at most {MOST_PANELS} of the {total:,} estimates: those that "
            "are least normal, or on which the methods differ most."
        )
        return [Paragraph(text)] if total > MOST_PANELS else []

    def figure(self, kind: str, what: str) -> Block:
        """One of the lineup's figures, or the reason why there is nothing to draw."""
        try:
            return comparison_plot(self.comparison, kind)
        except NotApplicable as error:
            return Omitted(what, str(error))

    def omitted(self, topic: Topic) -> list[Block]:
        """A note for each thing on this topic that was left out."""
        sources = self.comparison, self.comparison.details, self.comparison.posterior_checks
        return [Omitted(*item) for one in sources for item in one.omissions.on(topic).items()]
