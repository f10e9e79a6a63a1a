"""The joint density of the data and the random effects, and the likelihood that is its integral."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.quantities import Readout, declared_expressions
from ppmle.bridge.density.target import Target, Term, data_terms, parameter_space, supports
from ppmle.bridge.effects.kinks import has_kink
from ppmle.bridge.effects.rewrites.recursions import centre
from ppmle.bridge.effects.rewrites.standardised import Standardised
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.sparsity import unsummed
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles
from ppmle.bridge.model.space import Space
from ppmle.errors import NotApplicable
from ppmle.numerics.objective import Floats

_OFFSET = 0.01  # from the parameters' start, whose zeros would hide whatever they multiply


class Outcomes(NamedTuple):
    """The effects as they were declared, and the Deterministics that depend on them."""

    readout: Readout
    sources: dict[str, list[str]]  # the effects that each depends on


class JointTarget(Target):
    """The density of the data and the effects together. Its point is the parameters, then those.

    The effects are in coordinates of ppmle's own, in which `origin` is where to start. `priors`
    are a posterior's further terms in the effects.
    """

    origin: Floats

    def __init__(self, graphs: Graphs, roles: Roles, priors: Sequence[Term] = ()) -> None:
        self.effects, self.hyperparameters = roles.random, roles.hyperparameters
        self.roles, self.missing = roles, roles.missing
        space, standardised = (
            Space(graphs, roles.parameters + roles.random),
            Standardised(graphs, roles),
        )
        data = data_terms(graphs, roles.likelihood_potentials)
        rewritten = standardised.rewrite([unsummed(term.graph) for term in data])
        terms = [term._replace(graph=x) for term, x in zip(data, rewritten, strict=True)]
        terms += [Term(rv.name, "prior", x) for rv, x in standardised.log_densities.items()]
        self.data_terms, self.integrands = len(data), len(terms)
        rewritten = standardised.rewrite([term.graph for term in priors])
        terms += [term._replace(graph=x) for term, x in zip(priors, rewritten, strict=True)]
        self._declared = _depending_on_effects(space, roles.random)

        start = {graphs.inputs[rv]: x for rv, x in graphs.initial_point({}).items()}
        inputs = [graphs.inputs[rv] for rv in roles.random]
        latents = {z: start[z] * (z not in standardised) for z in inputs}
        others = {x: value + _OFFSET for x, value in start.items() if x not in latents}
        others |= zip(
            graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True
        )
        every = [term.graph for term in terms] + standardised.rewrite(
            [*self._declared.values(), *inputs]
        )
        centred = centre(every, len(terms), latents, others)
        terms = [term._replace(graph=x) for term, x in zip(terms, centred.graphs, strict=False)]
        for k, z in enumerate(latents, len(data)):
            if (log_jacobian := centred.log_jacobians.get(z)) is not None:
                axes = tuple(range(terms[k].graph.ndim, z.ndim))
                terms[k] = terms[k]._replace(graph=terms[k].graph + log_jacobian.sum(axis=axes))
        _refuse_kinks(terms, {z: x + _OFFSET for z, x in centred.starts.items()}, others)
        first_input = len(terms) + len(self._declared)
        self._outcomes = centred.graphs[len(terms) : first_input]
        # Each effect's own unconstrained value, as a function of this target's point.
        self.declared_inputs = dict(zip(roles.random, centred.graphs[first_input:], strict=True))
        self.origin = np.concatenate([np.empty(0), *(x.ravel() for x in centred.starts.values())])
        super().__init__(space, terms + supports(graphs, roles), roles.ledger, roles.cautions)

    def is_current(self) -> bool:
        built = "outcomes" in vars(self)
        return super().is_current() and (not built or self.outcomes.readout.program.is_current())

    @cached_property
    def outcomes(self) -> Outcomes:
        inputs, declared = self.graphs.inputs, self._declared
        inside = {name: set(ancestors([x])) for name, x in declared.items()}
        sources = {k: [rv.name for rv in self.effects if inputs[rv] in inside[k]] for k in declared}
        shapes = dict(
            zip(declared, map(np.shape, self.graphs.at_start([*declared.values()])), strict=True)
        )
        return Outcomes(
            Readout(self.space, dict(zip(declared, self._outcomes, strict=True)), shapes), sources
        )


class MarginalTarget(Target):
    """Stands for the integral: a term with an entry for each independent group, and supports.

    It has the parameters' space and quantities. Its program is the joint density's.
    """

    def __init__(self, joint: JointTarget) -> None:
        variables = [rv for rv in joint.space.variables if rv not in joint.effects]
        data = joint.terms[: joint.data_terms]
        named = next((term for term in data if term.kind == "potential"), data[0])
        terms = named, *joint.terms[joint.integrands :]
        super().__init__(
            parameter_space(joint.graphs, variables), terms, joint.ledger, joint.cautions
        )
        self.joint, self.program, self.kernel = joint, joint.program, joint.kernel


def _depending_on_effects(space: Space, effects: Sequence[Variable]) -> dict[str, Variable]:
    inputs = {space.graphs.inputs[rv] for rv in effects}
    declared = declared_expressions(space)
    return {name: x for name, x in declared.items() if not inputs.isdisjoint(ancestors([x]))}


def _refuse_kinks(
    terms: Sequence[Term], effects: dict[Variable, Floats], others: dict[Variable, Floats]
) -> None:
    for term in terms:
        if has_kink(term.graph, effects, others):
            raise NotApplicable(
                f"The density of {term.name!r} has a kink, as abs, maximum and pm.Laplace give "
                "it, so the random effects cannot be integrated out by Laplace's method, which "
                "needs curvature. Use a smooth one, such as pm.StudentT or pm.Logistic, or "
                "ppmle.sample."
            )
