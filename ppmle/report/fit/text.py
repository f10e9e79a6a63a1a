"""A fit as a table for a terminal, and as one for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppmle.formatting import aligned, format_frame, format_number, printable, wrapped

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit
    from ppmle.inference.intervals.bootstrap import Bootstrap

_MOST_ROWS = 40
_GAP = "..."


def fit_text(
    fit: "Fit", summary: pd.DataFrame | None = None, interval: str = "Wald", ci_prob: float = 0.95
) -> str:
    """The status, the estimates, the figures of fit, the findings and the ledger."""
    table = fit.summary(ci_prob=ci_prob) if summary is None else summary
    rows, hidden = _rows(table, interval, ci_prob)
    parts = [_title(fit), aligned(rows), wrapped([*hidden, _figures(fit)])]
    for heading, sentences in (("Findings", fit.findings), ("Ledger", fit.ledger)):
        parts += [f"{heading}\n{wrapped(sentences, '- ')}"] if sentences else []
    return "\n\n".join(parts)


def fit_html(fit: "Fit") -> str:
    """The same as `fit_text`. It sets no colours, so that it suits any notebook's theme."""
    (header, *rows), hidden = _rows(fit.summary(), "Wald")

    def line(cells: Sequence[str], tag: str) -> str:
        sides = ["left" if name in ("", "note") else "right" for name in header]
        cells = [
            f'<{tag} style="text-align:{side};padding:0.2em 0.7em">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    def bullets(sentences: Iterable[str]) -> str:
        return f"<ul>{''.join(f'<li>{escape(x)}</li>' for x in sentences)}</ul>"

    body = "".join(line(row, "td") for row in rows)
    parts = [
        f"<p><strong>{escape(_title(fit))}</strong></p>",
        bullets(fit.findings) if fit.findings else "",
        '<table style="font-variant-numeric:tabular-nums">'
        f"<thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>",
        *(f"<p>{escape(x)}</p>" for x in (*hidden, _figures(fit))),
        f"<details><summary>Ledger</summary>{bullets(fit.ledger)}</details>",
    ]
    # The classes keep MathJax from reading a label's dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def bootstrap_text(drawn: "Bootstrap") -> str:
    """The replicates' statuses and their summary."""
    reps = len(drawn.values)
    counts = ", ".join(f"{count:,} {status}" for status, count in drawn.statuses.items())
    title = f"{drawn.kind.capitalize()} bootstrap, {reps:,} replicates ({counts})"
    if reps < 40:
        return title
    rows, hidden = _rows(drawn.summary(), "BCa" if not drawn.jumps.any() else "bootstrap")
    return "\n\n".join(filter(None, [title, aligned(rows), wrapped([*hidden, *drawn.findings])]))


def _title(fit: "Fit") -> str:
    name = "Maximum likelihood" if fit.method == "MLE" else "Posterior mode (MAP)"
    return f"{name}{' with Firth penalty' if fit.penalty else ''}, status: {fit.status}"


def _figures(fit: "Fit") -> str:
    parts = [] if np.isnan(fit.n_obs) else [f"n = {format_number(fit.n_obs)}"]
    parts.append(f"{fit.n_params:,} parameter{'' if fit.n_params == 1 else 's'}")
    figures = {
        "log-likelihood": fit.loglik,
        "penalised": fit.penalised_loglik,
        "AIC": fit.aic,
        "BIC": fit.bic,
    }
    return ", ".join(parts + [f"{k} {x:z,.3f}" for k, x in figures.items() if not np.isnan(x)])


def _rows(
    table: pd.DataFrame, interval: str, ci_prob: float = 0.95
) -> tuple[list[list[str]], list[str]]:
    """A header and rows of text, and a sentence on any rows that are left out."""
    shown = _chosen(table)
    if "note" in table and not table["note"].any():
        table = table.drop(columns="note")
    cells = format_frame(table.iloc[shown], se="se")
    low, high = (f"{50 + side * 50 * ci_prob:g}%" for side in (-1, 1))
    names = {"lower": f"{interval} {low}", "upper": high, "se": "SE"}
    rows = [["", *(names.get(column, column) for column in cells.columns)]]
    for place, (label, *row) in enumerate(cells.itertuples(name=None)):
        if shown[place] > (shown[place - 1] + 1 if place else 0):
            rows.append([_GAP, *[""] * len(row)])
        rows.append([printable(str(label)), *row])
    if len(shown) and shown[-1] < len(table) - 1:
        rows.append([_GAP, *[""] * len(cells.columns)])
    hidden = len(table) - len(shown)
    return rows, [f"{hidden:,} of {len(table):,} rows are left out; .summary() has all."] * bool(
        hidden
    )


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
