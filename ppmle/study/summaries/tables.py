"""A study's tables, from its dataset of replicates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.study.setup.plan import STATUSES
from ppmle.study.summaries.measures import Errors, Measured, covered_share, mean, share

MLE = "MLE"


@dataclass(frozen=True)
class Cell:
    """The finished replicates of one parameter at one sample size."""

    replicates: xr.Dataset
    row: int
    column: int

    @property
    def n(self) -> int:
        return int(self.replicates["n"].values[self.row])

    @property
    def name(self) -> str:
        return str(self.replicates["parameter"].values[self.column])

    @property
    def truth(self) -> float:
        return float(self.replicates["truth"].values[self.column])

    @cached_property
    def status(self) -> np.ndarray:
        return self.replicates["status"].values[self.row, self._ran]

    @cached_property
    def limit_sd(self) -> Measured:
        sd = np.sqrt(self.replicates["limit_cov"].values[self.row, self.column, self.column])
        return float(sd), float(sd * self.replicates["limit_error"].values[self.row])

    @property
    def bound(self) -> Measured:
        """Cramer and Rao's, which says nothing of a wrong model."""
        return (np.nan, np.nan) if self.replicates.attrs["data_from"] else self.limit_sd

    def recorded(self, field: str) -> Floats:
        """For every planned replicate, with NaN for any that was not run."""
        return self.replicates[field].values[self.row, :, self.column]

    def values(self, field: str) -> Floats:
        return self.recorded(field)[self._ran]

    def errors(self, estimator: str = MLE) -> Errors:
        if estimator == MLE:
            return Errors(self.values("estimate") - self.truth, self.limit_sd[0])
        position = list(self.replicates["estimator"].values).index(estimator)
        values = self.replicates["rival"].values[self.row, :, position, self.column]
        return Errors(values[self._ran] - self.truth)

    @cached_property
    def _ran(self) -> np.ndarray:
        return self.replicates["status"].values[self.row] != STATUSES.index(Status.NOT_RUN)


def cells(replicates: xr.Dataset) -> Iterator[Cell]:
    """Entries that are held or constant have none."""
    for row in range(replicates.sizes["n"]):
        for column in np.flatnonzero(replicates["varying"].values):
            yield Cell(replicates, row, int(column))


def least_normal_first(replicates: xr.Dataset, summary: pd.DataFrame) -> list[int]:
    """The entries that vary: free variables first, and then by their distance from normal."""
    distance = summary["normal_distance"].groupby("parameter").mean().fillna(0)
    names, free = replicates["parameter"].values, replicates["free"].values
    varying = np.flatnonzero(replicates["varying"].values).tolist()
    return sorted(varying, key=lambda i: (-free[i], -distance[names[i]]))


def estimators(replicates: xr.Dataset, column: int) -> list[str]:
    """The MLE, and the rivals that estimate this parameter."""
    given = ~np.isnan(replicates["rival"].values[..., column]).all(axis=(0, 1))
    return [MLE, *map(str, replicates["estimator"].values[given])]


def summary(replicates: xr.Dataset, z: float) -> pd.DataFrame:
    rows, asked = {}, {"rstar"} & set(replicates)
    for cell in cells(replicates):
        errors, se = cell.errors(), cell.values("se")
        with np.errstate(all="ignore"):
            wald, sandwich = (np.abs(errors.values) / x for x in (se, cell.values("sandwich_se")))
        measured = _accuracy(cell, errors) | {
            "mean_se": mean(se[np.isfinite(se)]),
            "cramer_rao_sd": cell.bound,
            "limit_sd": cell.limit_sd,
            "coverage_wald": covered_share(wald, z),
            "coverage_sandwich": covered_share(sandwich, z),
            "coverage_lr": covered_share(cell.values("lr"), z**2),
            **{f"coverage_{x}": covered_share(cell.values(x), z) for x in asked},
            "normal_distance": errors.distance,
            "failed": share(cell.status != STATUSES.index(Status.OK)),
        }
        rows[cell.n, cell.name] = _row(cell, errors, measured)
    return _frame(rows, ["n", "parameter"])


def rival_accuracy(replicates: xr.Dataset) -> pd.DataFrame:
    rows = {}
    for cell in cells(replicates):
        for name in estimators(replicates, cell.column):
            errors = cell.errors(name)
            measured = _accuracy(cell, errors) | {"cramer_rao_sd": cell.bound}
            rows[cell.n, cell.name, name] = _row(cell, errors, measured)
    return _frame(rows, ["n", "parameter", "estimator"])


