"""The marginal likelihood of a hierarchical model, behind the interface of any other density."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.observations import Observations, per_observation
from ppmle.bridge.effects.accuracy import MOST_NODES, Shortfall, integration_shortfall
from ppmle.bridge.effects.coefficients import Coefficients, has_curves
from ppmle.bridge.effects.integrand import JointIntegrand
from ppmle.bridge.effects.structure import Arrangement, arrange_effects
from ppmle.bridge.effects.target import JointTarget, MarginalTarget
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed
from ppmle.numerics.compilation import on_device
from ppmle.numerics.latent.gauss_hermite import GaussHermite
from ppmle.numerics.latent.laplace import Laplace, RestrictedLaplace
from ppmle.numerics.latent.marginal import MarginalObjective, Problems
from ppmle.numerics.latent.programs import Programs
from ppmle.numerics.objective import Flags, Floats

# In numbers that one evaluation handles.
_SMALL = 2000  # the calls cost more than the work in them, so points are taken several at a time
_COSTLY = 50_000  # Hessians are then what a search costs
_SMALL_WIDTH = 8


@dataclass(frozen=True, kw_only=True)
class MarginalDensity(Density):
    """A function of the parameters alone. Its independent observations are the groups.

    `data` are the joint density's, but for the weights, the first of which is the groups'.
    """

    is_marginal = True

    target: MarginalTarget
    joint: Density  # of the data and the effects together
    programs: Programs[JointIntegrand]
    arrangement: Arrangement
    nodes: int = 1  # of the quadrature for each effect, of which one is Laplace's method
    coefficients: Coefficients | None = None  # that a restricted likelihood integrates out too
    full: "Density | None" = None  # the likelihood, if this is the restricted one

    @property
    def unrestricted(self) -> Density:
        """The likelihood itself."""
        return self.full or self

    @cached_property
    def restricted(self) -> Flags:
        names = [rv.name for rv in self.coefficients.variables] if self.coefficients else []
        return np.isin(self.space.labels.owners, names)

    @cached_property
    def observations(self) -> Observations:
        inseparable = None
        if self.coefficients:
            inseparable = "the restricted likelihood (REML) is not a sum over observations"
        elif self.arrangement.groups.count == 1:
            names = listed(rv.name for rv in self.target.joint.effects)
            inseparable = (
                f"the random effects {names} tie all the observations into one group, as crossed "
                "factors and series do"
            )
        count = self.joint.observations.count
        return Observations(count=count, paired=False, inseparable=inseparable)

    @cached_property
    def row_axes(self) -> Data:
        """Rows that share an effect are not independent, so none can be chosen."""
        return Data(*((None,) * len(arrays) for arrays in self.data))

    @cached_property
    def size(self) -> float:
        """About how many numbers one evaluation handles."""
        structure = self.arrangement.structure
        grid = self.nodes**structure.widest * structure.ties.shape[0] if self.nodes > 1 else 0
        return structure.work + grid / 4

    @property
    def is_costly(self) -> bool:
        return self.size > _COSTLY

    @cached_property
    def is_worth_exploring(self) -> bool:
        return not self.is_costly or has_curves(self.target.graphs, self.target.joint.roles)

    def objective(self, unpooled: tuple[str, float] | None = None) -> MarginalObjective:
        """`unpooled` is an effect, and a weight to put on its distribution."""
        problems = self._problems
        if unpooled is not None:
            terms = zip(self.target.joint.terms, problems.data.weights, strict=True)
            own = [np.array(unpooled[1]) if term.name == unpooled[0] else w for term, w in terms]
            problems = problems._replace(data=problems.data._replace(weights=tuple(own)))
        return MarginalObjective(
            integral=self._integral,
            programs=self.programs,
            workspaces=self.arrangement.workspaces,
            problems=problems,
            way_back=self._way_back,
            width=_SMALL_WIDTH if self.arrangement.structure.work < _SMALL else 1,
            costly=self.is_costly,
        )

    def replicates(self, count: int, data: Data, batched: Data) -> MarginalObjective:
        single, (own, flags, varying, _) = self.objective(), self._problems
        responses, covariates = jax.tree.map(
            lambda x, b: x if b else on_device(x), data[:2], batched[:2]
        )
        own = own._replace(responses=responses, covariates=covariates)
        flags = batched._replace(weights=flags.weights)
        problems = Problems(own, flags, varying, self._group_weights(data))
        return replace(single, problems=problems, items=np.arange(count))

    def group_scores(
        self, points: Floats, bases: Floats, data: Data | None = None, batched: Data | None = None
    ) -> tuple[Floats, Floats]:
        """For each problem, each group's score along the columns of its basis, and its weight."""
        if data is None or batched is None:
            objective = self.objective()
        else:
            objective = self.replicates(len(points), data, batched)
        weights = objective.problems.weights[:, :, None]
        return np.where(weights > 0, objective.group_scores(points, bases), 0.0), weights

    def likelihood_part(self, point: Floats) -> float:
        return float(self.objective().value(point[None])[0])

    def cautions(self, point: Floats) -> tuple[str, ...]:
        shortfall = self.shortfall(point)
        return (shortfall.finding,) if shortfall else ()

    def shortfall(self, point: Floats, cov_factor: Floats | None = None) -> Shortfall | None:
        """How the integral falls short at a maximum, whose covariance may be given to save time."""
        if (key := point.tobytes()) not in self._shortfalls:
            full = self.unrestricted
            self._shortfalls[key] = (
                integration_shortfall(
                    self, full.objective(), point, cov_factor, self.full is not None
                )
                if isinstance(full, MarginalDensity)
                else None
            )
        return self._shortfalls[key]

    def refined(self, point: Floats, cov_factor: Floats | None = None) -> "MarginalDensity | None":
        """This likelihood by a finer quadrature, if its integral is poor here and that is cheap."""
        shortfall = self.shortfall(point, cov_factor)
        if shortfall is None or shortfall.nodes is None:
            return None
        why = (
            ", since Laplace's method was found poor here. ppmle.prepare(model, quadrature=1) "
            "keeps to Laplace's method"
        )
        return _with_ledger(replace(self, nodes=shortfall.nodes), why)

    def unintegrated(self, point: Floats) -> tuple[Density, Floats]:
        """The density of the data and the effects, and a point of it with these parameters."""
        return self.joint, np.concatenate([point, self.target.joint.origin])

    def group_labels(self, labels: Any, argument: str = "cluster") -> np.ndarray:
        """One label for each independent group, from one for each row of the data."""
        given, target = np.asarray(labels, object), self.target.joint
        codes, distinct = pd.factorize(given.ravel())
        if (codes < 0).any():
            raise DataError(
                f"{argument} has a missing label in row {np.argmin(codes)} (counting from 0)."
            )
        terms = zip(target.terms[: target.data_terms], self.joint.term_shapes, strict=False)
        aligned = [
            per_observation(target.graphs, *term, codes.reshape(given.shape), argument)
            for term in terms
        ]
        if (by_group := _common(self.arrangement, aligned, self.joint.term_shapes)) is None:
            names = listed(rv.name for rv in target.effects)
            raise ModelError(
                f"{argument} separates observations that share a random effect ({names}), and so "
                "are not independent. Give labels that keep each group whole, or leave it out: "
                "the groups are the units by default."
            )
        return np.asarray(distinct)[by_group]

    def __getstate__(self) -> dict[str, Any]:
        """What was handed to JAX is handed to it again."""
        return {name: value for name, value in vars(self).items() if name != "_problems"}

    @cached_property
    def _integral(self) -> Laplace:
        structure, groups, origin = *self.arrangement[:2], self.target.joint.origin
        same = structure, groups, np.pad(origin, (0, structure.pattern.size - origin.size))
        if self.coefficients:
            return RestrictedLaplace(
                *same, structure.integrated & (np.arange(same[2].size) >= origin.size)
            )
        return GaussHermite(*same, self.nodes) if self.nodes > 1 else Laplace(*same)

    @cached_property
    def _problems(self) -> Problems:
        target, data = self.target.joint, self.joint.data
        # Rows with missing values are weighted as groups. The priors' weights serve `unpooled`.
        rows = (
            data.weights[: target.data_terms] if not target.missing else (None,) * target.data_terms
        )
        priors = (np.ones(()),) * len(target.effects)
        data = data._replace(weights=(*rows, *priors, *data.weights[target.integrands :]))
        batched, weights = jax.tree.map(lambda _: False, data), self._group_weights(self.data)
        return Problems(on_device(data), batched, self.kernel.varying, weights)

    @cached_property
    def _shortfalls(self) -> dict[bytes, Shortfall | None]:
        return {}

    def _group_weights(self, data: Data) -> Floats:
        weights = data.weights[0]
        return np.ones((1, *self.term_shapes[0])) if weights is None else np.atleast_2d(weights)

    def _way_back(self, points: Floats) -> Floats:
        whole = np.array([self.unintegrated(point)[1] for point in points])
        value, gradient = self.joint.objective().value_and_grad(whole)
        return np.where(np.isfinite(value)[:, None], 0.0, gradient[:, : points.shape[1]])


