"""The methods drawn over one another: densities, a forest and joint contours."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import arviz_plots
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppmle.comparison.omissions import Rung
from ppmle.comparison.summary import Lineup
from ppmle.errors import NotApplicable
from ppmle.formatting import format_level, shortened
from ppmle.inference.solution.laplace import Laplace
from ppmle.numerics.objective import Floats, Indices
from ppmle.posterior.columns import Columns
from ppmle.report.drawing.arviz import CURVES_ONLY, SMOOTHING, by_panel, collection
from ppmle.report.drawing.panels import drawing, row_names
from ppmle.report.drawing.theme import MUTED, RULE, colour, marker
from ppmle.report.page.blocks import Plot

_LABEL_LETTERS = 28
_MASSES = (0.5, 0.9)
_MOST_PAIRS = 3
_OTHERS = {"James-Stein": "james_stein", "Empirical Bayes": "empirical_bayes", "Truth": "truth"}
# Markers of two sizes, so that both show where the methods agree.
_MARKER_SIZES = {"MLE": 8, "MAP": 4.5, "James-Stein": 9, "Empirical Bayes": 5.5, "Truth": 5.5}
_RIDGE = 0.97  # a correlation


def name_panel(axes: Axes, name: str) -> None:
    """Give a panel its title, and few enough ticks for long numbers not to touch."""
    axes.set_title(name)
    axes.locator_params(axis="x", nbins=4, min_n_ticks=2)


def densities(lineup: Lineup, rows: Indices) -> Plot:
    """ArviZ's density of the draws, under each approximation's, which is exact where it can be."""
    table = lineup.summary
    rows = rows[(table[["mle_se", "laplace_sd", "posterior_sd"]].to_numpy()[rows] > 0).any(axis=1)]
    if not rows.size or (lineup.draws is None and not _normals(lineup)):
        raise NotApplicable("There is neither a posterior nor an approximation to draw.")
    with drawing(len(rows)) as (figure, panels):
        if lineup.draws is not None:
            pooled = lineup.draws[:, :, rows].reshape(-1, len(rows))
            _draw_samples(panels, pooled, lineup.top, filled=True)
        if (nested := _nested(lineup)) is not None:
            _draw_samples(
                panels, nested[:, :, rows].reshape(-1, len(rows)), Rung.NESTED, filled=False
            )
        for axes, row in zip(panels, rows, strict=True):
            for label, dashes, normal in _normals(lineup):
                if (curve := _marginal(lineup, normal, row)) is not None:
                    axes.plot(*curve, dashes, color=colour(label), label=label)
            _mark_points(axes, table.iloc[row])
            axes.set(xlim=_view(table.iloc[row]), ylim=(0, None), yticks=[], ylabel="Density")
            name_panel(axes, table.index[row])
    return Plot(
        figure, title="The posterior and its approximations", caption=_spreads(table.iloc[rows])
    )


def _mark_points(axes: Axes, row: pd.Series) -> None:
    for label, column in ({"MLE": "mle", "MAP": "map"} | _OTHERS).items():
        if np.isfinite(x := row.get(column, np.nan)):
            (dot,) = axes.plot(x, 0, marker(label), color=colour(label), label=label)
            dot.set(markersize=_MARKER_SIZES[label], clip_on=False, zorder=5)


def _draw_samples(panels: list[Axes], draws: Floats, rung: Rung, *, filled: bool) -> None:
    """ArviZ's density of each column that varies, on the panel of that column."""
    with np.errstate(invalid="ignore"):
        varying = np.flatnonzero(draws.std(axis=0) > 1e-12 * np.abs(draws.mean(axis=0)))
    if not varying.size:
        return
    data = by_panel(list(draws.T[varying]), ["sample"])
    line: dict[str, object] = {"color": colour(rung), "label": rung.label}
    line |= {} if filled else {"linestyle": "-.", "width": 1.2}
    face = {"color": colour(rung), "alpha": 0.12, "linewidth": 0} if filled else False
    arviz_plots.plot_dist(
        data,
        kind="kde",
        sample_dims=["sample"],
        plot_collection=collection([panels[i] for i in varying], data),
        visuals=CURVES_ONLY | {"dist": line, "face": face},
        stats={"dist": SMOOTHING},
    )


