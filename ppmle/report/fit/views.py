"""Pictures of the data beside the fit, and captions that are worked out from their numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppmle.formatting import format_level, format_number, format_percent, listed, shortened
from ppmle.inference.checking.views.view import Kind, View
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, MUTED, colour

_ALONE, _BESIDE = (6.2, 3.3), (3.9, 2.9)  # inches
_GROUPS = ("mle", "posterior", "laplace", "james stein", "map", "profile", "wald", "bootstrap")
_TICK_LETTERS = 9  # that fit into an inch of an axis
_AXIS = 0.8  # its share of a panel's width
_LABEL_LETTERS, _ROW_LETTERS = 30, 20
_MOST_ROWS = 30


def views_figure(views: Sequence[View]) -> Figure:
    """A panel for each view."""
    if len(views) == 1 and _needs_rows(views[0]):
        return _rows_figure(views[0])
    size = _ALONE if len(views) == 1 else _BESIDE if len(views) != 3 else None
    with drawing(len(views), size=size) as (figure, panels):
        for axes, view in zip(panels, views, strict=True):
            _DRAW[view.kind](axes, view)
            x_label, y_label = (shortened(x, _LABEL_LETTERS) for x in (view.x_label, view.y_label))
            axes.set(xlabel=x_label, ylabel=y_label)
            if len(view.ticks):
                _label_levels(axes, view.ticks, _AXIS * figure.cells[0][2])
    return figure


def _needs_rows(view: View) -> bool:
    """Whether its levels have too many letters to stand side by side."""
    letters = len(view.ticks) * (1 + max(map(len, view.ticks), default=0))
    simple = view.kind == Kind.LEVELS and "group" not in view.fitted
    return simple and letters > _TICK_LETTERS * _AXIS * _ALONE[0] and len(view.ticks) <= _MOST_ROWS


def _rows_figure(view: View) -> Figure:
    data, fitted, paint = view.data, view.fitted, colour("mle")
    labels = [shortened(tick, _ROW_LETTERS) for tick in view.ticks]
    with drawing(size=(_ALONE[0], 0.9 + 0.22 * len(labels)), row_labels=labels) as (
        figure,
        (axes,),
    ):
        label = f"Fit and {format_level(view.ci_prob)} interval"
        axes.hlines(fitted["x"] + 0.12, fitted["lower"], fitted["upper"], color=paint)
        axes.plot(fitted["estimate"], fitted["x"] + 0.12, "s", color=paint, ms=4, label=label)
        axes.plot(data["y"], data["x"] - 0.18, "o", color=MUTED, alpha=0.7, ms=4, label="Data")
        axes.set_xlabel(shortened(view.y_label, _LABEL_LETTERS))
    return figure


def caption(views: Sequence[View]) -> str:
    """What the panels show, for a reader who is not a statistician. Nothing is said twice."""
    sentences = [x for view in views for x in (_opening(view), *view.notes, *_on_marks(view))]
    return " ".join(dict.fromkeys(sentences))


def _opening(view: View) -> str:
    if view.fitted.empty:
        return f"The values of {view.response} are shown with no fit."
    level, what = format_level(view.ci_prob), f"the fitted {view.centre} of {view.response}"
    what = "the fitted probability of each category" if "group" in view.fitted else what
    limits = "lower" in view.fitted and np.isfinite(view.fitted["lower"]).any()
    band = f", with {level} confidence limits." if limits else ". This fit gives it no limits."
    return {
        Kind.CURVE: f"The line is {what}{band}",
        Kind.LEVELS: f"The squares are {what}{band}",
        Kind.FITTED: f"The data against {what}. Under the model they scatter about the line.",
        Kind.SURVIVAL: f"The steps are the share of the data whose {view.response} exceeds each "
        "value (Kaplan-Meier), and the smooth curves are what the model expects of the same rows.",
        Kind.HISTOGRAM: "The bars count the data, and the points are what the model expects.",
        Kind.ROOTOGRAM: f"In the rootogram, each observed count of {view.response} hangs from the "
        "expected one: a bar that passes zero is more than expected, and one that stops short is "
        "fewer.",
        Kind.QUANTILES: f"If the model is right, the residuals of {view.response} lie along the "
        f"line, and each is inside the band at least {level} of the time.",
    }[view.kind]


def _on_marks(view: View) -> Iterator[str]:
    if view.marks.empty or "group" in view.marks:
        return
    text = format_percent if view.centre == "probability" else format_number
    low, high = view.data["x"].min(), view.data["x"].max()
    for mark in view.marks.to_dict("records"):
        limits = [text(mark[k]) for k in ("lower", "upper") if np.isfinite(mark[k])]
        interval = f" ({format_level(view.ci_prob)} interval {' to '.join(limits)})"
        beyond = "" if low <= mark["x"] <= high else ", if the model holds beyond the data"
        yield (
            f"At {view.x_label} = {mark['x']:g} the {view.centre} is {text(mark['estimate'])}"
            f"{interval * (len(limits) == 2)}{beyond}."
        )


def _groups(view: View) -> Iterator[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """Each group's name and colour, with its data and its fitted values."""
    if "group" not in view.fitted:
        yield "", colour("mle"), view.data, view.fitted
        return
    for k, name in enumerate(sorted(view.fitted["group"].unique())):
        data, fitted = (x[x["group"] == name] for x in (view.data, view.fitted))
        yield name, colour(_GROUPS[k % len(_GROUPS)]), data, fitted


