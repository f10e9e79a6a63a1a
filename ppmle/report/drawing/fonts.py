"""Keep a figure's labels literal, in fonts that have their glyphs."""

import unicodedata
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogFormatterMathtext, LogLocator, NullLocator

_BASE_FONT = "DejaVu Sans"  # comes with matplotlib
_PLACEHOLDERS = "Last Resort High-Efficiency"  # so does this, a box for every character


def settle_text(figure: Figure) -> str:
    """Make every label plain text in a font that can draw it, whatever rcParams say later.

    Returns the characters that no installed font has.
    """
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            _plain_log_ticks(axis)
            axis.get_majorticklabels()  # ticks are made lazily; they must exist to be settled
    texts = figure.findobj(Text)
    characters = {character for text in texts for character in text.get_text()}
    families, missing = _fonts_for(frozenset(filter(_is_not_in_base_font, characters)))
    if missing:  # matplotlib would warn of each, though an SVG's reader may well have the font
        families += (_PLACEHOLDERS,)
    for text in texts:
        text.set_parse_math(False)
        if families:
            text.set_fontfamily([_BASE_FONT, *families])
    return missing


def _plain_log_ticks(axis: Axis) -> None:
    # Matplotlib writes these in math markup, which would now show as typed.
    if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
        axis.set_major_formatter(FuncFormatter(_tick))
        low, high = sorted(axis.get_view_interval())
        if isinstance(axis.get_major_locator(), LogLocator) and high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))  # powers of ten are too few
    if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
        axis.set_minor_locator(NullLocator())


def _tick(value: float, _position: int) -> str:
    return f"{value:,g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


@cache
def _is_not_in_base_font(character: str) -> bool:
    font = font_manager.get_font(font_manager.findfont(_BASE_FONT))
    return not font.get_char_index(ord(character))


@cache
def _fonts_for(characters: frozenset[str]) -> tuple[tuple[str, ...], str]:
    missing = {one for one in characters if unicodedata.category(one) not in ("Cc", "Cf")}
    families = []
    for family, path in _installed_fonts() if missing else ():
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            found = {one for one in missing if font.get_char_index(ord(one))}
            if found and font.scalable:
                families.append(family)
                missing -= found
        if not missing:
            break
    return tuple(families), "".join(sorted(missing))


@cache
def _installed_fonts() -> list[tuple[str, str]]:
    """Families and their files, sans-serif first."""
    manager = font_manager.fontManager
    # Matplotlib's list is cached on disk, and misses fonts that were installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    usable = {
        (font.name, font.fname)
        for font in manager.ttflist
        if font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", "")
    }
    return sorted(usable, key=lambda font: ("Sans" not in font[0], "Mono" in font[0], font))
