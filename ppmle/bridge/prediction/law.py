"""A distribution's mean, density, distribution function and quantiles, as PyMC itself has them."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.special import LogSoftmax, Softmax

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model import families
from ppmle.bridge.prediction.graphs import (
    arguments,
    checks_by_entry,
    is_distribution,
    rebuilt,
    varying_with,
    without_checks,
)
from ppmle.bridge.prediction.subject import Subject
from ppmle.errors import NotApplicable

type Function = Literal["mean", "logp", "logcdf", "icdf", "sd"]


def is_joint(subject: Subject) -> bool:
    """Whether all the rows are one draw, as those of a series or a marginal GP are."""
    return (
        subject.is_response
        and subject.graph.ndim == subject.graph.owner.op.ndim_supp == 1
        and (any(f(subject.graph) for f in _JOINT))
    )


_JOINT = families.multivariate_normal, families.random_walk, families.autoregression


class Law:
    """Functions of `inputs`, which stand for the `arguments` of a subject's distribution.

    A Deterministic is its own only argument, and has a mean and nothing else. The rows of a joint
    distribution are each normal given the data, with the `inputs` as mean and sd.

    Attributes
    ----------
    ndim : int
        The leading axes, along which each *cell* has a distribution of its own.
    cores : list of int
        For each input, how many trailing axes belong to one cell, as a mixture's weights do.
    rows : Variable
        The number of rows, which the graphs take as an input too.
    """

    def __init__(self, subject: Subject) -> None:
        self._subject, graph = subject, subject.graph
        self._graphs: dict[Function, Variable | None] = {}
        self.rows, self.ndim = pt.lscalar("rows"), len(subject.shape)
        self.distribution: Variable | None = None
        if not subject.is_response:
            self.arguments, self.inputs = [graph], [graph.type()]
            steps = (v.owner.op for v in ancestors([graph]) if v.owner)
            across = self.ndim > 1 and any(
                isinstance(x, Softmax | LogSoftmax | Join) for x in steps
            )
            self.ndim -= across
        elif is_joint(subject):
            self.arguments, self.inputs = [], [pt.dvector(), pt.dvector()]
            self.distribution = pm.Normal.dist(*self.inputs)
        else:
            named = (v for v in subject.data if v.name)
            moving = varying_with(
                [*subject.slots.values(), *named, *subject.row_axes], subject.roots
            )
            # A plain number stays where PyMC's formulas look for it, as for a limit of infinity.
            self.arguments = [x for x in arguments(graph) if x in moving]
            self.inputs = [x.type() for x in self.arguments]
            replacements = dict(zip(self.arguments, self.inputs, strict=True))
            (self.distribution,) = rebuilt([graph], replacements)
            self.ndim -= graph.owner.op.ndim_supp
        known = _declared_cores(self.distribution) if subject.is_response else {}
        self.cores = [max(x.ndim - self.ndim, known.get(x, 0)) for x in self.inputs]
        self._has_cores = any([*self.cores, *known.values()])
        self.is_discrete = subject.is_response and not graph.dtype.startswith("float")
        self.value = pt.tensor(
            dtype=graph.dtype if self.is_discrete else "float64", shape=self._any
        )
        self.probability = pt.tensor(dtype="float64", shape=self._any)
        ops = (v.owner.op for v in ancestors([graph]) if v.owner)
        custom = any(isinstance(op, CustomDistRV | CustomSymbolicDistRV) for op in ops)
        if custom and self.is_scalar and self.ndim and self._ties_rows():
            raise self._refusal()

    @property
    def is_categorical(self) -> bool:
        """Whether its values are labels, so that the mean stands for the chance of each."""
        return self.is_scalar and families.category_probabilities(self.distribution) is not None

    @property
    def is_scalar(self) -> bool:
        """Whether each cell is one random number."""
        return self.distribution is not None and self.distribution.owner.op.ndim_supp == 0

    @property
    def has_mean(self) -> bool:
        """Whether the mean exists, and is a value that the variable might have."""
        try:
            self.graph("mean")
        except NotApplicable:
            return False
        return not self.is_categorical

    def graph(self, function: Function) -> Variable | None:
        """None where PyMC has no formula. `icdf` takes `probability`, and the others `value`."""
        if function not in self._graphs:
            try:
                self._graphs[function] = self._on_any_rows(self._formula(function))
            except NotImplementedError:
                self._graphs[function] = None
        return self._graphs[function]

    @property
    def _any(self) -> tuple[None, ...]:
        return (None,) * self.ndim

    def _formula(self, function: Function) -> Variable:
        rv = self.distribution
        if rv is None:
            return self.inputs[0]
        if function == "sd":  # PyMC has no variances, and this one spares the commonest quadrature
            if not families.is_normal(rv):
                raise NotImplementedError
            return families.spread(rv)
        if function != "mean":
            of: Callable[..., Variable] = getattr(pm, function)
            return of(rv, self.probability if function == "icdf" else self.value, warn_rvs=False)
        if self.is_categorical:
            return families.category_probabilities(rv)
        try:
            return mean(rv)
        except NotImplementedError:
            if self.is_scalar:
                raise
            raise self._refusal() from None
        except UndefinedMomentException:
            raise NotApplicable(
                f"The distribution of {self._subject.name} has no mean. For its median, pass "
                "of='quantile', at=0.5."
            ) from None

    def _refusal(self) -> NotApplicable:
        return NotApplicable(
            f"The entries of {self._subject.name} are one joint draw, whose distribution has no "
            "known form entry by entry. A Deterministic of it can be predicted, with of=."
        )

    def _ties_rows(self) -> bool:
        """Whether one row's value enters another's density, as it may in a `pm.CustomDist`."""
        subject, logp = self._subject, self.graph("logp")
        if logp is None or subject.observations.shape != subject.shape or subject.rows < 2:
            return False
        given = subject.example | {self.rows: np.array(subject.rows)}
        given |= zip(self.inputs, evaluate(self.arguments, subject.example), strict=True)
        moved = subject.observations.astype(self.value.dtype)
        before = evaluate([logp], given | {self.value: moved.copy()})[0]
        moved[(row := subject.rows // 2 - 1)] += 1
        after = evaluate([logp], given | {self.value: moved})[0]
        if np.shape(before) != subject.shape:
            return True
        return not np.array_equal(
            np.delete(before, row, 0), np.delete(after, row, 0), equal_nan=True
        )

    def _on_any_rows(self, graph: Variable) -> Variable:
        """PyMC sizes its formulas by the fitted responses, at times by way of a draw."""
        subject = self._subject
        shapes = [subject.shapes[x] for x in self.arguments] or [subject.shape] * len(self.inputs)
        example = {x: np.ones(s, x.dtype) for x, s in zip(self.inputs, shapes, strict=True)}
        for variable in (self.value, self.probability):
            example[variable] = np.ones(subject.shape[: self.ndim], variable.dtype)
        example = subject.example | example
        draws = {
            v: pt.zeros((self.rows, *subject.shape[1:])[: v.ndim], v.dtype)
            for v in ancestors([graph])
            if is_distribution(v) and isinstance(v.type, pt.TensorType)
        }

        def resized(node: Apply, inputs: list[Variable]) -> Variable | None:
            if not (isinstance(node.op, Alloc) and subject.has_rows and node.out.ndim >= self.ndim):
                return None
            if not self.ndim or evaluate([node.inputs[1]], example)[0] != subject.rows:
                return None
            return pt.alloc(inputs[0], self.rows, *inputs[2:])

        # A check on a mixture's weights runs over its components, and not over the cells.
        checks = without_checks if self._has_cores else checks_by_entry
        return rebuilt([graph], draws, resized, checks)[0]


def _declared_cores(distribution: Variable) -> dict[Variable, int]:
    """By the signatures of a distribution and of those inside it."""
    found: dict[Variable, int] = {}
    for node in {v.owner for v in ancestors([distribution]) if is_distribution(v)}:
        if (ndims := getattr(node.op, "ndims_params", None)) is not None:
            found |= dict(zip(node.op.dist_params(node), ndims, strict=True))
    return found
