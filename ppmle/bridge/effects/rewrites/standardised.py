"""Writes random effects as location + scale * z, however the model declared them.

In the centred form, `(u - mu) / sd` loses every digit as sd goes to zero, which is just where a
boundary has to be recognised. Laplace's method is unchanged by a linear map.
"""

from collections.abc import Sequence

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from ppmle.bridge.effects.rewrites.markov_fields import (
    Form,
    autoregression_form,
    field_form,
    log_normal,
    positive,
)
from ppmle.bridge.model import families
from ppmle.bridge.model.graphs import Graphs
from ppmle.bridge.model.roles import Roles, parents


class Standardised:
    """In its graphs, each effect's input stands for the standardised effect where there is one."""

    def __init__(self, graphs: Graphs, roles: Roles) -> None:
        self._replacements: dict[Variable, Variable] = {}
        self.log_densities: dict[Variable, Variable] = {}  # of the inputs, Jacobian included
        for rv in roles.random:
            flat, z = rv in roles.flat, graphs.inputs[rv].type()
            if flat or (form := _standard_form(graphs, roles, rv, z)) is None:
                self.log_densities[rv] = self.rewrite([_unconstrained_density(graphs, rv, flat)])[0]
                continue
            value, log_density = clone_replace(self.rewrite(form), {z: graphs.inputs[rv]})
            self._replacements[graphs.inputs[rv]], self.log_densities[rv] = value, log_density

    def __contains__(self, effect_input: Variable) -> bool:
        return effect_input in self._replacements

    def rewrite(self, expressions: Sequence[Variable]) -> list[Variable]:
        """Graphs over the model's unconstrained inputs, as graphs over these."""
        if not self._replacements or not expressions:
            return list(expressions)
        return clone_replace(list(expressions), self._replacements, rebuild_strict=False)


def _standard_form(graphs: Graphs, roles: Roles, rv: Variable, z: Variable) -> Form | None:
    transform = getattr(graphs.transforms[rv], "name", None)
    if not isinstance(rv.type, pt.TensorType):
        return _labelled_form(graphs, rv, z) if transform is None else None
    if (scale := families.zero_sum_scale(rv)) is not None and transform == "zerosum":
        (scale,) = graphs.declared([scale])
        return Form(scale * z, positive(log_normal(z), scale))  # the transform keeps lengths
    if transform is not None:
        return _affine_form(graphs, rv, z, transform)

    def varies(*parameters: Variable | None) -> bool:
        """Then the map would not be linear, and the centred form is the sparse one."""
        return any(
            x is not None and parents(graphs.model, x).intersection(roles.random)
            for x in parameters
        )

    if walk := families.random_walk(rv):
        return None if varies(families.spread(walk.step)) else _walk_form(graphs, walk, z)
    if series := families.autoregression(rv):
        if varies(series.rho, series.scale):
            return None
        first = _inner_form(graphs, series.first, z[..., : series.order])
        return autoregression_form(graphs, series, first, z, graphs.initial_point({})[rv].shape[-1])
    return field_form(graphs, rv, z) or _affine_form(graphs, rv, z, None)


def _affine_form(graphs: Graphs, rv: Variable, z: Variable, transform: str | None) -> Form | None:
    """Of a location-scale family or a multivariate normal."""
    if (family := families.location_scale(rv)) and transform == family.transform:
        *shapes, location, scale = graphs.declared(families.parameters(rv))
        plain = family.standard is pm.Normal
        standard = log_normal(z) if plain else pm.logp(family.standard.dist(*shapes), z)
        return Form(location + scale * z, positive(standard, scale))
    if (moments := families.multivariate_normal(rv)) and transform is None:
        location, covariance = graphs.declared(moments)
        root = covariance_root(covariance)
        if all(root.type.broadcastable[:-2]):
            return Form(location + z @ root[(0,) * (root.ndim - 2)].T, log_normal(z))
        return Form(location + (root * z[..., None, :]).sum(axis=-1), log_normal(z))
    return None


def _inner_form(graphs: Graphs, distribution: Variable, z: Variable) -> Form:
    """Of the first values of a series, which stay as they are if they have no standard form."""
    form = _affine_form(graphs, distribution, z, None)
    return form or Form(z, graphs.declared([pm.logp(distribution, z)])[0])


def _walk_form(graphs: Graphs, walk: families.RandomWalk, z: Variable) -> Form | None:
    """A running sum of standardised steps. Its distributions have time as their first axis."""
    before = (slice(None),) * walk.axis
    head, tail = (pt.moveaxis(z[(*before, x)], walk.axis, 0) for x in (slice(1), slice(1, None)))
    if (steps := _affine_form(graphs, walk.step, tail, None)) is None:
        return None
    first = _inner_form(graphs, walk.first, head)
    value = pt.concatenate([first.value, steps.value]).cumsum(axis=0)
    start, later = (
        x.sum(axis=(0, *range(walk.axis + 1, x.ndim)))
        for x in (first.log_density, steps.log_density)
    )
    return Form(pt.moveaxis(value, 0, walk.axis), start + later)


def _labelled_form(graphs: Graphs, rv: Variable, z: Variable) -> Form | None:
    """Of a normal variable of `pymc.dims`, whose parameters broadcast by name."""
    if not families.is_normal(rv):
        return None
    dims = rv.type.dims
    aligned = [
        x.expand_dims([d for d in dims if d not in x.type.dims]).transpose(*dims)
        for x in rv.owner.inputs[-2:]
    ]
    location, scale = graphs.declared(aligned)
    return Form(location + scale * z, positive(log_normal(z), scale))


def covariance_root(covariance: Variable) -> Variable:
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
