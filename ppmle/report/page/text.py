"""A page's table for a terminal or a notebook."""

from collections.abc import Iterable
from html import escape

from ppmle.formatting import aligned, wrapped
from ppmle.report.exports import text_table
from ppmle.report.page.blocks import Table


def table_text(table: Table) -> str:
    """The title, the cells and the note."""
    text = text_table(table.frame if table.shown is None else table.shown)
    lines = aligned([text.header, *text.rows], [not numeric for numeric in text.numeric])
    return "\n".join(filter(None, [wrapped([table.title]), lines, wrapped([table.note])]))


def table_html(table: Table) -> str:
    """The title and the cells. It sets no colours, so that it suits any theme."""
    text = text_table(table.frame if table.shown is None else table.shown)

    def line(cells: Iterable[str], tag: str) -> str:
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align:{"right" if numeric else "left"}">{escape(cell)}</{tag}>'
                for cell, numeric in zip(cells, text.numeric, strict=True)
            )
        )

    body = "".join(line(row, "td") for row in text.rows)
    return (
        f'<p><strong>{escape(table.title)}</strong></p><table style="font-variant-numeric:'
        f'tabular-nums"><thead>{line(text.header, "th")}</thead><tbody>{body}</tbody></table>'
    )
