"""Posterior draws that a user already has, checked against the model and put in its order."""

from os import PathLike

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.bridge.arviz_groups import data_groups
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.labels import Labels
from ppmle.errors import DataError, ModelError
from ppmle.naming import listed
from ppmle.netcdf import open_tree
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.posterior.provenance import check_provenance
from ppmle.posterior.run import diagnose_tree


def given_posterior(
    posterior: object, model: pm.Model, labels: Labels, density: Density | None
) -> tuple[xr.DataTree, Diagnostics]:
    """A tree whose `posterior` has dims (chain, draw, ...) like `labels`, and its diagnostics."""
    free = [rv.name for rv in model.free_RVs if rv.name in labels.shapes]
    observed = data_groups(density).get("observed_data") if density else None
    tree = _as_tree(posterior)
    draws = tree["posterior"].to_dataset()
    if not {"chain", "draw"} <= set(draws.dims):
        raise ModelError(
            f"posterior has dims {listed(map(str, draws.dims))}; it needs chain and draw."
        )
    if absent := [name for name in free if name not in draws]:
        raise ModelError(
            f"posterior has no draws of {listed(absent)}, only of {listed(map(str, draws))}. Pass "
            "draws of this model, or leave posterior= out."
        )
    if observed is not None and "observed_data" in tree.children:
        _check_same_data(tree["observed_data"].to_dataset(), observed)
    template = labels.dataset(np.zeros(labels.size))
    aligned = {str(k): _aligned(draws[k], template[k]) for k in template if k in draws}
    groups = {name: child.to_dataset() for name, child in tree.children.items()}
    rest = draws.drop_vars(list(aligned))
    clash = [name for name, x in rest.items() if set(x.dims) & set(template.dims)]
    merged = xr.Dataset(aligned, attrs=draws.attrs).assign(rest.drop_vars(clash).data_vars)
    tree = xr.DataTree.from_dict(groups | {"posterior": merged})
    diagnostics = diagnose_tree(
        model, tree, [rv.name for rv in model.free_RVs if rv.name in merged]
    )
    if density is not None:
        check_provenance(density, merged, diagnostics.table["ess_bulk"].min())
    return tree, diagnostics


def _as_tree(posterior: object) -> xr.DataTree:
    if isinstance(posterior, str | PathLike):
        posterior = open_tree(posterior)
    if isinstance(posterior, xr.DataTree) and "posterior" not in posterior.children:
        posterior = posterior.to_dataset() if posterior.has_data else posterior
    if isinstance(posterior, xr.Dataset):
        return xr.DataTree.from_dict({"posterior": posterior})
    if isinstance(posterior, xr.DataTree) and "posterior" in posterior.children:
        return posterior
    raise ModelError(
        f"posterior is a {type(posterior).__name__} with no posterior group. Pass what pm.sample "
        "or ppmle.sample returns, or the path of its .nc file."
    )


def _aligned(draws: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Matched by dims and coords where the names agree, and by position where they do not."""
    named = set(like.dims) == set(draws.dims) - {"chain", "draw"}
    draws = draws.transpose("chain", "draw", *(like.dims if named else [...]))
    if draws.shape[2:] != like.shape:
        raise ModelError(
            f"posterior has {like.name} with shape {draws.shape[2:]}, and the model's is "
            f"{like.shape}. Pass draws of this model."
        )
    for dim in like.dims if named else ():
        have, want = draws.get_index(dim), like.get_index(dim)
        if have.is_unique and set(have) == set(want):
            draws = draws.sel({dim: want})
    if not np.isfinite(draws).all():
        raise DataError(f"The draws of {like.name} in posterior are not all finite.")
    coords = {"chain": draws["chain"], "draw": draws["draw"], **like.coords}
    return xr.DataArray(draws.to_numpy(), coords, ("chain", "draw", *like.dims))


def _check_same_data(theirs: xr.Dataset, ours: xr.Dataset) -> None:
    for name in ours.keys() & theirs.keys():
        a, b = (np.sort(x[name].to_numpy(), axis=None) for x in (theirs, ours))
        if a.shape != b.shape or not np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True):
            raise DataError(
                f"posterior was drawn for other values of {name} than the model now has. Sample "
                "again, or leave posterior= out."
            )
