"""A study as a netCDF file. docs/studies.md gives the layout, which is a promise to users."""

from importlib.metadata import version
from pathlib import Path

import xarray as xr

from ppmle.errors import DataError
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
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
    except (OSError, ValueError) as error:
        reason = "it is not a netCDF file" if path.is_file() else "there is no such file"
        raise DataError(f"Cannot read a study from {path}: {reason}.") from error
    if (kind := tree.attrs.get("ppmle_format")) != "study":
        holds = f"it holds a {kind}" if kind else "Study.save did not write it"
        raise DataError(f"Cannot read a study from {path}: {holds}.")
    if (found := tree.attrs["ppmle_format_version"]) > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {found}, from ppmle {tree.attrs['ppmle_version']}, and "
            f"this one reads up to {FORMAT_VERSION}. Upgrade ppmle."
        )
    return tree["replicates"].to_dataset(), tree["estimates"].to_dataset()
