"""Convergence diagnostics of posterior draws: divergences, R-hat and effective sample size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.formatting import listed
from ppmle.numerics.objective import Floats
from ppmle.posterior.columns import Columns

MOST_R_HAT = 1.01
LEAST_ESS = 400  # both as Vehtari and others (2021) advise
_FAILED_R_HAT, _MOST_DIVERGENT = 1.05, 0.02  # beyond either, the draws are not merely imprecise
_MOST_DIAGNOSED = 200  # entries; of more, those that a quick screen finds worst


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnostics:
    """How well the chains mixed. `table` has `r_hat`, `ess_bulk` and `ess_tail` by entry."""

    table: pd.DataFrame
    chains: int
    draws: int
    divergences: int | None  # None where the sampler has no such notion
    modes: int  # that the search before sampling found
    findings: tuple[str, ...]

    @property
    def failed(self) -> bool:
        """Whether the draws are too poor to stand for the posterior at all."""
        diverged = (self.divergences or 0) > _MOST_DIVERGENT * self.chains * self.draws
        return bool(diverged or self.table["r_hat"].max() > _FAILED_R_HAT)


def diagnose(
    values: Columns, names: Sequence[str], statistics: xr.Dataset | None, *, modes: int = 1
) -> Diagnostics:
    """`values` has shape (chain, draw, entries). `modes` counts those that a search found."""
    chains, draws, _ = values.shape
    entries = _suspects(values)
    table = convergence_table(values[:, :, entries]).set_axis([names[i] for i in entries])
    has_divergences = statistics is not None and "diverging" in statistics
    divergences = int(statistics["diverging"].sum()) if statistics and has_divergences else None
    findings = tuple(_findings(table, chains, draws, divergences, modes))
    return Diagnostics(
        table=table,
        chains=chains,
        draws=draws,
        divergences=divergences,
        modes=modes,
        findings=findings,
    )


def convergence_table(values: Floats) -> pd.DataFrame:
    """ArviZ's R-hat and effective sizes for each entry. They are NaN for a constant."""
    from arviz_stats.base import array_stats

    table = pd.DataFrame(np.nan, range(values.shape[2]), ["r_hat", "ess_bulk", "ess_tail"])
    varies = _varies(values)
    if varies.any() and values.shape[1] >= 8:
        by_entry = np.moveaxis(values[:, :, varies], 2, 0)
        # ArviZ gives no R-hat for one chain, whose two halves can still be compared.
        halves = by_entry[:, 0, : values.shape[1] // 2 * 2].reshape(len(by_entry), 2, -1)
        with np.errstate(all="ignore"):
            table.loc[varies, "r_hat"] = array_stats.rhat(by_entry if len(values) > 1 else halves)
            table.loc[varies, "ess_bulk"] = array_stats.ess(by_entry)
            table.loc[varies, "ess_tail"] = array_stats.ess(
                by_entry, method="tail", prob=(0.05, 0.95)
            )
    return table


def _varies(values: Floats) -> np.ndarray:
    """Rounding makes a constant, such as a correlation of one, wobble in the last digit."""
    with np.errstate(invalid="ignore"):
        return np.ptp(values, axis=(0, 1)) > 1e-14 * np.abs(values).max(axis=(0, 1))


def _suspects(values: Columns) -> np.ndarray:
    """The entries whose means differ most between stretches of the chains."""
    if values.shape[2] <= _MOST_DIAGNOSED or values.shape[1] < 10:
        return np.arange(min(values.shape[2], _MOST_DIAGNOSED))
    return np.sort(np.argsort(-values.summarise(_unevenness))[:_MOST_DIAGNOSED])


@np.errstate(all="ignore")
def _unevenness(values: Floats) -> Floats:
    means = np.concatenate([part.mean(axis=1) for part in np.array_split(values, 10, axis=1)])
    return np.nan_to_num(means.var(axis=0) / values.var(axis=(0, 1))) * _varies(values)


def _findings(
    table: pd.DataFrame, chains: int, draws: int, divergences: int | None, modes: int
) -> Iterator[str]:
    if divergences:
        yield (
            f"{divergences:,} of {chains * draws:,} transitions diverged, so the draws may miss "
            "part of the posterior. Reparameterise the model, or give its scales firmer priors."
        )
    apart = table["r_hat"][table["r_hat"] > MOST_R_HAT].sort_values(ascending=False)
    if modes > 1 and (len(apart) or chains < modes):
        yield (
            f"The posterior has several modes ({modes} were found), and the draws do not weigh "
            "them correctly. Order or bound the parameters to single one out."
        )
    if len(apart):
        yield (
            f"The chains disagree on {listed(apart.index, most=4)}: R-hat reaches "
            f"{apart.iloc[0]:.3f}, and should be below {MOST_R_HAT}. Take more draws, or look for "
            "several modes."
        )
    sizes = table[["ess_bulk", "ess_tail"]].min(axis=1).sort_values()
    if len(few := sizes[sizes < LEAST_ESS]):
        yield (
            f"The effective sample size of {listed(few.index, most=4)} is as low as "
            f"{few.iloc[0]:.0f}, and intervals need {LEAST_ESS}. Take more draws."
        )
    elif sizes.isna().all():
        yield "The chains are too short, or never moved, so they cannot be judged."
