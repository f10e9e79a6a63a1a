"""Censoring times that the data show only for the rows that were censored.

`upper=where(event, inf, time)` gives the right likelihood, but does not say when the other rows
would have been censored. The conditional bootstrap draws those times from the Kaplan-Meier estimate
of their distribution, given that each came after its row's event (Davison and Hinkley 1997,
Bootstrap Methods and their Application, section 3.5). Left censoring is its mirror image.
"""

from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.model.families import censoring
from ppmle.numerics.objective import Flags, Floats

_LEAST_TIMES = 3  # distinct ones, at which a design would hardly censor every row that had them


@dataclass(frozen=True, kw_only=True)
class UnseenLimits:
    """One observed variable's limits on one side."""

    name: str
    position: int  # among the observed variables
    limit: Variable
    sign: int  # 1 for upper limits, and -1 for lower ones
    recorded: Floats
    censored: Flags
    weights: Floats | None

    def censor(self, lifetimes: Floats, rng: np.random.Generator) -> Floats:
        """The records of a batch of uncensored draws, each under censoring times of its own."""
        own, censored = self.sign * self.recorded.ravel(), self.censored.ravel()
        times, beyond = kaplan_meier(own, censored, self.weights)
        levels = beyond[np.searchsorted(times, own)] * rng.random((len(lifetimes), own.size))
        # What the estimate leaves beyond the last record is never censored.
        drawn = np.append(times, np.inf)[np.searchsorted(-beyond, -levels)]
        limits = np.where(censored, own, drawn).reshape(lifetimes.shape)
        return self.sign * np.minimum(self.sign * lifetimes, limits)

    def censored_in(self, records: Floats) -> Flags:
        """Which of any simulated records were censored.

        Every drawn limit is one of the data's, and a continuous lifetime is never equal to one.
        """
        return np.isin(records, self.recorded[self.censored])

    def limits_of(self, records: Floats) -> Floats:
        """The limits that a user would declare with these simulated records."""
        return np.where(self.censored_in(records), records, self.sign * np.inf)


def kaplan_meier(
    times: Floats, ended: Flags, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """The distinct times, and the chance of lasting beyond each (Kaplan and Meier 1958).

    Where `ended` is false, the time is known only to exceed its value. SciPy's own estimate takes
    no frequency weights.
    """
    weights = np.ones(times.size) if weights is None else weights
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, weights)[::-1].cumsum()[::-1]
    endings = np.bincount(place, weights * ended)
    return distinct, np.cumprod(1 - endings / np.where(at_risk > 0, at_risk, 1.0))


def made_from_outcome(limits: np.ndarray, y: np.ndarray) -> bool:
    """Whether the limits equal some of the values, and merely stay clear of the rest."""
    if np.size(limits) != y.size or y.size < 2 or limits.dtype.kind != "f":
        return False
    limits, y = limits.ravel(), y.ravel()
    reached = limits == y
    if reached.all() or not reached.any():
        return False
    others, seen = limits[~reached], y[~reached]
    if (others == others[0]).all():
        far = not y.min() - np.ptp(y) <= others[0] <= y.max() + np.ptp(y)
        return far or np.unique(y[reached & (y != others[0])]).size >= _LEAST_TIMES
    with np.errstate(all="ignore"):  # as in `time + event` or `time * (1 + event)`
        tied = any(np.allclose(x, x[0], rtol=1e-9, atol=0) for x in (others - seen, others / seen))
    return tied and np.unique(seen).size >= _LEAST_TIMES


def outcome_limits(density: Density, position: int) -> list[UnseenLimits]:
    """The sides of a `pm.Censored` variable whose limits are made from its outcome."""
    graphs, y = density.target.graphs, density.data.responses[position]
    rv, found = list(graphs.responses)[position], []
    if (parts := censoring(rv)) is None:
        return []
    for sign, limit in ((-1, parts.lower), (1, parts.upper)):
        if not set(ancestors([limit])).isdisjoint(graphs.model.basic_RVs):
            continue
        (values,) = density.values_of([limit])
        if made_from_outcome(values, y):
            weight = None if density.is_marginal else density.data.weights[position]
            found.append(
                UnseenLimits(
                    name=rv.name,
                    position=position,
                    limit=limit,
                    sign=sign,
                    recorded=y,
                    censored=values.reshape(y.shape) == y,
                    weights=None if weight is None else np.broadcast_to(weight, y.shape).ravel(),
                )
            )
    return found


def unseen_limits(density: Density) -> list[UnseenLimits]:
    """Those that can be drawn: on one side of a continuous variable that feeds no other."""
    observed, found = list(density.target.graphs.responses), []
    for position, rv in enumerate(observed):
        if len(sides := outcome_limits(density, position)) != 1 or not (parts := censoring(rv)):
            continue
        feeds = rv in set(ancestors([x for other in observed for x in other.owner.inputs]))
        if parts.base.dtype.startswith("float") and not feeds and _carriers(density, sides[0]):
            found += sides
    return found


def with_limits(density: Density, data: Data, batched: Data) -> tuple[Data, Data]:
    """Batched responses, beside the limits that go with each data set."""
    covariates, flags = list(data.covariates), list(batched.covariates)
    for unseen in unseen_limits(density):
        limits = unseen.limits_of(data.responses[unseen.position])
        for index in _carriers(density, unseen):
            covariates[index], flags[index] = limits, True
    return data._replace(covariates=tuple(covariates)), batched._replace(covariates=tuple(flags))


def censoring_data(density: Density, responses: list[np.ndarray]) -> dict[str, np.ndarray]:
    """By name, each `pm.Data` that holds such limits or their indicator, for one simulated set."""
    named = {}
    for unseen in unseen_limits(density):
        records, (limits,) = responses[unseen.position], density.values_of([unseen.limit])
        censored = unseen.censored_in(records)
        forms = (
            (limits, unseen.limits_of(records)),
            (unseen.recorded, records),
            (unseen.censored, censored),
            (~unseen.censored, ~censored),
        )
        for variable in set(graph_inputs([unseen.limit])) & {*density.target.graphs.shared}:
            value = density.shared[variable]
            for old, new in forms:
                if np.array_equal(value, old):
                    named[variable.name] = new.astype(value.dtype)
    return named


def censoring_ledger(density: Density) -> list[str]:
    """What simulation adds to the model."""
    return [
        f"The censoring times of {unseen.name} are known only where it was censored. Simulations "
        "draw the others from their Kaplan-Meier estimate, given each row's record (the "
        "conditional bootstrap)."
        for unseen in unseen_limits(density)
    ]


def _carriers(density: Density, unseen: UnseenLimits) -> list[int]:
    """The places of the limits among the covariates of the compiled density."""
    (limits,) = density.values_of([unseen.limit])
    limits = limits.reshape(unseen.recorded.shape)
    return [i for i, x in enumerate(density.data.covariates) if np.array_equal(x, limits)]
