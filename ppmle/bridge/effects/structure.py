"""Finds the groups of a hierarchical model's data, and lays its effects out by them."""

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.observations import row_numbers
from ppmle.bridge.effects.target import Arrangement, JointTarget
from ppmle.bridge.graph.sparsity import TooDenseError, incidence
from ppmle.errors import NotApplicable
from ppmle.naming import listed
from ppmle.numerics.latent.sparsity import Layout, arrange, one_block
from ppmle.numerics.objective import Flags, Indices

MOST_TIED = 2000  # effects in one dense factorisation
_MOST_NUMBERS = 4e7  # in one evaluation of the effects' Hessian


def arrange_effects(target: JointTarget, joint: Density) -> Arrangement:
    """`joint` is the target's density on the data at hand."""
    sizes = [int(np.prod(shape)) for shape in joint.term_shapes[: target.integrands]]
    counts = [int(np.prod(joint.space.labels.shapes[rv.name])) for rv in target.effects]
    is_data = np.arange(sum(sizes)) < sum(sizes[: target.data_terms])
    graphs = [term.graph for term in target.terms[: target.integrands]]
    try:
        layout = arrange(effect_ties(target, joint, graphs), counts)
    except TooDenseError:
        layout = one_block(sum(sizes), sum(counts))
    _check(target, layout, is_data)

    start = joint.space.split(joint.start())[-len(counts) :]
    origin = [
        np.ravel(x) * (target.graphs.inputs[rv] not in target.standardised)
        for rv, x in zip(target.effects, start, strict=True)
    ]
    part_group, entry_group = _groups(target, joint, layout, is_data)
    lone = is_data & (layout.entry_part == len(part_group))
    group_sizes = np.bincount(entry_group[is_data])
    entry_group = np.where(lone, entry_group, len(group_sizes))[: None if lone.any() else 0]
    return Arrangement(layout, np.concatenate(origin), part_group, entry_group, group_sizes)


def effect_ties(target: JointTarget, joint: Density, graphs: list[Variable]) -> sparse.csr_array:
    """The entries of these graphs, end to end, by the effects that each varies with."""
    values = dict(zip(joint.space.inputs, joint.space.split(joint.start() + 0.1), strict=True))
    effects = [target.graphs.inputs[rv] for rv in target.effects]
    tracked = {variable: values.pop(variable) for variable in effects}
    values |= zip(target.graphs.responses.values(), joint.data.responses, strict=True)
    return sparse.vstack(incidence(graphs, tracked, values, joint.shared), format="csr")


def group_of_entries(arrangement: Arrangement) -> Indices:
    """The independent group of each entry under the integral. The likelihood's come first."""
    layout, _, part_group, entry_group, sizes = arrangement
    groups = np.append(part_group, len(sizes))[layout.entry_part]
    return np.minimum(groups, entry_group) if len(entry_group) else groups


def _groups(
    target: JointTarget, joint: Density, layout: Layout, is_data: Flags
) -> tuple[Indices, Indices]:
    """The group of each part and each entry. Variables observed on one row share their group."""
    parts = len(layout.borders)
    lone = is_data & (layout.entry_part == parts)
    node = np.where(lone, parts + np.cumsum(lone) - 1, layout.entry_part)
    nodes = parts + lone.sum()
    labels = np.arange(nodes)
    if (rows := row_numbers(target, joint.term_shapes)) is not None:
        links = np.ones(rows.size, bool), (node[is_data], nodes + rows)
        graph = sparse.coo_array(links, (nodes + rows.max() + 1,) * 2)
        labels = connected_components(graph, directed=False)[1][:nodes]
    # Effects that no data depend on integrate to one, and are no group.
    observed = np.bincount(labels[node[is_data]], minlength=nodes) > 0
    labels = np.where(observed, np.cumsum(observed) - 1, observed.sum())[labels]
    return labels[:parts], labels[np.minimum(node, nodes - 1)]


def _check(target: JointTarget, layout: Layout, is_data: Flags) -> None:
    names = listed(rv.name for rv in target.effects)
    if (layout.entry_part[is_data] == len(layout.borders)).all():
        raise NotApplicable(
            f"The data do not vary smoothly with {names}, so there is nothing to integrate out. "
            "If other variables stand between them and the data, name those in random= too."
        )
    directions = len(layout.seeds) ** 2 or layout.widest
    numbers = max(len(layout.entry_part) * directions, layout.size * layout.widest)
    if layout.widest > MOST_TIED or (layout.widest > 16 and numbers > _MOST_NUMBERS):
        raise NotApplicable(
            f"{layout.widest:,} of the effects in {names} are tied together, which is too many to "
            f"integrate out: the limits are {MOST_TIED:,} tied effects and {_MOST_NUMBERS:,.0f} "
            f"numbers in their curvature, and this needs {numbers:,}. Crossed factors tie all but "
            "the largest factor. A zero-sum constraint, a Gaussian process or a time series ties "
            "all of its effects: use independent effects, fewer levels, or ppmle.sample."
        )
