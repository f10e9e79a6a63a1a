"""The verb that lines the methods up: `compare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import MonteCarlo, Seed, muted, warn
from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.prepared import AnyModel, Prepared, prepare
from ppmle.bridge.pymc_sampling import latent_labels
from ppmle.comparison.extras import Extras, Inquiry
from ppmle.comparison.interval_choice import Advice, advise
from ppmle.comparison.modes import ModeSearch
from ppmle.comparison.omissions import Omissions, Part, Rung, Topic, if_applicable
from ppmle.comparison.options import (
    Contrasts,
    GivenPosterior,
    Options,
    Others,
    Shrink,
    Slopes,
    changed_keywords,
)
from ppmle.comparison.result import Comparison
from ppmle.comparison.shrinkage import Asked, Shrinker, read_shrink, read_truth
from ppmle.comparison.summary import Lineup
from ppmle.errors import ModelError, SamplingWarning
from ppmle.formatting import listed
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import fit_mle
from ppmle.inference.hypotheses.null import Hypothesis
from ppmle.inference.information.clusters import Cluster
from ppmle.inference.information.covariance import OBSERVED, CovarianceType
from ppmle.inference.solution.laplace import check_draw_names
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.status import Status
from ppmle.inference.zero_tests import Exponentiate, chosen_entries
from ppmle.numerics.objective import Floats, Indices
from ppmle.posterior.approximations.run import approximate_tree, refuse_improper, warn_if_poor
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.posterior.run import SamplerSettings, make_sampler, posterior_tree
from ppmle.posterior.sampler import Draws, Sampler
from ppmle.posterior.supplied import given_posterior
from ppmle.progress import progress
from ppmle.runtime import aside, side_by_side

_NESTED_VALUES = 1e7  # in the draws of the nested approximation, beside those of a sampler


@progress("Comparing")
def compare(
    model: AnyModel = None,
    *,
    posterior: GivenPosterior = None,
    prior: str = "declared",
    var_names: VarNames = None,
    shrink: Shrink = None,
    truth: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    initvals: Mapping[str, Any] | None = None,
    cluster: Cluster = None,
    tests: Sequence[Hypothesis] | Hypothesis = (),
    bootstrap: str | None = None,
    penalty: str | None = None,
    region: Sequence[str] | None = None,
    against: Others | None = None,
    slopes: Slopes = None,
    contrasts: Contrasts = None,
    exponentiate: Exponentiate = False,
    reps: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Fit the MLE and the MAP, sample the posterior, shrink, and line them up.

    A part that does not apply is left out, with its reason in the result's `omitted`.

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, that of the enclosing `with` block.
    posterior : DataTree, Dataset, path, "approximate" or False, optional
        Draws that you already have, those of `approximate`, or False for none. By default they are
        sampled.
    prior, draws, chains, tune, target_accept
        As for `sample`.
    var_names : str or list of str, optional
        The variables or entries to compare. By default, all but per-observation Deterministics.
    shrink : str, list, dict or False, optional
        The arrays or entries to shrink, or a dict from those to keywords of `shrinkage.compare`.
        By default, arrays of 4 or more comparable entries.
    truth : dict, optional
        True values by variable or entry, for each method's realised loss.
    ci_prob : float
        The probability of every interval.
    initvals : dict, optional
        Starting values on the declared scale, for every fit of this model and for the sampler.
    cluster : array or dict of arrays, optional
        A label for each observation. The MLE's standard errors, intervals and tests are then
        clustered, and those that cannot be are left out.
    tests : hypothesis or list of them
        As `Fit.test` takes them. Each gets a likelihood-ratio, a Wald and a score test.
    bootstrap : {"parametric", "case"}, optional
        Adds bootstrap intervals.
    penalty : {"firth"}, optional
        Adds Firth's estimates.
    region : pair of str, optional
        Two entries, for their joint profile region.
    against : dict, optional
        Other models or fits by name, for AIC, BIC and likelihood-ratio tests.
    slopes : str, list or dict, optional
        Predictors for the MLE's average slopes, or a dict from those to keywords of `Fit.slopes`.
    contrasts : list of tuple, optional
        Pairs of settings for `Fit.contrast`, each with any of its keywords as a third dict.
    exponentiate : bool, str or list of str
        As for `Fit.summary`. Adds those rows as ratios, with the intervals to quote.
    reps : int, optional
        Simulated data sets for each check. By default, as many as take a few seconds. 0 means none.
    random_seed : int or Generator, optional
        By default a fresh one, which the result records.
    progressbar : bool

    Returns
    -------
    Comparison

    Warns
    -----
    FitWarning
        If the MLE's status is not "ok", or the clusters are few.
    SamplingWarning
        If the diagnostics, or the checks of an approximate posterior, cast doubt on the draws.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Binomial("y", 20, pm.Beta("p", 10, 10), observed=3)
    >>> comparison = ppmle.compare(model, posterior=False, reps=0)
    >>> comparison.summary().loc["p", ["mle", "map"]].round(3).tolist()
    [0.15, 0.316]
    """
    options = Options(
        posterior=posterior,
        prior=prior,
        var_names=var_names,
        shrink=shrink,
        truth=truth,
        ci_prob=ci_prob,
        cluster=cluster,
        tests=tests,
        bootstrap=bootstrap,
        penalty=penalty,
        region=region,
        against=against,
        slopes=slopes,
        contrasts=contrasts,
        exponentiate=exponentiate,
    )
    settings = SamplerSettings(
        draws=draws,
        chains=chains,
        tune=tune,
        target_accept=target_accept,
        initvals=initvals,
        progressbar=progressbar,
    )
    monte_carlo = MonteCarlo.of(reps, random_seed, progressbar)
    with side_by_side():
        comparison = _Run(prepare(model), options, settings, monte_carlo).comparison()
    if (clusters := comparison.covariance_type.clusters) is not None and clusters.cautions:
        warn(" ".join(clusters.cautions))
    if comparison.diagnostics is not None and comparison.diagnostics.findings:
        warn(" ".join(comparison.diagnostics.findings), SamplingWarning)
    if options.approximates and comparison.nested is not None:
        warn_if_poor(comparison.nested)
    return comparison


