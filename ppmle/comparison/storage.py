"""A comparison as a netCDF file. docs/reports.md gives the layout, which is a promise to users."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from ppmle.netcdf import Format, table_dataset

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

FORMAT = Format("comparison", 1)


@dataclass(frozen=True, eq=False, repr=False)
class SavedComparison:
    """A comparison read from a file: its tables and draws, with no model behind them."""

    tree: xr.DataTree

    @property
    def verdict(self) -> str:
        return str(self.tree.attrs["verdict"])

    @property
    def ci_prob(self) -> float:
        return float(self.tree.attrs["ci_prob"])

    @property
    def omitted(self) -> dict[str, str]:
        return self._table("omitted")["reason"].to_dict() if "omitted" in self.tree.children else {}

    def summary(self) -> pd.DataFrame:
        return self._table("summary")

    def intervals(self) -> pd.DataFrame:
        return self._table("intervals")

    def normality(self) -> pd.DataFrame:
        return self._table("normality")

    def gaps(self) -> pd.DataFrame:
        return self._table("gaps")

    def tests(self) -> pd.DataFrame:
        return self._table("tests")

    def risks(self) -> pd.DataFrame:
        return self._table("risks")

    def losses(self) -> pd.DataFrame:
        return self._table("losses")

    def to_datatree(self) -> xr.DataTree:
        return self.tree.copy()

    def __repr__(self) -> str:
        return f"<Comparison saved by ppmle {self.tree.attrs['ppmle_version']}>\n{self.verdict}"

    def _table(self, name: str) -> pd.DataFrame:
        if name not in self.tree.children:
            return pd.DataFrame()
        return self.tree[name].to_dataset().to_dataframe()


def as_tree(comparison: "Comparison") -> xr.DataTree:
    """ArviZ's groups as they are, and beside them a group for each result of ppmle's."""
    groups: dict[str, xr.Dataset] = {}
    if comparison.posterior is not None:
        children = comparison.posterior.children
        groups |= {name: x.to_dataset() for name, x in children.items() if name not in _OWN}
    draws = comparison.draws()
    for group, method in (("laplace", "Laplace"), ("mle_laplace", "MLE")):
        if method in draws:
            groups[group] = draws[method]["posterior"].to_dataset()
    for name, fit in (("mle", comparison.mle), ("map", comparison.map)):
        if fit is not None:
            figures = {
                k: getattr(fit, k) for k in ("status", "loglik", "n_obs", "n_params", "aic", "bic")
            }
            sentences = {"findings": "\n".join(fit.findings), "ledger": "\n".join(fit.ledger)}
            groups[name] = fit.estimate.assign_attrs(figures | sentences)
            groups[f"{name}_se"] = fit.se().drop_attrs()
    groups |= comparison.lineup.shrunk.datasets(comparison.lineup.labels)
    omitted = pd.DataFrame({"reason": comparison.omitted}).rename_axis("part")
    for name, table in (comparison.tables() | {"omitted": omitted}).items():
        if len(table):
            groups[name] = table_dataset(table)
    return FORMAT.tree(
        groups,
        verdict=comparison.verdict,
        ci_prob=comparison.ci_prob,
        prior=comparison.prior,
        random_seed=comparison.random_seed,
        pareto_k=comparison.pareto_k,
    )


_OWN = (
    *("laplace", "mle_laplace", "mle", "mle_se", "map", "map_se"),
    *("summary", "intervals", "normality", "gaps", "tests", "omitted"),
    *("shrinkage", "covariances", "risks", "losses"),
)
