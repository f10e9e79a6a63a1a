"""The keywords that many verbs share: their checks, their defaults and their random streams."""

import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import TypedDict

import numpy as np
from scipy.special import ndtri

from ppmle.errors import FitWarning, ModelError, NotApplicable

# The default numbers of simulated data sets.
DEFAULT_REPS = 2000  # for a limit or a p-value: 50 of them lie beyond each 95% limit
CHECK_REPS = 1000  # for a study or the model test: a coverage of 95% is known to 0.7 points
VERDICT_REPS = 999  # the most that `compare` spends unasked; with the data, 1% is a whole rank
MULTISTART_REPS = 199  # for a p-value where each data set needs a search from many starts

DEFAULT_SEED = 0  # for intervals, which should not change from one call to the next

type Seed = int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None

_muted = ContextVar("muted", default=False)


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """A warning that points at the user's own line."""
    if _muted.get() and category is FitWarning:
        return
    package = f"{Path(__file__).parent}{os.sep}"
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(package,))


@contextmanager
def muted() -> Iterator[None]:
    """Silence `warn` in this thread alone, for a caller that reports the findings itself."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def critical_z(ci_prob: float) -> float:
    """The normal quantile that a two-sided interval of this probability reaches."""
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob is {ci_prob!r}. It must lie between 0 and 1, as 0.95 does.")
    return float(ndtri((1 + ci_prob) / 2))


def check_count(name: str, value: object, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{name} is {value!r}. It must be a whole number, at least {least}.")
    return int(value)


def check_choice(name: str, value: object, choices: tuple[object, ...], other: str = "") -> None:
    """Refuse a value that is not one of the choices. `other` words what else would have done."""
    if (not np.isscalar(value) and value is not None) or value not in choices:
        raise ModelError(f"{name} is {value!r}. Use {other}one of {', '.join(map(repr, choices))}.")


def settle_seed(random_seed: Seed) -> int:
    """One whole number that repeats the run, and that a file can hold. None means a fresh one."""
    if isinstance(random_seed, Integral) and 0 <= int(random_seed) < 2**63:
        return int(random_seed)
    try:
        return int(np.random.default_rng(random_seed).integers(2**31))
    except (TypeError, ValueError):
        raise ModelError(
            f"random_seed is {random_seed!r}. It must be a whole number, at least 0, or a NumPy "
            "Generator, or None."
        ) from None


def stream(random_seed: Seed, *key: int | str) -> np.random.Generator:
    """Random numbers that depend on the seed and the key alone. Other keys' are independent."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in key]
    return np.random.default_rng(np.random.SeedSequence(settle_seed(random_seed), spawn_key=words))


class MonteCarloKeywords(TypedDict):
    """A `MonteCarlo`, as the public methods spell it."""

    reps: int | None
    random_seed: int
    progressbar: bool


@dataclass(frozen=True)
class MonteCarlo:
    """How to simulate, settled once where the user's keywords come in.

    Attributes
    ----------
    reps : int or None
        The number of data sets. None leaves it to each method, and 0 forbids simulation.
    seed : int
        Each method draws from its own `stream` of it, so no two share their random numbers.
    progressbar : bool
    """

    reps: int | None = None
    seed: int = DEFAULT_SEED
    progressbar: bool = False

    @classmethod
    def of(cls, reps: int | None, random_seed: Seed, progressbar: bool = False) -> "MonteCarlo":
        """From a user's keywords, which are checked."""
        reps = None if reps is None else check_count("reps", reps, 0)
        return cls(reps, settle_seed(random_seed), progressbar)

    def count(self, *, least: int = 0, default: int = DEFAULT_REPS) -> int:
        """The number of data sets, for a method that cannot do with fewer than `least`."""
        reps = default if self.reps is None else self.reps
        if reps < least:
            raise NotApplicable(f"reps is {reps}. It must be a whole number, at least {least}.")
        return reps

    def stream(self, *key: int | str) -> np.random.Generator:
        """The random numbers of one purpose, which the key names."""
        return stream(self.seed, *key)

    @property
    def keywords(self) -> MonteCarloKeywords:
        """For `Fit.test`, `Fit.bootstrap`, `lr_test` and their like."""
        return {"reps": self.reps, "random_seed": self.seed, "progressbar": self.progressbar}
