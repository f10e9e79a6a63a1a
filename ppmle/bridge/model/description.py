"""A model in words and formulas, for a reader. Nothing is decided by any of this."""

from collections.abc import Callable, Collection

import numpy as np
import pymc as pm
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.model.families import prior_name
from ppmle.bridge.model.graphs import plain
from ppmle.formatting import listed

_MOST_VALUES = 6  # of an array that is written out
_LONGEST_LINE = 200
_UNUSED = "_"
# The keywords of `pm.Normal` and the rest, in the order of each op's own parameters. An op has the
# reciprocal of a keyword that begins with "1/". Other families are written without keywords.
_KEYWORDS = {
    "Bernoulli": "p",
    "Beta": "alpha beta",
    "Binomial": "n p",
    "Cauchy": "alpha beta",
    "Censored": "dist lower upper",
    "Dirichlet": "a",
    "DiscreteUniform": "lower upper",
    "Exponential": "1/lam",
    "Gamma": "alpha 1/beta",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfNormal": "_ sigma",
    "HalfStudentT": "nu sigma",
    "InverseGamma": "alpha beta",
    "LKJCholeskyCov": "n eta sd_dist",
    "Laplace": "mu b",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "MultivariateNormal": "mu cov",
    "NegativeBinomial": "n p",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "Poisson": "mu",
    "StudentT": "nu mu sigma",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
    "Weibull": "alpha beta",
}


def model_text(model: pm.Model, most_lines: int = 30) -> str:
    """A line for each variable, with the numbers of its prior. A long model is cut short."""
    named = set(model.named_vars.values())
    unknown = named - set(model.data_vars)  # so that a prior shows the numbers in a pm.Data too
    lines = [f"{rv.name} ~ {_distribution(rv, unknown)}" for rv in model.free_RVs]
    lines += [f"{v.name} = {_expression(v, named - {v})}" for v in model.deterministics]
    lines += [f"{rv.name} ~ {_distribution(rv, named)}" for rv in model.observed_RVs]
    lines += [f"{v.name} ~ Potential({_expression(v, named - {v})})" for v in model.potentials]
    more = [f"... and {len(lines) - most_lines:,} more"] * (len(lines) > most_lines)
    cut = [x if len(x) <= _LONGEST_LINE else f"{x[:_LONGEST_LINE]}…" for x in lines[:most_lines]]
    return "\n".join(cut + more)


def model_title(model: pm.Model) -> str:
    """As in "Poisson model of deaths"."""
    families = listed(dict.fromkeys(map(_family, model.observed_RVs)), most=3)
    responses = listed((rv.name.removesuffix("_observed") for rv in model.observed_RVs), most=3)
    if not responses:
        return model.name or f"A model of {listed((rv.name for rv in model.free_RVs), most=3)}"
    return f"{model.name}: " * bool(model.name) + f"{families} model of {responses}"


def _family(rv: Variable) -> str:
    name = prior_name(rv).replace("MultivariateNormal", "Multivariate normal")
    if name == "Censored":
        return f"Censored {_family(_without_broadcast(rv.owner.inputs[0]))}"
    return "Custom" if name.startswith("CustomDist") else name


def _distribution(rv: Variable, named: Collection[Variable]) -> str:
    op, name = rv.owner.op, prior_name(rv)
    arguments = [x for x in rv.owner.inputs if not isinstance(x.type, RandomType | NoneTypeT)]
    if getattr(op, "extended_signature", True) and hasattr(op, "dist_params"):
        arguments = list(op.dist_params(rv.owner))
    keywords = _KEYWORDS.get(name, "").split()
    if len(keywords) != len(arguments):
        return f"{name}({', '.join(_argument(x, named) for x in arguments)})"
    written = (
        _keyword(keyword, x, named)
        for keyword, x in zip(keywords, arguments, strict=True)
        if keyword != _UNUSED
    )
    return f"{name}({', '.join(written)})"


def _keyword(keyword: str, argument: Variable, named: Collection[Variable]) -> str:
    if not keyword.startswith("1/"):
        return f"{keyword}={_argument(argument, named)}"
    inverse = _argument(argument, named, np.reciprocal)
    return f"{keyword[2:]}={'1/' * (_without_broadcast(argument) in named)}{inverse}"


def _argument(
    argument: Variable, named: Collection[Variable], convert: Callable = np.asarray
) -> str:
    argument = _without_broadcast(argument)
    if argument in named:
        return str(argument.name)
    if _is_distribution(argument):
        return _distribution(argument, named)
    if _parents(argument, named):
        return _expression(argument, named)
    return _numbers(convert(_dense(evaluate([plain(argument)])[0])))


def _expression(variable: Variable, named: Collection[Variable]) -> str:
    """PyMC's own shorthand: f, of the named variables that it depends on."""
    names = (x.name if x in named else prior_name(x) for x in _parents(variable, named))
    return f"f({', '.join(dict.fromkeys(map(str, names)))})"


def _parents(variable: Variable, named: Collection[Variable]) -> list[Variable]:
    def is_parent(x: Variable) -> bool:
        return x in named or _is_distribution(x)

    def inputs(x: Variable) -> list[Variable] | None:
        return None if is_parent(x) or x.owner is None else x.owner.inputs[::-1]

    return [x for x in walk([variable], inputs, bfs=False) if is_parent(x)]


def _is_distribution(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def _without_broadcast(variable: Variable) -> Variable:
    while variable.owner and isinstance(variable.owner.op, DimShuffle) and variable.name is None:
        variable = variable.owner.inputs[0]
    return variable


def _dense(value: np.ndarray) -> np.ndarray:
    """A sparse matrix is represented by its stored entries."""
    return np.asarray(value.data if hasattr(value, "nnz") else value, float)


def _numbers(values: np.ndarray) -> str:
    flat = values.ravel()
    if flat.size and (flat == flat[0]).all():
        return f"{flat[0]:.6g}" if flat[0].is_integer() else f"{flat[0]:.4g}"
    if values.squeeze().ndim <= 1 and flat.size <= _MOST_VALUES:
        return f"[{', '.join(f'{x:.4g}' for x in flat)}]"
    return f"[{flat.size:,} values from {flat.min():.4g} to {flat.max():.4g}]"
