"""What "flat priors" makes of each variable and Potential of a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.bridge.model.cutpoints import cutpoints
from ppmle.bridge.model.families import is_covariance_factor, prior_name
from ppmle.bridge.model.filled_cells import Filling, fillings
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.noncentred import noncentred_effects
from ppmle.bridge.model.traits import incidental_parameters
from ppmle.errors import ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name

_POTENTIAL_ROLES = ("likelihood", "prior")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Every free variable is a parameter, a random effect or detached."""

    parameters: tuple[Variable, ...]
    random: tuple[Variable, ...]
    detached: tuple[Variable, ...]
    hyperparameters: tuple[Variable, ...]  # parameters that only set how the effects vary
    missing: tuple[Variable, ...]  # the random effects that stand for missing data
    flat: tuple[Variable, ...]  # those of them whose density comes from a Potential alone
    likelihood_potentials: tuple[Variable, ...]
    prior_potentials: tuple[Variable, ...]
    ledger: tuple[str, ...]
    cautions: tuple[str, ...]  # on parameters that may have been meant as random effects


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
    refuse_discrete(graphs, free)
    data_terms = model.observed_RVs + likelihood
    filled = fillings(graphs, data_terms)
    reasons, hyperparameters = _random_effects(graphs, free, data_terms, filled)
    if random is None:
        cautions = _doubts(graphs, free, data_terms, reasons, filled)
    else:
        reasons, cautions = {model[name]: "it was named in random=" for name in random}, []
    effects = tuple(rv for rv in free if rv in reasons)
    missing = tuple(rv for rv in effects if rv in filled or is_imputed(model, rv))
    flat = tuple(rv for rv in missing if rv in filled and filled[rv].scored)
    # The hyperparameters of a dropped prior have left the likelihood with it.
    reached = _reaching(model, [*data_terms, *(rv for rv in effects if rv not in flat)])
    used = set(ancestors(data_terms))
    dropped = tuple(rv for rv in free if rv not in reasons and rv in used and rv not in reached)
    parameters = tuple(rv for rv in free if rv not in reasons and rv not in dropped)
    if not parameters:
        raise NotApplicable(
            "The model has no free parameter to estimate. Give at least one unknown a prior, "
            "as in mu = pm.Normal('mu', 0, 10)."
        )
    ledger = [
        f"Priors dropped, supports kept: {listed(_with_prior(rv) for rv in parameters)}.",
        *(f"{_with_prior(rv)} is discrete, and is summed out exactly." for rv in graphs.latents),
        *(f"{rv.name} is a random effect, integrated out: {reasons[rv]}." for rv in effects),
        *(
            f"The prior of {rv.name} is dropped, since a Potential gives its density."
            for rv in flat
        ),
        *(_why_detached(model, rv) for rv in detached + dropped),
        *(f"The Potential {p.name} is part of the likelihood." for p in likelihood),
        *(f"The Potential {p.name} is a prior: dropped, but for any bound it sets." for p in prior),
    ]
    return Roles(
        parameters=parameters,
        random=effects,
        detached=detached + dropped,
        hyperparameters=tuple(rv for rv in parameters if rv.name in hyperparameters),
        missing=missing,
        flat=flat,
        likelihood_potentials=tuple(likelihood),
        prior_potentials=tuple(prior),
        ledger=tuple(ledger),
        cautions=tuple(cautions),
    )


def parents(model: pm.Model, variable: Variable) -> set[Variable]:
    """The free variables that enter this one's distribution or formula directly."""
    inputs = variable.owner.inputs if variable in model.basic_RVs else [variable]
    return set(ancestors(inputs, blockers=model.basic_RVs)) & set(model.free_RVs)


def is_imputed(model: pm.Model, rv: Variable) -> bool:
    """Whether PyMC made this variable to stand for the missing entries of observed data."""
    stem = rv.name.removesuffix("_unobserved")
    return stem != rv.name and f"{stem}_observed" in model.named_vars


