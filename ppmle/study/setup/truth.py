"""The values at which data are drawn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.model.labels import by_name
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.resampling.refit import Truth
from ppmle.inference.solution.constraints import Fixed, constrain
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.restricted import choose_pivots

_NUDGE = 1e-13  # a value on the boundary has no unconstrained point; this near will do
_AGREEMENT = 1e-6  # relative: values that were typed with six or seven digits still agree


def settle_truth(
    density: Density,
    given: Mapping[str, Any] | None,
    base: Truth | Callable[[], Solution],
    *,
    fixed: Fixed | None = None,
    argument: str = "truth",
) -> Truth:
    """The `given` variables, entries or Deterministics, with all else at `base`.

    That is another truth, or a function that gives the MLE if it should be needed.
    """
    labels = density.quantities.labels
    named = _named(density, given, argument)
    wanted = Fixed.parse(density, named, argument)
    arrays = labels.split(labels.flatten(named, argument))
    if fixed is not None:  # a value that is held is true as well
        rest = ~np.isin(fixed.entries, wanted.entries)
        entries = np.r_[wanted.entries, fixed.entries[rest]]
        wanted = Fixed(entries, np.r_[wanted.values, fixed.values[rest]])
    whole = {name: arrays[name] for name in named if name in density.space.labels.shapes}
    loose = np.ones(density.space.size, bool)
    for name in whole:
        loose[density.space.labels.slices[name]] = False

    point, values = density.start(), np.full(labels.size, np.nan)
    boundary = np.zeros(point.size, bool)
    if isinstance(base, Truth):
        point, boundary = base.point, (base.point != base.start) & loose
    elif loose.any():
        solution = base()
        unsettled = np.isin(solution.state, [State.INFINITE, State.UNDETERMINED])
        unsettled[wanted.entries] = False
        if (unsettled & density.parameters).any() or solution.maxima.unbounded[0]:
            raise _no_default(solution, argument)
        point, boundary = solution.point.copy(), (solution.maxima.recession[0] != 0) & loose
        if not named:
            values = solution.estimate.copy()
    if whole:
        point, nudged = _placed(density, point, whole, argument)
        boundary |= nudged
    before, point = point, _meet(density, point, loose, wanted, argument)
    boundary &= point == before
    values = np.where(np.isnan(values), density.quantities.values(point[None])[0], values)
    if isinstance(base, Truth):  # rather than what rounding has made of the same values
        values = np.where(np.isclose(values, base.values, 1e-12, 0), base.values, values)
    values[wanted.entries] = wanted.values
    if fixed is not None and not np.allclose(values[fixed.entries], fixed.values, atol=0):
        raise ModelError(
            f"{argument} and fixed disagree, so the fitted model is wrong. To study that, pass the "
            "model as data_from too."
        )
    return Truth(point, values, np.where(boundary, density.start(), point))


def _named(density: Density, given: Mapping[str, Any] | None, argument: str) -> dict[str, Any]:
    """Leaves out what a whole `fit.estimate` or a file's TRUTH holds besides the parameters."""
    model, shapes = density.target.graphs.model, density.quantities.labels.shapes
    latent = {v.name for v in model.free_RVs + model.deterministics} - set(shapes)
    named = by_name(given, argument, density.quantities.labels.entries[0])
    kept = {name: value for name, value in named.items() if name not in latent}
    if named and not kept:
        raise ModelError(
            f"{argument} gives only {listed(named)}, which the parameters determine or which each "
            f"data set draws afresh. Give values for {listed(density.space.labels.shapes)}."
        )
    return kept


def _no_default(solution: Solution, argument: str) -> ModelError:
    names = listed(solution.density.space.labels.shapes)
    return ModelError(
        f"The MLE has status {solution.status!r}, so it cannot stand in for the true values. Give "
        f"{argument} a value for each of {names}."
    )


def _placed(
    density: Density, point: Floats, whole: Mapping[str, Any], argument: str
) -> tuple[Floats, np.ndarray]:
    """The point with these variables set, and which of its coordinates lie on a boundary."""
    labels, space = density.quantities.labels, density.space
    declared = labels.split(density.quantities.values(point[None])[0])
    values = {name: declared[name] for name in space.labels.shapes} | dict(whole)
    inside = labels.split(density.quantities.values(density.start()[None])[0])

    def nudged(share: float) -> Floats:
        moved = {k: x + share * (inside[k] - np.asarray(x, float)) for k, x in values.items()}
        return density.start(moved, argument)

    try:
        return density.start(values, argument), np.zeros(point.size, bool)
    except ModelError as outside:
        try:
            near, further = nudged(_NUDGE), nudged(100 * _NUDGE)
        except ModelError:
            raise outside from None
    return near, np.abs(near - further) > 1


def _meet(
    density: Density, point: Floats, loose: np.ndarray, wanted: Fixed, argument: str
) -> Floats:
    """Move the `loose` coordinates until the wanted entries have their values."""
    quantities = density.quantities

    def missed(point: Floats, tolerance: float) -> tuple[Indices, Floats]:
        values = quantities.values(point[None])[0, wanted.entries]
        close = np.isclose(values, wanted.values, rtol=tolerance, atol=1e-4 * tolerance)
        return np.flatnonzero(~close), values

    if missed(point, _AGREEMENT / 10)[0].size:
        # A symmetric matrix or a simplex states some values twice, and those are only checked.
        slopes = quantities.slopes(point[None])[1][0, wanted.entries]
        kept = choose_pivots(slopes, loose * 1.0) >= 0
        held = wanted.entries[None, kept], wanted.values[None, kept]
        point = constrain(
            density, density.objective(), point[None], *held, scales=loose * 1.0
        ).starts[0]
    wrong, values = missed(point, _AGREEMENT)
    if wrong.size:
        name, value = quantities.labels.entries[wanted.entries[wrong[0]]], wanted.values[wrong[0]]
        raise ModelError(
            f"{argument} gives {name} = {value:g}, but its support and the other values make it "
            f"{values[wrong[0]]:g}. Leave it out, or make them agree."
        )
    return point
