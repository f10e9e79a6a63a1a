"""Picks a few draws that stand for many, by kernel herding (Chen, Welling and Smola 2010).

The kernel is that of the Cramer-von Mises distance, summed over the coordinates and over random
directions. So each pick goes where the picks so far leave some distribution function most short.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ppmle.numerics.objective import Floats, Indices

_DIRECTIONS = 48
_COORDINATE_WEIGHT = 10.0  # beside a direction's, since the coordinates are what is reported


class Herd(NamedTuple):
    rows: Indices
    error: float  # the largest in a coordinate's distribution function
    effective: float  # independent draws that would be as close, along the worst new direction


def herd(draws: Floats, standard: Floats, count: int, rng: np.random.Generator) -> Herd:
    """`count` of the draws. `standard` has them all in coordinates that are about uncorrelated."""
    ranks, size = _ranks(draws, standard, rng), draws.shape[1]
    weights = np.r_[np.full(size, _COORDINATE_WEIGHT), np.ones(_DIRECTIONS)]
    to_all = weights @ (ranks**2 - ranks + 0.5)  # each draw's mean distance from all the others
    scaled = (weights[:, None] * ranks).astype(np.float32)
    to_picked, rows = np.zeros(len(draws)), np.empty(count, int)
    for k in range(count):
        rows[k] = np.argmax(to_picked - (k + 1) * to_all)
        to_picked += np.abs(scaled - scaled[:, rows[k], None]).sum(axis=0)
    gaps = np.sort(_ranks(draws, standard, rng)[:, rows]) - (np.arange(count) + 0.5) / count
    # The squared distance of n independent draws has a mean of 1 / (6 n).
    squared = (gaps**2).mean(axis=1).max() + 1 / (12 * count**2)
    return Herd(rows, float(np.abs(gaps[:size]).max() + 0.5 / count), float(1 / (6 * squared)))


def _ranks(draws: Floats, standard: Floats, rng: np.random.Generator) -> Floats:
    """Between 0 and 1, with a row for each coordinate and for each of some random directions."""
    views = np.hstack([draws, standard @ rng.standard_normal((standard.shape[1], _DIRECTIONS))])
    return (rankdata(views.T, axis=1) - 0.5) / len(draws)
