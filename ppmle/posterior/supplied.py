"""Posterior draws that a user already has, checked against the model and put in its order."""

from collections.abc import Iterator
from os import PathLike
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.bridge.arviz_groups import data_groups
from ppmle.bridge.density.density import Density
from ppmle.bridge.formula.design import formula_of
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import unconstrain
from ppmle.errors import DataError, ModelError
from ppmle.formatting import listed
from ppmle.netcdf import open_tree
from ppmle.numerics.objective import Floats, Objective
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.posterior.run import diagnose_tree

_MOST_DRAWS = 400
_LEAST_DRAWS = 8
# Between the two acceptance rates. Normal draws reach it when they are half an sd off centre.
_MOST_IMBALANCE = 0.3
_CHANCE = 4.0  # Monte Carlo errors that the imbalance must also exceed
_MOST_IMPOSSIBLE = 0.02  # of the draws; rounding can put a few beyond a boundary
_SAME_VALUE = 0.01, 1e-5  # a share of the sd and of the size, which single precision keeps to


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
    if (formula := formula_of(model)) is not None:
        draws = formula.completed(draws, free)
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
        _check_provenance(density, merged, diagnostics.table["ess_bulk"].min())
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


class _Move(NamedTuple):
    """The map x -> centre + (x - centre) * exp(stretch) + shift. One of the two is zero."""

    shift: Floats
    stretch: Floats
    gain: Floats  # each coordinate's part in the rise of the log-density


def _check_provenance(density: Density, draws: xr.Dataset, effective_size: float) -> None:
    """Raise a `ModelError` if the draws are plainly not of this posterior.

    Under the posterior, a Metropolis move and its inverse are accepted equally often. That is
    detailed balance, and it holds at kinks and boundaries too. Half of the draws suggest the moves
    that would most improve them, a shift and a stretch, and the other half try those moves both
    ways.
    """
    labels, space = density.quantities.labels, density.space
    # In order of draw, so that the two halves are the chains' early and late parts.
    total = draws.sizes["chain"] * draws.sizes["draw"]
    picked = np.unique(np.linspace(0, total - 1, _MOST_DRAWS).astype(int))
    at = np.unravel_index(picked, (draws.sizes["draw"], draws.sizes["chain"]))[::-1]
    values = {name: draws[name].to_numpy()[at] for name in labels.shapes if name in draws}
    with np.errstate(all="ignore"):
        points = unconstrain(space, values, density.shared)
        if (outside := np.isnan(points).mean(axis=0)).max() > _MOST_IMPOSSIBLE:
            raise _foreign(f"{space.labels.owners[outside.argmax()]} lies outside its support")
        if len(points[usable := np.isfinite(points).all(axis=1)]) < _LEAST_DRAWS:
            return
        _check_deterministics(density, points[usable], {k: x[usable] for k, x in values.items()})
        _check_balance(density, points[usable], effective_size)


def _check_deterministics(density: Density, points: Floats, given: dict[str, Floats]) -> None:
    own = density.quantities.labels.split(density.quantities.values(points))
    for name in (name for name in given if name not in density.space.labels.shapes):
        slack = _SAME_VALUE[0] * own[name].std(axis=0) + _SAME_VALUE[1] * np.abs(own[name]) + 1e-12
        if (np.mean(np.abs(own[name] - given[name]) > slack, axis=0) > 0.5).any():
            raise _foreign(f"{name} is not what this model computes from the other variables")


def _check_balance(density: Density, points: Floats, effective_size: float) -> None:
    objective = density.with_jacobian().objective()
    if np.mean(~np.isfinite(objective.value(points))) > _MOST_IMPOSSIBLE:
        raise _foreign("the model gives many of them no probability")
    early, late = np.array_split(points, 2)
    centre, count = early.mean(axis=0), np.minimum(len(late), effective_size / 2)
    angles = np.isin(density.space.labels.owners, density.space.angle_names)
    for move in _moves(objective, early - centre, centre, angles):
        imbalance = _acceptance(objective, late, centre, move, 1)
        imbalance -= _acceptance(objective, late, centre, move, -1)
        error = max(np.nanstd(imbalance), 0.5) / np.sqrt(count)
        if np.nanmean(imbalance) > np.maximum(_MOST_IMBALANCE, _CHANCE * error):
            gain, owners = np.abs(move.gain), np.array(density.space.labels.owners)
            name = listed(dict.fromkeys(owners[gain > gain.max() / 5].tolist()))
            how = "are spread otherwise than" if move.stretch.any() else "lie away from"
            raise _foreign(f"those of {name} {how} its posterior, by far more than chance allows")


def _moves(
    objective: Objective, offsets: Floats, centre: Floats, angles: np.ndarray
) -> Iterator[_Move]:
    """Each is long enough to change the log-density by about one."""
    slopes = objective.value_and_grad(centre + offsets)[1]
    pull, zero = slopes.mean(axis=0), np.zeros_like(centre)
    # Along the axes, which suits many coordinates, and by the covariance, which suits a ridge.
    for shift in (offsets.var(axis=0) * pull, offsets.T @ (offsets @ pull)):
        if size := np.sqrt(np.mean((slopes @ shift) ** 2)):
            yield _Move(shift / size, zero, shift * pull)
    rises = offsets * slopes + 1  # with the stretch's own Jacobian
    stretch = np.where(angles, 0.0, rises.mean(axis=0))  # a circle cannot be stretched
    if size := np.sqrt(np.mean((rises @ stretch) ** 2)):
        yield _Move(zero, stretch / size, stretch)


def _acceptance(
    objective: Objective, points: Floats, centre: Floats, move: _Move, sign: int
) -> Floats:
    moved = centre + (points - centre) * np.exp(sign * move.stretch) + sign * move.shift
    after = np.nan_to_num(objective.value(moved), nan=-np.inf, neginf=-np.inf)
    return np.exp(np.minimum(after - objective.value(points) + sign * move.stretch.sum(), 0))


def _foreign(evidence: str) -> ModelError:
    return ModelError(
        f"The draws in posterior do not belong to this model: {evidence}. They may be from another "
        "parameterisation, other priors or other data. Pass draws of this model, with "
        "prior='flat' if they were drawn so, or leave posterior= out."
    )
