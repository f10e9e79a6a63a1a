"""Plain sentences on what a search found, and what to do about it."""

from collections.abc import Iterable, Iterator

import numpy as np

from ppmle.formatting import format_number, listed
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import State, Status
from ppmle.numerics.objective import Indices
from ppmle.numerics.tolerances import SAME_HEIGHT, SAME_PLACE


class Finding(str):
    """A sentence that ends on what to quote. A verdict takes the `fact`, and gives the limits."""

    fact: str

    @classmethod
    def of(cls, fact: str, advice: str) -> "Finding":
        finding = cls(f"{fact} {advice}")
        finding.fact = fact
        return finding


def describe(solution: Solution, what: str) -> tuple[str, ...]:
    """Sentences on all that is unusual, and at least one for any status but "ok".

    `what` is the function that was maximised: "likelihood" or "posterior density".
    """
    density = solution.density
    irregular = list(_irregularities(solution, what))
    if solution.status != Status.OK and not irregular:
        maxima = solution.maxima
        weak = maxima.unidentified[0] | maxima.nonsmooth[0]
        names = listed(dict.fromkeys(np.array(density.space.labels.owners)[weak]))
        irregular.append(
            f"The {what}'s highest point is {solution.status.words}, in a direction that involves "
            f"{names}. No normal approximation exists there."
        )
    return (
        *irregular,
        *_other_maxima(solution, what),
        *density.target.cautions,
        *density.cautions(solution.point),
    )


def _irregularities(solution: Solution, what: str) -> Iterator[str]:
    def names(*states: State) -> str:
        return listed(solution.labels.entries[i] for i in _parameters_in(solution, *states))

    best = solution.maxima
    if best.unbounded[0]:
        spike = "a prior's density is infinite there, or " * ("posterior" in what)
        yield (
            f"The {what} is unbounded: it grows without limit as {_heading(solution)}, "
            f"because {spike}the model can fit some of the data exactly. Use more data or fewer "
            "parameters, bound the scale away from zero, or use the posterior."
        )
        if withheld := names(State.UNDETERMINED, State.NONREGULAR_SE):
            yield f"No standard error is given for {withheld}."
        return
    if names(State.INFINITE):
        yield Finding.of(
            f"The {what} has no finite maximum: it keeps rising as {_heading(solution)}. "
            "Either a predictor separates the outcomes, or a simpler limiting model fits best. "
            "Consider the simpler model, penalty='firth' or the posterior.",
            "For this fit, quote the one-sided profile interval.",
        )
    else:
        yield from _boundaries(solution, what)
    if names(State.UNDETERMINED) and best.recession.any():
        yield f"In that limit the data do not determine {names(State.UNDETERMINED)}."
    elif names(State.UNDETERMINED):
        count = int(best.null_directions.any(axis=1).sum())
        yield (
            f"The data do not identify {names(State.UNDETERMINED)}: the {what} is equally high "
            "along a ridge of their values. Remove what is redundant, such as a collinear "
            f"predictor, or hold {count} of them with fixed=."
        )
    if names(State.NONSMOOTH):
        yield Finding.of(
            f"The maximum in {names(State.NONSMOOTH)} is at a jump, a kink or a flat top of the "
            f"{what}, as when the support depends on a parameter. The estimate is exact, but "
            "curvature gives it no standard error and no normal approximation.",
            "Quote the profile interval or the posterior.",
        )
    if names(State.NONREGULAR_SE):
        yield (
            f"The spread of {names(State.NONREGULAR_SE)} depends on "
            f"{names(State.NONSMOOTH, State.UNDETERMINED)}, "
            "so those standard errors are withheld too."
        )


def _boundaries(solution: Solution, what: str) -> Iterator[str]:
    labels, space, estimate = solution.labels, solution.density.space, solution.estimate
    on_boundary = _parameters_in(solution, State.BOUNDARY)
    derived = np.flatnonzero((solution.state == State.BOUNDARY) & ~solution.density.parameters)
    there = f" There {_values(solution, derived[:4])}." if derived.size else ""
    for name in dict.fromkeys(labels.owners[i] for i in on_boundary):
        own = [i for i in on_boundary if labels.owners[i] == name]
        ties = [
            f"{labels.entries[i]} is tied with {labels.entries[i - 1]}"
            for i in own
            if space.is_ordered(name)
            and i > labels.slices[name].start
            and np.isclose(estimate[i], estimate[i - 1], atol=1e-4)
        ]
        cause = space.boundary_cause(name)
        if ties:
            cause = (
                f"where {listed(ties)}: the data leave no gap between them, as when a category "
                "between two cutpoints is empty. Merge such a category with its neighbour"
            )
        yield Finding.of(
            f"The {what} is highest at {_values(solution, own)}, {cause}.{there} No standard error "
            "or normal approximation exists there.",
            "Quote the one-sided profile interval.",
        )
        there = ""


def _other_maxima(solution: Solution, what: str) -> Iterator[str]:
    search = solution.search
    if solution.maxima.unbounded[0]:
        return
    if degenerate := [m for m in search.other_maxima if m.unbounded[0]]:
        yield (
            f"The {what} is also unbounded, as {_heading(solution.at(degenerate[0]))}"
            ": there the model collapses onto a few observations. The estimates are the highest "
            "proper maximum, which is the one to use."
        )
    if not search.peaks:
        return
    other = solution.at(search.peaks[0])
    se = np.where(np.isnan(other.se), solution.se, other.se)
    with np.errstate(invalid="ignore", divide="ignore"):
        apart = np.nan_to_num(np.abs(other.estimate - solution.estimate) / se)
    farthest = [
        i for i in np.argsort(-apart * solution.density.parameters)[:3] if apart[i] > SAME_PLACE
    ]
    place, gap = _values(other, sorted(farthest)), solution.value - other.value
    if place and gap < SAME_HEIGHT:
        yield (
            f"The {what} has another maximum just as high, at {place}, as when labels or signs "
            "can be swapped. Order or bound those parameters to single one out."
        )
    elif place:
        yield (
            f"The {what} has several maxima ({len(search.peaks) + 1} were found), and the "
            f"estimates are the highest. The next is lower by {format_number(gap, digits=3)} on "
            f"the log scale, at {place}. Standard errors describe the highest alone."
        )


def _heading(solution: Solution) -> str:
    moving = _parameters_in(solution, State.INFINITE, State.BOUNDARY)
    moving = moving if moving.size else _parameters_in(solution, State.NONSMOOTH)
    return _values(solution, moving, "goes to")


def _parameters_in(solution: Solution, *states: State) -> Indices:
    return np.flatnonzero(np.isin(solution.state, states) & solution.density.parameters)


def _values(solution: Solution, entries: Iterable[int], verb: str = "=") -> str:
    words = {np.inf: "infinity", -np.inf: "minus infinity"}
    pairs = ((solution.labels.entries[i], solution.estimate[i]) for i in entries)
    return listed(f"{name} {verb} {words.get(x, f'{x:.5g}')}" for name, x in pairs)