def _scatter(axes: Axes, x: pd.Series, data: pd.DataFrame, paint: str, label: str | None) -> None:
    counts = data["count"].to_numpy()
    base = np.clip(2500 / len(data), 7, 22)
    sizes = base * np.clip(counts / counts.min(), 1, 5) if len(data) > 12 else 26
    alpha = float(np.clip(12 / np.sqrt(len(data)), 0.3, 0.8))
    sizes = np.broadcast_to(sizes, len(data))
    cut, apart = data.reindex(columns=["censored", "apart"]).to_numpy(float).T > 0
    kinds = [
        (~cut & ~apart, paint, paint, label),
        (~cut & apart, "none", paint, "At other levels"),
        (cut, colour("map"), colour("map"), "Censored"),
    ]
    for own, face, edge, name in kinds:
        if own.any():
            where = x[own], data["y"][own], sizes[own]
            width = 0.7 * (face == "none")
            axes.scatter(
                *where, facecolors=face, edgecolors=edge, alpha=alpha, lw=width, label=name
            )


def _draw_curve(axes: Axes, view: View) -> None:
    for name, paint, data, fitted in _groups(view):
        _scatter(axes, data["x"], data, paint if name else MUTED, None if name else "Data")
        if fitted.empty:
            continue
        width = 0.9 if len(fitted) > 150 and view.kind == Kind.CURVE else None  # it may be jagged
        axes.plot(fitted["x"], fitted["estimate"], color=paint, lw=width, label=name or "Fit")
        if "lower" in fitted and np.isfinite(fitted["lower"]).any():
            band = None if name else f"{format_level(view.ci_prob)} band"
            limits = fitted["lower"], fitted["upper"]
            axes.fill_between(fitted["x"], *limits, color=paint, alpha=0.18, lw=0, label=band)
    if len(marks := view.marks):
        paint, values = colour("posterior"), listed(f"{x:g}" for x in marks["x"].unique())
        axes.vlines(marks["x"], marks["lower"], marks["upper"], color=paint, linewidth=2)
        axes.plot(marks["x"], marks["estimate"], "D", color=paint, label=f"At {values}")
    _keep_data_in_view(axes, view)