def _smoothed(values: Floats) -> tuple[Floats, Floats]:
    return array_stats.kde(values.ravel(), **SMOOTHING)[:2]


def _nested(lineup: Lineup) -> Columns | None:
    """Its draws, unless they are shown already in the posterior's place."""
    return lineup.nested_draws if lineup.top == Rung.POSTERIOR else None


def _normals(lineup: Lineup) -> list[tuple[str, str, Laplace]]:
    kind = " (clustered)" if lineup.covariance_type.clusters else ""
    normals = [
        (Rung.GAUSSIAN.label, "--", lineup.laplace),
        (Rung.NORMAL.label + kind, ":", lineup.mle_laplace),
    ]
    return [(label, dashes, normal) for label, dashes, normal in normals if normal is not None]


def _marginal(lineup: Lineup, normal: Laplace, row: int) -> tuple[Floats, Floats] | None:
    if (entry := lineup.positions(normal.solution)[row]) < 0:
        return None
    values = normal.values[:, entry]
    values = values[np.isfinite(values)]
    return normal.curve(entry) or (_smoothed(values) if values.size and np.ptp(values) else None)


def _view(row: pd.Series) -> tuple[float, float]:
    """The intervals and a margin, so that one long tail does not flatten the rest."""
    ends = row.filter(regex="_(lower|upper)$|^(mle|map|james_stein|truth)$").to_numpy(float)
    ends = ends[np.isfinite(ends)]
    return ends.min() - 0.3 * np.ptp(ends), ends.max() + 0.3 * np.ptp(ends)


def _spreads(table: pd.DataFrame) -> str:
    whose, spread, centres = "posterior", table["posterior_sd"], table["posterior_mean"]
    if spread.isna().all():
        whose = Rung.GAUSSIAN
        spread, centres = table["laplace_sd"], table["laplace_mean"]
    ratios = (spread / table["mle_se"].where(table["mle_se"] > 0)).dropna()
    if ratios.empty and spread.notna().any():
        return f"The MLE has no standard error here, so only the {whose} shows the uncertainty."
    if ratios.empty:
        return f"With no posterior, only the {Rung.NORMAL} is drawn."
    shifts = ((centres - table["mle"]).abs() / table["mle_se"].where(table["mle_se"] > 0)).dropna()
    worst = int((np.abs(np.log(ratios.to_numpy())) + shifts.to_numpy()).argmax())
    name = ratios.index[worst]
    subject = f"The methods differ most on {name}, whose {whose}"
    return (
        f"{subject if len(ratios) > 1 else f'The {whose} of {name}'} is centred "
        f"{shifts.iloc[worst]:.2f} standard errors from the MLE, with an sd "
        f"{ratios.iloc[worst]:.2f} times the standard error."
    )


def forest(lineup: Lineup, rows: Indices) -> Plot:
    """Every method's centre and interval, on one axis of standard units."""
    table = lineup.summary.iloc[rows]
    regular = table["mle_se"].to_numpy() > 0
    origin = np.where(regular, table["mle"], table["posterior_mean"])
    unit = np.where(regular, table["mle_se"], table["posterior_sd"])
    table, origin, unit, regular = (x[unit > 0] for x in (table, origin, unit, regular))
    if table.empty:
        raise NotApplicable("There is no standard error or posterior sd to set the units by.")
    methods = {
        "MLE": ("mle", "mle_lower", "mle_upper"),
        "MAP": ("map", "map", "map"),
    }
    # Where the nested approximation stands in for the posterior, its label is the same key.
    for rung, name in (
        (Rung.GAUSSIAN, "laplace"),
        (Rung.NESTED, "nested"),
        (lineup.top, "posterior"),
    ):
        methods[rung.label] = f"{name}_mean", f"{name}_lower", f"{name}_upper"
    for label, column in _OTHERS.items():
        if column in table:
            limits = (f"{column}_lower", f"{column}_upper")
            methods[label] = (column, *(limits if limits[0] in table else (column, column)))
    standard = {
        label: (table[list(columns)].to_numpy().T - origin) / unit
        for label, columns in methods.items()
        if np.isfinite(table[columns[0]]).any()
    }
    units = (
        "Standard errors from the MLE" if regular.any() else "Posterior sds from the posterior mean"
    )
    height = min(0.085 * len(standard) + 0.06, 0.52)
    daggers = np.where(regular | ~regular.any(), "", " †")
    with row_panel(map(str.__add__, table.index, daggers), height, units) as (figure, axes):
        offsets = np.linspace(-0.5, 0.5, len(standard) + 2)[1:-1] * 1.05
        for offset, (label, (centre, lower, upper)) in zip(offsets, standard.items(), strict=True):
            y = np.arange(len(table)) + offset
            axes.hlines(y, lower, upper, color=colour(label))
            axes.plot(centre, y, marker(label), color=colour(label), label=label, markersize=4.5)
    caption = _shifts(table.index, standard, regular, lineup.ci_prob)
    return Plot(figure, title="Estimates and intervals in standard units", caption=caption)


