"""What "flat priors" makes of each variable and Potential of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.noncentred import noncentred_effects
from ppmle.errors import ModelError, NotApplicable
from ppmle.naming import listed, unknown_name

_POTENTIAL_ROLES = ("likelihood", "prior")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Every free variable is a parameter, a random effect or detached."""

    parameters: tuple[Variable, ...]
    random: tuple[Variable, ...]
    detached: tuple[Variable, ...]
    hyperparameters: tuple[Variable, ...]  # parameters that only set how the effects vary
    likelihood_potentials: tuple[Variable, ...]
    prior_potentials: tuple[Variable, ...]
    ledger: tuple[str, ...]


def check_declarations(
    model: pm.Model, random: Sequence[str] | None, potentials: Mapping[str, str]
) -> None:
    """Refuse names and roles that the model does not have."""
    free, known = [rv.name for rv in model.free_RVs], [p.name for p in model.potentials]
    for name in random or ():
        if name not in free:
            raise unknown_name("random", name, free, "free variable")
    for name, role in potentials.items():
        if name not in known:
            raise unknown_name("potentials", name, known, "Potential")
        if role not in _POTENTIAL_ROLES:
            raise ModelError(
                f"The Potential {name!r} was given the role {role!r}. Use 'likelihood' or 'prior'."
            )


def detached_variables(model: pm.Model) -> tuple[Variable, ...]:
    """Imputed responses and predictions: nothing depends on them, so they integrate to one."""
    used = set(ancestors(model.observed_RVs + model.potentials))
    return tuple(
        rv
        for rv in model.free_RVs
        if rv not in used
        and (model.observed_RVs or model.potentials)
        and (is_imputed(model, rv) or parents(model, rv) & used)
        and not _is_part_of_a_joint_observation(model, rv)
    )


def settle_roles(
    graphs: Graphs, random: Sequence[str] | None, potentials: Mapping[str, str]
) -> Roles:
    """Apply the flat-prior rules, or raise where the model cannot have a likelihood."""
    model = graphs.model
    likelihood, prior = _split_potentials(model, potentials)
    detached = detached_variables(model)
    free = [rv for rv in model.free_RVs if rv not in detached]
    for rv in free:
        if not rv.dtype.startswith("float"):
            raise NotApplicable(
                f"{rv.name!r} is a discrete unobserved variable, and a likelihood cannot be "
                "maximised over one. Sum it out, with pm.Mixture or a zero-inflated distribution, "
                "or fit once for each of its values. ppmle.sample takes the model as it is."
            )
    reasons, hyperparameters = _random_effects(graphs, free, model.observed_RVs + likelihood)
    if random is not None:
        reasons = {model[name]: "it was named in random=" for name in random}
    parameters = tuple(rv for rv in free if rv not in reasons)
    effects = tuple(rv for rv in free if rv in reasons)
    if random is not None:
        # Hyperparameters of effects that are no longer pooled have left the likelihood.
        reached = _reaching(model, [*model.observed_RVs, *likelihood, *effects])
        used = set(ancestors(model.observed_RVs + likelihood))
        unpooled = tuple(rv for rv in parameters if rv in used and rv not in reached)
        parameters = tuple(rv for rv in parameters if rv not in unpooled)
        detached += unpooled
    if not parameters:
        raise NotApplicable(
            "The model has no free parameter to estimate. Give at least one unknown a prior, "
            "as in mu = pm.Normal('mu', 0, 10)."
        )
    ledger = [
        f"Priors dropped, supports kept: {listed(_with_prior(rv) for rv in parameters)}.",
        *(f"{rv.name} is a random effect, integrated out: {reasons[rv]}." for rv in effects),
        *(_why_detached(model, rv) for rv in detached),
        *(f"The Potential {p.name} is part of the likelihood." for p in likelihood),
        *(f"The Potential {p.name} is a prior: dropped, but for any bound it sets." for p in prior),
    ]
    return Roles(
        parameters=parameters,
        random=effects,
        detached=detached,
        hyperparameters=tuple(rv for rv in parameters if rv.name in hyperparameters),
        likelihood_potentials=tuple(likelihood),
        prior_potentials=tuple(prior),
        ledger=tuple(ledger),
    )


