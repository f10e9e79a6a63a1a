"""Figures laid out by arithmetic, as a grid of panels that a page can reflow."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator
from rich.cells import cell_len

from ppmle.formatting import shortened
from ppmle.report.drawing.fonts import settle_text
from ppmle.report.drawing.theme import style

# Margins of a panel, in inches: room for a title, tick labels and axis labels.
_LEFT, _RIGHT, _TOP, _BOTTOM = 0.68, 0.16, 0.34, 0.54
_LETTER_WIDTH = 0.075
_LABEL_LETTERS = 22
_LEAST_AXES = 1.4  # inches across
_STACK_WIDTH, _TICKS, _GAP = (
    4.6,
    0.26,
    0.1,
)  # of stacked panels: their width, and room below and above
_ROW_PITCH, _FEW_ROWS = (0.34, 0.165), 8  # the height of a row among few, and among many
_LEGEND_ROW = 0.24


class PanelFigure(Figure):
    """A figure that knows each panel's cell: (left, top, width, height) in inches."""

    cells: tuple[tuple[float, float, float, float], ...] = ()
    finished = False

    def _repr_svg_(self) -> str:
        # A notebook shows a figure by itself only once pyplot has been used.
        with style(), io.StringIO() as drawn:
            self.savefig(drawn, format="svg")
            return drawn.getvalue()


@contextmanager
def drawing(
    count: int = 1, *, size: tuple[float, float] | None = None, row_labels: Sequence[str] = ()
) -> Iterator[tuple[PanelFigure, list[Axes]]]:
    """A `panel_grid` to draw on in ppmle's style. The figure is finished as the block ends."""
    with style():
        figure, panels = panel_grid(count, size=size, row_labels=row_labels)
        yield figure, panels
        finish(figure)


def panel_grid(
    count: int = 1,
    *,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
    row_labels: Sequence[str] = (),
) -> tuple[PanelFigure, list[Axes]]:
    """A figure of `count` panels, each `size` inches with its margins. Call it inside `style()`.

    `row_labels` name the heights 0, 1, ... from the top down, as in a forest plot. A page shows
    the panels side by side on a wide screen and one below another on a phone, so each needs its
    own axis labels.
    """
    figure = PanelFigure()
    for _ in range(count):
        figure.add_axes((0, 0, 1, 1))
    arrange(figure, columns=columns, size=size, row_labels=row_labels)
    return figure, list(figure.axes)


def stacked_panels(row_labels: Sequence[Sequence[str]]) -> tuple[PanelFigure, list[Axes]]:
    """One panel below another, each just tall enough for its own rows and tick labels."""
    figure, left = PanelFigure(), _left_margin([x for labels in row_labels for x in labels])
    width = max(_STACK_WIDTH, left + _LEAST_AXES + _RIGHT)
    pitch = _ROW_PITCH[sum(map(len, row_labels)) > _FEW_ROWS]
    heights = [pitch * len(labels) + _TICKS + _GAP for labels in row_labels]
    tops, total = list(accumulate(heights, initial=0.0)), sum(heights)
    figure.set_size_inches(width, total)
    figure.cells = tuple((0, top, width, x) for top, x in zip(tops, heights, strict=False))
    for labels, (_, top, _, height) in zip(row_labels, figure.cells, strict=True):
        across, up = (width - left - 2 * _RIGHT) / width, (height - _TICKS - _GAP) / total
        axes = figure.add_axes((left / width, 1 - (top + height - _TICKS) / total, across, up))
        axes.locator_params(axis="x", nbins=4, min_n_ticks=3)
        # An offset would be written below the ticks, where there is no room for it.
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: f"{x:z,.8g}".replace("-", "\u2212"))
        )
        axes.spines["left"].set_visible(False)
        _label_rows(axes, labels)
    return figure, list(figure.axes)


def row_names(names: Iterable[str]) -> list[str]:
    """Labels that leave a phone room for the plot. Long ones of a single array lose its name."""
    names = [str(name) for name in names]
    owners = {name.partition("[")[0] for name in names}
    if len(owners) == 1 and len(names) > 1 and max(map(len, names)) > _LABEL_LETTERS:
        names = [name.partition("[")[2].removesuffix("]") for name in names]
    return [shortened(name, _LABEL_LETTERS) for name in names]