@dataclass
class _Run:
    """The steps of one call of `compare`."""

    prepared: Prepared
    options: Options
    settings: SamplerSettings
    monte_carlo: MonteCarlo
    omissions: Omissions = field(default_factory=Omissions)

    def comparison(self) -> Comparison:
        """The sampler, the posterior's mode and the checks of the MLE run side by side.

        Each has its own random stream, so the results are those of one after the other.
        """
        options, labels, names = self.options, self.labels, name_list(self.options.var_names)
        entries = np.arange(labels.size) if names is None else np.unique(labels.find(names))
        check_draw_names(labels)
        asked = read_shrink(options.shrink, labels)
        truth = read_truth(options.truth, labels, self.prepared.model)
        unbounded = np.isin(labels.owners, self.density.space.unbounded if self.density else [])
        powers = chosen_entries(options.exponentiate, unbounded, labels.find)
        given, sampler = self._given_posterior(), self._sampler()
        # The stream of `sample`, so that one seed gives the same draws from either verb.
        rng = self.monte_carlo.stream()
        with aside(lambda: sampler.draw(self.settings, rng) if sampler else None) as sampled:
            fit = partial(fit_mle, self.prepared, initvals=self.settings.initvals)
            inquiry, extras = self._extras(self._attempt(Part.MLE, fit))
            lineup = self._mle_lineup(inquiry, entries, asked, truth)
            with aside(partial(self._advice, inquiry, lineup)) as advised:
                found = self._modes(lineup.mle, sampler).find()
                lineup = replace(lineup, map=found.map, laplace=found.laplace, nested=found.nested)
                draws = self._attempt(Part.POSTERIOR, sampled)
                tree, diagnostics = given or self._drawn(sampler, draws, lineup, rng)
                advice = advised()
        if tree is not None:
            lineup = replace(
                lineup,
                posterior=tree["posterior"].to_dataset(),
                diagnosed=diagnostics.table if diagnostics else None,
                modes=diagnostics.modes if diagnostics else 1,
                top=Rung.NESTED if options.approximates else Rung.POSTERIOR,
            )
        elif lineup.mle is None and lineup.map is None:
            raise ModelError(self.omissions.reasons[Part.MLE])
        self._note_withheld(lineup)
        return Comparison(
            prepared=self.prepared,
            lineup=lineup,
            posterior=tree,
            density=self.density,
            diagnostics=diagnostics,
            advice=advice,
            importance=found.importance,
            sampling_evaluations=draws.evaluations if draws else np.nan,
            extras=extras,
            omissions=self.omissions,
            prior=options.prior,
            keywords=changed_keywords(options) | changed_keywords(self.settings),
            monte_carlo=self.monte_carlo,
            exponentiated=tuple(labels.entries[entry] for entry in powers),
        )

    @cached_property
    def density(self) -> Density | None:
        """The posterior's, unless it has none that can be maximised."""
        flat = self.options.prior == "flat"
        return self._attempt(Part.MAP, partial(self.prepared.posterior, flat=flat))

    @cached_property
    def start(self) -> Floats | None:
        """`initvals` as a point of `density`."""
        return None if self.density is None else self.density.start(self.settings.initvals)

    @cached_property
    def labels(self) -> Labels:
        density = self.density
        return latent_labels(self.prepared.model) if density is None else density.quantities.labels

    def _attempt[T](self, part: Part, work: Callable[[], T]) -> T | None:
        return self.omissions.attempt(Topic.ESTIMATES, part, work)

    def _mle_lineup(
        self,
        inquiry: Inquiry | None,
        entries: Indices,
        asked: Mapping[str, Asked] | None,
        truth: Floats | None,
    ) -> Lineup:
        """The MLE and its shrinkage, with no other method yet."""
        mle, wanted = (inquiry.fit, inquiry.covariance_type) if inquiry else (None, OBSERVED)
        shrinker = Shrinker(self.labels, truth, self.options.ci_prob, wanted, self.omissions)
        return Lineup(
            labels=self.labels,
            entries=entries,
            mle=mle,
            covariance_type=wanted,
            map=None,
            laplace=None,
            shrunk=shrinker.shrink(mle, asked, entries),
            truth=truth,
            ci_prob=self.options.ci_prob,
            seed=self.monte_carlo.seed,
        )

    def _advice(self, inquiry: Inquiry | None, lineup: Lineup) -> Advice | None:
        with progress("Checking the intervals"):
            return advise(inquiry, lineup.fitted_entries, lineup.ci_prob) if inquiry else None

    def _modes(self, mle: Fit | None, sampler: Sampler | None) -> ModeSearch:
        density = self._marginal(mle)
        marginal = density is not None and density.is_marginal
        return ModeSearch(
            prepared=self.prepared,
            density=density,
            start=density.start(self.settings.initvals) if density and marginal else self.start,
            mle=mle,
            sampler=None if marginal else sampler,  # with effects, its mode is the joint one
            flat=self.options.prior == "flat",
            improper=self.options.prior == "flat" and Part.POSTERIOR in self.omissions.reasons,
            nested_draws=self._nested_draws(),
            nested_asked=self.options.approximates,
            monte_carlo=self.monte_carlo,
            omissions=self.omissions,
        )

    def _nested_draws(self) -> int:
        """It is a kind of posterior, so it goes where the posterior is switched off."""
        if self.options.approximates:
            return self.settings.draws * self.settings.chains
        count = int(np.clip(_NESTED_VALUES // self.labels.size, 1000, 4000))
        return 0 if self.options.posterior is False else count

    def _note_withheld(self, lineup: Lineup) -> None:
        if names := listed(lineup.index[lineup.between_modes], most=4):
            reason = (
                "The posterior has several modes, and the chains do not move between them, so the "
                "draws give each the wrong weight. Order or bound the parameters to single one out."
            )
            self.omissions.note(Topic.ESTIMATES, f"posterior summary of {names}", reason)
        if lineup.mle and lineup.mle.status == Status.OK and lineup.mle_laplace is None:
            reason = "Some estimates have no clustered standard error."
            self.omissions.note(Topic.ESTIMATES, Rung.NORMAL, reason)

    def _extras(self, mle: Fit | None) -> tuple[Inquiry | None, Extras]:
        """Where one of them comes upon a higher maximum, that becomes the MLE of every table."""
        if mle is None:
            if self.options.asks_for_extras:
                self.omissions.note(Topic.TESTS, "the further inference", "There is no MLE.")
            return None, Extras()
        covariance_type = CovarianceType.of(mle.solution.density, None, self.options.cluster)
        while mle is not None:
            inquiry = Inquiry(mle, covariance_type, self.monte_carlo, self.omissions)
            with muted():
                extras = inquiry.extras(self.options, self.settings.initvals)
            mle = extras.better_fit(mle)
        return inquiry, extras

    def _marginal(self, mle: Fit | None) -> Density | None:
        """The parameters' posterior. Effects are integrated out just as they are for the MLE."""
        if self.density is None:
            return None
        likelihood = mle and mle.solution.density
        nodes = likelihood.nodes if isinstance(likelihood, MarginalDensity) else 1
        flat = self.options.prior == "flat"
        build = partial(self.prepared.marginal_posterior, flat=flat, nodes=nodes)
        if if_applicable(lambda: self.prepared.roles) is None:  # a posterior can do without them
            return if_applicable(build) or self.density
        return self._attempt(Part.MAP, build)

    def _given_posterior(self) -> tuple[xr.DataTree, Diagnostics] | None:
        if (
            self.options.posterior is None
            or self.options.posterior is False
            or self.options.approximates
        ):
            return None
        return given_posterior(
            self.options.posterior, self.prepared.model, self.labels, self.density
        )

    def _sampler(self) -> Sampler | None:
        start = self.start  # which checks `initvals`, even if nothing is sampled
        if self.options.approximates and self.options.prior == "flat" and self.density is not None:
            check = partial(refuse_improper, self.prepared, self.density, self.settings.initvals)
            self._attempt(Part.POSTERIOR, check)
        if self.options.posterior is not None:
            return None
        return self._attempt(
            Part.POSTERIOR, partial(make_sampler, self.prepared, self.options.prior, start)
        )

    def _drawn(
        self, sampler: Sampler | None, draws: Draws | None, lineup: Lineup, rng: np.random.Generator
    ) -> tuple[xr.DataTree | None, Diagnostics | None]:
        if self.options.posterior is False:
            self.omissions.note(Topic.ESTIMATES, Part.POSTERIOR, "Sampling was switched off.")
        if Part.POSTERIOR in self.omissions.reasons:
            return None, None
        same = self.settings, rng, lineup.angles
        if not self.options.approximates:
            draw = partial(posterior_tree, self.prepared, sampler, *same, draws=draws)
            return self._attempt(Part.POSTERIOR, draw) or (None, None)
        if lineup.nested is not None:
            tree = partial(approximate_tree, lineup.nested, *same)
            return self._attempt(Part.POSTERIOR, tree), None
        reasons = self.omissions.reasons
        why = next(
            reasons[x] for x in (Part.NESTED, Part.LAPLACE, Part.MAP, Part.MLE) if x in reasons
        )
        self.omissions.note(Topic.ESTIMATES, Part.POSTERIOR, f"It cannot be approximated. {why}")
        return None, None
