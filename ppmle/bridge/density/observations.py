"""Which entries of a likelihood's terms are its observations, and what each one weighs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppmle.bridge.density.target import LIKELIHOOD_KINDS, Target, Term
from ppmle.bridge.graph.nodes import scalar_op
from ppmle.bridge.model.graphs import Graphs, seen_entries
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.formatting import listed, unknown_name


@dataclass(frozen=True, kw_only=True)
class Observations:
    """How the likelihood divides into independent observations."""

    count: float | None  # with weights; None where a Potential hides it
    paired: bool  # the observed variables describe the same rows, so a row is one observation
    inseparable: str | None  # why the terms' entries are not the observations, if they are not
    coupling: str | None = None  # why one row's entries depend on other rows, if they do
    # Where paired terms differ in shape, as with gaps: for each, its entries' observations.
    numbers: tuple[np.ndarray, ...] | None = None

    @property
    def dependence(self) -> str | None:
        """Why the entries are not independent observations, if they are not."""
        return self.inseparable or self.coupling


def count_observations(
    target: Target,
    shapes: Sequence[tuple[int, ...]],
    responses: Sequence[np.ndarray],
    weights: Sequence[Any],
) -> Observations:
    """`shapes` and `weights` run over the terms, and `responses` over the observed variables."""
    counts: list[float] = []
    inseparable, hidden = None, False
    for position, (term, shape) in enumerate(zip(target.terms, shapes, strict=True)):
        if term.kind not in LIKELIHOOD_KINDS:
            continue
        weight = weights[position]
        counts.append(math.prod(shape) if weight is None else np.broadcast_to(weight, shape).sum())
        if term.kind == "potential" and weight is None and not _lists_observations(target, term):
            inseparable = f"the Potential {term.name} does not list its observations one by one"
            hidden = True
        elif term.kind == "observed" and not shape and responses[position].ndim:
            inseparable = f"the values of {term.name} enter the likelihood as one joint term"
            counts[-1] *= len(responses[position])
    hidden |= not counts
    numbers = None if inseparable else _paired_numbers(target, shapes)
    paired = numbers is not None
    if numbers is not None and all(np.array_equal(x, numbers[0]) for x in numbers):
        counts, numbers = counts[:1], None
    elif numbers is not None:
        heaviest = np.zeros(1 + max(x.max(initial=0) for x in numbers))
        for own, weight in zip(numbers, weights, strict=False):
            np.maximum.at(heaviest, own, 1.0 if weight is None else weight)
        counts = [heaviest.sum()]
    count = None if hidden else float(sum(counts))
    found = Observations(count=count, paired=paired, inseparable=inseparable, numbers=numbers)
    return _in_latent_groups(target, shapes, found) if target.graphs.shares_latents else found


def _in_latent_groups(
    target: Target, shapes: Sequence[tuple[int, ...]], found: Observations
) -> Observations:
    """Values that share a summed-out variable are one independent observation."""
    if found.inseparable:
        return found
    terms = [term for term in target.terms if term.kind in LIKELIHOOD_KINDS]
    sizes = [math.prod(shape) for shape in shapes[: len(terms)]]
    paired = _paired_numbers(target, shapes)
    if len({shape[:1] for shape in shapes[: len(terms)]}) == 1 and target.graphs.rows:
        paired = tuple(np.indices(shape)[0] for shape in shapes[: len(terms)])
    units = np.concatenate(paired, axis=None) if paired else np.arange(sum(sizes))
    by_term = [target.graphs.latent_groups.get(term.name, -1) for term in terms]
    groups = np.concatenate(list(map(np.broadcast_to, by_term, shapes)), axis=None)
    nodes = units.size + groups.max() + 1
    pairs = units[groups >= 0], units.size + groups[groups >= 0]
    links = sparse.coo_array((np.ones(pairs[0].size), pairs), (nodes, nodes))
    labels = np.unique(connected_components(links, directed=False)[1][units], return_inverse=True)[
        1
    ]
    if not labels.any():
        names = listed(rv.name for rv in target.graphs.latents)
        return replace(found, inseparable=f"summing out {names} ties all the observations together")
    parts = np.split(labels, np.cumsum(sizes)[:-1])
    numbers = tuple(x.reshape(shape) for x, shape in zip(parts, shapes, strict=False))
    return replace(found, paired=True, numbers=numbers)


def term_weights(target: Target, shapes: Sequence[tuple[int, ...]], weights: Any) -> list[Any]:
    """An array or None for each term, from one array of weights or a dict of them by name."""
    names = [term.name for term in target.terms if term.kind in LIKELIHOOD_KINDS]
    if weights is None:
        return [None] * len(shapes)
    if not isinstance(weights, Mapping):
        weights = dict.fromkeys(names, weights)
    given = {f"{k}_observed" if f"{k}_observed" in names else k: x for k, x in weights.items()}
    for name in given:
        if name not in names:
            raise unknown_name("weights", name, names, "observed variable")
    aligned = [
        per_observation(target.graphs, term, shape, _valid(given[term.name]), "weights")
        if term.name in given and term.kind in LIKELIHOOD_KINDS
        else None
        for term, shape in zip(target.terms, shapes, strict=True)
    ]
    _check_latent_groups(target, aligned)
    if len(given) == len(names) and not any(x.any() for x in aligned if x is not None):
        raise DataError(f"Every weight of {listed(names)} is zero, so there are no data to fit.")
    return aligned


def _check_latent_groups(target: Target, weights: Sequence[Any]) -> None:
    """A weight stands for copies of a row, and each copy must have a latent value of its own."""
    by_group, graphs = [], target.graphs
    for term, weight in zip(target.terms, weights, strict=True):
        if graphs.shares_latents and (groups := graphs.latent_groups.get(term.name)) is not None:
            rows = np.indices(groups.shape)[0] if groups.ndim else 0
            own = np.broadcast_arrays(groups, rows, 1.0 if weight is None else weight)
            by_group.append(np.reshape(own, (3, -1)))
    if by_group and (np.diff(np.unique(np.hstack(by_group), axis=1)[0]) == 0).any():
        raise NotApplicable(
            f"weights can be combined with {listed(rv.name for rv in graphs.latents)} only where "
            "each row has one weight, and shares no latent value with another. Repeat the rows."
        )


def per_observation(
    graphs: Graphs, term: Term, shape: tuple[int, ...], values: np.ndarray, argument: str
) -> np.ndarray:
    """Values given for each row or entry of the user's data, shaped to broadcast against a term.

    Those for missing responses are dropped, as the responses were.
    """
    seen = seen_entries(graphs, term.name)
    if seen is not None and values.shape != shape and values.shape == seen.shape[: values.ndim]:
        spread = np.broadcast_to(values.T, seen.shape[::-1]).T
        values = spread[seen] if seen.sum() == np.prod(shape) else values[seen.all(axis=-1)]
    if values.shape != shape[: values.ndim] or not values.ndim:
        raise ModelError(
            f"{argument} has shape {values.shape}, but the observations of {term.name} have shape "
            f"{shape}. Give one value for each observation, or a dict of them by variable name."
        )
    return values.reshape(values.shape + (1,) * (len(shape) - values.ndim))


def row_numbers(target: Target, shapes: Sequence[tuple[int, ...]]) -> np.ndarray | None:
    """Where several observed variables describe the same rows, the row of each entry of them."""
    numbers = _paired_numbers(target, shapes, by_cell=False)
    return None if numbers is None else np.concatenate([x.ravel() for x in numbers])


def _paired_numbers(
    target: Target, shapes: Sequence[tuple[int, ...]], *, by_cell: bool = True
) -> tuple[np.ndarray, ...] | None:
    """For each term of variables on the same rows, the observation that each entry is part of.

    That is its row or, if all are arrays of one shape but for their gaps, its cell.
    """
    if not _describe_the_same_rows(target.graphs):
        return None
    terms = [
        pair for pair in zip(target.terms, shapes, strict=True) if pair[0].kind in LIKELIHOOD_KINDS
    ]
    gaps = [seen_entries(target.graphs, term.name) for term, _ in terms]
    whole = [
        shape if seen is None else seen.shape for (_, shape), seen in zip(terms, gaps, strict=True)
    ]
    common = whole[0] if by_cell and len(set(whole)) == 1 else whole[0][:1]
    if any(shape[: len(common)] != common for shape in whole):
        return None
    if not common:
        return tuple(np.zeros((), int) for _ in terms) if set(whole) == {()} else None
    cells = np.arange(math.prod(common)).reshape(common)
    numbers = [
        np.broadcast_to(per_observation(target.graphs, term, shape, cells, "rows"), shape)
        for term, shape in terms
    ]
    # A row with no value at all is no observation.
    present = np.isin(cells.ravel(), np.concatenate([x.ravel() for x in numbers]))
    return tuple((np.cumsum(present) - 1)[x] for x in numbers)


def _valid(weights: Any) -> np.ndarray:
    try:
        values = np.array(weights, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"weights must be numbers: {error}.") from None
    if (bad := np.argwhere(np.atleast_1d(~(values >= 0) | np.isinf(values)))).size:
        seen = np.atleast_1d(values)[tuple(bad[0])]
        raise DataError(
            f"weights has {seen} in row {bad[0][0]} (counting from 0). A frequency weight is a "
            "finite number, zero or more."
        )
    return values


def _lists_observations(target: Target, term: Term) -> bool:
    """An array of log-densities does, unless it is scaled by data: those may be counts."""
    graph: Variable = term.graph
    if not graph.ndim:
        return False
    while graph.owner and len(graph.owner.inputs) == 1:
        graph = graph.owner.inputs[0]
    if not isinstance(scalar_op(graph), scalar.Mul):
        return True
    parameters = set(target.graphs.inputs.values())
    return all(
        all(x.type.broadcastable) or parameters & set(ancestors([x])) for x in graph.owner.inputs
    )


def _describe_the_same_rows(graphs: Graphs) -> bool:
    observed = list(graphs.responses)
    if len(observed) < 2:
        return False
    declared = graphs.model.named_vars_to_dims
    names = [
        rv.name if rv.name in declared else rv.name.removesuffix("_observed") for rv in observed
    ]
    dims = {next(iter(declared.get(name) or ()), None) for name in names}
    feeding = any(set(ancestors(rv.owner.inputs)) & set(observed) for rv in observed)
    return feeding or (len(dims) == 1 and None not in dims)