@contextmanager
def row_panel(names: Iterable[str], height: float, units: str) -> Iterator[tuple[Figure, Axes]]:
    """One panel with a band, `height` inches tall, for each name, and a line at zero."""
    labels = row_names(names)
    size = 4.7, 1.0 + max(height * len(labels), 0.7)
    with drawing(size=size, row_labels=labels) as (figure, (axes,)):
        axes.axvline(0, color=MUTED, linewidth=0.8)
        between, edge = np.arange(1, len(labels)) - 0.5, axes.get_yaxis_transform()
        axes.hlines(between, 0, 1, color=RULE, linewidth=0.8, transform=edge)
        axes.set_xlabel(units)
        yield figure, axes


def _shifts(
    names: pd.Index, standard: dict[str, Floats], regular: np.ndarray, ci_prob: float
) -> str:
    level = format_level(ci_prob)
    other = next((x for x in reversed(Rung) if x.label in standard), None)
    in_sds = " A row marked † has no standard error, and is in posterior sds from its mean."
    rest = "" if regular.all() else in_sds
    if not regular.any() or other is None:
        return f"Lines are {level} intervals. A method with no spread here is a point alone."
    gaps = np.nan_to_num(np.abs(standard[other.label][1:] - standard["MLE"][1:])).max(axis=0)
    return (
        f"The {level} limits of the {other} and of Wald differ by at most "
        f"{gaps.max():.2f} standard errors, for {names[int(gaps.argmax())]}.{rest}"
    )


def pairs(lineup: Lineup, rows: Indices) -> Plot:
    """Contours that hold half and nine tenths of the mass, for the most dependent pairs."""
    clouds = {}
    if lineup.draws is not None:
        clouds[lineup.top.label, "-"] = lineup.draws[:, :, rows].reshape(-1, len(rows))
    for label, dashes, normal in _normals(lineup)[:1]:
        clouds[label, dashes] = lineup.spread(normal.solution, normal.values, rows)
    chosen = _dependent_pairs(next(iter(clouds.values()))) if clouds else []
    if not chosen:
        raise NotApplicable("Joint contours need two parameters that vary apart from each other.")
    table = lineup.summary.iloc[rows]
    size = (3.8, 3.1) if len(chosen) == 1 else (2.9, 2.6)
    with drawing(len(chosen), size=size) as (figure, panels):
        for axes, (i, j, _) in zip(panels, chosen, strict=True):
            own = {k: x[:, [i, j]] for k, x in clouds.items()}
            _draw_pair(axes, table.iloc[[i, j]], own, _ellipses(lineup, rows[[i, j]]))
    i, j, correlation = chosen[0]
    caption = (
        f"Contours hold 50% and 90% of the mass; the strongest correlation here is "
        f"{correlation:z.3f}, between {table.index[i]} and {table.index[j]}"
        + (", so the line between them is taken out." if abs(correlation) > _RIDGE else ".")
    )
    return Plot(figure, title="Pairs of parameters", caption=caption)


