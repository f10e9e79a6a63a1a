"""The figure and the blocks that line up each group's estimates, from no pooling to Bayes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppmle.formatting import format_frame, format_percent, listed
from ppmle.inference.effects import METHODS
from ppmle.report.drawing import theme
from ppmle.report.drawing.panels import drawing
from ppmle.report.page.blocks import Block, Paragraph, Plot, Table

_MOST_GROUPS, _MOST_EFFECTS, _LONGEST_LABEL = 20, 8, 22
_MOST_POINTS = 500  # of a series
_SMOOTH = 0.7  # the sd of a series' changes over that of its values; for independent groups, 1.4
_SPREADS = {
    "no pooling": "no pooling se",
    "empirical Bayes": "empirical Bayes sd",
    "posterior": "posterior sd",
}
_UNPOOLED = (
    "The data of that group alone give no finite estimate, or too few groups have one to shrink."
)
_ABOUT = (
    "With no pooling, each group is estimated from its own data, with all else as fitted. "
    "James-Stein shrinks those estimates by one factor towards their mean, weighted by precision. "
    "Empirical Bayes takes each effect's mode given the data, as if the fitted parameters were "
    "known. The posterior also averages over those parameters, under their priors."
)


def pooling_blocks(tables: Mapping[str, pd.DataFrame]) -> list[Block]:
    """A figure and a table for each of these results of `Effects.pooling`, by name."""
    names = list(tables)
    blocks = [x for name in names[:_MOST_EFFECTS] for x in _lined_up(tables[name], name)]
    if rest := names[_MOST_EFFECTS:]:
        blocks.append(Paragraph(f"fit.effects.pooling gives the same for {listed(rest)}."))
    return [Paragraph(_ABOUT), *blocks] if blocks else []


def pooling_figure(table: pd.DataFrame, name: str) -> Figure:
    """Each method's estimate and one sd either side, for the groups of an `Effects.pooling`."""
    if _is_series(table):
        return _series_figure(table, name)
    shown = _chosen(table)
    labels = [_short(label, name) for label in shown.index]
    methods = [method for method in METHODS if method in shown and shown[method].notna().any()]
    size = (5.6, 1.0 + len(shown) * (0.08 + 0.07 * len(methods)))
    with drawing(size=size, row_labels=labels) as (figure, (axes,)):
        rows = {
            method: np.arange(len(shown)) + 0.19 * (i - (len(methods) - 1) / 2)
            for i, method in enumerate(methods)
        }
        for method in methods:
            _draw(axes, shown, method, rows[method])
        for row in range(0, len(shown), 2):
            axes.axhspan(row - 0.5, row + 0.5, color=theme.RULE, alpha=0.45, linewidth=0, zorder=0)
        if "no pooling" in rows:
            _mark_infinite(axes, shown["no pooling"].to_numpy(), rows["no pooling"])
        axes.set_xlabel(f"{name}, with one sd either side")
        some = f": {len(shown)} of {len(table):,} entries" if len(shown) < len(table) else ""
        axes.set_title(name + some, y=1.0)
    return figure


def _is_series(table: pd.DataFrame) -> bool:
    """Whether neighbouring entries are so alike that their order is what there is to see."""
    values = table["empirical Bayes"].to_numpy()
    return len(table) > _MOST_GROUPS and np.diff(values).std() < _SMOOTH * values.std()


def _series_figure(table: pd.DataFrame, name: str) -> Figure:
    """The entries in their own order: the unpooled ones as points, the others as bands."""
    places = np.unique(np.linspace(0, len(table) - 1, _MOST_POINTS).round().astype(int))
    shown = table.iloc[places]
    with drawing(size=(5.6, 2.8)) as (figure, (axes,)):
        if np.isfinite(alone := shown["no pooling"]).any():
            points, look = alone.where(np.isfinite(alone)), theme.marker("MLE")
            axes.plot(places, points, look, color=theme.colour("MLE"), ms=2.5, label="no pooling")
        for method in (x for x in ("empirical Bayes", "posterior") if x in shown):
            middle, sd, colour = shown[method], shown[_SPREADS[method]], theme.colour(method)
            axes.fill_between(places, middle - sd, middle + sd, color=colour, alpha=0.2, lw=0)
            axes.plot(places, middle, color=colour, label=method)
        ticks = np.linspace(0, len(table) - 1, 4).round().astype(int)
        axes.set_xticks(ticks, [_short(label, name) for label in table.index[ticks]])
        axes.set(ylabel=f"{name}, with one sd either side")
        some = f": {len(shown):,} of {len(table):,} entries" if len(shown) < len(table) else ""
        axes.set_title(name + some, y=1.0)
    return figure


