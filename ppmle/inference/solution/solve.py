"""One density maximised, and what lies around the maximum: where each method of a `Fit` starts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ppmle.bridge.density.checks import impossible_data
from ppmle.bridge.density.chunks import CHUNK_ROWS
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.density.verification import verified
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.model.space import Angles
from ppmle.errors import ConvergenceError, ModelError
from ppmle.inference.solution.budget import affordable_starts
from ppmle.inference.solution.constraints import (
    ConstrainedProblems,
    Fixed,
    constrain,
    own_coordinates,
)
from ppmle.inference.solution.estimates import Estimates, estimates_at, statuses
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Flags, Floats, Indices, Objective, counting
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Exploration, Search, refine, search
from ppmle.numerics.optimise.quasi_newton import approach
from ppmle.numerics.optimise.shor import axis_scales
from ppmle.runtime import one_blas_thread

_LARGER_PART = 14  # times the first; near enough for three steps on millions of rows
_LEAST_OBSERVATIONS = 10  # that the scatter of starts assumes, where a Potential hides them
_LEAST_JUMP = 1e-4  # in log-likelihood, over a billionth of a standard error: no slope is so steep


@dataclass(frozen=True)
class Solution:
    """The best maximum of `density` with the `fixed` values held, on the unconstrained scale."""

    density: Density
    fixed: Fixed
    free: Flags
    search: Search
    start: Floats  # of the search
    provisional: bool = False  # whether work that rises above it should stop, for a restart
    evaluations: int = 0  # of the density, in the search

    @property
    def maxima(self) -> Maxima:
        """The maximum and its diagnosis, as a batch of one."""
        return self.search.best

    @property
    def point(self) -> Floats:
        return self.maxima.point[0]

    @property
    def cov_factor(self) -> Floats:
        """Times its transpose, the inverse observed information along the regular directions."""
        return self.maxima.cov_factor[0]

    @property
    def value(self) -> float:
        """The log-density at `point`, or its limit along a direction of recession."""
        return float(self.maxima.value[0])

    @property
    def quantities(self) -> Quantities:
        """What is reported: the free variables and Deterministics, on the declared scale."""
        return self.density.quantities

    @property
    def labels(self) -> Labels:
        return self.quantities.labels

    @property
    def estimate(self) -> Floats:
        """Each quantity at the maximum: its limit if it has one there, NaN if undetermined."""
        return self.estimates.estimate[0]

    @property
    def se(self) -> Floats:
        """Each quantity's standard error from the observed information, or NaN."""
        return self.estimates.se[0]

    @property
    def slopes(self) -> Floats:
        """Each quantity's gradient on the unconstrained scale; NaN where `se` is."""
        return self.estimates.slopes[0]

    @property
    def state(self) -> np.ndarray:
        """Each quantity's `State`."""
        return self.estimates.state[0]

    @cached_property
    def estimates(self) -> Estimates:
        """`density.quantities` at the maximum, as a batch of one."""
        estimates = estimates_at(self.density.quantities, self.maxima)
        estimates.estimate[0, self.fixed.entries] = self.fixed.values
        estimates.se[0, self.fixed.entries] = estimates.slopes[0, self.fixed.entries] = 0.0
        return estimates

    @cached_property
    def status(self) -> Status:
        return Status(statuses(self.maxima, self.estimates, self.density.parameters)[0])

    @property
    def warm_cov_factor(self) -> Floats | None:
        """The `cov_factor` to pass to nearby searches, where it covers every coordinate."""
        return self.cov_factor if self.maxima.regular[0] and self.free.all() else None

    @property
    def angles(self) -> Angles:
        """The estimates of the circular variables."""
        return self.density.space.angles(self.point)

    @property
    def ledger(self) -> tuple[str, ...]:
        """What the search left out, if anything."""
        if (starts := self.search.cut_short_at) is None:
            return ()
        return (
            "The model is slow to evaluate, so the search for higher maxima stopped after "
            f"{starts} scattered starts. To try another, pass initvals.",
        )

    def at(self, maxima: Maxima) -> "Solution":
        """The same problem, at another of its maxima."""
        return replace(self, search=Search(maxima, ()), provisional=False)

    def turned_towards(self, angles: Angles) -> "Solution":
        """With each free angle within half a turn of these, or else between -pi and pi."""
        space = self.density.space
        if not space.angle_names:
            return self

        def turned(maxima: Maxima, around: Angles) -> Maxima:
            wrapped = space.wrap(maxima.point, around)
            return replace(maxima, point=np.where(self.free, wrapped, maxima.point))

        best = turned(self.maxima, angles)
        others = (turned(m, space.angles(best.point[0])) for m in self.search.other_maxima)
        # Those that were whole turns apart are one and the same.
        found = Search.among(best, others)
        return replace(self, search=replace(found, cut_short_at=self.search.cut_short_at))

    def restricted(
        self,
        starts: Floats,
        entries: Indices | None = None,
        values: Floats | None = None,
        spares: Floats | None = None,
    ) -> ConstrainedProblems:
        """`constrain`, for the data that were fitted."""
        return self.constrain(self.density.objective(), starts, entries, values, spares)

    def constrain(
        self,
        objective: Objective,
        starts: Floats,
        entries: Indices | None = None,
        values: Floats | None = None,
        spares: Floats | None = None,
    ) -> ConstrainedProblems:
        """Problems with this solution's fixed values held, and these entries as well."""
        if entries is None or values is None:
            entries, values = np.empty((1, 0), int), np.empty((1, 0))
        se = self.maxima.se[0]
        scales = np.where(se > 0, se, se[se > 0].min(initial=1.0))
        both = self.fixed.beside(entries, values)
        return constrain(self.density, objective, starts, *both, scales=scales, spares=spares)