def _ellipses(lineup: Lineup, rows: Indices) -> dict[str, list[Floats]]:
    """By label, the exact contours of a normal approximation that has them for these two rows."""
    found = {}
    for label, _, normal in _normals(lineup)[:1]:
        first, second = lineup.positions(normal.solution)[rows]
        if min(first, second) >= 0:
            outlines = [normal.ellipse((first, second), mass) for mass in _MASSES]
            found[label] = [x for x in outlines if x is not None]
    return found


def _draw_pair(
    axes: Axes,
    table: pd.DataFrame,
    clouds: dict[tuple[str, str], Floats],
    exact: dict[str, list[Floats]],
) -> None:
    """A ridge too thin to see is sheared flat, by taking its line out of the second parameter."""
    first = next(iter(clouds.values()))
    across, up = (shortened(name, _LABEL_LETTERS) for name in table.index)
    pivot = table["mle"].iloc[0]  # so that the MLE keeps its own value
    shear, centre = np.eye(2), np.array([pivot if np.isfinite(pivot) else first[:, 0].mean(), 0.0])
    if abs(_correlation(first)) > _RIDGE:
        shear[0, 1] = -np.polyfit(first[:, 0] - centre[0], first[:, 1], 1)[0]
        up = f"{up}, detrended"

    def place(points: Floats) -> Floats:
        return (points - centre) @ shear + centre

    for (label, dashes), cloud in clouds.items():
        for outline in exact.get(label, ()):
            axes.plot(*place(outline).T, dashes, color=colour(label), linewidth=1.4, label=label)
        if not exact.get(label):
            _contours(axes, place(cloud), label, dashes)
    for method, size in (("MLE", 7), ("MAP", 4)):
        if np.isfinite(at := table[method.lower()].to_numpy()).all():
            axes.plot(
                *place(at), marker(method), color=colour(method), label=method, markersize=size
            )
    low, high = np.nanquantile(
        np.concatenate([place(x[:4000]) for x in clouds.values()]), [0.01, 0.99], axis=0
    )
    margin = 0.15 * (high - low)
    limits = np.c_[low - margin, high + margin]
    axes.set(xlim=limits[0], ylim=limits[1], xlabel=across, ylabel=up)


def _correlation(cloud: Floats) -> float:
    return float(np.atleast_2d(np.corrcoef(cloud.T))[0, 1])


def _dependent_pairs(cloud: Floats) -> list[tuple[int, int, float]]:
    """Leaves out a pair in which one is a monotone function of the other."""
    frame = pd.DataFrame(cloud[:4000])
    linear, ranked = frame.corr().to_numpy(), frame.rank().corr().to_numpy()
    found = [
        (i, j, linear[i, j])
        for i, j in itertools.combinations(range(cloud.shape[1]), 2)
        if abs(ranked[i, j]) < 1 - 1e-9 and abs(linear[i, j]) < 1 - 1e-12
    ]
    return sorted(found, key=lambda pair: -abs(pair[2]))[:_MOST_PAIRS]


def _contours(axes: Axes, cloud: Floats, label: str, dashes: str) -> None:
    """Smoothed after whitening, or a thin ridge would fall between the cells of the grid."""
    cloud = cloud[np.isfinite(cloud).all(axis=1)]
    if len(cloud) < 20 or abs(_correlation(cloud)) > 1 - 1e-12:
        return
    centre, factor = cloud.mean(axis=0), np.linalg.cholesky(np.cov(cloud.T))
    white = np.linalg.solve(factor, (cloud - centre).T)
    white = white[:, (np.abs(white) < 6).all(axis=0)]
    density, u, v, levels = array_stats.kde2d(*white, gridsize=(64, 64), hdi_probs=_MASSES)
    x, y = centre[:, None, None] + np.tensordot(factor, np.meshgrid(u, v, indexing="ij"), 1)
    low, high = cloud.min(axis=0), cloud.max(axis=0)  # smoothing must not cross a bound
    density = np.ma.masked_where(
        (x < low[0]) | (x > high[0]) | (y < low[1]) | (y > high[1]), density
    )
    axes.contour(
        x, y, density, np.unique(levels), colors=[colour(label)], linestyles=dashes, linewidths=1.4
    )
    axes.plot([], [], dashes, color=colour(label), label=label)
