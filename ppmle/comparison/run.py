"""The verb that lines the methods up: `compare`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ppmle.arguments import MonteCarlo, check_choice, check_count, critical_z, settle_seed
from ppmle.bridge.arviz_groups import data_groups
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.target import check_size
from ppmle.bridge.model.labels import Labels
from ppmle.bridge.prepared import Prepared, prepare
from ppmle.bridge.pymc_sampling import latent_labels
from ppmle.comparison.extras import Request, Supplements, attempt, supplement
from ppmle.comparison.result import Comparison
from ppmle.comparison.shrinkage import read_shrink, read_truth, shrink_fit
from ppmle.comparison.summary import Lineup
from ppmle.errors import FitWarning, ModelError, SamplingWarning
from ppmle.inference.fit import Fit
from ppmle.inference.fitting import fit_map, fit_mle
from ppmle.inference.solution.laplace import posterior_mode
from ppmle.inference.solution.laplace_marginals import Laplace
from ppmle.inference.solution.names import VarNames, name_list
from ppmle.inference.solution.solve import solve
from ppmle.inference.solution.status import Status
from ppmle.naming import listed
from ppmle.posterior.diagnostics import Diagnostics
from ppmle.posterior.initialise import MOST_EXPLORED
from ppmle.posterior.run import SamplerSettings, diagnose_tree, make_sampler, posterior_tree
from ppmle.posterior.sampler import Sampler
from ppmle.posterior.supplied import given_posterior
from ppmle.progress import progress


def compare(
    model: pm.Model | Prepared | None = None,
    *,
    posterior: Any = None,
    prior: str = "declared",
    var_names: VarNames = None,
    shrink: Any = None,
    truth: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float | None = None,
    initvals: Mapping[str, Any] | None = None,
    cluster: Any = None,
    tests: Sequence[Any] | str = (),
    bootstrap: str | None = None,
    penalty: str | None = None,
    region: Sequence[str] | None = None,
    against: Mapping[str, Any] | None = None,
    reps: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Comparison:
    """Fit the MLE and the MAP, sample the posterior, shrink, and line them up.

    A part that cannot be computed is left out, with its reason in `.omitted`.

    Args:
        posterior: draws that you already have (a tree, or a .nc file), or False for none.
        prior, draws, chains, tune, target_accept, initvals: as for `sample`.
        var_names: the variables or entries to compare. By default, all but bulky Deterministics.
        shrink: the arrays or entries to shrink, a dict from those to keywords of
            `shrinkage.compare`, or False. By default, arrays of 4 or more comparable entries.
        truth: true values by variable or entry, for each method's realised loss.
        cluster: a label for each observation, for clustered standard errors and tests.
        tests: hypotheses as `Fit.test` takes them. Each gets all three kinds of test.
        bootstrap: "parametric" or "case", for bootstrap intervals as well.
        penalty: "firth", for Firth's estimates as well.
        region: two entries, for their joint profile region.
        against: other models or fits by name, for AIC, BIC and likelihood-ratio tests.
        reps: simulated data sets for each check. By default, as many as take a few seconds.
    """
    keywords = _changed(locals())
    critical_z(ci_prob)
    check_choice("prior", prior, ("declared", "flat"))
    check_choice("bootstrap", bootstrap, (None, "parametric", "case"))
    check_choice("penalty", penalty, (None, "firth"))
    request = Request(
        cluster=cluster,
        tests=[tests] if isinstance(tests, str | Mapping) or callable(tests) else list(tests),
        bootstrap=bootstrap,
        penalty=penalty,
        region=region,
        against=dict(against or {}),
        reps=reps if reps is None else check_count("reps", reps, least=0),
    )
    settings = SamplerSettings(
        draws=draws,
        chains=chains,
        tune=tune,
        target_accept=target_accept,
        initvals=initvals,
        progressbar=progressbar,
    )
    work = _Work(prepare(model), prior, settings, settle_seed(random_seed), keywords, shrink, truth)
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        comparison = work.run(posterior, name_list(var_names), request, ci_prob)
    if comparison.mle is not None and comparison.mle.status != Status.OK:
        message = (
            f"The MLE has status {comparison.mle.status!r}. {' '.join(comparison.mle.findings)}"
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    if comparison.mixing is not None and comparison.mixing.findings:
        warnings.warn(" ".join(comparison.mixing.findings), SamplingWarning, stacklevel=2)
    return comparison


@dataclass
class _Work:
    prepared: Prepared
    prior: str
    settings: SamplerSettings
    seed: int
    keywords: dict[str, str]
    shrink: Any
    truth: Mapping[str, Any] | None
    omitted: dict[str, str] = field(default_factory=dict)

    def run(
        self, posterior: Any, names: list[str] | None, request: Request, ci_prob: float
    ) -> Comparison:
        """All that can refuse an argument comes before the sampling."""
        omitted, settings, shown = self.omitted, self.settings, self.settings.progressbar
        with progress("Fitting", None, shown):
            density = attempt(
                omitted, "MAP", lambda: self.prepared.posterior(flat=self.prior == "flat")
            )
            labels = (
                latent_labels(self.prepared.model) if density is None else density.quantities.labels
            )
            entries = np.arange(labels.size) if names is None else np.unique(labels.find(names))
            asked = read_shrink(self.shrink, labels)
            truth = read_truth(self.truth, labels, self.prepared.model)
            if density is not None:
                density.start(settings.initvals)
            tree = (
                None
                if posterior is None or posterior is False
                else self._given(posterior, labels, density)
            )
            # Made first, so that it compiles while the fits run.
            sampler = self._sampler() if posterior is None else None
            mle = attempt(
                omitted, "MLE", lambda: fit_mle(self.prepared, initvals=settings.initvals)
            )
            mode, laplace = self._mode(density, mle, sampler)
        extra = (
            supplement(mle, request, omitted, ci_prob, MonteCarlo(request.reps, self.seed, shown))
            if mle
            else Supplements()
        )
        shrunk = shrink_fit(
            mle,
            asked,
            labels=labels,
            compared=entries,
            truth=truth,
            cluster=request.cluster,
            ci_prob=ci_prob,
            omitted=omitted,
        )
        tree, mixing = self._posterior(posterior, tree, sampler)
        if mle is None and mode is None and tree is None:
            raise ModelError(omitted["MLE"])
        lineup = Lineup(
            labels=labels,
            entries=entries,
            mle=mle,
            map=mode,
            mle_laplace=Laplace(mle.solution, self.seed)
            if mle and mle.status == Status.OK
            else None,
            laplace=laplace,
            posterior=None if tree is None else tree["posterior"].to_dataset(),
            shrunk=shrunk,
            truth=truth,
            ci_prob=ci_prob,
        )
        return Comparison(
            prepared=self.prepared,
            lineup=lineup,
            posterior=tree,
            mixing=mixing,
            omitted=omitted,
            prior=self.prior,
            request=request,
            keywords=self.keywords,
            supplements=extra,
            random_seed=self.seed,
            progressbar=shown,
        )

    def _sampler(self) -> Sampler | None:
        return attempt(
            self.omitted,
            "posterior",
            lambda: make_sampler(self.prepared, self.prior, self.settings.initvals),
        )

    def _given(self, posterior: Any, labels: Labels, density: Density | None) -> xr.DataTree:
        observed = data_groups(density).get("observed_data") if density else None
        return given_posterior(posterior, labels, self._free(labels), observed)

    def _free(self, labels: Labels) -> list[str]:
        return [rv.name for rv in self.prepared.model.free_RVs if rv.name in labels.shapes]

    def _mode(
        self, density: Density | None, mle: Fit | None, sampler: Sampler | None
    ) -> tuple[Fit | None, Laplace | None]:
        """The MAP, and the Laplace approximation of the posterior."""
        if density is None:
            return None, None
        roles = attempt({}, "", lambda: self.prepared.roles)
        if roles is not None and roles.random:
            self.omitted["MAP"] = (
                f"A joint mode over the random effects {listed(rv.name for rv in roles.random)} "
                "depends on how they are written, and need not lie near the posterior. Its "
                "Laplace approximation is left out for the same reason."
            )
            return None, None
        initvals = self.settings.initvals
        mode = mle if self.prior == "flat" else None
        mode = mode or attempt(self.omitted, "MAP", lambda: self._map(density, sampler))
        if mode is None or (self.prior == "flat" and "posterior" in self.omitted):
            return mode, None

        def centre() -> Laplace:
            check_size(density.space)
            start = mode.solution.point if mode.status == Status.OK else density.start(initvals)
            found = (sampler and sampler.initialisation.mode) or posterior_mode(density, start)
            if found.status != Status.OK:
                raise ModelError(
                    "No normal approximation exists, because the posterior has no smooth, single "
                    f"peak to centre one on: its mode has status {found.status!r}."
                )
            return Laplace(found, self.seed)

        return mode, attempt(self.omitted, "Laplace approximation", centre)

    def _map(self, density: Density, sampler: Sampler | None) -> Fit:
        """Where the sampler's search met only one mode, that search need not be repeated."""
        peak = sampler and sampler.initialisation.mode
        if not peak or peak.search.other_maxima or density.space.size > MOST_EXPLORED:
            return fit_map(self.prepared, initvals=self.settings.initvals)
        solution = solve(density, peak.point, explore=False)
        return Fit(method="MAP", prepared=self.prepared, solution=solution)

    def _posterior(
        self, posterior: Any, given: xr.DataTree | None, sampler: Sampler | None
    ) -> tuple[xr.DataTree | None, Diagnostics | None]:
        model = self.prepared.model
        if given is not None:
            names = [rv.name for rv in model.free_RVs if rv.name in given["posterior"]]
            return given, diagnose_tree(model, given, names)
        if posterior is False:
            self.omitted["posterior"] = "Sampling was switched off."
        if "posterior" in self.omitted:
            return None, None
        rng = np.random.default_rng(self.seed)
        drawn = attempt(
            self.omitted,
            "posterior",
            lambda: posterior_tree(self.prepared, sampler, self.settings, rng),
        )
        return drawn or (None, None)


def _changed(arguments: Mapping[str, Any]) -> dict[str, str]:
    """The keywords of `compare` that differ from their defaults, as text. Bulky ones are "..."."""
    changed = {}
    for name, default in (compare.__kwdefaults__ or {}).items():
        value = arguments[name]
        plain = isinstance(value, str | Real | list | tuple | dict | None)
        text = repr(value) if plain else "..."
        if text != repr(default) and name not in ("random_seed", "progressbar"):
            changed[name] = text if len(text) < 120 else "..."
    return changed
