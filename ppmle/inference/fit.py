"""The result of maximising: estimates, their uncertainty, and what was found on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ppmle.arguments import (
    DEFAULT_REPS,
    DEFAULT_SEED,
    MonteCarlo,
    Seed,
    check_count,
    warn,
)
from ppmle.bridge.prepared import Prepared
from ppmle.bridge.simulation.censoring import censoring_ledger
from ppmle.errors import ModelError, NotApplicable
from ppmle.formatting import format_level
from ppmle.inference import saved, summaries
from ppmle.inference.checking.checks import run_checks
from ppmle.inference.checking.influence import influence_table
from ppmle.inference.checking.residuals import residual_dataset
from ppmle.inference.checking.views.choice import Band, Viewer
from ppmle.inference.checking.views.view import Kind, View
from ppmle.inference.discrete_effects import DiscreteEffects
from ppmle.inference.effects import Effects, effects
from ppmle.inference.hypotheses.classical import run_test
from ppmle.inference.hypotheses.information_matrix import information_matrix_test
from ppmle.inference.hypotheses.null import Hypothesis, NullHypothesis
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.information.clusters import Cluster, Clusters
from ppmle.inference.information.covariance import CovarianceType, FitCovariance
from ppmle.inference.intervals.bootstrap import Bootstrap, bootstrap
from ppmle.inference.intervals.profile import Profile, Region, curves, region
from ppmle.inference.intervals.restarts import restarting
from ppmle.inference.prediction import verbs
from ppmle.inference.prediction.request import NewRows, Request, forecasters
from ppmle.inference.shrink import shrink
from ppmle.inference.solution.derived import Derivation, with_expressions
from ppmle.inference.solution.findings import describe
from ppmle.inference.solution.laplace import laplace_tree, posterior_mode
from ppmle.inference.solution.names import VarNames, entry_index, find_entries, name_list
from ppmle.inference.solution.solve import Solution, constant
from ppmle.inference.solution.status import Status
from ppmle.inference.zero_tests import Exponentiate
from ppmle.pickling import portable
from ppmle.progress import methods_show_progress, progress
from ppmle.shrinkage import Shrinkage

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@portable
@methods_show_progress
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit:
    """An MLE or a MAP, as `fit_mle` and `fit_map` return it.

    It keeps the data that it was fitted to, whatever the model does later. Every number is on the
    declared scale, under the model's own names, dims and coords.

    Attributes
    ----------
    method : {"MLE", "MAP"}
    prepared : Prepared
        The model, with its roles settled and its compiled functions.

    Examples
    --------
    >>> import ppmle
    >>> from ppmle.model_file import load_model
    >>> fit = ppmle.fit_mle(load_model("challenger").build())
    >>> fit.status, round(fit.loglik, 3)
    ('ok', -10.158)
    >>> fit.summary()["estimate"].round(3).to_dict()
    {'intercept': 15.043, 'slope': -0.232}
    """

    method: Literal["MLE", "MAP"]
    prepared: Prepared
    solution: Solution
    cache: summaries.FitCache = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache", summaries.FitCache(self.solution))

    @property
    def penalty(self) -> str | None:
        """The penalty that the likelihood had: "firth" or None."""
        return "firth" if self.solution.density.is_penalised else None

    @property
    def reml(self) -> bool:
        """Whether the likelihood was the restricted one, which `loglik` then is too."""
        return bool(self.solution.density.restricted.any())

    @property
    def marginal(self) -> bool:
        """Whether any variables were integrated out."""
        return self.solution.density.is_marginal

    @property
    def status(self) -> Status:
        """One of "ok", "boundary", "nonregular", "no_finite_maximum" and "not_identified"."""
        return self.solution.status

    @cached_property
    def findings(self) -> tuple[str, ...]:
        """Plain sentences on whatever is unusual. Empty when there is nothing to say."""
        what = "penalised likelihood" if self.penalty else "likelihood"
        what = "restricted likelihood" if self.reml else what
        what = what if self.method == "MLE" else "posterior density"
        return describe(self.solution, what)

    @property
    def ledger(self) -> tuple[str, ...]:
        """What was done with each prior, Potential and missing value of the model."""
        fixed = self.solution.fixed
        names, values = entry_index(self.solution, fixed.entries), fixed.values
        held = (f"{name} is held at {x:g}." for name, x in zip(names, values, strict=True))
        exact = self.solution.density.kernel.differentiable
        method = ["JAX has no derivative of this density, so differences were taken."] * (not exact)
        density = self.solution.density
        return (*density.ledger, *censoring_ledger(density), *method, *held, *self.solution.ledger)

    @property
    def estimate(self) -> xr.Dataset:
        """The free variables and the Deterministics, on the declared scale."""
        whole = self.cache.whole
        return whole.labels.dataset(whole.estimate.copy())

    @cached_property
    def effects(self) -> Effects | DiscreteEffects:
        """The random effects, and Deterministics of them, given the data and the estimates."""
        return effects(self.solution)

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, with constants and no penalty; else its supremum."""
        if self.method == "MLE" and not self.penalty:
            return float(self.solution.maxima.supremum[0])
        return self.solution.density.likelihood_part(self.solution.point)

    @property
    def penalised_loglik(self) -> float:
        """What a penalised fit maximised. NaN for any other."""
        return float(self.solution.maxima.supremum[0]) if self.penalty else np.nan

    @property
    def n_obs(self) -> float:
        """The number of observations, with weights. NaN where a Potential hides it."""
        count = self.solution.density.observations.count
        return np.nan if count is None else int(count) if count % 1 == 0 else count

    @property
    def n_params(self) -> int:
        """The number of free parameters, less those that are held or lie along a ridge."""
        maxima = self.solution.maxima
        finite = not (maxima.recession.any() or maxima.unbounded[0])
        ridges = maxima.null_directions.any(axis=1).sum() if finite else 0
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
        """Standard errors, by the delta method.

        Parameters
        ----------
        kind : {"observed", "expected", "opg", "sandwich"}, optional
            The information that they come from. By default, observed.
        cluster : array or dict of arrays, optional
            A label for each observation. It implies the sandwich.

        Returns
        -------
        Dataset
            NaN where none exists. Its `attrs` say how they were computed.

        References
        ----------
        White (1982), Econometrica 50, 1-25. Liang and Zeger (1986), Biometrika 73, 13-22.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> round(float(fit.se()["slope"]), 4)
        0.1082
        """
        whole, found = self.cache.whole, self._covariance(kind, cluster)
        return whole.labels.dataset(found.errors(whole)).assign_attrs(found.attrs)

    def cov(
        self, kind: str | None = None, *, cluster: Cluster = None, var_names: VarNames = None
    ) -> pd.DataFrame:
        """The covariance of the estimates.

        Parameters
        ----------
        kind, cluster
            As for `se`.
        var_names : str or list of str, optional
            Variables or entries. By default, the free variables.

        Returns
        -------
        DataFrame
        """
        found, names = self._covariance(kind, cluster), name_list(var_names)
        solution, free = self.cache.covering(names), self.solution.density.parameters
        entries = find_entries(solution, names) if names else np.flatnonzero(free)
        factor, index = found.factor(solution)[entries], entry_index(solution, entries)
        table = pd.DataFrame(factor @ factor.T, index=index, columns=index)
        table.attrs = found.attrs
        return table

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
        """Confidence limits.

        Parameters
        ----------
        method : {"wald", "profile", "rstar", "bootstrap"}
            "rstar" is the modified signed root, which holds in much smaller samples.
        ci_prob : float
        var_names : str or list of str, optional
            Variables or entries.
        kind, cluster
            Those of `se` for Wald's limits, and of `bootstrap` for the bootstrap's. With
            clusters, Wald's use the bias-reduced sandwich (CR2) and Student's t on Satterthwaite's
            degrees of freedom.
        reps : int
            For the bootstrap, and for a profile's cutoff, which is simulated at a jump.
        random_seed : int or Generator, optional
        progressbar : bool

        Returns
        -------
        Dataset
            With a last dimension `ci_bound`. If profiling finds a higher maximum, the limits are
            that fit's, and it is `attrs["fit"]`.

        References
        ----------
        Skovgaard (1996), Bernoulli 2, 145-165, for r*. Bell and McCaffrey (2002), Survey
        Methodology 28, 169-181, for clusters.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> fit.interval("profile")["slope"].round(3).values.tolist()
        [-0.515, -0.061]
        """
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        wanted, names = self._interval_type(method, kind, cluster), name_list(var_names)
        request = summaries.IntervalRequest(method, ci_prob, monte_carlo, names, wanted, kind)
        return summaries.interval_dataset(self, request)

    def summary(
        self,
        method: str = "wald",
        *,
        ci_prob: float = 0.95,
        var_names: VarNames = None,
        exponentiate: Exponentiate = False,
        kind: str | None = None,
        cluster: Cluster = None,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """A row for each entry: its estimate, standard error, limits and test of zero.

        Parameters
        ----------
        method, ci_prob, var_names, kind, cluster, reps, random_seed, progressbar
            As for `interval`.
        exponentiate : bool, str or list of str
            The rows to show as `exp(name)`, for odds, rate or time ratios. True means every
            parameter that may be any number.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower`, `upper`, and a `note` on why any is missing.
            An MLE has `z` and `p_value`, from the test that the limits invert, for each quantity
            that can take either sign. The bootstrap has neither.
            "rstar" adds the `median_unbiased` estimate, at which r* is zero. With clusters,
            Wald's limits come from the added `cr2_se` and `df`.
        """
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        wanted, names = self._interval_type(method, kind, cluster), name_list(var_names)
        request = summaries.IntervalRequest(method, ci_prob, monte_carlo, names, wanted, kind)
        return summaries.summary_frame(self, request, exponentiate)

    def profile(
        self,
        name: str | Sequence[str],
        *,
        ci_prob: float = 0.95,
        points: int | None = None,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
    ) -> Profile | Region:
        """The profile likelihood of one quantity, or the joint region of two.

        Parameters
        ----------
        name : str or pair of str
            A scalar or an entry, such as "beta[1]".
        ci_prob : float
        points : int, optional
            The values of each quantity: by default 41 for one, and 25 for two.
        reps, random_seed
            For the cutoff, where it has to be simulated.

        Returns
        -------
        Profile or Region
            Its `fit` is this one, unless a higher maximum was found.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> [round(limit, 3) for limit in fit.profile("slope").interval]
        [-0.515, -0.061]
        """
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
        monte_carlo = MonteCarlo.of(reps, random_seed)
        how = entries, ci_prob, monte_carlo, points or 25
        return restarting(self, names, lambda fit, solution: region(fit, solution, *how))[1]

    def profiles(
        self,
        var_names: VarNames = None,
        *,
        ci_prob: float = 0.95,
        points: int = 41,
        reps: int | None = DEFAULT_REPS,
        random_seed: Seed = DEFAULT_SEED,
    ) -> dict[str, Profile]:
        """The profile likelihood of each of several entries, computed as one batch.

        Parameters
        ----------
        var_names : str or list of str, optional
            By default, every entry that is free to vary.
        ci_prob, points, reps, random_seed
            As for `profile`.

        Returns
        -------
        dict of Profile
        """
        names, monte_carlo = name_list(var_names), MonteCarlo.of(reps, random_seed)
        entries = find_entries(self.cache.covering(names), names)
        entries = entries if names else entries[~constant(self.solution)]
        how = entries, ci_prob, monte_carlo, points
        return restarting(self, names, lambda fit, solution: curves(fit, solution, *how))[1]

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
        """A likelihood-ratio, Wald, score or r* test.

        Parameters
        ----------
        hypothesis : dict, str, list of str or callable
            Values, as in `{"beta[1]": 0}`; equations, as in `"beta[1] = 2 * beta[2]"`; or a
            function of a dict of arrays that is zero when the hypothesis holds.
        method : {"lr", "wald", "score", "rstar"}
            r* tests one restriction.
        kind, cluster
            As for `se`. The likelihood ratio and r* take neither.
        simulate : bool, optional
            Forces or forbids a simulated p-value. By default it is simulated where a chi-square is
            wrong, as on a boundary.
        reps : int, optional
        random_seed : int or Generator, optional
        progressbar : bool

        Returns
        -------
        Test

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> round(fit.test({"slope": 0}).p_value, 4)
        0.0048
        """
        self._require_mle("A test")
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        wanted = self._covariance_type(kind, cluster)

        def work(_: Fit, solution: Solution) -> Test:
            null = NullHypothesis.parse(solution, hypothesis)
            return run_test(null, method, wanted, simulate, monte_carlo)

        fit, result = restarting(self, None, work)
        return result if fit is self else replace(result, fit=fit)

    def information_matrix_test(
        self, *, reps: int | None = None, random_seed: Seed = None, progressbar: bool = True
    ) -> Test:
        """Whether the scores vary as the model says that they must. A small p means it is wrong.

        Parameters
        ----------
        reps : int, optional
            The simulated data sets that give the p-value. By default it stops once the answer is
            clear, and at 1,000.
        random_seed : int or Generator, optional
        progressbar : bool

        Returns
        -------
        Test

        References
        ----------
        White (1982), Econometrica 50, 1-25.
        """
        self._require_mle("The information-matrix test")
        monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
        return information_matrix_test(self.solution, monte_carlo)

    def residuals(self, *, random_seed: Seed = DEFAULT_SEED) -> xr.Dataset:
        """Randomised quantile residuals, which are standard normal if the model is right.

        A discrete or censored value is placed at random within its own probability. Random effects
        are drawn once, given the data. A series has the residuals of its one-step forecasts.

        Parameters
        ----------
        random_seed : int or Generator, optional

        Returns
        -------
        Dataset
            By observed variable. NaN for a missing value, and for the first values of a series.

        References
        ----------
        Dunn and Smyth (1996), Journal of Computational and Graphical Statistics 5, 236-244.

        Examples
        --------
        >>> import pymc as pm, ppmle
        >>> with pm.Model():
        ...     _ = pm.Normal("y", pm.Normal("mu"), 2, observed=[1.0, 2.0, 6.0])
        ...     fit = ppmle.fit_mle()
        >>> fit.residuals()["y"].round(2).values.tolist()
        [-1.0, -0.5, 1.5]
        """
        return residual_dataset(self.solution, random_seed)

    @progress("Checking the fit")
    def check(self, *, reps: int | None = None, random_seed: Seed = DEFAULT_SEED) -> pd.DataFrame:
        """Tests of the residuals. A small p-value says that the model is wrong in that way.

        The p-values allow for the parameters having been estimated.

        Parameters
        ----------
        reps : int, optional
            The simulated data sets that are refitted. By default 399, where that is cheap. With
            fewer than 99, and for a hierarchy or a series, nothing is refitted: the residuals are
            taken at one draw of the parameters.
        random_seed : int or Generator, optional

        Returns
        -------
        DataFrame
            The `statistic`, `p_value` and a `detail` in words, for those of "uniformity",
            "dispersion", "zeros", "outliers", "trend", "spread" and "autocorrelation" that this
            model could fail. The last row, "overall", allows for their number.

        References
        ----------
        Neyman (1937), Skandinavisk Aktuarietidskrift 20, 149-199. Johnson (2007), Bayesian
        Analysis 2, 719-733.

        Examples
        --------
        >>> import pymc as pm, ppmle
        >>> with pm.Model():
        ...     _ = pm.Poisson("y", pm.HalfNormal("rate"), observed=[0, 0, 0, 1, 0, 9, 14, 0])
        ...     fit = ppmle.fit_mle()
        >>> fit.check().loc["zeros", "detail"]
        '5 seen and 0.4 expected'
        """
        self._require_mle("A check of fit")
        return run_checks(self.solution, MonteCarlo.of(reps, random_seed))

    @progress("Leaving observations out")
    def influence(self, *, refits: int | None = None) -> pd.DataFrame:
        """How far each observation moves the estimates. In a hierarchy, each group.

        Parameters
        ----------
        refits : int, optional
            How many of the most influential to leave out and refit. The rest get the first-order
            change. By default, as many as take a few seconds.

        Returns
        -------
        DataFrame
            `cooks_distance`, whether the row was `refitted`, and a column for each parameter: its
            estimate less the one without that observation, in standard errors (DFBETAS).

        References
        ----------
        Cook (1977), Technometrics 19, 15-18.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> int(fit.influence()["cooks_distance"].idxmax())
        20
        """
        self._require_mle("Influence")
        count = None if refits is None else check_count("refits", refits, 0)
        return influence_table(self.solution, count)

    def plot_data(
        self,
        x: str | None = None,
        *,
        at: float | Sequence[float] | None = None,
        var_name: str | None = None,
        method: str = "wald",
        ci_prob: float = 0.95,
    ) -> "Figure":
        """The data with the fitted mean and its band.

        Parameters
        ----------
        x : str, optional
            A column of `predictors`. The others are held at their medians or commonest levels. By
            default, the picture that suits the data, which may be a histogram or a series.
        at : float or list of float, optional
            Values of `x` to mark. The curve is extended to reach them.
        var_name : str, optional
            The observed variable. By default, the model's last.
        method : {"wald", "profile", "rstar"}
            Of the band, as for `predict`.
        ci_prob : float

        Returns
        -------
        matplotlib.figure.Figure
        """
        if x is None and at is not None:
            raise ModelError("at marks values of a predictor. Name that predictor with x.")
        viewer = Viewer.of(self, var_name, ci_prob, Band(method))
        return _drawn(viewer.suitable() if x is None else [viewer.along(x, at)])

    def plot_survival(self, by: Any = None, *, var_name: str | None = None) -> "Figure":
        """The Kaplan-Meier curve, beside the mean of the rows' fitted survival curves.

        Parameters
        ----------
        by : str or array, optional
            A predictor, or a label for each row. Each of its values gets a pair of curves.
        var_name : str, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        return _drawn([Viewer.of(self, var_name).survival(by)])

    def plot_rootogram(self, *, var_name: str | None = None) -> "Figure":
        """How often each value occurs, hung from how often the fit expects it.

        Parameters
        ----------
        var_name : str, optional

        Returns
        -------
        matplotlib.figure.Figure

        References
        ----------
        Kleiber and Zeileis (2016), The American Statistician 70, 296-303.
        """
        return _drawn([Viewer.of(self, var_name).counts(Kind.ROOTOGRAM)])

    def plot_residuals(
        self, *, var_name: str | None = None, random_seed: Seed = DEFAULT_SEED
    ) -> "Figure":
        """A normal Q-Q plot of `residuals`, with a pointwise 95% band.

        Parameters
        ----------
        var_name : str, optional
        random_seed : int or Generator, optional

        Returns
        -------
        matplotlib.figure.Figure
        """
        return _drawn([Viewer.of(self, var_name).quantiles(random_seed)])

    def plot_forest(
        self, method: str = "wald", *, var_names: VarNames = None, ci_prob: float = 0.95
    ) -> "Figure":
        """The estimates and their intervals, in the parameters' own units.

        Parameters
        ----------
        method, var_names, ci_prob
            As for `interval`. Wald's limits are kept inside the support, as a printed fit's are.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from ppmle.report.fit.forest import forest_figure

        table = self.summary(method, ci_prob=ci_prob, var_names=var_names)
        if method == "wald":
            table = summaries.in_support(self, table)
        label = f"{self.method}, with {format_level(ci_prob)} interval"
        return forest_figure(table, label=label, method=self.method)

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
        """Refit data sets that are drawn from the fitted model, or from the data.

        Parameters
        ----------
        kind : {"parametric", "case"}, optional
            By default parametric, unless `cluster` is given or the model cannot draw data.
        reps : int
        cluster : array or dict of arrays, optional
            A label for each observation. Whole clusters are then resampled.
        var_names : str or list of str, optional
            A Deterministic with an entry for each row is kept only if it is named here.
        random_seed : int or Generator, optional
        progressbar : bool

        Returns
        -------
        Bootstrap
        """
        self._require_mle("The bootstrap")
        solution = self.cache.covering(name_list(var_names))
        find_entries(solution, var_names)
        clusters = Clusters.of(solution.density, cluster)
        return bootstrap(solution, kind, clusters, MonteCarlo.of(reps, random_seed, progressbar))

    def predictors(self, var_name: str | None = None) -> pd.DataFrame:
        """The fitted values of what `predict`, `slopes` and `contrast` can set.

        Parameters
        ----------
        var_name : str, optional
            The observed variable, if the model has several.

        Returns
        -------
        DataFrame
            A column for each `pm.Data` vector, for each column of a `pm.Data` matrix, or for each
            column of a model file's table that the variable depends on. `predict` takes it.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> ppmle.fit_mle(load_model("challenger").build()).predictors().columns.tolist()
        ['temperature']
        """
        return forecasters(self).response(var_name).rows(None).frame()

    @progress("Predicting")
    def predict(
        self,
        data: NewRows = None,
        *,
        steps: int | None = None,
        of: str = "mean",
        at: ArrayLike | None = None,
        var_name: str | None = None,
        effects: str = "fitted",
        by: Any = None,
        method: str = "wald",
        ci_prob: float = 0.95,
        kind: str | None = None,
        cluster: Cluster = None,
    ) -> pd.DataFrame:
        """Predictions for the fitted rows or for new ones, with standard errors and limits.

        Parameters
        ----------
        data : dict or DataFrame, optional
            New values by the name of each `pm.Data`, or a table like that of a model file. No
            response is needed. By default, the fitted rows.
        steps : int, optional
            In place of `data`, for a series with no predictors: how many rows to forecast.
        of : {"mean", "quantile", "cdf", "observation"} or str
            Or the name of a Deterministic. "observation" gives a prediction interval. A censored
            variable is described without its censoring.
        at : float or array_like, optional
            The probability of a quantile, or the argument of the cdf: one value, one for each
            row, or a column of values at each of which every row is predicted.
        var_name : str, optional
            The observed variable, if the model has several.
        effects : {"fitted", "zero", "average"}
            Random effects as they were estimated, at the centre of their distribution, or
            integrated over a new group.
        by : True, str, list of str or array_like, optional
            Averages over all the rows, or within the groups that columns or labels give.
        method : {"wald", "profile", "rstar"}
            Wald's limits are formed where the quantity is unbounded, and mapped back.
        ci_prob : float
        kind, cluster
            As for `se`.

        Returns
        -------
        DataFrame
            The columns `estimate`, `se`, `lower` and `upper`. If any number is withheld, a `note`
            says why.

        References
        ----------
        Kass and Steffey (1989), Journal of the American Statistical Association 84, 717-726, for
        known groups. Skrondal and Rabe-Hesketh (2009), Journal of the Royal Statistical Society A
        172, 659-687, for new ones.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> fit.predict({"temperature": [60]}).round(2).iloc[0].to_dict()
        {'estimate': 0.75, 'se': 0.19, 'lower': 0.29, 'upper': 0.96}
        """
        wanted = self._interval_type(method, kind, cluster)
        return verbs.predict(
            self, Request(data, of, at, var_name, effects, by, method, ci_prob, wanted, steps)
        )

    @progress("Averaging slopes")
    def slopes(
        self,
        name: VarNames,
        *,
        data: NewRows = None,
        of: str = "mean",
        at: ArrayLike | None = None,
        var_name: str | None = None,
        effects: str = "fitted",
        by: Any = None,
        method: str = "wald",
        ci_prob: float = 0.95,
        kind: str | None = None,
        cluster: Cluster = None,
    ) -> pd.DataFrame:
        """Average marginal effects: the slope of the prediction, averaged over the rows.

        Parameters
        ----------
        name : str or list of str
            Predictors, as `predictors` lists them. A matrix stands for each of its columns.
        data, of, at, var_name, effects, by, method, ci_prob, kind, cluster
            As for `predict`.

        Returns
        -------
        DataFrame
            `predict`'s columns, and the `p_value` of a slope of zero.

        References
        ----------
        Arel-Bundock, Greifer and Heiss (2024), Journal of Statistical Software 111(9).

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> round(fit.slopes("temperature")["estimate"].item(), 4)
        -0.0329
        """
        wanted = self._interval_type(method, kind, cluster)
        return verbs.slopes(
            self, name, Request(data, of, at, var_name, effects, by, method, ci_prob, wanted)
        )

    @progress("Averaging the contrast")
    def contrast(
        self,
        first: Mapping[str, Any],
        second: Mapping[str, Any],
        scale: str = "difference",
        *,
        data: NewRows = None,
        of: str = "mean",
        at: ArrayLike | None = None,
        var_name: str | None = None,
        effects: str = "fitted",
        by: Any = None,
        method: str = "wald",
        ci_prob: float = 0.95,
        kind: str | None = None,
        cluster: Cluster = None,
    ) -> pd.DataFrame:
        """The mean prediction with every row set one way, against that with them set another.

        Parameters
        ----------
        first, second : dict
            Values of some predictors, as in `{"treated": 1}`: one for all rows, or one for each.
        scale : {"difference", "ratio"}
            A ratio is that of the two means. Its limits and p-value come from its logarithm.
        data, of, at, var_name, effects, by, method, ci_prob, kind, cluster
            As for `predict`.

        Returns
        -------
        DataFrame
            `predict`'s columns, and the `p_value` of no difference.

        References
        ----------
        Graubard and Korn (1999), Biometrics 55, 652-659.

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> round(fit.contrast({"temperature": 60}, {"temperature": 70})["estimate"].item(), 3)
        0.523
        """
        wanted = self._interval_type(method, kind, cluster)
        request = Request(data, of, at, var_name, effects, by, method, ci_prob, wanted)
        return verbs.contrast(self, first, second, scale, request)

    def derive(self, expressions: Mapping[str, Derivation]) -> "Fit":
        """This fit with further functions of its parameters.

        Parameters
        ----------
        expressions : dict of str or callable
            By name: formulas such as "exp(beta)", which are parsed and never run as Python, or
            functions of a dict of arrays. An array keeps the dims of what it is made from.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import ppmle
        >>> from ppmle.model_file import load_model
        >>> fit = ppmle.fit_mle(load_model("challenger").build())
        >>> round(float(fit.derive({"t50": "-intercept / slope"}).estimate["t50"]), 1)
        64.8
        """
        return replace(self, solution=with_expressions(self.solution, expressions))

    def shrink(
        self,
        name: VarNames,
        method: str | Callable[..., Shrinkage] = "james_stein",
        *,
        kind: str | None = None,
        cluster: Cluster = None,
        **tuning: Any,
    ) -> Shrinkage:
        """Shrink an array's estimates, given their covariance in this fit.

        Parameters
        ----------
        name : str or list of str
            An array, or some entries.
        method : str or callable
            An estimator of `ppmle.shrinkage`, or its name.
        kind, cluster
            As for `se`.
        **tuning
            The estimator's own keywords, such as `target`.

        Returns
        -------
        Shrinkage
        """
        names, found = name_list(name, "name"), self._covariance(kind, cluster)
        return shrink(self.cache.covering(names), names, method, found, tuning)

    def laplace(
        self, *, draws: int = 1000, chains: int = 4, random_seed: Seed = None
    ) -> xr.DataTree:
        """Draws that are Gaussian on the unconstrained scale, and so stay in the support.

        For a MAP they approximate the posterior, around its unconstrained mode.

        Parameters
        ----------
        draws, chains : int
        random_seed : int or Generator, optional

        Returns
        -------
        DataTree
            With a `posterior` group, as ArviZ takes it.
        """
        return laplace_tree(self._laplace_centre, draws, chains, random_seed)

    @cached_property
    def _laplace_centre(self) -> Solution:
        """The maximum whose curvature `laplace` uses."""
        if self.method == "MLE":
            return self.solution
        start = self.solution.point if self.status == Status.OK else self.solution.density.start()
        return posterior_mode(self.solution.density, start)

    def to_dict(self, *, ci_prob: float = 0.95, cluster: Cluster = None) -> dict[str, Any]:
        """The status, the figures of fit and the Wald summary, for `json.dumps`.

        Parameters
        ----------
        ci_prob, cluster
            As for `summary`.

        Returns
        -------
        dict
            NaN is None, and infinities are "inf" and "-inf".
        """
        return summaries.described(self, self.summary(ci_prob=ci_prob, cluster=cluster))

    def save(self, path: str | PathLike, *, summary: pd.DataFrame | None = None) -> Path:
        """Write the estimates, their covariance and the findings to a file that needs no model.

        Parameters
        ----------
        path : str or Path
            Ending in .nc.
        summary : DataFrame, optional
            A table from `summary` to keep as well, such as one with profile limits.

        Returns
        -------
        Path
        """
        return saved.save_fit(self, path, summary)

    @staticmethod
    def load(path: str | PathLike) -> saved.SavedFit:
        """Read a file that `save` wrote, in this format version or an earlier one.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        SavedFit
            Its numbers and tables. Whatever needs the model or the data raises `NotApplicable`.
        """
        return saved.SavedFit(saved.FORMAT.read(path))

    def __repr__(self) -> str:
        from ppmle.report.fit.text import fit_blocks
        from ppmle.report.page.text import as_text

        return as_text(fit_blocks(self))

    def _repr_html_(self) -> str:
        from ppmle.report.fit.text import fit_blocks
        from ppmle.report.page.text import as_html

        return as_html(fit_blocks(self))

    def _covariance_type(self, kind: str | None, cluster: Cluster) -> CovarianceType:
        if kind not in (None, "observed") or cluster is not None:
            self._require_mle("cluster=" if kind is None else f"kind={kind!r}")
        wanted = CovarianceType.of(self.solution.density, kind, cluster)
        for sentence in wanted.clusters.cautions if wanted.clusters else ():
            warn(sentence)
        return wanted

    def _covariance(self, kind: str | None, cluster: Cluster) -> FitCovariance:
        return self.cache.covariance(self._covariance_type(kind, cluster))

    def _interval_type(self, method: str, kind: str | None, cluster: Cluster) -> CovarianceType:
        if method == "rstar":
            self._require_mle("r*")
        if method == "bootstrap":  # where `kind` is the bootstrap's, which gives its own warnings
            return CovarianceType.of(self.solution.density, None, cluster)
        return self._covariance_type(kind, cluster)

    def _require_mle(self, what: str) -> None:
        if self.method != "MLE":
            raise NotApplicable(
                f"{what} rests on the likelihood alone, and this is a MAP. Use ppmle.fit_mle, or "
                "the posterior from ppmle.sample."
            )


def _drawn(views: list[View]) -> "Figure":
    from ppmle.report.fit.views import views_figure

    return views_figure(views)
