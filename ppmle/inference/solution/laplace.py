"""Gaussian approximations on the unconstrained scale, and their draws."""

from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import check_count, stream
from ppmle.bridge.density.density import Density
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Angles
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.solve import Solution, solve
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats

_MOST_BULK = 25_000_000  # values: 200 MB


def posterior_mode(density: Density, start: Floats) -> Solution:
    """The centre of a posterior's Laplace approximation: its mode with the Jacobian included."""
    return solve(density.with_jacobian(), start)


def laplace_points(solution: Solution, count: int, rng: np.random.Generator) -> Floats:
    """Unconstrained Gaussian draws around a regular maximum."""
    if solution.status != Status.OK:
        findings = describe(solution, "density")
        raise NotApplicable(f"No Laplace approximation exists. {' '.join(findings)}")
    points = (
        solution.point + rng.standard_normal((count, solution.point.size)) @ solution.cov_factor.T
    )
    return solution.constrain(solution.density.objective(), points).starts


def laplace_tree(
    solution: Solution, draws: int, chains: int, random_seed: Any, *, bulk: bool = True
) -> xr.DataTree:
    """Draws mapped back to the declared scale, as an ArviZ posterior."""
    shape = check_count("chains", chains), check_count("draws", draws)
    points = laplace_points(solution, shape[0] * shape[1], stream(random_seed))
    dataset = draws_dataset(
        solution.density, points.reshape(*shape, -1), bulk=bulk, around=solution.angles
    )
    return xr.DataTree.from_dict({"posterior": dataset})


def check_draw_names(labels: Labels) -> None:
    """Refuse the names that ArviZ's layout of draws, and a netCDF file, cannot hold."""
    for name in (*labels.shapes, *labels.coords):
        if name in ("chain", "draw") or "/" in name:
            kind = "variable" if name in labels.shapes else "dim"
            why = "a slash separates groups" if "/" in name else "that is one of their dims"
            raise ModelError(
                f"The {kind} {name!r} cannot be stored with draws or in a netCDF file, where "
                f"{why}. Give it another name in the model."
            )


def draws_dataset(
    density: Density, points: Floats, *, bulk: bool = True, around: Angles | None = None
) -> xr.Dataset:
    """Declared variables at unconstrained points of shape (chain, draw, coordinates).

    Deterministics with an entry for each row are left out if they would take too much memory.
    """
    check_draw_names(density.quantities.labels)
    (chains, draws, size), points = points.shape, density.space.wrap(points, around)
    parts = [density.quantities]
    if bulk and 0 < density.bulk.labels.size * chains * draws <= _MOST_BULK:
        parts.append(density.bulk)
    datasets = [
        part.labels.dataset(
            part.values(points.reshape(-1, size)).reshape(chains, draws, -1), ("chain", "draw")
        )
        for part in parts
    ]
    return xr.merge(datasets).assign_coords(chain=np.arange(chains), draw=np.arange(draws))
