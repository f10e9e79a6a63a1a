"""A comparison for a terminal or a notebook."""

from html import escape
from typing import TYPE_CHECKING

from ppmle.formatting import wrapped
from ppmle.report.comparison.tables import estimates_table, quote_table, tabled_rows
from ppmle.report.page.blocks import Table
from ppmle.report.page.text import table_html, table_text

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

_MOST_ROWS = 15


def comparison_text(comparison: "Comparison") -> str:
    """The verdict, what to quote, the estimates, and what was left out."""
    tables = map(table_text, _tables(comparison))
    parts = [wrapped([comparison.verdict]), *tables, wrapped(_remarks(comparison))]
    return "\n\n".join(filter(None, parts))


def comparison_html(comparison: "Comparison") -> str:
    """The same as `comparison_text`. It sets no colours, so that it suits any notebook's theme."""
    verdict = comparison.judgement
    parts = [
        f"<p><strong>{escape(verdict.headline)}</strong></p>",
        f"<p>{escape(' '.join(verdict.likelihood))}</p>",
        f"<p>{escape(' '.join(verdict.posterior))}</p>",
        *map(table_html, _tables(comparison)),
        *(f"<p>{escape(remark)}</p>" for remark in _remarks(comparison)),
    ]
    # The classes keep MathJax from reading a label's dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tables(comparison: "Comparison") -> list[Table]:
    rows = tabled_rows(comparison.lineup, _MOST_ROWS)
    quoted = comparison.least_normal(_MOST_ROWS)
    return [
        *([quote_table(comparison, quoted)] if quoted.size else []),
        estimates_table(comparison, rows),
    ]


def _remarks(comparison: "Comparison") -> list[str]:
    total, shown = len(comparison.lineup.index), len(tabled_rows(comparison.lineup, _MOST_ROWS))
    cut = f"These are the {shown} of {total:,} rows that matter most; the summary has all."
    left_out = [f"Left out: {what}. {reason}" for what, reason in comparison.omitted.items()]
    return [cut] * (total > shown) + left_out
