"""What ppmle knows about particular distributions, by the class of their PyTensor op.

Everything else reads the graph. A family that is missing here is still fitted: it only goes
without the rewrite or the recognition that its entry would give.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.multivariate import CARRV, ICARRV, ZeroSumNormalRV, _LKJCholeskyCovRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pymc.distributions.transforms import Ordered
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.transforms import ChainedTransform, Transform
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor.random import basic as rvs


class LocationScale(NamedTuple):
    """A family whose last two parameters are a location and a scale."""

    standard: type[pm.Distribution]  # takes the other parameters, and is centred on zero
    transform: str | None = None  # on whose scale a variable belongs to the family


class Censoring(NamedTuple):
    """Values of `base` beyond a limit are recorded as that limit."""

    base: Variable
    lower: Variable
    upper: Variable


class RandomWalk(NamedTuple):
    """Running sums along `axis` of a first value and independent steps."""

    first: Variable
    step: Variable
    axis: int


class Autoregression(NamedTuple):
    """Each value is `drift + rho @ lags + scale * noise`, along the last axis."""

    first: Variable
    order: int
    rho: Variable
    drift: Variable | None
    scale: Variable


class ConditionalAutoregression(NamedTuple):
    """A field whose precision is `tau * (degrees - alpha * adjacency)`."""

    adjacency: Variable
    mean: Variable
    alpha: Variable
    tau: Variable


class IntrinsicAutoregression(NamedTuple):
    """A field whose neighbours differ by `scale`, and whose mean has the sd `mean_sd`."""

    adjacency: Variable
    scale: Variable
    mean_sd: Variable


_LOCATION_SCALE: dict[type[Op], LocationScale] = {
    rvs.NormalRV: LocationScale(pm.Normal),
    rvs.LogNormalRV: LocationScale(pm.Normal, "log"),
    rvs.LogisticRV: LocationScale(pm.Logistic),
    rvs.CauchyRV: LocationScale(pm.Cauchy),
    rvs.GumbelRV: LocationScale(pm.Gumbel),
    rvs.StudentTRV: LocationScale(pm.StudentT),
}
_SYMMETRIC = (
    *(rvs.NormalRV, rvs.StudentTRV, rvs.LogisticRV, rvs.LaplaceRV, rvs.CauchyRV),
    *(rvs.MvNormalRV, ZeroSumNormalRV, ICARRV, RandomWalkRV, AutoRegressiveRV),
)
_CHOICES = (rvs.CategoricalRV, rvs.MultinomialRV)
_BOUNDED_COUNTS = (rvs.BernoulliRV, rvs.BinomialRV, rvs.BetaBinomialRV, *_CHOICES)


def prior_name(rv: Variable) -> str:
    """The distribution's name as PyMC prints it. For messages only: nothing is decided by it."""
    name = getattr(rv.owner.op, "_print_name", (type(rv.owner.op).__name__,))[0]
    public = str(name).replace("_lkjcholeskycov", "LKJCholeskyCov")  # it prints a private one
    return public.lstrip("_").removesuffix("RV")


def is_symmetric(rv: Variable) -> bool:
    """Whether it can be the standardised part of a non-centred effect."""
    return isinstance(_op(rv), _SYMMETRIC)


def is_normal(rv: Variable) -> bool:
    """Whether its entries are independent normals."""
    return isinstance(_op(rv), rvs.NormalRV)


def is_bounded_count(rv: Variable) -> bool:
    """Whether each entry is a choice among categories, or a count of such choices."""
    return isinstance(_op(rv), _BOUNDED_COUNTS)


def is_mixture(rv: Variable) -> bool:
    """Whether it is a finite mixture, zero-inflated ones included."""
    return isinstance(rv.owner.op, MixtureRV)


def is_covariance_factor(rv: Variable) -> bool:
    """Whether it is the packed factor that `pm.LKJCholeskyCov` makes."""
    return isinstance(_op(rv), _LKJCholeskyCovRV)


def censoring(rv: Variable) -> Censoring | None:
    """Its parts, if it is censored."""
    return Censoring(*rv.owner.inputs) if isinstance(rv.owner.op, CensoredRV) else None


def trials(rv: Variable) -> Variable | None:
    """The number of trials, if it counts the successes among them."""
    counts = isinstance(rv.owner.op, rvs.BinomialRV | rvs.BetaBinomialRV)
    return parameters(rv)[0] if counts else None


