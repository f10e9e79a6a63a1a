"""Covariance estimators: their eigenvalues against Marchenko-Pastur, and their loss against p/n."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppmle import shrinkage
from ppmle.formatting import format_number
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, RULE, colour, marker
from ppmle.report.page.blocks import Plot
from ppmle.shrinkage.covariance_comparison import LABELS, CovarianceComparison

_FEWEST_FOR_HISTOGRAM = 20
_LOSSES = {
    "frobenius": "Squared error / p",
    "stein": "Stein's loss",
    "minimum_variance": "Excess variance",
}


def eigenvalues(found: CovarianceComparison, title: str = "Eigenvalues") -> Plot:
    """The law is that of uncorrelated columns with the data's average variance."""
    mle = found.results["mle"]
    sample, p = mle.sample_eigenvalues, len(mle.sample_eigenvalues)
    edges = low, high = shrinkage.marchenko_pastur_edges(mle.ratio, variance=sample.mean())
    with drawing(1 + (p >= _FEWEST_FOR_HISTOGRAM)) as (figure, panels):
        _by_rank(panels[0], found, edges)
        if len(panels) > 1:
            _histogram(panels[1], sample, mle.ratio, edges)
    outside = np.count_nonzero((sample > 0) & ((sample < low) | (sample > high)))
    spans = {
        key: _span(x.eigenvalues.min(), x.eigenvalues.max()) for key, x in found.results.items()
    }
    others = "".join(f", {spans[k]} after {w}" for k, w in _SHRUNK.items() if k in spans)
    caption = (
        f"At p/n = {mle.ratio:.2g}, noise alone would spread equal eigenvalues from "
        f"{_span(low, high)}, and {outside or 'none'} of the MLE's {np.count_nonzero(sample)} "
        f"{'non-zero ones ' * (not sample.all())}lie outside that; they run from "
        f"{spans['mle']}{others}."
    )
    return Plot(figure, title=f"{title} against the Marchenko-Pastur law", caption=caption)


_SHRUNK = {"linear": "linear shrinkage", "nonlinear": "non-linear"}


def _span(low: float, high: float) -> str:
    return f"{format_number(low, digits=3)} to {format_number(high, digits=3)}"


def _by_rank(axes: Axes, found: CovarianceComparison, edges: tuple[float, float]) -> None:
    ranks = np.arange(1, len(found.results["mle"].eigenvalues) + 1)
    every = max(1, len(ranks) // 10)
    axes.axhspan(*edges, color=RULE, linewidth=0, label="Marchenko-Pastur range")
    for key, result in found.results.items():
        name = LABELS[key]
        (line,) = axes.plot(ranks, result.eigenvalues[::-1], color=colour(name), label=name)
        line.set(marker=marker(name), markersize=4, markevery=every)
    if (truth := found.true_eigenvalues) is not None:
        axes.plot(ranks, truth[::-1], "--", color=colour("truth"), linewidth=1.1, label="Truth")
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    sample = found.results["mle"].eigenvalues
    if sample.all() and sample[-1] > 30 * np.median(sample):
        axes.set_yscale("log")
    else:
        axes.set_ylim(0, None)
    axes.set(xlabel="Rank of the MLE's eigenvalue", ylabel="Eigenvalue")
    axes.set_title("Standardised columns" if found.scale is not None else "Covariance matrix")


def _histogram(axes: Axes, sample: np.ndarray, ratio: float, edges: tuple[float, float]) -> None:
    """Of the non-zero eigenvalues, as far as twice the law's edge."""
    shown = sample[(sample > 0) & (sample <= 2 * edges[1])]
    top = max(edges[1], shown.max(initial=0))
    bins = np.linspace(min(edges[0], shown.min(initial=top)), top, int(np.sqrt(len(sample))) + 7)
    heights = np.histogram(shown, bins)[0] / (len(sample) * np.diff(bins))
    axes.stairs(heights, bins, fill=True, color=colour("MLE"), alpha=0.35, label="MLE's spread")
    x = np.linspace(*edges, 200)
    law = shrinkage.marchenko_pastur(x, ratio, variance=sample.mean())
    axes.plot(x, law, color=INK, linewidth=1.3, label="Marchenko-Pastur law")
    axes.set(xlabel="Eigenvalue", ylabel="Density")
    axes.set_ylim(0, 1.15 * max(heights.max(), np.quantile(law, 0.97)))
    beyond = np.count_nonzero(sample > 2 * edges[1])
    axes.set_title("The MLE's spread" + f" ({beyond} off the axis)" * bool(beyond))


def loss_curve(table: pd.DataFrame) -> Plot:
    """From `losses_by_ratio`. A singular estimate's infinite loss is not drawn."""
    p, reps, loss = table[["p", "reps", "kind"]].iloc[0]
    with drawing() as (figure, (axes,)):
        for key, rows in table[np.isfinite(table["loss"])].groupby("method", sort=False):
            name, x, mean, error = LABELS[key], rows["ratio"], rows["loss"], 2 * rows["mcse"]
            axes.plot(x, mean, color=colour(name), marker=marker(name), label=name, markersize=4)
            axes.fill_between(x, mean - error, mean + error, color=colour(name), alpha=0.15, lw=0)
        axes.set(xlim=(0, None), ylim=(0, None), xlabel="p/n", ylabel=_LOSSES[loss])
        axes.set_title(f"Simulated, with p = {p:,}")
    ratio = table["ratio"].iloc[int((table["ratio"] - 0.5).abs().argmin())]
    at = table[table["ratio"] == ratio].drop_duplicates("method")
    said = (
        f"{format_number(x, digits=3)} ({LABELS[key]})"
        for key, x in zip(at["method"], at["loss"], strict=True)
    )
    caption = f"At p/n = {ratio:.2g}, the mean loss over {reps} samples is {', '.join(said)}."
    caption += " Bands are two Monte Carlo errors."
    return Plot(figure, title="Loss against p/n", caption=caption)
