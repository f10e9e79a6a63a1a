"""How far the estimates move when one independent observation is left out."""

import numpy as np
import pandas as pd

from ppmle.bridge.checking.records import Record
from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.errors import NotApplicable
from ppmle.inference.information.scores import unit_scores
from ppmle.inference.resampling.refit import refit, replicate_estimates
from ppmle.inference.resampling.replicates import Units, reweighted
from ppmle.inference.solution.budget import affordable_refits
from ppmle.inference.solution.names import entry_index
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats, Indices

COOK, REFITTED = "cooks_distance", "refitted"
_MOST_WEIGHTS = 5e6  # in one batch of deletions


def influence_table(solution: Solution, refits: int | None = None) -> pd.DataFrame:
    """Each observation's score gives a first-order change. The largest are then refitted."""
    density = solution.density
    if solution.status not in (Status.OK, Status.BOUNDARY) or density.is_penalised:
        seen = "is penalised" if density.is_penalised else f"has status {str(solution.status)!r}"
        raise NotApplicable(
            f"Influence is measured in the standard errors of an MLE, and this fit {seen}."
        )
    units, factor = Units.of(density, "Influence"), solution.cov_factor
    entries = np.flatnonzero(density.parameters & (solution.se > 0))
    steps = unit_scores(density, solution.point, factor)
    changes = steps @ (solution.slopes[entries] @ factor).T
    # The first-order change misses the rise in leverage, which matters most for the largest.
    largest = np.argsort(-(steps**2).sum(axis=1), kind="stable")
    chosen = largest[units.weights(density)[largest] > 0]
    chosen = chosen[: affordable_refits(density) if refits is None else refits]
    size = max(int(_MOST_WEIGHTS // len(steps)), 1)
    for first in range(0, chosen.size, size):
        batch = chosen[first : first + size]
        points, estimates = _without(solution, units, batch)
        steps[batch] = (solution.point - points) @ np.linalg.pinv(factor).T
        changes[batch] = (solution.estimate - estimates)[:, entries]
    table = pd.DataFrame(
        changes / solution.se[entries], _labels(density, len(steps)), entry_index(solution, entries)
    )
    distances = (steps**2).sum(axis=1) / max(int(factor.any(axis=0).sum()), 1)
    table.insert(0, COOK, np.where(np.isinf(changes).any(axis=1), np.inf, distances))
    table.insert(1, REFITTED, np.isin(np.arange(len(steps)), chosen))
    return table.rename_axis(columns=None)


@np.errstate(all="ignore")
def _without(solution: Solution, units: Units, left_out: Indices) -> tuple[Floats, Floats]:
    """The maxima and the estimates. A row with a frequency weight loses one of its copies."""
    weights = np.tile(units.weights(solution.density), (left_out.size, 1))
    weights[np.arange(left_out.size), left_out] -= 1
    batch = reweighted(solution.density, units, np.maximum(weights, 0))
    maxima = refit(solution, batch)
    estimates = replicate_estimates(batch, maxima, solution.fixed).estimate
    failed = np.where(maxima.found, 0.0, np.nan)[:, None]
    return maxima.point + failed, estimates + failed


def _labels(density: Density, count: int) -> pd.Index:
    """The rows' coords where the model has them. A group goes by its effect or its first row."""
    unnamed = pd.RangeIndex(count, name="group" if density.is_marginal else "observation")
    if not density.data.responses or not (record := Record.of(density, 0)).values.ndim:
        return unnamed
    seen = np.isfinite(record.values).reshape(len(record.values), -1)
    rows = record.labels[seen.any(axis=1)]
    if not isinstance(density, MarginalDensity):
        return rows if len(rows) == count else unnamed
    if (named := _effect_labels(density)) is not None:
        return named
    firsts = np.unique(density.arrangement.observations, return_index=True)[1]
    if firsts.max() >= seen.sum():
        return unnamed
    return record.labels[np.nonzero(seen)[0][firsts]].rename(f"group of {rows.name}")


def _effect_labels(density: MarginalDensity) -> pd.Index | None:
    """The coords of an axis of the effects that has one entry for each group, if one has."""
    (structure, groups, *_), labels = density.arrangement, density.joint.space.labels
    owners = groups.parts.labels[structure.variables.labels]
    for rv in density.target.joint.effects:
        place = labels.slices[rv.name]
        own = owners[place.start - density.space.size : place.stop - density.space.size]
        for dim, index in zip(
            labels.dims[rv.name], np.indices(labels.shapes[rv.name]), strict=True
        ):
            pairs = np.unique([own, index.ravel()], axis=1)
            pairs = pairs[:, pairs[0] < groups.count]
            if (
                np.array_equal(pairs[0], np.arange(groups.count))
                and len({*pairs[1]}) == groups.count
            ):
                name = dim.removesuffix("__factor_dim").replace("_dim_0", "")
                return pd.Index(labels.coords[dim], name=name, tupleize_cols=False)[pairs[1]]
    return None
