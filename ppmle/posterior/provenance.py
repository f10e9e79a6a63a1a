"""Whether draws that a user supplies can have come from this model's posterior.

Under the posterior, a Metropolis move and its inverse are accepted equally often. That is detailed
balance, and it holds at kinks and boundaries too. Half of the draws suggest the moves that would
most improve them, a shift and a stretch, and the other half try those moves both ways.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from ppmle.bridge.density.density import Density
from ppmle.bridge.model.space import unconstrain
from ppmle.errors import ModelError
from ppmle.naming import listed
from ppmle.numerics.objective import Floats, Objective

_MOST_DRAWS = 400
_LEAST_DRAWS = 8
# Between the two acceptance rates. Normal draws reach it when they are half an sd off centre.
_MOST_IMBALANCE = 0.3
_CHANCE = 4.0  # Monte Carlo errors that the imbalance must also exceed
_MOST_IMPOSSIBLE = 0.02  # of the draws; rounding can put a few beyond a boundary
_SAME_VALUE = 0.01, 1e-5  # a share of the sd and of the size, which single precision keeps to


class _Move(NamedTuple):
    """The map x -> centre + (x - centre) * exp(stretch) + shift. One of the two is zero."""

    shift: Floats
    stretch: Floats
    gain: Floats  # each coordinate's part in the rise of the log-density


def check_provenance(density: Density, draws: xr.Dataset, effective_size: float) -> None:
    """Raise a `ModelError` if the draws are plainly not of this posterior."""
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
