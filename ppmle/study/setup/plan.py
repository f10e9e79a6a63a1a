"""A study cut into chunks, each with a seed of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppmle.arguments import DEFAULT_SEED, stream
from ppmle.bridge.graph.batching import VECTORISED_FROM
from ppmle.inference.resampling.cost import FEW_SECONDS, MULTISTART
from ppmle.inference.resampling.likelihood_ratio import Truth, lr_at_truth
from ppmle.inference.resampling.multistart import has_higher_maxima, searches
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.solve import Solution
from ppmle.study.rivals import Rival, apply_rivals
from ppmle.study.setup.design import Design, Sample
from ppmle.study.setup.specification import Outcome, Specification

_MOST_ENTRIES = 2**21  # of a chunk's data, and of its Hessians
_MOST_WORK = 2.5 * FEW_SECONDS  # of a chunk, so that the bar moves and Ctrl-C loses little
_MOST_PARTS = 8  # into which work is cut only so that threads can share it
_FEW_PILOTS, _MANY_PILOTS = 4, 40
_REPS_A_PILOT = 250  # so that the few pilots are a small part of a small study too


@dataclass(frozen=True, order=True)
class Chunk:
    design: int
    first: int
    count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """All that a worker needs. A chunk's result depends on nothing else."""

    designs: tuple[Design, ...]
    spec: Specification
    rivals: Mapping[str, Rival]
    reps: int
    seed: int
    multistart: int = 0  # how many of the designs, from the smallest, need many starts

    def chunks(self) -> list[Chunk]:
        """The sample sizes take turns, so that an interrupted study has some of each."""
        chunks = []
        for position, design in enumerate(self.designs):
            parts = _parts(
                design,
                self.spec.tests.size + MULTISTART * (position < self.multistart),
                self.reps,
            )
            ends = np.linspace(0, self.reps, parts + 1).astype(int).tolist()
            chunks += [Chunk(position, a, b - a) for a, b in pairwise(ends)]
        return sorted(chunks, key=lambda chunk: (chunk.first, -chunk.design))

    def sample(self, chunk: Chunk) -> Sample:
        design = self.designs[chunk.design]
        return design.draw(chunk.count, stream(self.seed, design.n, chunk.first))

    def __call__(self, chunk: Chunk) -> tuple[Outcome, dict[str, str]]:
        """The chunk's replicates, and the first error of each rival that had one."""
        sample = self.sample(chunk)
        outcome, factors = self.spec.answer(sample, chunk.design < self.multistart)
        outcome.rival, errors = apply_rivals(
            self.rivals, self.spec.entries, sample, (outcome.estimate, factors)
        )
        return outcome, errors


def multistart_designs(
    designs: Sequence[Design], truth: Truth, fixed: Fixed, reps: int, solution: Solution | None
) -> int:
    """In how many designs, from the smallest, `fit_mle`'s many starts beat the one at the truth.

    The data's own fit and a few pilots show whether the likelihood has several maxima at all.
    """
    if solution is None or not solution.search.other_maxima:
        few = max(min(reps // _REPS_A_PILOT, _FEW_PILOTS), int(solution is None))
        found = (
            searches(designs[0].draw(few, stream(DEFAULT_SEED)), truth.start, fixed) if few else ()
        )
        if not any(search.other_maxima for search in found):
            return 0
    for position, design in enumerate(designs):
        pilots = design.draw(min(_MANY_PILOTS, reps, largest_batch(design)), stream(DEFAULT_SEED))
        heights = lr_at_truth(pilots, truth, fixed, np.empty((0, 1), int)).maxima.supremum
        if not has_higher_maxima(pilots, truth.start, fixed, heights):
            return position
    return len(designs)


def largest_batch(design: Design) -> int:
    """The most data sets to hold at once."""
    density = design.density
    matrices = 4 * density.space.size * density.quantities.labels.size
    return int(np.clip(_MOST_ENTRIES // max(design.entries, matrices), 1, 4096))


def _parts(design: Design, further_fits: int, reps: int) -> int:
    work = design.refit_cost * (1 + further_fits)
    limit = np.clip(_MOST_WORK // work, 1, largest_batch(design))
    return int(max(-(-reps // limit), min(reps // VECTORISED_FROM, _MOST_PARTS)))
