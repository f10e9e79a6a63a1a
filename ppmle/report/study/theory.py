"""Figures of why the theory works: consistency, the score, information and the posterior."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from ppmle.errors import NotApplicable
from ppmle.formatting import format_number, listed
from ppmle.formatting import format_percent as percent
from ppmle.report.drawing.panels import finish, panel_grid
from ppmle.report.drawing.theme import INK, MUTED, RULE, colour
from ppmle.report.page.blocks import Plot
from ppmle.report.study.layout import across_n, histogram, size_colours, size_panels
from ppmle.study import curves as theory
from ppmle.study.result import Study
from ppmle.study.setup.plan import Plan
from ppmle.study.slices import EDGES
from ppmle.study.summaries.measures import mean


def consistency(study: Study, columns: Sequence[int]) -> Plot:
    plan, (figure, panels), captions = _live(study), panel_grid(len(columns)), []
    for axes, column in zip(panels, columns, strict=True):
        cell = across_n(study, column)[0]
        curves = theory.consistency_curves(theory.TruthLine.through(plan, column))
        x, expected = curves.values, _drawable(curves.expected)
        gap = "excess KL divergence" if study.misspecified else "KL divergence"
        axes.fill_between(x, expected, 0, color=RULE, label=gap)
        shades = size_colours(len(curves.averages))
        for shade, (n, average) in zip(shades, curves.averages.items(), strict=True):
            axes.plot(x, _drawable(average), color=shade, linewidth=1.3, label=f"n = {n:,}")
        axes.plot(x, expected, "--", color=INK, linewidth=1.3, label="expectation")
        axes.axvline(cell.truth, color=MUTED, linewidth=0.8, label="truth")
        axes.set(xlabel=cell.name, ylabel="log-likelihood per row (0 at truth)", xlim=x[[0, -1]])
        captions.append(_consistency_caption(curves, cell.name))
    return Plot(finish(figure), title="Consistency", caption=captions[0])


def score(study: Study, columns: Sequence[int]) -> Plot:
    plan, (figure, panels), captions = _live(study), panel_grid(len(columns)), []
    for axes, column in zip(panels, columns, strict=True):
        name = across_n(study, column)[0].name
        scores = theory.true_scores(theory.TruthLine.through(plan, column))
        slopes, curvature = scores.slopes, scores.curvatures.mean()
        reach = 4 * np.sqrt(max(curvature, (slopes**2).mean())) or 1.0
        heights, edges = histogram(slopes, -reach, reach)
        axes.stairs(heights, edges, fill=True, color=colour("MLE"), alpha=0.45, label="score")
        if curvature > 0:
            grid, label = np.linspace(-reach, reach, 100), "normal, variance = mean curvature"
            curve = stats.norm.pdf(grid, scale=np.sqrt(curvature))
            axes.plot(grid, curve, color=INK, linewidth=1.2, label=label)
        axes.axvline(0, color=MUTED, linewidth=0.8, label="zero")
        axes.set(title=f"{name}, n = {scores.n:,}", xlabel="score at the truth", ylabel="density")
        captions.append(_score_caption(scores, name))
    return Plot(finish(figure), title="The score identity", caption=captions[0])


def information(study: Study, columns: Sequence[int]) -> Plot:
    plan, (figure, panels), captions = _live(study), panel_grid(2 * len(columns), columns=2), []
    for left, right, column in zip(panels[::2], panels[1::2], columns, strict=True):
        name = across_n(study, column)[0].name
        found = theory.information_curves(theory.TruthLine.through(plan, column))
        x, amounts = found.values, found.information
        left.plot(x, amounts, color=INK, linewidth=1.2, label="information")
        left.set(xlabel=f"true {name}", ylabel="information per row", title="Fisher's information")
        left.set_ylim(0, 1.1 * amounts.max())
        for shade, (truth, curve) in zip(size_colours(3), found.curves.items(), strict=True):
            label = f"true {name} = {truth:.3g}"
            left.plot(truth, np.interp(truth, x, amounts), "o", color=shade)
            right.plot(curve[0], _drawable(curve[1]), color=shade, label=label)
        right.set(
            xlabel=name, ylabel="relative to its maximum", title="Expected log-likelihood of a row"
        )
        least, most = amounts.argmin(), amounts.argmax()
        said = f"{amounts[most]:.3g} whatever its value, so the log-likelihood keeps its shape"
        if amounts[most] > 1.02 * amounts[least]:
            said = (
                f"from {amounts[least]:.3g} at {x[least]:.3g} to {amounts[most]:.3g} at "
                f"{x[most]:.3g}, where the log-likelihood is sharpest"
            )
        captions.append(f"With all else known, a row's information about {name} is {said}.")
    return Plot(finish(figure), title="Information is curvature", caption=captions[0])


def posterior(study: Study, columns: Sequence[int]) -> Plot:
    plan = _live(study)
    cells = [cell for column in columns for cell in across_n(study, column)]
    found = [(cell, x) for cell in cells if (x := theory.posterior_closeness(plan, cell))]
    if not found:
        raise NotApplicable("These data sets have no normal approximation near their posterior.")
    figure, panels = size_panels(len(found), study.replicates.sizes["n"])
    middles, grid = (EDGES[1:] + EDGES[:-1]) / 2, np.linspace(EDGES[0], EDGES[-1], 100)
    for axes, (cell, closeness) in zip(panels, found, strict=True):
        heights = closeness.masses / np.diff(EDGES)
        axes.plot(middles, heights, color=colour("posterior"), label="posterior")
        label = "MLE's normal approximation"
        axes.plot(grid, stats.norm.pdf(grid), "--", color=colour(label), label=label)
        axes.set(title=f"{cell.name}, n = {cell.n:,}", xlabel="SEs from the MLE", ylabel="density")
    name = found[0][0].name
    own = {cell.n: x.from_normal for cell, x in found if cell.name == name}
    ends = [f"{percent(own[n])} at n = {n:,}" for n in dict.fromkeys([min(own), max(own)])]
    caption = (
        f"For a typical data set, the share of the posterior of {name} that the normal curve at "
        f"the MLE misplaces is {listed(ends)}."
    )
    return Plot(finish(figure), title="The posterior closes on the normal", caption=caption)


def _live(study: Study) -> Plan:
    if study.plan is None:
        raise NotApplicable("This figure needs the model, which a saved study does not hold.")
    return study.plan


def _drawable(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _consistency_caption(curves: theory.Consistency, name: str) -> str:
    finite = np.isfinite(curves.expected)
    gaps = {
        n: np.abs(x[finite] - curves.expected[finite]).max() for n, x in curves.averages.items()
    }
    ends = [f"{gaps[n]:.2g} at n = {n:,}" for n in dict.fromkeys([min(gaps), max(gaps)])]
    strays = f"strays from its expectation by up to {listed(ends)}"
    if max(gaps.values()) < 1e-9:
        strays = "has the shape of its expectation wherever both are finite"
    return (
        f"Along {name}, a typical data set's average log-likelihood {strays}; the expectation "
        "peaks at the truth, since it falls short elsewhere by "
        f"the KL divergence (here up to {-curves.expected[finite].min():.2g})."
    )


def _score_caption(scores: theory.Scores, name: str) -> str:
    centre, error = mean(scores.slopes)
    squares = (scores.slopes - centre) ** 2
    excess, doubt = mean(squares - scores.curvatures)
    variance, curvature = (format_number(x.mean(), digits=3) for x in (squares, scores.curvatures))
    middle, spread, slack = (format_number(x, digits=2) for x in (centre, 2 * error, 2 * doubt))
    if abs(centre) > 4 * error:
        return (
            f"The score of {name} has mean {centre:.3g}, not zero: the identity fails when the "
            "support of the data moves with the parameter."
        )
    agree = "agrees with" if abs(excess) <= 3.5 * doubt else "differs from"
    return (
        f"The score of {name} has mean {middle} (±{spread}), and its variance, "
        f"{variance} (±{slack}), {agree} the log-likelihood's mean curvature, {curvature}."
    )
