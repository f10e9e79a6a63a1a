"""How the linear predictors vary with the effects: the fitted ones, and those not yet drawn."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.bridge.graph.sparsity import TooDenseError, incidence
from ppmle.bridge.prediction.graphs import MOST_AT_ONCE, Batched, Values
from ppmle.bridge.prediction.predicted import Predicted
from ppmle.errors import NotApplicable
from ppmle.numerics.latent.sparsity import greedy_colours
from ppmle.numerics.normal_rules import sobol_rule
from ppmle.numerics.objective import Floats, Indices

_STEP = 1e-4  # in an effect, relative to its size. The predictors are nearly always linear in it
_FEW_SLOPES = 5e4  # below this, taking every slope costs less than finding which are zero
_MOST_SLOPES = 3e7
_STRAIGHT = 1e-7  # the share of a move that a linear predictor may miss by, through rounding


class Spread:
    """Slopes have a row for each column of each cell, in the order of `Predicted.centre`."""

    def __init__(self, predicted: Predicted) -> None:
        self._predicted, design = predicted, predicted.design
        self._known = _Slopes(predicted, design.known)
        self._new = _Slopes(predicted, design.standard)

    @cached_property
    def _used(self) -> Indices:
        """The standard normals that these rows depend on. A long series has many others."""
        # Away from zero, where a product of two effects has no slope in either.
        slopes = self._new.at(self._predicted.point, offset=0.5)
        return np.unique(slopes.indices[slopes.data != 0])

    @property
    def new_size(self) -> int:
        """How many standard normals `drawn` takes."""
        return self._used.size

    @cached_property
    def is_linear(self) -> bool:
        """Whether the predictors are normal over the new effects, as they are for normal ones."""
        if not self._new.size:
            return True
        probe = np.random.default_rng(0).standard_normal(self.new_size)
        moves = (
            self.drawn(self._predicted.point, np.outer([1, -1, 2], probe)) - self._predicted.centre
        )
        size = np.abs(moves).max(axis=(0, 1)) + 1e-6 * np.abs(self._predicted.centre[0]).max(axis=0)
        bends = np.abs([moves[0] + moves[1], moves[2] - 2 * moves[0]])
        return not (bends > _STRAIGHT * size).any()

    def drawn(self, point: Floats, standard: Floats) -> Floats:
        """The predictors, for each row of standard normals that the new effects are made from."""
        predicted = self._predicted
        given, width = (
            predicted.given | predicted.parameters(point),
            1 + MOST_AT_ONCE // self._new.size,
        )
        blocks = []
        for part in np.split(standard, range(width, len(standard), width)):
            whole = np.zeros((len(part), self._new.size))
            whole[:, self._used] = part
            blocks.append(self._new.predictors(whole, given))
        return np.concatenate(blocks)

    def new_covariance(self, point: Floats) -> Floats:
        """Of each cell's predictors over the new effects, at these parameters."""
        return self._by_cell(self._new.at(point), lambda rows: (rows * rows).sum(axis=1))

    @cached_property
    def known_covariance(self) -> Floats:
        """The same over the fitted effects, given the data and the estimate."""
        if (modes := self._predicted.modes) is None:
            return np.zeros((*self._predicted.centre.shape[1:], self._predicted.centre.shape[2]))
        return self._by_cell(self.known_slopes, modes.variances)

    @cached_property
    def covariance(self) -> Floats:
        """Over both kinds."""
        return self.known_covariance + self._by_cell(self.new_slopes, lambda x: (x * x).sum(axis=1))

    @cached_property
    def known_slopes(self) -> sparse.csr_array:
        predicted = self._predicted
        if predicted.modes is None:
            return sparse.csr_array((predicted.centre.size, self._known.size))
        return self._known.at(predicted.point)

    @cached_property
    def new_slopes(self) -> sparse.csr_array:
        """If the predictors are curved in the new effects, a factor of their draws' covariance."""
        if self.is_linear:
            return self._new.at(self._predicted.point)
        draws = self.drawn(self._predicted.point, sobol_rule(self.new_size).nodes)
        flat = draws.reshape(len(draws), -1)
        return sparse.csr_array((flat - flat.mean(axis=0)).T / np.sqrt(len(flat)))

    def _by_cell(self, slopes: sparse.csr_array, variances: Any) -> Floats:
        """Covariances follow from the variances of each two predictors' sum."""
        _, cells, width = self._predicted.centre.shape
        columns = {k: slopes[k::width] for k in range(width) if slopes[k::width].count_nonzero()}
        found = np.zeros((cells, width, width))
        for k, rows in columns.items():
            found[:, k, k] = variances(rows)
        sd = np.sqrt(np.diagonal(found, axis1=1, axis2=2))
        for a, b in combinations(columns, 2):
            units = (
                sparse.diags_array(1 / np.where(sd[:, k] > 0, sd[:, k], np.inf)) for k in (a, b)
            )
            both = sparse.csr_array(next(units) @ columns[a] + next(units) @ columns[b])
            correlation = np.clip(variances(both) / 2 - 1, -1, 1)
            found[:, a, b] = found[:, b, a] = correlation * sd[:, a] * sd[:, b]
        return found


