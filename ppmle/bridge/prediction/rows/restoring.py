"""Undoes what further rows did to an array that was made with statistics of all the rows.

An array here has the fitted rows followed by the new ones, and comes with the fitted array.
"""

import numpy as np
import pandas as pd

_EXACT = 1e-9  # of a column's size: what rounding leaves of a linear change that is undone


def same(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether only rounding sets them apart."""
    return np.shape(a) == np.shape(b) and bool(
        np.allclose(a, b, rtol=1e-13, atol=0, equal_nan=True)
    )


def recoded(codes: np.ndarray, fitted: np.ndarray) -> np.ndarray | None:
    """The new rows' codes in the fitted numbering. New levels come after the fitted ones."""
    old, new = codes[: len(fitted)], codes[len(fitted) :]
    pairs = np.unique(np.column_stack([old.ravel(), fitted.ravel()]), axis=0)
    if any(np.unique(column).size < len(pairs) for column in pairs.T):
        return None
    unseen = np.setdiff1d(new, old)
    table = np.r_[pairs[:, 1], fitted.max() + 1 + np.arange(unseen.size)]
    return table[pd.Index(np.r_[pairs[:, 0], unseen]).get_indexer(new.ravel())].reshape(new.shape)


def shifted_back(array: np.ndarray, fitted: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """Each fitted column must be linear in its new self or, failing that, in all the `others`."""
    count, flat = len(fitted), array.reshape(len(array), -1).astype(float)
    columns = []
    for own, target in zip(flat.T, fitted.reshape(count, -1).T, strict=True):
        if same(own[:count], target):
            columns.append(own[count:])
        elif (found := _extended(own[:, None], target)) is not None or (
            found := _extended(others, target)
        ) is not None:
            columns.append(found)
        else:
            return None
    return np.column_stack(columns).reshape(-1, *array.shape[1:])


def lopsided(fitted: pd.DataFrame, new: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Rows like the new ones, which shift these columns' quantiles far.

    They shift a column's range only where the new rows do, since splines often end there.
    """
    rows = pd.DataFrame(new).iloc[np.arange(max(len(fitted), 2)) % len(new)].copy()
    for name in columns:
        own = np.sort(fitted[name].dropna().to_numpy(float))
        values, span = np.resize(own[len(own) // 2 :], len(rows)), np.ptp(own)
        if (highest := new[name].max()) > own[-1]:
            values[0] = highest + span
        if (lowest := new[name].min()) < own[0]:
            values[1] = lowest / 2 if lowest > 0 else lowest - span * (lowest < 0)
        rows[name] = values.astype(new[name].dtype)
    return rows


def _extended(design: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """`target` on the design's later rows, if the first rows settle it as a linear function."""
    count = len(target)
    design = design[:, np.isfinite(design).all(axis=0)]
    centred = design - design[:count].mean(axis=0)
    design = np.column_stack(
        [np.ones(len(design)), centred / np.abs(centred).max(axis=0).clip(1e-300)]
    )
    weights, _, rank, _ = np.linalg.lstsq(design[:count], target, rcond=_EXACT)
    exact = np.abs(design[:count] @ weights - target).max() <= _EXACT * np.abs(target).max()
    settled = rank < count and rank == np.linalg.matrix_rank(design, rtol=_EXACT)
    return design[count:] @ weights if exact and settled else None
