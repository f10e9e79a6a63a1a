"""Turn a figure into inline SVG for a page."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.collections import Collection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ppmle.report.drawing.fonts import settle_text
from ppmle.report.drawing.panels import PanelFigure, narrowed
from ppmle.report.drawing.theme import MUTED, style

_POINTS_PER_INCH = 72
_PHONE_INCHES = 3.65  # the widest panel whose lettering is 11 px on a screen of 375 px
_MOST_MARKS = 600  # beyond this, an artist is smaller and quicker as an embedded image
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_MARKER_GLYPHS = dict(zip("oDd^sv<>pPhx|*", "●◆◆▲■▼◀▶⬟✚⬢✕❙★", strict=True))


@dataclass(frozen=True, kw_only=True)
class LegendEntry:
    label: str
    colour: str
    shape: str  # "solid", "dashed", "dotted", "dash-dot", "area" or "point"
    glyph: str = ""


@dataclass(frozen=True, kw_only=True)
class Drawing:
    panels: tuple[Markup, ...]
    panel_inches: float
    legend: tuple[LegendEntry, ...]
    narrow: "Drawing | None" = None  # the same for a phone, where these panels are too wide


def draw(figure: Figure, *, key: str) -> Drawing:
    """The figure as one SVG a panel. Text stays text, so the browser's fonts serve any script.

    `key` keeps the ids of one page's figures apart.
    """
    # A colour bar, a twin axis or a figure title belongs to no one cell.
    if not isinstance(figure, PanelFigure) or len(figure.cells) != len(figure.axes) or figure.texts:
        root = _render(figure, key)
        _, _, width, height = map(float, root.attrib["viewBox"].split())
        whole = _inline(list(root), (0, 0, width, height))
        return Drawing(panels=(whole,), panel_inches=width / _POINTS_PER_INCH, legend=())
    wide = _draw_panels(figure, key)
    if wide.panel_inches <= _PHONE_INCHES:
        return wide
    with narrowed(figure, _PHONE_INCHES):
        return replace(wide, narrow=_draw_panels(figure, key, "narrow"))


def _draw_panels(figure: PanelFigure, key: str, layout: str = "panel") -> Drawing:
    cells = figure.cells
    with ExitStack() as changes:
        for index, axes in enumerate(figure.axes):
            changes.enter_context(_changed(axes, "gid", f"{key}-{layout}-{index}"))
        for legend in figure.legends:
            changes.enter_context(_changed(legend, "visible", False))
        root = _render(figure, key, layout)
    panels, shared = [], root.findall("defs")
    for index, cell in enumerate(cells):
        if groups := root.findall(f".//g[@id='{key}-{layout}-{index}']"):
            panels.append(_inline(shared + groups, tuple(_POINTS_PER_INCH * x for x in cell)))
            shared = []
    entries = tuple(entry for legend in figure.legends for entry in _entries(legend))
    return Drawing(panels=tuple(panels), panel_inches=cells[0][2], legend=entries)


@contextmanager
def _changed(artist: Artist, name: str, value: object) -> Iterator[None]:
    before = getattr(artist, f"get_{name}")()
    artist.set(**{name: value})
    try:
        yield
    finally:
        artist.set(**{name: before})


def _marks(artist: Artist) -> int:
    if isinstance(artist, Collection):
        return max(len(np.asarray(artist.get_offsets())), len(artist.get_paths()))
    if isinstance(artist, Line2D) and artist.get_marker() in _MARKER_GLYPHS.keys() | {".", ","}:
        return np.size(artist.get_xdata())
    return 0


def _render(figure: Figure, key: str, layout: str = "") -> ElementTree.Element:
    with style(), matplotlib.rc_context({"svg.hashsalt": key + layout}), ExitStack() as changes:
        if not (isinstance(figure, PanelFigure) and figure.finished):
            settle_text(figure)
        for axes in figure.axes:
            for artist in (*axes.collections, *axes.lines):
                if _marks(artist) > _MOST_MARKS:
                    changes.enter_context(_changed(artist, "rasterized", True))
        drawn = io.StringIO()
        figure.savefig(drawn, format="svg", dpi=180)
    root = ElementTree.fromstring(_NOT_IN_XML.sub("", drawn.getvalue()))
    for element in root.iter():
        # HTML supplies the namespaces.
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        element.tail = None
        if element.tag == "g" and not element.get("id", key).startswith(key):
            del element.attrib["id"]
        if "d" in element.attrib:
            path = re.sub(r"(\.\d\d)\d+", r"\1", element.attrib["d"])
            element.set("d", " ".join(path.split()))
    # Its style sheet would reach the whole page, whose own has the same rules.
    for child in list(root):
        if child.tag == "metadata" or child.find("style") is not None:
            root.remove(child)
    return root


def _inline(children: list[ElementTree.Element], box: tuple[float, ...]) -> Markup:
    svg = ElementTree.Element("svg", viewBox=" ".join(f"{x:g}" for x in box))
    # Chrome's forced dark mode repaints a CSS background, but leaves a drawing's own paper alone.
    paper = zip(("x", "y", "width", "height"), (f"{x:g}" for x in box), strict=True)
    ElementTree.SubElement(svg, "rect", dict(paper), fill="#fff")
    svg.extend(children)
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def _entries(legend: Legend) -> Iterator[LegendEntry]:
    for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=False):
        paint: object = MUTED
        shape, glyph = "point", "●"
        if isinstance(handle, Line2D):
            styles = {"-": "solid", ":": "dotted", "-.": "dash-dot", "None": "point"}
            paint, shape = handle.get_color(), styles.get(str(handle.get_linestyle()), "dashed")
            glyph = _MARKER_GLYPHS.get(str(handle.get_marker()), "●" if shape == "point" else "")
        elif isinstance(handle, Patch):
            filled = handle.get_fill()
            paint = handle.get_facecolor() if filled else handle.get_edgecolor()
            shape, glyph = "area" if filled else "solid", ""
        elif isinstance(handle, Collection):
            glyph = glyph if len(handle.get_facecolor()) else "○"
            paint = next(iter([*handle.get_facecolor(), *handle.get_edgecolor()]), MUTED)
        colour = to_hex(paint, keep_alpha=True)  # type: ignore[arg-type]
        yield LegendEntry(label=text.get_text(), colour=colour, shape=shape, glyph=glyph)