def solve(
    density: Density, start: Floats, fixed: Fixed | None = None, *, explore: bool = True
) -> Solution:
    """Search for the highest maximum, and raise where there is neither one nor a diagnosis."""
    with counting() as tally:
        solution = _solve(density, start, fixed, explore)
    return replace(solution, evaluations=tally.count)


def _solve(density: Density, start: Floats, fixed: Fixed | None, explore: bool) -> Solution:
    fixed = fixed or Fixed.parse(density, None)
    given, start = start, _nudged(start, fixed)
    held = _constrain_fixed(density, density.objective(), start, fixed)
    exploration = _exploration(density, fixed, density.data) if explore else None
    if subsample := density.subsample():
        part = _constrain_fixed(density, subsample, start, fixed)
        problem = part.objective, part.starts[0], part.free[0]
        with one_blas_thread():
            approximate = search(*problem, exploration and _on_a_part(exploration, density))
            # A larger part, on the way, spares the whole data a step.
            if approximate.best.regular[0] and (subsample := density.subsample(_LARGER_PART)):
                part = _constrain_fixed(density, subsample, start, fixed)
                approximate = refine(part.objective, approximate, part.starts[0], part.free[0])
            found = refine(held.objective, approximate, held.starts[0], held.free[0])
    else:
        found = _search(density, held, exploration)
    best = found.best
    checked = verified(density, start, best.point[0] if best.regular[0] else None)
    if checked is not density:
        return solve(checked, start, fixed, explore=explore)
    if not best.found[0]:
        if not np.isfinite(height := held.objective.value(best.point)[0]):
            raise impossible_data(*density.unintegrated(best.point[0]))
        values, free = density.quantities.values(best.point)[0], np.flatnonzero(density.parameters)
        where = density.quantities.labels.equations(free, values[free], digits=5)
        raise ConvergenceError(
            f"The search did not reach a maximum. It was still climbing at {where}, with a log "
            f"density of {height:.6g}. Pass initvals nearer the answer, or check whether "
            "the model has more parameters than the data can determine."
        )
    return Solution(density, fixed, held.free[0], found, given).turned_towards({})


def search_other_data(
    density: Density, objective: Objective, start: Floats, fixed: Fixed, data: Data | None = None
) -> Search:
    """The search that `solve` makes, of this density's likelihood on other `data`."""
    held = _constrain_fixed(density, objective, _nudged(start, fixed), fixed)
    return _search(density, held, _exploration(density, fixed, data))


def is_concave(density: Density, fixed: Fixed, data: Data) -> bool:
    """Whether that is proved, on these data. Holding a function of several coordinates bends it."""
    return bool((own_coordinates(density)[fixed.entries] >= 0).all()) and density.is_concave(data)


