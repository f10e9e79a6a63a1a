"""Figures of how coverage and accuracy change with n, for the MLE and its rivals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppmle.errors import NotApplicable
from ppmle.formatting import format_number, listed
from ppmle.formatting import format_percent as percent
from ppmle.report.drawing.panels import finish, panel_grid
from ppmle.report.drawing.theme import INK, MUTED, colour, colours, marker
from ppmle.report.page.blocks import Plot
from ppmle.report.study.layout import across_n, histogram, n_axis, percent_tick
from ppmle.study.result import Study
from ppmle.study.summaries.tables import MLE, estimators

INTERVALS = {"wald": "Wald", "sandwich": "sandwich", "lr": "profile"}


def coverage(study: Study, columns: Sequence[int]) -> Plot:
    summary, (figure, panels) = study.summary(), panel_grid(len(columns))
    names = _names(study, columns)
    for axes, name in zip(panels, names, strict=True):
        rows = summary.xs(name, level="parameter")
        axes.axhline(0.95, color=MUTED, linewidth=0.9, linestyle="--", label="95%")
        for shift, (key, label) in zip((0.95, 1, 1.05), INTERVALS.items(), strict=True):
            trend(axes, rows.set_axis(rows.index * shift), f"coverage_{key}", label, colour(label))
        n_axis(axes, rows.index)
        low, high = axes.get_ylim()
        axes.set(title=name, ylabel="coverage", ylim=(min(low, 0.9), np.clip(high, 0.98, 1.005)))
        axes.yaxis.set_major_formatter(percent_tick)
    table = summary.loc[(slice(None), names), [f"coverage_{key}" for key in INTERVALS]]
    table = table.set_axis(list(INTERVALS.values()), axis=1).dropna(how="all")
    if table.empty:
        raise NotApplicable("No replicate has an interval.")
    name = (table - 0.95).abs().max(axis=1).idxmax()[1]
    rows = table.xs(name, level="parameter").sort_index()
    said = [
        f"{listed(f'{percent(x)} ({label})' for label, x in rows.loc[n].dropna().items())} at "
        f"n = {n:,}"
        for n in dict.fromkeys(rows.index[[0, -1]])
    ]
    caption = f"Intervals for {name} that claim 95% cover {'; and '.join(said)}."
    return Plot(finish(figure), title="Coverage of 95% intervals", caption=caption)


def rate(study: Study, columns: Sequence[int]) -> Plot:
    rates, table, names = study.rates(), study.rivals(), _names(study, columns)
    names = [name for name in names if (name, MLE) in rates.index]
    if not names:
        raise NotApplicable("A rate needs estimates at two sample sizes or more.")
    (figure, panels), shades = panel_grid(len(names)), _shades(study)
    for axes, name in zip(panels, names, strict=True):
        own = table.xs(name, level="parameter")
        for estimator in own.index.unique("estimator"):
            trend(axes, own.xs(estimator, level="estimator"), "rmse", estimator, shades[estimator])
        rows, fitted = own.xs(MLE, level="estimator"), rates.loc[(name, MLE)]
        sizes = rows.index.to_numpy()
        line = fitted["constant"] / sizes ** fitted["rate"]
        axes.plot(sizes, line, ":", color=INK, linewidth=1.1, zorder=4, label="fitted rate")
        if rows["cramer_rao_sd"].notna().any():
            bound = rows["cramer_rao_sd"]
            axes.plot(sizes, bound, "--", color=MUTED, linewidth=0.9, label="Cramer-Rao bound")
        n_axis(axes, sizes)
        axes.set(yscale="log", ylabel="RMSE", title=f"{name}: 1/n^{fitted['rate']:.2f}")
    own = rates.loc[names[0]]
    others = [f"1/n^{x:z.2f} for {label}" for label, x in own["rate"].drop(MLE).items()]
    caption = (
        f"From n = {own.at[MLE, 'from_n']:,} the error in {names[0]} falls as "
        f"1/n^{own.at[MLE, 'rate']:.2f} (±{2 * own.at[MLE, 'rate_mcse']:.2f}), against "
        f"{listed(['1/n^0.5 in the limit of a regular model', *others])}."
    )
    return Plot(finish(figure), title="The rate of convergence", caption=caption)


def efficiency(study: Study, columns: Sequence[int]) -> Plot:
    table, names = study.rivals(), _names(study, columns)
    if table["efficiency"].isna().all():
        raise NotApplicable("The Cramer-Rao bound does not apply here.")
    (figure, panels), shades = panel_grid(len(names)), _shades(study)
    for axes, name in zip(panels, names, strict=True):
        own = table.xs(name, level="parameter")
        axes.axhline(1, color=MUTED, linewidth=0.9, linestyle="--", label="Cramer-Rao bound")
        for label in own.index.unique("estimator"):
            trend(axes, own.xs(label, level="estimator"), "efficiency", label, shades[label])
        n_axis(axes, own.index.unique("n"))
        axes.set(title=name, ylabel="bound / mean squared error", ylim=(0, None))
    own = table.xs(names[0], level="parameter")
    n = own.index[-1][0]
    said = [f"{x:.1%} for {_the(k)}" for k, x in own.loc[n, "efficiency"].items()]
    caption = f"At n = {n:,} the efficiency in {names[0]} is {listed(said)}"
    caption += "; only bias or Monte Carlo error takes an estimator above 100%."
    return Plot(finish(figure), title="Efficiency against the Cramer-Rao bound", caption=caption)


def rivals(study: Study, columns: Sequence[int]) -> Plot:
    data = study.replicates
    cells = [across_n(study, i)[-1] for i in columns if len(estimators(data, i)) > 1]
    if not cells:
        raise NotApplicable("No rival estimates these parameters. Pass rivals= to simulate.")
    (figure, panels), shades = panel_grid(len(cells)), _shades(study)
    for axes, cell in zip(panels, cells, strict=True):
        for name in estimators(data, cell.column):
            values = cell.errors(name).finite + cell.truth
            low, high = np.quantile(values, [0.002, 0.998]) if values.size else (0, 0)
            if high > low:
                heights, edges = histogram(values, low, high)
                axes.stairs(heights, edges, fill=True, color=shades[name], alpha=0.5, label=name)
        axes.axvline(cell.truth, color=INK, linewidth=1, label="truth")
        axes.set(title=f"{cell.name}, n = {cell.n:,}", xlabel="estimate", ylabel="density")
    variable = str(data["variable"].values[cells[0].column])
    risks = study.risk().loc[(cells[0].n, variable)]
    ratios = risks["ratio_to_mle"].drop(MLE, errors="ignore")
    said = [f"{format_number(x, digits=3)} times the MLE's for {k}" for k, x in ratios.items()]
    caption = f"At n = {cells[0].n:,} the mean squared error in {variable} is {listed(said)}."
    if not said:
        caption = f"No rival estimates every entry of {variable}, so their totals are not compared."
    return Plot(finish(figure), title="The MLE and its rivals", caption=caption)


def trend(axes: Axes, rows: pd.DataFrame, column: str, label: str, shade: str) -> None:
    """A column against the index, with bars of two Monte Carlo errors."""
    if rows[column].notna().any():
        x, y, bar = rows.index.to_numpy(), rows[column], 2 * rows[f"{column}_mcse"].fillna(0)
        axes.plot(x, y, marker=marker(label), markersize=4, color=shade, label=label)
        axes.vlines(x, np.maximum(y - bar, y / 4), y + bar, color=shade, linewidth=0.9)


def _names(study: Study, columns: Sequence[int]) -> list[str]:
    return [str(name) for name in study.replicates["parameter"].values[list(columns)]]


def _shades(study: Study) -> dict[str, str]:
    return colours([MLE, *map(str, study.replicates["estimator"].values)])


def _the(estimator: str) -> str:
    return "the MLE" if estimator == MLE else estimator
