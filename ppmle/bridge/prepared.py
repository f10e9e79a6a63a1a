"""A model with its roles settled and its compiled functions kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from ppmle.bridge.density.checks import check_predictors, check_responses
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.observations import term_weights
from ppmle.bridge.density.target import Target, likelihood_target, posterior_target
from ppmle.bridge.effects.marginal import MarginalDensity, marginal_density
from ppmle.bridge.effects.structure import arrange_effects
from ppmle.bridge.effects.target import JointTarget, MarginalTarget
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles, check_declarations, settle_roles
from ppmle.errors import DataError, ModelError
from ppmle.numerics.compilation import result_shapes


class Prepared:
    """What `prepare` returns. It follows `pm.set_data`, and compiles again only for new shapes."""

    _graphs: Graphs
    _roles: Roles | None
    _marginal: MarginalDensity | None

    def __init__(
        self,
        model: pm.Model,
        random: Sequence[str] | None,
        potentials: Mapping[str, str],
        weights: Any,
        quadrature: int | None = None,
    ) -> None:
        check_declarations(model, random, potentials)
        self.model, self.random, self.potentials, self.weights = model, random, potentials, weights
        self.quadrature = quadrature
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        """What is compiled stays behind."""
        return Prepared, (self.model, self.random, self.potentials, self.weights, self.quadrature)

    def __repr__(self) -> str:
        names = ", ".join(rv.name for rv in self.model.basic_RVs)
        return f"<ppmle.Prepared model of {names}>"

    @property
    def roles(self) -> Roles:
        """What the flat-prior rules make of each variable. Raises where they cannot apply."""
        self._follow_model()
        if self._roles is None:
            self._roles = settle_roles(self._graphs, self.random, self.potentials)
        return self._roles

    def likelihood(self) -> Density:
        """The likelihood of the model's current data, with any random effects integrated out."""
        density = self._density("likelihood", self._likelihood_target)
        if not isinstance(joint := density.target, JointTarget):
            return density
        known, leaves = self._marginal, density.data.leaves
        if known is None or known.target.joint is not joint or not known.target.serves(leaves):
            target, known = MarginalTarget(joint, self.quadrature or 1), None
        else:
            target = known.target
        if known is not None and all(map(np.array_equal, known.joint.data.leaves, leaves)):
            arrangement = known.arrangement
        else:
            arrangement = arrange_effects(joint, density)
        self._marginal = marginal_density(target, density, arrangement, self.weights)
        return self._marginal

    def posterior(self, *, flat: bool = False) -> Density:
        """The posterior of the declared variables. `with_jacobian` makes it unconstrained."""
        return self._density(
            "flat posterior" if flat else "posterior",
            lambda: posterior_target(self._graphs, self.potentials, self.roles if flat else None),
        )

    def _likelihood_target(self) -> Target:
        roles = self.roles
        if roles.random:
            return JointTarget(self._graphs, roles)
        if self.quadrature is not None and self.random is None:
            raise ModelError(
                f"quadrature={self.quadrature} was given, but the model has no random effects to "
                "integrate out. Name them with random=, or leave quadrature out."
            )
        return likelihood_target(self._graphs, roles)

    def _reset(self) -> None:
        self._roles = None
        self._marginal = None
        self._graphs = Graphs(self.model)
        self._signature = self._current_signature()
        self._targets: dict[str, tuple[Target, tuple[tuple[int, ...], ...]]] = {}

    def _follow_model(self) -> None:
        if self._current_signature() != self._signature:
            self._reset()

    def _current_signature(self) -> tuple[Any, ...]:
        values = [variable.get_value(borrow=True) for variable in self._graphs.shared]
        sizes = [x.item() if x.ndim == 0 and x.dtype.kind != "f" else x.shape for x in values]
        return sizes, list(self.model.named_vars), dict(self.model.coords)

    def _density(self, kind: str, build: Callable[[], Target]) -> Density:
        self._follow_model()
        graphs = self._graphs
        shared = {variable: variable.get_value(borrow=True) for variable in graphs.shared}
        responses = [np.asarray(x) for x in evaluate(list(graphs.observations.values()))]
        check_responses(graphs, responses)
        if kind in self._targets:
            target, shapes = self._targets[kind]
            leaves = target.program.load()
            if not target.serves(leaves):
                del self._targets[kind]
        if kind not in self._targets:
            target = build()
            leaves = target.program.load()
            shapes = _term_shapes(target, Data(tuple(responses), leaves, ()))
            self._targets[kind] = target, shapes

        weights = term_weights(target, shapes, self.weights)
        ledger = target.ledger
        if self.weights is not None:
            ledger += ("Each observation counts as many times as its weight.",)
        if target.terms[-1].kind == "jacobian":
            weights[-1] = np.zeros(())
        data = Data(tuple(responses), leaves, tuple(weights))
        density = Density(
            target=target,
            kernel=target.kernel,
            data=data,
            shared=shared,
            term_shapes=shapes,
            ledger=ledger,
        )
        check_predictors(density)
        return density


def _term_shapes(target: Target, data: Data) -> tuple[tuple[int, ...], ...]:
    try:
        terms = result_shapes(target.evaluate_terms, np.zeros(target.space.size), data)
    except (TypeError, ValueError) as error:
        raise DataError(
            "The shapes of the model's data do not fit together. After pm.set_data, every array "
            f"with a row for each observation needs the new length. ({error})"
        ) from error
    return tuple(term.shape for term in terms)


def prepare(
    model: pm.Model | Prepared | None = None,
    *,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    weights: Any = None,
    quadrature: int | None = None,
) -> Prepared:
    """Settle a model's roles, and keep its compiled functions from one call to the next.

    `random` names the variables to integrate out, in place of those that ppmle recognises.
    `potentials` gives each Potential the role "likelihood" or "prior". `weights` is a frequency
    weight for each observation, or a dict of such arrays by observed variable. `quadrature`
    is a number of adaptive Gauss-Hermite nodes for each effect, in place of Laplace's method.
    """
    if isinstance(model, Prepared):
        if random is None and potentials is None and weights is None and quadrature is None:
            return model
        random = model.random if random is None else random
        potentials = {**model.potentials, **(potentials or {})}
        weights = model.weights if weights is None else weights
        quadrature = model.quadrature if quadrature is None else quadrature
        model = model.model
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, pm.Model):
        seen = "none was given" if model is None else f"this is a {type(model).__name__}"
        raise ModelError(f"Pass a pm.Model, or call inside a `with model:` block; {seen}.")
    if random is not None:
        random = [getattr(x, "name", x) for x in ([random] if isinstance(random, str) else random)]
    whole = isinstance(quadrature, int | np.integer) and not isinstance(quadrature, bool)
    if quadrature is not None and not (whole and 1 <= quadrature <= 100):
        raise ModelError(
            f"quadrature is {quadrature!r}. Give a number of nodes from 1 to 100, such as 25."
        )
    return Prepared(model, random, dict(potentials or {}), weights, quadrature)
