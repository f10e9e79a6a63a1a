"""Lets ArviZ draw on ppmle's panels, which have its theme and which a page can reflow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib.axes import Axes

# What ArviZ's `plot_dist` adds to a curve by default, and a panel has no room for.
CURVES_ONLY = dict.fromkeys(
    ("credible_interval", "point_estimate", "point_estimate_text", "title", "remove_axis"), False
)
SMOOTHING = {"bw": "silverman", "grid_len": 512}  # ArviZ's default bandwidth draws noise as bumps


def by_panel(arrays: Sequence[np.ndarray], dims: Sequence[str]) -> xr.Dataset:
    """A variable for each panel. They are numbered, since a label may hold what a name may not."""
    coords = {dim: np.arange(size) for dim, size in zip(dims, arrays[0].shape, strict=True)}
    return xr.Dataset({f"panel_{i}": (dims, x) for i, x in enumerate(arrays)}, coords)


def collection(panels: Sequence[Axes], data: xr.Dataset, **aesthetics: Any) -> PlotCollection:
    """The `plot_collection` that puts each variable of `data` on its own panel.

    `aesthetics` are as for `PlotCollection.wrap`, such as `aes={"color": ["chain"]}`.
    """
    targets = {name: np.array(axes, object) for name, axes in zip(data, panels, strict=True)}
    figure = xr.Dataset({"figure": np.array(panels[0].figure, object)})
    tree = xr.DataTree.from_dict({"/": figure, "plot": xr.Dataset(targets)})
    return PlotCollection(data, tree, backend="matplotlib", **aesthetics)
