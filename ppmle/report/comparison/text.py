"""A comparison for a terminal or a notebook."""

from ppmle.comparison.result import Comparison
from ppmle.report.comparison.tables import estimates_table, quote_table, tabled_rows
from ppmle.report.page.blocks import Callout, Omitted, Paragraph
from ppmle.report.page.text import TextBlock

_MOST_ROWS = 15


def comparison_blocks(comparison: Comparison) -> list[TextBlock]:
    """The verdict, what to quote, the estimates, and what was left out."""
    verdict, total = comparison.judgement, len(comparison.lineup.index)
    rows, quoted = tabled_rows(comparison.lineup, _MOST_ROWS), comparison.least_normal(_MOST_ROWS)
    cut = f"These are the {len(rows)} of {total:,} rows that matter most; the summary has all."
    return [
        Callout(" ".join((*verdict.likelihood, *verdict.posterior)), title=verdict.headline),
        *([quote_table(comparison, quoted)] if quoted.size else []),
        estimates_table(comparison, rows),
        *([Paragraph(cut)] if total > len(rows) else []),
        *(Omitted(what, reason) for what, reason in comparison.omitted.items()),
    ]
