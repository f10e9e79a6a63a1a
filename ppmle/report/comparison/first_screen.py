"""The top of the report: the estimates and the intervals to quote, for any reader."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from ppmle.arguments import critical_z
from ppmle.comparison.interval_choice import Quote, Reason
from ppmle.comparison.result import Comparison
from ppmle.formatting import format_estimate, format_level, format_number, format_percent, listed
from ppmle.inference.solution.status import State
from ppmle.report.comparison import tables
from ppmle.report.comparison.subject import Report
from ppmle.report.fit.forest import forest_figure
from ppmle.report.page.blocks import Block, Callout, Paragraph, Plot, code_span

_MOST_NAMED = 3  # estimates in the first sentence
_MOST_AXES = 6  # variables in the figure
_INTERCEPT = re.compile(r"\b(intercept|const(ant)?)\b", re.IGNORECASE)
_IRREGULAR = {
    State.INFINITE.note: "The data allow no finite estimate of {}: the fit improves without limit.",
    State.UNDETERMINED.note: "The data cannot determine {}.",
    State.BOUNDARY.note: "The estimate of {} is at the edge of its possible range.",
    State.NONSMOOTH.note: "The estimate of {} lies at a sudden change in the fit, so it has no "
    "standard error.",
    Reason.SEVERAL_MAXIMA: "Quite different values of {} fit about as well, so no one interval "
    "can be given.",
    Reason.FEW_CLUSTERS: "The clusters are too few to give an interval for {}.",
}


def summary_section(report: Report) -> Iterator[Block]:
    comparison, verdict = report.comparison, report.comparison.judgement
    quoted = tables.quoted_values(comparison, comparison.tabled_rows)
    yield from _warnings(comparison)
    if quoted.empty:
        yield Callout(" ".join(verdict.likelihood), title=verdict.headline, tone="warning")
    else:
        yield Paragraph(_estimates_sentence(comparison, quoted), code_spans=True)
        if advice := " ".join([*_on_discrete(comparison), *_advice(comparison, quoted)]):
            yield Paragraph(advice, code_spans=True)
    if np.isfinite(quoted[["estimate", "lower", "upper"]].to_numpy(float)).any():
        yield _picture(comparison, quoted)
    if len(comparison.lineup.fitted_rows):
        yield tables.quote_table(comparison, comparison.tabled_rows, cut=report.cut, brief=True)
        yield from tables.ratio_tables(comparison)


def _warnings(comparison: Comparison) -> Iterator[Callout]:
    """They come before the numbers. The evidence is further down."""
    verdict, sentences = comparison.judgement, []
    if verdict.model_in_doubt:
        sentences.append(
            "The data do not vary as the model says that they should, so the estimates may be "
            'biased. See "Does the model fit?" and "Verdict".'
        )
    if not comparison.trusts_posterior:
        unused = ", but this summary does not use them" * (comparison.mle is not None)
        sentences.append(f'The Bayesian results cannot be trusted{unused}. See "Verdict".')
    if said := " ".join([*sentences, *verdict.cautions]):
        yield Callout(said, title="Read with care", tone="warning")


def _rounded(row: pd.Series) -> dict[str, str]:
    """The estimate and its limits, to two digits of the interval's half-width."""
    values, half = row[["estimate", "lower", "upper"]], (row["upper"] - row["lower"]) / 2
    scale = 10 * (half if np.isfinite(half) else 2 * row["scale"])  # three digits of this
    text = {str(name): format_estimate(x, scale) for name, x in values.items()}
    if any(x and not text[str(name)].strip("0.") for name, x in values.items()):
        # A limit that rounds to zero would hide which side of it the interval ends on.
        return {str(name): format_estimate(x, row["scale"]) for name, x in values.items()}
    return text


def _estimates_sentence(comparison: Comparison, quoted: pd.DataFrame) -> str:
    """Names a few estimates in the model's order, so that none is picked for its result."""
    start, usable = _from_the_data(comparison), quoted[np.isfinite(quoted["estimate"])]
    total = len(comparison.lineup.main_rows)
    if usable.empty:
        return f"{start} no estimate can be given."
    for name, found in comparison.shrinkage.items():
        if (size := found.problem.y.size) > total / 2:  # the array is what the model is about
            values, se = tables.recommended_values(found), float(np.median(found.problem.noise.se))
            low, high = (format_estimate(x, se) for x in (values.min(), values.max()))
            return f"{start} the {size:,} estimates of {code_span(name)} run from {low} to {high}."
    if len(usable) > _MOST_NAMED + 1:
        is_intercept = np.array([bool(_INTERCEPT.search(name)) for name in usable.index])
        usable = usable.iloc[np.sort(np.argsort(is_intercept, kind="stable")[:_MOST_NAMED])]
    kind = f"{format_level(comparison.ci_prob)} {_interval_kind(comparison)} interval "
    clauses: list[str] = []
    for name, row in usable.iterrows():
        estimate, reach = _rounded(row)["estimate"], _reach(row)
        clauses.append(f"{code_span(str(name))} at {estimate}" + f" ({kind}{reach})" * bool(reach))
        kind = "" if reach else kind
    others = total - len(usable) - (~np.isfinite(quoted["estimate"])).sum()
    more = f" The tables below have {others:,} more." * int(others > 0 and bool(comparison.mle))
    return f"{start} the model estimates {listed(clauses)}.{more}"


