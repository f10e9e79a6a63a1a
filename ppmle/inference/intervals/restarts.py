"""Begins a fit again where a profile or a test comes upon a higher maximum."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ppmle.arguments import warn
from ppmle.errors import PpmleError
from ppmle.inference.intervals.limits import HigherMaximum
from ppmle.inference.solution.solve import Solution, solve
from ppmle.numerics.objective import Floats
from ppmle.numerics.tolerances import LR_NOISE, SAME_HEIGHT

if TYPE_CHECKING:
    from ppmle.inference.fit import Fit


def restarting[T](
    fit: "Fit", names: list[str] | None, work: Callable[["Fit", Solution], T]
) -> tuple["Fit", T]:
    """`work` on the solution that covers `names`, begun again from any higher maximum it meets."""
    first = fit
    for _ in range(10):
        try:
            result = work(fit, replace(fit.cache.covering(names), provisional=True))
            break
        except HigherMaximum as higher:
            better = _restarted(fit.solution, higher.point)
        if better is None:  # the way to a degenerate maximum, which does not displace the fit
            result = work(fit, fit.cache.covering(names))
            break
        fit = replace(fit, solution=better)
    else:
        result = work(fit, fit.cache.covering(names))
    if fit is not first:
        gain = fit.solution.value - first.solution.value
        warn(
            f"Profiling found a maximum that is higher by {gain:.3g} on the log scale, so the fit "
            "was restarted there and this answer is the new fit's. Use that fit from now on: it "
            "is the result's `.fit`, or `.attrs['fit']`."
        )
    return fit, result


def _restarted(solution: Solution, point: Floats) -> Solution | None:
    try:
        better = solve(solution.density, point, solution.fixed)
    except PpmleError:
        return None
    higher = better.value > solution.value + LR_NOISE / 10
    if better.maxima.unbounded[0] or not higher or _is_spurious(solution, better):
        return None
    known = any(abs(m.value[0] - solution.value) < SAME_HEIGHT for m in better.search.other_maxima)
    other_maxima = better.search.other_maxima + (() if known else (solution.maxima,))
    return replace(better, search=replace(better.search, other_maxima=other_maxima))


def _is_spurious(fit: Solution, better: Solution) -> bool:
    """A narrow peak on a few close observations, of which an unbounded mixture has many."""
    unbounded = any(m.unbounded[0] for m in (*fit.search.other_maxima, *better.search.other_maxima))
    before, after = (x.maxima.se[0] for x in (fit, better))
    smallest = after[after > 0].min(initial=np.inf) / before[before > 0].min(initial=np.inf)
    return bool(unbounded and smallest < 1 / 20)