def _lined_up(table: pd.DataFrame, name: str) -> list[Block]:
    shown, note = _chosen(table), ""
    if len(shown) < len(table):
        ends = "first to the last" if _is_series(table) else "lowest to the highest"
        note = (
            f"{len(shown)} of {len(table):,} entries, evenly spaced from the {ends}. "
            "fit.effects.pooling has them all."
        )
    scale = [shown["no pooling se"].fillna(shown["empirical Bayes sd"]).median()] * len(shown)
    text = format_frame(shown, se=scale).rename(columns=_heading)
    return [
        Plot(pooling_figure(table, name), title=f"Pooling of {name}", caption=_caption(table)),
        Table(shown, title=f"Estimates of {name}", note=note, shown=text, missing=_UNPOOLED),
    ]


def _chosen(table: pd.DataFrame) -> pd.DataFrame:
    """The groups in order of their estimates, or a series in its own, thinned evenly."""
    key = table["no pooling"].fillna(table["empirical Bayes"])
    picks = np.linspace(0, len(table) - 1, min(len(table), _MOST_GROUPS)).round().astype(int)
    order = (
        np.arange(len(table)) if _is_series(table) else np.argsort(key.to_numpy(), kind="stable")
    )
    return table.iloc[order[picks]]


def _draw(axes: Axes, table: pd.DataFrame, method: str, rows: np.ndarray) -> None:
    look = "MLE" if method == "no pooling" else method
    values = table[method].where(np.isfinite(table[method])).to_numpy()
    if method in _SPREADS:
        spread = table[_SPREADS[method]].to_numpy()
        axes.hlines(rows, values - spread, values + spread, color=theme.colour(look), linewidth=1.1)
    axes.plot(values, rows, theme.marker(look), color=theme.colour(look), ms=4.5, label=method)


def _mark_infinite(axes: Axes, values: np.ndarray, rows: np.ndarray) -> None:
    for limit, place, marker in ((-np.inf, 0.015, "<"), (np.inf, 0.985, ">")):
        if (off := values == limit).any():
            axes.plot(
                np.full(off.sum(), place),
                rows[off],
                marker,
                color=theme.colour("MLE"),
                markerfacecolor="white",
                transform=axes.get_yaxis_transform(),
                label=f"no pooling: {limit:+}",
            )


def _caption(table: pd.DataFrame) -> str:
    known = table[np.isfinite(table["no pooling"]) & np.isfinite(table["empirical Bayes"])]
    spread = known["no pooling"].std()
    if len(known) < 2 or not spread > 0:
        return "The groups' own data give too few estimates to compare the pooled ones with."
    kept = {
        method: known[method].std() / spread
        for method in METHODS[1:]
        if method in known and known[method].notna().sum() > 1
        if method in _SPREADS or not _is_series(table)  # a series' figure has only these
    }
    shares = listed(
        f"{format_percent(round(x, 2), decimals=0)} under {_named(m)}" for m, x in kept.items()
    )
    sentence = f"Of the spread between the unpooled estimates, what remains is {shares}"
    if kept["empirical Bayes"] < 1e-3:
        return f"{sentence}; the fitted group sd is zero, so empirical Bayes pools completely."
    if infinite := int(np.isinf(table["no pooling"]).sum()):
        return f"{sentence}; {infinite:,} of the groups have no finite estimate of their own."
    return f"{sentence}."


def _heading(column: str) -> str:
    return column[0].upper() + column[1:].replace(" se", " SE")


def _named(method: str) -> str:
    return "the posterior" if method == "posterior" else method


def _short(label: str, name: str) -> str:
    text = label.removeprefix(f"{name.partition('[')[0]}[").removesuffix("]")
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
