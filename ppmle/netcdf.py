"""Reads and writes the netCDF files of comparisons and studies."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.errors import DataError, ModelError
from ppmle.files import atomic_write


@dataclass(frozen=True)
class Format:
    """A kind of file. Its version rises only for a change that an older reader would misread."""

    kind: str  # "comparison" or "study"
    version: int

    def tree(self, groups: Mapping[str, xr.Dataset], **attrs: Any) -> xr.DataTree:
        """The groups, under a root whose attributes say what the file is."""
        stamp = {
            "ppmle_format": self.kind,
            "ppmle_format_version": self.version,
            "ppmle_version": version("ppmle"),
        }
        for name in (x for group in groups.values() for x in group.variables if "/" in str(x)):
            raise ModelError(
                f"The name {name!r} cannot be stored in a netCDF file, where a slash separates "
                "groups. Give it another name in the model."
            )
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=stamp | attrs), **groups})

    def read(self, path: str | PathLike) -> xr.DataTree:
        """A file of this kind, in this version or an earlier one."""
        tree = open_tree(path)
        if (kind := tree.attrs.get("ppmle_format")) != self.kind:
            verb = f"{self.kind.capitalize()}.save"
            holds = f"it holds a {kind}" if kind else f"{verb} did not write it"
            raise DataError(f"Cannot read a {self.kind} from {path}: {holds}.")
        if (found := tree.attrs["ppmle_format_version"]) > self.version:
            raise DataError(
                f"{path} has format version {found}, from ppmle {tree.attrs['ppmle_version']}, and "
                f"this one reads up to {self.version}. Upgrade ppmle."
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


def write_tree(tree: xr.DataTree, path: Path) -> None:
    """Replace `path` whole, or not at all."""
    # In memory first: HDF5 crashes the process if the disk fills while it holds the file. And a
    # copy, since a view of the buffer that a traceback keeps alive crashes Python's collector.
    content = bytes(tree.map_over_datasets(_storable).to_netcdf(engine="h5netcdf"))
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def table_dataset(table: pd.DataFrame) -> xr.Dataset:
    """A variable for each column. Unlike `to_xarray`, this takes labels that repeat."""
    dim = str(table.index.name or "row")
    columns = {name: (dim, _plain(column.to_numpy())) for name, column in table.items()}
    return xr.Dataset(columns, {dim: _plain(table.index.to_numpy())})


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF has no mixed or categorical labels, and no None, flag, enum or dict attribute."""
    dataset = dataset.copy().drop_encoding()
    for dim, index in dataset.indexes.items():
        if isinstance(index, pd.MultiIndex):
            dataset = dataset.drop_vars([dim, *index.names], errors="ignore")
        if dim in dataset.dims and (isinstance(index, pd.MultiIndex) or _is_text(index)):
            dataset = dataset.assign_coords({dim: np.array([str(x) for x in index])})
    dataset.attrs = {
        k: str(x) if x is None or isinstance(x, str | bool | np.bool_ | dict) else x
        for k, x in dataset.attrs.items()
    }
    return dataset


def _is_text(index: pd.Index) -> bool:
    return not isinstance(index.dtype, np.dtype) or index.dtype.kind not in "iufbM"


def _plain(values: np.ndarray) -> np.ndarray:
    return values.astype(str) if values.dtype == object else values