def marginal_density(
    joint: Density,
    known: MarginalDensity | None,
    *,
    weighted: bool,
    nodes: int = 1,
    coefficients: Coefficients | None = None,
    full: Density | None = None,
) -> MarginalDensity:
    """The integral of `joint`, with as much as still holds of the one `known` for earlier data."""
    target = joint.target
    assert isinstance(target, JointTarget)
    if known is None or known.target.joint is not target or not known.target.is_current():
        marginal, known = MarginalTarget(target), None
        programs = Programs(
            JointIntegrand(joint, target.effects, coefficients.variables if coefficients else ())
        )
    else:
        marginal, programs = known.target, known.programs
    if known is not None and all(
        map(np.array_equal, known.joint.data.covariates, joint.data.covariates)
    ):
        arrangement = known.arrangement
    else:
        arrangement = arrange_effects(target, joint, programs.integrand)
    _check_nodes(target, arrangement, nodes)
    # Groups of weight one, with weights inside, tell simulation that rows are not single.
    weights = np.ones(arrangement.groups.count) if weighted else None
    if weighted and target.missing:
        weights = _copies(target, joint, arrangement)
    density = MarginalDensity(
        target=marginal,
        kernel=marginal.kernel,
        data=joint.data._replace(weights=(weights, *(None for _ in marginal.terms[1:]))),
        shared=joint.shared,
        term_shapes=((arrangement.groups.count,), *joint.term_shapes[target.integrands :]),
        ledger=(),
        joint=joint,
        programs=programs,
        arrangement=arrangement,
        nodes=nodes,
        coefficients=coefficients,
        full=full,
    )
    return _with_ledger(density)


