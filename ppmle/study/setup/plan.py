"""A study cut into chunks, each with a seed of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppmle.arguments import stream
from ppmle.bridge.graph.batching import VECTORISED_FROM
from ppmle.inference.resampling.cost import FEW_SECONDS, refit_cost
from ppmle.study.rivals import Rival, apply_rivals
from ppmle.study.setup.design import Design, Sample, row_count
from ppmle.study.setup.question import Outcome, Question

_MOST_ENTRIES = 2**21  # of a chunk's data, and of its Hessians
_MOST_WORK = 2.5 * FEW_SECONDS  # of a chunk, so that the bar moves and Ctrl-C loses little
_MOST_PARTS = 8  # into which work is cut only so that threads can share it


@dataclass(frozen=True, order=True)
class Chunk:
    design: int
    first: int
    count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """All that a worker needs. A chunk's result depends on nothing else."""

    designs: tuple[Design, ...]
    question: Question
    rivals: Mapping[str, Rival]
    reps: int
    seed: int

    def chunks(self) -> list[Chunk]:
        """The sample sizes take turns, so that an interrupted study has some of each."""
        chunks = []
        for position, design in enumerate(self.designs):
            parts = _parts(design, self.question.tests.size, self.reps)
            ends = np.linspace(0, self.reps, parts + 1).astype(int).tolist()
            chunks += [Chunk(position, a, b - a) for a, b in pairwise(ends)]
        return sorted(chunks, key=lambda chunk: (chunk.first, -chunk.design))

    def sample(self, chunk: Chunk) -> Sample:
        design = self.designs[chunk.design]
        return design.draw(chunk.count, stream(self.seed, design.n, chunk.first))

    def __call__(self, chunk: Chunk) -> tuple[Outcome, dict[str, str]]:
        """The chunk's replicates, and the first error of each rival that had one."""
        sample = self.sample(chunk)
        outcome, factors = self.question.answer(sample)
        outcome.rival, errors = apply_rivals(
            self.rivals, self.question.entries, sample, (outcome.estimate, factors)
        )
        return outcome, errors


def largest_batch(design: Design) -> int:
    """The most data sets to hold at once."""
    density = design.density
    matrices = 4 * density.space.size * density.quantities.labels.size
    return int(np.clip(_MOST_ENTRIES // max(design.entries, matrices), 1, 4096))


def _parts(design: Design, tests: int, reps: int) -> int:
    rows = design.n / row_count(design.density) if design.fitted.population is not None else 1.0
    work = refit_cost(design.density, rows) * (1 + tests)
    limit = np.clip(_MOST_WORK // work, 1, largest_batch(design))
    return int(max(-(-reps // limit), min(reps // VECTORISED_FROM, _MOST_PARTS)))
