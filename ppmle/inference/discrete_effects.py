"""What the data say of each discrete latent variable, at the fitted parameters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.bridge.discrete.conditional import conditional_probabilities
from ppmle.bridge.model.labels import Labels
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.inference.solution.solve import Solution


@dataclass(frozen=True, repr=False, eq=False)
class DiscreteEffects:
    """`fit.effects` of a model whose only latent variables are discrete.

    Attributes
    ----------
    probabilities : xarray.Dataset
        For each latent variable, the probability of each of its values given the data and the
        estimates, along a last dim `<name>_value`.
    """

    probabilities: xr.Dataset

    def __repr__(self) -> str:
        return f"<ppmle.Effects of {listed(map(str, self.probabilities))}>"

    @property
    def mode(self) -> xr.Dataset:
        """Each entry's most probable value."""
        return self.probabilities.map(lambda p: p.idxmax(p.dims[-1]))

    @property
    def mean(self) -> xr.Dataset:
        """Each entry's mean, which for an indicator is its probability of being 1."""
        return self.probabilities.map(lambda p: p.dot(p[p.dims[-1]]))

    @property
    def sd(self) -> xr.Dataset:
        """Each entry's sd, which takes the parameters as known."""

        def sd(p: xr.DataArray) -> xr.DataArray:
            values = p[p.dims[-1]]
            return (p * (values - p.dot(values)) ** 2).sum(p.dims[-1:], skipna=False) ** 0.5

        return self.probabilities.map(sd)

    def summary(self) -> pd.DataFrame:
        """A row for each entry.

        Returns
        -------
        pandas.DataFrame
            The `mode`, its `probability`, the `mean` and the `sd`.
        """
        best = self.probabilities.map(lambda p: p.max(p.dims[-1:]))
        columns = {"mode": self.mode, "probability": best, "mean": self.mean, "sd": self.sd}
        labels = Labels(
            {str(name): x.shape for name, x in best.items()},
            {str(name): tuple(map(str, x.dims)) for name, x in best.items()},
            {str(dim): best[dim].values.tolist() for dim in best.dims},
        )
        flat = {k: np.concatenate([np.ravel(x) for x in v.values()]) for k, v in columns.items()}
        return pd.DataFrame(flat, pd.Index(labels.entries, name="effect"))


def latent_probabilities(solution: Solution, effects: Mapping[str, np.ndarray]) -> xr.Dataset:
    """`effects` are the declared values of the continuous random effects, if there are any."""
    if not solution.density.target.graphs.latents:
        raise NotApplicable("This model has no discrete latent variable.")
    here = conditional_probabilities(solution.density, solution.point, effects)
    # Probabilities that change along a ridge of the likelihood are not determined by the data.
    for direction in filter(np.any, solution.maxima.null_directions[0].T):
        point = solution.point + 1e-3 * direction / np.abs(direction).max()
        here = here.where(
            abs(conditional_probabilities(solution.density, point, effects) - here) < 1e-6
        )
    return here
