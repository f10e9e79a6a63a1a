"""Picks a few draws that stand for many, by kernel herding (Chen, Welling and Smola 2010).

The kernel is that of the Cramer-von Mises distance, summed over the coordinates and over random
directions. So each pick goes where the picks so far leave some distribution function most short.
"""

import numpy as np
from scipy.stats import rankdata

from ppmle.numerics.objective import Floats, Indices

_DIRECTIONS = 24


def herd(
    draws: Floats, standard: Floats, count: int, rng: np.random.Generator
) -> tuple[Indices, float]:
    """The rows of `count` draws, and how many independent ones would be as close to all of them.

    `standard` has the same draws in coordinates that are about uncorrelated.
    """
    directions = rng.standard_normal((standard.shape[1], _DIRECTIONS))
    views = np.vstack([draws.T, (standard @ directions).T])
    ranks = ((rankdata(views, axis=1) - 0.5) / len(draws)).astype(np.float32)
    to_all = (ranks**2 - ranks + 0.5).sum(axis=0)  # each draw's mean distance from all the others
    to_picked, picks = np.zeros(len(draws)), np.empty(count, int)
    for k in range(count):
        picks[k] = np.argmax(to_picked - (k + 0.5) * to_all)
        to_picked += np.abs(ranks - ranks[:, picks[k], None]).sum(axis=0)
    # The squared distance of n independent draws has a mean of 1 / (6 n).
    gaps = np.sort(ranks[:, picks], axis=1) - (np.arange(count) + 0.5) / count
    squared = (gaps**2).mean(axis=1).max() + 1 / (12 * count**2)
    return picks, float(1 / (6 * squared))
