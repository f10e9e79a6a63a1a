"""A few plain sentences on what holds and what to quote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppmle.comparison.interval_choice import RSTAR_MISSES, WALD_MISSES, WRONG_MODEL_P, Quote, Reason
from ppmle.comparison.ladder import ladder_sentences
from ppmle.comparison.omissions import Part, Rung
from ppmle.formatting import (
    format_interval,
    format_level,
    format_percent,
    format_simulated_p,
    listed,
)
from ppmle.inference.checking.checks import failure_sentence
from ppmle.inference.intervals.wald_rules import MOST_BEND
from ppmle.inference.solution.findings import Finding

if TYPE_CHECKING:
    from ppmle.comparison.result import Comparison

NOTABLE_GAP = 0.25  # standard errors
_MOST_QUOTED = 3
KIND_NAMES = {
    Quote.WALD: "Wald",
    Quote.RSTAR: "r*",
    Quote.BOOTSTRAP: "signed-root bootstrap",
    Quote.PROFILE: "profile",
}


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The sentences, by what they are about."""

    headline: str
    approved: bool  # whether every Wald interval holds and nothing casts doubt on the model
    sound: bool  # the same, but for bounded parameters among others whose intervals hold
    likelihood: tuple[str, ...]
    posterior: tuple[str, ...]
    model_in_doubt: bool = False  # by a test of the model, or by the sandwich
    cautions: tuple[str, ...] = ()  # on the search or the clusters; `likelihood` has them too

    def __str__(self) -> str:
        return " ".join((self.headline, *self.likelihood, *self.posterior))


def reach_verdict(comparison: "Comparison") -> Verdict:
    posterior = tuple(_on_posterior(comparison))
    if comparison.mle is None:
        return Verdict(
            headline="There is no maximum-likelihood fit to judge.",
            approved=False,
            sound=False,
            likelihood=(comparison.omitted[Part.MLE],),
            posterior=posterior,
        )
    lineup = comparison.lineup
    table = comparison.intervals().iloc[np.isin(lineup.fitted_rows, lineup.distinct_rows)]
    table = table[table["reason"] != Reason.CONSTANT]
    test = comparison.model_test
    rejected = test is not None and test.p_value <= WRONG_MODEL_P
    rejected |= bool(failure_sentence(comparison.checks()))
    sound, on_model = _is_sound(table) and not rejected, tuple(_on_model(comparison, table))
    clusters = comparison.covariance_type.clusters
    cautions = [x for x in comparison.mle.findings if not isinstance(x, Finding)]
    return Verdict(
        headline=_headline(table, rejected),
        approved=bool(table["approved"].all()) and not rejected,
        sound=sound,
        likelihood=(*on_model, *_on_intervals(comparison, table, sound and not on_model)),
        posterior=posterior,
        model_in_doubt=rejected or bool((table["reason"] == Reason.MISFIT).any()),
        cautions=(*cautions, *(clusters.cautions if clusters else ())),
    )


def _is_sound(table: pd.DataFrame) -> bool:
    """A skewed scale among sound coefficients is to be expected, and calls for no warning."""
    doubted = table[~table["approved"]]
    return doubted.empty or (
        len(doubted) < len(table) and set(doubted["reason"]) == {Reason.SKEWED}
    )


def _headline(table: pd.DataFrame, rejected: bool) -> str:
    doubted, approved = table[~table["approved"]], table[table["approved"]]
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
    if approved.empty:
        return f"The normal approximation does not hold for {_names(doubted)}."
    but = "" if _is_sound(table) else f", but not for {_names(doubted)}"
    return f"The normal approximation holds for {_names(approved)}{but}."


def _on_model(comparison: "Comparison", table: pd.DataFrame) -> Iterator[str]:
    yield from comparison.advice.findings if comparison.advice else ()
    clusters = comparison.covariance_type.clusters
    test = comparison.model_test
    if test is not None and test.p_value <= WRONG_MODEL_P:
        p = format_simulated_p(test.p_value, test.reps, equals="= ")
        yield (
            f"The information-matrix test rejects the model (p {p}), so the "
            "estimates may be biased, and no interval allows for that."
        )
    yield from filter(None, [failure_sentence(comparison.checks())])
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


