"""The slider for the amount of shrinkage, with SURE and the true risk beside the estimates."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from ppmle.formatting import format_percent
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, MUTED, colour, marker
from ppmle.report.page.blocks import Plot
from ppmle.report.page.slider import Slider, Step
from ppmle.report.shrinkage.figures import spread_out
from ppmle.shrinkage.paths import LinearPath, ShrinkagePath
from ppmle.shrinkage.verdict import loss_text, target_text

_MOST_DRAWN = 40
_CURVES = {"sure": "SURE", "risk": "True risk", "loss": "Realised loss"}


def amount_slider(
    path: ShrinkagePath, chosen: tuple[str, float] | None, *, title: str = ""
) -> Slider:
    """It starts nearest the amount that a named estimator has `chosen`, or at the least SURE."""
    table, rows = path.table, spread_out(path.problem.y, _MOST_DRAWN)
    first = table["sure"].idxmin() if chosen is None else chosen[1]
    with drawing(2) as (figure, (left, right)):
        _raw(left, path, rows)
        _risks(right, path, chosen)
        drawn = [_at(left, right, path, rows, amount) for amount in table.index]
    mle = {"The MLE's risk": loss_text(path.problem.noise.mle_risk("squared"))}
    steps = [
        Step(_text(path, amount), {_CURVES[k]: loss_text(x) for k, x in row.items()} | mle, artists)
        for amount, (_, row), artists in zip(table.index, table.iterrows(), drawn, strict=True)
    ]
    caption = _caption(path, chosen)
    if len(rows) < path.problem.y.size:
        caption += f" {len(rows)} of the estimates are drawn, evenly spaced in rank."
    own, label = "Soft thresholding towards zero", "Threshold"
    if isinstance(path, LinearPath):
        own = f"Shrinking towards {target_text(path.aim.name, path.centre, path.problem)}"
        label = "Share of the way"
    return Slider(
        figure,
        title=title or own,
        caption=caption,
        label=label,
        steps=steps,
        start=int(np.abs(table.index.to_numpy() - first).argmin()),
    )


def risks_plot(path: ShrinkagePath, chosen: tuple[str, float] | None) -> Plot:
    """The slider's second panel alone."""
    with drawing() as (figure, (axes,)):
        _risks(axes, path, chosen)
    return Plot(figure, title="Error against the amount", caption=_caption(path, chosen))


def _risks(axes: Axes, path: ShrinkagePath, chosen: tuple[str, float] | None) -> None:
    table, linear = path.table, isinstance(path, LinearPath)
    axes.axhline(path.problem.noise.mle_risk("squared"), color=colour("MLE"), lw=1, label="MLE")
    styles = {"sure": (_shade(path), "-"), "risk": (INK, "-"), "loss": (MUTED, "--")}
    for column in table:
        shade, dashes = styles[column]
        width = 2 if column == "sure" else 1.2
        axes.plot(table.index, table[column], dashes, color=shade, lw=width, label=_CURVES[column])
    if chosen is not None:
        axes.axvline(chosen[1], color=MUTED, lw=1, linestyle=":", label=f"{chosen[0]}'s choice")
    axes.set(ylabel="Total squared error", title="The error")
    axes.set_xlabel("Share of the way to the target" if linear else "Threshold, in standard errors")
    axes.set_ylim(min(0, axes.get_ylim()[0]), None)
    if linear:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _caption(path: ShrinkagePath, chosen: tuple[str, float] | None) -> str:
    table = path.table
    said = f"Of these amounts, SURE is least at {_text(path, table['sure'].idxmin())}"
    if "risk" in table:
        said += f" and the true risk at {_text(path, table['risk'].idxmin())}"
    if chosen is not None:
        said += f"; {chosen[0]} takes {_text(path, chosen[1])}"
    said += (
        ". The curves are for an amount fixed in advance. Choosing it from the data costs more, "
        "which each estimator's own SURE includes."
    )
    if "risk" in table:
        return f"{said} The true risk is the average over data sets of the realised loss."
    return f"{said} The true risk needs the true values, which were not given."


def _raw(axes: Axes, path: ShrinkagePath, rows: np.ndarray) -> None:
    y = path.problem.y
    axes.plot([y.min(), y.max()], [y.min(), y.max()], color=colour("MLE"), lw=1, label="MLE")
    if path.truth is not None:
        axes.plot(y[rows], path.truth[rows], marker("Truth"), color=INK, ms=4, label="Truth")
    axes.set(xlabel="Raw estimate", ylabel="Shrunken estimate", title="The estimates")


def _at(
    left: Axes, right: Axes, path: ShrinkagePath, rows: np.ndarray, amount: float
) -> list[Artist]:
    """The estimates at this amount, and a dot on each curve."""
    y, errors, shade = path.problem.y[rows], path.table.loc[amount].to_numpy(), _shade(path)
    dots = left.plot(y, path.values(amount)[rows], "o", color=shade, ms=4.5, label="At this amount")
    marks = right.plot(np.full(errors.size, amount), errors, "o", color=shade, mec=INK, ms=6)
    return [*dots, *marks]


def _shade(path: ShrinkagePath) -> str:
    return colour("James-Stein" if isinstance(path, LinearPath) else "Soft threshold")


def _text(path: ShrinkagePath, amount: float) -> str:
    if isinstance(path, LinearPath):
        return format_percent(amount, decimals=0)
    return f"{round(amount, 2):g} SE"