def _with_ledger(density: MarginalDensity, why: str = "") -> MarginalDensity:
    lines = list(density.joint.ledger)
    if not density.is_worth_exploring:
        lines.append(
            "The search had one start, since the model is large and its predictors are linear. "
            "To try another, pass initvals."
        )
    if density.coefficients:
        names = listed(rv.name for rv in density.coefficients.variables)
        lines.append(
            f"This is the restricted likelihood (REML), which integrates out {names} under a flat "
            "prior."
        )
    if density.target.joint.effects:
        lines.append(f"{_method(density.arrangement, density.nodes)}{why}.")
    return replace(density, ledger=tuple(lines))


def _method(arrangement: Arrangement, nodes: int) -> str:
    method = (
        f"adaptive Gauss-Hermite quadrature with {nodes} nodes" if nodes > 1 else "Laplace's method"
    )
    groups = arrangement.groups
    count = np.count_nonzero(np.unique(groups.parts.labels) < groups.count)
    where = f"in {count:,} independent groups" if count > 1 else "all together"
    return f"The effects are integrated {where}, by {method}"


def _copies(target: JointTarget, joint: Density, arrangement: Arrangement) -> Floats:
    """Each copy of a row has a missing value of its own, so its weight is that of its group."""
    weights = [1.0 if w is None else w for w in joint.data.weights[: target.data_terms]]
    by_group = _common(arrangement, weights, joint.term_shapes)
    if by_group is None or target.missing != target.effects:
        raise NotApplicable(
            "weights can be combined with imputed values only where each row has one weight and "
            "the model has no other random effects. Repeat the rows instead."
        )
    return by_group


def _common(
    arrangement: Arrangement, values: list[Any], shapes: Sequence[tuple[int, ...]]
) -> np.ndarray | None:
    """Each group's value, from those of the likelihood's entries. None if a group has several."""
    pairs = zip(values, shapes, strict=False)
    entries = np.concatenate([np.broadcast_to(*pair).ravel() for pair in pairs])
    common = np.empty(arrangement.groups.count, entries.dtype)
    common[arrangement.observations] = entries
    return common if np.array_equal(common[arrangement.observations], entries) else None


def _check_nodes(target: JointTarget, arrangement: Arrangement, nodes: int) -> None:
    structure = arrangement.structure
    if nodes > 1 and (
        structure.auxiliaries or structure.widest * np.log(nodes) > np.log(MOST_NODES)
    ):
        names = listed(rv.name for rv in target.effects)
        raise ModelError(
            f"quadrature={nodes} cannot integrate {names}: it needs one grouping factor, and a "
            f"grid of at most {MOST_NODES:,} nodes over each group's effects. Use fewer nodes, "
            "leave quadrature out for Laplace's method, or use ppmle.sample."
        )
