"""ArviZ's own plots of a posterior, on ppmle's panels."""

from collections.abc import Iterator

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ppmle.comparison.result import Comparison
from ppmle.formatting import listed
from ppmle.numerics.objective import Floats
from ppmle.posterior.model_checks import MOST_SETS, as_rows, spread_over_chains, thinned
from ppmle.posterior.power_scaling import power_weights
from ppmle.report.comparison.overlays import name_panel
from ppmle.report.drawing.arviz import CURVES_ONLY, SMOOTHING, by_panel, collection
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, MUTED, colour, colours
from ppmle.report.page.blocks import Omitted, Paragraph, Plot

_SAMPLE_DIMS = ("chain", "draw")
_MOST_PANELS = 3  # ArviZ takes some 50 ms for each
_SETS_DRAWN = 24
_MOST_VALUES = 2000  # order statistics of a data set, which fix its curve to within a pixel
_LEAST_SMOOTHED = 30  # values, for a density to be worth drawing
_RARE = 0.05  # the share of the simulated sets, below which the data stand out
_POWERS = {"Weaker priors (power 0.8)": 0.8, "As declared": 1.0, "Stronger (power 1.25)": 1.25}
_RANKED_DRAWS = 50, 200  # the least and the most of each chain
_MOST_CHAINS = 7  # as many as there are colours


def predictive_plots(comparison: Comparison) -> Iterator[Plot | Paragraph]:
    """Each observed variable's distribution, over those of data simulated from the posterior."""
    table = comparison.posterior_checks.predictive
    tree = comparison.posterior_checks.groups
    shown = table.sort_values("sets_further", kind="stable").index[:_MOST_PANELS]
    with drawing(len(shown)) as (figure, panels):
        for axes, name in zip(panels, shown, strict=True):
            sets = spread_over_chains(tree["posterior_predictive"][[name]], MOST_SETS)
            _draw_predictions(axes, tree["observed_data"][name].to_numpy(), as_rows(sets[name]))
            name_panel(axes, name.removesuffix("_observed"))
    further, sets = table.loc[shown[0], ["sets_further", "sets"]].astype(int)
    verdict = "stand out from" if further < _RARE * sets else "look like"
    caption = (
        f"The values of {shown[0].removesuffix('_observed')} {verdict} the simulated ones: "
        f"{further} of {sets} simulated sets are at least as far from the average."
        + " The others do no worse."
        * (len(table) > 1)
    )
    if np.isin(tree["observed_data"][shown[0]], (0, 1)).all():
        caption += " Only the share of ones is compared, which almost any fitted model matches."
    yield Plot(figure, title="Posterior predictive check", caption=caption)
    if len(table) > len(shown):
        yield Paragraph(f"Of {len(table)} observed variables, these stand out the most.")


