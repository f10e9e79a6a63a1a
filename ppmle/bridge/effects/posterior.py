"""The posterior of the parameters alone, with the random effects integrated out."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.quantities import Readout
from ppmle.bridge.density.rows import Rows
from ppmle.bridge.density.target import Target, Term
from ppmle.bridge.density.verification import verified
from ppmle.bridge.effects.coefficients import has_curves
from ppmle.bridge.effects.marginal import MarginalDensity, marginal_density
from ppmle.bridge.effects.target import JointTarget
from ppmle.bridge.model.roles import Roles
from ppmle.bridge.model.space import Space
from ppmle.numerics.latent.laplace import Groups
from ppmle.numerics.latent.marginal import MarginalObjective
from ppmle.numerics.latent.sparsity import Segments
from ppmle.numerics.objective import Floats

_FEW_NUMBERS = 2000  # in one evaluation; in a model so small, a group sd can have two modes


class PosteriorTarget(JointTarget):
    """What is integrated of the `whole` posterior, in the coordinates in which that is done.

    Priors that involve no effect stay `outside`. So this is usually the likelihood's own integrand,
    and shares its compiled programs.
    """

    def __init__(self, whole: Target, roles: Roles) -> None:
        graphs, variables, flat = whole.graphs, whole.space.variables, whole.is_flat
        parameters = tuple(rv for rv in variables if rv not in roles.random)
        effects, latents = [x.name for x in roles.random], {graphs.inputs[x] for x in roles.random}
        priors = [term for term in whole.terms if term.kind == "prior" and term.name not in effects]
        outside = [term for term in priors if latents.isdisjoint(ancestors([term.graph]))]
        ledger = (*whole.ledger, *(f"The random effect {x} is integrated out." for x in effects))
        roles = replace(
            roles,
            parameters=parameters,
            flat=roles.flat if flat else (),
            missing=(),  # which are weighted here as they are in `whole`
            ledger=whole.ledger if flat else ledger,
            cautions=(),
        )
        super().__init__(graphs, roles, [term for term in priors if term not in outside])
        jacobian = Term("Jacobian", "jacobian", graphs.log_jacobian(parameters))
        self.whole, self._parameters, self._outside = whole, parameters, (*outside, jacobian)

    def outside(self) -> Target:
        """The terms that are added to the integral."""
        return Target(Space(self.graphs, self._parameters), self._outside, ())

    @cached_property
    def to_whole(self) -> Readout:
        """Maps this target's point to that of the whole posterior."""
        space = self.whole.space
        names = {
            rv.name: self.declared_inputs.get(rv, self.graphs.inputs[rv]) for rv in space.variables
        }
        return Readout(self.space, names, space.labels.shapes)


@dataclass(frozen=True, kw_only=True)
class MarginalPosterior(MarginalDensity):
    """The marginal likelihood times the parameters' priors."""

    whole: Density  # the posterior of the parameters and the effects, as they were declared
    prior: Density  # the terms that involve no effect

    @cached_property
    def is_worth_exploring(self) -> bool:
        return self.size < _FEW_NUMBERS or has_curves(self.target.graphs, self.target.joint.roles)

    def with_jacobian(self) -> "MarginalPosterior":
        return replace(self, prior=self.prior.with_jacobian())

    def objective(self, unpooled: tuple[str, float] | None = None) -> MarginalObjective:
        return replace(super().objective(unpooled), prior=self.prior.objective())

    def likelihood_part(self, point: Floats) -> float:
        """The marginal likelihood. NaN if a Potential that is not part of it may bear on it."""
        potentials = [potential.name for potential in self.target.graphs.model.potentials]
        if any(t.name in potentials and t.kind != "potential" for t in self.whole.target.terms):
            return np.nan
        return float(self.objective().evaluate(point[None]).groups[0, :-1].sum())

    def whole_points(self, points: Floats, z: Floats) -> Floats:
        """Points of `whole`, from rows of parameters and of the integral's latent variables."""
        target = self.target.joint
        assert isinstance(target, PosteriorTarget)
        readout, joint = target.to_whole, np.hstack([points, z[:, : target.origin.size]])
        return readout.values([joint], readout.program.load(self.shared))


def marginal_posterior(
    joint: Density, prior: Density, whole: Density, known: MarginalDensity | None, nodes: int
) -> tuple[MarginalPosterior, MarginalDensity]:
    """The integral of a `PosteriorTarget`'s density, and what to pass as `known` next time."""
    integral = marginal_density(joint, known, weighted=False, nodes=nodes)
    # An integral leaves out the entries that belong to no group of the data, as a prior's may.
    groups, count = integral.arrangement.groups, integral.arrangement.groups.count + 1
    entries, parts = (Segments(x.labels, count) for x in (groups.entries, groups.parts))
    same = {field.name: getattr(integral, field.name) for field in fields(integral)}
    same["arrangement"] = integral.arrangement._replace(groups=Groups(entries, parts, count))
    same["term_shapes"] = (count,), *integral.term_shapes[1:]
    prior = verified(replace(prior, row_structure=Rows()), prior.start())
    return MarginalPosterior(whole=whole, prior=prior, **same), integral
