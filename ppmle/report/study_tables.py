"""A study's tables, with the digits that their Monte Carlo errors support."""

import math
from collections.abc import Mapping

import pandas as pd

from ppmle.formatting import MISSING, format_number, format_percent
from ppmle.report.page import Table
from ppmle.study.study import Study

_SHARES = ("coverage_wald", "coverage_sandwich", "coverage_lr", "failed")
_HEADINGS = {
    "truth": "truth",
    "bias": "bias",
    "sd": "sd",
    "mean_se": "mean SE",
    "rmse": "RMSE",
    "cramer_rao_sd": "Cramer-Rao sd",
    "efficiency": "efficiency",
    "coverage_wald": "Wald",
    "coverage_sandwich": "sandwich",
    "coverage_lr": "LR",
    "normal_distance": "from normal",
    "failed": "not ok",
}
_ACCURACY = ("truth", "bias", "sd", "mean_se", "rmse", "cramer_rao_sd", "efficiency")
_INTERVALS = ("coverage_wald", "coverage_sandwich", "coverage_lr", "normal_distance", "failed")
_BRACKETS = "Monte Carlo errors are in brackets."
_COUNTING = (
    "Bias and sd are of the finite estimates. Coverage is the share of all replicates whose 95% "
    "interval holds the truth: one with no interval counts as a miss."
)


def shown_summary(study: Study) -> pd.DataFrame:
    """The main columns as text, narrow enough for a terminal."""
    columns = ("bias", "sd", "mean_se", "efficiency", *_INTERVALS[:3], "failed")
    return shown(study.summary(), {key: _HEADINGS[key] for key in columns}, errors=False)


def summary_table(study: Study) -> Table:
    return Table(study.summary(), title="Summary", note=_COUNTING, shown=shown_summary(study))


def accuracy_table(study: Study, names: list[str]) -> Table:
    headings = {key: _HEADINGS[key] for key in _ACCURACY}
    note = "Efficiency is the Cramer-Rao variance over the mean squared error."
    if study.misspecified:
        headings |= {"truth": "pseudo-true", "limit_sd": "sandwich sd"}
        note = "The sandwich sd is the limit that theory gives for a wrong model."
    note = f"Bias, sd and RMSE are of the finite estimates. {note} {_BRACKETS}"
    return _table(study.summary(), names, headings, "Accuracy of the MLE", note)


def interval_table(study: Study, names: list[str]) -> Table:
    note = (
        "Coverage is the share of all replicates whose 95% interval holds the truth: one with no "
        "interval counts as a miss. The distance from normal is the largest gap between the two "
        f"distribution functions. {_BRACKETS}"
    )
    headings = {key: _HEADINGS[key] for key in _INTERVALS}
    return _table(study.summary(), names, headings, "Coverage and normality", note)


def rival_table(study: Study, names: list[str]) -> Table:
    headings = {key: _HEADINGS[key] for key in ("bias", "sd", "rmse", "efficiency")}
    note = f"Every estimator saw the same data sets. {_BRACKETS}"
    return _table(study.rivals(), names, headings, "The MLE and its rivals", note)


def risk_table(study: Study) -> Table:
    frame, headings = (
        study.risk(),
        {"risk": "total squared error", "ratio_to_mle": "over the MLE's"},
    )
    return Table(frame, title="Risk", note=_BRACKETS, shown=shown(frame, headings))


def shown(frame: pd.DataFrame, headings: Mapping[str, str], *, errors: bool = True) -> pd.DataFrame:
    """These columns as text. One that is empty throughout is left out."""
    columns = {
        heading: [
            _cell(value, error, key, errors)
            for value, error in zip(
                frame[key], frame.get(f"{key}_mcse", frame[key] * 0), strict=True
            )
        ]
        for key, heading in headings.items()
        if frame[key].notna().any()
    }
    return pd.DataFrame(columns, index=frame.index)


def _table(
    frame: pd.DataFrame, names: list[str], headings: Mapping[str, str], title: str, note: str
) -> Table:
    frame = frame[frame.index.isin(names, level="parameter")]
    return Table(frame, title=title, note=note, shown=shown(frame, headings))


def _cell(value: float, error: float, key: str, bracketed: bool) -> str:
    if math.isnan(value):
        return MISSING
    if key in _SHARES:
        text, doubt = format_percent(value), f"{100 * error:.1f}"
    elif key == "efficiency":
        text, doubt = f"{value:.1%}", f"{100 * error:.1f}"
    elif not bracketed:
        return format_number(value, digits=3)
    elif error > 1e-5 * abs(value) and math.isfinite(value + error):
        # The value ends at the place of its error's second digit.
        digits = math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error)) + 2
        text = format_number(round(value, 1 - math.floor(math.log10(error))), digits=digits)
        doubt = format_number(error, digits=2)
    else:
        return format_number(value)
    return f"{text} ({doubt})" if bracketed and error > 0 else text
