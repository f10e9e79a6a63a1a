"""Firth's penalty: half the log-determinant of the expected information, on the declared scale.

Firth (1993), "Bias reduction of maximum likelihood estimates", Biometrika 80.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import CompiledObjective, Data, Kernel, cached_on_kernel
from ppmle.bridge.density.quantities import Readout
from ppmle.errors import NotApplicable
from ppmle.inference.information.expected import (
    expected_information,
)
from ppmle.inference.information.response_rules import (
    ResponseRule,
    find_blocks,
    log_densities,
    node_moments,
)
from ppmle.numerics.compilation import on_device
from ppmle.numerics.linalg import inverse_factor
from ppmle.numerics.objective import Floats, Indices, Objective
from ppmle.numerics.restricted import choose_pivots

_SIZES = (2, 8, 64, 256, 1024, 4096, 16384)  # of a rule, which is padded since each is compiled
_MISSING_MASS = 1e-7  # nodes that miss more of an observation's probability are found anew
_LEDGER = (
    "Firth's penalty, half the log-determinant of the expected information on the declared scale, "
    "is added to the log-likelihood. Standard errors use the unpenalised information."
)


@dataclass(frozen=True, kw_only=True)
class Penalised(Density):
    """A likelihood whose objectives include the penalty. Its terms are still the likelihood's."""

    is_penalised = True

    inner: Density
    basis: Floats  # whitens the information at the start, which keeps its determinant accurate
    anchor: Floats  # where the nodes for the expected information are found first

    @classmethod
    def of(cls, density: Density, start: Floats) -> "Penalised":
        """Refuses a model whose information cannot be differentiated exactly."""
        density.objective().value_and_grad(start[None])  # finds out whether it is differentiable
        plain = not density.is_marginal and density.kernel.differentiable
        blocks = find_blocks(density, start) if plain else None
        if blocks is None or len(blocks) != len(density.data.responses):
            raise NotApplicable(
                "penalty='firth' needs the exact expected information, which exists here only for "
                "smooth observed distributions of single numbers, none of which feeds another, "
                "with no Potential, random effect or custom Op. Use ppmle.fit_map with a "
                "weak prior instead."
            )
        matrix = expected_information(density, start).value
        if np.isnan(basis := inverse_factor(matrix)).any():
            redundant = choose_pivots(matrix, 1 / np.sqrt(np.diagonal(matrix) + 1e-300)).argmin()
            name = density.space.labels.entries[redundant]
            raise NotApplicable(
                f"The information on {name} is zero at the start, given the other parameters, so "
                "Firth's penalty is minus infinity. Remove what is redundant, such as a collinear "
                "predictor, or pass other initvals."
            )
        own = {field.name: getattr(density, field.name) for field in fields(density)}
        own["ledger"] = (*density.ledger, _LEDGER)
        return cls(**own, inner=density, anchor=start, basis=basis)

    @property
    def unpenalised(self) -> Density:
        return self.inner

    def objective(self) -> Objective:
        return _WithPenalty(self, self.unpenalised.objective(), [self._anchored])

    def replicates(self, count: int, data: Data, batched: Data) -> Objective:
        """New responses leave the penalty as it is, and new weights do not."""
        likelihood = self.unpenalised.replicates(count, data, batched)
        items = np.arange(count) if any(batched.weights) else None
        return _WithPenalty(self, likelihood, [self._anchored], data.weights, items)

    def subsample(self, times: int = 1) -> None:
        return None

    def cautions(self, point: Floats) -> tuple[str, ...]:
        if self.is_canonical(point):
            return ()
        return (
            "The parameters are not those of a canonical link, such as the logit, so this penalty "
            "is Jeffreys' prior on the declared scale. It need not reduce their bias, and the "
            "estimates would change if they were declared on another scale.",
        )

    def is_worth_exploring(self, point: Floats) -> bool:
        """With a canonical link, a second maximum needs a penalty that rivals the likelihood."""
        small = (self.observations.count or 0) < 30 * point.size
        return small or not self.is_canonical(point)

    def is_canonical(self, point: Floats) -> bool:
        """Whether the log-odds of any two outcomes are linear in the declared parameters."""
        rng = np.random.default_rng(0)
        points = point + 0.3 * rng.standard_normal((point.size + 4, point.size)) @ self.basis.T
        declared = self.quantities.values(points)[:, self.parameters]
        declared = (declared - declared[0]) / np.maximum(np.ptp(declared, axis=0), 1e-300)
        for block in find_blocks(self.unpenalised, point) or []:
            count, data = len(block.rule.nodes), on_device(block.data)
            pair = block.rule.nodes[[count // 3, count // 2 + (count > 2)]]
            values = np.array(
                [log_densities(self.kernel, block.position, data, x, pair) for x in points]
            )
            with np.errstate(invalid="ignore"):
                odds = np.nan_to_num(values[:, 1] - values[:, 0], posinf=0, neginf=0)
            odds -= odds[0]
            misfit = odds - declared @ np.linalg.lstsq(declared, odds)[0]
            if np.abs(misfit).max() > 1e-7 * np.abs(odds).max():
                return False
        return True

    def penalty_around(self, point: Floats) -> CompiledObjective | None:
        """The penalty with the nodes that suit this point. It is +inf wherever they do not."""
        density = self.unpenalised
        blocks = find_blocks(density, point) if np.abs(point).max() < 1e15 else None
        if blocks is None or len(blocks) != len(density.data.responses):
            return None
        rules = tuple(_padded(x, density.data.responses[x.position].dtype) for x in blocks)
        weights = tuple(block.weights() for block in blocks)
        covariates = (weights, rules, density.data, density.quantities.covariates, self.basis)
        parameters = tuple(np.flatnonzero(density.parameters).tolist())
        kernel = _penalty_kernel(density.kernel, density.quantities.readout, parameters)
        return CompiledObjective(kernel, [on_device(Data((), covariates, (None,)))])

    @cached_property
    def _anchored(self) -> CompiledObjective:
        if (penalty := self.penalty_around(self.anchor)) is None:
            raise NotApplicable("Firth's penalty cannot be computed at these extreme estimates.")
        return penalty


def is_customary(density: Density, start: Floats) -> bool:
    """Whether the outcomes are binary or the link canonical. Elsewhere it is slow, and doubtful."""
    if all(np.unique(y).size <= 2 for y in density.data.responses):
        return True
    return Penalised.of(density, start).is_canonical(start)


@dataclass(frozen=True)
class _WithPenalty(Objective):
    density: Penalised
    likelihood: Objective
    # The nodes that served last, alone in a list that lives as long as one search's objective.
    latest: list[CompiledObjective]
    weights: tuple[Floats, ...] = ()  # with a row for each problem, where they differ
    items: Indices | None = None

    def take(self, items: Indices) -> "_WithPenalty":
        own = None if self.items is None else self.items[items]
        return replace(self, likelihood=self.likelihood.take(items), items=own)

    def value(self, points: Floats) -> Floats:
        return self._total(lambda f, x: (f.value(x),), points)[0]

    def value_and_grad(self, points: Floats) -> tuple[Floats, Floats]:
        return self._total(lambda f, x: f.value_and_grad(x), points)

    def derivatives(self, points: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        return self._total(lambda f, x, along: f.derivatives(x, along), points, basis)

    def _total[T: tuple](self, run: Callable[..., T], *arguments: Floats) -> T:
        """The penalty is found for one problem at a time, since each may need other nodes."""
        parts = [run(self.latest[0], *(x[:0] for x in arguments))]
        for i, point in enumerate(arguments[0]):
            own = [x[i : i + 1] for x in arguments]
            part = run(self._weighted(i), *own)
            if part[0] == np.inf and (moved := self.density.penalty_around(point)):
                self.latest[0] = moved
                part = run(self._weighted(i), *own)
            parts.append(part)
        value, *derivatives = map(np.concatenate, zip(*parts, strict=True))
        penalty = np.where(np.isfinite(value), value, -np.inf), *derivatives
        return cast(T, tuple(map(np.add, run(self.likelihood, *arguments), penalty)))

    def _weighted(self, problem: int) -> CompiledObjective:
        penalty = self.latest[0]
        if self.items is None:
            return penalty
        data, item = penalty.chunks[0], self.items[problem]
        weights = tuple(np.ravel(w[item]) for w in self.weights[: len(self.density.data.responses)])
        return replace(penalty, chunks=[data._replace(covariates=(weights, *data.covariates[1:]))])


def _padded(block: ResponseRule, dtype: np.dtype) -> tuple[np.ndarray, Floats]:
    nodes, widths = block.rule.nodes, block.rule.widths
    spare = [(0, next(k for k in _SIZES if k >= len(nodes)) - len(nodes)), (0, 0)]
    return np.pad(nodes, spare, "edge").astype(dtype), np.pad(widths, spare)


@cached_on_kernel
def _penalty_kernel(kernel: Kernel, readout: Readout, parameters: tuple[int, ...]) -> Kernel:
    def terms(point: jax.Array, packed: Data, nan_safe: bool) -> list[jax.Array]:
        weights, rules, data, covariates, basis = packed.covariates
        method = "nan_safe" if nan_safe else "plain"
        matrix, missing = jnp.zeros(()), jnp.zeros(())
        for position, (weight, (nodes, widths)) in enumerate(zip(weights, rules, strict=True)):
            mass, scores = jax.vmap(
                lambda y, w, j=position: node_moments(kernel, j, method, data, y, w, point, basis)
            )(nodes, widths)
            matrix += jnp.einsum("kn,kni,knj->ij", mass * weight, scores, scores)
            missing = jnp.maximum(missing, jnp.abs(mass.sum(axis=0) - 1).max())
        declared = jax.jacfwd(readout.function)(point, covariates)[np.array(parameters)]
        penalty = _half_log_determinant(matrix) - _half_log_determinant(declared.T @ declared)
        penalty -= jnp.linalg.slogdet(basis)[1]
        return [jnp.where(missing < _MISSING_MASS, penalty, jnp.inf)]

    return Kernel(terms, lambda point, data: 0.0)


def _half_log_determinant(matrix: jax.Array) -> jax.Array:
    return jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix))).sum()