def finite_support(rv: Variable) -> list[Variable] | None:
    """The least and the greatest value of a discrete variable, if its family has them."""
    op, zero = rv.owner.op, pt.constant(0)
    if isinstance(op, rvs.BernoulliRV):
        return [zero, pt.constant(1)]
    if isinstance(op, rvs.CategoricalRV):
        return [zero, parameters(rv)[0].shape[-1] - 1]
    if isinstance(op, rvs.BinomialRV | rvs.BetaBinomialRV):
        return [zero, parameters(rv)[0]]
    if isinstance(op, rvs.HyperGeometricRV):
        return [zero, parameters(rv)[-1]]
    if isinstance(op, TruncatedRV):  # PyMC's unbounded counts have no negative values
        low, high = rv.owner.inputs[-2:]
        return [pt.switch(pt.isinf(low), 0, low), high]
    return parameters(rv) if isinstance(op, DiscreteUniformRV) else None


def is_ordered(transform: Transform | None) -> bool:
    """Whether a transform keeps its variable's entries in order."""
    if isinstance(transform, ChainedTransform):
        return any(map(is_ordered, transform.transform_list))
    return isinstance(transform, Ordered)


def location_scale(rv: Variable) -> LocationScale | None:
    """Its family, if that has a location and a scale."""
    return _LOCATION_SCALE.get(type(rv.owner.op))


def multivariate_normal(rv: Variable) -> list[Variable] | None:
    """The mean and the covariance, if it is one."""
    return parameters(rv) if isinstance(rv.owner.op, rvs.MvNormalRV) else None


def zero_sum_scale(rv: Variable) -> Variable | None:
    """The scale, if it is a zero-sum normal."""
    return parameters(rv)[0] if isinstance(rv.owner.op, ZeroSumNormalRV) else None


def random_walk(rv: Variable) -> RandomWalk | None:
    """Its parts, if it is a random walk."""
    if not isinstance(rv.owner.op, RandomWalkRV):
        return None
    first, step = rv.owner.inputs[:2]
    return RandomWalk(first, step, rv.ndim - rv.owner.op.ndim_supp)


def autoregression(rv: Variable) -> Autoregression | None:
    """Its parts, if it is an autoregression."""
    op = rv.owner.op
    if not isinstance(op, AutoRegressiveRV):
        return None
    rho, scale, first = rv.owner.inputs[:3]
    drift, rho = (rho[..., 0], rho[..., 1:]) if op.constant_term else (None, rho)
    return Autoregression(first, op.ar_order, rho, drift, scale)


def conditional_autoregression(rv: Variable) -> ConditionalAutoregression | None:
    """Its parts, if it is a CAR field."""
    if not isinstance(rv.owner.op, CARRV):
        return None
    mean, adjacency, alpha, tau = parameters(rv)[:4]
    return ConditionalAutoregression(adjacency, mean, alpha, tau)


def intrinsic_autoregression(rv: Variable) -> IntrinsicAutoregression | None:
    """Its parts, if it is an ICAR field."""
    return IntrinsicAutoregression(*parameters(rv)) if isinstance(rv.owner.op, ICARRV) else None


def category_probabilities(rv: Variable) -> Variable | None:
    """The probabilities, along the last axis, if it is a choice among categories."""
    return parameters(rv)[-1] if isinstance(rv.owner.op, _CHOICES) else None


def location(rv: Variable) -> Variable | None:
    """The location of each entry, if its family has one."""
    if location_scale(rv) or multivariate_normal(rv):
        return parameters(rv)[-2]
    return rv.owner.inputs[-2] if is_normal(rv) else None


def spread(rv: Variable) -> Variable | None:
    """The scale of each entry, if its family has one."""
    if location_scale(rv):
        return parameters(rv)[-1]
    if moments := multivariate_normal(rv):
        return np.sqrt(moments[1].diagonal(axis1=-2, axis2=-1))
    return rv.owner.inputs[-1] if is_normal(rv) else zero_sum_scale(rv)


def parameters(rv: Variable) -> list[Variable]:
    """The parameters of its distribution, in the order of its op."""
    return list(rv.owner.op.dist_params(rv.owner))


def _op(rv: Variable) -> Op:
    """A variable of `pymc.dims` wraps an ordinary one's op."""
    return getattr(rv.owner.op, "core_op", rv.owner.op)
