"""What a page holds. All text is literal: nothing in it is read as markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Paragraph:
    text: str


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
    """`frame` holds the numbers; `shown`, from `format_frame`, may set their digits."""

    frame: "pd.DataFrame"
    title: str = field(kw_only=True)
    note: str = field(default="", kw_only=True)
    shown: "pd.DataFrame | None" = field(default=None, kw_only=True)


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
    """A heading in the contents list. A section with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    subtitle: str = field(default="", kw_only=True)
    footer: str = field(default="", kw_only=True)
