"""The posterior of the parameters alone, with the random effects integrated out."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from pytensor.graph.traversal import ancestors

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Kernel, cached_on_kernel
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


class SplitPosterior:
    """The terms of the `whole` posterior that are integrated, and the priors that are added on."""

    def __init__(self, whole: Target, roles: Roles) -> None:
        self._graphs, self._declared_roles = whole.graphs, roles
        effects = {rv.name: whole.graphs.inputs[rv] for rv in roles.random}
        priors = [term for term in whole.terms if term.kind == "prior" and term.name not in effects]
        latents = set(effects.values())
        self._outside = [term for term in priors if latents.isdisjoint(ancestors([term.graph]))]
        self._inside = [term for term in priors if term not in self._outside]
        self._roles = replace(
            roles,
            parameters=tuple(rv for rv in whole.space.variables if rv not in roles.random),
            flat=roles.flat if whole.is_flat else (),
        )

    @property
    def integrates_the_likelihood(self) -> bool:
        """Whether the integrand is the likelihood's, as it usually is."""
        return not self._inside and self._roles == self._declared_roles

    def integrand(self) -> JointTarget:
        """Its rows with missing values are weighted as they are in the whole posterior."""
        return JointTarget(self._graphs, replace(self._roles, missing=()), self._inside)

    def priors(self) -> Target:
        """Those that involve no effect, and the Jacobian."""
        parameters = self._roles.parameters
        jacobian = Term("Jacobian", "jacobian", self._graphs.log_jacobian(parameters))
        return Target(Space(self._graphs, parameters), [*self._outside, jacobian], ())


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
        readout = _to_whole(self.whole.kernel, self.whole.space, target)
        joint = np.hstack([points, z[:, : target.origin.size]])
        return readout.values([joint], readout.program.load(self.shared))


@cached_on_kernel
def _to_whole(_: Kernel, space: Space, joint: JointTarget) -> Readout:
    """Maps the integrand's point to that of the whole posterior, which has this space."""
    inputs = joint.graphs.inputs | joint.declared_inputs
    return Readout(joint.space, {x.name: inputs[x] for x in space.variables}, space.labels.shapes)


def marginal_posterior(
    joint: Density, prior: Density, whole: Density, known: MarginalDensity | None, nodes: int
) -> tuple[MarginalPosterior, MarginalDensity]:
    """The integral of a `SplitPosterior`'s integrand, and what to pass as `known` next time."""
    assert isinstance(joint.target, JointTarget)
    lines = [f"The random effect {rv.name} is integrated out." for rv in joint.target.effects]
    joint = replace(joint, ledger=(*whole.ledger, *([] if whole.target.is_flat else lines)))
    integral = marginal_density(joint, known, weighted=False, nodes=nodes)
    # An integral leaves out the entries that belong to no group of the data, as a prior's may.
    groups, count = integral.arrangement.groups, integral.arrangement.groups.count + 1
    entries, parts = (Segments(x.labels, count) for x in (groups.entries, groups.parts))
    same = {field.name: getattr(integral, field.name) for field in fields(integral)}
    same["arrangement"] = integral.arrangement._replace(groups=Groups(entries, parts, count))
    same["term_shapes"] = (count,), *integral.term_shapes[1:]
    prior = verified(replace(prior, row_structure=Rows()), prior.start())
    return MarginalPosterior(whole=whole, prior=prior, **same), integral
