"""The result of maximising: estimates, their uncertainty, and what was found on the way."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.bridge.density import Density
from ppmle.bridge.labels import Labels
from ppmle.bridge.prepared import Prepared
from ppmle.inference.arguments import check_choice, critical_z
from ppmle.inference.findings import describe
from ppmle.inference.laplace import laplace_tree, posterior_mode
from ppmle.inference.profile import profile_limits
from ppmle.inference.reading import Reading, State, read
from ppmle.inference.solution import Solution
from ppmle.numerics.objective import Floats

type VarNames = str | Iterable[str] | None

_NOTES = {
    State.REGULAR: "",
    State.ENTANGLED: "depends on a non-regular parameter",
    State.ROUGH: "non-regular",
    State.EDGE: "on the boundary",
    State.INFINITE: "no finite maximum",
    State.UNDETERMINED: "not identified",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """An MLE or a MAP. It keeps the data that it was fitted to, whatever the model does later."""

    method: Literal["MLE", "MAP"]
    prepared: Prepared
    solution: Solution

    @property
    def density(self) -> Density:
        """The function that was maximised, with its data."""
        return self.solution.density

    @property
    def status(self) -> str:
        """One of "ok", "boundary", "nonregular", "no_finite_maximum" and "not_identified"."""
        return self.solution.status

    @cached_property
    def findings(self) -> tuple[str, ...]:
        """Plain sentences on whatever is unusual. Empty when there is nothing to say."""
        what = "likelihood" if self.method == "MLE" else "posterior density"
        return describe(self.density, self.solution.search, self.solution.reading, what)

    @property
    def ledger(self) -> tuple[str, ...]:
        """What was done with each prior, Potential and missing value of the model."""
        entries, fixed = self.density.quantities.labels.entries, self.solution.fixed
        held = zip(fixed.entries, fixed.values, strict=True)
        return (*self.density.ledger, *(f"{entries[i]} is held at {x:g}." for i, x in held))

    @property
    def estimate(self) -> xr.Dataset:
        """The free variables and the Deterministics, on the declared scale."""
        return self._dataset([reading.estimate[0].copy() for _, reading in self._readings])

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, constants included; else its supremum."""
        if self.method == "MLE":
            return float(self.solution.maxima.supremum[0])
        return self.density.likelihood_part(self.solution.point)

    @property
    def n_obs(self) -> float:
        """The number of observations, with weights. NaN where a Potential hides it."""
        count = self.density.observations.count
        return np.nan if count is None else int(count) if count % 1 == 0 else count

    @property
    def n_params(self) -> int:
        """The number of free parameters, less those that are held or lie along a ridge."""
        maxima = self.solution.maxima
        ridges = 0 if maxima.runoff.any() or maxima.unbounded[0] else maxima.flat.any(axis=1).sum()
        return int(self.solution.free.sum() - ridges)

    @property
    def aic(self) -> float:
        """Akaike's criterion. NaN for a MAP, which does not maximise the likelihood."""
        return -2 * self.loglik + 2 * self.n_params if self.method == "MLE" else np.nan

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `n_obs` observations."""
        return float(self.aic + (np.log(self.n_obs) - 2) * self.n_params)

    def se(self, kind: str = "observed", *, cluster: Any = None) -> xr.Dataset:
        """Standard errors by the delta method. NaN where none exists."""
        return self._dataset(self._standard_errors(kind, cluster))

    def cov(
        self, kind: str = "observed", *, cluster: Any = None, var_names: VarNames = None
    ) -> pd.DataFrame:
        """The covariance of the estimates: of the free variables, unless `var_names` says."""
        entries = (
            np.flatnonzero(self.density.parameters)
            if var_names is None
            else self._entries(var_names)
        )
        factor = self.solution.reading.slopes[0, entries] @ self._root(kind, cluster)
        names = self._index(entries)
        return pd.DataFrame(factor @ factor.T, index=names, columns=names)

    def interval(
        self, method: str = "wald", *, ci_prob: float = 0.95, var_names: VarNames = None
    ) -> xr.Dataset:
        """Confidence limits along a last dimension `ci_bound`."""
        check_choice("method", method, ("wald", "profile"))
        z, entries = critical_z(ci_prob), self._entries(var_names)
        if method == "profile":
            return self._limits_dataset(entries, profile_limits(self.solution, entries, z**2))
        reading = self.solution.reading
        limits = reading.estimate[0, entries, None] + np.outer(reading.se[0, entries], [-z, z])
        return self._limits_dataset(entries, limits)

    def laplace(
        self, *, draws: int = 1000, chains: int = 4, random_seed: Any = None
    ) -> xr.DataTree:
        """Draws that are Gaussian on the unconstrained scale, and so stay in the support.

        For a MAP they approximate the posterior, around its unconstrained mode.
        """
        return laplace_tree(self.laplace_centre, draws, chains, random_seed)

    @cached_property
    def laplace_centre(self) -> Solution:
        """The maximum whose curvature `laplace` uses."""
        if self.method == "MLE":
            return self.solution
        start = self.solution.point if self.status == "ok" else self.density.start()
        return posterior_mode(self.density, start)

    def summary(self, *, ci_prob: float = 0.95, var_names: VarNames = None) -> pd.DataFrame:
        """A row for each entry: estimate, standard error, Wald limits, and why any is missing."""
        z, entries, reading = critical_z(ci_prob), self._entries(var_names), self.solution.reading
        estimate, se = reading.estimate[0, entries], reading.se[0, entries]
        notes = [
            "fixed" if entry in self.solution.fixed.entries else _NOTES[reading.state[0, entry]]
            for entry in entries
        ]
        columns = {
            "estimate": estimate,
            "se": se,
            "lower": estimate - z * se,
            "upper": estimate + z * se,
        }
        return pd.DataFrame(columns | {"note": notes}, index=self._index(entries))

    def _root(self, kind: str, cluster: Any) -> Floats:
        check_choice("kind", kind, ("observed",))
        return self.solution.root

    def _standard_errors(self, kind: str, cluster: Any) -> list[Floats]:
        root = self._root(kind, cluster)
        return [np.linalg.norm(reading.slopes[0] @ root, axis=1) for _, reading in self._readings]

    @cached_property
    def _readings(self) -> list[tuple[Labels, Reading]]:
        readings = [(self.density.quantities.labels, self.solution.reading)]
        if (bulk := self.density.bulk).labels.size:
            readings.append((bulk.labels, read(bulk, self.solution.maxima)))
        return readings

    def _dataset(self, values: list[Floats]) -> xr.Dataset:
        parts = [labels.dataset(x) for (labels, _), x in zip(self._readings, values, strict=True)]
        return parts[0] if len(parts) == 1 else xr.merge(parts)

    def _entries(self, var_names: VarNames) -> np.ndarray:
        labels = self.density.quantities.labels
        return np.arange(labels.size) if var_names is None else labels.find(var_names)

    def _index(self, entries: np.ndarray) -> pd.Index:
        names = self.density.quantities.labels.entries
        return pd.Index([names[entry] for entry in entries], name="parameter")

    def _limits_dataset(self, entries: np.ndarray, limits: Floats) -> xr.Dataset:
        """The variables that have any of these entries, with NaN for their other entries."""
        labels = self.density.quantities.labels
        everything = np.full((2, labels.size), np.nan)
        everything[:, entries] = limits.T
        dataset = labels.dataset(everything, ["ci_bound"]).assign_coords(
            ci_bound=["lower", "upper"]
        )
        return dataset[list(dict.fromkeys(labels.owners[i] for i in entries))].transpose(
            ..., "ci_bound"
        )
