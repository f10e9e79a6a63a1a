"""Assembles the terms of a likelihood or a posterior, once for each shape of the data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs, toposort

from ppmle.bridge.density.kernel import Data, Kernel
from ppmle.bridge.density.quantities import Readout, readouts
from ppmle.bridge.graph.indexing import READS, UPDATES, index_arguments, is_mask
from ppmle.bridge.graph.nodes import downstream
from ppmle.bridge.graph.program import Program
from ppmle.bridge.graph.rewrites.stable_gamma import with_stable_ratios
from ppmle.bridge.graph.support import violation
from ppmle.bridge.model.families import censoring
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles, detached_variables, potential_roles, refuse_discrete
from ppmle.bridge.model.space import Space
from ppmle.errors import NotApplicable

MOST_PARAMETERS = 2000
LIKELIHOOD_KINDS = ("observed", "potential")


class Term(NamedTuple):
    """One summand of a log-density, before it is summed over its entries."""

    name: str
    kind: Literal["observed", "potential", "prior", "jacobian", "unsettled"]
    graph: Variable


class Target:
    """A log-density's graphs and compiled functions, apart from the values of the data."""

    def __init__(
        self,
        space: Space,
        terms: Sequence[Term],
        ledger: Sequence[str],
        cautions: Sequence[str] = (),
        *,
        interpreted: bool = False,
        flat: bool = False,
    ) -> None:
        self.is_flat = flat  # whether it is a posterior under flat priors
        self.cautions = tuple(cautions)  # on the roles that the variables were given
        self.space, self.terms, self.ledger = space, tuple(terms), tuple(ledger)
        self.graphs, self._interpreted = space.graphs, interpreted
        is_posterior = any(term.kind == "jacobian" for term in self.terms)
        self.kernel = Kernel(
            self.evaluate_terms,
            self._violation,
            is_posterior=is_posterior,
            simulated=self._simulated,
        )

    @cached_property
    def program(self) -> Program:
        """The terms as a function of the parameters, the responses and the other data."""
        space, graphs = self.space, [term.graph for term in self.terms]
        inputs = [*space.inputs, *self.graphs.responses.values()]
        if self._interpreted:
            return Program(graphs, inputs, data=self.graphs.constants, interpreted=True)
        stable = [with_stable_ratios(graph, space.inputs) for graph in graphs]
        return Program(stable, inputs, data=self.graphs.constants, rows=self.graphs.rows)

    @cached_property
    def readouts(self) -> tuple[Readout, Readout]:
        """The variables with their small Deterministics, and the large Deterministics."""
        return readouts(self.space, interpreted=self.program.interpreted)

    @cached_property
    def interpreted(self) -> "Target":
        """The same terms with none of ppmle's shortcuts, for PyTensor itself to evaluate."""
        return Target(
            self.space, self.terms, self.ledger, self.cautions, interpreted=True, flat=self.is_flat
        )

    @cached_property
    def lookups(self) -> list[Variable]:
        """The terms' steps that index an array by data, which JAX does without checking them."""
        graphs = [term.graph for term in self.terms]
        live = downstream([*self.space.inputs, *self.graphs.responses.values()], graphs)
        steps = (node for node in toposort(graphs) if isinstance(node.op, READS | UPDATES))
        by_data = (node for node in steps if live.isdisjoint(index_arguments(node, node.inputs)))
        return [output for node in by_data for output in node.outputs if output in live]

    def serves(self, covariates: Sequence[np.ndarray]) -> bool:
        """Whether this still describes the model, now that its data have these values."""
        same_shapes = [covariate.shape for covariate in covariates] == self.program.shapes
        return same_shapes and self.is_current()

    def is_current(self) -> bool:
        """Whether what was built into its programs still holds."""
        built = vars(self)
        parts = [self, *built.get("readouts", ())]
        general = "interpreted" not in built or self.interpreted.is_current()
        return general and all(part.program.is_current() for part in parts)

    def evaluate_terms(self, point: Any, data: Data, nan_safe: bool = False) -> list[Any]:
        """Each term's entries, in NumPy or, given a traced point, in JAX."""
        inputs = [*self.space.split(point), *data.responses]
        # A sum over discrete values often has impossible ones. Guards from the start spare
        # compiling every program twice.
        nan_safe = nan_safe or bool(self.graphs.latents)
        return self.program(inputs, data.covariates, nan_safe=nan_safe)

    def _simulated(self) -> list[int]:
        """The responses, and any arrays of censoring limits, which may be drawn with them."""
        sides = filter(None, map(censoring, self.graphs.responses))
        limits = {
            x for side in sides for x in graph_inputs([side.lower, side.upper]) if _is_array(x)
        }
        count = len(self.graphs.responses)
        return [*range(count), *(count + k for k in self.program.made_from(limits))]

    def _violation(self, point: Any, data: Data) -> Any:
        inputs = [*self.space.split(point), *data.responses]
        violations = [violation(term) for term in self.program.outputs]
        return sum(self.program(inputs, data.covariates, outputs=violations))


