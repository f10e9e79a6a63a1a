"""The page of the demonstration in which p grows with n."""

import numpy as np
from matplotlib.figure import Figure

from ppmle.formatting import listed
from ppmle.inference.solution.status import Status
from ppmle.report.drawing.panels import finish, panel_grid
from ppmle.report.drawing.theme import INK, MUTED, colour, style
from ppmle.report.page.blocks import Block, Callout, Page, Paragraph, Plot, Section, Table
from ppmle.report.study.layout import captioned, histogram, n_axis, percent_tick
from ppmle.report.study.tables import shown
from ppmle.report.study.trends import trend
from ppmle.shrinkage import marchenko_pastur, marchenko_pastur_edges
from ppmle.study.dimension import FIXED, GROWING, HighDimensional

_SHADES = {GROWING: colour("MLE"), FIXED: "#777777"}
_MEASURES = {
    "inflation": ("estimate / truth", 1.0),
    "sd_over_se": ("real sd / reported SE", 1.0),
    "coverage_wald": ("Wald coverage", 0.95),
}


def captioned_trend(demo: HighDimensional) -> Figure:
    with style():
        return captioned(_trends(demo))


def dimension_page(demo: HighDimensional) -> Page:
    setting = Paragraph(
        "Each data set is a logistic regression on independent normal predictors. A quarter of the "
        "coefficients are non-zero, and the linear predictor has variance 5 whatever p is. The "
        f"model is right, so only p/n is at fault. The seed is {demo.random_seed}."
    )
    with style():
        logistic: list[Block] = [_trends(demo), _coefficients(demo), dimension_table(demo)]
        sections = [
            Section("Verdict", [Callout(demo.verdict, tone="warning"), setting]),
            Section("Logistic regression", logistic),
            Section("The sample covariance", [_eigenvalues(demo)]),
        ]
    return Page("When p grows with n", sections, subtitle="Where the classical theory fails")


def dimension_table(demo: HighDimensional) -> Table:
    frame = demo.summary()
    headings = {"p": "p"} | {key: x[0] for key, x in _MEASURES.items()} | {"failed": "not ok"}
    note = (
        "The sd is of the coefficients that are truly zero, and the coverage of the others. Monte "
        "Carlo errors are in brackets."
    )
    return Table(frame, title="Both regimes", note=note, shown=shown(frame, headings))


def _trends(demo: HighDimensional) -> Plot:
    table, (figure, panels) = demo.summary(), panel_grid(3)
    for axes, (key, (title, classical)) in zip(panels, _MEASURES.items(), strict=True):
        axes.axhline(
            classical, color=MUTED, linewidth=0.9, linestyle="--", label="classical theory"
        )
        for regime in table.index.unique("regime"):
            trend(axes, table.loc[regime], key, regime, _SHADES[regime])
        n_axis(axes, table.index.unique("n"))
        axes.set_title(title)
    panels[-1].yaxis.set_major_formatter(percent_tick)
    said = [
        f"{rows.iloc[0]:.2f} to {rows.iloc[-1]:.2f} with {regime.replace('grows', 'growing')}"
        for regime, rows in table["inflation"].groupby("regime", sort=False)
    ]
    caption = f"As n grows, the MLE's inflation goes from {listed(said)}."
    if table.index.unique("n").size < 2:
        caption = "Only one n was studied, so there is no trend to read."
    return Plot(finish(figure), title="More data do not help", caption=caption)


def _coefficients(demo: HighDimensional) -> Plot:
    n = max(size for regime, size in demo.studies if regime == GROWING)
    study, (figure, (axes,)) = demo.studies[GROWING, n], panel_grid()
    truth, shown_rep = study.truth.to_numpy(), (study.status.values[0] == Status.OK).argmax()
    order = np.argsort(truth, kind="stable")
    estimate = study.replicates["estimate"].values[0, shown_rep]
    axes.plot(estimate[order], "o", color=colour("MLE"), markersize=3, label="MLE")
    axes.plot(truth[order], color=INK, linewidth=1.1, drawstyle="steps-mid", label="truth")
    axes.set(xlabel="coefficient", ylabel="value", title=f"n = {n:,}, p = {truth.size:,}")
    beyond = (estimate * np.sign(truth) > np.abs(truth)).sum()
    caption = (
        f"In one data set, {beyond} of the {np.count_nonzero(truth)} non-zero coefficients are "
        "estimated too large, where an unbiased estimator would overshoot about half."
    )
    return Plot(finish(figure), title="One fit", caption=caption)


def _eigenvalues(demo: HighDimensional) -> Plot:
    values, (low, high) = demo.eigenvalues, marchenko_pastur_edges(demo.ratio)
    figure, (axes,) = panel_grid()
    heights, edges = histogram(values, min(low, values[0]), max(high, values[-1]))
    axes.stairs(heights, edges, fill=True, color=colour("MLE"), alpha=0.45, label="MLE")
    grid = np.linspace(low, high, 200)
    axes.plot(grid, marchenko_pastur(grid, demo.ratio), color=INK, label="Marchenko-Pastur")
    axes.axvline(1, color=MUTED, linewidth=0.9, linestyle="--", label="truth")
    axes.set(xlabel="eigenvalue", ylabel="density", title=f"p = {values.size:,}")
    caption = (
        f"Every true eigenvalue of the predictors' covariance is 1, yet the sample's run from "
        f"{values[0]:.2f} to {values[-1]:.2f}; the law's limits are {low:.2f} and {high:.2f}."
    )
    return Plot(finish(figure), title="The eigenvalues spread out", caption=caption)
