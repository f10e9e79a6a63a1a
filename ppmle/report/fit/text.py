"""A fit as a table for a terminal, and as one for a notebook."""

import numpy as np
import pandas as pd

from ppmle.formatting import format_number, format_summary, listed
from ppmle.inference.fit import Fit
from ppmle.inference.intervals.bootstrap import Bootstrap
from ppmle.inference.saved import SavedFit
from ppmle.inference.summaries import INTERVAL_NAMES, in_support
from ppmle.report.page.blocks import Bullets, Callout, Paragraph, Table
from ppmle.report.page.text import TextBlock, as_text

_MOST_ROWS = 40
_ROUNDING = 1e-6  # of an interval's width
_OBSERVED = "observed information"
_GAP = "..."


def fit_blocks(
    fit: Fit,
    summary: pd.DataFrame | None = None,
    interval: str | None = None,
    ci_prob: float = 0.95,
) -> list[TextBlock]:
    """The status, the estimates, the figures of fit, the findings and the ledger.

    Without the name of an `interval`, the limits are Wald's, and are shown inside the support.
    """
    table = fit.summary(ci_prob=ci_prob) if summary is None else summary
    if interval:
        return _around(fit, _table(table, interval, ci_prob))
    shown, rows = table.copy(), _chosen(table)
    shown.iloc[rows] = in_support(fit, table.iloc[rows])
    return _around(fit, [*_table(shown, "Wald", ci_prob), *_on_moved_limits(table, shown)])


def saved_blocks(fit: SavedFit) -> list[TextBlock]:
    """The same for a loaded fit, with the table that was saved."""
    table = fit.saved_summary
    blocks = _table(table, INTERVAL_NAMES[table.attrs["method"]], table.attrs["ci_prob"])
    if (information := table.attrs.get("information", _OBSERVED)) != _OBSERVED:
        blocks.append(Paragraph(f"Standard errors: {information}."))
    elif table.attrs["method"] == "wald":
        blocks += _on_moved_limits(fit.summary(ci_prob=table.attrs["ci_prob"]), table)
    return _around(fit, blocks)


def _around(fit: Fit | SavedFit, estimates: list[TextBlock]) -> list[TextBlock]:
    blocks = [Callout("", title=_title(fit)), *estimates, Paragraph(_figures(fit))]
    for heading, sentences in (("Findings", fit.findings), ("Ledger", fit.ledger)):
        blocks += [Callout("", title=heading), Bullets(sentences)] if sentences else []
    return blocks


def _on_moved_limits(wald: pd.DataFrame, shown: pd.DataFrame) -> list[TextBlock]:
    before, after = (x.reindex(shown.index)[["lower", "upper"]].to_numpy() for x in (wald, shown))
    with np.errstate(invalid="ignore"):
        moved = (np.abs(after - before) > _ROUNDING * np.diff(before)).any(axis=1)
    names = listed(shown.index[moved], most=4)
    said = f"The limits of {names} are formed on the unconstrained scale, to stay in the support."
    return [Paragraph(said)] if moved.any() else []


def bootstrap_text(drawn: Bootstrap) -> str:
    """The replicates' statuses and their summary."""
    reps = len(drawn.values)
    counts = ", ".join(f"{count:,} {status}" for status, count in drawn.statuses.items())
    title = f"{drawn.kind.capitalize()} bootstrap, {reps:,} replicates ({counts})"
    if reps < 40 or (drawn.clusters and drawn.clusters.count < 6):  # too few for 95% limits
        return title
    table = _table(drawn.summary(), "bootstrap" if drawn.jumps.any() else "BCa")
    return as_text([Callout("", title=title), *table, *map(Paragraph, drawn.findings)])


def _title(fit: Fit | SavedFit) -> str:
    name = "Maximum likelihood" if fit.method == "MLE" else "Posterior mode (MAP)"
    name = "Marginal posterior mode (MAP)" if fit.method == "MAP" and fit.marginal else name
    name = "Restricted maximum likelihood (REML)" if fit.reml else name
    return f"{name}{' with Firth penalty' if fit.penalty else ''}, status: {fit.status}"


def _figures(fit: Fit | SavedFit) -> str:
    parts = [] if np.isnan(fit.n_obs) else [f"n = {format_number(fit.n_obs)}"]
    parts.append(f"{fit.n_params:,} parameter{'' if fit.n_params == 1 else 's'}")
    figures = {
        "restricted log-likelihood" if fit.reml else "log-likelihood": fit.loglik,
        "penalised": fit.penalised_loglik,
        "AIC": fit.aic,
        "BIC": fit.bic,
    }
    return ", ".join(parts + [f"{k} {x:z,.3f}" for k, x in figures.items() if not np.isnan(x)])


def _table(table: pd.DataFrame, interval: str, ci_prob: float = 0.95) -> list[TextBlock]:
    """The rows that there is room for, and a sentence on any that are left out."""
    shown = _chosen(table)
    if "note" in table and not table["note"].any():
        table = table.drop(columns="note")
    if "z" in table and table["z"].isna().all():
        table = table.drop(columns=["z", "p_value"])
    low, high = (f"{50 + side * 50 * ci_prob:g}%" for side in (-1, 1))
    names = {"lower": f"{interval} {low}", "upper": high, "se": "SE"}
    names |= {"median_unbiased": "median-unbiased", "cr2_se": "CR2 SE"}
    names |= {"z": "t" if "df" in table else "z", "p_value": "p"}
    cells = format_summary(table.iloc[shown]).rename(columns=names)
    gaps = np.flatnonzero(np.diff(shown, prepend=-1, append=len(table)) > 1)
    rows = np.insert(cells.to_numpy(object), gaps, "", axis=0)
    labels = np.insert(cells.index.to_numpy(object), gaps, _GAP)
    block = Table(table, title="", shown=pd.DataFrame(rows, labels, cells.columns))
    said = f"{len(table) - len(shown):,} of {len(table):,} rows are left out; .summary() has all."
    return [block, Paragraph(said)] if gaps.size else [block]


def _chosen(table: pd.DataFrame) -> np.ndarray:
    """Each variable's first rows and its last, and a few of those that carry a note."""
    if len(table) <= _MOST_ROWS:
        return np.arange(len(table))
    owners = pd.Series([str(label).partition("[")[0] for label in table.index])
    first, last = (owners.groupby(owners).cumcount(ascending=x).to_numpy() for x in (True, False))
    rank = np.where(last == 0, 0.5, first)
    if "note" in table:
        rank[np.flatnonzero(table["note"].to_numpy() != "")[:10]] = -1
    return np.sort(np.argsort(rank, kind="stable")[: _MOST_ROWS * 3 // 4])
