"""How the data sets of one sample size are drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.effects.marginal import MarginalDensity
from ppmle.bridge.prepared import Prepared
from ppmle.bridge.simulation.censoring import unseen_limits
from ppmle.bridge.simulation.responses import (
    draw_responses,
    has_predictors,
    unit_rows,
    with_responses,
)
from ppmle.errors import ModelError
from ppmle.formatting import listed
from ppmle.inference.resampling.replicates import Replicates
from ppmle.inference.solution.budget import refit_cost
from ppmle.numerics.objective import Floats, Indices


@dataclass(frozen=True, eq=False)
class ModelData:
    """A model, and its likelihood on the data that a study starts from."""

    prepared: Prepared
    density: Density

    @classmethod
    def of(cls, prepared: Prepared) -> "ModelData":
        return cls(prepared, prepared.likelihood())

    def with_a_sound_integral(self, point: Floats) -> "ModelData":
        """With the quadrature that `fit_mle` would choose, if Laplace's method is poor here."""
        density = self.density
        if self.prepared.quadrature is not None or not isinstance(density, MarginalDensity):
            return self
        finer = density.refined(point)
        if finer is None:
            return self
        return ModelData(self.prepared, finer).with_a_sound_integral(point)

    @cached_property
    def population(self) -> Indices | None:
        """The rows that a sample is taken from. None where the size cannot be changed."""
        density, weighted = self.density, unit_rows(self.density)
        if density.rows is None or None in density.row_axes.responses:
            return None
        return np.arange(density.rows) if weighted is None else weighted

    @property
    def size(self) -> int:
        """The data's own n: its rows, with weights. Samples of unequal length are added up."""
        weighted = unit_rows(self.density)
        return row_count(self.density) if weighted is None else weighted.size

    @property
    def observed(self) -> list[str]:
        return [rv.name for rv in self.density.target.graphs.responses]


def row_count(density: Density) -> int:
    lengths = [len(np.atleast_1d(x)) for x in density.data.responses] or [1]
    return sum(lengths) if len(set(lengths)) > 1 else lengths[0]


@dataclass(frozen=True)
class Sample(Replicates):
    """Data sets, with the rows of the model's data that their predictors came from."""

    rows: Indices | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Data sets of `n` rows are drawn from one model at `point`, and laid out for another."""

    n: int
    fitted: ModelData
    drawn: ModelData
    point: Floats

    @property
    def density(self) -> Density:
        return self.fitted.density

    @property
    def misspecified(self) -> bool:
        return self.drawn is not self.fitted

    @property
    def own_n(self) -> int:
        """The n that the density's own data stand for."""
        return self.n if self.fitted.population is None else self.fitted.size

    @property
    def entries(self) -> int:
        """About how many numbers one data set takes."""
        data, axes = self.density.data, self.density.row_axes
        arrays = list(data.responses)
        if self._rows_vary:
            pairs = zip(data.covariates, axes.covariates, strict=True)
            arrays += [x for x, axis in pairs if axis is not None]
        return max(1, sum(np.size(x) for x in arrays) * self.n // row_count(self.density))

    @property
    def refit_cost(self) -> float:
        resized = self.fitted.population is not None
        return refit_cost(self.density, self.n / row_count(self.density) if resized else 1.0)

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        rows, drawn = self._rows(count, rng), self.drawn.density
        if not self.misspecified:
            responses = draw_responses(drawn, self.point, count, rng, rows=rows)
        else:
            theirs = None if rows is None else rows % (drawn.rows or 1)
            rows = None if rows is None else rows % (self.density.rows or 1)
            responses = self._matched(draw_responses(drawn, self.point, count, rng, rows=theirs))
        return Sample(self.density, count, *with_responses(self.density, responses, rows), rows)

    @property
    def _giver(self) -> ModelData:
        """The model whose rows are sampled."""
        return self.fitted if has_predictors(self.density) else self.drawn

    @property
    def _rows_vary(self) -> bool:
        if self.fitted.population is None or self.drawn.population is None:
            return False
        uneven = self.misspecified or self.n % self._giver.size != 0
        return uneven and has_predictors(self._giver.density)

    def _rows(self, count: int, rng: np.random.Generator) -> Indices | None:
        """Whole copies of the data's rows, and a fresh random choice of them for the remainder."""
        population = self._giver.population
        if self.fitted.population is None or self.drawn.population is None or population is None:
            return unit_rows(self.density)
        if not self._rows_vary:
            return np.resize(population, self.n)
        if self.misspecified:
            # The sandwich assumes random predictors: fixed ones and a wrong mean make it too wide.
            return population[rng.integers(population.size, size=(count, self.n))]
        copies, remainder = divmod(self.n, population.size)
        chosen = [rng.choice(population, remainder, replace=False) for _ in range(count)]
        return np.hstack([np.tile(population, (count, copies)), chosen])

    def _matched(self, draws: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """The other model's draws, as the fitted one's responses."""
        given, wanted = self.drawn.observed, self.fitted.observed
        if len(given) == len(wanted) == 1:
            given = wanted
        if missing := [name for name in wanted if name not in given]:
            raise ModelError(
                f"data_from has no observed variable {listed(missing)}: it has {listed(given)}. "
                "Give the two models' observed variables the same names."
            )
        ours, theirs = (
            [np.unique(x.recorded[x.censored]).tolist() for x in unseen_limits(model.density)]
            for model in (self.fitted, self.drawn)
        )
        if ours and ours != theirs:
            raise ModelError(
                "The fitted model's censoring times are known only where it was censored, and "
                "data_from does not have the same ones. Build the two models on the same records."
            )
        matched = []
        for name, like in zip(wanted, self.density.data.responses, strict=True):
            x = draws[given.index(name)]
            resized = self.fitted.population is not None and self.drawn.population is not None
            shape = (self.n, *like.shape[1:]) if resized else like.shape
            if x.shape[1:] != shape:
                raise ModelError(
                    f"data_from draws {name} with shape {x.shape[1:]}, and the fitted model needs "
                    f"{shape}. Build the two models on the same rows."
                )
            if like.dtype.kind != "f" and (x % 1).any():
                raise ModelError(
                    f"data_from draws fractions for {name}, which is discrete in the fitted model."
                )
            matched.append(x.astype(like.dtype))
        return tuple(matched)
