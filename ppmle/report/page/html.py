"""Write a page as one HTML file that needs nothing else, or as its separate parts."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ppmle.files import check_writable, write_text
from ppmle.formatting import format_cell
from ppmle.report import exports
from ppmle.report.drawing import svg
from ppmle.report.page.blocks import CODE_SPAN, Block, Callout, Omitted, Page, Plot, Table
from ppmle.report.page.glossary import Glossary
from ppmle.report.page.slider import Slider

MAX_BYTES = 3_000_000
MAX_TABLE_ROWS = 400
_FRAME_BYTES = 100_000  # kept for the style sheet, headings, terms and notes of omission


def render_html(page: Page) -> str:
    """The page as HTML. To stay under `MAX_BYTES`, the largest blocks give way to a note."""
    drawn, glossary = iter(_within_size(page.blocks)), Glossary()
    sections = []
    for section in (section for section in page.sections if section.blocks):
        parts = [(next(drawn), terms) for terms in glossary.after_each(section.blocks)]
        plots = [i for i, block in enumerate(section.blocks) if isinstance(block, Plot)]
        end = plots[0] + 1 if section.beside and plots else 0
        start = next((i for i in range(end) if not isinstance(section.blocks[i], Callout)), 0)
        sections.append((section, parts[:start], parts[start:end], parts[end:]))
    template = _templates().get_template("page.html")
    return template.render(page=page, sections=sections, terms=glossary.used)


def _within_size(blocks: Sequence[Block]) -> list[Markup]:
    numbers = {Table: count(1), Plot: (figures := count(1)), Slider: figures}
    drawn = [
        _render_block(block, next(numbers[type(block)]) if type(block) in numbers else 0)
        for block in blocks
    ]
    sizes = [len(html.encode()) for html in drawn]
    while sum(sizes) > MAX_BYTES - _FRAME_BYTES:
        largest = sizes.index(max(sizes))
        block = blocks[largest]
        what = block.title if isinstance(block, Table | Plot) else "A passage"
        reason = f"At {sizes[largest] / 1e6:.1f} MB it would make this page too large to send."
        drawn[largest], sizes[largest] = _render_block(Omitted(what, reason), 0), 0
    return drawn


def save_html(page: Page, path: str | Path) -> Path:
    """Write the page to `path`, leaving an earlier file whole if anything fails."""
    return write_text(check_writable(path), render_html(page))


def save_parts(
    page: Page, folder: str | Path, *, tables: str = "csv", figures: str = "png"
) -> list[Path]:
    """Write each table (csv, md or tex) and figure (png, svg or pdf) into an existing folder."""
    blocks, written = page.blocks, []
    for number, table in enumerate((one for one in blocks if isinstance(one, Table)), 1):
        cells = exports.without_separators(table.cells) if tables == "csv" else table.cells
        path = Path(folder, f"table-{number}-{_slug(table.title)}.{tables}")
        written.append(exports.save_table(cells, path))
    for number, plot in enumerate((one for one in blocks if isinstance(one, Plot)), 1):
        path = Path(folder, f"figure-{number}-{_slug(plot.title)}.{figures}")
        written.append(exports.save_figure(plot.figure, path))
    return written


def _render_block(block: Block, number: int) -> Markup:
    macros: Any = _templates().get_template("blocks.html").module
    if isinstance(block, Slider):
        with block.every_step(key := f"figure-{number}"):
            controls = _templates().get_template("slider.html").render(block=block, key=key)
            return macros.plot(block, number, svg.draw(block.figure, key=key), Markup(controls))
    if isinstance(block, Plot):
        return macros.plot(block, number, svg.draw(block.figure, key=f"figure-{number}"))
    if isinstance(block, Table):
        shown = block.cells.head(MAX_TABLE_ROWS)
        copies = {
            "Spreadsheet": exports.to_csv(exports.without_separators(shown), separator="\t"),
            "Markdown": exports.to_markdown(shown),
            "LaTeX": exports.to_latex(shown),
        }
        return macros.table(block, number, exports.text_table(shown), copies)
    return getattr(macros, type(block).__name__.lower())(block)


def _with_code(text: str) -> Markup:
    """`text`, escaped, with what stands between backticks set as code."""
    return Markup(CODE_SPAN.sub(r"<code>\2</code>", escape(text)))


def _slug(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.casefold()))[:50].rstrip("-")


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ppmle.report.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": format_cell, "slug": _slug, "with_code": _with_code}
    return environment
