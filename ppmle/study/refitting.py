"""Fits a batch of simulated data sets, and tests the truth on each."""

from dataclasses import dataclass

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.inference.information.scores import sandwich_roots
from ppmle.inference.solution.constraints import (
    ConstrainedProblems,
    Fixed,
    constrain,
    own_coordinates,
)
from ppmle.inference.solution.estimates import Estimates, estimates_at, statuses
from ppmle.inference.solution.status import Status
from ppmle.numerics.batch import Batch
from ppmle.numerics.objective import Flags, Floats, Indices, Objective, apply
from ppmle.numerics.optimise.local import maximise
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.study.setup.design import Sample
from ppmle.study.setup.truth import Truth

STATUSES = tuple(Status)
_TEST_TOLERANCE = 5e-5  # the squared Newton decrement, which is the error in a likelihood ratio
_MATRIX_ENTRIES = 2**20  # restricted fits run together while their Hessians fit in this


@dataclass
class Outcome(Batch):
    """For each data set, a row of the studied entries."""

    status: np.ndarray  # positions in STATUSES
    estimate: Floats
    se: Floats
    sandwich_se: Floats
    lr: Floats  # the likelihood-ratio statistic of the true value
    rival: Floats  # (data sets, rivals, entries)


@dataclass(frozen=True, kw_only=True)
class Question:
    """What is asked of each data set."""

    truth: Truth
    fixed: Fixed
    entries: Indices  # of the density's quantities
    varying: Flags  # for each, false if it is held or constant
    tested: Indices  # for each, the entry whose likelihood ratio it shares, or -1 for no test
    coordinates: Indices  # for each quantity, the one coordinate that it is monotone in, or -1

    @property
    def tests(self) -> Indices:
        """The entries that each need a restricted fit."""
        return np.unique(self.tested[self.tested >= 0])


def ask(density: Density, truth: Truth, fixed: Fixed, entries: Indices, most: int) -> Question:
    """Entries that determine each other, as sigma and sigma**2 do, share one of `most` tests."""
    moves = np.random.default_rng(0).uniform(-1, 1, (3, truth.start.size))
    around = np.vstack([truth.start, truth.start + 2 * moves, truth.start - 2 * moves])
    with np.errstate(all="ignore"):
        values, slopes = density.quantities.slopes(around)
    signs, own = np.sign(np.nan_to_num(slopes)), own_coordinates(density)
    depends = signs.any(axis=0)
    monotone = (depends.sum(axis=1) == 1) & (signs == signs[0]).all(axis=(0, 2))
    coordinates = np.where(own >= 0, own, np.where(monotone, depends.argmax(axis=1), -1))
    if (own[fixed.entries] < 0).any():  # the restrictions then move coordinates of their own
        coordinates[:] = -1
    depends[:, own[fixed.entries][own[fixed.entries] >= 0]] = False
    constant = np.isclose(values, values[0], rtol=1e-13, atol=0).all(axis=0) & (own < 0)
    varying = (depends.any(axis=1) & ~constant)[entries] & ~np.isin(entries, fixed.entries)

    first: dict[object, int] = {}
    tested = np.full(len(entries), -1)
    for position in np.flatnonzero(varying):
        entry = entries[position]
        twins = tuple(f"{x:.9e}" for x in values[:, entry])
        key = coordinates[entry] if coordinates[entry] >= 0 else twins
        if key in first or len(first) < most:
            tested[position] = first.setdefault(key, entry)
    return Question(
        truth=truth,
        fixed=fixed,
        entries=entries,
        varying=varying,
        tested=tested,
        coordinates=coordinates,
    )


def refit(question: Question, sample: Sample) -> tuple[Outcome, Floats]:
    """The outcome without rivals, and a factor of each data set's declared covariance."""
    density, objective, entries = sample.density, sample.objective, question.entries
    starts = np.tile(question.truth.start, (sample.count, 1))
    maxima, reading, lr = _fit_and_test(density, question, objective, starts)
    names = statuses(maxima, reading, density.parameters)
    sandwich = np.full(reading.se.shape, np.nan)
    if density.observations.inseparable is None:
        roots = sandwich_roots(
            density, maxima.point, maxima.cov_factor, sample.data, sample.batched
        )
        sandwich = np.linalg.norm(reading.slopes @ roots, axis=2)
        sandwich[sandwich < 1e-6 * reading.se] = np.nan  # an exact fit leaves no residual to use
    outcome = Outcome(
        status=(names[:, None] == STATUSES).argmax(axis=1).astype(np.int8),
        estimate=reading.estimate[:, entries],
        se=reading.se[:, entries],
        sandwich_se=sandwich[:, entries],
        lr=lr,
        rival=np.empty((sample.count, 0, len(entries))),
    )
    return outcome, reading.slopes[:, entries] @ maxima.cov_factor


def holding(
    density: Density, fixed: Fixed, objective: Objective, starts: Floats
) -> ConstrainedProblems:
    """The problems with the `fixed` values held."""
    return constrain(density, objective, starts, fixed.entries[None], fixed.values[None])


