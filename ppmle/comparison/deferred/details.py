"""The results that only the page and the saved file show. Some take seconds, so they wait."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import chi2

from ppmle.arguments import muted
from ppmle.bridge.arviz_groups import data_groups
from ppmle.comparison.deferred.fit_views import FitViews, gather_views
from ppmle.comparison.interval_choice import Quote, Reason
from ppmle.comparison.omissions import Omissions, Topic, ignores_clusters
from ppmle.comparison.shrinkage import ShrinkageDetails
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed
from ppmle.inference.checking.views.choice import Band
from ppmle.inference.discrete_effects import DiscreteEffects
from ppmle.inference.effects import Effects
from ppmle.inference.fit import Fit
from ppmle.inference.information import expected
from ppmle.inference.information.covariance import KINDS, CovarianceType, FitCovariance
from ppmle.inference.intervals import profile
from ppmle.inference.intervals.confidence_set import enough_for_a_cutoff
from ppmle.inference.intervals.grids import profile_at
from ppmle.inference.solution.budget import affordable, affordable_refits, refit_cost
from ppmle.inference.solution.names import entry_index
from ppmle.inference.solution.solve import Solution
from ppmle.inference.solution.status import Status
from ppmle.inference.zero_tests import is_unbounded, wald_columns
from ppmle.model_file import ModelFile
from ppmle.numerics.objective import Indices
from ppmle.progress import progress
from ppmle.runtime import aside
from ppmle.study.result import Study
from ppmle.study.run import quick_study

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

# Each of these costs refits, so they are for the entries that matter most.
MOST_PROFILED = 6
MOST_POOLED = 4  # random effects
_RSTAR_SHARE = 0.25  # of the budget, for curves that only illustrate the limits
_BAND_ROOTS = 5000  # values of r* that the budget must allow, for a band to take a twentieth of it


@dataclass(frozen=True, eq=False)
class ModelSource:
    """The model file and the table that a comparison's model was built from."""

    file: ModelFile
    data: pd.DataFrame
    data_name: str | None = None  # None for the file's own example


@dataclass(frozen=True, kw_only=True, eq=False)
class Details:
    """A table with nothing to hold is empty. `omissions` has the reasons that a reader needs."""

    views: FitViews = field(default_factory=FitViews)
    zero_tests: pd.DataFrame = field(default_factory=pd.DataFrame)
    standard_errors: pd.DataFrame = field(default_factory=pd.DataFrame)
    firth: pd.DataFrame = field(default_factory=pd.DataFrame)
    known_answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    profiles: tuple[profile.Profile, ...] = ()
    pooling: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by kind of effect
    latents: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by discrete variable
    shrinkage: ShrinkageDetails = field(default_factory=ShrinkageDetails)
    study: Study | None = None
    omissions: Omissions = field(default_factory=Omissions)


def gather_details(comparison: "Comparison") -> Details:
    """All that a page needs beyond what `compare` has computed."""
    fit, lineup, omissions = comparison.mle, comparison.lineup, Omissions()
    shrinkage = ShrinkageDetails.of(lineup.shrunk)
    if fit is None or comparison.advice is None:
        return Details(shrinkage=shrinkage)
    if comparison.advice.untested:
        omissions.note(Topic.TESTS, "the information-matrix test", comparison.advice.untested)
    if comparison.advice.unchecked:
        omissions.note(Topic.CHECKS, "the checks of fit", comparison.advice.unchecked)
    entries = lineup.positions(fit.solution)[comparison.tabled_rows]
    entries = entries[entries >= 0]
    profiled = comparison.least_normal(
        MOST_PROFILED if affordable_refits(fit.solution.density) > 50 else 2
    )
    with (
        progress("Running further checks", None, comparison.monte_carlo.progressbar),
        muted(),
        aside(partial(_study, comparison)) as study,
    ):
        clusters = comparison.covariance_type.clusters
        checked = comparison.advice.checks is not None or clusters is not None
        at = comparison.source.file.predict_at if comparison.source else {}
        curves = partial(profiles, comparison, profiled, omissions)
        firth = partial(_firth_summary, comparison, entries)
        firth_summary = omissions.attempt(Topic.TESTS, "Firth's intervals", firth)
        return Details(
            views=gather_views(
                fit, comparison.ci_prob, _band(comparison, fit), at, omissions, checked=checked
            ),
            zero_tests=_zero_tests(fit, entries, comparison.covariance_type, omissions),
            standard_errors=_standard_errors(fit, entries, comparison.covariance_type, omissions),
            firth=pd.DataFrame() if firth_summary is None else firth_summary,
            known_answers=_known_answers(fit, comparison.source, comparison.covariance_type),
            profiles=omissions.attempt(Topic.PROFILES, "the profiles", curves) or (),
            pooling=pooling_tables(fit, comparison.posterior, omissions),
            latents=latent_tables(fit, comparison.posterior),
            shrinkage=shrinkage,
            study=omissions.attempt(Topic.STUDY, "the simulation", study),
            omissions=omissions,
        )


