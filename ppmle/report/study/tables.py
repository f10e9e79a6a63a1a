"""A study's tables, with the digits that their Monte Carlo errors support."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ppmle.formatting import MISSING, format_number, format_percent
from ppmle.report.page.blocks import Paragraph, Table
from ppmle.report.page.text import TextBlock
from ppmle.study.result import Study
from ppmle.study.summaries.tables import cells

_SHARES = ("coverage_wald", "coverage_sandwich", "coverage_lr", "coverage_rstar", "failed")
_HEADINGS = {
    "truth": "truth",
    "bias": "bias",
    "sd": "sd",
    "mean_se": "mean SE",
    "rmse": "RMSE",
    "cramer_rao_sd": "Cramer-Rao sd",
    "efficiency": "efficiency",
    "coverage_wald": "Wald covers",
    "coverage_sandwich": "sandwich covers",
    "coverage_lr": "profile covers",
    "coverage_rstar": "r* covers",
    "normal_distance": "distance from normal",
    "failed": "irregular fits",
}
_ACCURACY = ("truth", "bias", "sd", "mean_se", "rmse", "cramer_rao_sd", "efficiency")
_INTERVALS = (
    "coverage_wald",
    "coverage_sandwich",
    "coverage_lr",
    "coverage_rstar",
    "normal_distance",
    "failed",
)
_NO_VALUE = (
    "no replicate has that interval or a finite estimate, the Cramer-Rao bound does not apply, or "
    "the entry is beyond those that lr_tests covers."
)
_BRACKETS = "Monte Carlo standard errors are in brackets."
_COUNTING = (
    "Coverage is the share of all replicates whose 95% interval holds the truth: one with no "
    "interval counts as a miss. An irregular fit is one whose status is not ok."
)
_EFFICIENCY = (
    "Efficiency is the Cramer-Rao variance over the mean squared error; bias or chance can take it "
    "above 100%."
)


def shown_summary(study: Study) -> pd.DataFrame:
    """The main columns as text, narrow enough for a terminal."""
    columns = ("bias", "sd", "mean_se", "efficiency", *_INTERVALS[:4], "failed")
    return shown(study.summary(), {key: _HEADINGS[key] for key in columns}, errors=False)


def study_blocks(study: Study, most: int | None = None) -> list[TextBlock]:
    """The verdict, the findings and `most` rows of the summary, for a terminal or a notebook."""
    table = summary_table(study)
    if most is not None and len(table.frame) > most:
        note = f"The first {most} of {len(table.frame):,} rows; .summary() has all. {table.note}"
        table = replace(table, note=note, shown=shown_summary(study).head(most))
    return [*map(Paragraph, (study.verdict, study.tolerance, *study.findings)), table]


def summary_table(study: Study) -> Table:
    frame = study.summary()
    note = ["Bias and sd are of the finite estimates."]
    note += [_EFFICIENCY] * bool(frame["efficiency"].notna().any())
    note += [_COUNTING, *_where_wald_exists(study)]
    return Table(
        frame, title="Summary", note=" ".join(note), shown=shown_summary(study), missing=_NO_VALUE
    )


def _where_wald_exists(study: Study) -> list[str]:
    """Wald's coverage among the replicates that have an interval, at the n where fewest do."""
    summary, having = study.summary(), {}
    for cell in cells(study.replicates):
        if np.isfinite(se := cell.values("se")).any():
            having[cell.n, cell.name] = np.isfinite(se).mean()
    if min(having.values(), default=1) > 0.995:
        return []
    n, name = worst = min(having, key=having.__getitem__)
    covered = summary["coverage_wald"][worst] / having[worst]
    return [
        f"At n = {n:,}, {format_percent(having[worst])} of the replicates have a Wald interval for "
        f"{name}, and {format_percent(covered)} of those cover."
    ]


def accuracy_table(study: Study, names: list[str]) -> Table:
    headings = {key: _HEADINGS[key] for key in _ACCURACY}
    note = _EFFICIENCY if study.summary()["efficiency"].notna().any() else ""
    if study.misspecified:
        headings |= {"truth": "pseudo-true", "limit_sd": "sandwich sd"}
        note = "The sandwich sd is the limit that theory gives for a wrong model."
    note = f"Bias, sd and RMSE are of the finite estimates. {note} {_BRACKETS}"
    return _table(study.summary(), names, headings, "Accuracy of the MLE", note)


def coverage_table(study: Study, names: list[str]) -> Table:
    distance = (
        "The distance from normal is the largest gap between the distribution functions, in "
        "percentage points."
    )
    note = " ".join([_COUNTING, *_where_wald_exists(study), distance, _BRACKETS])
    headings = {key: _HEADINGS[key] for key in _INTERVALS}
    return _table(study.summary(), names, headings, "Coverage and normality", note)


def rival_table(study: Study, names: list[str]) -> Table:
    headings = {key: _HEADINGS[key] for key in ("bias", "sd", "rmse", "efficiency")}
    note = f"Every estimator saw the same data sets. {_BRACKETS}"
    return _table(study.rivals(), names, headings, "The MLE and its rivals", note)


def rival_risk_table(study: Study) -> Table:
    frame = study.risk()
    headings = {"risk": "mean squared error", "ratio_to_mle": "ratio to the MLE's"}
    note = f"The squared errors of an array's entries are added up. {_BRACKETS}"
    return Table(frame, title="Risk of each estimator", note=note, shown=shown(frame, headings))


def shown(frame: pd.DataFrame, headings: Mapping[str, str], *, errors: bool = True) -> pd.DataFrame:
    """These columns as text. One that is empty throughout is left out."""
    columns = {}
    for key, heading in headings.items():
        if key in frame and frame[key].notna().any():
            pairs = zip(frame[key], frame.get(f"{key}_mcse", frame[key] * 0), strict=True)
            columns[heading] = [_cell(value, error, key, errors) for value, error in pairs]
    return pd.DataFrame(columns, index=frame.index)


def _table(
    frame: pd.DataFrame, names: list[str], headings: Mapping[str, str], title: str, note: str
) -> Table:
    frame = frame[frame.index.isin(names, level="parameter")]
    return Table(frame, title=title, note=note, shown=shown(frame, headings), missing=_NO_VALUE)


def _cell(value: float, error: float, key: str, bracketed: bool) -> str:
    if math.isnan(value):
        return MISSING
    if key in _SHARES:
        text, doubt = format_percent(value), f"{100 * error:.1f}"
    elif key == "normal_distance":
        text, doubt = f"{100 * value:.1f}", f"{100 * error:.1f}"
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
