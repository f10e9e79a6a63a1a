"""A comparison's tables as readers see them, on a page, in a terminal or in a notebook."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppmle.comparison.extras import tabulate_tests
from ppmle.comparison.interval_choice import RSTAR_MISSES, WALD_MISSES, Quote
from ppmle.comparison.omissions import Rung
from ppmle.comparison.result import Comparison
from ppmle.comparison.summary import Lineup
from ppmle.comparison.verdict import KIND_NAMES
from ppmle.formatting import (
    format_estimate,
    format_frame,
    format_interval,
    format_level,
    format_number,
    format_percent,
)
from ppmle.inference.hypotheses.result import Test
from ppmle.numerics.objective import Indices
from ppmle.report.page.blocks import Callout, Omitted, Paragraph, Table
from ppmle.report.page.text import TextBlock

_VISIBLE_BIAS = 0.02  # standard errors
_LAST = ("james_stein", "empirical_bayes", "truth")  # columns after the posterior's interval
_MOST_PRINTED = 15


def tabled_rows(lineup: Lineup, most: int) -> Indices:
    """The rows that matter most, with the constants too if there is room for all."""
    return lineup.main_rows if len(lineup.main_rows) <= most else lineup.focus(most)


def estimates_table(comparison: Comparison, rows: Indices, title: str = "Estimates") -> Table:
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
    return Table(frame, title=title, note=note, shown=shown)


def errors_source(comparison: Comparison) -> str:
    """Where the MLE's standard errors come from."""
    clusters = comparison.covariance_type.clusters
    return (
        f"the sandwich over {clusters.count:,} clusters" if clusters else "the observed information"
    )


def quote_table(comparison: Comparison, rows: Indices, title: str = "What to quote") -> Table:
    """For those of the rows that have an MLE."""
    frame = comparison.intervals().iloc[np.isin(comparison.lineup.fitted_rows, rows)]
    se = comparison.summary()["mle_se"].iloc[np.intersect1d(comparison.lineup.fitted_rows, rows)]
    clusters, medians = comparison.covariance_type.clusters, frame["median_unbiased"]
    names = KIND_NAMES | ({Quote.SANDWICH: "clustered (CR2)"} if clusters else {})
    columns = {"MLE": list(map(format_estimate, frame["estimate"], se))}
    if differ := ((medians - frame["estimate"]).abs() > _VISIBLE_BIAS * se.to_numpy()).any():
        columns["Median-unbiased"] = list(map(format_estimate, medians, se))
    columns[f"{format_level(comparison.ci_prob)} interval"] = limits(
        frame["lower"], frame["upper"], se
    )
    columns["Kind"] = [names.get(quote, quote) for quote in frame["quote"]]
    if clusters:
        columns["df"] = [_fixed(df, 1) for df in frame["df"]]
    if not frame["approved"].all():
        columns["Why not Wald"] = list(frame["reason"])
    lacking = frame["quote"].isin((Quote.RSTAR, Quote.PROFILE)) & frame["lower"].isna()
    notes = {
        "r* is the profile's signed root, corrected for the sample's size.": differ
        or (frame["quote"] == Quote.RSTAR).any(),
        "It is zero at the median-unbiased estimate.": differ,
        "CR2 is the bias-reduced sandwich, with Student's t on Satterthwaite's df.": clusters,
        "Limits that would have been slow are left to ppmle fit --interval.": lacking.any(),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return Table(frame, title=title, note=note, shown=pd.DataFrame(columns, frame.index))


def normality_table(comparison: Comparison, rows: Indices) -> Table:
    frame = comparison.normality()
    for name in RSTAR_MISSES:
        values = np.full(len(frame), np.nan)
        values[comparison.lineup.fitted_rows] = comparison.intervals().get(name, np.nan)
        frame[name] = values
    frame = frame.iloc[rows].dropna(how="all").dropna(how="all", axis=1)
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
    return Table(frame, title="Checks of normality", note=note, shown=shown)


def gaps_table(comparison: Comparison, rows: Indices) -> Table:
    frame = comparison.gaps().iloc[rows].dropna(subset="gap").dropna(how="all", axis=1)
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
    return Table(frame, title="The gap, in parts", note=note, shown=shown)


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
    return Table(summary, title=title, note=note, shown=shown)


def criteria_table(criteria: pd.DataFrame) -> Table:
    names = {"loglik": "Log-likelihood", "n_params": "Parameters", "aic": "AIC", "bic": "BIC"}
    shown = format_frame(
        criteria[[*names, "weight", "status"]], se=np.ones(len(criteria)), percents=["weight"]
    )
    shown = shown.rename(columns=names | {"weight": "Akaike weight", "status": "Status"})
    return Table(criteria, title="Information criteria", note="Lower is better.", shown=shown)


def known_answers_table(frame: pd.DataFrame) -> Table:
    """A model file's known answer, true values and rival estimators, beside the numerical MLE."""
    shown = format_frame(frame, se=frame["SE"] / 10 if "SE" in frame else None)
    if "Known answer" not in frame:
        return Table(frame, title="Beside other values", shown=shown)
    known, note = frame["Known answer"], ""
    gap = (frame.get("MLE", np.nan) - known).abs().max()
    if gap <= 1e-12 * known[np.isfinite(known)].abs().max():
        note = "The MLE equals the known answer, to rounding error."
    elif not np.isnan(gap):
        note = f"The MLE differs from the known answer by at most {format_number(gap, digits=2)}."
    return Table(frame, title="Beside the known answer", note=note, shown=shown)


def limits(lower: pd.Series, upper: pd.Series, se: pd.Series) -> list[str]:
    return [format_interval(a, b, se=s) for a, b, s in zip(lower, upper, se, strict=True)]


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}" if np.isfinite(value) else format_number(value)


def comparison_blocks(comparison: Comparison) -> list[TextBlock]:
    """The verdict, what to quote, the estimates, and what was left out."""
    verdict, total = comparison.judgement, len(comparison.lineup.index)
    rows, quoted = (
        tabled_rows(comparison.lineup, _MOST_PRINTED),
        comparison.least_normal(_MOST_PRINTED),
    )
    cut = f"These are the {len(rows)} of {total:,} rows that matter most; the summary has all."
    return [
        Callout(" ".join((*verdict.likelihood, *verdict.posterior)), title=verdict.headline),
        *([quote_table(comparison, quoted)] if quoted.size else []),
        estimates_table(comparison, rows),
        *([Paragraph(cut)] if total > len(rows) else []),
        *(Omitted(what, reason) for what, reason in comparison.omitted.items()),
    ]
