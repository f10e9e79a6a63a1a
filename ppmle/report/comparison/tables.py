"""A comparison's tables as readers see them, on a page, in a terminal or in a notebook."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ppmle.comparison.extras import tabulate_tests
from ppmle.comparison.interval_choice import RSTAR_MISSES, WALD_MISSES, Quote
from ppmle.comparison.omissions import Rung
from ppmle.comparison.result import Comparison
from ppmle.comparison.verdict import KIND_NAMES
from ppmle.formatting import (
    even_scales,
    format_estimate,
    format_frame,
    format_interval,
    format_level,
    format_number,
    format_percent,
    format_summary,
    listed,
    ratio_scales,
)
from ppmle.inference.hypotheses.result import Test
from ppmle.inference.summaries import INTERVAL_NAMES
from ppmle.numerics.objective import Floats, Indices
from ppmle.report.page.blocks import Callout, Omitted, Paragraph, Table
from ppmle.report.page.text import TextBlock
from ppmle.shrinkage.comparison import LABELS, ShrinkageComparison

_VISIBLE_BIAS = 0.02  # standard errors
_LAST = ("james_stein", "empirical_bayes", "truth")  # columns after the posterior's interval

_SLOPE = "A slope is the change for each unit of the predictor, averaged over the rows."
_CONTRAST = "A contrast compares two averages, with every row set one way and then the other."


def estimates_table(
    comparison: Comparison, rows: Indices, title: str = "Estimates", *, cut: str = ""
) -> Table:
    """Each method's centre and spread. A method that was left out has no column."""
    frame, level = comparison.summary().iloc[rows], format_level(comparison.ci_prob)
    scale = frame["mle_se"].where(frame["mle_se"] > 0, frame["posterior_sd"].to_numpy())
    names = {
        "mle": "MLE",
        "mle_se": "SE",
        "map": "MAP",
        "laplace_mean": "Gaussian mean",
        "laplace_sd": "Gaussian sd",
        "posterior_mean": "Posterior mean",
        "posterior_sd": "Posterior sd",
        "james_stein": "James-Stein",
        "empirical_bayes": "Emp. Bayes",
        "truth": "Truth",
    }
    present = [name for name in names if name in frame and frame[name].notna().any()]
    if "james_stein" in present:  # to make room; the frame keeps them
        present = [name for name in present if not name.endswith("_sd")]
    shown = format_frame(frame[present], se=scale).rename(columns=names)
    if "posterior_mean" in present:
        interval = limits(frame["posterior_lower"], frame["posterior_upper"], scale)
        shown.insert(sum(not x.startswith(_LAST) for x in present), f"Posterior {level}", interval)
    notes = {
        "mle_se": f"SE is from {errors_source(comparison)}.",
        "laplace_mean": f"The {Rung.GAUSSIAN} is on the unconstrained scale, and mapped back.",
        "posterior_mean": "The posterior's interval is equal-tailed."
        + f" Its figures are the {Rung.NESTED}'s." * (comparison.lineup.top == Rung.NESTED),
    }
    note = " ".join(text for name, text in notes.items() if name in present)
    missing = " ".join(_why_no_estimates(comparison, rows, present))
    return Table(frame, title=title, note=(note + cut).strip(), shown=shown, missing=missing)


def _why_no_estimates(comparison: Comparison, rows: Indices, columns: list[str]) -> Iterator[str]:
    frame = comparison.lineup.summary.iloc[rows]
    if "mle" in columns and (why := why_no_error(comparison, rows)):
        yield why
    causes = {
        "map": "The priors and the data do not determine the MAP of {}.",
        "laplace_mean": "The Gaussian gives impossible values of {}.",
        "posterior_mean": "The draws of {} are absent, or withheld since they cannot be trusted.",
        "james_stein": "Only comparable entries of an array are shrunk, which leaves out {}.",
        "truth": "No true value was given for {}.",
    }
    for column, cause in causes.items():
        if column in columns and frame[column].isna().any():
            yield cause.format(listed(frame.index[frame[column].isna()], most=3))


def why_no_error(comparison: Comparison, rows: Indices) -> str:
    """For those of the rows that have an MLE but no standard error, a sentence with the causes."""
    lineup = comparison.lineup
    lacking = rows[~(lineup.summary["mle_se"].to_numpy()[rows] > 0)]
    table = comparison.intervals().iloc[np.isin(lineup.fitted_rows, lacking)]
    if table.empty:
        return ""
    causes = (
        f"{listed(same.index, most=3)} ({reason})" for reason, same in table.groupby("reason")
    )
    return f"There is no standard error for {listed(causes)}."


