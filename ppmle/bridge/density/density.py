"""A log-density on one state of the model's data, which later changes to them do not reach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import jax
import numpy as np
from pytensor.graph.basic import Variable

from ppmle.bridge.density import chunks
from ppmle.bridge.density.chain_rule import ChainedObjective, ChainRule
from ppmle.bridge.density.concavity import prove_concave
from ppmle.bridge.density.kernel import CompiledObjective, Data, Kernel, weighted_sum
from ppmle.bridge.density.observations import Observations, count_observations
from ppmle.bridge.density.predictors import find_predictors
from ppmle.bridge.density.quantities import Quantities
from ppmle.bridge.density.rows import Rows
from ppmle.bridge.density.target import LIKELIHOOD_KINDS, MOST_PARAMETERS, Target
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.space import Space
from ppmle.numerics.compilation import on_device
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.operations import Work

_ROWS_A_PARAMETER = 30  # in a subsample: with fewer, its maximum may be at infinity by chance
_WORTH_A_RULE = 200_000  # rows times parameters: below this, one general call is the quicker
_PASSES_SPARED = 12  # over the rows, which is what the calls of the chain rule cost


@dataclass(frozen=True, kw_only=True)
class Density:
    """All that the solvers and the inference need of a model."""

    is_marginal: ClassVar[bool] = False  # whether random effects are integrated out
    is_penalised: ClassVar[bool] = False  # whether its objectives add a penalty to its terms

    target: Target
    kernel: Kernel
    data: Data
    shared: Mapping[Variable, Any]  # the values of the model's pm.Data and of its plain arrays
    term_shapes: tuple[tuple[int, ...], ...]
    ledger: tuple[str, ...]
    row_structure: Rows = Rows()  # noqa: RUF009  (it is frozen)
    extended_quantities: Quantities | None = None  # its own, followed by further ones to report

    @property
    def space(self) -> Space:
        return self.target.space

    @property
    def unpenalised(self) -> "Density":
        """The density without any penalty."""
        return self

    @cached_property
    def quantities(self) -> Quantities:
        """The free variables and all Deterministics but the large ones."""
        readout = self.target.readouts[0]
        return self.extended_quantities or Quantities(readout, readout.program.load(self.shared))

    @cached_property
    def parameters(self) -> Flags:
        """True for each of the quantities that is an entry of a free variable."""
        return np.isin(self.quantities.labels.owners, list(self.space.labels.shapes))

    @cached_property
    def large_quantities(self) -> Quantities:
        """Deterministics with an entry for each row, or with very many."""
        readout = self.target.readouts[1]
        return Quantities(readout, readout.program.load(self.shared))

    @cached_property
    def observations(self) -> Observations:
        data = self.data
        found = count_observations(self.target, self.term_shapes, data.responses, data.weights)
        return replace(found, coupling=self.row_structure.coupling)

    def start(
        self, initvals: Mapping[str, Any] | None = None, argument: str = "initvals"
    ) -> Floats:
        """The unconstrained point with these declared values, and PyMC's defaults for the rest."""
        return self.space.start(initvals, self.shared, argument=argument)

    def __getstate__(self) -> dict[str, Any]:
        """Chunks are views of the data, which a pickle would copy. Compiled rules stay behind."""
        dropped = "_chunks", "has_chain_rule"
        return {name: value for name, value in vars(self).items() if name not in dropped}

    def bindings(self, point: Floats) -> dict[Variable, Any]:
        """Values for all the inputs of the terms' own graphs."""
        given = dict(self.shared)
        given |= zip(self.space.inputs, self.space.split(point), strict=True)
        given |= zip(self.target.graphs.responses.values(), self.data.responses, strict=True)
        return given

    def values_of(self, variables: Sequence[Variable]) -> list[np.ndarray]:
        """Graphs of the data alone, evaluated."""
        return [np.asarray(x) for x in evaluate(variables, self.shared)]

    def interpreted(self, why: str) -> "Density":
        """The general route: the same density on the whole data, as PyTensor itself runs it."""
        target = self.target.interpreted
        return Density(
            target=target,
            kernel=target.kernel,
            data=self.data._replace(covariates=target.program.load(self.shared)),
            shared=self.shared,
            term_shapes=self.term_shapes,
            ledger=(*self.ledger, f"{why}, so PyTensor itself evaluates it, which is slower."),
            row_structure=Rows(coupling=self.row_structure.coupling),
        )

    def objective(self) -> Objective:
        """The density of the data at hand, for any number of points."""
        return self._objective_of(self._chunks)

    def sum_of_terms(self, point: Floats) -> float:
        """At one point, without making ready for any derivative."""
        return float(CompiledObjective(self.kernel, self._chunks).value(point[None])[0])

    def replicates(self, count: int, data: Data, batched: Data) -> Objective:
        """A batch of `count` problems. `batched` is true for each array with a leading axis."""
        placed = jax.tree.map(lambda x, own: x if own else on_device(x), data, batched)
        return CompiledObjective(self.kernel, [placed], batched=batched, items=np.arange(count))

    @cached_property
    def work(self) -> Work:
        """The arithmetic and the memory of one value. With effects, of one before integration."""
        whole = self.unintegrated(np.zeros(self.space.size))[0]
        return whole.kernel.work(whole.space.size, whole.data)

    @property
    def spread(self) -> int:
        """Numbers in memory for each observed one: 1 in a regression, n in a Gaussian process."""
        entries = max(sum(np.size(x) for x in self.data.responses), self.rows or 1)
        return max(self.work.numbers // entries, 1)

    @cached_property
    def restricted(self) -> Flags:
        """True for each coordinate of the coefficients, if this is a restricted likelihood."""
        return np.zeros(self.space.size, bool)

    @property
    def is_costly(self) -> bool:
        """Whether a Hessian takes so many gradients, and those so long, that few can be had."""
        return False

    @property
    def has_latents(self) -> bool:
        """Whether random effects are integrated out, or discrete latents summed out."""
        return self.is_marginal or bool(self.target.graphs.latents)

    def is_concave(self, data: Data | None = None) -> bool:
        """Whether the graph proves it so, on its own data or on others of the same shape."""
        if self.is_marginal or self.is_penalised:
            return False
        data, program = data or self.data, self.target.program
        parameters = self.space.split(np.zeros(self.space.size))
        arrays = [*parameters, *data.responses, *data.covariates]
        values = dict(zip(program.inputs + program.covariates, arrays, strict=True))
        counted = tuple(w is None or np.ndim(w) > 0 or bool(w) for w in data.weights)
        proof = self.kernel.derived.get(key := ("concavity", counted))
        if proof is None or not proof.applies_to(values):
            terms = list(compress(program.outputs, counted))
            proof = prove_concave(terms, program.inputs[: len(parameters)], values)
            self.kernel.derived[key] = proof
        return proof.concave

    def likelihood_part(self, point: Floats) -> float:
        """The sum of the likelihood's terms alone. NaN if a Potential's role was never given."""
        kinds = [term.kind for term in self.target.terms]
        values = self.target.evaluate_terms(point, self.data)
        parts = zip(kinds, values, self.data.weights, strict=True)
        total = sum(weighted_sum(x, w, np) for kind, x, w in parts if kind in LIKELIHOOD_KINDS)
        return np.nan if "unsettled" in kinds else float(total)

    def cautions(self, point: Floats) -> tuple[str, ...]:
        """Sentences on how far the density itself, if it is approximate, can be trusted here."""
        return ()

    def subsample_rows(self) -> int:
        """The least size of a subsample: whole chunks, with enough rows for each parameter."""
        return chunks.CHUNK_ROWS * (1 + _ROWS_A_PARAMETER * self.space.size // chunks.CHUNK_ROWS)

    def subsample(self, times: int = 1) -> Objective | None:
        """A cheap stand-in with nearly the same maxima, of `times` the least size that serves."""
        count = times * self.subsample_rows()
        if not self.is_chunked or self.rows is None or self.rows < (2 if times == 1 else 8) * count:
            return None
        picked = np.sort(np.random.default_rng(0).choice(self.rows, count, replace=False))
        data = self.take_rows(picked)
        shares = [
            weight if by_row else count / self.rows * (1.0 if weight is None else weight)
            for weight, by_row in zip(data.weights, self.row_structure.terms, strict=True)
        ]
        sample = data._replace(weights=tuple(shares))
        return self._objective_of(self._cut(sample, count))

    def in_chunks(self) -> list[Data]:
        """The data, or where they are large, chunks whose weighted sums add up to theirs."""
        return self._chunks if self.is_chunked else [self.data]

    def unintegrated(self, point: Floats) -> "tuple[Density, Floats]":
        """The density whose terms are the user's own rows, and the matching point."""
        return self, point

    def group_labels(self, labels: Any, argument: str = "cluster") -> Any:
        """Labels for the independent observations, from those of the rows, which here they are."""
        return labels

    def with_jacobian(self) -> "Density":
        """A posterior as a density over the unconstrained point, which is what samplers need."""
        weights = [
            np.ones(()) if term.kind == "jacobian" else weight
            for term, weight in zip(self.target.terms, self.data.weights, strict=True)
        ]
        return replace(self, data=self.data._replace(weights=tuple(weights)))

    @property
    def rows(self) -> int | None:
        """The number of rows, if each row's terms depend on that row of the data alone."""
        return self.row_structure.count

    def take_rows(self, rows: Indices) -> Data:
        """The data of these rows. A matrix of rows batches the arrays that follow them."""

        def take(array: Any, axis: int | None) -> Any:
            if axis is None:
                return array
            taken = np.take(array, rows, axis=axis)
            return np.moveaxis(taken, axis, 0) if rows.ndim == 2 else taken

        return Data(
            *(tuple(map(take, *pair)) for pair in zip(self.data, self.row_axes, strict=True))
        )

    @cached_property
    def row_axes(self) -> Data:
        """For each array of the data, the axis that runs over the rows, or None."""
        rows = self.target.graphs.rows

        def leading(array: Any) -> int | None:
            return 0 if array is not None and np.shape(array)[:1] == (rows,) else None

        return Data(
            responses=tuple(map(leading, self.data.responses)),
            covariates=tuple(self.target.program.row_axes),
            weights=tuple(map(leading, self.data.weights)),
        )

    @cached_property
    def is_chunked(self) -> bool:
        """Whether the data are large enough to cut. Each chunk repeats the terms without rows."""
        if (self.rows or 0) <= 2 * chunks.CHUNK_ROWS:
            return False
        terms = zip(self.term_shapes, self.row_structure.terms, strict=True)
        return bool(sum(np.prod(s) for s, by_row in terms if not by_row) < chunks.CHUNK_ROWS / 4)

    def _objective_of(self, parts: Sequence[Data]) -> CompiledObjective:
        if self.has_chain_rule:
            return ChainedObjective(self.kernel, parts, rule=self.kernel.derived["chain rule"])
        return CompiledObjective(self.kernel, parts)

    @cached_property
    def has_chain_rule(self) -> bool:
        """Whether derivatives go through linear predictors, which must be worth it, and right."""
        size = self.space.size
        small = size <= _PASSES_SPARED or (self.rows or 0) * size < _WORTH_A_RULE
        # The rule is checked on a whole Hessian, which a hierarchy's joint density never needs.
        if small or size > MOST_PARAMETERS or not self.kernel.differentiable:
            return False
        if "chain rule" not in self.kernel.derived:
            found = find_predictors(self.target, self.row_structure.terms, self.data)
            self.kernel.derived["chain rule"] = found and ChainRule(found)
        rule = self.kernel.derived["chain rule"]
        if rule is None or size < max(2 * rule.passes, rule.passes + _PASSES_SPARED):
            return False
        trial = ChainedObjective(self.kernel, self._chunks[:1], rule=rule)
        return trial.is_right(self.start() + 0.01 * np.cos(np.arange(size)))

    def _cut(self, data: Data, rows: int) -> list[Data]:
        terms = zip(self.term_shapes, self.row_structure.terms, strict=True)
        axes = [len(shape) * by_row for shape, by_row in terms]
        return chunks.cut(data, self.row_axes, axes, rows, self.space.size)

    @cached_property
    def _chunks(self) -> list[Data]:
        if self.is_chunked and self.rows:
            return self._cut(self.data, self.rows)
        return [on_device(self.data)]