def _band(comparison: "Comparison", fit: Fit) -> Band:
    """A curve gets the kind of limits that the verdict quotes for the coefficients."""
    table, clusters = comparison.intervals(), comparison.covariance_type.clusters
    quotes, density = set(table["quote"][table["reason"] != Reason.SKEWED]), fit.solution.density
    if clusters is not None or Quote.SANDWICH in quotes:
        return Band(kind="sandwich", cluster=clusters)
    if quotes <= {Quote.WALD, Quote.NONE}:
        return Band()
    regular = fit.status == Status.OK and not density.is_marginal
    cost = comparison.advice.rstar_cost if comparison.advice else np.inf
    quick = regular and affordable_refits(density) > _BAND_ROOTS * cost
    return Band("profile" if Quote.PROFILE in quotes else "rstar", is_quick=quick)


def profiles(
    comparison: "Comparison", rows: Indices, omissions: Omissions | None = None
) -> tuple[profile.Profile, ...]:
    """The profiles of those rows of the summary that have one."""
    fit, ci_prob = comparison.mle, comparison.ci_prob
    if comparison.covariance_type.clusters is not None:
        raise NotApplicable(ignores_clusters("The range of likely values in a profile"))
    if fit is not None and not fit.solution.maxima.unbounded[0]:
        solution, entries = fit.solution, comparison.lineup.positions(fit.solution)[rows]
        entries = entries[(entries >= 0) & ~np.isnan(solution.estimate[entries])]
        if (entries := entries[solution.se[entries] != 0]).size:
            at_jumps = enough_for_a_cutoff(comparison.monte_carlo, ci_prob)
            # Fewer points where each refit is slow, as it is beside a boundary.
            points = 11 if fit.status == Status.BOUNDARY else 21
            points = 7 if affordable_refits(fit.solution.density) <= 200 else points
            found = profile.curves(fit, solution, entries, ci_prob, at_jumps, points)
            drawn = list(found.values())
            rstars = [np.full(x.values.shape, np.nan) for x in drawn]
            if _affords_rstar(comparison, solution, len(drawn) * points, omissions):
                rstars = profile.rstar_curves(fit, drawn)
            return tuple(replace(x, known_rstar=r) for x, r in zip(drawn, rstars, strict=True))
    raise NotApplicable("No parameter here has a profile likelihood.")


def _affords_rstar(
    comparison: "Comparison", solution: Solution, values: int, omissions: Omissions | None
) -> bool:
    """Whether the profiles get a curve of r*, at so many points in all."""
    if (advice := comparison.advice) is None or not advice.covariances:
        return False
    if affordable(values * advice.rstar_cost * refit_cost(solution.density), _RSTAR_SHARE):
        return True
    if omissions is not None:
        reason = "It would be slow here. fit.profile(name).plot() draws it."
        omissions.note(Topic.PROFILES, "the curve of r*", reason)
    return False


def pooling_tables(
    fit: Fit, posterior: xr.DataTree | None, omissions: Omissions
) -> dict[str, pd.DataFrame]:
    """`Effects.pooling` for each kind of entry, since intercepts and slopes differ in units."""
    tables: dict[str, pd.DataFrame] = {}
    if not fit.solution.density.is_marginal or not isinstance(effects := fit.effects, Effects):
        return tables
    names = effects.names
    if rest := listed(names[MOST_POOLED:]):
        omissions.note(Topic.EFFECTS, f"the estimates of {rest}", "fit.effects.pooling gives them.")
    for name in names[:MOST_POOLED]:
        what = f"the estimates of {name}"
        drawn = posterior is not None and name in posterior["posterior"]
        pooling = partial(effects.pooling, name, posterior=posterior if drawn else None)
        if (table := omissions.attempt(Topic.EFFECTS, what, pooling)) is None:
            continue
        if np.isfinite(table["empirical Bayes"]).any():
            tables |= {kind: table.iloc[rows] for kind, rows in effects.kinds(name).items()}
        else:
            omissions.note(Topic.EFFECTS, what, "The fit does not determine them.")
    return tables


def latent_tables(fit: Fit, posterior: xr.DataTree | None) -> dict[str, pd.DataFrame]:
    """For a single discrete latent, each value's probability; for an array, each entry's mean."""
    if not fit.solution.density.target.graphs.latents:
        return {}
    tables = {}
    for name, chances in fit.effects.probabilities.items():
        draws = None if posterior is None else posterior["posterior"].get(str(name))
        if chances.isnull().any():  # the fit does not determine them
            continue
        if chances.ndim == 1:
            values = pd.Index(chances[chances.dims[0]].to_numpy(), name="value")
            table = pd.DataFrame({"At the MLE": chances.to_numpy()}, values)
            drawn = None if draws is None else (draws.to_numpy().reshape(-1, 1) == values.values)
        else:
            table = DiscreteEffects(chances.to_dataset()).summary().drop(columns="sd")
            table.columns = pd.Index(["Likeliest value", "Probability", "At the MLE"])
            drawn = None if draws is None else draws.to_numpy().reshape(-1, len(table))
        tables[str(name)] = table if drawn is None else table.assign(Posterior=drawn.mean(axis=0))
    return tables


