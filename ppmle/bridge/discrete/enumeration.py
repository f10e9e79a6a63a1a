"""Finds the groups that discrete latents fall into, and lists each group's configurations.

Groups are independent, so configuration c of all of them is evaluated at once, and the cost is
that of the group with the most.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.bridge.graph.evaluate import evaluate
from ppmle.bridge.graph.sparsity import TooDenseError, incidence
from ppmle.bridge.model.families import finite_support, prior_name
from ppmle.bridge.model.graphs import Graphs
from ppmle.errors import NotApplicable
from ppmle.formatting import listed
from ppmle.numerics.objective import Flags, Indices

MOST_EVALUATIONS = 5e7  # configurations times entries, in one value of the likelihood
_FEW = 32  # so few configurations cost a multiple of the data, however large those are


class Enumeration(NamedTuple):
    """Every configuration of every group."""

    values: dict[Variable, Indices]  # for each latent, an array of its shape for each configuration
    latent_groups: dict[Variable, Indices]  # the group of each entry of each latent
    term_groups: dict[Variable, Indices]  # and of each entry of each term that involves one
    exists: Flags  # by configuration and group, since groups differ in how many they have


def enumerate_latents(
    graphs: Graphs, latents: Sequence[Variable], terms: Mapping[Variable, Variable]
) -> Enumeration:
    """`terms` are the log-densities that involve the latents, their own included."""
    start = graphs.initial_point({})
    given = {graphs.inputs[rv]: x.astype(rv.dtype) for rv, x in start.items()}
    given |= zip(graphs.responses.values(), evaluate([*graphs.observations.values()]), strict=True)
    lows, highs = zip(
        *(_support(graphs, rv, start[rv].shape, given) for rv in latents), strict=True
    )
    low, counts = np.concatenate(lows), np.concatenate(highs) - np.concatenate(lows) + 1
    shapes = [np.shape(x) for x in evaluate(list(terms.values()), given)]
    groups = _groups(graphs, latents, list(terms.values()), given)
    own, entries = groups[: low.size], groups[low.size :]

    digits = np.bincount(own, np.log10(counts), groups.max() + 1)
    if digits.max() > np.log10(max(_FEW, MOST_EVALUATIONS / entries.size)):
        raise _too_many(latents, int((own == digits.argmax()).sum()), digits.max())
    sizes = np.rint(10**digits).astype(int)
    configurations = np.arange(sizes.max())[:, None]
    values = low + configurations // _strides(own, counts) % counts
    latent_shapes = [start[rv].shape for rv in latents]
    return Enumeration(
        values=dict(zip(latents, _split(values, latent_shapes), strict=True)),
        latent_groups=dict(zip(latents, _split(own, latent_shapes), strict=True)),
        term_groups=dict(zip(terms, _split(entries, shapes), strict=True)),
        exists=configurations < sizes,
    )


def _support(
    graphs: Graphs, rv: Variable, shape: tuple[int, ...], given: Mapping[Variable, Any]
) -> list[Indices]:
    """The least and the greatest value of each entry."""
    if (bounds := finite_support(rv)) is not None:
        bounds = graphs.declared(bounds)
        shapes = [
            v for v in ancestors(bounds) if v.owner and isinstance(v.owner.op, Shape | Shape_i)
        ]
        fixed = set(ancestors(bounds, blockers=shapes)).isdisjoint(given)
        limits = evaluate(bounds, given)
        if fixed and all(np.isfinite(x).all() for x in limits):
            return [np.broadcast_to(x, shape).astype(int).ravel() for x in limits]
    raise NotApplicable(
        f"its {prior_name(rv)} distribution has no fixed, finite list of values. If a limit is "
        "known, declare it with pm.Truncated"
    )


def _groups(
    graphs: Graphs, latents: Sequence[Variable], terms: list[Variable], given: dict[Variable, Any]
) -> Indices:
    """The group of each latent entry, and then of each term's entry."""
    tracked = {graphs.inputs[rv]: given[graphs.inputs[rv]] for rv in latents}
    # The zeros of a float pm.Data may be gone in its next values.
    varying = {v: v.get_value(borrow=True) for v in graphs.shared if v.dtype.startswith("float")}
    varying |= {v: x for v, x in given.items() if v not in tracked}
    try:
        pattern = sparse.vstack(incidence(terms, tracked, varying, {}), format="csr")
    except TooDenseError:
        entries = sum(x.size for x in tracked.values())
        raise _too_many(latents, entries, entries * np.log10(2)) from None
    links = sparse.block_array([[None, pattern.T], [pattern, None]])
    return connected_components(links, directed=False)[1].astype(np.intp)


def _strides(groups: Indices, counts: Indices) -> Indices:
    """Each entry is a digit of its group's configuration, in a mixed radix."""
    order = np.argsort(groups, kind="stable")
    strides, counts = np.ones(len(order), int), counts[order]
    depth = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    for level in range(1, depth.max() + 1):
        (places,) = np.nonzero(depth == level)
        strides[places] = strides[places - 1] * counts[places - 1]
    return strides[np.argsort(order)]


def _split(values: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    parts = np.split(values, np.cumsum([np.prod(s, dtype=int) for s in shapes])[:-1], axis=-1)
    return [x.reshape(x.shape[:-1] + shape) for x, shape in zip(parts, shapes, strict=True)]


def _too_many(latents: Sequence[Variable], entries: int, digits: float) -> NotApplicable:
    count = f"{10**digits:,.0f}" if digits < 9 else f"about 1e{digits:.0f}"
    return NotApplicable(
        f"{entries:,} entries of {listed(rv.name for rv in latents)} bear on the same observations "
        f"or on each other, and have {count} configurations. The limit is {MOST_EVALUATIONS:,.0f} "
        "for configurations times observations"
    )