def _is_array(variable: Variable) -> bool:
    return getattr(variable.type, "ndim", 0) > 0 and not all(variable.type.broadcastable)


def likelihood_target(graphs: Graphs, roles: Roles) -> Target:
    """The likelihood of a model with no random effects."""
    space = parameter_space(graphs, roles.parameters)
    terms = data_terms(graphs, roles.likelihood_potentials) + supports(graphs, roles)
    return Target(space, terms, roles.ledger, roles.cautions)


def posterior_target(graphs: Graphs, potentials: Mapping[str, str], flat: Roles | None) -> Target:
    """The posterior under the declared priors or, given the roles, under flat ones."""
    model = graphs.model
    detached = flat.detached if flat else detached_variables(model)
    variables = [rv for rv in model.free_RVs if rv not in detached]
    refuse_discrete(graphs, variables)
    if not variables:
        raise NotApplicable("The model has no free parameter to estimate.")
    roles = potential_roles(model, potentials)
    terms = data_terms(graphs, [p for p in model.potentials if roles.get(p.name) == "likelihood"])
    others = [p for p in model.potentials if not flat and roles.get(p.name) != "likelihood"]
    for potential, graph in zip(others, graphs.declared(others), strict=True):
        terms.append(
            Term(potential.name, "prior" if potential.name in roles else "unsettled", graph)
        )
    kept = [rv for rv in flat.random if rv not in flat.flat] if flat else variables
    terms += [Term(rv.name, "prior", graphs.log_densities[rv]) for rv in kept]
    terms += supports(graphs, flat) if flat else []
    terms.append(Term("Jacobian", "jacobian", graphs.log_jacobian(variables)))
    if flat:
        return Target(Space(graphs, variables), terms, flat.ledger, flat=True)
    ledger = ["The priors are as declared."]
    ledger += [f"{rv.name} is discrete, and is summed out exactly." for rv in graphs.latents]
    ledger += [f"Nothing observed depends on {rv.name}, so it is left out." for rv in detached]
    return Target(Space(graphs, variables), terms, ledger)


def check_size(space: Space) -> None:
    """Refuse a search whose dense Hessian would take too long."""
    if space.size > MOST_PARAMETERS:
        largest = max(space.labels.shapes, key=lambda name: np.prod(space.labels.shapes[name]))
        raise NotApplicable(
            f"The model has {space.size:,} parameters, most of them in {largest!r}, and ppmle "
            f"maximises over at most {MOST_PARAMETERS:,}. If they are group effects, give them a "
            "distribution with an unknown scale, and they will be integrated out."
        )


def parameter_space(graphs: Graphs, variables: Sequence[Variable]) -> Space:
    """The space of a search, which must not be too large."""
    space = Space(graphs, variables)
    check_size(space)
    return space


def data_terms(graphs: Graphs, potentials: Sequence[Variable]) -> list[Term]:
    """The observed variables' terms, and then these Potentials."""
    terms = [Term(rv.name, "observed", graphs.log_densities[rv]) for rv in graphs.responses]
    values = zip(potentials, graphs.declared(potentials), strict=True)
    return terms + [Term(p.name, "potential", _of_fixed_shape(graph)) for p, graph in values]


def _of_fixed_shape(graph: Variable) -> Variable:
    """A Potential such as `x[x > 0]`, whose length moves with the parameters, is summed."""
    masks = (
        index
        for node in toposort([graph])
        if isinstance(node.op, READS)
        for index in index_arguments(node, node.inputs)
        if is_mask(index)
    )
    moving = any(not isinstance(v, Constant | SharedVariable) for v in graph_inputs(list(masks)))
    return graph.sum() if moving and None in graph.type.shape else graph


def supports(graphs: Graphs, roles: Roles) -> list[Term]:
    """Terms that are -inf beyond the bounds that dropped priors set and that no transform keeps."""
    untransformed = [rv for rv in roles.parameters if graphs.transforms[rv] is None]
    priors = [(rv.name, graphs.log_densities[rv], [graphs.inputs[rv]]) for rv in untransformed]
    inputs = [graphs.inputs[rv] for rv in roles.parameters]
    potentials = zip(roles.prior_potentials, graphs.declared(roles.prior_potentials), strict=True)
    priors += [(potential.name, graph, inputs) for potential, graph in potentials]
    terms = []
    for name, graph, own in priors:
        beyond = violation(graph)
        involved = set(ancestors([beyond])) & set(graphs.inputs.values())
        if involved & set(own) and involved <= set(inputs):
            terms.append(Term(name, "prior", pt.switch(beyond > 0, -np.inf, 0.0)))
    return terms