def _zero_tests(
    fit: Fit, entries: Indices, wanted: CovarianceType, omissions: Omissions
) -> pd.DataFrame:
    """Wald and likelihood-ratio tests of zero, for those entries that are unbounded parameters."""
    solution = fit.solution
    se, df = fit.cache.covariance(wanted).student(solution)
    entries = entries[is_unbounded(solution)[entries]]
    entries = entries[se[entries] > 0]
    if fit.status != Status.OK or not entries.size:
        reason = "They are for free parameters that have no bounds and a standard error."
        if fit.status != Status.OK:
            reason = f"They need a regular MLE, and this fit has status {fit.status!r}."
        omissions.note(Topic.TESTS, "the tests of zero", reason)
        return pd.DataFrame()
    wald = wald_columns(solution, entries, se[entries], df[entries])
    table = pd.DataFrame({"z": wald["z"]}, entry_index(solution, entries))
    if wanted.clusters is not None:
        omissions.note(Topic.TESTS, "the likelihood-ratio tests of zero", ignores_clusters("They"))
        return table.assign(df=df[entries], p_wald=wald["p_value"])
    refitted = entries[: max(affordable_refits(solution.density), MOST_PROFILED)]
    ratio = np.full(len(entries), np.nan)
    zeros = np.zeros((len(refitted), 1))
    ratio[: len(refitted)] = profile_at(solution, refitted[:, None], zeros)[0]
    return table.assign(p_wald=wald["p_value"], lr=ratio, p_lr=chi2.sf(ratio, 1))


def _standard_errors(
    fit: Fit, entries: Indices, wanted: CovarianceType, omissions: Omissions
) -> pd.DataFrame:
    """A column for each kind that exists."""
    if not (cheap := expected.is_cheap(fit.solution.density)):
        reason = "It would be slow here. fit.se('expected') gives it."
        omissions.note(Topic.STANDARD_ERRORS, "expected", reason)
    types = {kind: CovarianceType(kind) for kind in KINDS if kind != "expected" or cheap}
    types |= {} if wanted.clusters is None else {"clustered": wanted}
    found: dict[str, FitCovariance | None] = {
        name: omissions.attempt(Topic.STANDARD_ERRORS, name, partial(fit.cache.covariance, x))
        for name, x in types.items()
    }
    columns = {name: x.usable_errors(fit.solution)[entries] for name, x in found.items() if x}
    table = pd.DataFrame(columns, entry_index(fit.solution, entries))
    return table.dropna(how="all").dropna(how="all", axis=1)


def _firth_summary(comparison: "Comparison", entries: Indices) -> pd.DataFrame | None:
    """With intervals from the penalised profile or, with clusters, from the sandwich."""
    if (firth := comparison.extras.firth) is None:
        return None
    clusters = comparison.covariance_type.clusters
    return firth.summary(
        "profile" if clusters is None else "wald",
        ci_prob=comparison.ci_prob,
        var_names=list(entry_index(firth.solution, entries)),
        cluster=clusters,
    )


def _known_answers(fit: Fit, source: ModelSource | None, wanted: CovarianceType) -> pd.DataFrame:
    """What a model file knows of these data, beside the MLE. True values are the example's."""
    if source is None:
        return pd.DataFrame()
    solution, file = fit.solution, source.file

    def by_entry(values: Mapping[str, Any]) -> np.ndarray:
        return solution.labels.flatten(values, "The model file", skip=values, finite=False)

    groups = data_groups(solution.density).values()
    sample = {str(name): x.to_numpy() for group in groups for name, x in group.items()}
    known_se = file.known_se if wanted.clusters is None else None
    columns = {
        "MLE": solution.estimate,
        "Known answer": by_entry(file.known_answer(source.data) if file.known_answer else {}),
        "SE": fit.cache.covariance(wanted).usable_errors(solution),
        "Known SE": by_entry(known_se(source.data) if known_se else {}),
        **{label: by_entry(rival(sample)) for label, rival in file.rivals.items()},
        "True value": by_entry({} if source.data_name else file.truth),
    }
    table = pd.DataFrame(columns, pd.Index(solution.labels.entries, name="parameter"))
    return table[table.drop(columns=["MLE", "SE"]).notna().any(axis=1)].dropna(how="all", axis=1)


def _study(comparison: "Comparison") -> Study | None:
    if comparison.mle is None or not comparison.short_study:
        return None
    if comparison.covariance_type.clusters is not None:
        raise NotApplicable(ignores_clusters("Data drawn from the model"))
    rivals = comparison.source and comparison.source.file.rivals
    try:
        return quick_study(comparison.mle, comparison.monte_carlo, rivals or None)
    except (DataError, ModelError) as error:
        # The caller gave it no argument, so whatever it refuses is no mistake of theirs.
        raise NotApplicable(str(error)) from error