def quoted_values(comparison: Comparison, rows: Indices) -> pd.DataFrame:
    """The `estimate`, `lower` and `upper` to quote, and the `scale` that sets their digits.

    They are the MLE's or, where there is none, those of a posterior that can be trusted.
    """
    lineup, names = comparison.lineup, ["estimate", "lower", "upper"]
    if comparison.mle is not None:
        table = comparison.intervals().iloc[np.isin(lineup.fitted_rows, rows)][names]
        spread = lineup.summary["mle_se"].to_numpy()[np.intersect1d(lineup.fitted_rows, rows)]
    else:
        found = lineup.summary.iloc[rows if comparison.trusts_posterior else []]
        found = found.dropna(subset="posterior_mean")
        table = found[["posterior_mean", "posterior_lower", "posterior_upper"]]
        table, spread = table.set_axis(names, axis=1), found["posterior_sd"].to_numpy()
    return table.assign(scale=np.where(spread > 0, spread, (table["upper"] - table["lower"]) / 4))


def recommended_values(found: ShrinkageComparison) -> Floats:
    """Those of the estimator that is recommended for an array."""
    return found.problem.y if found.recommended == "mle" else found.columns[found.recommended]


def recommended_columns(comparison: Comparison, rows: Indices) -> dict[str, pd.Series]:
    """By estimator, its values of those rows for which it is recommended in place of the MLE."""
    lineup = comparison.lineup
    columns: dict[str, pd.Series] = {}
    for name, found in comparison.shrinkage.items():
        own = np.isin(lineup.entries[rows], lineup.shrunk.entries[name])
        if (key := found.recommended) != "mle" and own.any():
            values = lineup.summary[key].iloc[rows].where(own)
            columns[LABELS[key]] = columns.get(LABELS[key], values).fillna(values)
    return columns


def errors_source(comparison: Comparison) -> str:
    """Where the MLE's standard errors come from."""
    clusters = comparison.covariance_type.clusters
    return (
        f"the sandwich over {clusters.count:,} clusters" if clusters else "the observed information"
    )


def quote_table(
    comparison: Comparison,
    rows: Indices,
    title: str = "What to quote",
    *,
    cut: str = "",
    brief: bool = False,
) -> Table:
    """For those of the rows that have an MLE. If `brief`, without the technical columns."""
    rows = np.intersect1d(comparison.lineup.fitted_rows, rows)
    frame = comparison.intervals().iloc[np.isin(comparison.lineup.fitted_rows, rows)]
    se, shrunk = quoted_values(comparison, rows)["scale"], recommended_columns(comparison, rows)
    clusters, medians = comparison.covariance_type.clusters, frame["median_unbiased"]
    names = KIND_NAMES | ({Quote.SANDWICH: "clustered (CR2)"} if clusters else {})
    values = shrunk | {"Estimate" if brief and not shrunk else "MLE": frame["estimate"]}
    columns = {name: list(map(format_estimate, x, se)) for name, x in values.items()}
    bias = (medians - frame["estimate"]).abs() / se.to_numpy()
    if differ := (bias > _VISIBLE_BIAS).any() and not brief:
        columns["Median-unbiased"] = list(map(format_estimate, medians, se))
    columns[f"{format_level(comparison.ci_prob)} interval"] = limits(
        frame["lower"], frame["upper"], se
    )
    columns["Kind"] = [names.get(quote, quote) for quote in frame["quote"]]
    if clusters:
        columns["df"] = [_fixed(df, 1) for df in frame["df"]]
    if (frame["quote"] == Quote.NONE).any() if brief else not frame["approved"].all():
        columns["Why not Wald"] = list(frame["reason"].replace("", "it holds"))
    lacking = frame["quote"].isin((Quote.RSTAR, Quote.PROFILE)) & frame["lower"].isna()
    notes = {
        f"{listed(shrunk)}: the recommended estimates. The intervals are those of the MLE.": shrunk,
        "CR2 is the bias-reduced sandwich, with Student's t on Satterthwaite's df.": clusters,
    }
    causes = {
        "Limits that would have been slow are left to ppmle fit --interval.": lacking.any(),
        "The last column says why an estimate or an interval does not exist.": (
            frame["quote"] == Quote.NONE
        ).any(),
        "A median-unbiased estimate needs r*, which was not found for every row.": differ
        and medians.isna().any(),
        "Only comparable entries of an array are shrunk.": any(
            x.isna().any() for x in shrunk.values()
        ),
    }
    note, missing = (" ".join(text for text, holds in x.items() if holds) for x in (notes, causes))
    shown = pd.DataFrame(columns, frame.index)
    return Table(frame, title=title, note=(note + cut).strip(), shown=shown, missing=missing)


