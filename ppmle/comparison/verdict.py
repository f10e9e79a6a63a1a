"""A few plain sentences on what holds and what to quote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.stats import chi2

from ppmle.comparison.interval_choice import WRONG_MODEL_P, Quote, Reason
from ppmle.comparison.omissions import Part
from ppmle.formatting import format_interval, format_level, format_p, format_percent
from ppmle.inference.intervals.wald_rules import MOST_BEND
from ppmle.naming import listed

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

MOST_PARETO_K = 0.7
MOST_DISTANCE = 0.05
NOTABLE_GAP = 0.25  # standard errors
_MOST_QUOTED = 3


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The sentences, by what they are about."""

    headline: str
    approved: bool  # whether every Wald interval holds and nothing casts doubt on the model
    likelihood: tuple[str, ...]
    posterior: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((self.headline, *self.likelihood, *self.posterior))


def reach_verdict(comparison: "Comparison") -> Verdict:
    posterior = tuple(_on_posterior(comparison))
    if comparison.mle is None:
        return Verdict(
            headline="There is no maximum-likelihood fit to judge.",
            approved=False,
            likelihood=(comparison.omitted[Part.MLE],),
            posterior=posterior,
        )
    table = comparison.intervals()
    table = table[table["reason"] != Reason.CONSTANT]
    test = comparison.model_test
    rejected = test is not None and test.p_value <= WRONG_MODEL_P
    return Verdict(
        headline=_headline(table, rejected),
        approved=bool(table["approved"].all()) and not rejected,
        likelihood=(*_on_model(comparison, table), *_on_intervals(comparison, table)),
        posterior=posterior,
    )


def _headline(table: pd.DataFrame, rejected: bool) -> str:
    doubted = table[~table["approved"]]
    if rejected and doubted.empty:
        return "The normal approximation holds, but the model is in doubt."
    if rejected or (table["reason"] == Reason.MISFIT).any():
        return "The data do not vary as the model says that they should."
    if doubted.empty:
        return "The normal approximation holds."
    if doubted["reason"].isin((Reason.CLUSTERED, Reason.FEW_CLUSTERS)).all():
        return "The observations are clustered, so the model's own standard errors do not apply."
    if len(irregular := doubted[~doubted["reason"].isin(list(Reason))]):
        return f"No normal approximation exists for {_names(irregular)}."
    return f"The normal approximation does not hold for {_names(doubted)}."


def _on_model(comparison: "Comparison", table: pd.DataFrame) -> Iterator[str]:
    yield from comparison.advice.findings if comparison.advice else ()
    clusters = comparison.covariance_type.clusters
    test = comparison.model_test
    if test is not None and test.p_value <= WRONG_MODEL_P:
        yield (
            f"The information-matrix test rejects the model (p = {format_p(test.p_value)}), so the "
            "estimates may be biased, and no interval allows for that."
        )
    if len(robust := table[table["quote"] == Quote.SANDWICH]):
        kind = "clustered sandwich" if clusters is not None else "sandwich"
        yield _quoting(robust, kind, comparison.ci_prob)
        if len(bent := robust[~(robust["bend"] <= MOST_BEND)]):
            yield (
                f"The likelihood is also far from quadratic in {_names(bent)}, so check against "
                "the case bootstrap."
            )
    if clusters is not None:
        yield from _on_clusters(table)
        yield from clusters.cautions


def _on_clusters(table: pd.DataFrame) -> Iterator[str]:
    if len(few := table[table["reason"] == Reason.FEW_CLUSTERS]):
        yield (
            f"There is no interval for {_names(few)}: the clusters are too few, or too much rests "
            "on one of them, for their differences to show the error."
        )
    if len(irregular := table[~table["reason"].isin(list(Reason))]):
        yield (
            f"No interval is given for {_names(irregular)}, since a profile interval would ignore "
            "the clusters."
        )


def _on_intervals(comparison: "Comparison", table: pd.DataFrame) -> Iterator[str]:
    ci_prob = comparison.ci_prob
    if len(bent := table[table["reason"] == Reason.NOT_QUADRATIC]):
        yield f"The log-likelihood is far from a parabola in {_names(bent)}."
    if len(biased := table[table["reason"] == Reason.BIASED]):
        yield (
            f"For {_names(biased)}, the sample is too small for the number of parameters, which "
            "leaves the Wald interval too narrow or off centre."
        )
    if len(beside := table[table["reason"] == Reason.BESIDE_BOUNDARY]):
        yield (
            f"For {_names(beside)}, Wald's interval may be too short if the truth is off that edge."
        )
    if len(profiled := table[table["quote"] == Quote.PROFILE]):
        yield _quoting(profiled, "profile", ci_prob)
        yield from _on_coverage(profiled, ci_prob)
    if len(several := table[table["reason"] == Reason.SEVERAL_MAXIMA]):
        yield f"No one interval describes {_names(several)} at all of the maxima."
    if table["approved"].all():
        level = format_level(ci_prob)
        yield f"Quote the estimates with standard errors, or {level} Wald intervals."
    elif len(approved := table[table["approved"]]):
        yield f"The Wald interval can be quoted for {_names(approved)}."


