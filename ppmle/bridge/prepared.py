"""A model with its roles settled and its compiled functions kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.model.core import BaseModel
from pytensor.graph.basic import Variable

from ppmle.bridge.density.checks import (
    check_indices,
    check_predictors,
    check_responses,
    shape_errors_named,
)
from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.observations import term_weights
from ppmle.bridge.density.rows import Rows, find_rows
from ppmle.bridge.density.target import Target, likelihood_target, posterior_target
from ppmle.bridge.discrete.summation import read_model
from ppmle.bridge.effects.coefficients import find_coefficients
from ppmle.bridge.effects.marginal import MarginalDensity, marginal_density
from ppmle.bridge.effects.posterior import SplitPosterior, marginal_posterior
from ppmle.bridge.effects.target import JointTarget
from ppmle.bridge.formula.design import Formula, formula_of, is_bambi_model
from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.to_jax import UNTRACEABLE
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles, check_declarations, settle_roles
from ppmle.bridge.prediction.rows.tables import ModelTable
from ppmle.errors import ModelError, NotApplicable
from ppmle.numerics.compilation import result_shapes
from ppmle.pickling import portable

if TYPE_CHECKING:
    import bambi


@portable
class Prepared:
    """What `prepare` returns. It follows `pm.set_data`, and compiles again only for new shapes.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=pm.Data("counts", [1, 3]))
    >>> prepared = ppmle.prepare(model)
    >>> pm.set_data({"counts": [4, 6]}, model=model)
    >>> round(ppmle.fit_mle(prepared).estimate["rate"].item(), 4)
    5.0
    """

    _graphs: Graphs
    _roles: Roles | None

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
        with shape_errors_named():
            self._reset()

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

    @property
    def formula(self) -> Formula | None:
        """The formula and its table, if the model came from Bambi."""
        return formula_of(self.model)

    @property
    def needs_pymc(self) -> bool:
        """Whether a discrete latent cannot be summed out, so that only PyMC can sample it."""
        self._follow_model()
        return bool(self._graphs.why_not_summed)

    def likelihood(self) -> Density:
        """The likelihood of the model's current data, with any random effects integrated out.

        Returns
        -------
        Density
        """
        density = self._density("likelihood", self._likelihood_target)
        if not isinstance(density.target, JointTarget):
            return density
        weighted, nodes = self.weights is not None, self.quadrature or 1
        marginal = marginal_density(
            density, self._integrals.get("likelihood"), weighted=weighted, nodes=nodes
        )
        self._integrals["likelihood"] = marginal
        return marginal

    def restricted_likelihood(self) -> Density:
        """The likelihood with its coefficients integrated out too, which REML maximises.

        Returns
        -------
        Density
        """
        full = self.likelihood()
        if (self.quadrature or 1) > 1:
            raise NotApplicable(
                "reml=True ties all the groups together through the coefficients, so it cannot be "
                "combined with quadrature. Leave one of the two out."
            )
        found = find_coefficients(self._graphs, self.roles)
        if isinstance(full, MarginalDensity):
            joint = full.joint
        else:
            joint = self._density("joint", lambda: JointTarget(self._graphs, self.roles))
        self._integrals["restricted"] = marginal_density(
            joint,
            self._integrals.get("restricted"),
            weighted=self.weights is not None,
            coefficients=found,
            full=full,
        )
        return self._integrals["restricted"]

    def posterior(self, *, flat: bool = False) -> Density:
        """The posterior of the declared variables. `with_jacobian` makes it unconstrained.

        Parameters
        ----------
        flat : bool
            Use flat priors in place of the declared ones.

        Returns
        -------
        Density
        """
        return self._density(
            "flat posterior" if flat else "posterior",
            lambda: posterior_target(self._graphs, self.potentials, self.roles if flat else None),
        )

    def marginal_posterior(self, *, flat: bool = False, nodes: int = 1) -> Density:
        """The posterior of the parameters, with any random effects integrated out.

        Parameters
        ----------
        flat : bool
            Use flat priors in place of the declared ones.
        nodes : int
            Those of the quadrature, unless the model was prepared with its own.

        Returns
        -------
        Density
        """
        whole = self.posterior(flat=flat)
        # Under the declared priors a Potential's role changes nothing, so none need be given.
        unsettled = [term.name for term in whole.target.terms if term.kind == "unsettled"]
        potentials = dict.fromkeys(unsettled, "likelihood") | dict(self.potentials)
        if not (self.model.observed_RVs or self.model.potentials) or self.random == []:
            return whole
        roles = settle_roles(self._graphs, self.random, potentials) if unsettled else self.roles
        if not roles.random:
            return whole
        kind, split = f"marginal {'flat ' * flat}posterior", SplitPosterior(whole.target, roles)
        prior = self._density(f"priors of the {kind}", split.priors, weighted=False)
        weighs_gaps = self.weights is not None and roles.missing
        if split.integrates_the_likelihood and not (unsettled or weighs_gaps):
            kind, joint = "likelihood", self._density("likelihood", self._likelihood_target)
        else:
            joint = self._density(kind, split.integrand)
        density, self._integrals[kind] = marginal_posterior(
            joint, prior, whole, self._integrals.get(kind), self.quadrature or nodes
        )
        return density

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
        self._graphs = read_model(self.model)
        self._integrals: dict[str, MarginalDensity] = {}  # by kind, for what they compiled
        self._signature = self._current_signature()
        self._targets: dict[str, _Traced] = {}

    def _follow_model(self) -> None:
        if self._current_signature() != self._signature:
            self._reset()

    def _current_signature(self) -> tuple[Any, ...]:
        values = [variable.get_value(borrow=True) for variable in self._graphs.shared]
        sizes = [x.item() if x.ndim == 0 and x.dtype.kind != "f" else x.shape for x in values]
        return sizes, list(self.model.named_vars), dict(self.model.coords)

    def _density(self, kind: str, build: Callable[[], Target], *, weighted: bool = True) -> Density:
        with shape_errors_named():
            if self._graphs.was_edited():
                self._reset()
            self._follow_model()
            shared = self._graphs.snapshot()
            observations = list(self._graphs.observations.values())
            responses = tuple(np.asarray(x) for x in evaluate(observations, shared))
            check_responses(self._graphs, responses)
            if (known := self._targets.get(kind)) is not None:
                covariates = known.target.program.load(shared)
            if known is None or not known.target.serves(covariates):
                target = build()
                covariates = target.program.load(shared)
                known = self._targets[kind] = _trace(
                    target, Data(responses, covariates, ()), shared
                )
            density = self._weighted(
                known, Data(responses, covariates, ()), shared, self.weights if weighted else None
            )
            check_indices(density)
        check_predictors(density)
        if known.untraceable is None:
            return density
        if isinstance(known.target, JointTarget):
            raise NotApplicable(
                f"{known.untraceable}, so its effects cannot be integrated out. Use ppmle.sample."
            )
        return density.interpreted(known.untraceable)

    def _weighted(
        self, traced: "_Traced", data: Data, shared: Mapping[Variable, Any], given: Any
    ) -> Density:
        target = traced.target
        ledger = (*(self.formula.ledger if self.formula else ()), *target.ledger)
        weights = term_weights(target, traced.shapes, given)
        if given is not None:
            ledger += ("Each observation counts as many times as its weight.",)
        if target.terms[-1].kind == "jacobian":
            weights[-1] = np.zeros(())
        return Density(
            target=target,
            kernel=target.kernel,
            data=data._replace(weights=tuple(weights)),
            shared=shared,
            term_shapes=traced.shapes,
            ledger=ledger,
            row_structure=traced.rows,
        )


class _Traced(NamedTuple):
    """A target, with what holds of it for all data of one shape."""

    target: Target
    shapes: tuple[tuple[int, ...], ...]  # of its terms
    rows: Rows
    untraceable: str | None  # why JAX cannot run it, if it cannot


def _trace(target: Target, data: Data, shared: Mapping[Variable, Any]) -> _Traced:
    untraceable = None
    try:
        terms = result_shapes(target.evaluate_terms, np.zeros(target.space.size), data)
    except UNTRACEABLE as error:
        # If the model or its data are at fault, PyTensor fails as well, and says why.
        terms = target.evaluate_terms(target.space.start(None, shared), data)
        untraceable = f"JAX cannot run this model ({str(error).splitlines()[0].rstrip('.')})"
    shapes = tuple(np.shape(term) for term in terms)
    return _Traced(target, shapes, find_rows(target, data, shapes), untraceable)


type AnyModel = pm.Model | bambi.Model | Prepared | None


def prepare(
    model: AnyModel = None,
    *,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    weights: Any = None,
    quadrature: int | None = None,
) -> Prepared:
    """Settle a model's roles, and keep its compiled functions from one call to the next.

    Parameters
    ----------
    model : pm.Model, bambi.Model or Prepared, optional
        By default, the model of the enclosing `with` block.
    random : list of str, optional
        The variables to integrate out, in place of those that ppmle recognises.
    potentials : mapping of str to {"likelihood", "prior"}, optional
        The role of each Potential.
    weights : array_like or dict of arrays, optional
        A frequency weight for each observation, or such an array for each observed variable.
    quadrature : int, optional
        The number of adaptive Gauss-Hermite nodes for each random effect. 1 is Laplace's method.

    Returns
    -------
    Prepared
        Every verb takes it in place of the model.

    Examples
    --------
    >>> import pymc as pm, ppmle
    >>> with pm.Model() as model:
    ...     _ = pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=pm.Data("counts", [1, 3]))
    >>> round(ppmle.fit_mle(ppmle.prepare(model, weights=[3, 1])).estimate["rate"].item(), 4)
    1.5
    """
    if isinstance(model, Prepared):
        if random is None and potentials is None and weights is None and quadrature is None:
            return model
        random = model.random if random is None else random
        potentials = {**model.potentials, **(potentials or {})}
        weights = model.weights if weights is None else weights
        quadrature = model.quadrature if quadrature is None else quadrature
        model = model.model
    elif is_bambi_model(model):
        model, weights = _from_bambi(model, weights)
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if not isinstance(model, BaseModel):
        seen = "none was given" if model is None else f"this is a {type(model).__name__}"
        raise ModelError(
            f"Pass a pm.Model or a bambi.Model, or call inside a `with model:` block; {seen}."
        )
    if random is not None:
        random = [getattr(x, "name", x) for x in ([random] if isinstance(random, str) else random)]
    whole = isinstance(quadrature, int | np.integer) and not isinstance(quadrature, bool)
    if quadrature is not None and not (whole and 1 <= quadrature <= 100):
        raise ModelError(
            f"quadrature is {quadrature!r}. Give a number of nodes from 1 to 100, such as 25."
        )
    return Prepared(model, random, dict(potentials or {}), weights, quadrature)


def _from_bambi(spec: "bambi.Model", weights: Any) -> tuple[pm.Model, Any]:
    """The same model in PyMC, and the weights of its rows."""
    from ppmle.bridge.formula.translate import translate

    model = translate(spec)
    formula = model.formula
    ModelTable(formula.frame, columns=formula.predictors, inputs=formula.data).attach(model)
    if weights is not None and formula.weights is not None:
        raise ModelError("The formula has weighted(...) already, so it takes no more weights.")
    return model, formula.weights if weights is None else weights
