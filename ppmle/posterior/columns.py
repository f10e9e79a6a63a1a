"""Draws as one array of shape (chain, draw, entries), of which only a few columns exist at a time.

The draws of 20,000 effects take 640 MB, and NumPy would copy them for each quantile or variance.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ppmle.numerics.objective import Floats, Indices

_BLOCK = 2**21  # numbers that are read together


@dataclass(frozen=True)
class Columns:
    """`read(entries)` gives the draws of some entries. Index it as `columns[:, :, entries]`."""

    read: Callable[[Indices], Floats]
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Columns":
        """The entries of these arrays in turn. Each has a chain and a draw axis first."""
        flat = [x.reshape(*x.shape[:2], -1) for x in arrays]
        ends = np.cumsum([0, *(x.shape[2] for x in flat)])
        chains, draws = flat[0].shape[:2]

        def read(entries: Indices) -> Floats:
            values = np.empty((chains, draws, len(entries)))
            owners = np.searchsorted(ends, entries, side="right") - 1
            for owner in np.unique(owners):
                own = owners == owner
                values[:, :, own] = flat[owner][:, :, entries[own] - ends[owner]]
            return values

        return cls(read, (chains, draws, int(ends[-1])))

    def __getitem__(self, key: tuple[slice, slice, int | Sequence[int] | np.ndarray]) -> Floats:
        entries = np.arange(self.shape[2])[np.asarray(key[2])]
        values = self.read(np.atleast_1d(entries))[key[:2]]
        return values if entries.ndim else values[:, :, 0]

    def chosen(self, entries: Indices) -> "Columns":
        """These entries alone, still unread."""
        return Columns(lambda some: self.read(entries[some]), (*self.shape[:2], len(entries)))

    def summarise(self, statistic: Callable[[Floats], np.ndarray]) -> np.ndarray:
        """A statistic whose last axis runs over the entries, taken a block of them at a time."""
        blocks = 1 + math.prod(self.shape) // _BLOCK
        parts = np.array_split(np.arange(self.shape[2]), max(min(blocks, self.shape[2]), 1))
        return np.concatenate([statistic(self.read(entries)) for entries in parts], axis=-1)
