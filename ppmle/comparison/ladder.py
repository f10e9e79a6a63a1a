"""The ladder of approximations: each one's distance from the posterior, and its cost."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ppmle.comparison.omissions import Rung
from ppmle.comparison.summary import Lineup
from ppmle.formatting import listed
from ppmle.inference.solution.laplace import MOST_PARETO_K, Importance
from ppmle.posterior.approximations.checks import MOST_DISTANCE

_BEYOND_CHANCE = 0.02  # by which a distance must exceed chance's, since there are many entries
# Effective shares of importance draws. The shape of the weights' tail says little while the
# weights are nearly equal.
_LEAST_EFFICIENCY, _LEAST_WITH_A_HEAVY_TAIL = 0.2, 0.8
_NEARLY_EXACT = 0.95
_COLUMNS = ("distance", "distance_by_chance", "worst", "evaluations", "good_enough")


def ladder_table(
    lineup: Lineup, importance: Importance | None, sampling: float, *, trusted: bool
) -> pd.DataFrame:
    """A row for each rung that exists. `sampling` is the sampler's count of evaluations.

    Unless the posterior's draws are `trusted`, nothing is measured against them.
    """
    rows: dict[str, tuple] = {}
    for rung, evaluations in _costs(lineup, sampling):
        distances = lineup.distances_of(rung).dropna()
        if rung == lineup.top or distances.empty or not trusted:
            rows[str(rung)] = np.nan, np.nan, "", evaluations, trusted and rung == lineup.top
            continue
        worst = int(distances["distance"].argmax())
        doubted = _misses_jointly(importance)
        if rung == Rung.NESTED and lineup.nested is not None:
            doubted = bool(lineup.nested.findings)
        # Few effective draws hide a gap, so only a rung's own check can excuse one as chance.
        close = distances["distance"].max() <= MOST_DISTANCE
        excused = _is_vouched_for(rung, importance) and _far(distances).empty
        good = (close or excused) and not doubted
        rows[str(rung)] = *distances.iloc[worst], distances.index[worst], evaluations, good
    return pd.DataFrame.from_dict(rows, "index", columns=list(_COLUMNS)).rename_axis("method")


def ladder_sentences(
    lineup: Lineup, importance: Importance | None, table: pd.DataFrame
) -> Iterator[str]:
    """Whether the Gaussian can stand in for the posterior, and the cheapest rung that can."""
    measured = table.dropna(subset="distance")
    good = measured[measured["good_enough"]]
    if Rung.GAUSSIAN not in good.index:
        yield from _on_gaussian(lineup, importance, measured)
    if lineup.top == Rung.POSTERIOR and Rung.NESTED in measured.index.difference(good.index):
        yield from _on_nested(lineup, measured["distance"][Rung.NESTED])
    if len(good):
        rung = good["evaluations"].idxmin()
        effects = rung != Rung.NESTED and lineup.nested is not None and bool(lineup.nested.effects)
        top = "sampler" if lineup.top == Rung.POSTERIOR else lineup.top
        theirs, distance = table["evaluations"][lineup.top], good["distance"][rung]
        chance = ", which chance explains" * bool(distance > MOST_DISTANCE)
        yield (
            f"The cheapest approximation that is good enough{' for the parameters' * effects} is "
            f"the {rung}: its probabilities are within {distance:.3f} of the "
            f"{lineup.top}'s{chance}, for {good['evaluations'][rung]:,.0f} evaluations of the "
            "density" + (f" against the {top}'s {theirs:,.0f}." if theirs > 0 else ".")
        )
    elif len(measured) and lineup.top == Rung.POSTERIOR:
        yield "No approximation is good enough, so use the draws for Bayesian intervals."
    elif len(measured):
        yield f"Nothing cheaper than the {lineup.top} is good enough."


def _costs(lineup: Lineup, sampling: float) -> Iterator[tuple[Rung, float]]:
    for rung, normal in ((Rung.NORMAL, lineup.mle_laplace), (Rung.GAUSSIAN, lineup.laplace)):
        if normal is not None:
            yield rung, float(normal.solution.evaluations)
    if lineup.nested is not None:
        yield Rung.NESTED, float(lineup.nested.evaluations)
    if lineup.posterior is not None and lineup.top == Rung.POSTERIOR:
        yield Rung.POSTERIOR, sampling


def _far(distances: pd.DataFrame) -> pd.DataFrame:
    allowed = np.maximum(MOST_DISTANCE, distances["distance_by_chance"] + _BEYOND_CHANCE)
    return distances[distances["distance"] > allowed].sort_values("distance", ascending=False)


def _is_vouched_for(rung: Rung, importance: Importance | None) -> bool:
    """Whether a check that needs no sampler speaks for the rung, if it passes."""
    if rung == Rung.GAUSSIAN and importance is not None:
        return importance.efficiency >= _NEARLY_EXACT
    return rung == Rung.NESTED


def _misses_jointly(importance: Importance | None) -> bool:
    if importance is None:
        return False
    heavy = importance.pareto_k > MOST_PARETO_K
    return importance.efficiency < (_LEAST_WITH_A_HEAVY_TAIL if heavy else _LEAST_EFFICIENCY)


def _on_gaussian(
    lineup: Lineup, importance: Importance | None, measured: pd.DataFrame
) -> Iterator[str]:
    if lineup.laplace is None:
        return
    evidence, far = [], pd.Index([])
    if known := Rung.GAUSSIAN in measured.index:
        evidence.append(f"probabilities differ by up to {measured['distance'][Rung.GAUSSIAN]:.3f}")
        far = _far(lineup.distances_of(Rung.GAUSSIAN)).index
    if importance is not None and np.isfinite(importance.pareto_k):
        evidence.append(f"Pareto k {importance.pareto_k:.2f}")
    detail = f" ({', '.join(evidence)})" if evidence else ""
    if len(far):
        yield f"The {Rung.GAUSSIAN} misses the posterior of {listed(far, most=4)}{detail}."
    elif _misses_jointly(importance):
        each = "fits each parameter's posterior but misses" if known else "misses"
        yield f"The {Rung.GAUSSIAN} {each} the joint posterior{detail}."
    elif known:
        yield (
            f"The draws are too few to tell whether the {Rung.GAUSSIAN} is within "
            f"{MOST_DISTANCE} of the posterior{detail}."
        )
    elif importance is not None:
        yield (
            f"The {Rung.GAUSSIAN} has sound importance weights{detail}, but with no draws its "
            "distance from the posterior is not known."
        )


def _on_nested(lineup: Lineup, distance: float) -> Iterator[str]:
    if len(far := _far(lineup.distances_of(Rung.NESTED))):
        yield (
            f"The {Rung.NESTED} misses the posterior of {listed(far.index, most=4)} (probabilities "
            f"differ by up to {distance:.3f})."
        )
    else:
        yield f"The {Rung.NESTED} is close to the draws, but does not pass its own checks."
