"""A comparison as a netCDF file. docs/reports.md gives the layout, which is a promise to users."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.errors import DataError
from ppmle.files import atomic_write

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

FORMAT_VERSION = 1  # raised only for a change that an older reader would misread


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
            groups[name] = _as_dataset(table)
    attrs = {
        "ppmle_format": "comparison",
        "ppmle_format_version": FORMAT_VERSION,
        "ppmle_version": version("ppmle"),
        "verdict": comparison.verdict,
        "ci_prob": comparison.ci_prob,
        "prior": comparison.prior,
        "random_seed": comparison.random_seed,
        "pareto_k": comparison.pareto_k,
    }
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)


_OWN = (
    *("laplace", "mle_laplace", "mle", "mle_se", "map", "map_se"),
    *("summary", "intervals", "normality", "gaps", "tests", "omitted"),
    *("shrinkage", "covariances", "risks", "losses"),
)


def write(comparison: "Comparison", path: Path) -> None:
    tree = as_tree(comparison).map_over_datasets(_storable)
    with atomic_write(path) as temporary:
        tree.to_netcdf(temporary, engine="h5netcdf")


def read_format(path: str | PathLike, what: str, newest: int) -> xr.DataTree:
    """A file that holds a "comparison" or a "study", in a version that can be read."""
    tree = open_tree(path)
    if (kind := tree.attrs.get("ppmle_format")) != what:
        holds = f"it holds a {kind}" if kind else f"{what.capitalize()}.save did not write it"
        raise DataError(f"Cannot read a {what} from {path}: {holds}.")
    if (found := tree.attrs["ppmle_format_version"]) > newest:
        raise DataError(
            f"{path} has format version {found}, from ppmle {tree.attrs['ppmle_version']}, and "
            f"this one reads up to {newest}. Upgrade ppmle."
        )
    return tree


def open_tree(path: str | PathLike) -> xr.DataTree:
    """Any netCDF tree, read whole so that the file is closed again."""
    path = Path(path).expanduser()
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            return opened.load()
    except (OSError, ValueError) as error:
        reason = "it is not a netCDF file" if path.is_file() else "there is no such file"
        raise DataError(f"Cannot read {path}: {reason}.") from error


def _as_dataset(table: pd.DataFrame) -> xr.Dataset:
    """Unlike `to_xarray`, this takes labels that repeat."""
    dim = str(table.index.name or "row")
    columns = {name: (dim, _plain(column.to_numpy())) for name, column in table.items()}
    return xr.Dataset(columns, {dim: _plain(table.index.to_numpy())})


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF has no mixed or categorical labels, and no None, flag or dict as an attribute."""
    dataset = dataset.copy().drop_encoding()
    for dim, index in dataset.indexes.items():
        if isinstance(index, pd.MultiIndex):
            dataset = dataset.drop_vars([dim, *index.names], errors="ignore")
        if dim in dataset.dims and (isinstance(index, pd.MultiIndex) or _is_text(index)):
            dataset = dataset.assign_coords({dim: np.array([str(x) for x in index])})
    dataset.attrs = _plain_attributes(dataset.attrs)
    return dataset


def _is_text(index: pd.Index) -> bool:
    return not isinstance(index.dtype, np.dtype) or index.dtype.kind not in "iufbM"


def _plain(values: np.ndarray) -> np.ndarray:
    return values.astype(str) if values.dtype == object else values


def _plain_attributes(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        k: str(x) if x is None or isinstance(x, bool | np.bool_ | dict) else x
        for k, x in attrs.items()
    }
