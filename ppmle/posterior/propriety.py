"""Refuses a flat-prior posterior that has infinite mass.

A mode proves nothing: two observations give a normal's flat-prior posterior a mode, and no finite
integral. So each parameter's marginal density, by Laplace's method, is followed far into its tails.
Where there are many, a straight line along every tail picks out those to follow.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ppmle.arguments import warn
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import MOST_PARAMETERS
from ppmle.errors import ConvergenceError, NotApplicable, SamplingWarning
from ppmle.formatting import listed
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.solve import solve
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.local import maximise
from ppmle.posterior.columns import Columns
from ppmle.posterior.initialise import Initialisation
from ppmle.posterior.tails import Subspace, Tails, are_heavy, straight_falls

_MOST_FOLLOWED, _MOST_TOGETHER = 48, 100  # tails, and coordinates, for whole Hessians at each step
_MOST_IN_BLOCKS, _BLOCK = 16, 20  # tails, and coordinates beside each, where that is too slow
_MOST_FOR_ONE_TAIL = 1000  # coordinates, for the one tail that is then followed with them all
_PART = 200  # coordinates at a time, of more than can be maximised over together
_REMEDY = "Use prior='declared', with a proper prior on it, or more data."


def check_proper(
    density: Density, start: Floats, initial: Initialisation, effects: Collection[str]
) -> None:
    """Raise `NotApplicable`, naming the cause. `effects` are the variables that keep a prior."""
    owners = np.array(density.space.labels.owners)
    flat, objective = ~np.isin(owners, list(effects)), density.objective()
    scales = np.linalg.norm(initial.cov_factor.reshape(start.size, -1), axis=1)
    # Off the round values at which coordinates can seem to have no bearing on each other.
    centre = initial.centres[0] + 0.1 * scales * np.cos(np.arange(start.size))
    centre = centre if np.isfinite(objective.value(centre[None])[0]) else initial.centres[0]
    # Beside effects, the joint density can grow without limit along a scale, which is then held.
    movable = ~(flat & _is_transformed(density)) | flat.all()
    with np.errstate(all="ignore"):
        if initial.mode is None and flat.all() and start.size <= MOST_PARAMETERS:
            _check_mode(density, start)
        elif initial.mode is None:
            _check_conditional_modes(density, centre, flat & movable)
        tails = _tails(density, np.flatnonzero(flat), scales)
        falls = straight_falls(objective, centre, tails)
        if start.size <= _MOST_TOGETHER:
            tails = tails[_suspects(tails, falls, initial.cov_factor)]
            heavy = tails[are_heavy(objective, np.tile(centre, (len(tails), 1)), tails, movable)]
        else:
            heavy = _heavy_in_blocks(objective, centre, tails, falls, flat, movable)
    if len(heavy):
        names = listed(dict.fromkeys(owners[np.sort(heavy.coordinate)].tolist()))
        raise NotApplicable(
            f"Under flat priors the posterior is improper: far from its peak, the likelihood falls "
            f"off too slowly in {names} to have a finite integral. Either there are too few "
            f"observations, or the model tends to a simpler one that also fits. {_REMEDY}"
        )


def check_stayed(density: Density, points: Floats) -> None:
    """Refuse draws that ran away: the last sign of an improper posterior."""

    @np.errstate(all="ignore")
    def ran_off(values: Floats) -> Flags:
        lower, upper = np.quantile(values, [0.25, 0.75], axis=1)
        return ~(np.abs(values).max(axis=(0, 1)) < 1e100) | ((upper - lower).max(axis=0) > 1e25)

    gone = Columns.of([points]).summarise(ran_off)
    if gone.any():
        names = listed(dict.fromkeys(np.array(density.space.labels.owners)[gone].tolist()))
        raise NotApplicable(
            f"The posterior is improper: the draws of {names} ran off without limit. Give it a "
            "proper prior, and sample under the declared priors."
        )


def _check_mode(density: Density, start: Floats) -> None:
    """With the Jacobian in, even a maximum on the boundary of the support has moved inside it."""
    try:
        mode = solve(density, start, explore=False)
    except ConvergenceError:
        return
    if mode.status in (Status.OK, Status.NONREGULAR):
        return
    loose = mode.maxima.unidentified[0]
    if mode.maxima.unbounded[0] and not loose.any():
        raise _improper(describe(mode, "density")[0])
    raise _not_confined(density, np.flatnonzero(loose))


def _check_conditional_modes(density: Density, centre: Floats, movable: Flags) -> None:
    """Ridges and separation among these coordinates show with all the others held."""
    coordinates = np.flatnonzero(movable)
    if coordinates.size > MOST_PARAMETERS:
        warn(
            f"With over {MOST_PARAMETERS:,} flat parameters, a ridge that joins distant ones, as "
            "collinear predictors make, cannot be ruled out. It would show in R-hat.",
            SamplingWarning,
        )
    width = MOST_PARAMETERS if coordinates.size <= MOST_PARAMETERS else _PART
    for first in range(0, coordinates.size, width):
        block = coordinates[None, first : first + width]
        maxima = maximise(Subspace(density.objective(), centre, block), centre[block], rounds=2)
        if maxima.found[0] and (loose := maxima.unidentified).any():
            raise _not_confined(density, block[loose])


def _not_confined(density: Density, coordinates: Indices) -> NotApplicable:
    names = dict.fromkeys(density.space.labels.owners[i] for i in coordinates)
    return _improper(f"the likelihood does not confine {listed(names)}.")


def _improper(cause: str) -> NotApplicable:
    return NotApplicable(
        f"Under flat priors the posterior is improper: {cause} ppmle.fit_mle shows why. {_REMEDY}"
    )


def _is_transformed(density: Density) -> Flags:
    graphs, owners = density.space.graphs, density.space.labels.owners
    return np.array([graphs.transforms[graphs.model[name]] is not None for name in owners])


def _tails(density: Density, coordinates: Indices, scales: Floats) -> Tails:
    bounded = _is_transformed(density)
    both = np.repeat(coordinates, 2)
    return Tails(both, np.tile([-1.0, 1.0], coordinates.size), bounded[both], scales[both])


def _suspects(tails: Tails, falls: Floats, cov_factor: Floats) -> Indices:
    """Those that fall slowest along a line, in turn with those that a line may misjudge."""
    # Scales and shapes first. Of many coefficients, the least determined have the longest tails.
    inflation = tails.se * np.linalg.norm(np.linalg.pinv(cov_factor), axis=0)[tails.coordinate]
    orders = np.argsort(falls, kind="stable"), np.lexsort((-inflation, ~tails.logged))
    return _in_turn(*orders)[:_MOST_FOLLOWED]


def _heavy_in_blocks(
    objective: Objective, centre: Floats, tails: Tails, falls: Floats, flat: Flags, movable: Flags
) -> Tails:
    """Each suspect is followed with the coordinates that it bears on most."""
    slowest = np.argsort(falls, kind="stable")
    # With nearly as many parameters as observations, all of them widen with the error's scale.
    if falls[slowest[0]] < flat.sum() + 2 and flat.all() and flat.size <= _MOST_FOR_ONE_TAIL:
        first = tails[slowest[:1]]
        if are_heavy(objective, centre[None], first, movable)[0]:
            return first
    tails = tails[_in_turn(slowest, np.flatnonzero(tails.logged))[:_MOST_IN_BLOCKS]]
    before = objective.value_and_grad(centre[None])[1]
    changes = np.abs(objective.value_and_grad(tails.points(centre, 0))[1] - before)
    blocks = []
    for coordinate, change in zip(tails.coordinate, changes, strict=True):
        order = np.argsort(-change, kind="stable")
        order = order[(order != coordinate) & movable[order]]
        blocks.append([coordinate, *_in_turn(order, order[flat[order]])[: _BLOCK - 1]])
    # A tail of a held scale has one more coordinate to choose from than the others.
    table = np.array([block[: min(map(len, blocks))] for block in blocks])
    within = replace(tails, coordinate=np.zeros_like(tails.coordinate))
    return tails[are_heavy(Subspace(objective, centre, table), centre[table], within, True)]


def _in_turn(first: Indices, second: Indices) -> Indices:
    """The best of one ranking, then of the other, and so on, without repeats."""
    places = np.concatenate([np.arange(len(first)), np.arange(len(second))])
    return pd.unique(np.concatenate([first, second])[np.argsort(places, kind="stable")])
