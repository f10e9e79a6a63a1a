"""A page's blocks for a terminal or a notebook. Figures are not among them."""

from collections.abc import Iterable, Sequence
from html import escape

from ppmle.formatting import aligned, wrapped
from ppmle.report.exports import text_table
from ppmle.report.page.blocks import Bullets, Callout, Omitted, Paragraph, Table

type TextBlock = Bullets | Callout | Omitted | Paragraph | Table


def as_text(blocks: Iterable[TextBlock]) -> str:
    """A blank line parts the blocks, but a list stays under its heading, and notes run on."""
    text, after_note = "", False
    for block in blocks:
        note = isinstance(block, Paragraph | Omitted)
        gap = "\n" if isinstance(block, Bullets) or (note and after_note) else "\n\n"
        text, after_note = text + gap * bool(text) + _text(block), note
    return text


def as_html(blocks: Iterable[TextBlock]) -> str:
    """It sets no colours, so that it suits any notebook's theme."""
    # The classes keep MathJax from reading a label's dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, blocks))}</div>'


def _text(block: TextBlock) -> str:
    if isinstance(block, Bullets):
        return wrapped(block.items, "- ")
    if not isinstance(block, Table):
        return wrapped([" ".join(filter(None, _passage(block)))])
    cells = text_table(block.cells)
    lines = aligned([cells.header, *cells.rows], [not numeric for numeric in cells.numeric])
    return "\n".join(filter(None, [wrapped([block.title]), lines, wrapped([block.footnote])]))


def _html(block: TextBlock) -> str:
    if isinstance(block, Bullets):
        return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in block.items)}</ul>"
    if not isinstance(block, Table):
        return _paragraph(*_passage(block))
    cells = text_table(block.cells)
    head = _row(cells.header, cells.numeric, "th")
    body = "".join(_row(row, cells.numeric, "td") for row in cells.rows)
    table = (
        '<table style="font-variant-numeric:tabular-nums">'
        f"<thead>{head}</thead><tbody>{body}</tbody></table>"
    )
    return _paragraph(block.title, "") + table + _paragraph("", block.footnote)


def _passage(block: Callout | Omitted | Paragraph) -> tuple[str, str]:
    """Its heading, if it has one, and its text."""
    if isinstance(block, Omitted):
        return f"Left out: {block.what}.", block.reason
    return block.title if isinstance(block, Callout) else "", block.text


def _paragraph(heading: str, text: str) -> str:
    lead = f"<strong>{escape(heading)}</strong> " if heading else ""
    return f"<p>{lead}{escape(text)}</p>" if heading or text else ""


def _row(cells: Sequence[str], numeric: Sequence[bool], tag: str) -> str:
    sides = ("right" if right else "left" for right in numeric)
    tagged = (
        f'<{tag} style="text-align:{side};padding:0.2em 0.7em">{escape(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(tagged)}</tr>"
