"""Reads the effects' sparsity off the graph, and finds the independent groups of the data."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.observations import row_numbers
from ppmle.bridge.effects.integrand import JointIntegrand
from ppmle.bridge.effects.target import JointTarget
from ppmle.bridge.graph.sparsity import TooDenseError
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.numerics.latent.laplace import Groups
from ppmle.numerics.latent.marginal import Workspaces
from ppmle.numerics.latent.sparsity import Segments, TooLargeError, dense_variables
from ppmle.numerics.latent.structure import Structure
from ppmle.numerics.objective import Indices


class Arrangement(NamedTuple):
    """How one state of the data ties the effects together."""

    structure: Structure
    groups: Groups
    observations: Indices  # the group of each entry of the likelihood's terms
    workspaces: Workspaces


def arrange_effects(target: JointTarget, joint: Density, integrand: JointIntegrand) -> Arrangement:
    """`joint` is the target's density on the data at hand."""
    names = listed(rv.name for rv in target.effects)
    try:
        ties = integrand.ties(joint)
        whole = sparse.vstack(ties, format="csr")
        structure = Structure.of(whole, dense_variables(ties), integrand.auxiliaries)
    except (TooDenseError, TooLargeError) as error:
        raise NotApplicable(
            f"The random effects {names} are tied together too closely to be integrated out: "
            f"{error}. Gaussian processes and large crossed factors tie their effects so. Use a "
            "Markov field, a basis of fewer functions or fewer levels, or ppmle.sample."
        ) from None
    observed = sum(map(math.prod, joint.term_shapes[: target.data_terms]))
    tied = np.diff(structure.ties.indptr)[: integrand.sources.size] > 0
    if target.effects and not tied[integrand.sources < observed].any():
        raise NotApplicable(
            f"The data do not vary smoothly with {names}, so there is nothing to integrate out. "
            "If other variables stand between them and the data, name those in random= too."
        )
    return Arrangement(
        structure, *_groups(target, joint, structure, integrand.sources, observed), Workspaces()
    )


def _groups(
    target: JointTarget, joint: Density, structure: Structure, sources: Indices, observed: int
) -> tuple[Groups, Indices]:
    """Observations share a group if they share a part, or are of one row of the data.

    The nodes of the graph that is searched are the terms' entries, the parts, and the rows.
    """
    first_part = sum(map(math.prod, joint.term_shapes))
    first_row = first_part + structure.variables.count
    parts = first_part + structure.entries.labels
    (tied,) = np.nonzero(np.diff(structure.ties.indptr)[: sources.size])
    heads, tails = sources[tied], parts[tied]
    if (rows := row_numbers(target, joint.term_shapes)) is not None:
        heads, tails = np.r_[heads, np.arange(observed)], np.r_[tails, first_row + rows]
    size = max(first_row, int(tails.max()) + 1)
    graph = sparse.coo_array((np.ones(heads.size, bool), (heads, tails)), (size, size))
    labels = connected_components(graph, directed=False)[1]
    # Effects that no data depend on integrate to one, and are no group.
    has_data = np.bincount(labels[:observed], minlength=size) > 0
    count = int(has_data.sum())
    labels = np.where(has_data, np.cumsum(has_data) - 1, count)[labels]
    members = labels[np.r_[sources, parts[sources.size :]]], labels[first_part:first_row]
    entries, of_parts = (Segments(x, max(count, int(x.max()) + 1)) for x in members)
    return Groups(entries, of_parts, count), labels[:observed]
