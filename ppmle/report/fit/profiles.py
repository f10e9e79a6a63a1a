"""Profile likelihoods, drawn beside the normal approximation that they check."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import chi2

from ppmle.formatting import format_level
from ppmle.inference.intervals.profile import Profile, Region
from ppmle.report.drawing.panels import drawing
from ppmle.report.drawing.theme import MUTED, colour, marker


def plot_profiles(profiles: Iterable[Profile]) -> Figure:
    """A panel for each: the fall in log-likelihood, Wald's parabola and the interval."""
    profiles = list(profiles)
    with drawing(len(profiles)) as (figure, panels):
        for axes, profile in zip(panels, profiles, strict=True):
            _draw_profile(axes, profile)
    return figure


def _draw_profile(axes: Axes, profile: Profile) -> None:
    x, level = profile.values, -profile.cutoff / 2
    axes.plot(x, -profile.statistic / 2, color=colour("profile"), label="Profile")
    if profile.se > 0:
        wald = -(profile.wald_root**2) / 2
        axes.plot(x, wald, "--", color=colour("wald"), label="Wald's parabola")
    if np.isfinite(profile.rstar).any():
        axes.plot(x, -(profile.rstar**2) / 2, "-.", color=colour("rstar"), label="Modified (r*)")
    if np.isfinite(level):
        axes.axhline(level, color=MUTED, linewidth=0.8, linestyle=":", label="Cutoff")
        ends = np.clip(profile.interval, x[0], x[-1])
        label = f"{format_level(profile.ci_prob)} profile interval"
        axes.axvspan(*ends, color=colour("profile"), alpha=0.1, linewidth=0, label=label)
        axes.set_ylim(2.4 * level, -0.12 * level)
    if np.isfinite(profile.estimate):
        axes.plot(profile.estimate, 0, marker("mle"), color=colour("mle"), label="Estimate")
    axes.set(xlabel=profile.name, ylabel="Relative log-likelihood")
    axes.set_title(profile.name)


def plot_region(region: Region) -> Figure:
    """The confidence region, Wald's ellipse and the estimate."""
    percent = format_level(region.ci_prob)
    with drawing(size=(4.8, 3.8)) as (figure, (axes,)):
        if np.isfinite(region.cutoff):
            # The root is nearly a cone, so a coarse grid interpolates it well.
            edge = np.sqrt(region.cutoff)
            root = np.minimum(np.sqrt(np.maximum(region.statistic, 0)), 50 * edge)
            shade = [colour("profile")]
            axes.contourf(region.x, region.y, root, [-1, edge], colors=shade, alpha=0.1)
            axes.contour(region.x, region.y, root, [edge], colors=shade)
            axes.plot([], [], color=shade[0], label=f"{percent} profile region")
        if np.isfinite(region.covariance).all():
            values, vectors = np.linalg.eigh(region.covariance)
            angles = np.linspace(0, 2 * np.pi, 200)
            reach = vectors * np.sqrt(np.maximum(values, 0) * chi2.ppf(region.ci_prob, 2))
            x, y = np.array(region.estimate)[:, None] + reach @ [np.cos(angles), np.sin(angles)]
            axes.plot(x, y, "--", color=colour("wald"), label=f"{percent} Wald ellipse")
        if np.isfinite(region.estimate).all():
            axes.plot(*region.estimate, marker("mle"), color=colour("mle"), label="Estimate")
        axes.use_sticky_edges = False
        axes.set(xlabel=region.names[0], ylabel=region.names[1])
        axes.set_title(" and ".join(region.names))
    return figure
