"""The likelihood with its random effects integrated out, as compiled functions."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.quantities import Readout, declared_expressions
from ppmle.bridge.density.target import Target, Term, data_terms, parameter_space, supports
from ppmle.bridge.effects.kernel import StagedKernel
from ppmle.bridge.effects.kinks import has_kink
from ppmle.bridge.effects.standardised import Standardised
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.sparsity import unsummed
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles
from ppmle.bridge.model.space import Space
from ppmle.errors import NotApplicable
from ppmle.naming import listed
from ppmle.numerics.compilation import (
    Compiled,
    NoDerivativeError,
    missing_derivatives_named,
)
from ppmle.numerics.latent.laplace import Mode, blank_mode, find_mode, integrate
from ppmle.numerics.latent.sparsity import Layout


class Arrangement(NamedTuple):
    """How one state of the data ties the effects together. It travels among a `Data`'s leaves."""

    layout: Layout
    origin: Any  # the effects' unconstrained values where every slot is zero
    part_group: Any  # the independent group of each part, or one past the last if it has no data
    entry_group: Any  # that of each entry with no effect in it, or else one past the last
    group_sizes: Any  # the number of the likelihood's entries in each group


class Outcomes(NamedTuple):
    """The effects as they were declared, and the Deterministics that depend on them."""

    readout: Readout
    graphs: list[Variable]
    sources: dict[str, list[str]]  # the effects that each depends on


class JointTarget(Target):
    """The density of the data and the effects together. Its point is the parameters, then those."""

    def __init__(self, graphs: Graphs, roles: Roles) -> None:
        self.effects, self.hyperparameters = roles.random, roles.hyperparameters
        self.missing = roles.missing
        self.standardised = Standardised(graphs, roles)
        data = data_terms(graphs, roles.likelihood_potentials)
        rewritten = self.standardised.rewrite([unsummed(term.graph) for term in data])
        terms = [term._replace(graph=x) for term, x in zip(data, rewritten, strict=True)]
        terms += [Term(rv.name, "prior", x) for rv, x in self.standardised.log_densities.items()]
        self.data_terms, self.integrands = len(data), len(terms)
        space = Space(graphs, roles.parameters + roles.random)
        super().__init__(space, terms + supports(graphs, roles), roles.ledger, roles.cautions)
        self.outcomes = self._outcomes()
        self._refuse_kinks()
        self.marginal: Callable[[int], MarginalTarget] = cache(partial(MarginalTarget, self))

    def serves(self, leaves: Sequence[np.ndarray]) -> bool:
        return super().serves(leaves) and self.outcomes.readout.program.is_current()

    def _refuse_kinks(self) -> None:
        graphs = self.graphs
        values = {graphs.inputs[rv]: x + 0.01 for rv, x in graphs.initial_point({}).items()}
        values |= zip(
            graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True
        )
        effects = {graphs.inputs[rv]: values.pop(graphs.inputs[rv]) for rv in self.effects}
        for term in self.terms[: self.integrands]:
            if has_kink(term.graph, effects, values):
                raise NotApplicable(
                    f"The density of {term.name!r} has a kink, as abs, maximum and pm.Laplace give "
                    "it, so the random effects cannot be integrated out by Laplace's method, which "
                    "needs curvature. Use a smooth one, such as pm.StudentT or pm.Logistic, or "
                    "ppmle.sample."
                )

    def _outcomes(self) -> Outcomes:
        declared, sources = declared_expressions(self.space), {}
        for name, expression in declared.items():
            inside = set(ancestors([expression]))
            if own := [rv.name for rv in self.effects if self.graphs.inputs[rv] in inside]:
                sources[name] = own
        chosen = [declared[name] for name in sources]
        shapes = dict(zip(sources, map(np.shape, self.graphs.at_start(chosen)), strict=True))
        graphs = self.standardised.rewrite(chosen)
        readout = Readout(self.space, dict(zip(sources, graphs, strict=True)), shapes)
        return Outcomes(readout, graphs, sources)


