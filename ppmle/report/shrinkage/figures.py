"""What shrinkage did to these estimates: where each went, and by which rule."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ppmle.formatting import format_number, shortened
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import MUTED, RULE, colour, marker
from ppmle.report.page.blocks import Plot
from ppmle.shrinkage.comparison import ShrinkageComparison
from ppmle.shrinkage.verdict import movement

_MOST_NAMED, _MOST_DRAWN, _LABEL_LETTERS = 30, 150, 22
_KNOTS = 300


def spread_out(values: np.ndarray, most: int) -> np.ndarray:
    """The positions of at most `most` values, evenly spaced in rank from largest to least."""
    ranks = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return np.argsort(-values, kind="stable")[ranks]


def lines(found: ShrinkageComparison) -> Plot:
    """The best rule. A few entries get a named row each; many get Efron and Morris's fan."""
    key, problem = found.best_rule, found.problem
    result = found.results[key]
    label, rows = found.label(key), spread_out(problem.y, _MOST_DRAWN)
    levels = {"MLE": problem.y, label: result.values}
    levels |= {} if found.truth is None else {"Truth": found.truth}
    if len(rows) <= _MOST_NAMED:
        names = [shortened(name, _LABEL_LETTERS) for name in problem.labels.names(rows)]
        draw, height = _named_rows, 1.2 + 0.18 * len(rows)
    else:
        names, draw, height = list(levels), _fan, 1.1 * len(levels) + 0.7
    centre = result.tuning.get("centre", 0.0 if "threshold" in result.tuning else ())
    with drawing(size=(4.7, height), row_labels=names) as (figure, (axes,)):
        draw(axes, {name: values[rows] for name, values in levels.items()})
        if not np.ndim(centre):
            axes.axvline(centre, color=MUTED, linewidth=0.8, linestyle=":", label="Target")
        axes.set_xlabel("Estimate")
    caption = f"{label} {movement(result)}"
    if found.truth is not None:
        nearer = np.abs(result.values - found.truth) < np.abs(problem.y - found.truth)
        caption += f", which brings {nearer.sum():,} of them nearer the truth"
    if len(rows) < problem.y.size:
        caption += f"; {len(rows)} are drawn, evenly spaced in rank"
    return Plot(figure, title="From raw to shrunken", caption=f"{caption}.")


def _named_rows(axes: Axes, levels: dict[str, np.ndarray]) -> None:
    (_, raw), (label, shrunk), *_ = levels.items()
    height = np.arange(len(raw))
    for row in height[::2]:
        axes.axhspan(row - 0.5, row + 0.5, color=RULE, alpha=0.45, linewidth=0, zorder=0)
    axes.hlines(height, raw, shrunk, color=colour(label), linewidth=1.2)
    for name, values in levels.items():
        size = 6 if name == label else 5
        axes.plot(values, height, marker(name), color=colour(name), label=name, markersize=size)


def _fan(axes: Axes, levels: dict[str, np.ndarray]) -> None:
    paths = np.stack(list(levels.values()), axis=1)
    heights = np.broadcast_to(np.arange(len(levels)), paths.shape)
    points = list(np.stack([paths, heights], axis=2))
    axes.add_collection(LineCollection(points, colors=MUTED, linewidths=0.5, alpha=0.4))
    for level, name in enumerate(levels):
        axes.plot(paths[:, level], heights[:, level], marker(name), color=colour(name), ms=3.5)
    axes.set_ylim(len(levels) - 0.8, -0.2)


def rules(found: ShrinkageComparison) -> Plot:
    """A panel for each method: its entries, and its curve where they all share one."""
    y, rows = found.problem.y, spread_out(found.problem.y, _MOST_DRAWN // 2)
    margin = 0.05 * np.ptp(y) or float(found.problem.noise.se[0])
    grid = np.linspace(y.min() - margin, y.max() + margin, _KNOTS)
    with drawing(len(found.results)) as (figure, panels):
        for axes, (key, result) in zip(panels, found.results.items(), strict=True):
            shade = colour(name := found.label(key))
            axes.plot(grid[[0, -1]], grid[[0, -1]], "--", color=colour("MLE"), lw=1, label="MLE")
            if result.rule is not None:
                curve = np.array(result.rule(grid))
                if result.sure_withheld:  # a gap, not a riser, at each jump
                    curve[np.flatnonzero(np.diff(curve == 0))] = np.nan
                axes.plot(grid, curve, color=shade, linewidth=1.3)
            axes.plot(y[rows], result.values[rows], marker(name), color=shade, markersize=3.5)
            axes.set(xlabel="Raw estimate", ylabel="Shrunken estimate")
            axes.set_title(name)
    far = int(np.abs((y - np.median(y)) / found.problem.noise.se).argmax())
    ends = sorted((x.values[far], found.label(key)) for key, x in found.results.items())
    low, high = (f"{format_number(x, digits=3)} ({name})" for x, name in (ends[0], ends[-1]))
    caption = (
        "The raw estimate that is most standard errors from the median, "
        f"{format_number(y[far], digits=3)}, becomes "
        + (f"anything from {low} to {high}" if len(ends) > 1 else low)
        + ("." if found.problem.noise.equal else "; the errors differ, so entries share no curve.")
    )
    return Plot(figure, title="The fitted rules", caption=caption)
