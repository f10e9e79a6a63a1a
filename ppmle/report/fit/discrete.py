"""The figure and the table of each discrete latent variable: at the MLE, and in the posterior."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppmle.formatting import format_percent
from ppmle.report.drawing import theme
from ppmle.report.drawing.panels import drawing
from ppmle.report.page.blocks import Block, Paragraph, Plot, Table

_MOST_ROWS, _MOST_POINTS = 10, 2000
_LOOKS = {"At the MLE": "MLE", "Posterior": "posterior"}
_ABOUT = (
    "A discrete unobserved variable is summed out of the likelihood. Its probabilities at the MLE "
    "take the fitted parameters as known. The posterior also averages over those, under their "
    "priors."
)


def discrete_blocks(tables: Mapping[str, pd.DataFrame]) -> list[Block]:
    """Each table has a row for each value of a single variable, or each entry of an array."""
    blocks: list[Block] = []
    for name, table in tables.items():
        blocks += (
            _of_values(table, name) if table.index.name == "value" else _of_entries(table, name)
        )
    return [Paragraph(_ABOUT), *blocks] if blocks else []


def _of_values(table: pd.DataFrame, name: str) -> list[Block]:
    chances = table["At the MLE"]
    low, high = table.index[
        np.searchsorted(chances.cumsum(), [0.025, 0.975]).clip(max=len(table) - 1)
    ]
    caption = (
        f"At the MLE the most probable value is {chances.idxmax()}, with "
        f"{format_percent(chances.max(), decimals=0)}. The values from {low} to {high} have "
        f"{format_percent(chances.loc[low:high].sum(), decimals=0)} between them."
    )
    likely = table.index[table.max(axis=1) > 1e-4]
    shown = table.loc[likely.min() : likely.max()]
    best = table.nlargest(_MOST_ROWS, "At the MLE").sort_index()
    note = f"The {len(best)} most probable of {len(table):,} values." * (len(best) < len(table))
    return [
        Plot(
            _figure(shown, shown.index, name, "probability"),
            title=f"Values of {name}",
            caption=caption,
        ),
        Table(best, title=f"Probabilities of {name}", note=note, shown=best.map("{:.3f}".format)),
    ]


def _of_entries(table: pd.DataFrame, name: str) -> list[Block]:
    doubtful = int((table["Probability"] < 0.9).sum())
    caption = (
        f"For {len(table) - doubtful:,} of the {len(table):,} entries, one value has a probability "
        "of 90% or more at the MLE."
    )
    places = np.unique(np.linspace(0, len(table) - 1, _MOST_POINTS).astype(int))
    figure = _figure(table.iloc[places], places, f"entry of {name}", "mean given the data")
    least = table.nsmallest(_MOST_ROWS, "Probability")
    note = f"The {len(least)} least certain entries; fit.effects has them all." * (
        len(least) < len(table)
    )
    text = least.map("{:.3f}".format).assign(
        **{"Likeliest value": least["Likeliest value"].map("{:g}".format)}
    )
    text = text.rename(columns={"At the MLE": "Mean at the MLE", "Posterior": "Posterior mean"})
    return [
        Plot(figure, title=f"Entries of {name}", caption=caption),
        Table(least, title=f"Values of {name}", note=note, shown=text),
    ]


def _figure(table: pd.DataFrame, places: pd.Index | np.ndarray, x: str, y: str) -> Figure:
    with drawing(size=(5.6, 2.8)) as (figure, (axes,)):
        for column in table.columns.intersection(list(_LOOKS)):
            look = _LOOKS[column]
            size, layer = (3.5, 3) if look == "MLE" else (5.5, 2)  # both show where they agree
            axes.plot(
                places,
                table[column],
                theme.marker(look),
                color=theme.colour(look),
                ms=size,
                zorder=layer,
                label=column,
            )
        if y == "probability":
            axes.vlines(places, 0, table["At the MLE"], color=theme.colour("MLE"), linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set(xlabel=x, ylabel=y)
    return figure
