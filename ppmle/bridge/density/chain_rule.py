"""Gradients and Hessians through linear predictors: X'WX for a design, sums by level for a factor.

JAX differentiates each row's term in its predictors alone, and BLAS does the rest. Differentiating
along every coefficient would take a pass over the data for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations_with_replacement, compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from ppmle.bridge.density.kernel import CompiledObjective, Data, over_chunks, weighted_sum
from ppmle.bridge.density.predictors import Column, Predictors
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.to_jax import translate
from ppmle.numerics.compilation import Compiled, NoDerivativeError
from ppmle.numerics.objective import Floats, count_evaluations

# Turning a Hessian to another basis loses digits where its terms cancel. This much leaves ten.
_MOST_CANCELLATION = 1e6
# The check of the chain rule against differences of the density's own values.
_CHECK_STEP = 1e-3  # its square is the share of the value that the curvature changes
_LONGEST_CHECK = 0.05  # in standard errors, and in the coordinates' own units
_SAME_VALUE, _SAME_DERIVATIVE = 1e-9, 1e-3  # relative


class _Sums(NamedTuple):
    """What some rows add, in the coefficients. Each block of cells stands for its mirror too."""

    value: float
    gradient: Floats
    blocks: list[tuple[Any, Any, Floats]]  # rows, columns and values, which broadcast together


class ChainRule:
    """The derivatives of a target's total over any chunks of its data."""

    def __init__(self, predictors: Predictors) -> None:
        self._predictors, program = predictors, predictors.target.program
        self._row_terms = list(compress(program.outputs, predictors.by_row))
        self._other_terms = [not own for own in predictors.by_row]
        self._outputs = [x.node.outputs[0] for x in predictors.linear]
        self._in_rows = set(ancestors(self._row_terms, blockers=self._outputs))
        self._outside = [*compress(program.outputs, self._other_terms), *predictors.derived]
        self._in_outside = set(ancestors(self._outside))
        self.passes = sum(predictors.widths) + predictors.direct.size  # over the rows
        guards = False, True
        self._by_row = [Compiled(partial(self._row_derivatives, x)) for x in guards]
        self._rest = {
            (x, second): Compiled(partial(self._other_derivatives, x, second))
            for x in guards
            for second in guards
        }

    def gradient(self, point: Floats, chunks: Sequence[Data], nan_safe: bool) -> Floats:
        """The value, followed by the gradient."""
        value, gradient, _, _ = self._total(point, chunks, nan_safe, second=False)
        return np.r_[value, gradient]

    def derivatives(
        self, point: Floats, basis: Floats, chunks: Sequence[Data], nan_safe: bool
    ) -> Floats | None:
        """The value, gradient and Hessian along `basis`, end to end. None if digits were lost."""
        value, gradient, hessian, sizes = self._total(point, chunks, nan_safe, second=True)
        scales = np.diagonal(basis)
        if basis.shape == hessian.shape and np.count_nonzero(basis) == np.count_nonzero(scales):
            turned = scales[:, None] * hessian * scales
        else:
            turned = basis.T @ hessian @ basis
        if (sizes @ basis**2 > _MOST_CANCELLATION * np.abs(np.diagonal(turned))).any():
            return None
        return np.concatenate([[value], gradient @ basis, turned.ravel()])

    @np.errstate(all="ignore")
    def _total(
        self, point: Floats, chunks: Sequence[Data], nan_safe: bool, *, second: bool
    ) -> tuple[float, Floats, Floats, Floats]:
        """The value, gradient and Hessian, and the sizes of the terms of the Hessian's diagonal."""
        size, coefficients = point.size, self._predictors.coefficients(point, chunks[0])
        value, gradient = 0.0, np.zeros(coefficients.size)
        hessian = np.zeros((coefficients.size * second,) * 2)
        for part in over_chunks(partial(self._sums, coefficients, nan_safe, second), chunks):
            value, gradient = value + part.value, gradient + part.gradient
            for rows, columns, cells in part.blocks:
                np.add.at(hessian.ravel(), rows * len(hessian) + columns, cells)
        hessian = hessian + hessian.T
        sizes = np.abs(np.diagonal(hessian))
        if not self._outside:
            return value, gradient, hessian, sizes

        shares = zip(*(compress(x.weights, self._other_terms) for x in chunks), strict=True)
        weights = tuple(None if each[0] is None else sum(each) for each in shares)
        data = self._only(self._in_outside, chunks[0])._replace(weights=weights)
        rest = self._rest[nan_safe, second](point, gradient[size:], data)
        own_value, own_gradient, *more = map(np.asarray, rest)
        if second:
            own_hessian, slopes = more
            if slopes.size:
                slopes = sparse.vstack([sparse.eye_array(size), sparse.csr_array(slopes)])
                hessian, sizes = slopes.T @ hessian @ slopes, sizes @ slopes**2
            hessian, sizes = hessian + own_hessian, sizes + np.abs(np.diagonal(own_hessian))
        return value + float(own_value), gradient[:size] + own_gradient, hessian, sizes

    @np.errstate(all="ignore")
    def _sums(self, coefficients: Floats, nan_safe: bool, second: bool, data: Data) -> _Sums:
        predictors, direct = self._predictors, self._predictors.direct
        point = coefficients[: predictors.target.space.size]
        given = dict(zip(predictors.target.program.covariates, data.covariates, strict=True))
        columns = [column for x in predictors.linear for column in x.columns(given)]
        values = [
            coefficients[places] if design is None else design @ coefficients[places]
            for design, places in columns
        ]
        weights = tuple(compress(data.weights, predictors.by_row))
        needed = self._only(self._in_rows, data)._replace(weights=weights)
        results = self._by_row[nan_safe](point, np.array(values), needed)
        value, own_slopes, slopes, own_bends, bends = map(np.asarray, results)

        gradient, count = np.zeros(coefficients.size), len(columns)
        gradient[direct] = own_slopes
        for column, slope in zip(columns, slopes, strict=True):
            gradient += _pulled_back(column, slope, gradient.size)
        if not second:
            return _Sums(float(value), gradient, [])
        blocks = [(direct[:, None], direct, own_bends[count:] / 2)]
        for i, j in combinations_with_replacement(range(count), 2):
            blocks.append(_cross_product(columns[i], columns[j], bends[i, j], gradient.size))
        everywhere = np.arange(gradient.size)
        for place, row in zip(direct, bends[count:], strict=True):
            cells = sum(map(partial(_pulled_back, size=gradient.size), columns, row))
            blocks.append((place, everywhere, np.asarray(cells)))
        return _Sums(float(value), gradient, blocks)

    def _only(self, used: set[Variable], data: Data) -> Data:
        """Without the arrays that a program does not read, which JAX would copy all the same."""
        program = self._predictors.target.program
        responses = program.inputs[len(program.inputs) - len(data.responses) :]
        kept = (
            tuple(x if variable in used else None for variable, x in zip(*pair, strict=True))
            for pair in ((responses, data.responses), (program.covariates, data.covariates))
        )
        return Data(next(kept), next(kept), data.weights)

    def _row_derivatives(
        self, nan_safe: bool, point: jax.Array, columns: jax.Array, data: Data
    ) -> tuple[jax.Array, ...]:
        """The rows' total, with two derivatives in the direct coordinates and the columns."""
        predictors, direct, count = self._predictors, self._predictors.direct, len(columns)

        def total(own: jax.Array, columns: jax.Array) -> jax.Array:
            moved = point.at[direct].set(own, unique_indices=True) if direct.size else point
            given = predictors.bind(moved, data)
            parts = jnp.split(columns, np.cumsum(predictors.widths)[:-1])
            for predictor, output, part in zip(
                predictors.linear, self._outputs, parts, strict=True
            ):
                given[output] = predictor.assembled(part)
            terms = evaluate(self._row_terms, given, traced=partial(translate, nan_safe=nan_safe))
            return sum(map(weighted_sum, terms, data.weights), jnp.zeros(()))

        def along(direction: jax.Array) -> Any:
            # The rows are independent, so one direction moves a column in all of them.
            moves = direction[count:], jnp.broadcast_to(direction[:count, None], columns.shape)
            return jax.jvp(jax.value_and_grad(total, (0, 1)), (point[direct], columns), moves)

        (value, slopes), (_, bends) = jax.vmap(along, 0, (None, 0))(jnp.eye(count + direct.size))
        return value, *slopes, *bends

    def _other_derivatives(
        self, nan_safe: bool, second: bool, point: jax.Array, pull: jax.Array, data: Data
    ) -> tuple[jax.Array, ...]:
        """Those of the terms without rows, and of the derived coefficients weighted by `pull`."""

        def total(point: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            given = self._predictors.bind(point, data)
            arrays = evaluate(self._outside, given, traced=partial(translate, nan_safe=nan_safe))
            value = sum(map(weighted_sum, arrays, data.weights), jnp.zeros(()))
            derived = jnp.concatenate([jnp.empty(0), *map(jnp.ravel, arrays[len(data.weights) :])])
            return value + pull @ derived, (value, derived)

        def first_order(point: jax.Array) -> Any:
            gradient, (value, derived) = jax.grad(total, has_aux=True)(point)
            return (gradient, derived), (value, gradient)

        if not second:
            return first_order(point)[1]
        (hessian, slopes), both = jax.jacfwd(first_order, has_aux=True)(point)
        return *both, hessian, slopes


@dataclass(frozen=True)
class ChainedObjective(CompiledObjective):
    """Takes the general route only where the chain rule would lose digits."""

    rule: ChainRule = field(kw_only=True)

    def get_ready(self, point: Floats) -> None:
        """`is_right` has compiled all that a regular search needs."""

    @np.errstate(all="ignore")
    def is_right(self, point: Floats) -> bool:
        """Whether its value, slope and curvature along one line are those of the general value.

        That value answers to the model itself, in `verification.py`.
        """
        self._compile_aside("value", point)
        try:
            own = self.rule.derivatives(point, np.eye(point.size), self.chunks, nan_safe=False)
        except NoDerivativeError:
            return False
        if own is None or not np.isfinite(own).all():
            return False
        gradient, hessian = own[1 : 1 + point.size], own[1 + point.size :].reshape(point.size, -1)
        bends = np.abs(np.diagonal(hessian))
        step = np.cos(np.arange(point.size)) / np.maximum(np.sqrt(bends), 1)
        step *= min(_CHECK_STEP * np.sqrt((1 + abs(own[0])) / (bends @ step**2)), _LONGEST_CHECK)
        behind, here, ahead = self.value(point + np.outer([-1, 0, 1], step))
        rounding = _SAME_VALUE * (1 + abs(here))
        misses = (
            abs((ahead - behind) / 2 - gradient @ step) / (np.abs(gradient) @ np.abs(step)),
            abs(ahead + behind - 2 * here - step @ hessian @ step) / (bends @ step**2),
        )
        return bool(abs(own[0] - here) <= rounding and max(misses) <= _SAME_DERIVATIVE)

    def _run(self, kind: str, *arguments: Floats) -> Floats:
        if kind in ("value", "way_back"):
            return super()._run(kind, *arguments)
        results = []
        for one in zip(*arguments, strict=True):
            packed = self._by_the_rule(*one)
            general = packed is None
            results.append(super()._run(kind, *(x[None] for x in one))[0] if general else packed)
        return np.array(results)

    def _by_the_rule(self, point: Floats, basis: Floats | None = None) -> Floats | None:
        nan_safe = self.differentiation.nan_safe
        count_evaluations(self.rule.passes)
        if basis is not None:
            return self.rule.derivatives(point, basis, self.chunks, nan_safe)
        return self.rule.gradient(point, self.chunks, nan_safe)


def _pulled_back(column: Column, weights: Floats, size: int) -> Floats:
    """For each coefficient, the sum over the rows of their weights times its multipliers."""
    design, places = column
    return np.bincount(places, weights if design is None else weights @ design, size)


def _cross_product(a: Column, b: Column, weights: Floats, size: int) -> tuple[Any, Any, Floats]:
    """The block A'WB. That of a column with itself is halved, since it is its own mirror."""
    weights = weights / 2 if a is b else weights
    if a.design is None and b.design is None:
        if a is not b:
            return a.places, b.places, weights
        return np.arange(size), np.arange(size), np.bincount(a.places, weights, size)
    if a.design is None or b.design is None:
        codes, (design, places) = (a.places, b) if a.design is None else (b.places, a)
        levels = sparse.csc_array((weights, codes, np.arange(codes.size + 1)), (size, codes.size))
        return np.arange(size)[:, None], places, levels @ design
    if a.design is b.design and (weights <= 0).all():
        scaled = a.design * np.sqrt(-weights)[:, None]
        cells = -(scaled.T @ scaled)  # NumPy sees the symmetry, and does half the work
    else:
        cells = (a.design * weights[:, None]).T @ b.design
    return a.places[:, None], b.places, cells