def _on_coverage(profiled: pd.DataFrame, ci_prob: float) -> Iterator[str]:
    if len(simulated := profiled.dropna(subset="coverage_wald")):
        yield (
            f"In data simulated from the fit, Wald intervals covered "
            f"{_span(simulated['coverage_wald'])} of the time and ordinary profile intervals "
            f"{_span(simulated['coverage_profile'])}."
        )
        lacking = simulated["without_wald"]
        if 0.005 <= lacking.max() < 1:
            yield (
                f"In {_span(lacking)} of the data sets there was no Wald interval, counted as a "
                f"miss; in the rest it covered {_span(simulated['coverage_wald'] / (1 - lacking))}."
            )
    if len(changed := profiled[is_calibrated(profiled, ci_prob)]):
        level = format_level(ci_prob)
        yield f"The quoted limits for {_names(changed)} are calibrated to cover {level}."


def is_calibrated(intervals: pd.DataFrame, ci_prob: float) -> pd.Series:
    """Whether each profile interval differs from the ordinary one."""
    return (intervals["cutoff"] > chi2.ppf(ci_prob, 1) + 1e-6) | (intervals["shift"].abs() > 0)


def _on_posterior(comparison: "Comparison") -> Iterator[str]:
    diagnostics = comparison.diagnostics
    if diagnostics is not None and diagnostics.failed:
        yield f"The posterior draws cannot be trusted. {' '.join(diagnostics.findings)}"
        return
    bayesian = diagnostics is not None or comparison.laplace is not None
    if bayesian and comparison.covariance_type.clusters is not None:
        yield "The posterior follows the model, so its intervals do not allow for the clusters."
    if sentence := laplace_sentence(comparison):
        yield sentence
    if diagnostics is not None:
        if sentence := gap_sentence(comparison.gaps()):
            yield sentence
        yield from diagnostics.findings


def laplace_sentence(comparison: "Comparison") -> str:
    """Whether the Laplace approximation can stand in for the posterior."""
    table, importance = comparison.lineup.distances.dropna(), comparison.importance
    far = table[table["distance"] > np.maximum(MOST_DISTANCE, table["distance_by_chance"] + 0.02)]
    far = far.sort_values("distance", ascending=False)
    evidence = []
    if len(table):
        evidence.append(f"probabilities differ by up to {table['distance'].max():.3f}")
    if importance is not None and np.isfinite(importance.pareto_k):
        evidence.append(f"Pareto k {importance.pareto_k:.2f}")
    detail = f" ({', '.join(evidence)})" if evidence else ""
    whose = "The" if comparison.laplace is not None else "The MLE's"
    if len(far):
        return (
            f"{whose} Laplace approximation misses the posterior of {_names(far)}{detail}, so use "
            "the draws for Bayesian intervals."
        )
    # The shape of the weights' tail says little while the weights are nearly equal.
    if importance and importance.efficiency < (0.8 if importance.pareto_k > MOST_PARETO_K else 0.2):
        each = "fits each parameter's posterior but misses" if len(table) else "misses"
        return f"The Laplace approximation {each} the joint posterior{detail}."
    if len(table) or importance:
        return f"{whose} Laplace approximation is close to the posterior{detail}."
    return ""


def gap_sentence(gaps: pd.DataFrame) -> str:
    """The largest gap from an MLE to its posterior mean, and its cause."""
    some, gaps = gaps["gap"].isna().any(), gaps.dropna(subset="gap")
    if gaps.empty:
        return ""
    worst = int(gaps["gap"].abs().argmax())
    name, (gap, pull, skew, error) = gaps.index[worst], gaps.iloc[worst]
    side = "above" if gap > 0 else "below"
    every = "Where the MLE has a standard error, the" if some else "Every"
    cancels = gaps["prior_pull"].abs().max() > NOTABLE_GAP
    if abs(gap) < max(NOTABLE_GAP, 3 * error):
        within = (
            f"{every} posterior mean is within {np.ceil(100 * abs(gap)) / 100:.2f} SE of its MLE"
        )
        return within + (", though only because skew offsets the priors' pull." if cancels else ".")
    where = f"The posterior mean of {name} is {abs(gap):.2f} SE {side} its MLE"
    if np.isnan(pull):
        return f"{where}."
    return f"{where}: the prior moves it by {pull:+z.2f} SE and skew by {skew:+z.2f} SE."


def _quoting(rows: pd.DataFrame, kind: str, ci_prob: float) -> str:
    start = f"Quote the {format_level(ci_prob)} {kind} interval"
    if len(rows) > _MOST_QUOTED or rows["lower"].isna().any():
        return f"{start} for {_names(rows)}."
    limits = zip(rows.index, rows["lower"], rows["upper"], strict=True)
    quoted = listed(f"{format_interval(lower, upper)} for {name}" for name, lower, upper in limits)
    return f"{start}{'s' * (len(rows) > 1)}: {quoted}."


def _span(shares: pd.Series) -> str:
    low, high = (format_percent(x, decimals=0) for x in (shares.min(), shares.max()))
    return low if low == high else f"{low} to {high}"


def _names(rows: pd.DataFrame) -> str:
    return listed(map(str, rows.index), most=4)