class _Slopes:
    """In some inputs, by differences. Inputs that meet in no predictor are moved together."""

    def __init__(self, predicted: Predicted, inputs: Sequence[Variable]) -> None:
        self._predicted, self._inputs = predicted, list(inputs)
        self._shapes = [np.shape(predicted.given[x]) for x in inputs]
        self._centre = np.concatenate([[], *(np.ravel(predicted.given[x]) for x in inputs)])
        self.size = self._centre.size

    def predictors(self, values: Floats, given: Values) -> Floats:
        """For each row of values of the inputs."""
        head, count = self._predicted.design.head(self._inputs), len(values)
        return self._predicted.packed(head(count, _split(values, self._shapes), given), count)

    def at(self, point: Floats, offset: float = 0.0) -> sparse.csr_array:
        """At these parameters, with the inputs at their centre plus `offset`."""
        predicted = self._predicted
        if not self.size:
            return sparse.csr_array((predicted.centre.size, 0))
        centre = self._centre + offset
        given = predicted.given | predicted.parameters(point)
        given |= zip(self._inputs, (x[0] for x in _split(centre[None], self._shapes)), strict=True)
        if (ties := self._pattern) is None:
            return self._by_pullback(given)
        colours, steps = self._colours, _STEP * (1 + np.abs(self._centre))
        rows, own = np.arange(ties.shape[0]).repeat(np.diff(ties.indptr)), colours[ties.indices]
        changes, width = np.zeros(ties.nnz), max(1, MOST_AT_ONCE // max(ties.shape))
        every = np.arange(colours.max() + 1)
        for first in range(0, every.size, width):
            moves = (colours == every[first : first + width, None]) * steps
            values = self.predictors(centre + np.vstack([moves, -moves]), given)
            ahead, behind = values.reshape(2, len(moves), -1)
            inside = (own >= first) & (own < first + width)
            changes[inside] = (ahead - behind)[own[inside] - first, rows[inside]]
        slopes = changes / (2 * steps[ties.indices])
        return sparse.csr_array((slopes, ties.indices.copy(), ties.indptr.copy()), ties.shape)

    @cached_property
    def _pattern(self) -> sparse.csr_array | None:
        """Which of the slopes may be other than zero. None if they are too many to list."""
        predicted, design = self._predicted, self._predicted.design
        if predicted.centre.size * self.size < _FEW_SLOPES:
            return sparse.csr_array(np.ones((predicted.centre.size, self.size), bool))
        tracked = {x: np.asarray(predicted.given[x]) for x in self._inputs}
        others = {*design.parameters, *design.known, *design.standard} - tracked.keys()
        varying = {x: predicted.given[x] for x in others}
        data = {v: x for v, x in predicted.given.items() if v not in others and v not in tracked}
        try:
            ties = incidence(list(design.predictors), tracked, varying, data)
        except TooDenseError:
            return None
        return sparse.vstack(ties, format="csr")[self._places]

    @cached_property
    def _places(self) -> Indices:
        """For each column of each cell, its entry among the predictors laid end to end."""
        shapes = self._predicted.shapes
        numbers = _split(np.arange(sum(map(math.prod, shapes)))[None], shapes)
        return self._predicted.packed(numbers, 1).ravel().astype(int)

    @cached_property
    def _colours(self) -> Indices:
        """-1 for an input that no predictor has."""
        ties = self._pattern
        assert ties is not None
        unused = np.bincount(ties.indices, minlength=self.size) == 0
        if np.diff(ties.indptr).max() > (~unused).sum() / 4:
            return np.where(unused, -1, np.cumsum(~unused) - 1)
        return greedy_colours(sparse.triu(ties.T @ ties, format="csc"), unused)

    def _by_pullback(self, given: Values) -> sparse.csr_array:
        """One gradient for each predictor of each cell, which suits a few rows of a long series."""
        predicted, count = self._predicted, self._places.size
        if count * max(self.size, count) > _MOST_SLOPES:
            raise NotApplicable(
                f"Each of the {predicted.count:,} predictions depends on most of {self.size:,} "
                "random effects, which is too many to give them standard errors. Predict fewer "
                "rows, or make it a pm.Deterministic and read fit.effects."
            )
        outputs = list(predicted.design.predictors)
        seeds = [pt.tensor(dtype="float64", shape=v.type.shape) for v in outputs]
        graphs = pullback(outputs, self._inputs, seeds, disconnected_inputs="ignore")
        units = 1.0 * (self._places[:, None] == np.arange(sum(map(math.prod, predicted.shapes))))
        gradients = Batched(graphs, seeds)(count, _split(units, predicted.shapes), given)
        return sparse.csr_array(np.hstack([x.reshape(count, -1) for x in gradients]))


def _split(vectors: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    ends = pairwise(np.cumsum([0, *map(math.prod, shapes)]))
    pairs = zip(ends, shapes, strict=True)
    return [vectors[:, a:b].reshape(len(vectors), *shape) for (a, b), shape in pairs]