class MarginalTarget(Target):
    """One term, with an entry for each independent group, and then any walls of dropped priors."""

    def __init__(self, joint: JointTarget, nodes: int) -> None:
        # The base's own __init__ would trace the terms again, and these are the joint density's.
        self.joint, self.nodes = joint, nodes
        self.graphs, self.program, self.cautions = joint.graphs, joint.program, joint.cautions
        variables = [rv for rv in joint.space.variables if rv not in joint.effects]
        self.space, self.ledger = parameter_space(joint.graphs, variables), joint.ledger
        data = joint.terms[: joint.data_terms]
        named = next((term for term in data if term.kind == "potential"), data[0])
        self.terms = (named, *joint.terms[joint.integrands :])
        self.kernel = self.staged = StagedKernel(
            self._terms, self._violation, self.mode, self._blank
        )
        # Traced once, however many times the search and the derivatives call it.
        self._traced = jax.jit(self._entries, static_argnames="guarded")  # noqa: TID251
        self.compiled: Callable[[int], Callable[..., Any]] = cache(
            lambda nodes: Compiled(partial(self._terms, nodes=nodes))
        )

    def evaluate_terms(self, point: Any, data: Data, guarded: bool = False) -> list[Any]:
        if isinstance(point, jax.Array):
            return self._terms(point, data, guarded)
        return [np.asarray(term) for term in self.compiled(self.nodes)(point, data)]

    def pack(self, data: Data, arrangement: Arrangement, weights: Any) -> Data:
        """The joint density's data and their arrangement, with `weights` for the groups."""
        inner = [np.empty(0) if w is None else w for w in data.weights]
        leaves = (*data.leaves, *inner, *arrangement.layout, *arrangement[1:])
        return Data(data.responses, leaves, (weights, *(None for _ in self.terms[1:])))

    def unpack(self, data: Data) -> tuple[Data, Arrangement]:
        """The reverse of `pack`."""
        own, terms, fields = len(self.program.sources), len(self.joint.terms), len(Layout._fields)
        weights = tuple(w if w.size else None for w in data.leaves[own : own + terms])
        rest = data.leaves[own + terms :]
        arrangement = Arrangement(Layout(*rest[:fields]), *rest[fields:])
        return Data(data.responses, data.leaves[:own], weights), arrangement

    def joint_point(self, point: Any, z: Any, data: Data) -> jax.Array:
        """The joint density's point, from the parameters and the layout's slots."""
        arrangement = self.unpack(data)[1]
        effects = arrangement.origin + z.at[arrangement.layout.slot].get(mode="fill", fill_value=0)
        return jnp.concatenate([point, effects])

    def mode(self, point: Any, data: Data, guarded: bool = False) -> Mode:
        """The effects' conditional mode, which has no derivatives of its own."""
        held = jax.lax.stop_gradient(point)
        layout = self.unpack(data)[1].layout
        try:
            with missing_derivatives_named():
                return find_mode(lambda z: self.entries(held, z, data, guarded=guarded), layout)
        except NoDerivativeError as error:
            names = listed(rv.name for rv in self.joint.effects)
            raise NotApplicable(
                f"The random effects {names} pass through an operation that has no derivative in "
                f"JAX, so they cannot be integrated out ({str(error).splitlines()[0]}). Write "
                "that step with PyTensor's own functions, or use ppmle.sample."
            ) from error

    def _blank(self, data: Data) -> Mode:
        return blank_mode(self.unpack(data)[1].layout)

    def entries(self, point: Any, z: Any, data: Data, guarded: bool = False) -> jax.Array:
        """The weighted entries of all the terms under the integral, end to end."""
        return self._traced(point, z, data, guarded=guarded or bool(self.staged.guarded_search))

    def _entries(self, point: Any, z: Any, data: Data, guarded: bool) -> jax.Array:
        inner = self.unpack(data)[0]
        # Kept apart, so that what depends on the parameters alone is not differentiated in z.
        effects = self.joint.space.split(self.joint_point(jnp.zeros(point.shape), z, data))
        inputs = [*self.space.split(point), *effects[len(self.space.variables) :], *data.responses]
        outputs = self.program.outputs[: self.joint.integrands]
        terms = self.program(inputs, inner.leaves, guarded=guarded, outputs=outputs)
        weighted = [
            term if w is None else w * jnp.where(w > 0, term, 0.0)
            for term, w in zip(terms, inner.weights, strict=False)
        ]
        return jnp.concatenate([jnp.ravel(term).astype(float) for term in weighted])

    def _terms(
        self,
        point: Any,
        data: Data,
        guarded: bool = False,
        mode: Mode | None = None,
        nodes: int | None = None,
    ) -> list[Any]:
        inner, (layout, _, part_group, entry_group, sizes) = self.unpack(data)
        joint = partial(self.entries, guarded=guarded)
        mode = mode or self.mode(point, data, guarded)
        parts, entries = integrate(joint, point, data, layout, mode, nodes or self.nodes)
        groups = jax.ops.segment_sum(parts, part_group, len(sizes))
        if len(entry_group):
            groups += jax.ops.segment_sum(entries, entry_group, len(sizes))
        if len(self.terms) == 1:
            return [groups]
        walls = self.joint.evaluate_terms(self._at_origin(point, data), inner)
        return [groups, *walls[self.joint.integrands :]]

    def _violation(self, point: Any, data: Data) -> Any:
        return self.joint._violation(self._at_origin(point, data), self.unpack(data)[0])

    def _at_origin(self, point: Any, data: Data) -> jax.Array:
        return jnp.concatenate([point, self.unpack(data)[1].origin])