def _draw_predictions(axes: Axes, observed: np.ndarray, sets: np.ndarray) -> None:
    """Densities where they are smooth, and otherwise distribution functions, which always serve."""
    observed = np.sort(observed, axis=None).astype(float)
    if np.isin(observed, (0, 1)).all() or np.isin(sets, (0, 1)).all():
        _draw_shares(axes, observed, sets)
        return
    kept = np.linspace(0, observed.size - 1, min(observed.size, _MOST_VALUES)).astype(int)
    sets = np.sort(sets[:: max(len(sets) // _SETS_DRAWN, 1)][:_SETS_DRAWN], axis=1)[:, kept]
    observed, span = observed[kept], np.ptp(observed) or np.ptp(sets) or 1.0
    distinct = min(len(np.unique(x)) for x in (observed, *sets)) > 0.9 * len(kept)
    smooth = distinct and len(kept) >= _LEAST_SMOOTHED and np.ptp(sets) < 3 * span
    # A far-flung value would leave ArviZ's grid few points where the data are.
    sets = sets.astype(float).clip(observed[0] - 1.1 * span, observed[-1] + 1.1 * span)
    view = max(sets.min(), observed[0] - span), min(sets.max(), observed[-1] + span)
    simulated = by_panel([sets[None]], (*_SAMPLE_DIMS, "value"))
    groups = {"posterior_predictive": simulated, "observed_data": by_panel([observed], ["value"])}
    looks = {"color": colour("posterior"), "alpha": 0.3, "width": 0.8}
    stats = SMOOTHING if smooth else {}
    stacked = simulated.stack(sample=_SAMPLE_DIMS)
    arviz_plots.plot_ppc_dist(
        xr.DataTree.from_dict(groups),
        kind="kde" if smooth else "ecdf",
        num_samples=len(sets),
        sample_dims=_SAMPLE_DIMS,
        plot_collection=collection([axes], stacked, aes={"overlay_ppc": ["sample"]}),
        visuals={"predictive_dist": looks, "observed_dist": {"color": INK}}
        | {"title": False, "remove_axis": False},
        stats={"predictive_dist": stats, "observed_dist": stats},
    )
    axes.plot([], [], color=INK, label="Observed")
    axes.plot([], [], color=looks["color"], linewidth=0.8, label="Simulated data sets")
    axes.set_xlim(min(view[0], observed[0]) - span / 50, max(view[1], observed[-1]) + span / 50)
    axes.set(**{"ylabel": "Density", "yticks": []} if smooth else {"ylabel": "Share at or below"})


def _draw_shares(axes: Axes, observed: Floats, sets: np.ndarray) -> None:
    """The distribution of a binary variable is just its share of ones."""
    shares = (sets == 1).mean(axis=1)
    step = np.ceil(np.ptp(shares) * observed.size / 15 + 1e-9) / observed.size
    edges = np.arange(shares.min() - 0.5 / observed.size, shares.max() + step, step)
    data = by_panel([shares[None]], _SAMPLE_DIMS)
    arviz_plots.plot_dist(
        data,
        kind="hist",
        sample_dims=_SAMPLE_DIMS,
        plot_collection=collection([axes], data),
        visuals=CURVES_ONLY | {"dist": False, "face": {"color": colour("posterior"), "alpha": 0.4}},
        stats={"dist": {"bins": edges}},
    )
    axes.collections[-1].set_label("Simulated data sets")
    axes.axvline((observed == 1).mean(), color=INK, label="Observed")
    axes.set(xlabel="Share of ones", ylabel="Density", yticks=[], ylim=(0, None))


def power_scaled(comparison: Comparison) -> Plot:
    """The posteriors that move most, with the priors raised to a lower and a higher power."""
    lineup, checks = comparison.lineup, comparison.posterior_checks
    table = checks.sensitivity.nlargest(_MOST_PANELS, "prior")
    log_prior = checks.groups["log_totals"]["prior"]
    rows = np.array([np.flatnonzero(lineup.index == name)[0] for name in table.index])
    assert lineup.draws is not None
    draws = thinned(lineup.draws[:, :, rows], log_prior.sizes["draw"]).reshape(-1, len(rows))
    weights = [power_weights(log_prior.to_numpy().ravel(), power) for power in _POWERS.values()]
    # Resampled at even quantiles, so that no noise is mistaken for an effect of the priors.
    levels = (np.arange(len(draws)) + 0.5) / len(draws)
    scaled = [
        np.stack([np.quantile(x, levels, weights=w, method="inverted_cdf") for w in weights])
        for x in draws.T
    ]
    data = by_panel(scaled, ("alpha", "sample"))
    paints, dashes = [colour("MLE"), INK, colour("posterior")], ["--", "-", ":"]
    looks = {"aes": {"color": ["alpha"], "linestyle": ["alpha"]}, "color": paints}
    with drawing(len(rows)) as (figure, panels):
        arviz_plots.plot_dist(
            data,
            kind="kde",
            sample_dims=["sample"],
            plot_collection=collection(panels, data, **looks, linestyle=dashes),
            visuals=CURVES_ONLY,
            stats={"dist": SMOOTHING},
        )
        for axes, name, x in zip(panels, table.index, draws.T, strict=True):
            low, high = np.quantile(x, [0.002, 0.998])
            axes.set(ylim=(0, None), yticks=[], ylabel="Density")
            axes.set_xlim((low, high) if low < high else None)
            name_panel(axes, name)
        for label, paint, dash in zip(_POWERS, paints, dashes, strict=True):
            panels[0].plot([], [], dash, color=paint, label=label)
    shift = np.abs(np.stack(weights) @ draws[:, 0] - draws[:, 0].mean()).max() / draws[:, 0].std()
    most = ", the most sensitive," * (len(checks.sensitivity) > 1)
    caption = (
        "The closer the three curves, the less the priors matter. The mean of "
        f"{table.index[0]}{most} moves by {shift:.2f} of its sd."
    )
    return Plot(figure, title="The posterior under weaker and stronger priors", caption=caption)


def rank_plots(comparison: Comparison) -> Plot | Omitted:
    """For the entries on which the chains agree least, each chain's ranks among all the draws."""
    assert comparison.diagnostics is not None and comparison.posterior is not None
    diagnostics, lineup = comparison.diagnostics, comparison.lineup
    table = lineup.summary.reset_index().iloc[lineup.distinct_rows].dropna(subset="r_hat")
    table = table[table["posterior_sd"].ne(0)].nlargest(_MOST_PANELS, "r_hat")
    if diagnostics.chains < 2 or diagnostics.draws < _RANKED_DRAWS[0] or table.empty:
        reason = f"They need two or more chains, each of at least {_RANKED_DRAWS[0]} draws."
        return Omitted("the rank plots", reason)
    # ArviZ's band is for independent draws, so about as many are kept as are effective.
    effective = np.nan_to_num(table[["ess_bulk", "ess_tail"]].min(axis=None) / diagnostics.chains)
    each = min(int(np.clip(effective / 2, *_RANKED_DRAWS)), diagnostics.draws)
    assert lineup.all_draws is not None
    draws = thinned(lineup.all_draws[:_MOST_CHAINS, :, table.index], each)
    data = by_panel(list(np.moveaxis(draws, -1, 0)), _SAMPLE_DIMS)
    chains = colours(f"Chain {i + 1}" for i in range(len(draws)))
    looks = {"aes": {"color": ["chain"], "overlay": ["chain"]}, "color": list(chains.values())}
    with drawing(len(table)) as (figure, panels):
        arviz_plots.plot_rank(
            data,
            sample_dims=_SAMPLE_DIMS,
            method="envelope",
            envelope_prob=0.99,
            thin=False,
            plot_collection=collection(panels, data, **looks),
            visuals={"ecdf_lines": {"width": 1}, "credible_interval": {"color": MUTED}}
            | dict.fromkeys(("title", "xlabel", "remove_axis"), False),
            stats={"ecdf_pit": {"n_chains": 1, "n_simulations": 500}},
        )
        names = list(table["parameter"])
        outside = [name for axes, name in zip(panels, names, strict=True) if _leaves_band(axes)]
        for axes, name in zip(panels, names, strict=True):
            axes.collections[0].set_label("99% band for a chain")
            axes.set(xlabel="Rank among all draws, as a share", ylabel="Excess share below")
            name_panel(axes, name)
        for label, paint in chains.items():
            panels[0].plot([], [], color=paint, linewidth=1, label=label)
    found = f"A chain leaves it for {listed(outside)}." if outside else "Here all of them do."
    if outside and not diagnostics.findings:
        found += " Chance alone does that to one chain in a hundred, and R-hat shows no fault."
    some = f"These are the {len(names)} with the largest R-hat. " * (len(lineup.index) > len(names))
    caption = (
        f"Chains that explore the same posterior stay inside the band. {found} {some}Each chain "
        f"is thinned to {each} draws."
    )
    return Plot(figure, title="Rank plots", caption=caption)


def _leaves_band(axes: Axes) -> bool:
    """Whether one of the lines that ArviZ drew lies beyond the band that it drew."""
    band = axes.collections[0].get_paths()[0]
    lines = (np.asarray(line.get_xydata()) for line in axes.lines)
    inner = (points[(points[:, 0] > 0.02) & (points[:, 0] < 0.98)] for points in lines)
    return not all(band.contains_points(points * [1, 0.97]).all() for points in inner)
