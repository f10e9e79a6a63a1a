"""Leave-one-out cross-validation, in time and memory that are bounded for large data.

References
----------
Vehtari, Gelman and Gabry (2017), Statistics and Computing 27, 1413-1432.
Magnusson, Andersen, Jonasson and Vehtari (2020), AISTATS, PMLR 108, 341-351.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from ppmle.inference.solution.laplace import MOST_PARETO_K
from ppmle.numerics.objective import Floats, Indices

MOST_SMOOTHED = 600  # terms; Pareto smoothing takes half a millisecond for each
_MOST_POOR = 0.05  # of the terms, or one, may have a high Pareto k in a total that is reliable


@dataclass(frozen=True, kw_only=True)
class TermSummary:
    """What is kept of a matrix of log-likelihoods, with a row a draw and a column a term."""

    totals: Floats  # for each draw
    means: Floats  # for each term, as are
    variances: Floats
    kept: Indices  # the terms whose whole `columns` are kept: the most variable, then a sample
    columns: Floats


def summarise_terms(blocks: Iterable[Floats]) -> TermSummary:
    """One pass over the matrix, which comes as blocks of rows."""
    blocks = iter(blocks)
    first = next(blocks)
    origin, kept = first.mean(axis=0), _chosen(first.var(axis=0))
    sums, squares, totals, columns = np.zeros_like(origin), np.zeros_like(origin), [], []
    for block in chain([first], blocks):
        totals.append(block.sum(axis=1))
        columns.append(block[:, kept])
        offsets = block - origin
        sums += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    count = sum(map(len, totals))
    return TermSummary(
        totals=np.concatenate(totals),
        means=origin + sums / count,
        variances=squares / count - (sums / count) ** 2,
        kept=kept,
        columns=np.concatenate(columns),
    )


def _chosen(variances: Floats) -> Indices:
    order, half = np.argsort(-variances, kind="stable"), MOST_SMOOTHED // 2
    if len(order) <= MOST_SMOOTHED:
        return order
    return np.r_[order[:half], np.random.default_rng(0).choice(order[half:], half, replace=False)]


def loo_table(terms: TermSummary, efficiency: float) -> pd.DataFrame:
    """One row, under ArviZ's names. `efficiency` is the draws' effective size over their number.

    Terms that were not kept take the values that they would have if normally distributed, and the
    sample of them that was kept corrects that by its mean error.
    """
    values = np.stack([terms.means - terms.variances / 2, terms.variances])
    exact = _left_out(np.ascontiguousarray(terms.columns.T), efficiency)
    if (count := values.shape[1]) > len(terms.kept):
        sample = slice(MOST_SMOOTHED // 2, None)
        values += (exact[:2, sample] - values[:, terms.kept[sample]]).mean(axis=1, keepdims=True)
    values[:, terms.kept] = exact[:2]
    (elpd, effective), pareto_k = values, exact[2]
    poor, worst = int((pareto_k > MOST_PARETO_K).sum()), np.fmax.reduce(pareto_k)
    row = {
        "elpd": elpd.sum(),
        "se": np.sqrt(count * elpd.var(ddof=1)),
        "p": effective.sum(),
        "looic": -2 * elpd.sum(),
        "looic_se": 2 * np.sqrt(count * elpd.var(ddof=1)),
        "n_data_points": count,
        "n_smoothed": len(terms.kept),
        "n_high_k": poor,
        "largest_k": worst,
        "reliable": bool(poor <= max(_MOST_POOR * count, 1) and not worst > 1),
    }
    return pd.DataFrame(row, pd.Index(["PSIS-LOO"], name="method"))


def _left_out(draws: Floats, efficiency: float) -> Floats:
    """Rows of each term's elpd, its share of the effective parameters, and its Pareto k."""
    found = np.empty((3, len(draws)))
    for term, own in enumerate(draws):
        log_weights, pareto_k = _smoothed(own, efficiency)
        elpd, within = _log_sum(log_weights + own), _log_sum(own) - np.log(own.size)
        found[:, term] = elpd, within - elpd, pareto_k
    return found


def _log_sum(logs: Floats) -> float:
    """SciPy's `logsumexp` takes ten times as long for one term's draws."""
    top = logs.max()
    return top + np.log(np.exp(logs - top).sum()) if np.isfinite(top) else top


def _smoothed(draws: Floats, efficiency: float) -> tuple[Floats, float]:
    """The normalised log-weights that leave out one term."""
    from arviz_stats.base import array_stats

    try:
        log_weights, pareto_k = array_stats.psislw(draws, r_eff=efficiency)
    except ValueError:  # the largest weights are all equal, so there is no tail to smooth
        return -draws - _log_sum(-draws), np.nan
    return log_weights, float(pareto_k)