def parents(model: pm.Model, variable: Variable) -> set[Variable]:
    """The free variables that enter this one's distribution or formula directly."""
    inputs = variable.owner.inputs if variable in model.basic_RVs else [variable]
    return set(ancestors(inputs, blockers=model.basic_RVs)) & set(model.free_RVs)


def is_imputed(model: pm.Model, rv: Variable) -> bool:
    """Whether PyMC made this variable to stand for the missing entries of observed data."""
    stem = rv.name.removesuffix("_unobserved")
    return stem != rv.name and f"{stem}_observed" in model.named_vars


def prior_name(rv: Variable) -> str:
    """The distribution's name as PyMC prints it."""
    name = getattr(rv.owner.op, "_print_name", (type(rv.owner.op).__name__,))[0]
    return readable(str(name)).lstrip("_").removesuffix("RV")


def readable(printed: str) -> str:
    """PyMC's text, with the public name of the one distribution that it prints by a private one."""
    return printed.replace("_lkjcholeskycov", "LKJCholeskyCov")


def _with_prior(rv: Variable) -> str:
    return f"{rv.name} ({prior_name(rv)})"


def _why_detached(model: pm.Model, rv: Variable) -> str:
    if is_imputed(model, rv):
        stem = rv.name.removesuffix("_unobserved")
        return f"The missing values of {stem} drop out of the likelihood."
    return f"{rv.name} does not enter the likelihood, and is left out."


def _is_part_of_a_joint_observation(model: pm.Model, rv: Variable) -> bool:
    """Missing entries of a vector observation share one density with the entries seen."""
    shared = any(other.owner is rv.owner for other in model.observed_RVs)
    return shared and rv.owner.op.ndim_supp != 0


def _reaching(model: pm.Model, targets: Sequence[Variable]) -> set[Variable]:
    return set().union(*(parents(model, target) for target in targets))


def potential_roles(model: pm.Model, declared: Mapping[str, str]) -> dict[str, str]:
    """The roles that are known: those declared, and that of a lone Potential with no data."""
    lone = not model.observed_RVs and len(model.potentials) == 1
    return ({model.potentials[0].name: "likelihood"} if lone else {}) | dict(declared)


def _split_potentials(
    model: pm.Model, declared: Mapping[str, str]
) -> tuple[list[Variable], list[Variable]]:
    roles = potential_roles(model, declared)
    if unsettled := [p.name for p in model.potentials if p.name not in roles]:
        line = roles | dict.fromkeys(unsettled, "likelihood")
        raise NotApplicable(
            f"The Potential {listed(map(repr, unsettled))} could be part of the likelihood or a "
            "prior. Say which, with 'likelihood' or 'prior' for each: "
            f"ppmle.prepare(model, potentials={line!r})"
        )
    likelihood = [p for p in model.potentials if roles[p.name] == "likelihood"]
    if not model.observed_RVs and not likelihood:
        raise NotApplicable(
            "The model has no observed variable, so it has no likelihood. Pass the data to a "
            "distribution, as in pm.Normal('y', mu, sigma, observed=y)."
        )
    return likelihood, [p for p in model.potentials if roles[p.name] == "prior"]


def _random_effects(
    graphs: Graphs, free: list[Variable], data_terms: list[Variable]
) -> tuple[dict[Variable, str], set[str]]:
    """Why each is a random effect, and the names of all their hyperparameters."""
    model = graphs.model
    direct, used = _reaching(model, data_terms), set(ancestors(data_terms))
    reasons, everyone = {}, set[str]()
    for rv in free:
        hyperparameters = [p.name for p in free if p in parents(model, rv) and p not in direct]
        if is_imputed(model, rv):
            reasons[rv] = "it stands for missing values that the observed data depend on"
        elif hyperparameters and rv in used:
            reasons[rv] = f"its distribution depends on {listed(hyperparameters)}"
            everyone.update(hyperparameters)
    families = {rv: prior_name(rv) for rv in free if rv not in reasons}
    for rv, scales in noncentred_effects(graphs, families, data_terms).items():
        reasons[rv] = f"it is the standardised part of effects scaled by {listed(scales)}"
        everyone.update(scales)
    return reasons, everyone