def _exploration(density: Density, fixed: Fixed, data: Data | None) -> Exploration:
    sizes = density.observations.count or 0, *map(math.prod, density.term_shapes)
    return Exploration(
        observations=max(*sizes, _LEAST_OBSERVATIONS),
        concave=data is not None and is_concave(density, fixed, data),
        affordable=partial(affordable_starts, density),
    )


def _on_a_part(exploration: Exploration, density: Density) -> Exploration:
    share = density.subsample_rows() / (density.rows or 1)
    affordable = partial(affordable_starts, density, share)
    return replace(exploration, observations=CHUNK_ROWS, affordable=affordable)


def _search(density: Density, held: ConstrainedProblems, exploration: Exploration | None) -> Search:
    objective, start, free = held.objective, held.starts[0], held.free[0]
    if not density.is_costly:
        return search(objective, start, free, exploration)
    with one_blas_thread():  # its threads would spin between the products, on JAX's cores
        return search(objective, approach(objective, start, free), free, exploration)


def _nudged(start: Floats, fixed: Fixed) -> Floats:
    """Round values are special: they can hide how a quantity depends on the coordinates, and a
    gamma density is finite at zero only if its shape is exactly one.
    """
    return start + (1e-2 if fixed.entries.size else 1e-12) * np.cos(np.arange(start.size))


def _constrain_fixed(
    density: Density, objective: Objective, start: Floats, fixed: Fixed
) -> ConstrainedProblems:
    held = fixed.constrain(density, objective, start[None])
    if not held.reached[0]:
        asked = density.quantities.labels.equations(fixed.entries, fixed.values)
        raise ModelError(f"{asked} cannot be held: that is outside the support.")
    return held


def interior_point(solution: Solution) -> Floats:
    """The maximum, drawn back from any edge or limit, where a search would see no slope."""
    return np.where(solution.maxima.recession[0] != 0, solution.density.start(), solution.point)


def generic_point(solution: Solution) -> Floats:
    """A point beside `interior_point`, off any symmetry that could hide a quantity's slope."""
    point = interior_point(solution)
    se = solution.maxima.se[0]
    return point + 0.1 * np.cos(1 + np.arange(point.size)) * np.where(
        se > 0, np.minimum(se, 1), 0.1
    )


def constant(solution: Solution) -> Flags:
    """For each quantity, whether the model or `fixed=` leaves it only one value."""
    near = generic_point(solution)
    points = np.array([near, near + 7 * (interior_point(solution) - near)])
    allowed = solution.restricted(points).starts
    return solution.quantities.constant(allowed)


def has_jump(solution: Solution) -> bool:
    """Whether the likelihood is discontinuous near its maximum, and does not merely have kinks."""
    nonsmooth = np.flatnonzero(solution.maxima.nonsmooth[0])
    if not nonsmooth.size:
        return False
    point = solution.maxima.point
    objective = solution.restricted(point).objective
    scales = axis_scales(objective, point, solution.maxima.value)[0]
    reach = 2 * np.vstack([np.diag(scales)[nonsmooth], -np.diag(scales)[nonsmooth]])
    near, far = np.repeat(point, len(reach), axis=0), point + reach
    with np.errstate(all="ignore"):
        at_near, at_far = objective.value(near), objective.value(far)
        # Halving towards the larger change leaves nothing of a slope, and all of a jump.
        for _ in range(30):
            middle = (near + far) / 2
            value = objective.value(middle)
            first = ~np.isfinite(value) | (np.abs(value - at_near) > np.abs(at_far - value))
            far[first], at_far[first] = middle[first], value[first]
            near[~first], at_near[~first] = middle[~first], value[~first]
        return not (np.abs(at_far - at_near) < _LEAST_JUMP).all()


def at_jump(solution: Solution, entries: Indices) -> Flags:
    """Whether each entry moves with a parameter at which the likelihood jumps."""
    nonsmooth = np.isin(solution.state[entries], (State.NONSMOOTH, State.NONREGULAR_SE))
    return nonsmooth & (nonsmooth.any() and not solution.maxima.unbounded[0] and has_jump(solution))