def ratio_tables(comparison: Comparison) -> list[Table]:
    """None, unless some rows were to be exponentiated."""
    if (frame := comparison.ratios()).empty:
        return []
    # Two digits of a standard error, for which a quarter of the interval stands.
    spread = ratio_scales((frame["upper"] - frame["lower"]) / 4, frame["lower"])
    scales = pd.Series(10 * even_scales(spread.to_numpy()))
    columns = {
        "Ratio": list(map(format_estimate, frame["estimate"], scales)),
        f"{format_level(comparison.ci_prob)} interval": limits(
            frame["lower"], frame["upper"], scales
        ),
        "Kind": [KIND_NAMES.get(quote, quote) for quote in frame["quote"]],
    }
    note = (
        "On a log or logit scale, exp(coefficient) is the factor by which one more unit of the "
        "predictor multiplies the rate, the time or the odds. A ratio of 1 is no effect."
    )
    shown, missing = pd.DataFrame(columns, frame.index), "The coefficient has none either."
    return [Table(frame, title="As ratios", note=note, shown=shown, missing=missing)]


def normality_table(comparison: Comparison, rows: Indices, cut: str) -> Table:
    frame = comparison.normality()
    for name in RSTAR_MISSES:
        values = np.full(len(frame), np.nan)
        values[comparison.lineup.fitted_rows] = comparison.intervals().get(name, np.nan)
        frame[name] = values
    frame = frame.iloc[rows].dropna(how="all", axis=1)
    columns = {
        "bend": (
            "Profile bend",
            lambda x: _fixed(x, 2),
            "the gap between the profile's signed root and the Wald line, at the Wald limits",
        ),
        WALD_MISSES[0]: (
            "Wald too high",
            format_percent,
            "how often Wald's lower limit is above the truth, by the p-value of r* or r there",
        ),
        WALD_MISSES[1]: ("Wald too low", format_percent, "the same for its upper limit"),
        RSTAR_MISSES[0]: (
            "r* too high",
            format_percent,
            "the same for r*'s lower limit, in data simulated there",
        ),
        RSTAR_MISSES[1]: ("r* too low", format_percent, "the same for its upper limit"),
        "distance": (
            "Distance",
            lambda x: _fixed(x, 3),
            f"the largest gap between the distribution functions of the {comparison.lineup.top} "
            f"and of the {comparison.lineup.reference_rung}",
        ),
        "distance_by_chance": (
            "Chance distance",
            lambda x: _fixed(x, 3),
            "the distance that Monte Carlo error alone exceeds one time in twenty",
        ),
    }
    kept = [(name, *columns[name]) for name in columns if name in frame]
    shown = pd.DataFrame(
        {head: list(map(text, frame[name])) for name, head, text, _ in kept}, frame.index
    )
    note = " ".join(f"{head}: {meaning}." for _, head, _, meaning in kept)
    causes = {
        why_no_error(comparison, rows) or "Wald's limits could not be checked for every row.": (
            "bend",
            *WALD_MISSES,
        ),
        "r*'s limits are simulated only where it corrects the most.": RSTAR_MISSES,
        "A distance needs draws that vary and can be trusted.": ("distance",),
    }
    lacking = set(frame.columns[frame.isna().any()])
    missing = " ".join(cause for cause, names in causes.items() if lacking & set(names))
    return Table(frame, title="Checks of normality", note=note + cut, shown=shown, missing=missing)


def gaps_table(comparison: Comparison, rows: Indices, cut: str) -> Table:
    frame = comparison.gaps().iloc[rows].dropna(how="all", axis=1)
    names = {
        "gap": "Gap",
        "prior_pull": "Prior's pull",
        "skew": "Skew",
        "mc_error": "Monte Carlo error",
    }
    note = "All in the MLE's standard errors. The gap is the posterior mean minus the MLE."
    if "skew" in frame:
        note += " The pull is the MAP minus the MLE, and the skew is the rest."
    shown = frame.map(lambda x: _fixed(x, 2)).rename(columns=names)
    missing = why_no_error(comparison, rows) or "It has no MAP, or its draws are withheld."
    return Table(frame, title="The gap, in parts", note=note + cut, shown=shown, missing=missing)


def test_results(tests: Sequence[Test]) -> Table:
    frame = tabulate_tests(tests)
    shown = format_frame(
        frame[["hypothesis", "test", "statistic", "p_value"]], p_values=["p_value"]
    )
    shown = shown.set_axis(["Hypothesis", "Test", "Statistic", "p"], axis=1)
    shown["p from"] = [test.reference for test in tests]
    note = " ".join(dict.fromkeys(note for test in tests for note in test.notes))
    return Table(frame, title="Tests", note=note, shown=shown)


