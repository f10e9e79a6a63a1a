"""A study as a netCDF file. docs/studies.md gives the layout, which is a promise to users."""

from importlib.metadata import version
from pathlib import Path

import xarray as xr

from ppmle.comparison.storage import read_format
from ppmle.files import atomic_write

FORMAT_VERSION = 1  # raised only for a change that an older reader would misread


def as_tree(replicates: xr.Dataset, estimates: xr.Dataset) -> xr.DataTree:
    attrs = {
        "ppmle_format": "study",
        "ppmle_format_version": FORMAT_VERSION,
        "ppmle_version": version("ppmle"),
    }
    groups = {"/": xr.Dataset(attrs=attrs), "estimates": estimates, "replicates": replicates}
    return xr.DataTree.from_dict(groups)


def write(path: Path, replicates: xr.Dataset, estimates: xr.Dataset) -> None:
    # netCDF has no mixed or categorical labels.
    plain = {
        name: [str(label) for label in index.values]
        for name, index in estimates.coords.items()
        if index.dtype.kind not in "iufbMU"
    }
    with atomic_write(path) as temporary:
        as_tree(replicates, estimates.assign_coords(plain)).to_netcdf(temporary, engine="h5netcdf")


def read(path: Path) -> tuple[xr.Dataset, xr.Dataset]:
    """The groups `replicates` and `estimates`."""
    tree = read_format(path, "study", FORMAT_VERSION)
    return tree["replicates"].to_dataset(), tree["estimates"].to_dataset()
