"""Figures laid out by arithmetic, as a grid of panels that a page can reflow."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from ppmle.report.drawing.fonts import settle_text
from ppmle.report.drawing.theme import style

# Margins of a panel, in inches: room for a title, tick labels and axis labels.
_LEFT, _RIGHT, _TOP, _BOTTOM = 0.68, 0.16, 0.34, 0.54
_LETTER_WIDTH = 0.075
_LEGEND_ROW = 0.24


class PanelFigure(Figure):
    """A figure that knows each panel's cell: (left, top, width, height) in inches."""

    cells: tuple[tuple[float, float, float, float], ...] = ()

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


def arrange(
    figure: PanelFigure,
    *,
    columns: int | None = None,
    size: tuple[float, float] | None = None,
    row_labels: Sequence[str] = (),
) -> PanelFigure:
    """Lay out a figure's axes as `panel_grid` does, dropping those that are switched off.

    ArviZ draws on a `PanelFigure` when given `figure_kwargs={"FigureClass": PanelFigure}`.
    """
    for unused in [axes for axes in figure.axes if not axes.axison]:
        unused.remove()
    count = len(figure.axes)
    columns = min(count, columns or (2 if count == 4 else 3))
    rows = math.ceil(count / columns)
    width, height = size or {1: (4.6, 2.9), 2: (3.6, 2.6)}.get(columns, (2.8, 2.2))
    left = max([_LEFT, *(0.2 + _LETTER_WIDTH * cell_len(str(label)) for label in row_labels)])
    width = max(width, left + 1.7)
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
            axes.set_yticks(range(len(row_labels)), row_labels)
            axes.set_ylim(len(row_labels) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
    return figure


def finish[F: Figure](figure: F) -> F:
    """Ready a figure, ArviZ's too, to be handed to a user. Call it inside `style()`.

    Labels become literal text in fonts that have their glyphs, pyplot lets go of the figure, and
    a panel grid gains one legend for all its labelled lines.
    """
    if isinstance(figure, PanelFigure) and not figure.legends:
        _fit_titles(figure)
        _add_legend(figure)
    settle_text(figure)
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        pyplot.close(figure)
    return figure


def _fit_titles(figure: PanelFigure) -> None:
    """Set a title that would run out of its panel on two smaller lines."""
    for axes in figure.axes:
        title = axes.get_title("left")
        room = (axes.get_position().width * figure.get_figwidth() + _RIGHT) / _LETTER_WIDTH
        if title and cell_len(title) > 0.85 * room and "\n" not in title:
            width = max(1, int(room * len(title) / cell_len(title)))
            lines = textwrap.wrap(title, width, max_lines=2, placeholder="…")
            axes.set_title("\n".join(lines), loc="left", fontsize=8, pad=2)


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
