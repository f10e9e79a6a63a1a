"""The figures behind the verdict: signed roots, Q-Q plots, and the gap to the posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppmle.arguments import critical_z
from ppmle.comparison.result import Comparison
from ppmle.comparison.summary import Lineup
from ppmle.comparison.verdict import gap_sentence
from ppmle.errors import NotApplicable
from ppmle.formatting import format_level, listed
from ppmle.inference.intervals.profile import Profile
from ppmle.numerics.objective import Indices
from ppmle.posterior.approximations.checks import MOST_DISTANCE
from ppmle.report.comparison.overlays import name_panel, row_panel
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import INK, MUTED, colour, marker
from ppmle.report.page.blocks import Plot


def signed_roots(comparison: Comparison, profiles: Sequence[Profile]) -> Plot:
    """Each profile as a signed root, which is the Wald line where the likelihood is quadratic."""
    quoted = comparison.intervals()
    with drawing(len(profiles)) as (figure, panels):
        for axes, profile in zip(panels, profiles, strict=True):
            _draw_root(axes, profile, quoted.loc[[profile.name]].iloc[0])
    bends = comparison.normality()["bend"].loc[[profile.name for profile in profiles]].dropna()
    lineless = [profile.name for profile in profiles if not profile.se > 0]
    if lineless:
        caption = f"With no smooth peak in {listed(lineless, most=3)}, there is no Wald line."
    elif bends.empty:
        caption = "The profile could not be followed as far as the Wald limits."
    elif np.isinf(bends.max()):
        caption = f"A Wald limit of {bends.idxmax()} is not even a possible value."
    elif bends.max() < 0.005:
        caption = "The profile lies on Wald's line, so the log-likelihood is quadratic."
    else:
        caption = (
            "A quadratic log-likelihood would follow Wald's line; at the Wald limits, "
            f"{bends.index[int(bends.argmax())]} strays{' furthest,' * (len(bends) > 1)} by "
            f"{bends.max():.2f}."
        )
    caption += " Each curve's own interval ends where it crosses the dotted lines."
    return Plot(figure, title="The profile likelihood against the Wald line", caption=caption)


def _draw_root(axes: Axes, profile: Profile, quoted: pd.Series) -> None:
    z, level = critical_z(profile.ci_prob), format_level(profile.ci_prob)
    reach = np.sqrt(profile.cutoff) if profile.cutoff > 0 else z
    for side in (-reach, reach):
        axes.axhline(side, color=MUTED, linewidth=0.8, linestyle=":", label=f"{level} cutoff")
    axes.plot(profile.values, profile.signed_root, color=colour("profile"), label="Profile")
    if np.isfinite(profile.rstar).any():
        axes.plot(profile.values, profile.rstar, "-.", color=colour("rstar"), label="r*")
    if profile.se > 0:
        ends = np.array([-1.5 * z, 1.5 * z])
        axes.plot(
            profile.estimate + ends * profile.se, ends, "--", color=colour("wald"), label="Wald"
        )
    if np.isfinite(profile.estimate):
        axes.plot(profile.estimate, 0, marker("mle"), color=colour("mle"), label="MLE")
    if not np.isnan(limits := quoted[["lower", "upper"]].to_numpy(float)).any():
        ends = np.where(np.isinf(limits), axes.get_xlim(), limits)
        axes.axvspan(*ends, color=MUTED, alpha=0.12, lw=0, label=f"{level} interval to quote")
    axes.set(ylim=(-1.6 * max(reach, z), 1.6 * max(reach, z)), ylabel="Signed root of LR")
    name_panel(axes, profile.name)


def quantile_plots(lineup: Lineup, rows: Indices) -> Plot:
    """Quantiles of the draws against those of a normal approximation."""
    found = {lineup.index[row]: x for row in rows if (x := lineup.quantiles(row)) is not None}
    if not found:
        lacking = "are no posterior draws" if lineup.draws is None else "is no approximation"
        raise NotApplicable(
            f"They set the draws against a normal approximation, and there {lacking}."
        )
    whose, top = lineup.reference_rung, lineup.top
    with drawing(len(found)) as (figure, panels):
        for axes, (name, x) in zip(panels, found.items(), strict=True):
            shade: dict[str, Any] = {"color": colour(whose), "alpha": 0.2, "linewidth": 0}
            axes.fill_between(x.laplace, x.lower, x.upper, label="95% band for chance", **shade)
            axes.plot(
                x.laplace,
                x.laplace,
                "--",
                color=colour(whose),
                linewidth=1,
                label="Equal quantiles",
            )
            dots: dict[str, Any] = {"color": colour(top), "markersize": 3}
            axes.plot(x.laplace, x.posterior, marker(top), label=top.label, **dots)
            axes.set(xlabel=whose.label, ylabel=top.label)
            name_panel(axes, name)
    outside = [name for name, x in found.items() if not x.within]
    caption = "The draws stay inside the band, so they cannot be told from the approximation."
    if outside:
        gap = lineup.distances["distance"].iloc[rows].max()
        but = "but only slightly" if gap <= MOST_DISTANCE else "so they differ from it"
        caption = (
            f"The draws of {listed(outside, most=3)} leave the band that chance allows around the "
            f"approximation, {but}: probabilities differ by up to {gap:.3f}."
        )
    return Plot(figure, title=f"Quantiles of the {top} against the {whose}", caption=caption)


def gap_bars(lineup: Lineup, rows: Indices) -> Plot:
    """From the MLE by the prior's pull to the MAP, and on by skew to the posterior mean."""
    gaps = lineup.gaps.iloc[rows].dropna(subset="gap")
    if gaps.empty:
        raise NotApplicable(
            "The gap is measured in the MLE's standard errors, and "
            + ("there is no posterior." if lineup.draws is None else "this fit has none.")
        )
    y = np.arange(len(gaps), dtype=float)
    with row_panel(gaps.index, 0.36, "Standard errors from the MLE") as (figure, axes):
        if gaps["prior_pull"].notna().any():
            pull = gaps["prior_pull"]
            axes.barh(y - 0.24, pull, 0.22, color=colour("map"), label="Prior's pull")
            axes.barh(y, gaps["skew"], 0.22, left=pull, color=colour("profile"), label="Skew")
            y += 0.25
        reach = 2 * gaps["mc_error"]
        axes.hlines(y, gaps["gap"] - reach, gaps["gap"] + reach, color=INK, linewidth=1)
        axes.plot([], [], color=INK, linewidth=1, label="±2 Monte Carlo errors")
        axes.plot(
            gaps["gap"], y, marker("posterior"), color=colour("posterior"), label="Posterior mean"
        )
        axes.use_sticky_edges = False
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, -0.1) * 1.05, max(high, 0.1) * 1.05)
    caption = gap_sentence(lineup.gaps.iloc[rows])
    return Plot(figure, title="From the MLE to the posterior mean", caption=caption)
