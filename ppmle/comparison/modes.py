"""The posterior's mode, and the two approximations that are built around it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppmle.arguments import MonteCarlo, settle_seed
from ppmle.bridge.density.density import Density
from ppmle.bridge.prepared import Prepared
from ppmle.comparison.omissions import Omissions, Part, Topic
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import map_from, peak
from ppmle.inference.solution.budget import affordable, evaluation_cost
from ppmle.inference.solution.laplace import Importance, Laplace
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Floats
from ppmle.posterior.approximations.nested import Approximation, nested, no_gaussian
from ppmle.posterior.initialise import MOST_EXPLORED
from ppmle.posterior.sampler import Sampler
from ppmle.progress import stage

_LEAST_WEIGHTED, _MOST_WEIGHTED = 400, 4000  # importance draws, which check the Gaussian
_WEIGHTED_SHARE = 0.1  # of the budget
_LEAST_NESTED = 500  # evaluations that the budget must allow, for a nested approximation unasked


class Modes(NamedTuple):
    """Each is None where it does not exist."""

    map: Fit | None = None
    laplace: Laplace | None = None
    importance: Importance | None = None
    nested: Approximation | None = None


@dataclass(frozen=True, kw_only=True)
class ModeSearch:
    """What cannot be found is noted in `omissions`."""

    prepared: Prepared
    density: Density | None  # the parameters' posterior, with any random effects integrated out
    start: Floats | None
    mle: Fit | None
    sampler: Sampler | None  # if it samples that very density, and so has searched it
    flat: bool
    improper: bool
    nested_draws: int  # 0 for no nested approximation
    nested_asked: bool  # whether it was asked for, and so has no budget
    monte_carlo: MonteCarlo
    omissions: Omissions

    def find(self) -> Modes:
        """The MAP, the Gaussian at the unconstrained mode, and the nested approximation."""
        if (density := self.density) is None or (start := self.start) is None:
            return Modes()
        with stage("Finding the MAP"):
            known = self.sampler.initialisation.mode if self.sampler else None
            mode = self.mle if self.flat else self._map(density, start, known)
            angles = next((fit.solution.angles for fit in (self.mle, mode) if fit), {})
            if mode is not None and angles:
                mode = replace(mode, solution=mode.solution.turned_towards(angles))
            if mode is None or self.improper:
                return Modes(mode)
            start = mode.solution.point if mode.status == Status.OK else start
            explore = self.nested_asked or not _is_the_only_one(mode.solution)
            search = partial(peak, self.prepared, density.with_jacobian(), start, explore=explore)
            if (centre := known or self._attempt(Part.LAPLACE, search)) is None:
                return Modes(mode)
        with stage("Approximating the posterior"):
            centre = centre.turned_towards(angles)
            laplace = self._laplace(centre)
            importance = _importance(laplace) if laplace else None
            return Modes(mode, laplace, importance, self._nested(centre))

    def _attempt[T](self, part: Part, work: Callable[[], T]) -> T | None:
        return self.omissions.attempt(Topic.ESTIMATES, part, work)

    def _map(self, density: Density, start: Floats, known: Solution | None) -> Fit | None:
        if known and _is_the_only_one(known) and start.size <= MOST_EXPLORED:
            search = partial(map_from, self.prepared, density, known.point, explore=False)
        else:
            search = partial(map_from, self.prepared, density, start)
        return self._attempt(Part.MAP, search)

    def _laplace(self, centre: Solution) -> Laplace | None:
        if centre.status == Status.OK:
            return Laplace(centre, settle_seed(self.monte_carlo.stream("Laplace")))
        self.omissions.note(Topic.ESTIMATES, Part.LAPLACE, no_gaussian(centre))
        return None

    def _nested(self, centre: Solution) -> Approximation | None:
        if not self.nested_draws:
            return None
        if not self.nested_asked and affordable(evaluation_cost(centre.density)) < _LEAST_NESTED:
            reason = "It would be slow here. ppmle.approximate gives it."
            self.omissions.note(Topic.LADDER, Part.NESTED, reason)
            return None
        work = partial(nested, centre, self.nested_draws, self.monte_carlo.stream("nested"))
        return self.omissions.attempt(Topic.LADDER, Part.NESTED, work)


def _is_the_only_one(mode: Solution) -> bool:
    """If so, its scattered starts need not be tried again for the sake of a Jacobian."""
    return mode.status == Status.OK and not mode.search.other_maxima


def _importance(laplace: Laplace) -> Importance:
    count = affordable(evaluation_cost(laplace.solution.density), _WEIGHTED_SHARE)
    return laplace.importance(int(np.clip(count, _LEAST_WEIGHTED, _MOST_WEIGHTED)))
