"""Writes random effects as location + scale * z, however the model declared them.

In the centred form, `(u - mu) / sd` loses every digit as sd goes to zero, which is just where a
boundary has to be recognised. Laplace's method is unchanged by a linear map.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles


class Standardised:
    """In its graphs, each effect's input stands for the standardised effect where there is one."""

    def __init__(self, graphs: Graphs, roles: Roles) -> None:
        self._replacements: dict[Variable, Variable] = {}
        self.log_densities: dict[Variable, Variable] = {}  # of the inputs, Jacobian included
        for rv in roles.random:
            flat = rv in roles.flat
            if flat or (form := _standard_form(graphs, rv)) is None:
                self.log_densities[rv] = self.rewrite([_unconstrained_density(graphs, rv, flat)])[0]
                continue
            z, value, log_density = form
            value, log_density = clone_replace(
                self.rewrite([value, log_density]), {z: graphs.inputs[rv]}
            )
            self._replacements[graphs.inputs[rv]], self.log_densities[rv] = value, log_density

    def __contains__(self, effect_input: Variable) -> bool:
        return effect_input in self._replacements

    def rewrite(self, expressions: Sequence[Variable]) -> list[Variable]:
        """Graphs over the model's unconstrained inputs, as graphs over these."""
        if not self._replacements or not expressions:
            return list(expressions)
        return clone_replace(list(expressions), self._replacements, rebuild_strict=False)


def _standard_form(graphs: Graphs, rv: Variable) -> tuple[Variable, Variable, Variable] | None:
    """A new input, the effect's unconstrained value in terms of it, and its log-density."""
    z, transform = graphs.inputs[rv].type(), getattr(graphs.transforms[rv], "name", None)
    if not isinstance(rv.type, pt.TensorType):
        return _labelled_form(graphs, rv, z) if transform is None else None
    if (family := families.location_scale(rv)) and transform == family.transform:
        *shapes, location, scale = graphs.declared(families.parameters(rv))
        plain = family.standard is pm.Normal
        standard = _normal(z) if plain else pm.logp(family.standard.dist(*shapes), z)
        return z, location + scale * z, _positive(standard, scale)
    normal = _normal(z)
    if (scale := families.zero_sum_scale(rv)) is not None and transform == "zerosum":
        (scale,) = graphs.declared([scale])
        return z, scale * z, _positive(normal, scale)  # the transform keeps lengths
    if (families.walk(rv) or families.autoregression(rv)) and transform is None and rv.ndim == 1:
        return _series_form(graphs, rv, z)
    if (moments := families.multivariate_normal(rv)) and transform is None:
        location, covariance = graphs.declared(moments)
        root = _root(covariance)
        if all(root.type.broadcastable[:-2]):
            return z, location + z @ root[(0,) * (root.ndim - 2)].T, normal
        return z, location + (root * z[..., None, :]).sum(axis=-1), normal
    return None


def _series_form(
    graphs: Graphs, rv: Variable, z: Variable
) -> tuple[Variable, Variable, Variable] | None:
    """The same for a series with normal steps. Its first values stay as they are."""
    if series := families.autoregression(rv):
        order, first = series.order, series.first
        rho, scale = graphs.declared([series.rho, series.scale])
        drift = 0.0 if series.drift is None else graphs.declared([series.drift])[0]
    else:
        order, rho, (first, step) = 1, None, rv.owner.inputs[:2]
        if not families.is_normal(step):
            return None
        drift, scale = graphs.declared(families.parameters(step))
    value = pt.concatenate([z[:order], drift + scale * z[order:]])
    if rho is None:
        value = value.cumsum()
    else:
        length = len(graphs.initial_point({})[rv])
        later = np.arange(length)[:, None] >= order
        lags = sum(rho[k] * (later * np.eye(length, k=-k - 1)) for k in range(order))
        value = pt.linalg.solve_triangular(np.eye(length) - lags, value, lower=True)
    (start,) = graphs.declared([pm.logp(first, z[:order]).sum()])
    return z, value, start + _positive(_normal(z[order:]), scale).sum()


def _labelled_form(
    graphs: Graphs, rv: Variable, z: Variable
) -> tuple[Variable, Variable, Variable] | None:
    """The same for a normal variable of `pymc.dims`, whose parameters broadcast by name."""
    if not families.is_normal(rv):
        return None
    dims = rv.type.dims
    aligned = [
        x.expand_dims([d for d in dims if d not in x.type.dims]).transpose(*dims)
        for x in rv.owner.inputs[-2:]
    ]
    location, scale = graphs.declared(aligned)
    return z, location + scale * z, _positive(_normal(z), scale)


def _normal(z: Variable) -> Variable:
    return -(z * z + np.log(2 * np.pi)) / 2


def _positive(log_density: Variable, scale: Variable) -> Variable:
    """A scale that may be any real number keeps its wall at zero."""
    return pt.switch(scale < 0, -np.inf, log_density)


def _root(covariance: Variable) -> Variable:
    """A covariance that was built from a factor is not factored again: it may be singular."""
    product = covariance
    while product.owner and isinstance(product.owner.op, DimShuffle):
        if not product.owner.op.is_left_expand_dims:
            break
        product = product.owner.inputs[0]
    if product.owner and isinstance(getattr(product.owner.op, "core_op", product.owner.op), Dot):
        left, right = product.owner.inputs
        transposes = right.owner and getattr(right.owner.op, "is_matrix_transpose", False)
        triangular = getattr(left.tag, "lower_triangular", False)
        if triangular and transposes and right.owner.inputs[0] is left:
            return left
    return pt.linalg.cholesky(covariance)


def _unconstrained_density(graphs: Graphs, rv: Variable, flat: bool) -> Variable:
    log_density = pt.zeros(graphs.log_densities[rv].shape) if flat else graphs.log_densities[rv]
    if graphs.transforms[rv] is None:
        return log_density
    value = graphs.values[rv].type.filter_variable(graphs.inputs[rv])
    (jacobian,) = graphs.declared([graphs.transforms[rv].log_jac_det(value, *rv.owner.inputs)])
    if (extra := jacobian.ndim - log_density.ndim) > 0:
        jacobian = jacobian.sum(axis=tuple(range(-extra, 0)))
    return log_density + jacobian
