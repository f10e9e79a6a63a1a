"""The covariances that Skovgaard's r* puts in place of derivatives in the sample space.

With U the score, data drawn at the estimate, and another point of the parameters, they are
q = cov(U(estimate), loglik(estimate) - loglik(other)) and S = cov(U(estimate), U(other)). Both are
returned divided by the information cov(U(estimate), U(estimate)) of the same nodes or draws, so
that the errors of a quadrature or a simulation cancel as the other point nears the estimate.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppmle.arguments import DEFAULT_SEED, stream
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data, Kernel, cached_on_kernel
from ppmle.bridge.simulation.responses import draw_responses, with_responses
from ppmle.errors import NotApplicable
from ppmle.inference.information.response_rules import (
    ResponseRule,
    find_blocks,
    mapped_term,
    node_scores,
)
from ppmle.inference.information.scores import by_any_method, directional
from ppmle.inference.resampling.one_point import cost_of_a_gradient, gradients_at
from ppmle.inference.resampling.replicates import (
    Replicates,
    Units,
    simulated_batches,
    why_no_sampler,
)
from ppmle.inference.solution.budget import evaluation_cost, hessian_cost
from ppmle.numerics.batching import Mapped, Marks
from ppmle.numerics.compilation import Compiled, on_device
from ppmle.numerics.objective import Floats, Indices
from ppmle.numerics.quadrature import Rule, find_rule

EMPIRICAL = "from the observations' own scores"
_LEAST_DRAWS, _DRAWS_A_PARAMETER = 512, 20
_NEGLIGIBLE_MASS = (
    1e-12  # of a node: with less, it does not matter what the other point makes of it
)
_MOST_KEPT = 1e7  # scores at the estimate, over all nodes: 80 MB
_SHARED_WORK = 0.5  # of a value, for each node: the predictors are the same at all of them
_REPLICATE_TOLERANCE = 1e-5  # on a total probability; it moves r* by about as much
_ROWS_TOGETHER = 8000  # of replicates, whose rules are found in one pass


class ScoreCovariances(ABC):
    """Those of each data set of a batch, about its own estimate."""

    description: str
    operations: float  # for each other point, as the budget counts them
    noise = 0.0  # about the Monte Carlo error that they leave in r*

    @abstractmethod
    def products(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        """For each problem the information, q, and S along `directions`, side by side."""

    def __call__(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        """[q, S] over the information. NaN where the other point rules out data that matter."""
        products = self.products(sets, others, directions)
        information, rest = np.split(products, [products.shape[1]], axis=2)
        usable = np.isfinite(products).all(axis=(1, 2))
        usable[usable] = np.linalg.slogdet(information[usable])[0] > 0
        result = np.full(rest.shape, np.nan)
        result[usable] = np.linalg.solve(information[usable], rest[usable])
        return result


def score_covariances(
    density: Density, point: Floats, basis: Floats, *, empirical: bool = False
) -> ScoreCovariances:
    """For the data at hand, with scores along `basis`, by the best route that the model allows.

    `empirical` asks for the cheapest, which suits a large sample.
    """
    reason = "It would be slow."
    if not empirical:
        if (blocks := find_blocks(density, point)) is not None:
            return _Summed(density, _parts(density.data, blocks), point, basis)
        if not (reason := why_no_sampler(density, point)):
            return _Simulated.of(density, point, basis)
    if density.is_marginal or density.observations.dependence:
        raise NotApplicable(f"r* needs means over the data that the model could give. {reason}")
    return _Empirical(density, point, basis)


def simulated_draws(size: int) -> int:
    """How many data sets stand in for the quadrature, with this many parameters."""
    return max(_LEAST_DRAWS, _DRAWS_A_PARAMETER * size)


class _Call(NamedTuple):
    """Some nodes of one observed variable's rule."""

    position: int
    feeders: tuple[int, ...]  # variables that feed it, whose values in `data` are a node of theirs
    data: Data
    nodes: np.ndarray
    widths: Floats


def _parts(
    data: Data, blocks: Sequence[ResponseRule]
) -> list[tuple[ResponseRule, tuple[int, ...]]]:
    """Each block, with the variables whose observed values it has replaced."""
    return [
        (block, tuple(j for j, y in enumerate(block.data.responses) if y is not data.responses[j]))
        for block in blocks
    ]


class _AtEstimate(NamedTuple):
    """The nodes of one call that have any mass, and all that the other point does not change."""

    counted: Indices
    weighted: Floats  # their masses times the scores of the term and of any that feed it
    information: Floats
    logp: Floats