def _on_intervals(comparison: "Comparison", table: pd.DataFrame, named: bool) -> Iterator[str]:
    """What holds comes first, then why the rest does not, and what to quote for it.

    `named` says that the sentence before has just named the entries that hold, and no others.
    """
    ci_prob, level = comparison.ci_prob, format_level(comparison.ci_prob)
    approved = table[table["approved"]]
    one = len(approved) == 1
    errors = "its standard error" if one else "standard errors"
    intervals = f"its {level} Wald interval" if one else f"{level} Wald intervals"
    shrunk = {k: x for k, x in comparison.shrinkage.items() if x.recommended != "mle"}
    if len(approved) == len(table) and shrunk:
        yield f"For any one estimate by itself, quote its standard error or {level} Wald interval."
    elif len(approved) == len(table):
        yield f"Quote the estimate{'s' * (not one)} with {errors}, or {intervals}."
    elif named:
        yield f"Quote {'it' if one else 'those'} with {errors}, or {intervals}."
    elif len(approved):
        yield f"Quote {_names(approved)} with {errors}, or {intervals}."
    causes = {
        Reason.SKEWED: "The likelihood is skewed in {}, as is usual for a scale or any other "
        "bounded parameter.",
        Reason.NOT_QUADRATIC: "The log-likelihood is not a parabola in {}.",
        Reason.BIASED: "For {}, the estimate's bias or the other parameters' uncertainty leaves "
        "the Wald interval off centre or too narrow.",
        Reason.BESIDE_BOUNDARY: "For {}, Wald's interval may be too short if the truth is off "
        "that edge.",
        Reason.SEVERAL_MAXIMA: "No one interval describes {} at all of the maxima.",
    }
    for reason, sentence in causes.items():
        if len(rows := table[table["reason"] == reason]):
            yield sentence.format(_names(rows))
    judged = table["reason"].isin((Reason.SKEWED, Reason.NOT_QUADRATIC, Reason.BIASED))
    yield from _on_tails(table[judged], WALD_MISSES, "Wald's limits for {} would miss", ci_prob)
    for quote in (Quote.RSTAR, Quote.BOOTSTRAP, Quote.PROFILE):
        if len(rows := table[table["quote"] == quote]):
            if quote == Quote.BOOTSTRAP:
                yield from _on_tails(
                    rows, RSTAR_MISSES, "In simulation, the r* limits for {} missed", ci_prob
                )
            yield _quoting(rows, KIND_NAMES[quote], ci_prob)
    for name, found in shrunk.items():
        yield f"The entries of {name} are better estimated together. {found.recommendation}"


def _on_tails(
    rows: pd.DataFrame, columns: tuple[str, str], subject: str, ci_prob: float
) -> Iterator[str]:
    """The two tails of the entry whose worse tail is furthest from the nominal one."""
    tail, misses = (1 - ci_prob) / 2, rows[list(columns)].dropna()
    if len(misses):
        worst = int((misses - tail).abs().max(axis=1).argmax())
        lower, upper = map(format_percent, misses.iloc[worst])
        yield (
            f"{subject.format(misses.index[worst])} {lower} (lower) and {upper} (upper) of the "
            f"time, not {format_level(tail)} each."
        )


def _on_posterior(comparison: "Comparison") -> Iterator[str]:
    diagnostics = comparison.diagnostics
    if diagnostics is not None and diagnostics.failed:
        yield f"The posterior draws cannot be trusted. {' '.join(diagnostics.findings)}"
        return
    lineup, nested = comparison.lineup, comparison.nested
    if lineup.top == Rung.NESTED and nested is not None:
        if nested.findings:
            yield f"The {Rung.NESTED} cannot be trusted, so sample instead."
            yield from nested.findings
            return
        yield f"The {Rung.NESTED} stands in for the posterior, and passes its own checks."
    bayesian = comparison.posterior is not None or comparison.laplace is not None
    if bayesian and comparison.covariance_type.clusters is not None:
        yield "The posterior follows the model, so its intervals do not allow for the clusters."
    yield from ladder_sentences(lineup, comparison.importance, comparison.ladder())
    if sentence := gap_sentence(comparison.gaps()):
        yield sentence
    yield from diagnostics.findings if diagnostics else ()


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


def _names(rows: pd.DataFrame) -> str:
    return listed(map(str, rows.index), most=4)
