"""What a page holds. Text is literal, but for `code` in reasons and where it is asked for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from ppmle.formatting import MISSING, format_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`) ?(.+?) ?(?<!`)\1(?!`)")


@dataclass(frozen=True)
class Paragraph:
    """With `code_spans`, what stands between backticks is set as code.

    One that is `quoted` is in a user's words, so its terms are not explained in ppmle's senses.
    """

    text: str
    code_spans: bool = field(default=False, kw_only=True)
    quoted: bool = field(default=False, kw_only=True)


def code_span(name: str) -> str:
    """A name for a paragraph with `code_spans`, which keeps any backticks of its own."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"`{name}`" if fence == "`" else f"{fence} {name} {fence}"


def described(description: str) -> list[Paragraph]:
    """A docstring, such as a model file's, as paragraphs."""
    passages = (" ".join(passage.split()) for passage in description.split("\n\n"))
    return [Paragraph(passage, code_spans=True, quoted=True) for passage in passages if passage]


@dataclass(frozen=True)
class Callout:
    """A statement that the reader must not miss, such as a verdict."""

    text: str
    title: str = field(default="", kw_only=True)
    tone: Literal["note", "good", "warning"] = field(default="note", kw_only=True)


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """A few named values, such as n and the log-likelihood."""

    values: Mapping[str, str | float]


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds the numbers; `shown`, from `format_frame`, may choose and round them.

    `missing` says why a cell is "n/a", and is printed only if one is.
    """

    frame: "pd.DataFrame"
    title: str = field(kw_only=True)
    note: str = field(default="", kw_only=True)
    shown: "pd.DataFrame | None" = field(default=None, kw_only=True)
    missing: str = field(default="", kw_only=True)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """The text that a reader gets in every format: on the page, copied or exported."""
        return format_frame(self.frame if self.shown is None else self.shown)

    @property
    def has_missing(self) -> bool:
        return bool((self.cells == MISSING).to_numpy().any())

    @property
    def footnote(self) -> str:
        why = f"{MISSING}: {self.missing}" if self.missing and self.has_missing else ""
        return " ".join(filter(None, [self.note, why]))


@dataclass(frozen=True)
class Plot:
    """A figure, and one sentence that says what it shows for these numbers."""

    figure: "Figure"
    title: str = field(kw_only=True)
    caption: str = field(kw_only=True)


@dataclass(frozen=True)
class Omitted:
    """A part that could not be computed, and why."""

    what: str
    reason: str


@dataclass(frozen=True)
class Code:
    text: str


type Block = Paragraph | Callout | Bullets | Facts | Table | Plot | Omitted | Code


@dataclass(frozen=True)
class Section:
    """A heading in the contents list. A section with no blocks is left out.

    A `folded` one shows only its title and `about` until it is opened or printed. With `beside`,
    the blocks before the first figure stand beside it on a wide screen, but for leading callouts.
    """

    title: str
    blocks: Sequence[Block]
    folded: bool = field(default=False, kw_only=True)
    about: str = field(default="", kw_only=True)
    beside: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    subtitle: str = field(default="", kw_only=True)
    footer: str = field(default="", kw_only=True)

    @property
    def blocks(self) -> list[Block]:
        """Those of every section, in order."""
        return [block for section in self.sections for block in section.blocks]
