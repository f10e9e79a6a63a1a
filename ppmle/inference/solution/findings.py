"""Plain sentences on what a search found, and what to do about it."""

from collections.abc import Iterator

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.model.families import prior_name
from ppmle.formatting import format_number
from ppmle.inference.solution.estimates import Estimates, estimates_at
from ppmle.inference.solution.status import State
from ppmle.naming import listed
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.multistart import Search


class Finding(str):
    """A sentence that ends on what to quote. A verdict takes the `fact`, and gives the limits."""

    fact: str

    @classmethod
    def of(cls, fact: str, advice: str) -> "Finding":
        finding = cls(f"{fact} {advice}")
        finding.fact = fact
        return finding


def describe(density: Density, search: Search, reading: Estimates, what: str) -> tuple[str, ...]:
    """`what` is the function that was maximised: "likelihood" or "posterior density"."""
    return (
        *_irregularities(density, search.best, reading, what),
        *_rivals(density, search, reading, what),
        *density.target.cautions,
        *density.cautions(search.best.point[0]),
    )


def _irregularities(density: Density, best: Maxima, reading: Estimates, what: str) -> Iterator[str]:
    def names(*states: State) -> str:
        return listed(density.quantities.labels.entries[i] for i in _in(density, reading, *states))

    if best.unbounded[0]:
        yield (
            f"The {what} is unbounded: it grows without limit as {_heading(density, reading)}, "
            "because the model can fit some of the data exactly. Use more data or fewer "
            "parameters, bound the scale away from zero, or use the posterior."
        )
        if names(State.UNDETERMINED, State.NONREGULAR_SE):
            withheld = names(State.UNDETERMINED, State.NONREGULAR_SE)
            yield f"No standard error is given for {withheld}."
        return
    if names(State.INFINITE):
        yield (
            f"The {what} has no finite maximum: it keeps rising as {_heading(density, reading)}. "
            "Either a predictor separates the outcomes, or a simpler limiting model fits best. "
            "Quote the one-sided profile interval, fit the simpler model, or use penalty='firth' "
            "or the posterior."
        )
    else:
        yield from _edges(density, reading, what)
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


def _edges(density: Density, reading: Estimates, what: str) -> Iterator[str]:
    labels, graphs = density.quantities.labels, density.target.graphs
    on_edge = _in(density, reading, State.BOUNDARY)
    for name in dict.fromkeys(labels.owners[i] for i in on_edge):
        rv = graphs.model[name]
        values = listed(
            f"{labels.entries[i]} = {_number(reading.estimate[0, i])}"
            for i in on_edge
            if labels.owners[i] == name
        )
        if getattr(graphs.transforms[rv], "name", None) == "interval":
            cause = (
                f"a bound that its {prior_name(rv)} prior sets. If the model itself has no such "
                "limit, the prior stopped the maximum: widen it"
            )
        else:
            cause = f"the edge of the support that its {prior_name(rv)} prior declares"
        yield Finding.of(
            f"The {what} is highest at {values}, {cause}. No standard error or normal "
            "approximation exists there.",
            "Quote the one-sided profile interval.",
        )


def _rivals(density: Density, search: Search, reading: Estimates, what: str) -> Iterator[str]:
    best, entries = search.best, density.quantities.labels.entries
    if best.unbounded[0]:
        return
    spikes = [rival for rival in search.other_maxima if rival.unbounded[0]]
    if spikes:
        heading = _heading(density, estimates_at(density.quantities, spikes[0]))
        yield (
            f"The {what} is also unbounded, as {heading}"
            ": there the model collapses onto a few observations. The estimates are the highest "
            "proper maximum, which is the one to use."
        )
    peaks = sorted((m for m in search.other_maxima if m.regular[0]), key=lambda m: -m.value[0])
    if not peaks:
        return
    gap, other = best.value[0] - peaks[0].value[0], estimates_at(density.quantities, peaks[0])
    apart = np.nan_to_num(np.abs(other.estimate - reading.estimate)[0] / other.se[0])
    farthest = [i for i in np.argsort(-apart * density.parameters)[:3] if apart[i] > 0.1]
    place = listed(f"{entries[i]} = {_number(other.estimate[0, i])}" for i in sorted(farthest))
    if place and gap < 1e-6:
        yield (
            f"The {what} has another maximum just as high, at {place}, as when labels or signs "
            "can be swapped. Order or bound those parameters to single one out."
        )
    elif place:
        yield (
            f"The {what} has several maxima ({len(peaks) + 1} were found), and the estimates are "
            f"the highest. The next is lower by {format_number(gap, digits=3)} on the log scale, "
            f"at {place}. Standard errors describe the highest alone."
        )


def _heading(density: Density, reading: Estimates) -> str:
    entries = density.quantities.labels.entries
    moving = _in(density, reading, State.INFINITE, State.BOUNDARY)
    moving = moving if moving.size else _in(density, reading, State.NONSMOOTH)
    return listed(f"{entries[i]} goes to {_number(reading.estimate[0, i])}" for i in moving)


def _in(density: Density, reading: Estimates, *states: State) -> np.ndarray:
    return np.flatnonzero(np.isin(reading.state[0], states) & density.parameters)


def _number(value: float) -> str:
    return {np.inf: "infinity", -np.inf: "minus infinity"}.get(value, f"{value:.5g}")
