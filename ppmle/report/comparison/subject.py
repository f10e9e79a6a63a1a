"""What a report is about, and which of its rows each figure has room for."""

from dataclasses import dataclass

from ppmle.comparison.omissions import Topic
from ppmle.comparison.result import Comparison
from ppmle.comparison.summary import Lineup
from ppmle.errors import NotApplicable
from ppmle.formatting import format_level
from ppmle.inference.solution.names import VarNames
from ppmle.numerics.objective import Indices
from ppmle.report.comparison import normality, overlays
from ppmle.report.page.blocks import Block, Omitted, Paragraph, Plot

MOST_PANELS = 6
MOST_BARS = 12

_FIGURES = {
    "densities": (overlays.densities, MOST_PANELS),
    "forest": (overlays.forest, MOST_BARS),
    "pairs": (overlays.pairs, MOST_PANELS),
    "qq": (normality.quantile_plots, MOST_PANELS),
    "gaps": (normality.gap_bars, MOST_BARS),
}


def comparison_plot(lineup: Lineup, kind: str, var_names: VarNames = None) -> Plot:
    """Of the rows with these names, or else of those that matter most."""
    (draw, most), rows = _FIGURES[kind], lineup.rows_named(var_names)
    return draw(lineup, lineup.focus(most) if rows is None else rows)


@dataclass(frozen=True, eq=False)
class Report:
    """A comparison, and the title and the command line that its page shows."""

    comparison: Comparison
    title: str | None = None
    command: str = ""

    @property
    def level(self) -> str:
        return format_level(self.comparison.ci_prob)

    def rows(self, most: int) -> Indices:
        """The rows of the summary that matter most."""
        return self.comparison.lineup.focus(most)

    def selection(self, most: int, what: str, *, briefly: bool = False) -> list[Block]:
        """A sentence that says so, if `most` rows are not all."""
        total = len(self.rows(len(self.comparison.lineup.index)))
        how = (
            ": those on which the methods differ most, then those furthest from zero, with at "
            "least one of each variable"
        )
        text = f"{what} {most} of the {total:,} quantities{'' if briefly else how}."
        return [Paragraph(text)] if total > most else []

    def figure(self, kind: str, what: str) -> Block:
        """One of the lineup's figures, or the reason why there is nothing to draw."""
        try:
            return comparison_plot(self.comparison.lineup, kind)
        except NotApplicable as error:
            return Omitted(what, str(error))

    def omitted(self, topic: Topic) -> list[Block]:
        """A note for each thing on this topic that was left out."""
        reasons = self.comparison.omissions.on(topic) | self.comparison.details.omissions.on(topic)
        return [Omitted(what, reason) for what, reason in reasons.items()]
