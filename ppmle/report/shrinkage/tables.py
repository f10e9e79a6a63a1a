"""Shrinkage's tables as readers see them, on a page or in a terminal."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ppmle.formatting import (
    MISSING,
    format_frame,
    format_interval,
    format_level,
    format_number,
    format_percent,
    listed,
)
from ppmle.report.page.blocks import Omitted, Paragraph, Table
from ppmle.report.page.text import TextBlock, as_text
from ppmle.shrinkage.comparison import ShrinkageComparison
from ppmle.shrinkage.covariance_comparison import LABELS, CovarianceComparison
from ppmle.shrinkage.result import Shrinkage
from ppmle.shrinkage.verdict import loss_text

MOST_SHOWN = 30
_SHORT = {
    "empirical_bayes": "Emp. Bayes",
    "point_normal": "Point-normal",
    "scale_mixture": "Adaptive",
    "scale_mixture_lfsr": "False sign",
    "npmle": "NPMLE",
    "soft_threshold": "Soft",
    "hard_threshold": "Hard",
}
_TUNING = {
    "factor": "factor {}",
    "null_share": "null share {}",
    "tau": "prior sd {}",
    "threshold_in_se": "threshold {} SE",
}


def risk_table(
    found: ShrinkageComparison, others: Mapping[str, float] | None = None, title: str = "Risk"
) -> Table:
    """`others` holds the realised losses of methods that have no SURE, by label."""
    frame = found.risks()
    tunings = ["", *map(_tuning, found.results.values()), *[""] * len(others or ())]
    frame = frame.rename(index=found.label)
    for label, loss in (others or {}).items():
        frame.loc[label, "loss"] = loss
    shown = frame.map(loss_text).set_axis(["SURE", "Realised loss"][: frame.shape[1]], axis=1)
    shown["Tuning"] = tunings
    notes = [
        "All in total squared error. SURE estimates the risk without bias, tuning included; the "
        "MLE's is exact."
    ]
    if (frame["sure"] < 0).any():
        notes.append("It is noisy, so it can be negative.")
    missing = [
        f"{found.label(key)} has no SURE, because the rule jumps."
        for key, result in found.results.items()
        if result.sure_withheld
    ]
    chosen = found.label(found.recommended)
    shown = shown.rename(index={chosen: f"{chosen} (recommended)"}).rename_axis("Method")
    missing += [f"No SURE is worked out for {listed(others)}."] if others else []
    return Table(frame, title=title, note=" ".join(notes), shown=shown, missing=" ".join(missing))


def _tuning(result: Shrinkage) -> str:
    tuning = {k: x for k, x in result.tuning.items() if not np.ndim(x)}
    parts = [_TUNING[k].format(format_number(tuning[k], digits=3)) for k in _TUNING if k in tuning]
    if "atoms" in result.tuning:
        parts.append(f"{len(result.tuning['atoms'])} atoms")
    return ", ".join(parts)


def shrunken_table(found: ShrinkageComparison, most: int, title: str = "Estimates") -> Table:
    """In the given order. Of more than `most` entries, those furthest from the middle."""
    problem, note = found.problem, ""
    rows = np.arange(problem.y.size)
    if rows.size > most:
        distance = np.abs(problem.y - np.median(problem.y)) / problem.noise.se
        rows = np.sort(np.argpartition(-distance, most)[:most])
        note = f"The {most} of {problem.y.size:,} entries that lie furthest from the median. "
    frame = found.summary().iloc[rows]
    frame = frame.set_axis(pd.Index(problem.labels.names(rows), name=frame.index.name or "entry"))
    names = {"y": "MLE", "se": "SE", "truth": "Truth"} | _SHORT
    shown = format_frame(frame.filter(regex="(?<!_lower)(?<!_upper)$"), se="se")
    if "empirical_bayes_lower" in frame:
        limits = frame[["empirical_bayes_lower", "empirical_bayes_upper", "se"]].to_numpy()
        shown.insert(
            shown.columns.get_loc("empirical_bayes") + 1,
            f"{format_level(found.ci_prob)} interval",
            [format_interval(low, high, se=se) for low, high, se in limits],
        )
        note += "The interval is that of empirical Bayes, whose prior is normal."
    if "scale_mixture_lfsr" in frame:
        shown["scale_mixture_lfsr"] = list(map(format_percent, frame["scale_mixture_lfsr"]))
        note += " False sign is the chance that the true value is zero, or has the other sign."
    shown = shown.rename(columns=lambda key: names.get(key) or found.label(key))
    return Table(frame, title=title, note=note.strip(), shown=shown)


def findings(found: ShrinkageComparison) -> list[str]:
    """What each method wants its reader to know."""
    return [
        f"{found.label(k)}: {x}" for k, result in found.results.items() for x in result.findings
    ]


def shrinkage_blocks(found: ShrinkageComparison) -> list[TextBlock]:
    """The verdict, the risks, the estimates and the notes, for a terminal or a notebook."""
    tables = risk_table(found), shrunken_table(found, MOST_SHOWN)
    omitted = (Omitted(what, reason) for what, reason in found.omitted.items())
    return [Paragraph(found.verdict), *tables, *map(Paragraph, findings(found)), *omitted]


def covariance_table(found: CovarianceComparison, name: str = "") -> Table:
    title = "Covariance estimators" + f" for {name}" * bool(name)
    frame = found.summary().rename(index=LABELS)
    names = {
        "least": "Least eigenvalue",
        "largest": "Largest",
        "condition": "Their ratio",
        "frobenius": "Squared error / p",
        "stein": "Stein's loss",
    }
    shown = frame.map(lambda x: MISSING if np.isnan(x) else format_number(x, digits=3))
    note = "The columns were standardised, so that their units do not matter, and the eigenvalues "
    note = f"{note}are on that scale." if found.scale is not None else ""
    return Table(
        frame,
        title=title,
        note=note,
        shown=shown.rename(columns=names).rename_axis("Method"),
        missing="the estimate is singular.",
    )


def covariance_text(found: CovarianceComparison) -> str:
    omitted = (Omitted(what, reason) for what, reason in found.omitted.items())
    return as_text([Paragraph(found.verdict), covariance_table(found), *omitted])
