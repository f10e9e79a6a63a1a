"""The slider over n: the MLE, the log-likelihood and the posterior close on their normal limits."""

import json
from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from ppmle.errors import ModelError
from ppmle.formatting import format_percent as percent
from ppmle.formatting import listed, listing
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, colour
from ppmle.report.page.slider import Slider, Step
from ppmle.report.study.layout import across_n, captioned, corner_note
from ppmle.report.study.shapes import Limit
from ppmle.study.result import Study
from ppmle.study.slices import EDGES
from ppmle.study.summaries.measures import Errors
from ppmle.study.summaries.verdict import departures, holds_from

_DEEPEST = -6.0  # of the log-likelihood that is drawn: a parabola's at 3.5 standard errors
_PANEL = (2.8, 2.5)  # inches
_TALLEST = 2.5  # times the limit's density; a spike beyond it is cut off


def captioned_step(study: Study, n: int | None) -> Figure:
    slider, sizes = convergence_slider(study), study.convergence["n"].values.tolist()
    if n is not None and n not in sizes:
        raise ModelError(f"n is {n!r}, and the sizes at hand are {listing(sizes)}.")
    start = slider.start if n is None else sizes.index(n)
    step, name = slider.steps[start], study.convergence.attrs["parameter"]
    said = (f"{what}: {reading}." for what, reading in step.readings.items())
    caption = " ".join([f"For {name} at {step.value}.", *said])
    return captioned(replace(slider, start=start, caption=caption))


def convergence_slider(study: Study) -> Slider:
    """It has only the panels that some size has numbers for."""
    found, name = study.convergence, study.convergence.attrs["parameter"]
    column = study.replicates["parameter"].values.tolist().index(name)
    limit = Limit.of(across_n(study, column)[-1])
    rows = [found.isel(n=row) for row in range(found.sizes["n"])]
    kinds = [(_loglik, "loglik"), (_posterior, "posterior")]
    curves = [draw for draw, field in kinds if np.isfinite(found[field]).any()]
    with drawing(1 + len(curves), size=_PANEL if curves else None) as (figure, (first, *others)):
        parts = [_estimates(first, rows, limit)]
        parts += [draw(axes, found, rows) for draw, axes in zip(curves, others, strict=True)]
    verdicts = _verdicts(study)
    steps = [
        Step(
            f"n = {int(row['n']):,}",
            _readings(row, limit, found) | {"Verdict": verdicts.get(int(row["n"]), "not judged")},
            [artist for part in parts for artist in part[position]],
        )
        for position, row in enumerate(rows)
    ]
    return Slider(
        figure,
        title=f"{name} as the sample grows" if len(rows) > 1 else f"{name} beside its limit",
        caption=_caption(found, rows, limit),
        label="Sample size",
        steps=steps,
        start=int(found["studied"].values.argmax()),
    )


def _errors(row: xr.Dataset) -> Errors:
    return Errors(row["error"].values[: int(row["reps"])], float(row["limit_sd"]))


def _estimates(axes: Axes, rows: list[xr.Dataset], limit: Limit) -> list[list[Artist]]:
    steps = [limit.histogram(axes, _errors(row), int(row["n"])) for row in rows]
    limit.curve(axes, _errors(rows[-1]), most=_TALLEST)
    axes.set_title("The MLE")
    return steps


def _loglik(axes: Axes, found: xr.Dataset, rows: list[xr.Dataset]) -> list[list[Artist]]:
    offsets, regular = found["offset"].values, bool(np.isfinite(found["se"]).any())
    steps: list[list[Artist]] = []
    for row in rows:
        label, heights = "profile log-likelihood", row["loglik"].values
        steps.append([*axes.plot(offsets, heights, color=colour("profile"), label=label)])
        if np.isnan(heights).all():
            steps[-1].append(corner_note(axes, "no finite MLE"))
    if regular:
        axes.plot(offsets, -(offsets**2) / 2, ":", color=INK, linewidth=1.3, label="its parabola")
    axes.set(xlim=offsets[[0, -1]], ylim=(_DEEPEST, 0.6), title="The log-likelihood")
    unit = "SEs" if regular else "sds of the estimates"
    axes.set(xlabel=f"{unit} from the MLE", ylabel="below its maximum")
    return steps


