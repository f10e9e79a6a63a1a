"""The predictive check, LOO and power-scaling, and the groups that ArviZ needs to repeat them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.bridge import arviz_groups, pymc_sampling
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import LIKELIHOOD_KINDS
from ppmle.bridge.model.space import unconstrain
from ppmle.bridge.prepared import Prepared
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats, Indices
from ppmle.posterior.loo import TermSummary, loo_table, summarise_terms
from ppmle.posterior.power_scaling import sensitivity_table
from ppmle.posterior.sampler import MOST_POINTWISE

MOST_SETS, _LEAST_SETS = 100, 8  # of predicted data
_SAMPLE_DIMS = ("chain", "draw")
_LEAST_THINNED = 400  # draws, however large the data
_MOST_TERMS = 40_000_000  # over all draws, beyond which the draws are thinned
_BLOCK_TERMS = 2**22  # held at a time: 32 MB
_LEAST_BLOCK = 8  # draws; the first block's variances choose the terms that LOO smooths
_LEAST_LEFT_OUT = 4  # terms; with fewer, leaving one out is no small change
_GRID = np.linspace(0, 1, 201)  # the quantiles at which distribution functions are compared


@dataclass
class ModelChecker:
    """The checks of one tree of draws. The groups that it makes for them collect in `added`."""

    prepared: Prepared
    density: Density | None  # None where PyMC's samplers drew discrete variables
    tree: xr.DataTree
    added: dict[str, xr.Dataset] = field(default_factory=dict)

    def add_terms(self) -> None:
        """Add the log-likelihood and the log-prior, if they are absent and small enough."""
        if (density := self.density) is None:
            return
        count = self._draws.sizes["chain"] * self._draws.sizes["draw"]
        wanted = [
            kind
            for group, kind in arviz_groups.term_kinds(density).items()
            if self._stored(group, self._names(kind)) is None
            and 0 < arviz_groups.term_count(density, kind) * count <= MOST_POINTWISE
        ]
        if wanted:
            points, coords = self._points(self._draws), {x: self._draws[x] for x in _SAMPLE_DIMS}
            groups = arviz_groups.term_groups(density, points, self._draws, wanted)
            self.added |= {name: x.assign_coords(coords) for name, x in groups.items()}

    def add_predictions(self, rng: np.random.Generator) -> None:
        """Add `posterior_predictive`, unless it was supplied, and `observed_data`."""
        self._require_plain_rows()
        if self.density is not None:
            observed = arviz_groups.data_groups(self.density)["observed_data"]
        else:
            observed = pymc_sampling.observed_data(self.prepared.model)
        if (sets := self._stored("posterior_predictive", self._names("observed"))) is None:
            count = min(MOST_SETS, MOST_POINTWISE // sum(x.size for x in observed.values()))
            if count < _LEAST_SETS:
                raise NotApplicable("The simulated data sets would take too much memory.")
            draws = spread_over_chains(self._draws, count)
            if self.density is None:
                sets = pymc_sampling.predicted_data(self.prepared.model, draws, rng)
            else:
                sets = arviz_groups.predicted_data(self.density, self._points(draws), draws, rng)
        self.added |= {"posterior_predictive": sets, "observed_data": observed}

    def predictive(self) -> pd.DataFrame:
        """Does each observed variable's distribution look like those of the predicted sets?"""
        sets = spread_over_chains(self.added["posterior_predictive"], MOST_SETS)
        rows = {
            name: _discrepancy(x.to_numpy().ravel(), as_rows(sets[name]))
            for name, x in self.added["observed_data"].items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variable")

    def loo(self, effective_size: float) -> pd.DataFrame:
        """`effective_size` is that of the draws."""
        self._require_plain_rows()
        if self._likelihood.means.size < _LEAST_LEFT_OUT:
            raise NotApplicable(
                "The likelihood has too few separate terms to leave one out. A series, or a "
                "Gaussian process, is a single term."
            )
        efficiency = np.fmin(effective_size / len(self._likelihood.totals), 1.0)
        return loo_table(self._likelihood, float(efficiency))

    def sensitivity(
        self, values: Floats, names: pd.Index, effects: Collection[str]
    ) -> pd.DataFrame:
        """Of `values`, with shape (chain, draw, names). It adds the group `log_totals`.

        The distributions of the random `effects` are part of the model, and are not scaled.
        """
        if unsettled := self._names("unsettled"):
            raise NotApplicable(f"The Potential {unsettled[0]} may be a prior or a likelihood.")
        if not (scaled := [name for name in self._names("prior") if name not in effects]):
            raise NotApplicable("Every prior is that of a random effect.")
        likelihood, draws = self._likelihood.totals, self._thinned
        blocks = self._blocks("log_prior", scaled, ["prior"])
        totals = {
            "prior": np.concatenate([x.sum(axis=1) for x in blocks]),
            "likelihood": likelihood,
        }
        self.added["log_totals"] = xr.Dataset(
            {name: (_SAMPLE_DIMS, x.reshape(len(values), -1)) for name, x in totals.items()},
            {dim: draws[dim] for dim in _SAMPLE_DIMS},
            {"scaled_priors": "\n".join(scaled)},
        )
        values = thinned(values, draws.sizes["draw"]).reshape(-1, len(names))
        varies = np.ptp(values, axis=0) > 0
        return sensitivity_table(values[:, varies], names[varies], *totals.values())

    @cached_property
    def _draws(self) -> xr.Dataset:
        return self.tree["posterior"].to_dataset()

    def _names(self, *kinds: str) -> list[str]:
        """Of the terms of these kinds."""
        if self.density is not None:
            return [term.name for term in self.density.target.terms if term.kind in kinds]
        model = self.prepared.model
        own = {
            "observed": model.observed_RVs,
            "prior": model.free_RVs,
            "unsettled": model.potentials,
        }
        return [variable.name for kind in kinds for variable in own.get(kind, ())]

    def _stored(self, group: str, names: list[str]) -> xr.Dataset | None:
        """These variables of a group, if it has them all for every draw."""
        own = self.tree[group].to_dataset() if group in self.tree.children else xr.Dataset()
        found = self.added.get(group, own)
        aligned = all(found.sizes.get(dim) == self._draws.sizes[dim] for dim in _SAMPLE_DIMS)
        return found[names] if aligned and names and set(names) <= set(found) else None

    def _points(self, draws: xr.Dataset) -> Floats:
        """The draws on the unconstrained scale, of shape (chain, draw, coordinates)."""
        assert self.density is not None
        arrays = {rv.name: draws[rv.name].to_numpy() for rv in self.density.space.variables}
        rows = {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}
        points = unconstrain(self.density.space, rows, self.density.shared)
        return points.reshape(draws.sizes["chain"], draws.sizes["draw"], -1)

    def _require_plain_rows(self) -> None:
        if self.prepared.weights is not None:
            raise NotApplicable("Each row stands for several observations, by its weight.")
        if potentials := self._names("potential", "unsettled"):
            raise NotApplicable(f"The Potential {potentials[0]} has no observations of its own.")
        if not self._names("observed"):
            raise NotApplicable("The model has no data.")

    @cached_property
    def _thinned(self) -> xr.Dataset:
        """The draws at which the likelihood is evaluated: all, unless the data are large."""
        stored = self._stored("log_likelihood", self._names(*LIKELIHOOD_KINDS))
        if self.density is None or stored is not None:
            return self._draws
        affordable = _MOST_TERMS // arviz_groups.term_count(self.density, *LIKELIHOOD_KINDS)
        return spread_over_chains(self._draws, max(affordable, _LEAST_THINNED))

    @cached_property
    def _likelihood(self) -> TermSummary:
        if not (names := self._names(*LIKELIHOOD_KINDS)):
            raise NotApplicable("The model has no data.")
        return summarise_terms(self._blocks("log_likelihood", names, LIKELIHOOD_KINDS))

    def _blocks(self, group: str, names: list[str], kinds: Collection[str]) -> Iterator[Floats]:
        """The entries of these terms as a row for each thinned draw, a few rows at a time."""
        count = self._thinned.sizes["chain"] * self._thinned.sizes["draw"]
        if (stored := self._stored(group, names)) is not None:
            parts = [as_rows(x) for x in spread_over_chains(stored, count).values()]
            for rows in _slices(count, sum(x.shape[1] for x in parts)):
                yield np.hstack([x[rows] for x in parts])
            return
        if self.density is None:
            raise NotApplicable(f"It needs the group {group}, which these draws lack.")
        terms = self.density.target.terms
        chosen = [i for i, term in enumerate(terms) if term.name in names and term.kind in kinds]
        entries = arviz_groups.TermEntries(self.density, chosen)
        for chain in range(self._thinned.sizes["chain"]):  # in turn, since the points are a copy
            points = self._points(self._thinned.isel(chain=slice(chain, chain + 1)))[0]
            yield from (entries(points[rows]) for rows in _slices(len(points), sum(entries.sizes)))


def _slices(draws: int, terms: int) -> Iterator[slice]:
    step = max(_BLOCK_TERMS // terms, _LEAST_BLOCK)
    return (slice(first, first + step) for first in range(0, draws, step))


def spread_over_chains(draws: xr.Dataset, most: int) -> xr.Dataset:
    """About `most` draws, evenly spaced along every chain."""
    if most >= draws.sizes["chain"] * (length := draws.sizes["draw"]):
        return draws
    return draws.isel(draw=_evenly(length, max(most // draws.sizes["chain"], 1)))


def thinned(values: Floats, each: int) -> Floats:
    """Of an array of shape (chain, draw, ...), the draws that `spread_over_chains` would keep."""
    return values[:, _evenly(values.shape[1], each)]


def _evenly(length: int, count: int) -> Indices:
    return np.arange(count) * length // count


def as_rows(draws: xr.DataArray) -> Floats:
    """A row for each draw of each chain."""
    values = draws.transpose(*_SAMPLE_DIMS, ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _discrepancy(observed: Floats, sets: Floats) -> dict[str, float]:
    """Kolmogorov's distance from the mean distribution function, and the sets that are further."""
    ordered = [np.sort(x) for x in (observed, *sets)]
    pooled = np.concatenate([x[:: 1 + len(x) // 1000] for x in ordered])
    grid = np.quantile(pooled, _GRID, method="inverted_cdf")
    curves = np.array([np.searchsorted(x, grid, side="right") / len(x) for x in ordered])
    distances = np.abs(curves - curves.mean(axis=0)).max(axis=1)
    further = int((distances[1:] >= distances[0]).sum())
    return {"distance": distances[0], "sets": len(sets), "sets_further": further}
