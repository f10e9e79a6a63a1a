"""What a study asks of each data set, and its work cut into chunks with seeds of their own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ppmle.arguments import DEFAULT_SEED, stream
from ppmle.bridge.density.density import Density
from ppmle.inference.information.scores import score_products, square_root
from ppmle.inference.intervals.modified_root import SignedRoots
from ppmle.inference.resampling.refit import (
    Truth,
    has_higher_maxima,
    has_other_maxima,
    lr_at_truth,
    monotone_coordinates,
)
from ppmle.inference.solution.budget import FEW_SECONDS, MULTISTART
from ppmle.inference.solution.constraints import Fixed
from ppmle.inference.solution.estimates import statuses
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.numerics.objective import Batch, Flags, Floats, Indices
from ppmle.study.rivals import Rival, apply_rivals
from ppmle.study.setup.design import Design, Sample

STATUSES = tuple(Status)
_EXACT_FIT = 1e-6  # a sandwich this far below the model's SE had no residual to go on
_MOST_ENTRIES = 2**21  # of a chunk's data, and of its Hessians
_MOST_WORK = 2.5 * FEW_SECONDS  # of a chunk, so that the bar moves and Ctrl-C loses little
_MOST_PARTS = 8  # into which work is cut only so that threads can share it
_LEAST_PART = 400  # data sets
_FEW_PILOTS, _MANY_PILOTS = 4, 40
_REPS_A_PILOT = 250  # so that the few pilots are a small part of a small study too


@dataclass
class Outcome(Batch):
    """For each data set, a row of the studied entries."""

    status: np.ndarray  # positions in STATUSES
    estimate: Floats
    se: Floats
    sandwich_se: Floats
    lr: Floats  # the likelihood-ratio statistic of the true value
    rstar: Floats  # the size of the modified signed root there, if it was asked for
    rival: Floats  # (data sets, rivals, entries)


@dataclass(frozen=True, kw_only=True)
class Specification:
    """What is asked of each data set."""

    truth: Truth
    fixed: Fixed
    entries: Indices  # of the density's quantities
    varying: Flags  # for each, false if it is held or constant
    tested: Indices  # for each, the entry whose likelihood ratio it shares, or -1 for no test
    rstar: bool = False  # whether the tested entries get r* too

    @classmethod
    def of(
        cls,
        density: Density,
        truth: Truth,
        fixed: Fixed,
        entries: Indices,
        most_tests: int,
        rstar: bool = False,
    ) -> "Specification":
        """Entries that determine each other, as sigma and sigma**2 do, share one test."""
        points = fixed.constrain(density, density.objective(), truth.surroundings).starts
        with np.errstate(all="ignore"):
            values, slopes = density.quantities.slopes(points)
        varying = np.nan_to_num(slopes).any(axis=(0, 2)) & ~density.quantities.constant(points)
        varying[fixed.entries] = False
        coordinates = monotone_coordinates(density, truth, fixed)
        first: dict[object, int] = {}
        tested = np.full(len(entries), -1)
        for position in np.flatnonzero(varying[entries]):
            entry = entries[position]
            twins = tuple(f"{x:.9e}" for x in values[:, entry])
            key = coordinates[entry] if coordinates[entry] >= 0 else twins
            if key in first or len(first) < most_tests:
                tested[position] = first.setdefault(key, entry)
        return cls(
            truth=truth,
            fixed=fixed,
            entries=entries,
            varying=varying[entries],
            tested=tested,
            rstar=rstar,
        )

    @property
    def tests(self) -> Indices:
        """The entries that each need a restricted fit."""
        return np.unique(self.tested[self.tested >= 0])

    def _rstar_sizes(self, roots: SignedRoots) -> Floats:
        """For each data set and test. Entries that share one may run opposite ways, so no sign."""
        sizes = np.full((len(roots.maxima), self.tests.size), np.nan)
        sets, tests = np.nonzero(roots.maxima.regular[:, None] & np.isnan(sizes))
        if sets.size:
            held = self.tests[tests]
            sizes[sets, tests] = np.abs(roots.at(held, self.truth.values[held], sets).modified)
        return sizes

    def answer(self, batch: Sample, multistart: bool) -> tuple[Outcome, Floats]:
        """The outcome without rivals, and a factor of each data set's declared covariance."""
        density, entries, some = batch.density, self.entries, self.tested >= 0
        maxima, estimates, ratios = lr_at_truth(
            batch, self.truth, self.fixed, self.tests[:, None], multistart=multistart
        )
        lr, rstar = np.full((2, batch.count, len(entries)), np.nan)
        columns = np.searchsorted(self.tests, self.tested[some])
        lr[:, some] = ratios[:, columns]
        if self.rstar:
            roots = SignedRoots.of_replicates(batch, self.fixed, maxima, estimates, batch.rows)
            rstar[:, some] = self._rstar_sizes(roots)[:, columns]
        sandwich = np.full(estimates.se.shape, np.nan)
        if density.observations.dependence is None:
            meat = score_products(density, maxima.point, maxima.cov_factor, batch)
            factors = maxima.cov_factor @ square_root(meat)
            sandwich = np.linalg.norm(estimates.slopes @ factors, axis=2)
            sandwich[sandwich < _EXACT_FIT * estimates.se] = np.nan
        names = statuses(maxima, estimates, density.parameters)
        outcome = Outcome(
            status=(names[:, None] == STATUSES).argmax(axis=1).astype(np.int8),
            estimate=estimates.estimate[:, entries],
            se=estimates.se[:, entries],
            sandwich_se=sandwich[:, entries],
            lr=lr,
            rstar=rstar,
            rival=np.empty((batch.count, 0, len(entries))),
        )
        return outcome, estimates.slopes[:, entries] @ maxima.cov_factor


@dataclass(frozen=True, order=True)
class Chunk:
    design: int
    first: int
    count: int


@dataclass(frozen=True, eq=False)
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
            further_fits = self.spec.tests.size + MULTISTART * (position < self.multistart)
            parts = _parts(design, further_fits, self.reps)
            ends = np.linspace(0, self.reps, parts + 1).astype(int).tolist()
            chunks += [Chunk(position, a, b - a) for a, b in pairwise(ends)]
        return sorted(chunks, key=lambda chunk: (chunk.first, -chunk.design))

    def sample(self, chunk: Chunk) -> Sample:
        design = self.designs[chunk.design]
        return design.draw(chunk.count, stream(self.seed, design.n, chunk.first))

    def samples(self, design: Design) -> Iterator[Sample]:
        """The study's own data sets of one size, in order."""
        return (self.sample(x) for x in self.chunks() if self.designs[x.design] is design)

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
        draw = designs[0].draw
        if not (few and has_other_maxima(draw(few, stream(DEFAULT_SEED)), truth.start, fixed)):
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
    return int(max(-(-reps // limit), min(reps // _LEAST_PART, _MOST_PARTS)))