def _posterior(axes: Axes, found: xr.Dataset, rows: list[xr.Dataset]) -> list[list[Artist]]:
    middles, width = found["bin"].values, EDGES[1] - EDGES[0]
    steps: list[list[Artist]] = []
    for row in rows:
        exact, laplace = (row[field].values / width for field in ("posterior", "laplace"))
        steps.append([*axes.plot(middles, exact, color=colour("posterior"), label="posterior")])
        label = "its Laplace approximation"
        steps[-1] += axes.plot(middles, laplace, "--", color=colour("Laplace"), label=label)
        if np.isnan(exact).all():
            steps[-1].append(corner_note(axes, "too far from normal to integrate"))
    top = float(max(found["posterior"].max(), found["laplace"].max())) / width
    axes.set(xlim=middles[[0, -1]], ylim=(0, 1.15 * min(top, _TALLEST * stats.norm.pdf(0))))
    unit = "SEs" if np.isfinite(found["se"]).any() else "sds of the estimates"
    axes.set(xlabel=f"{unit} from the MLE", ylabel="density", title="The posterior")
    return steps


def _readings(row: xr.Dataset, limit: Limit, found: xr.Dataset) -> dict[str, str]:
    """Every step has the same ones, so that nothing shifts as the slider moves."""
    gap = limit.distance(_errors(row), int(row["n"]))
    said = {f"MLE's distance from {limit.family}": _points(gap)}
    if np.isfinite(found["coverage_wald"]).any():
        covers = float(row["coverage_wald"])
        said["Coverage of the 95% Wald interval"] = (
            "none exists" if np.isnan(covers) else percent(covers)
        )
    if np.isfinite(found["se"]).any() and np.isfinite(found["loglik"]).any():
        falls = -row["loglik"].sel(offset=[-2.0, 2.0]).values
        sides = (f"{x:.2f}" if np.isfinite(x) else "out of range" for x in falls)
        said["Fall at 2 SEs each way (a parabola's is 2)"] = " and ".join(sides)
    if np.isfinite(found["laplace_distance"]).any():
        said["Share of posterior that Laplace misplaces"] = _share(float(row["laplace_distance"]))
    return said


def _points(gap: float) -> str:
    return f"{100 * gap:.1f} points" if np.isfinite(gap) else "no spread"


def _share(share: float) -> str:
    return percent(share) if np.isfinite(share) else "not known"


def _verdicts(study: Study) -> dict[int, str]:
    """The study's own, which takes in every parameter, at each of its sizes."""
    found = departures(study.summary(), study.judged_interval)
    start = holds_from(found) or np.inf
    return {
        n: "theory holds" if n >= start else "theory fails" if said else "fails at a larger n"
        for n, said in found.items()
    }


def _caption(found: xr.Dataset, rows: list[xr.Dataset], limit: Limit) -> str:
    ends = {int(x["n"]): limit.distance(_errors(x), int(x["n"])) for x in (rows[0], rows[-1])}
    gaps = listed(f"{_points(gap)} at n = {n:,}" for n, gap in ends.items())
    chance = stats.kstwobign.mean() / np.sqrt(float(rows[-1]["reps"]))
    said = [
        f"Probabilities from the {limit.family} curve are off by up to {gaps}, where chance alone "
        f"gives about {100 * chance:.1f}."
    ]
    if np.isfinite(found["loglik"]).any():
        said.append("The MLE is of many data sets, and the other curves are of a typical one.")
    if not found["studied"].all():
        own = listed(f"{n:,}" for n in found["n"].values[found["studied"].values == 1])
        said.append(f"The verdict judges n = {own}; the other sizes are for this figure alone.")
    return " ".join(said + json.loads(found.attrs["notes"]))
