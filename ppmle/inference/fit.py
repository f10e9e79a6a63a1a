"""The result of maximising: estimates, their uncertainty, and what was found on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import CHECK_REPS, DEFAULT_REPS, DEFAULT_SEED, MonteCarlo, Seed, warn
from ppmle.bridge.density.density import Density
from ppmle.bridge.prepared import Prepared
from ppmle.errors import ModelError, NotApplicable
from ppmle.inference import summaries
from ppmle.inference.hypotheses.classical import run_test
from ppmle.inference.hypotheses.information_matrix import information_matrix_test
from ppmle.inference.hypotheses.null import Hypothesis, NullHypothesis, with_expressions
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.information.clusters import Cluster, Clusters
from ppmle.inference.information.covariance import Covariance, CovarianceType
from ppmle.inference.intervals import profile as curves
from ppmle.inference.intervals.bootstrap import Bootstrap, bootstrap
from ppmle.inference.intervals.profile import Profile, Region, restarting
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.laplace import laplace_tree, posterior_mode
from ppmle.inference.solution.names import VarNames, entry_index, find_entries, name_list
from ppmle.inference.solution.neighbourhood import constant
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.pickling import portable

if TYPE_CHECKING:
    from ppmle.inference.effects import Effects
    from ppmle.shrinkage import Shrinkage


@portable
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """An MLE or a MAP. It keeps the data that it was fitted to, whatever the model does later."""

    method: Literal["MLE", "MAP"]
    prepared: Prepared
    solution: Solution
    cache: summaries.FitCache = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", summaries.FitCache(self.solution))

    @property
    def density(self) -> Density:
        """The function that was maximised, with its data."""
        return self.solution.density

    @property
    def penalty(self) -> str | None:
        """ "firth" or None."""
        return "firth" if self.density.is_penalised else None

    @property
    def status(self) -> Status:
        """One of "ok", "boundary", "nonregular", "no_finite_maximum" and "not_identified"."""
        return self.solution.status

    @cached_property
    def findings(self) -> tuple[str, ...]:
        """Plain sentences on whatever is unusual. Empty when there is nothing to say."""
        what = "penalised likelihood" if self.penalty else "likelihood"
        what = what if self.method == "MLE" else "posterior density"
        return describe(self.density, self.solution.search, self.solution.estimates, what)

    @property
    def ledger(self) -> tuple[str, ...]:
        """What was done with each prior, Potential and missing value of the model."""
        names, values = (
            entry_index(self.solution, self.solution.fixed.entries),
            self.solution.fixed.values,
        )
        held = (f"{name} is held at {x:g}." for name, x in zip(names, values, strict=True))
        return (*self.density.ledger, *held)

    @property
    def estimate(self) -> xr.Dataset:
        """The free variables and the Deterministics, on the declared scale."""
        whole = self.cache.whole
        return whole.labels.dataset(whole.estimate.copy())

    @cached_property
    def effects(self) -> "Effects":
        """The random effects, and Deterministics of them, given the data and the estimates."""
        from ppmle.inference.effects import effects

        return effects(self.solution)

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, with constants and no penalty; else its supremum."""
        if self.method == "MLE" and not self.penalty:
            return float(self.solution.maxima.supremum[0])
        return self.density.likelihood_part(self.solution.point)

    @property
    def penalised_loglik(self) -> float:
        """What a penalised fit maximised. NaN for any other."""
        return float(self.solution.maxima.supremum[0]) if self.penalty else np.nan

    @property
    def n_obs(self) -> float:
        """The number of observations, with weights. NaN where a Potential hides it."""
        count = self.density.observations.count
        return np.nan if count is None else int(count) if count % 1 == 0 else count

    @property
    def n_params(self) -> int:
        """The number of free parameters, less those that are held or lie along a ridge."""
        maxima = self.solution.maxima
        ridges = (
            0
            if maxima.recession.any() or maxima.unbounded[0]
            else maxima.null_directions.any(axis=1).sum()
        )
        return int(self.solution.free.sum() - ridges)

    @property
    def aic(self) -> float:
        """Akaike's criterion. NaN for a MAP or a penalised fit, which maximise something else."""
        plain = self.method == "MLE" and not self.penalty
        return -2 * self.loglik + 2 * self.n_params if plain else np.nan

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with `n_obs` observations."""
        return float(self.aic + (np.log(self.n_obs) - 2) * self.n_params)

    def se(self, kind: str | None = None, *, cluster: Cluster = None) -> xr.Dataset:
        """Standard errors by the delta method. NaN where none exists.

        `kind` is "observed" (the default), "expected", "opg" or "sandwich". `cluster` has a label
        for each observation, and implies the sandwich. `.attrs` say how they were computed.
        """
        whole, found = self.cache.whole, self._covariance(kind, cluster)
        return whole.labels.dataset(found.errors(whole)).assign_attrs(found.attrs)

    def cov(
        self, kind: str | None = None, *, cluster: Cluster = None, var_names: VarNames = None
    ) -> pd.DataFrame:
        """The covariance of the estimates: of the free variables, unless `var_names` says."""
        return summaries.covariance_table(
            self, self._covariance(kind, cluster), name_list(var_names)
        )

    def interval(
        self,
        method: str = "wald",
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
        kind: str | None = None,
        cluster: Cluster = None,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """ "wald", "profile" or "bootstrap" limits, along a last dimension `ci_bound`.

        `kind` and `cluster` are those of `se` for Wald, and of `bootstrap` for the bootstrap.
        `reps` also serves the profile, whose cutoff is simulated at a jump of the likelihood.
        """
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        request = self._request(method, ci_prob, var_names, kind, cluster, monte_carlo)
        return summaries.interval_dataset(self, request)

    def summary(
        self,
        method: str = "wald",
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
        kind: str | None = None,
        cluster: Cluster = None,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """A row for each entry: estimate, standard error, `interval`, and why any is missing."""
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        request = self._request(method, ci_prob, var_names, kind, cluster, monte_carlo)
        return summaries.summary_table(self, request)

    def profile(
        self,
        name: str | Sequence[str],
        *,
        ci_prob: float = 0.95,
        points: int | None = None,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
    ) -> Profile | Region:
        """The profile of one entry or scalar, or the region of two, on `points` values of each."""
        names = name_list(name, "name")
        entries = find_entries(self.cache.covering(names), names, "name")
        if len(entries) == 1:
            return self.profiles(
                names, ci_prob=ci_prob, points=points or 41, reps=reps, random_seed=random_seed
            ).popitem()[1]
        if len(entries) != 2:
            raise ModelError(
                f"{name!r} has {len(entries)} entries, and a profile is of one or two, such as "
                f"{entry_index(self.cache.covering(names), entries[:1])[0]!r}. "
                "fit.profiles gives each its own."
            )
        monte_carlo, count = MonteCarlo.of(reps, random_seed), points or 25
        return restarting(
            self,
            lambda f, raise_if_higher: curves.region(
                f, f.cache.covering(names), entries, ci_prob, monte_carlo, count, raise_if_higher
            ),
        )[1]

    def profiles(
        self,
        var_names: VarNames = None,
        *,
        ci_prob: float = 0.95,
        points: int = 41,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
    ) -> dict[str, Profile]:
        """The profile of each entry, as one batch. By default, of all that are free to vary."""
        names, monte_carlo = name_list(var_names), MonteCarlo.of(reps, random_seed)
        entries = find_entries(self.cache.covering(names), names)
        entries = entries if names else entries[~constant(self.solution)]
        return restarting(
            self,
            lambda f, raise_if_higher: curves.curves(
                f, f.cache.covering(names), entries, ci_prob, monte_carlo, points, raise_if_higher
            ),
        )[1]

    def test(
        self,
        hypothesis: Hypothesis,
        *,
        method: str = "lr",
        kind: str | None = None,
        cluster: Cluster = None,
        simulate: bool | None = None,
        reps: int | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Test:
        """A likelihood-ratio ("lr"), "wald" or "score" test.

        `hypothesis` is `{"beta[1]": 0}`, an equation such as `"beta[1] = 2 * beta[2]"`, a list of
        those, or a function of a dict of arrays that is zero when it holds. The p-value is
        simulated wherever a chi-square is wrong; `simulate` forces that, or forbids it.
        """
        self._require_mle("A test")
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        wanted = self._covariance_type(kind, cluster)

        def work(fit: Fit, raise_if_higher: bool) -> Test:
            null = NullHypothesis.parse(fit.solution, hypothesis)
            return run_test(null, method, wanted, simulate, monte_carlo, raise_if_higher)

        fit, result = restarting(self, work)
        return result if fit is self else replace(result, fit=fit)

    def information_matrix_test(
        self, *, reps: int | None = CHECK_REPS, random_seed: Seed = None, progressbar: bool = True
    ) -> Test:
        """Whether the scores vary as the model says that they must. A small p means it is wrong."""
        self._require_mle("The information-matrix test")
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        return information_matrix_test(self.solution, monte_carlo)

    def bootstrap(
        self,
        kind: str | None = None,
        *,
        reps: int | None = DEFAULT_REPS,
        cluster: Cluster = None,
        var_names: VarNames = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Bootstrap:
        """Refit data sets drawn from the fitted model ("parametric") or from the data ("case").

        The default is parametric, unless `cluster` is given or the model cannot draw data. A
        Deterministic with an entry for each row is kept only if `var_names` names it.
        """
        self._require_mle("The bootstrap")
        solution = self.cache.covering(name_list(var_names))
        find_entries(solution, var_names)
        clusters = Clusters.of(solution.density, cluster)
        return bootstrap(solution, kind, clusters, MonteCarlo.of(reps, random_seed, progressbar))

    def derive(self, expressions: Mapping[str, str]) -> "Fit":
        """This fit with further quantities, as in `{"ld50": "-beta[0] / beta[1]"}`."""
        return replace(self, solution=with_expressions(self.solution, expressions))

    def shrink(
        self,
        name: VarNames,
        method: Any = "james_stein",
        *,
        kind: str | None = None,
        cluster: Cluster = None,
        **tuning: Any,
    ) -> "Shrinkage":
        """Shrink an array's estimates, given their covariance in this fit.

        `method` is an estimator of `ppmle.shrinkage` or its name, and `tuning` goes to it.
        """
        from ppmle.inference.shrink import shrink

        return shrink(
            self, name_list(name, "name"), method, self._covariance(kind, cluster), tuning
        )

    def laplace(
        self, *, draws: int = 1000, chains: int = 4, random_seed: Seed = None
    ) -> xr.DataTree:
        """Draws that are Gaussian on the unconstrained scale, and so stay in the support.

        For a MAP they approximate the posterior, around its unconstrained mode.
        """
        return laplace_tree(self._laplace_centre, draws, chains, random_seed)

    @cached_property
    def _laplace_centre(self) -> Solution:
        """The maximum whose curvature `laplace` uses."""
        if self.method == "MLE":
            return self.solution
        start = self.solution.point if self.status == Status.OK else self.density.start()
        return posterior_mode(self.density, start)

    def to_dict(self, *, ci_prob: float = 0.95, cluster: Cluster = None) -> dict[str, Any]:
        """Plain values for `json.dumps`. NaN is None, and infinities are "inf" and "-inf"."""
        return summaries.plain_values(self, ci_prob, cluster)

    def __repr__(self) -> str:
        from ppmle.report.fit.text import fit_text

        return fit_text(self)

    def _repr_html_(self) -> str:
        from ppmle.report.fit.text import fit_html

        return fit_html(self)

    def _covariance_type(self, kind: str | None, cluster: Cluster) -> CovarianceType:
        if kind not in (None, "observed") or cluster is not None:
            self._require_mle("cluster=" if kind is None else f"kind={kind!r}")
        wanted = CovarianceType.of(self.solution.density, kind, cluster)
        for sentence in wanted.clusters.cautions if wanted.clusters else ():
            warn(sentence)
        return wanted

    def _covariance(self, kind: str | None, cluster: Cluster) -> Covariance:
        return self.cache.covariance(self._covariance_type(kind, cluster))

    def _request(
        self,
        method: str,
        ci_prob: float,
        var_names: VarNames,
        kind: str | None,
        cluster: Cluster,
        monte_carlo: MonteCarlo,
    ) -> summaries.IntervalRequest:
        if method == "bootstrap":  # where `kind` is the bootstrap's, which gives its own warnings
            wanted = CovarianceType.of(self.solution.density, None, cluster)
        else:
            wanted = self._covariance_type(kind, cluster)
        names = name_list(var_names)
        return summaries.IntervalRequest(method, ci_prob, monte_carlo, names, wanted, kind)

    def _require_mle(self, what: str) -> None:
        if self.method != "MLE":
            raise NotApplicable(
                f"{what} rests on the likelihood alone, and this is a MAP. Use ppmle.fit_mle, or "
                "the posterior from ppmle.sample."
            )
