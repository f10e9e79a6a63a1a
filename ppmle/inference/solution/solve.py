"""One density, maximised: what every method of a `Fit` starts from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from ppmle.bridge.density.checks import impossible_data
from ppmle.bridge.density.chunks import PIECE_ROWS
from ppmle.bridge.density.density import Density
from ppmle.errors import ConvergenceError, ModelError
from ppmle.inference.solution.constraints import Fixed, Holding, hold
from ppmle.inference.solution.estimates import Reading, read, statuses
from ppmle.naming import listed
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Search, refine, search

_LARGER_PART = 14  # times the first; near enough for three steps on millions of rows


@dataclass(frozen=True)
class Solution:
    """The best maximum of `density` with the `fixed` values held, on the unconstrained scale."""

    density: Density
    fixed: Fixed
    free: Flags
    search: Search

    @property
    def maxima(self) -> Maxima:
        """The maximum and its diagnosis, as a batch of one."""
        return self.search.best

    @property
    def point(self) -> Floats:
        return self.maxima.point[0]

    @property
    def root(self) -> Floats:
        """`root @ root.T` is the inverse observed information along the regular directions."""
        return self.maxima.root[0]

    @cached_property
    def reading(self) -> Reading:
        """`density.quantities` at the maximum, as a batch of one."""
        reading = read(self.density.quantities, self.maxima)
        reading.estimate[0, self.fixed.entries] = self.fixed.values
        reading.se[0, self.fixed.entries] = reading.slopes[0, self.fixed.entries] = 0.0
        return reading

    @cached_property
    def status(self) -> str:
        return str(statuses(self.maxima, self.reading, self.density.parameters)[0])

    @property
    def warm_root(self) -> Floats | None:
        """The `root` to pass to nearby searches, where it covers every coordinate."""
        return self.root if self.maxima.regular[0] and self.free.all() else None

    def hold(
        self,
        objective: Objective,
        starts: Floats,
        entries: Indices | None = None,
        values: Floats | None = None,
    ) -> Holding:
        """Problems with this solution's fixed values held, and these entries as well."""
        if entries is None or values is None:
            entries, values = np.empty((1, 0), int), np.empty((1, 0))
        se = np.linalg.norm(self.root, axis=1)
        scales = np.where(se > 0, se, se[se > 0].min(initial=1.0))
        return hold(
            self.density, objective, starts, *self.fixed.beside(entries, values), scales=scales
        )


def solve(
    density: Density, start: Floats, fixed: Fixed | None = None, *, explore: bool = True
) -> Solution:
    """Search for the highest maximum, and raise where there is neither one nor a diagnosis."""
    fixed = fixed or Fixed.parse(density, None)
    entries = density.quantities.labels.entries
    # Round values are special: they can hide how a quantity depends on the coordinates, and a
    # gamma density is finite at zero only if its shape is exactly one.
    start = start + (1e-2 if fixed.entries.size else 1e-12) * np.cos(np.arange(start.size))
    held = _hold_fixed(density, density.objective(), start, fixed)
    if scout := density.scout():
        part = _hold_fixed(density, scout.objective(), start, fixed)
        problem = part.objective, part.starts[0], part.free[0]
        # BLAS threads spin after each small product, on the cores that the pieces need.
        with threadpool_limits(1, "blas"):
            rough = search(*problem, observations=PIECE_ROWS, explore=explore)
            # A larger part, on the way, spares the whole data a step.
            if rough.best.regular[0] and (scout := density.scout(_LARGER_PART)):
                part = _hold_fixed(density, scout.objective(), start, fixed)
                rough = refine(part.objective, rough, part.starts[0], part.free[0])
            found = refine(held.objective, rough, held.starts[0], held.free[0])
    else:
        count = max(density.observations.count or 0, *map(math.prod, density.term_shapes), 10)
        problem, costly = (held.objective, held.starts[0], held.free[0]), count > 2 * PIECE_ROWS
        found = search(*problem, observations=count, explore=explore, costly=costly)
    best = found.best
    if not best.found[0]:
        if not np.isfinite(height := held.objective.value(best.point)[0]):
            raise impossible_data(*density.unintegrated(best.point[0]))
        values = density.quantities.values(best.point)[0]
        where = listed(
            f"{entries[i]} = {values[i]:.5g}" for i in np.flatnonzero(density.parameters)
        )
        raise ConvergenceError(
            f"The search did not reach a maximum. It was still climbing at {where}, with a log "
            f"density of {height:.6g}. Pass initvals nearer the answer, or check whether "
            "the model has more parameters than the data can determine."
        )
    return Solution(density, fixed, held.free[0], found)


def _hold_fixed(density: Density, objective: Objective, start: Floats, fixed: Fixed) -> Holding:
    held = hold(density, objective, start[None], fixed.entries[None], fixed.values[None])
    if not held.reached[0]:
        entries = density.quantities.labels.entries
        pairs = zip(fixed.entries, fixed.values, strict=True)
        asked = listed(f"{entries[i]} = {x:g}" for i, x in pairs)
        raise ModelError(f"{asked} cannot be held: that is outside the support.")
    return held