class _Summed(ScoreCovariances):
    """By the sums and the quadrature of the expected information."""

    def __init__(
        self,
        density: Density,
        blocks: Sequence[tuple[ResponseRule, tuple[int, ...]]],
        point: Floats,
        basis: Floats,
    ) -> None:
        exact = all(block.rule.exact for block, _ in blocks)
        self.description = "summed exactly" if exact else "by quadrature"
        self._kernel, self._point, self._basis = density.kernel, point, basis
        self._calls = [
            _Call(block.position, feeders, block.data, *call)
            for block, feeders in blocks
            for call in block.calls(point.size)
        ]
        nodes = sum(len(call.nodes) for call in self._calls) / len(density.data.responses)
        self.operations = nodes * _SHARED_WORK * (1 + point.size) * evaluation_cost(density)
        self._keeps = sum(call.nodes.size for call in self._calls) * point.size <= _MOST_KEPT
        self._kept: dict[tuple[str, int], _AtEstimate] = {}

    def products(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        size, columns = self._basis.shape[1], directions.shape[2]
        # As many as the basis has, so that one program serves both points.
        padded = np.pad(directions, [(0, 0), (0, 0), (0, max(size - columns, 0))])

        def run(method: str, items: Indices) -> Floats:
            totals = np.zeros((len(items), size, size + columns + 2))
            for index, call in enumerate(self._calls):
                own = self._at_estimate(method, index)
                function = node_scores(self._kernel, call.position, (call.position,), method)
                totals[:, :, :size] += own.information
                for total, item in zip(totals, items if own.counted.size else (), strict=False):
                    found = function(call.data, call.nodes, others[item], padded[item])
                    logp, scores = map(np.asarray, found)
                    if not np.isfinite(drops := own.logp - logp[own.counted]).all():
                        total[:, -1] = 1.0  # it rules out data that matter, by any method
                        continue
                    total[:, size] += own.weighted @ drops
                    total[:, size + 1 : -1] += own.weighted @ scores[own.counted, :columns]
            return totals

        with np.errstate(all="ignore"):
            return _unless_impossible(by_any_method(self._kernel, run, len(sets)))

    def _at_estimate(self, method: str, index: int) -> _AtEstimate:
        if (method, index) in self._kept:
            return self._kept[method, index]
        call = self._calls[index]

        def evaluated(positions: tuple[int, ...]) -> list[Floats]:
            function = node_scores(self._kernel, call.position, positions, method)
            return list(map(np.asarray, function(call.data, call.nodes, self._point, self._basis)))

        logp, scores = evaluated((call.position,))
        # The scores of feeders vary with this term's mean, given their values.
        whole = scores + evaluated(call.feeders)[1] if call.feeders else scores
        mass = np.where(np.isfinite(logp), call.widths.ravel() * np.exp(logp), 0.0)
        counted = np.flatnonzero(mass > _NEGLIGIBLE_MASS)
        weighted = whole[counted].T * mass[counted]
        found = _AtEstimate(counted, weighted, weighted @ scores[counted], logp[counted])
        if self._keeps:
            self._kept[method, index] = found
        return found


def _unless_impossible(packed: Floats) -> Floats:
    """The last column of each problem has the mass that its other point rules out."""
    return np.where(packed[:, :1, -1:] > 0, np.nan, packed[:, :, :-1])


def _cross_products(mass: Any, scores: Any, drops: Any, other_scores: Any) -> jax.Array:
    """The weighted sum of each observation's score times itself and the other two."""
    counted = mass > _NEGLIGIBLE_MASS
    possible = counted & jnp.isfinite(drops)
    left, right = scores * mass[:, None], jnp.column_stack([scores, drops, other_scores])
    left, right = (jnp.where(possible[:, None], x, 0.0) for x in (left, right))
    lost = jnp.sum(jnp.where(counted & ~possible, mass, 0.0))
    return jnp.column_stack([left.T @ right, jnp.full(scores.shape[1], lost)])


class _Simulated(ScoreCovariances):
    """From data sets that are drawn at the estimate, always with the same seed."""

    noise = 1e-3

    def __init__(self, batches: Sequence[Replicates], point: Floats, basis: Floats) -> None:
        self._batches = batches
        self.operations = sum(x.count * cost_of_a_gradient(x.density) for x in batches)
        self._heights, gradients = self._at(point)
        self._scores = gradients @ basis
        self._scores -= self._scores.mean(axis=0)
        self.description = f"from {len(gradients):,} simulated data sets"

    @classmethod
    def of(cls, density: Density, point: Floats, basis: Floats) -> "_Simulated":
        count = simulated_draws(point.size)
        batches = simulated_batches(density, point, count, _draws_stream())
        return cls(list(batches), point, basis)

    def products(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        def one(other: Floats, along: Floats) -> Floats:
            heights, gradients = self._at(other)
            columns = self._scores, self._heights - heights, gradients @ along
            return self._scores.T @ np.column_stack(columns)

        with np.errstate(invalid="ignore"):
            return np.array(list(map(one, others, directions)))

    def _at(self, point: Floats) -> tuple[Floats, Floats]:
        parts = [gradients_at(x, point) for x in self._batches]
        heights, gradients = map(np.concatenate, zip(*parts, strict=True))
        return heights, gradients


def _draws_stream() -> np.random.Generator:
    return stream(DEFAULT_SEED, "score covariances")


class _Empirical(ScoreCovariances):
    """Sums over the observations at hand (Severini 1999), for a model that cannot draw others."""

    description = EMPIRICAL

    def __init__(self, density: Density, point: Floats, basis: Floats) -> None:
        self._density, self._point, self._basis = density, point, basis
        self.operations = 2 * hessian_cost(density)

    def products(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        density, units = self._density, Units.of(self._density, "r*")
        fixed = on_device(density.data), units.weights(density), self._point, self._basis

        def run(method: str, items: Indices) -> Floats:
            function = _compiled_units(density.kernel, units, method)
            return np.array([function(*fixed, others[i], directions[i]) for i in items])

        return _unless_impossible(by_any_method(density.kernel, run, len(sets)))


@cached_on_kernel
def _compiled_units(kernel: Kernel, units: Units, method: str) -> Compiled:
    def products(
        data: Data, weights: Any, point: Any, basis: Any, other: Any, directions: Any
    ) -> jax.Array:
        def terms(x: Any, nan_safe: bool) -> jax.Array:
            return units.gather(kernel.terms(x, data, nan_safe))

        logp, scores = directional(terms, point, basis, method)
        other_logp, other_scores = directional(terms, other, directions, method)
        return _cross_products(weights, scores, logp - other_logp, other_scores)

    return Compiled(products)


@dataclass
class ReplicateCovariances(ScoreCovariances):
    """Those of each data set of a batch. Many data sets' rules are found in one pass."""

    batch: Replicates
    points: Floats
    bases: Floats
    rows: Indices | None = None  # of the predictors, as `draw_responses` takes them
    description = "of each replicate"

    def products(self, sets: Indices, others: Floats, directions: Floats) -> Floats:
        size, wanted = self.bases.shape[2], np.unique(sets)
        result = np.full((len(sets), size, size + 1 + directions.shape[2]), np.nan)
        values = sum(np.size(y) for y in self.batch.data.responses) // self.batch.count
        blocks = find_blocks(self.batch.density, self.points[wanted[0]])
        plain = blocks is not None and len(blocks) == len(self.batch.data.responses)
        for group in np.array_split(wanted, -(-len(wanted) // max(_ROWS_TOGETHER // values, 1))):
            rules = self._rules(group) if plain else None
            for place, item in enumerate(group):
                own = np.flatnonzero(sets == item)
                one = self._simulated(item) if rules is None else self._summed(item, rules[place])
                result[own] = one.products(own, others[own], directions[own])
        return result

    def _rules(self, group: Indices) -> list[list[Rule]] | None:
        """For each of these data sets, a rule for each observed variable."""
        batch, by_variable = self.batch, []
        for position, responses in enumerate(batch.data.responses):
            function, each = mapped_term(batch.density.kernel, position), responses[0].size

            def logp(nodes: np.ndarray, f: Mapped = function, like: Any = responses) -> Floats:
                items, each = np.tile(group, len(nodes)), like[0].size
                arguments = nodes.reshape(-1, each).astype(like.dtype), self.points[items]
                found = f(arguments, batch.data, Marks(items, batch.batched))
                return found.reshape(nodes.shape)

            rule = find_rule(logp, responses[group].ravel(), tolerance=_REPLICATE_TOLERANCE)
            if rule is None:
                return None
            columns = (slice(i * each, (i + 1) * each) for i in range(len(group)))
            by_variable.append([Rule(rule.nodes[:, x], rule.widths[:, x], False) for x in columns])
        return [list(rules) for rules in zip(*by_variable, strict=True)]

    def _summed(self, item: int, rules: Sequence[Rule]) -> _Summed:
        batch = self.batch
        data = jax.tree.map(lambda x, own: x[item] if own else x, batch.data, batch.batched)
        blocks = [
            (ResponseRule(j, data, x, np.ones(x.nodes.shape[1])), ()) for j, x in enumerate(rules)
        ]
        return _Summed(batch.density, blocks, self.points[item], self.bases[item])

    def _simulated(self, item: int) -> _Simulated:
        density, point = self.batch.density, self.points[item]
        rows = self.rows[item] if self.rows is not None and self.rows.ndim == 2 else self.rows
        count = simulated_draws(point.size)
        drawn = with_responses(
            density, draw_responses(density, point, count, _draws_stream(), rows=rows), rows
        )
        return _Simulated([Replicates(density, count, *drawn)], point, self.bases[item])