def _left_margin(row_labels: Sequence[str]) -> float:
    return max([_LEFT, *(0.2 + _LETTER_WIDTH * cell_len(str(label)) for label in row_labels)])


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def arrange(
    figure: PanelFigure,
    *,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
    row_labels: Sequence[str] = (),
) -> PanelFigure:
    """Lay out a figure's axes as `panel_grid` does, dropping those that are switched off."""
    for unused in [axes for axes in figure.axes if not axes.axison]:
        unused.remove()
    count = len(figure.axes)
    columns = min(count, columns or (2 if count == 4 else 3))
    rows = math.ceil(count / columns)
    width, height = size or {1: (4.6, 2.9), 2: (3.6, 2.6)}.get(columns, (2.8, 2.2))
    left = _left_margin(row_labels)
    width = max(width, left + _LEAST_AXES + _RIGHT)
    figure.set_size_inches(columns * width, rows * height)
    figure.cells = tuple(
        (index % columns * width, index // columns * height, width, height)
        for index in range(count)
    )
    for axes, (x, y, _, _) in zip(figure.axes, figure.cells, strict=True):
        bounds = (
            (x + left) / (columns * width),
            1 - (y + height - _BOTTOM) / (rows * height),
            (width - left - _RIGHT) / (columns * width),
            (height - _TOP - _BOTTOM) / (rows * height),
        )
        axes.set_position(bounds)
        axes.yaxis.get_offset_text().set(horizontalalignment="right", x=-0.04)  # off the title
        for locator in (axes.xaxis.get_major_locator(), axes.yaxis.get_major_locator()):
            if isinstance(locator, MaxNLocator):  # ticks are most of the cost of a draw
                locator.set_params(nbins=4, min_n_ticks=3)
        if row_labels:
            _label_rows(axes, row_labels)
    return figure


@contextmanager
def narrowed(figure: PanelFigure, inches: float) -> Iterator[None]:
    """While inside, each panel's cell is this wide, or as near as its margins allow."""
    cells, width = figure.cells, figure.get_figwidth()
    before = [axes.get_position(original=True).bounds for axes in figure.axes]
    titles = [(x, x.get_text(), x.get_fontsize(), x.get_position()) for _, x in _titles(figure)]
    spare = min(across * width for _, _, across, _ in before) - _LEAST_AXES
    cut = max(min(cells[0][2] - inches, spare), 0.0)
    try:
        # Each cell gives up its right-hand part, so nothing else moves.
        figure.cells = tuple((x, y, across - cut, down) for x, y, across, down in cells)
        for axes, (x, y, across, up) in zip(figure.axes, before, strict=True):
            axes.set_position((x, y, across - cut / width, up))
        _fit_titles(figure)
        yield
    finally:
        figure.cells = cells
        for axes, bounds in zip(figure.axes, before, strict=True):
            axes.set_position(bounds)
        for text, words, size, place in titles:
            text.set(text=words, fontsize=size, position=place)


def _titles(figure: PanelFigure) -> list[tuple[Axes, Text]]:
    return [
        (axes, child)
        for axes in figure.axes
        for child in axes.get_children()
        if isinstance(child, Text) and child.get_text() == axes.get_title("left") != ""
    ]


def finish[F: Figure](figure: F) -> F:
    """Ready a figure, ArviZ's too, to be handed to a user. Call it inside `style()`.

    Labels become literal text in fonts that have their glyphs, pyplot lets go of the figure, and
    a panel grid gains one legend for all its labelled lines.
    """
    if isinstance(figure, PanelFigure) and not figure.legends:
        _fit_titles(figure)
        _add_legend(figure)
        figure.finished = True
    settle_text(figure)
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        pyplot.close(figure)
    return figure


def _fit_titles(figure: PanelFigure) -> None:
    """Set a title that would run out of its panel on two smaller lines."""
    for axes, text in _titles(figure):
        title = text.get_text()
        room = (axes.get_position().width * figure.get_figwidth() + _RIGHT) / _LETTER_WIDTH
        if cell_len(title) > 0.85 * room and "\n" not in title:
            width = max(1, int(room * len(title) / cell_len(title)))
            lines = textwrap.wrap(title, width, max_lines=2, placeholder="…")
            text.set(text="\n".join(lines), fontsize=8.5, y=0.98)


def _add_legend(figure: PanelFigure) -> None:
    entries = {
        label: handle
        for axes in figure.axes
        if axes.get_legend() is None
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not entries:
        return
    width, height = figure.get_size_inches()
    widest = 0.65 + _LETTER_WIDTH * max(map(cell_len, entries))
    columns = max(1, min(len(entries), int(width / widest)))
    taller = height + _LEGEND_ROW * math.ceil(len(entries) / columns) + 0.08
    # The legend takes a new strip at the bottom; cells are measured from the top, and stay put.
    for axes in figure.axes:
        x, y, across, up = axes.get_position(original=True).bounds
        axes.set_position((x, 1 - (1 - y) * height / taller, across, up * height / taller))
    figure.set_size_inches(width, taller)
    figure.legend(list(entries.values()), list(entries), loc="lower center", ncols=columns)
