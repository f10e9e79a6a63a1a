"""From which n the large-sample theory holds, in plain sentences."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppmle.formatting import format_percent as percent
from ppmle.formatting import listed
from ppmle.inference.intervals.wald_rules import MOST_COVERAGE_GAP, MOST_DISTANCE, MOST_IRREGULAR
from ppmle.inference.solution.status import Status


class Tolerance(NamedTuple):
    """How far a study may be from the theory: what does not matter, plus what chance can add."""

    coverage: float
    distance: float
    irregular: float

    @classmethod
    def at(cls, rows: pd.DataFrame) -> "Tolerance":
        """For the summary's rows of one n, all of which are judged at once."""
        reps, level = rows["reps"].iloc[0], 0.05 / len(rows)
        return cls(
            coverage=MOST_COVERAGE_GAP - ndtri(level / 2) * np.sqrt(0.95 * 0.05 / reps),
            # The Dvoretzky-Kiefer-Wolfowitz bound on what chance alone does to the distance.
            distance=MOST_DISTANCE + np.sqrt(np.log(2 / level) / (2 * reps)),
            irregular=MOST_IRREGULAR + 2 * np.sqrt(MOST_IRREGULAR / reps),
        )


def tolerance_text(summary: pd.DataFrame, interval: str) -> str:
    rows = summary.loc[summary.index[-1][0]]
    most = Tolerance.at(rows)
    return (
        f"The theory is said to hold at an n if, for every parameter, the 95% {_named(interval)} "
        f"interval covers within {100 * MOST_COVERAGE_GAP:g} percentage point of 95%, the "
        f"estimates' distribution is within {100 * MOST_DISTANCE:g} points of the normal "
        f"everywhere, and at most {MOST_IRREGULAR:.0%} of the fits are irregular. With the Monte "
        f"Carlo error of {rows['reps'].iloc[0]:,} replicates added, those limits are "
        f"{100 * most.coverage:.1f} points, {100 * most.distance:.1f} points and "
        f"{percent(most.irregular)}."
    )


def _named(interval: str) -> str:
    return "Wald" if interval == "wald" else interval


def departures(summary: pd.DataFrame, interval: str = "wald") -> dict[int, str]:
    """For each n, the worst way in which the theory fails there, or an empty string."""
    found = {}
    for n, rows in summary.groupby(level="n"):
        rows, most = rows.droplevel("n"), Tolerance.at(rows)
        miss = (rows[f"coverage_{interval}"] - 0.95).abs().fillna(0)
        distance, failed = rows["normal_distance"].fillna(0), rows["failed"].iloc[0]
        said = []
        if failed > most.irregular:
            said.append(f"{percent(failed)} of the replicates have no regular maximum")
        if miss.max() > most.coverage:
            name = miss.idxmax()
            said.append(
                f"the 95% {_named(interval)} interval of {name} covers "
                f"{percent(rows.at[name, f'coverage_{interval}'])}"
            )
        if distance.max() > most.distance:
            said.append(
                f"the distribution of {distance.idxmax()} is off the normal by up to "
                f"{100 * distance.max():.0f} percentage points"
            )
        found[int(n)] = listed(said)
    return found


def holds_from(found: dict[int, str]) -> int | None:
    """The least n at which, and above which, nothing departs."""
    last_bad = max((n for n, said in found.items() if said), default=0)
    return min((n for n in found if n > last_bad), default=None)


def verdict(summary: pd.DataFrame, failures: pd.DataFrame, rates: pd.DataFrame) -> str:
    """For a model that is fitted to its own data."""
    found, last = departures(summary), failures.index[-1]
    if failures.loc[last, "nonregular"] > 0.9 * failures.loc[last].sum():
        return _nonregular(summary.loc[last], rates, last)
    start = holds_from(found)
    if start is None:
        which = "At" if len(found) == 1 else "Even at"
        return f"{which} n = {last:,} the normal theory does not hold: {found[last]}."
    reps = int(summary.loc[start, "reps"].iloc[0])
    if start == min(found):
        where = f"at n = {start:,}" if len(found) == 1 else f"at every n tried, from {start:,}"
        return (
            f"The normal theory holds {where}: in {reps:,} replicates, the estimates come near "
            "their limit and Wald intervals near their level."
        )
    before = max(n for n in found if n < start)
    return (
        f"The normal theory holds from n = {start:,}, as far as {reps:,} replicates can tell. At "
        f"n = {before:,}, {found[before]}."
    )


def misspecified_verdict(summary: pd.DataFrame) -> str:
    """For a model that is fitted to the data of another."""
    last = summary.index[-1][0]
    rows = summary.loc[last]
    name = (rows["coverage_wald"] - 0.95).abs().fillna(0).idxmax()
    row = rows.loc[name]
    said = f"The model is fitted to another's data, so {name} aims at its pseudo-true value, "
    said += f"{row['truth']:.4g}."
    labels = {"wald": "Wald", "sandwich": "sandwich", "lr": "likelihood-ratio"}
    covers = [
        f"{percent(row[f'coverage_{key}'])} of {label}"
        for key, label in labels.items()
        if np.isfinite(row[f"coverage_{key}"])
    ]
    if covers:
        said += f" At n = {last:,} that lies in {listed(covers)} intervals, all meant to cover 95%."
    start = holds_from(departures(summary, "sandwich"))
    if start is not None and np.isfinite(row["coverage_sandwich"]):
        said += f" The sandwich's normal limit holds from n = {start:,}."
    return said


def failure_findings(failures: pd.DataFrame) -> list[str]:
    """A sentence for each n at which some replicates are not "ok"."""
    totals = failures.sum()
    if totals[Status.OK] == 0 and totals.max() == totals.sum():
        return [f"All {totals.sum():,} replicates are {Status(str(totals.idxmax())).words}."]
    said = []
    for n, counts in failures.iterrows():
        parts = [
            f"{counts[key]:,} {'is' if counts[key] == 1 else 'are'} {key.words}"
            for key in Status
            if key != Status.OK and counts.get(key)
        ]
        if parts:
            said.append(f"Of the {counts.sum():,} replicates at n = {n:,}, {listed(parts)}.")
    return said


def _nonregular(rows: pd.DataFrame, rates: pd.DataFrame, n: int) -> str:
    without_se = rows[rows["mean_se"].isna()]
    name = (without_se if len(without_se) else rows).index[0]
    said = f"The usual theory does not apply: {name} is maximised at a jump or a kink"
    said += ", where it has no Wald interval." if len(without_se) else "."
    if (name, "MLE") in rates.index:
        rate = rates.loc[(name, "MLE"), "rate"]
        said += f" Its error falls as 1/n^{rate:.2f}, against 1/n^0.5 for a regular model."
    if np.isfinite(covered := rows.at[name, "coverage_lr"]):
        said += f" At n = {n:,} its chi-square likelihood-ratio interval covers {percent(covered)}."
    return said