def refuse_discrete(graphs: Graphs, free: Sequence[Variable]) -> None:
    """Raise for a discrete latent that could not be summed out."""
    if names := [repr(rv.name) for rv in free if not rv.dtype.startswith("float")]:
        raise NotApplicable(
            f"{listed(names)} is a discrete unobserved variable that cannot be summed out: "
            f"{graphs.why_not_summed}. ppmle.sample takes the model as it is."
        )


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
    graphs: Graphs,
    free: list[Variable],
    data_terms: list[Variable],
    filled: Mapping[Variable, Filling],
) -> tuple[dict[Variable, str], set[str]]:
    """Why each is a random effect, and the names of all their hyperparameters."""
    model, thresholds = graphs.model, cutpoints(graphs)
    direct, used = _reaching(model, data_terms), set(ancestors(data_terms, blockers=thresholds))
    reasons, everyone = {}, set[str]()
    candidates = [rv for rv in free if rv not in thresholds]
    for rv in candidates:
        hyperparameters = [p.name for p in free if p in parents(model, rv) and p not in direct]
        if is_imputed(model, rv):
            reasons[rv] = "it stands for missing values that the observed data depend on"
        elif rv in filled and filled[rv].marked:
            reasons[rv] = "it fills in cells of the data that are missing"
        elif hyperparameters and rv in used:
            reasons[rv] = f"its distribution depends on {listed(hyperparameters)}"
            everyone.update(hyperparameters)
    candidates = [rv for rv in candidates if rv not in reasons]
    for rv, scales in noncentred_effects(graphs, candidates, data_terms).items():
        reasons[rv] = f"it is the standardised part of effects scaled by {listed(scales)}"
        everyone.update(scales)
    # A group sd stays a parameter under a prior with unknowns of its own, which one value of it
    # could not estimate.
    spreads = [rv for rv in reasons if rv.name in everyone and _is_one_spread(model, rv)]
    return {rv: why for rv, why in reasons.items() if rv not in spreads}, everyone


def _is_one_spread(model: pm.Model, rv: Variable) -> bool:
    """One bounded number, as a scale or a correlation is, or one covariance matrix."""
    bounded = model.rvs_to_transforms[rv] is not None
    return (bounded and all(rv.type.broadcastable)) or is_covariance_factor(rv)


def _doubts(
    graphs: Graphs,
    free: list[Variable],
    data_terms: list[Variable],
    effects: Collection[Variable],
    filled: Mapping[Variable, Filling],
) -> list[str]:
    """Cautions on parameters that may be random effects. Asks where neither reading is likelier."""

    def line(*more: Variable) -> str:
        names = [rv.name for rv in free if rv in effects or rv in more]
        return f"ppmle.prepare(model, random={names!r})"

    cells = [rv for rv in free if rv in filled and rv not in effects]
    others = [rv for rv in free if rv not in effects and rv not in filled]
    incidental = incidental_parameters(graphs, others, data_terms)
    if traits := [rv for rv in incidental if incidental[rv].trait]:
        raise NotApplicable(
            f"{listed(repr(rv.name) for rv in traits)} could be a latent trait or fixed effects: "
            f"it has entries for each of {incidental[traits[0]].units:,} units, and a distribution "
            "of fixed scale. Say which. To integrate it out, as item-response and factor models "
            f"do: {line(*traits)}. To maximise over it, which biases the other estimates when "
            f"each unit has few observations: {line()}"
        )
    return [
        *(
            f"{rv.name} is put among the cells of a data array, and was maximised over. If it "
            "stands for missing values, that biases the other estimates: mark those cells with "
            f"NaN, or integrate it out with {line(*cells)}."
            for rv in cells
        ),
        *(
            f"{rv.name} was maximised over, as fixed effects of {found.units:,} units. With few "
            "observations in each, that biases the other estimates. If its prior describes a "
            f"population, integrate it out with {line(rv)}."
            for rv, found in incidental.items()
        ),
    ]
