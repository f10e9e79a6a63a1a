"""The marginal likelihood of a hierarchical model, behind the interface of any other density."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppmle.bridge.density.density import Density
from ppmle.bridge.density.kernel import Data
from ppmle.bridge.density.observations import Observations, per_observation
from ppmle.bridge.effects.accuracy import Shortfall, integration_shortfall
from ppmle.bridge.effects.chunks import cut
from ppmle.bridge.effects.structure import group_of_entries
from ppmle.bridge.effects.target import Arrangement, MarginalTarget
from ppmle.errors import DataError, ModelError, NotApplicable
from ppmle.naming import listed
from ppmle.numerics.compilation import on_device
from ppmle.numerics.objective import Floats

MOST_NODES = 2000  # of a quadrature grid
_MOST_EVALUATIONS = 2e7  # of single entries, in one integral by a quadrature that nobody asked for


@dataclass(frozen=True, kw_only=True)
class MarginalDensity(Density):
    """A function of the parameters alone. Its independent observations are the groups."""

    is_marginal = True

    target: MarginalTarget
    joint: Density  # of the data and the effects together
    whole: bool = True  # false for a scout

    @property
    def arrangement(self) -> Arrangement:
        return self.target.unpack(self.data)[1]

    @cached_property
    def observations(self) -> Observations:
        inseparable = None
        if self.term_shapes[0] == (1,):
            names = listed(rv.name for rv in self.target.joint.effects)
            inseparable = (
                f"the random effects {names} tie all the observations into one group, as crossed "
                "factors do"
            )
        count = self.joint.observations.count
        return Observations(count=count, paired=False, inseparable=inseparable)

    @cached_property
    def rows(self) -> None:
        """Rows that share an effect are not independent."""
        return None

    @cached_property
    def row_axes(self) -> Data:
        return Data(*((None,) * len(arrays) for arrays in self.data))

    def cautions(self, point: Floats) -> tuple[str, ...]:
        shortfall = self._shortfall(point)
        return (shortfall.finding,) if shortfall else ()

    def refined(self, point: Floats) -> "MarginalDensity | None":
        """This likelihood by a finer quadrature, if its integral is poor here and that is cheap."""
        nodes = (shortfall := self._shortfall(point)) and shortfall.nodes
        layout = self.arrangement.layout
        if not nodes or nodes**layout.widest * len(layout.entry_part) > _MOST_EVALUATIONS:
            return None
        target = self.target.joint.marginal(nodes)
        line = (
            f"{_method(target, self.arrangement).removesuffix('.')}, since Laplace's method was "
            "found poor here. ppmle.prepare(model, quadrature=1) keeps to Laplace's method."
        )
        return replace(self, target=target, kernel=target.kernel, ledger=(*self.ledger[:-1], line))

    def _shortfall(self, point: Floats) -> Shortfall | None:
        if (key := point.tobytes()) not in self._shortfalls:
            self._shortfalls[key] = integration_shortfall(self.target, self, point)
        return self._shortfalls[key]

    @cached_property
    def _shortfalls(self) -> dict[bytes, Shortfall | None]:
        return {}

    def subsample(self, times: int = 1) -> "MarginalDensity | None":
        """One piece of the groups."""
        if len(pieces := self._pieces) == 1 or times > 1:
            return None
        shapes = (pieces[0].weights[0].shape, *self.term_shapes[1:])
        return replace(self, data=pieces[0], term_shapes=shapes, whole=False)

    def unintegrated(self, point: Floats) -> tuple[Density, Floats]:
        """The density of the data and the effects, and a point of it with these parameters."""
        return self.joint, np.concatenate([point, self.arrangement.origin])

    def group_labels(self, labels: Any, argument: str = "cluster") -> np.ndarray:
        """One label for each independent group, from one for each row of the data."""
        given = np.asarray(labels, object)
        codes, distinct = pd.factorize(given.ravel())
        if (codes < 0).any():
            raise DataError(
                f"{argument} has a missing label in row {np.argmin(codes)} (counting from 0)."
            )
        by_group = _by_group(
            self.target, self.joint, self.arrangement, codes.reshape(given.shape), argument
        )
        if by_group is None:
            names = listed(rv.name for rv in self.target.joint.effects)
            raise ModelError(
                f"{argument} separates observations that share a random effect ({names}), and so "
                "are not independent. Give labels that keep each group whole, or leave it out: "
                "the groups are the units by default."
            )
        return np.asarray(distinct)[by_group]

    @cached_property
    def _pieces(self) -> list[Data]:
        return on_device(cut(self.target, self.joint, self.data) if self.whole else [self.data])


def marginal_density(
    target: MarginalTarget, joint: Density, arrangement: Arrangement, weights: Any
) -> MarginalDensity:
    """`weights` are as the user gave them; `joint` already has them on its rows."""
    _check_nodes(target, arrangement)
    data, by_group = joint.data, None
    if weights is not None:
        # Groups of weight one, with weights inside, tell simulation that rows are not single.
        by_group = np.ones(len(arrangement.group_sizes))
        if target.joint.missing:
            by_group = _copies(target, joint, arrangement)
            data = data._replace(weights=(None,) * len(data.weights))
    return MarginalDensity(
        target=target,
        kernel=target.kernel,
        data=target.pack(data, arrangement, by_group),
        shared=joint.shared,
        term_shapes=(arrangement.group_sizes.shape, *joint.term_shapes[target.joint.integrands :]),
        ledger=(*joint.ledger, _method(target, arrangement)),
        joint=joint,
    )


def _method(target: MarginalTarget, arrangement: Arrangement) -> str:
    method = "Laplace's method"
    if target.nodes > 1:
        method = f"adaptive Gauss-Hermite quadrature with {target.nodes} nodes"
    groups = len(set(arrangement.part_group.tolist()) - {len(arrangement.group_sizes)})
    where = f"in {groups:,} independent groups" if groups > 1 else "all together"
    return f"The effects are integrated {where}, by {method}."


def _copies(target: MarginalTarget, joint: Density, arrangement: Arrangement) -> Floats:
    """Each copy of a row has a missing value of its own, so its weight is that of its group."""
    count = target.joint.data_terms
    weights = [1.0 if w is None else w for w in joint.data.weights[:count]]
    by_group = _common(arrangement, weights, joint.term_shapes)
    if by_group is None or target.joint.missing != target.joint.effects:
        raise NotApplicable(
            "weights can be combined with imputed values only where each row has one weight and "
            "the model has no other random effects. Repeat the rows instead."
        )
    return by_group


def _by_group(
    target: MarginalTarget, joint: Density, arrangement: Arrangement, values: Any, argument: str
) -> np.ndarray | None:
    terms = zip(target.joint.terms[: target.joint.data_terms], joint.term_shapes, strict=False)
    aligned = [per_observation(target.graphs, *term, values, argument) for term in terms]
    return _common(arrangement, aligned, joint.term_shapes)


def _common(arrangement: Arrangement, values: list[Any], shapes: Any) -> np.ndarray | None:
    """Each group's value, from those of the likelihood's entries. None if a group has several."""
    pairs = zip(values, shapes, strict=False)
    entries = np.concatenate([np.broadcast_to(*pair).ravel() for pair in pairs])
    groups = group_of_entries(arrangement)[: entries.size]
    common = np.empty(len(arrangement.group_sizes), entries.dtype)
    common[groups] = entries
    return common if np.array_equal(common[groups], entries) else None


def _check_nodes(target: MarginalTarget, arrangement: Arrangement) -> None:
    layout, nodes = arrangement.layout, target.nodes
    if nodes > 1 and (layout.borders.size or nodes**layout.widest > MOST_NODES):
        names = listed(rv.name for rv in target.joint.effects)
        raise ModelError(
            f"quadrature={nodes} cannot integrate {names}: it needs one grouping factor, and a "
            f"grid of at most {MOST_NODES:,} nodes over each group's effects. Use fewer nodes, "
            "leave quadrature out for Laplace's method, or use ppmle.sample."
        )