def _fit_and_test(
    density: Density, question: Question, objective: Objective, starts: Floats, retries: int = 2
) -> tuple[Maxima, Estimates, Floats]:
    held = holding(density, question.fixed, objective, starts)
    maxima = maximise(held.objective, held.starts, held.free)
    reading = estimates_at(density.quantities, maxima)
    reading.estimate[:, question.fixed.entries] = question.fixed.values

    tests = question.tests
    heights, highest = _under_the_truth(density, question, objective, maxima, reading, tests)
    lr = np.full((len(starts), len(question.entries)), np.nan)
    with np.errstate(invalid="ignore"):
        drops = 2 * (maxima.supremum[:, None] - heights)
    some = question.tested >= 0
    lr[:, some] = np.maximum(drops, 0)[:, np.searchsorted(tests, question.tested[some])]

    # A restricted fit that is higher than the free one has shown that to be a lesser maximum.
    beaten = np.flatnonzero((drops < -1e-3).any(axis=1))
    if beaten.size and retries:
        again = objective.take(beaten), highest[beaten], retries - 1
        maxima[beaten], reading[beaten], lr[beaten] = _fit_and_test(density, question, *again)
    return maxima, reading, lr


def _under_the_truth(
    density: Density,
    question: Question,
    objective: Objective,
    maxima: Maxima,
    reading: Estimates,
    tests: Indices,
) -> tuple[Floats, Floats]:
    """The maximum with each tested entry at its true value, and each data set's best such point."""
    count, size = maxima.point.shape
    heights, highest = np.full((count, len(tests)), np.nan), maxima.point.copy()
    simple = question.coordinates[tests] >= 0
    together = max(1, _MATRIX_ENTRIES // (count * size**2))
    groups = np.split(np.flatnonzero(simple), range(together, simple.sum(), together))
    for group in filter(len, [*groups, *np.flatnonzero(~simple)[:, None]]):
        sets, entries = np.tile(np.arange(count), len(group)), np.repeat(tests[group], count)
        own = maxima[sets]
        guesses = _guesses(question, own, entries, reading.estimate, reading.slopes, sets)
        tops = _restricted(density, question, objective.take(sets), entries, guesses, own)
        values = np.where(np.isneginf(tops.value), -np.inf, tops.supremum)
        for position, value, point in zip(
            group, values.reshape(-1, count), tops.point.reshape(-1, count, size), strict=True
        ):
            better = np.isfinite(value) & ~(heights >= value[:, None]).any(axis=1)
            heights[:, position], highest[better] = value, point[better]
    return heights, highest


def _guesses(
    question: Question,
    maxima: Maxima,
    entries: Indices,
    estimate: Floats,
    slopes: Floats,
    sets: Indices,
) -> Floats:
    """Where each restricted maximum would be if the log-likelihood were quadratic."""
    truth, coordinates = question.truth, question.coordinates[entries]
    if coordinates[0] >= 0:
        direction = np.eye(truth.point.size)[coordinates]
        gap = (direction * (truth.point - maxima.point)).sum(axis=1)
    else:
        direction, gap = slopes[sets, entries], truth.values[entries] - estimate[sets, entries]
    with np.errstate(all="ignore"):
        whitened = apply(maxima.cov_factor.transpose(0, 2, 1), direction)
        shift = apply(maxima.cov_factor, whitened) * (gap / (whitened**2).sum(axis=1))[:, None]
    usable = maxima.regular & np.isfinite(shift).all(axis=1) & (not truth.on_edge)
    return np.where(usable[:, None], maxima.point + shift, truth.start)


def _restricted(
    density: Density,
    question: Question,
    objective: Objective,
    entries: Indices,
    guesses: Floats,
    free_fits: Maxima | None,
) -> Maxima:
    """Maxima with `entries[i]` at its true value: from the guess, or else from the truth."""
    truth, coordinates = question.truth, question.coordinates[entries]
    if coordinates[0] >= 0:
        held = holding(density, question.fixed, objective, guesses)
        nonsmooth = np.eye(truth.point.size, dtype=bool)[coordinates]
        problems, free = held.objective, held.free & ~nonsmooth
        starts = np.where(nonsmooth, truth.point, held.starts)
    else:
        # The first start chooses the coordinate to solve for, so it is the truth.
        values = truth.values[None]
        if truth.on_edge:  # which no point reaches, so the one that stands for it is used
            values = density.quantities.values(truth.point[None])
        both = question.fixed.beside(entries[None, :1], values[:, entries[:1]])
        padded = objective.take(np.r_[0, np.arange(len(guesses))])
        held = constrain(density, padded, np.vstack([truth.start, guesses]), *both)
        problems = held.objective.take(np.arange(1, len(guesses) + 1))
        starts, free = held.starts[1:], held.free[1:]
    if not free.any():
        tops = Maxima.unfound(starts)
        tops.value, tops.found[:] = problems.value(starts), True
        return tops

    root = None
    if free_fits is not None and not question.fixed.entries.size:
        root = np.where(
            free_fits.regular[:, None, None], free_fits.cov_factor, np.eye(starts.shape[1])
        )
    tops = maximise(
        problems, starts, free, cov_factor=root, tolerance=_TEST_TOLERANCE, value_only=True
    )
    lost = np.flatnonzero(~tops.found & (guesses != truth.start).any(axis=1))
    if lost.size:
        anew = np.tile(truth.start, (lost.size, 1))
        tops[lost] = _restricted(density, question, objective.take(lost), entries[lost], anew, None)
    return tops