def risks(replicates: xr.Dataset) -> pd.DataFrame:
    """The total squared error of each variable, for the estimators that give all its entries."""
    groups: dict[tuple[int, str], list[Cell]] = {}
    for cell in cells(replicates):
        variable = str(replicates["variable"].values[cell.column])
        groups.setdefault((cell.n, variable), []).append(cell)
    rows = {}
    for key, group in groups.items():
        losses = {
            name: sum((cell.errors(name).values ** 2 for cell in group), np.zeros(1))
            for name in estimators(replicates, group[0].column)
        }
        for name, loss in losses.items():
            both = np.isfinite(loss + losses[MLE])
            if not both.any():
                continue
            # The same data sets serve both, so their ratio is known better than either risk.
            base = losses[MLE][both]
            ratio = loss[both].mean() / base.mean()
            risk = mean(loss[np.isfinite(loss)])
            rows[(*key, name)] = {
                "risk": risk[0],
                "risk_mcse": risk[1],
                "ratio_to_mle": ratio,
                "ratio_to_mle_mcse": mean(loss[both] - ratio * base)[1] / base.mean(),
                "finite": int(np.isfinite(loss).sum()),
            }
    return _frame(rows, ["n", "variable", "estimator"])


def rates(replicates: xr.Dataset) -> pd.DataFrame:
    """The power r in RMSE = c / n**r, by least squares on the logarithms.

    It rests on the largest sizes that span a factor of ten, as the law is one for large n. Sizes
    at which over 1% of the estimates are not finite are left out, if two others remain.
    """
    rows = {}
    for column in np.flatnonzero(replicates["varying"].values):
        own = [Cell(replicates, row, int(column)) for row in range(replicates.sizes["n"])]
        for name in estimators(replicates, int(column)):
            errors = [cell.errors(name) for cell in own]
            rmse, mcse = np.array([x.rmse for x in errors]).T
            whole = np.array([x.finite.size >= 0.99 * x.values.size for x in errors]) & (rmse > 0)
            used = whole if whole.sum() >= 2 else rmse > 0
            if used.sum() >= 2:
                sizes = replicates["n"].values
                used &= sizes >= sizes[used & (10 * sizes <= sizes[used][-1])].max(initial=0)
                sizes = sizes[used]
                weights = np.linalg.pinv(np.column_stack([np.ones(sizes.size), -np.log(sizes)]))
                level, rate = weights @ np.log(rmse[used])
                rows[own[0].name, name] = {
                    "rate": rate,
                    "rate_mcse": np.linalg.norm(weights[1] * mcse[used] / rmse[used]),
                    "constant": np.exp(level),
                    "from_n": int(sizes[0]),
                }
    return _frame(rows, ["parameter", "estimator"])


def failures(replicates: xr.Dataset) -> pd.DataFrame:
    counts = [np.bincount(row, minlength=len(STATUSES))[:-1] for row in replicates["status"].values]
    index = pd.Index(replicates["n"].values, name="n")
    return pd.DataFrame(counts, index=index, columns=list(map(str, STATUSES[:-1])))


def _accuracy(cell: Cell, errors: Errors) -> dict[str, Measured]:
    doubt = cell.replicates["truth_mcse"].values[cell.column]
    bias, median = errors.bias, errors.median
    return {
        "bias": (bias[0], float(np.hypot(bias[1], doubt))),
        "median_bias": (median[0], float(np.hypot(median[1], doubt))),
        "sd": errors.sd,
        "rmse": errors.rmse,
        "efficiency": errors.efficiency(cell.bound),
    }


def _row(cell: Cell, errors: Errors, measured: Mapping[str, Measured]) -> dict[str, Any]:
    return (
        {"truth": cell.truth}
        | {name: value for name, (value, _) in measured.items()}
        | {"reps": errors.values.size, "finite": errors.finite.size}
        | {f"{name}_mcse": error for name, (_, error) in measured.items()}
    )


def _frame(rows: Mapping[tuple, Mapping[str, Any]], names: list[str]) -> pd.DataFrame:
    """The levels keep the model's order, so that pandas looks rows up without a warning."""
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    codes, levels = zip(*(pd.factorize(pd.Index(x)) for x in columns), strict=True)
    return pd.DataFrame(list(rows.values()), index=pd.MultiIndex(levels, codes, names=names))
