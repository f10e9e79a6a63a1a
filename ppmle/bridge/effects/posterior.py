"""The posterior of the parameters alone, with the random effects integrated out."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.quantities import Readout
from ppmle.bridge.density.target import Target, Term
from ppmle.bridge.effects.coefficients import has_curves
from ppmle.bridge.effects.marginal import MarginalDensity, marginal_density
from ppmle.bridge.effects.target import JointTarget
from ppmle.bridge.model.roles import Roles
from ppmle.numerics.latent.laplace import Groups
from ppmle.numerics.latent.sparsity import Segments
from ppmle.numerics.objective import Floats

_FEW_NUMBERS = 2000  # in one evaluation; in a model so small, a group sd can have two modes


class PosteriorTarget(JointTarget):
    """The `whole` posterior, with the effects in the coordinates in which they are integrated."""

    def __init__(self, whole: Target, roles: Roles) -> None:
        graphs, variables, flat = whole.graphs, whole.space.variables, whole.is_flat
        parameters = tuple(rv for rv in variables if rv not in roles.random)
        effects = [rv.name for rv in roles.random]
        priors = [term for term in whole.terms if term.kind == "prior" and term.name not in effects]
        priors.append(Term("Jacobian", "jacobian", graphs.log_jacobian(parameters)))
        ledger = (*whole.ledger, *(f"The random effect {x} is integrated out." for x in effects))
        roles = replace(
            roles,
            parameters=parameters,
            flat=roles.flat if flat else (),
            missing=(),  # which are weighted here as they are in `whole`
            ledger=whole.ledger if flat else ledger,
            cautions=(),
        )
        super().__init__(graphs, roles, priors)
        self.whole = whole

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
    """The marginal likelihood times the parameters' priors, which are its last group."""

    whole: Density  # the posterior of the parameters and the effects, as they were declared

    @cached_property
    def is_worth_exploring(self) -> bool:
        return self.size < _FEW_NUMBERS or has_curves(self.target.graphs, self.target.joint.roles)

    def with_jacobian(self) -> "MarginalPosterior":
        return replace(self, joint=self.joint.with_jacobian())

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
    joint: Density, whole: Density, known: MarginalDensity | None, nodes: int
) -> tuple[MarginalPosterior, MarginalDensity]:
    """The integral of a `PosteriorTarget`'s density, and what to pass as `known` next time."""
    integral = marginal_density(joint, known, weighted=False, nodes=nodes)
    # An integral leaves out the entries that belong to no group of the data, as the priors' do.
    groups, count = integral.arrangement.groups, integral.arrangement.groups.count + 1
    entries, parts = (Segments(x.labels, count) for x in (groups.entries, groups.parts))
    same = {field.name: getattr(integral, field.name) for field in fields(integral)}
    same["arrangement"] = integral.arrangement._replace(groups=Groups(entries, parts, count))
    same["term_shapes"] = (count,), *integral.term_shapes[1:]
    return MarginalPosterior(whole=whole, **same), integral
