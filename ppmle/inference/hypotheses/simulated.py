"""Monte Carlo tests: p-values from data sets that are drawn under the hypothesis."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ppmle.arguments import DEFAULT_REPS, DEFAULT_SEED, MULTISTART_REPS, MonteCarlo, stream
from ppmle.errors import ConvergenceError
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.resampling.refit import has_other_maxima, highest_maxima, refit, worst_case
from ppmle.inference.resampling.replicates import Replicates, simulated_batches
from ppmle.inference.solution.budget import affordable, refit_cost, search_cost
from ppmle.inference.solution.solve import Solution, interior_point
from ppmle.numerics.objective import Floats
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.progress import progress

_LEAST_REPS = 19  # with fewer, no p-value is as small as 0.05
_LEVEL = 0.05  # up to which a test that may stop early is as precise as one that may not
_PATIENCE = 5  # budgets for a p-value, which was asked for
_LEAST_CLEAR = 100  # data sets, so that p can be below 0.01
_FAR = 2  # times the largest simulated statistic
_MORE = "Ask for more with reps."
_PILOTS = 12  # replicates that are searched in full, to see whether they have several maxima
_TIE = 1e-6  # relative: discrete data repeat a statistic exactly, but for the searches' error


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """When a Monte Carlo test has drawn enough data sets (Besag and Clifford 1991).

    It stops once so many are as extreme as the data that the p-value must exceed `level`. The
    p-value stays exact, and at that level or below the test decides as it would have with all.
    """

    most: int
    level: float = 1.0
    clear_from: float = math.inf  # data sets, from which a statistic far beyond them all ends it
    cut_short: bool = False  # whether `most` is what the budget allows

    @classmethod
    def of(cls, monte_carlo: MonteCarlo, usual: int, cost: float) -> "Stopping":
        """All the `reps` that were asked for, or else at most `usual`, which each have a cost."""
        if monte_carlo.reps is not None:
            return cls(most=monte_carlo.count(least=_LEAST_REPS))
        most = min(usual, max(affordable(cost, _PATIENCE), MULTISTART_REPS))
        clear_from = max(affordable(cost), _LEAST_CLEAR)
        return cls(most=most, level=_LEVEL, clear_from=clear_from, cut_short=most < usual)

    @property
    def extremes(self) -> int:
        """How many data sets as extreme as the data end the test."""
        return math.ceil(self.level * (self.most + 1))

    def rounds(self) -> list[int]:
        """How many to draw between looks. They double, so that few are drawn in vain."""
        doubling = (2 * self.extremes * 2**k for k in range(self.most.bit_length()))
        ends = {int(min(end, self.most)) for end in (*doubling, self.clear_from, self.most)}
        return np.diff([0, *sorted(ends)]).tolist()


def simulated_test(
    test: Test,
    null: Solution,
    statistic: Callable[[Replicates], Floats],
    monte_carlo: MonteCarlo,
    *,
    stopping: Stopping | None = None,
    slow: bool = False,
) -> Test:
    """The test with its p-value simulated, in data drawn from the fit under the hypothesis.

    The data count as one more replicate, so p is never zero (Davison and Hinkley 1997, section
    4.2). `statistic` gives NaN where a refit fails. It leaves out any data set on which the test
    would have been refused, so the p-value is conditional on there being a test.
    """
    stopping = stopping or Stopping.of(monte_carlo, DEFAULT_REPS, refit_cost(null.density))
    draw = partial(simulated_batches, null.density, null.point, rng=monte_carlo.stream(test.name))
    draw = partial(draw, most=2) if slow else draw  # so that it stops soon, and the bar moves
    least, simulated, drawn = test.statistic * (1 - _TIE) - _TIE, np.empty(0), 0
    with progress("Simulating the p-value", stopping.most, monte_carlo.progressbar) as advance:
        for batch in chain.from_iterable(map(draw, stopping.rounds())):
            with np.errstate(all="ignore"):
                simulated = np.r_[simulated, statistic(batch)]
            drawn += batch.count
            advance(batch.count)
            extreme = np.flatnonzero(worst_case(simulated) >= least)
            clear = simulated.size >= stopping.clear_from and (_FAR * simulated < least).all()
            if clear or extreme.size >= stopping.extremes:
                break
    _require_statistics(simulated, drawn)
    notes, refused = [], drawn - simulated.size
    if extreme.size >= stopping.extremes:
        simulated = simulated[: extreme[stopping.extremes - 1] + 1]
        p = stopping.extremes / simulated.size
        notes.append(f"It stopped once {stopping.extremes} were as extreme as the data.")
    else:
        p = (1 + extreme.size) / (1 + simulated.size)
        if drawn < stopping.most:
            notes.append(f"It stopped since none came near the data, so p is a bound. {_MORE}")
        elif stopping.cut_short:
            notes.append(f"Fewer data sets than usual were drawn, since each is slow. {_MORE}")
    notes = [*test.notes, *_losses(simulated, refused), *notes]
    mcse = math.sqrt(p * (1 - p) / simulated.size)
    return replace(test, p_value=p, mcse=mcse, reps=simulated.size, notes=tuple(notes))


def _require_statistics(simulated: Floats, drawn: int) -> None:
    if (lost := drawn - np.count_nonzero(~np.isnan(simulated))) > drawn / 2:
        raise ConvergenceError(
            f"{lost:,} of {drawn:,} simulated data sets gave no statistic, so the test "
            "cannot be calibrated. There may be too few observations for this model."
        )


def _losses(simulated: Floats, refused: int) -> Iterator[str]:
    if refused:
        yield f"{refused:,} more simulated data sets gave no statistic and are left out."
    if failed := np.isnan(simulated).sum():
        yield f"{failed:,} of the refits failed, and count as being as extreme as the data."


def simulated_lr_test(
    test: Test,
    null: Solution,
    full: Solution,
    monte_carlo: MonteCarlo,
    *,
    may_lose_parameters: bool,
    start_at_null: bool = False,
    as_seen_by_full: Callable[[Replicates], Replicates] = lambda batch: batch,
) -> Test:
    """The parametric bootstrap of a likelihood ratio (McLachlan 1987).

    A parameter that means nothing under the hypothesis, such as a spare component's mean, gives
    the likelihood many maxima. A replicate that missed its highest would make p too small, so
    there each gets the very search that the data had.
    """
    slow_null, slow_full = bool(null.search.other_maxima), bool(full.search.other_maxima)
    if slow_null or slow_full or may_lose_parameters:
        pilots = next(simulated_batches(null.density, null.point, _PILOTS, stream(DEFAULT_SEED)))
        slow_null = slow_null and _has_several_maxima(null, pilots)
        slow_full = _has_several_maxima(full, as_seen_by_full(pilots))

    def fits(solution: Solution, batch: Replicates, slow: bool, starts: Floats | None) -> Maxima:
        if slow:
            return highest_maxima(batch, solution.start, solution.fixed)
        return refit(solution, batch, starts, value_only=True)

    def ratios(batch: Replicates) -> Floats:
        held = fits(null, batch, slow_null, None)
        best = fits(full, as_seen_by_full(batch), slow_full, held.point if start_at_null else None)
        return 2 * np.maximum(best.supremum - held.supremum, 0)[~(best.unbounded | held.unbounded)]

    if slow := slow_null or slow_full:
        note = "The likelihood has several maxima, so each data set was searched as the data were."
        test = replace(test, notes=(*test.notes, note))
    searches_made = (null, slow_null), (full, slow_full)
    cost = sum((search_cost if many else refit_cost)(x.density) for x, many in searches_made)
    stopping = Stopping.of(monte_carlo, MULTISTART_REPS if slow else DEFAULT_REPS, cost)
    return simulated_test(test, null, ratios, monte_carlo, stopping=stopping, slow=slow)


def _has_several_maxima(solution: Solution, pilots: Replicates) -> bool:
    return has_other_maxima(pilots, interior_point(solution), solution.fixed)