def interval_table(summary: pd.DataFrame, title: str, ci_prob: float, note: str = "") -> Table:
    """A summary of a fit or a bootstrap, with its two limits in one column."""
    shown = format_frame(summary.drop(columns=["lower", "upper", "note"], errors="ignore"), se="se")
    shown = shown.rename(columns=lambda name: "SE" if name == "se" else name.capitalize())
    shown[f"{format_level(ci_prob)} interval"] = limits(
        summary["lower"], summary["upper"], summary["se"]
    )
    if "note" in summary and summary["note"].any():
        shown["Note"] = summary["note"].to_numpy()
    missing = "The fit, or too many of the refits, had no regular estimate of it."
    return Table(summary, title=title, note=note.strip(), shown=shown, missing=missing)


def marginal_effects_table(table: pd.DataFrame, ci_prob: float) -> Table:
    """Of the rows that `Comparison.marginal_effects` gives."""
    cells = format_summary(table[["estimate", "se", "lower", "upper", "p_value"]])
    shown = cells[["estimate", "se"]].set_axis(["Estimate", "SE"], axis="columns")
    limits = "[" + cells["lower"] + ", " + cells["upper"] + "]"
    unknown = table[["lower", "upper"]].isna().all(axis="columns")
    shown[f"{format_level(ci_prob)} interval"] = limits.mask(unknown, cells["lower"])
    shown["p"] = cells["p_value"]
    if (subjects := table["of"].unique()).size > 1:
        shown["On"] = table["of"]
    if table["note"].any():
        shown["Note"] = table["note"]
    is_slope = table.index.str.startswith("slope in ")
    notes = [_SLOPE] * bool(is_slope.any()) + [_CONTRAST] * (not is_slope.all())
    notes.append(f"Intervals: {listed(INTERVAL_NAMES[x] for x in table['method'].unique())}.")
    title = "Average effects" + (f" on {subjects[0]}" if subjects.size == 1 else "")
    missing = "It depends on a parameter that has no regular estimate."
    return Table(table, title=title, note=" ".join(notes), shown=shown, missing=missing)


def criteria_table(criteria: pd.DataFrame) -> Table:
    names = {"loglik": "Log-likelihood", "n_params": "Parameters", "aic": "AIC", "bic": "BIC"}
    shown = format_frame(
        criteria[[*names, "weight", "status"]], se=np.ones(len(criteria)), percents=["weight"]
    )
    shown = shown.rename(columns=names | {"weight": "Akaike weight", "status": "Status"})
    missing = "That fit has no maximum, or no count of observations, to score."
    return Table(
        criteria,
        title="Information criteria",
        note="Lower is better.",
        shown=shown,
        missing=missing,
    )


def known_answers_table(frame: pd.DataFrame, absent: str, no_error: str) -> Table:
    """A model file's known answer, true values and rival estimators, beside the numerical MLE."""
    shown = format_frame(frame, se=frame["SE"] / 10 if "SE" in frame else None)
    unknown = frame.drop(columns=["MLE", "SE"], errors="ignore").isna().to_numpy().any()
    missing = f"{no_error} {'The model file gives no such value.' * int(unknown)}".strip()
    if "Known answer" not in frame:
        title = "Beside other values"
        return Table(frame, title=title, note=absent.strip(), shown=shown, missing=missing)
    known, note = frame["Known answer"], ""
    gap = (frame.get("MLE", np.nan) - known).abs().max()
    if gap <= 1e-12 * known[np.isfinite(known)].abs().max():
        note = "The MLE equals the known answer, to rounding error."
    elif not np.isnan(gap):
        note = f"The MLE differs from the known answer by at most {format_number(gap, digits=2)}."
    title, note = "Beside the known answer", (note + absent).strip()
    return Table(frame, title=title, note=note, shown=shown, missing=missing)


def limits(lower: pd.Series, upper: pd.Series, se: pd.Series) -> list[str]:
    return [format_interval(a, b, se=s) for a, b, s in zip(lower, upper, se, strict=True)]


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}" if np.isfinite(value) else format_number(value)


def comparison_blocks(comparison: Comparison) -> list[TextBlock]:
    """The verdict, what to quote, the estimates, and what was left out."""
    verdict, rows = comparison.judgement, comparison.tabled_rows
    total, effects = len(comparison.lineup.distinct_rows), comparison.marginal_effects()
    cut = f"These are the {len(rows)} of {total:,} rows that matter most; the summary has all."
    return [
        Callout(" ".join((*verdict.likelihood, *verdict.posterior)), title=verdict.headline),
        *([quote_table(comparison, rows)] if comparison.lineup.fitted_rows.size else []),
        *ratio_tables(comparison),
        estimates_table(comparison, rows),
        *([Paragraph(cut)] if total > len(rows) else []),
        *([marginal_effects_table(effects, comparison.ci_prob)] if len(effects) else []),
        *(Omitted(what, reason) for what, reason in comparison.omitted.items()),
    ]