def _draw_levels(axes: Axes, view: View) -> None:
    groups = list(_groups(view))
    for k, (name, paint, data, fitted) in enumerate(groups):
        shift = 0.6 * (k + 0.5) / len(groups) - 0.3 if name else 0.1
        crowded = data["x"].duplicated().any()
        jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(data)) * crowded
        x = data["x"] + (shift - 0.05 if name else jitter - 0.12)
        _scatter(axes, x, data, paint if name else MUTED, None if name else "Data")
        label = name or f"Fit and {format_level(view.ci_prob)} interval"
        axes.vlines(fitted["x"] + shift, fitted["lower"], fitted["upper"], color=paint)
        axes.plot(fitted["x"] + shift, fitted["estimate"], "s", color=paint, ms=4, label=label)
    axes.set_xlim(-0.6, len(view.ticks) - 0.4)
    _keep_data_in_view(axes, view)


def _keep_data_in_view(axes: Axes, view: View) -> None:
    """A band that flares out must not flatten the data."""
    values = np.r_[view.data["y"], view.fitted["estimate"]]
    low, high = (f(values[np.isfinite(values)]) for f in (np.min, np.max))
    reach, (bottom, top) = (high - low) or 1.0, axes.get_ylim()
    axes.set_ylim(max(bottom, low - reach), min(top, high + reach))


def _draw_survival(axes: Axes, view: View) -> None:
    for name, paint, data, fitted in _groups(view):
        prefix = f"{name}: " * bool(name)
        ink, label = paint if name else INK, f"{prefix}Kaplan-Meier"
        axes.step(data["x"], data["y"], where="post", color=ink, linewidth=1.0, label=label)
        axes.plot(fitted["x"], fitted["estimate"], "--", color=paint, label=f"{prefix}Fit")
    axes.set_ylim(0, 1.03)


def _draw_counts(axes: Axes, view: View) -> None:
    x, seen, expected = view.data["x"], view.data["y"], view.fitted["estimate"]
    hanging, width = view.kind == Kind.ROOTOGRAM, 0.9 * np.diff(x).min(initial=np.inf)
    seen, expected = (np.sqrt(seen), np.sqrt(expected)) if hanging else (seen, expected)
    bottom, width = hanging * (expected - seen), width if len(x) > 1 else 0.9
    axes.bar(x, seen, width, bottom, color=MUTED, alpha=0.4, linewidth=0, label="Observed")
    style = "o-" if len(x) > 5 else "D"
    axes.plot(x, expected, style, color=colour("mle"), markersize=4, label="Expected")
    if hanging:
        axes.axhline(0, color=MUTED, linewidth=0.8)
        axes.use_sticky_edges = False
    if (x % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _draw_quantiles(axes: Axes, view: View) -> None:
    x, paint, band = view.fitted["x"], colour("mle"), f"{format_level(view.ci_prob)} band"
    limits = view.fitted["lower"], view.fitted["upper"]
    axes.fill_between(x, *limits, color=paint, alpha=0.18, linewidth=0, label=band)
    axes.plot(x, x, color=paint, linewidth=1.0, label="Standard normal")
    axes.plot(x, view.data["y"], "o", color=MUTED, markersize=3, label="Residuals")


def _label_levels(axes: Axes, ticks: Sequence[str], inches: float) -> None:
    """As many as fit side by side, evenly spaced."""
    labels = [shortened(tick, 12) for tick in ticks]
    room = max(int(inches * _TICK_LETTERS / (max(map(len, labels)) + 1)), 2)
    shown = range(0, len(labels), -(-len(labels) // room))
    axes.set_xticks(shown, [labels[k] for k in shown])


_DRAW = {
    Kind.CURVE: _draw_curve,
    Kind.FITTED: _draw_curve,
    Kind.LEVELS: _draw_levels,
    Kind.SURVIVAL: _draw_survival,
    Kind.HISTOGRAM: _draw_counts,
    Kind.ROOTOGRAM: _draw_counts,
    Kind.QUANTILES: _draw_quantiles,
}
