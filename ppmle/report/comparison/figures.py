"""The figures of a lineup, and how many of its rows each has room for."""

from ppmle.comparison.summary import Lineup
from ppmle.inference.solution.names import VarNames
from ppmle.report.comparison import normality, overlays
from ppmle.report.page.blocks import Plot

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