def _from_the_data(comparison: Comparison) -> str:
    fit, model = comparison.mle or comparison.map, comparison.prepared.model
    names = _named(rv.name.removesuffix("_observed") for rv in model.observed_RVs)
    priors = " and the priors" * (comparison.mle is None and comparison.prior != "flat")
    if fit is None or not names or not fit.n_obs > 0:
        return f"From the data{priors}," if names or model.potentials else "From the priors,"
    count = format_number(fit.n_obs)
    return f"From {count} observation{'s' * (fit.n_obs != 1)} of {names}{priors},"


def _named(names: Iterable[str]) -> str:
    """Set as code, since a name such as "a" or "before" would read as a word of the sentence."""
    return listed(map(code_span, names), most=_MOST_NAMED)


def _on_discrete(comparison: Comparison) -> Iterator[str]:
    for name, table in comparison.details.latents.items():
        if table.index.name == "value":  # a single variable, such as a change point
            chances = table["At the MLE"]
            yield (
                f"The most probable value of {code_span(name)} is {chances.idxmax()}, with a "
                f"chance of {format_percent(chances.max(), decimals=0)}."
            )


def _interval_kind(comparison: Comparison) -> str:
    return "credible" if comparison.mle is None else "confidence"


def _reach(row: pd.Series) -> str:
    """An interval in words, or nothing where there is none."""
    lower, upper = (_rounded(row)[end] for end in ("lower", "upper"))
    if np.isnan(row["lower"]) or np.isnan(row["upper"]):
        return ""
    return {
        (True, True): f"{lower} to {upper}",
        (True, False): f"{lower} or more",
        (False, True): f"{upper} or less",
        (False, False): "any value",
    }[bool(np.isfinite(row["lower"])), bool(np.isfinite(row["upper"]))]


def _advice(comparison: Comparison, quoted: pd.DataFrame) -> Iterator[str]:
    """What a reader must know to quote the numbers rightly."""
    if comparison.mle is None:
        yield "These are posterior means, since the model has no maximum-likelihood fit."
        return
    table = comparison.intervals().iloc[
        np.isin(comparison.lineup.fitted_rows, comparison.lineup.main_rows)
    ]
    for reason, sentence in _IRREGULAR.items():
        if names := _named(table.index[table["reason"] == reason]):
            yield sentence.format(names)
    for name, row in quoted[np.isinf(quoted["estimate"])].head(_MOST_NAMED).iterrows():
        if reach := _reach(row):
            level = format_level(comparison.ci_prob)
            yield f"The {level} interval for {code_span(str(name))} is {reach}."
    for name, found in comparison.shrinkage.items():
        if found.recommended != "mle":
            yield (
                f"For {code_span(name)}, quote the {found.label(found.recommended)} estimates. "
                "They draw on each other, and should be nearer the truth in total than the "
                "separate ones."
            )
    if sentence := _on_the_kinds(comparison, table):
        yield sentence


def _on_the_kinds(comparison: Comparison, table: pd.DataFrame) -> str:
    usual = f"estimate ± {critical_z(comparison.ci_prob):.2f} standard errors"
    some = not table["reason"][table["quote"] == Quote.NONE].isin([Reason.CONSTANT]).all()
    table = table[table["quote"] != Quote.NONE]
    unusual = table.index[table["quote"] != Quote.WALD]
    if table.empty:
        return ""
    if (clusters := comparison.covariance_type.clusters) is not None:
        return f"The intervals allow for the {clusters.count:,} clusters in the data."
    if unusual.empty:
        where = f"for {_named(table.index)}" if some else "here"
        if tables.recommended_columns(comparison, comparison.tabled_rows):
            where = "for the separate estimates"
        return f"The usual interval, {usual}, is accurate {where}."
    these = "this interval" if len(table) == 1 else "these intervals"
    where = "here" if len(unusual) == len(table) else f"for {_named(unusual)}"
    return f"Quote {these} as given, since the usual one, {usual}, cannot be relied on {where}."


def _picture(comparison: Comparison, quoted: pd.DataFrame) -> Plot:
    quoted = quoted[np.isfinite(quoted[["estimate", "lower", "upper"]]).any(axis=1)]
    variables = pd.factorize(np.array([name.partition("[")[0] for name in quoted.index]))[0]
    shown, level = quoted[variables < _MOST_AXES], format_level(comparison.ci_prob)
    others = tables.recommended_columns(comparison, comparison.tabled_rows)
    method = "posterior" if comparison.mle is None else "MLE"
    own = "Separate estimate" if others else "Estimate"
    figure = forest_figure(
        shown, label=f"{own}, with {level} interval", method=method, others=others
    )
    caption = "A longer line means a less certain estimate."
    if variables[variables < _MOST_AXES].max() > 0:
        caption = "Each variable has its own scale."
    if len(shown) < (total := len(comparison.lineup.main_rows)):
        caption += f" These are {len(shown)} of the {total:,}."
    one_array = variables.max() == 0 and len(shown) > 1
    title = "The estimates" + f" of {shown.index[0].partition('[')[0]}" * bool(one_array)
    return Plot(figure, title=title, caption=caption)
