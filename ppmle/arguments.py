"""Checks of the keywords that many verbs share, and the warning that they give."""

import os
import warnings
from numbers import Integral, Real
from pathlib import Path

from scipy.special import ndtri

from ppmle.errors import FitWarning, ModelError


def warn(message: str) -> None:
    """A `FitWarning` that points at the user's own line."""
    package = f"{Path(__file__).parent}{os.sep}"
    warnings.warn(message, FitWarning, stacklevel=2, skip_file_prefixes=(package,))


def critical_z(ci_prob: float) -> float:
    """The normal quantile that a two-sided interval of this probability reaches."""
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob is {ci_prob!r}. It must lie between 0 and 1, as 0.95 does.")
    return float(ndtri((1 + ci_prob) / 2))


def check_count(name: str, value: int, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or value < least:
        raise ModelError(f"{name} is {value!r}. It must be a whole number, at least {least}.")
    return int(value)


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise ModelError(f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}.")
