"""Bambi's priors as PyMC variables, under the names and dims that Bambi prints."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior
from bambi.backend.utils import get_distribution_from_prior
from bambi.utils import get_aliased_name
from pytensor.graph.basic import Variable

_LOCATIONS = {
    "Normal": "mu",
    "StudentT": "mu",
    "Laplace": "mu",
    "Logistic": "mu",
    "Cauchy": "alpha",
}
_SETTINGS = ("transform", "default_transform", "initval")


def printed_name(term: Any) -> str:
    """Its alias or its name. PyMC allows no slash, so that of `I(x / 10)` becomes a sign."""
    return get_aliased_name(term).replace("/", "÷")


def declare(name: str, prior: Prior, dims: Sequence[str] = (), **changed: Any) -> Variable:
    """A variable whose axes go as `dims` do, though the model holds them in reverse.

    Bambi declares (group, column, category), and prints them the other way round.
    """
    arguments = {
        key: x if key in _SETTINGS or len(dims) < 2 else pt.atleast_Nd(x, n=len(dims)).T
        for key, x in (prior.args | changed).items()
    }
    variable = get_distribution_from_prior(prior)(name, dims=dims[::-1] or None, **arguments)
    return variable.T if len(dims) > 1 else variable


def coefficients(term: Any, categories: Sequence[str]) -> Variable:
    """Those of a common term, with a row for each of its columns."""
    name = printed_name(term)
    own = {f"{name}_dim": values for values in term.coords.values()}
    pm.modelcontext(None).add_coords(own)
    # With a column for each category, a vector among the arguments still goes by row.
    rows = {k: x[:, None] for k, x in term.prior.args.items() if categories and np.ndim(x) == 1}
    variable = declare(name, term.prior, [*own, *categories], **(rows if own else {}))
    return variable if own else variable[None]


def intercept(term: Any, shift: Variable | None, categories: Sequence[str]) -> Variable:
    """The intercept at predictors of zero. Bambi's prior is on it plus `shift`, at their means."""
    name, prior = printed_name(term), term.prior
    if shift is None or prior.name == "Flat":
        return declare(name, prior, categories)
    if (location := _LOCATIONS.get(prior.name)) and not (prior.dist or "transform" in prior.args):
        return declare(name, prior, categories, **{location: prior.args.get(location, 0) - shift})
    # Any other prior may bound the centred intercept, which must then be the free variable.
    centred = declare(f"{name}_centered", prior, categories)
    return pm.Deterministic(name, centred - shift, dims=categories or None)


def group_effects(term: Any, categories: Sequence[str], *, noncentred: bool) -> Variable:
    """Those of a group-specific term, with a row for each group.

    They are declared centred, which is the same distribution and leaves out the `_offset` that
    Bambi hides. The sampler and the integrals choose their own coordinates.
    """
    name = printed_name(term)
    own = {
        f"{term.alias}__{dim.rpartition('__')[2]}" if term.alias else dim.replace("/", "÷"): values
        for dim, values in term.coords.items()
    }
    model = pm.modelcontext(None)
    model.add_coords({dim: values for dim, values in own.items() if dim not in model.coords})
    prior = term.prior
    noncentred = noncentred if prior.noncentered is None else prior.noncentered
    if noncentred and prior.name == "Normal" and isinstance(prior.args.get("sigma"), Prior):
        prior = Prior("Normal", mu=0, sigma=prior.args["sigma"])  # Bambi ignores any other mean
    dims = [*own, *categories]
    return declare(name, prior, dims, **_hyperpriors(name, prior, dims[1:], term.hyperprior_alias))


def _hyperpriors(
    name: str, prior: Prior, dims: Sequence[str], aliases: Mapping[str, str]
) -> dict[str, Variable]:
    found = {}
    for key, value in prior.args.items():
        if isinstance(value, Prior):
            label = f"{name}_{aliases.get(key, key)}"
            found[key] = declare(label, value, dims, **_hyperpriors(label, value, dims, aliases))
    return found
